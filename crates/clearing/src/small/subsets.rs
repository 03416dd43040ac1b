//! Every subset of a group's bids, each bid taking the cheapest nodes that are left in any of its openings.

use super::table::{Table, Turn};
use super::{Tally, Weight};

const STEPS_IN_A_TURN: usize = 20;

struct Search<'a> {
    table: &'a Table,
    tally: &'a mut Tally,
    /// For each turn on the way here, the opening in which its bid wins.
    won: Vec<Option<usize>>,
    /// And its nodes, a set for each turn.
    taken: Vec<u64>,
    /// Memory for the nodes of one opening.
    tried: Vec<u64>,
    steps: usize,
}

impl Search<'_> {
    /// The most that the bids from this turn on can add to `behind`. `spare` is memory for the turns below.
    fn descend(&mut self, depth: usize, behind: Weight, free: &[u64], spare: &mut [u64]) -> Weight {
        let table = self.table;
        let Some(turn) = table.turns.get(depth) else {
            if behind > self.tally.best {
                self.keep(behind);
            }
            return 0;
        };
        self.won[depth] = None;
        let passed = self.descend(depth + 1, behind, free, spare);
        self.tally.note(turn.bid, behind + passed, None);

        let Some((index, cost)) = self.take_cheapest(depth, turn, free) else { return passed };
        let (width, later) = (table.openings.len(), turn.openings.end);
        let taken = &self.taken[depth * table.words..][..table.words];
        let (left, spare) = spare.split_at_mut(free.len());
        let overlaps = &table.openings[index].overlaps[later..];
        for (word, taken) in taken.iter().enumerate() {
            let row = word * width + later..(word + 1) * width;
            for ((left, free), overlaps) in left[row.clone()].iter_mut().zip(&free[row]).zip(overlaps) {
                *left = free & !(taken & overlaps);
            }
        }
        self.steps += table.words * (2 + overlaps.len() / 2);
        let gain = self.tally.gain(turn.bid, cost);
        self.won[depth] = (gain > 0).then_some(index);
        let ahead = self.descend(depth + 1, behind + gain, left, spare);
        self.tally.note(turn.bid, behind + ahead, Some(cost));
        passed.max(gain + ahead)
    }

    /// The opening that costs least now, and its cost. Its nodes become the turn's `taken`.
    fn take_cheapest(&mut self, depth: usize, turn: &Turn, free: &[u64]) -> Option<(usize, Weight)> {
        let (table, mut best) = (self.table, None);
        self.steps += STEPS_IN_A_TURN;
        for (index, opening) in turn.openings.clone().zip(&table.openings[turn.openings.clone()]) {
            if best.is_some_and(|(_, least)| least <= opening.floor) {
                break;
            }
            let free = |word| free[word * table.openings.len() + index];
            self.steps += 2 * table.words;
            if (0..table.words).map(|word| free(word).count_ones()).sum::<u32>() < turn.count {
                continue;
            }
            self.tried.fill(0);
            self.steps += opening.tiers.len();
            let cost = opening.cheapest(turn.count, free, &mut self.tried)?;
            if best.is_none_or(|(_, least)| cost < least) {
                best = Some((index, cost));
                self.taken[depth * table.words..][..table.words].copy_from_slice(&self.tried);
            }
        }
        best
    }

    fn keep(&mut self, weight: Weight) {
        self.tally.best = weight;
        for ((turn, won), taken) in self.table.turns.iter().zip(&self.won).zip(self.taken.chunks(self.table.words)) {
            self.tally.places[turn.bid] = won.map(|opening| self.table.place(opening, taken));
        }
    }
}

/// Returns the steps that it took, which do not depend on what is bid.
pub(super) fn search(table: &Table, tally: &mut Tally) -> usize {
    let turns = table.turns.len();
    let (taken, tried) = (vec![0; turns * table.words], vec![0; table.words]);
    let mut search = Search { table, tally, won: vec![None; turns], taken, tried, steps: 0 };
    search.descend(0, 0, &table.free, &mut vec![0; turns * table.free.len()]);
    search.steps
}
