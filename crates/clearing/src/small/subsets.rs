//! Every subset of a group's bids, each bid taking the cheapest nodes of its first opening that still has enough.

use super::table::Table;
use super::{Tally, Weight};

const STEPS_IN_A_TURN: usize = 20;

struct Search<'a> {
    table: &'a Table,
    tally: &'a mut Tally,
    /// For each turn on the way here, the opening in which its bid wins.
    won: Vec<Option<usize>>,
    /// And its nodes, a set for each turn.
    taken: Vec<u64>,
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

        let (width, later) = (table.openings.len(), turn.openings.end);
        let taken = &mut self.taken[depth * table.words..][..table.words];
        self.steps += STEPS_IN_A_TURN;
        let place = turn.openings.clone().find_map(|index| {
            let free = |word| free[word * width + index];
            self.steps += 2 * table.words;
            if (0..table.words).map(|word| free(word).count_ones()).sum::<u32>() < turn.count {
                return None;
            }
            taken.fill(0);
            self.steps += table.openings[index].tiers.len();
            Some((index, table.openings[index].cheapest(turn.count, free, taken)?))
        });
        let Some((index, cost)) = place else { return passed };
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
    let mut search = Search { table, tally, won: vec![None; turns], taken: vec![0; turns * table.words], steps: 0 };
    search.descend(0, 0, &table.free, &mut vec![0; turns * table.free.len()]);
    search.steps
}
