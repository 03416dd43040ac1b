//! A bid with its value, and its place in the order.

use super::board::{Footprint, Timeline};
use crate::field::{Entrant, Field, Line, Slot};
use crate::{Bid, Value};
use std::ops::Range;
use std::sync::Arc;

/// In a group of more bids than this, odd times are too many to tell apart quickly.
const MOST_BIDS_TO_THE_SECOND: usize = 2000;
/// There a winner keeps others off its nodes for whole steps of so many seconds.
const COARSE_STEP: i64 = 300;

/// Its count, times its length to the power 5/8, times the nodes that it could have to the power 1/4.
///
/// Since nothing is moved, long bids and choosy ones are best placed early: short and easy ones still fit in the gaps.
/// The powers are from measurement.
fn size(entrant: &Entrant) -> Value {
    const ONE: Value = 1 << 8;
    let (root, length) = (|scaled: Value| (scaled * ONE).isqrt(), Value::from(entrant.bid.length()));
    let each = root(length * root(Value::from(entrant.slots[0].choices()) * root(length * ONE)));
    // Times any value, it must not overflow.
    (Value::from(entrant.bid.count) * each).min(1 << 50)
}

/// A slot, with all that a turn needs of it side by side.
#[derive(Clone)]
pub(super) struct Try {
    pub start: i64,
    pub floor: Value,
    pub span: Footprint,
    pub able: Arc<[(usize, Line)]>,
    /// So many of those lines are known to have nothing free.
    pub spent: usize,
}

#[derive(Clone)]
pub(super) struct Player {
    pub number: usize,
    pub bid: Bid,
    pub value: Value,
    pub floor: Value,
    size: Value,
    /// The cheapest first.
    pub tries: Vec<Try>,
}

impl Player {
    /// The least value with which it comes before the rival, or with none, takes a turn at all.
    pub(super) fn needs_to_pass(&self, rival: Option<&Self>) -> Value {
        let Some(rival) = rival else { return self.floor };
        let level = (rival.value - rival.floor) * self.size;
        self.floor + (level + rival.size - Value::from(self.number < rival.number)) / rival.size
    }
}

/// Those that take a turn, in order, and those that offer less than their floor.
pub(super) fn line_up(field: &Field, values: &[Value]) -> (Timeline, Vec<Player>, Vec<Player>) {
    let step = if values.len() > MOST_BIDS_TO_THE_SECOND { COARSE_STEP } else { 1 };
    let span = |entrant: &Entrant, slot: &Slot| -> Range<i64> {
        slot.start.div_euclid(step)..(slot.start + entrant.bid.length() + step - 1).div_euclid(step)
    };
    let spans: Vec<_> = field.entrants.iter().flat_map(|it| it.slots.iter().map(|slot| span(it, slot))).collect();
    let mut timeline = Timeline::new(&spans);
    let player = |(number, entrant): (usize, &Entrant)| {
        let attempt = |slot: &Slot| {
            let span = timeline.footprint(&span(entrant, slot));
            Try { start: slot.start, floor: slot.floor, span, able: slot.able.clone(), spent: 0 }
        };
        let tries = entrant.slots.iter().map(attempt).collect();
        Player { number, bid: *entrant.bid, value: values[number], floor: entrant.floor(), size: size(entrant), tries }
    };
    let (mut order, too_low): (Vec<_>, Vec<_>) =
        field.entrants.iter().enumerate().map(player).partition(|player| player.value >= player.floor);
    order.sort_by(|a, b| ((b.value - b.floor) * a.size).cmp(&((a.value - a.floor) * b.size)));
    (timeline, order, too_low)
}
