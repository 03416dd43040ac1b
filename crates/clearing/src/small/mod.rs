//! VCG, for a group of up to 16 bids.
//!
//! It maximises value less least prices over a range of arrangements, each of which gives places to some of the bids.
//! The range is listed without seeing what is bid: all arrangements if the work allows, and otherwise every subset of
//! the bids, placed one after another in a few orders. A bid may leave its place in an arrangement empty, so the range
//! is closed under dropping a winner. That is why no winner pays less than the least prices of its place.

mod every;
mod subsets;
mod table;

use crate::field::Field;
use crate::{Decision, Value};
use std::cmp::Reverse;
use table::Table;

pub(crate) const MOST_BIDS: usize = 16;
const MOST_ORDERS: usize = 12;

/// A value, with a bit below it for each winner. No two sets of winners weigh the same, and the earlier bid wins a tie.
type Weight = i128;

fn weight(value: Value) -> Weight {
    value << MOST_BIDS
}

fn tie_bit(bid: usize) -> Weight {
    1 << (MOST_BIDS - 1 - bid)
}

/// The best of the arrangements so far.
struct Tally {
    /// What each bid adds by winning, before its place is paid for.
    worth: Vec<Weight>,
    /// For each bid, the most that the others weigh without it.
    without: Vec<Weight>,
    /// And with it, less the cost of its place.
    beside: Vec<Weight>,
    best: Weight,
    places: Vec<Option<(i64, Vec<usize>)>>,
}

impl Tally {
    /// What a place adds to an arrangement. It stays empty if it costs more than the bid offers.
    fn gain(&self, bid: usize, cost: Weight) -> Weight {
        (self.worth[bid] - cost).max(0)
    }

    /// Notes an arrangement in which the other bids weigh `others`, and this one may have a place at some cost.
    fn note(&mut self, bid: usize, others: Weight, cost: Option<Weight>) {
        self.without[bid] = self.without[bid].max(others);
        if let Some(cost) = cost {
            self.beside[bid] = self.beside[bid].max(others - cost);
        }
    }
}

/// The order in which a try places the bids.
fn order(field: &Field, attempt: usize) -> Vec<usize> {
    let mut bids: Vec<_> = field.entrants.iter().enumerate().collect();
    match attempt {
        0 => bids
            .sort_by_key(|(_, it)| (it.slots.len() > 1, it.slots[0].choices(), it.bid.start, Reverse(it.bid.duration))),
        1 => bids.sort_by_key(|(_, it)| (it.bid.end - it.bid.duration, it.slots[0].choices())),
        2 => bids.sort_by_key(|(_, it)| (Reverse(it.bid.duration), it.slots[0].choices())),
        // A multiplier for each try, modulo the prime that follows 16.
        _ => bids.sort_by_key(|(bid, _)| (bid + attempt) * attempt % 17),
    }
    bids.into_iter().map(|(bid, _)| bid).collect()
}

pub(crate) fn decide(field: &Field, values: &[Value], work: usize) -> Vec<Decision> {
    let mut tally = Tally {
        worth: values.iter().enumerate().map(|(bid, value)| weight(*value) + tie_bit(bid)).collect(),
        without: vec![0; values.len()],
        beside: vec![Weight::MIN; values.len()],
        best: 0,
        places: vec![None; values.len()],
    };
    if every::search(&Table::new(field, order(field, 1)), &mut tally, work).is_none() {
        let mut spent = 0;
        for attempt in 0..MOST_ORDERS {
            spent += subsets::search(&Table::new(field, order(field, attempt)), &mut tally);
            if spent > work {
                break;
            }
        }
    }
    let decision = |(bid, place)| {
        let to_beat: Weight = tally.without[bid] - tally.beside[bid] - tie_bit(bid);
        Decision { critical: (to_beat >> MOST_BIDS) + 1, place }
    };
    tally.places.into_iter().enumerate().map(decision).collect()
}
