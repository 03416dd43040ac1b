//! Taking turns on the board, and replaying them to find critical values.

use super::board::{Board, Timeline};
use super::player::Player;
use crate::Value;
use crate::field::{Field, each_bit};

/// How many turns are taken between two looks at a bid that stands back.
const STRIDE: usize = 32;

pub(super) struct Game<'a> {
    field: &'a Field<'a>,
    board: Board,
    /// The nodes of the last place that was found.
    found: Vec<(usize, u64)>,
    tried: Vec<(usize, u64)>,
}

impl<'a> Game<'a> {
    pub(super) fn new(field: &'a Field<'a>, timeline: &Timeline) -> Self {
        Self { field, board: Board::new(timeline, field.lines()), found: Vec::new(), tried: Vec::new() }
    }

    /// Lets a player skip what is full. It holds only until the board is rewound past this point.
    pub(super) fn prune(&self, player: &mut Player) {
        player.tries.retain_mut(|it| {
            let is_full = |(line, able): &&(usize, _)| self.board.free(&it.span, *line, able).is_none();
            it.spent += it.able[it.spent..].iter().take_while(is_full).count();
            it.spent < it.able.len()
        });
    }

    /// The slot and the cost of the cheapest place, if there is one for `limit` or less.
    fn cheapest(&mut self, player: &Player, mut limit: Value) -> Option<(usize, Value)> {
        let mut best = None;
        for (index, slot) in player.tries.iter().enumerate() {
            if slot.floor > limit {
                break;
            }
            let free = |line, able: &_| self.board.free(&slot.span, line, able);
            if let Some(cost) = self.field.cheapest(&player.bid, &slot.able[slot.spent..], limit, free, &mut self.tried)
            {
                std::mem::swap(&mut self.found, &mut self.tried);
                (best, limit) = (Some((index, cost)), cost - 1);
            }
        }
        best
    }

    pub(super) fn would_win(&mut self, player: &Player) -> bool {
        self.cheapest(player, player.value).is_some()
    }

    /// The start that it wins.
    pub(super) fn play(&mut self, player: &Player) -> Option<i64> {
        let slot = &player.tries[self.cheapest(player, player.value)?.0];
        self.board.take(&slot.span, &self.found);
        self.tried.clear();
        self.tried.extend(self.field.chained_to(&self.found));
        self.board.take(&slot.span, &self.tried);
        Some(slot.start)
    }

    /// Those of the play just made.
    pub(super) fn lots_won(&self) -> Vec<usize> {
        self.found.iter().flat_map(|(word, bits)| each_bit(*word, *bits)).collect()
    }

    /// Whether the value that it needs to come next would also pay for a place.
    fn could_be_next(&mut self, player: &Player, rival: Option<&Player>) -> bool {
        self.cheapest(player, player.needs_to_pass(rival)).is_some()
    }

    fn cost(&mut self, player: &Player) -> Value {
        self.cheapest(player, Value::MAX).map_or(Value::MAX, |(_, cost)| cost)
    }

    /// For a winner whose turn it is, with `rivals` still to come. It leaves the board as it was.
    pub(super) fn critical(&mut self, player: &Player, rivals: &[Player]) -> Value {
        let (origin, mut marks) = (self.board.mark(), Vec::with_capacity(STRIDE));
        let mut turn = 0;
        let critical = loop {
            if !self.could_be_next(player, rivals.get(turn)) {
                // The two crossed within the last stride.
                let mut cost = self.cost(player);
                break loop {
                    let Some(mark) = marks.pop() else { break cost };
                    self.board.rewind(mark);
                    turn -= 1;
                    if self.could_be_next(player, rivals.get(turn)) {
                        break cost.min(player.needs_to_pass(rivals.get(turn)));
                    }
                    cost = self.cost(player);
                };
            }
            if turn == rivals.len() {
                break player.floor;
            }
            marks.clear();
            for rival in rivals[turn..].iter().take(STRIDE) {
                marks.push(self.board.mark());
                self.play(rival);
            }
            turn += marks.len();
        };
        self.board.rewind(origin);
        critical
    }

    /// A loser changes nothing, so the round as it was played shows its critical value. All losers bisect for it together.
    pub(super) fn criticals(&mut self, losers: &[&Player], order: &[Player]) -> Vec<Value> {
        // The last turn before which each could be next, the first before which it could not, and its cost then.
        let mut bounds = vec![(0, order.len() + 1, Value::MAX); losers.len()];
        loop {
            let open = bounds.iter().enumerate().filter(|(_, (could, not, _))| not - could > 1);
            let mut probes: Vec<_> =
                open.map(|(loser, (could, not, _))| (usize::midpoint(*could, *not), loser)).collect();
            if probes.is_empty() {
                let crossing =
                    |(loser, (could, _, cost)): (&&Player, _)| loser.needs_to_pass(order.get(could)).min(cost);
                return losers.iter().zip::<Vec<(usize, usize, Value)>>(bounds).map(crossing).collect();
            }
            probes.sort_unstable();
            self.board.rewind(0);
            let mut played = 0;
            for (turn, loser) in probes {
                order[played..turn].iter().for_each(|player| _ = self.play(player));
                played = turn;
                match self.cost(losers[loser]) {
                    cost if cost <= losers[loser].needs_to_pass(order.get(turn)) => bounds[loser].0 = turn,
                    cost => (bounds[loser].1, bounds[loser].2) = (turn, cost),
                }
            }
        }
    }
}
