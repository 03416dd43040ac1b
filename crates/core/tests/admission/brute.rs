//! Tries every assignment of nodes. It shares nothing with the planner. Sets of nodes are bit masks.

use std::collections::HashSet;

#[derive(Clone, Debug)]
pub(crate) struct Booking {
    pub start: i64,
    /// With its turnaround.
    pub end: i64,
    /// The nodes that it has for good.
    pub fixed: u8,
    /// It needs `count` more, from `allowed`, and all within one of `alike`.
    pub count: usize,
    pub allowed: u8,
    pub alike: Vec<u8>,
    /// Maintenance, as (node, start, end).
    pub closures: Vec<(u8, i64, i64)>,
    /// Maintenance before this is no obstacle on the nodes in `kept`, which it had before that was planned.
    pub kept: u8,
    pub kept_until: i64,
}

impl Booking {
    pub(crate) fn starting(&self, start: i64) -> Self {
        Self { start, end: start + self.end - self.start, ..self.clone() }
    }

    pub(crate) fn longer(&self, by: i64) -> Self {
        Self { end: self.end + by, ..self.clone() }
    }

    fn choices(&self) -> impl Iterator<Item = u8> {
        let closes = |(node, start, end): &&(u8, i64, i64)| {
            let from = if self.kept & node == 0 { self.start } else { self.kept_until };
            *start < self.end && from < *end && from < self.end
        };
        let closed = self.closures.iter().filter(closes).fold(0, |closed, (node, ..)| closed | node);
        let suits = move |set: &u8| {
            set.count_ones() as usize == self.count
                && set & !self.allowed == 0
                && set & self.fixed == 0
                && self.alike.iter().any(|alike| set & !alike == 0)
        };
        (0..32).filter(suits).map(|set| set | self.fixed).filter(move |set| set & closed == 0)
    }
}

/// When each node is next free.
type Free = [i64; 5];

fn assign(bookings: &[Booking], free: Free, dead_ends: &mut HashSet<(usize, Free)>) -> bool {
    let Some((next, later)) = bookings.split_first() else { return true };
    let free = free.map(|time| time.max(next.start));
    let busy: u8 = (0..5).filter(|node| free[*node] > next.start).map(|node| 1 << node).sum();
    let after = |set: u8| std::array::from_fn(|node| if set >> node & 1 == 1 { next.end } else { free[node] });
    dead_ends.insert((later.len(), free))
        && next.choices().any(|set| set & busy == 0 && assign(later, after(set), dead_ends))
}

pub(crate) fn fits(bookings: &[Booking]) -> bool {
    let mut bookings = bookings.to_vec();
    bookings.sort_by_key(|booking| booking.start);
    assign(&bookings, [0; 5], &mut HashSet::new())
}
