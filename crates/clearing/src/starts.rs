//! The starts that are tried for a bid whose window is longer than its duration.
//!
//! They are chosen once, before any bid is placed. Were they to follow the winners, a bid could gain a start by
//! coming later, and so lose by offering more.

use crate::Bid;
use crate::supply::Supply;

pub(crate) const MOST_STARTS: usize = 64;

/// Where a bid fits when it is alone.
pub(crate) struct Room {
    /// First and last starts, in order. A range ends wherever the nodes on offer change.
    pub starts: Vec<(i64, i64)>,
    pub most_nodes: u32,
}

pub(crate) fn room(supply: &Supply, bid: usize) -> Room {
    let asked = &supply.round.bids[bid];
    let mut edges: Vec<(i64, i64)> = Vec::new();
    for block in &supply.pools[supply.pool_of[bid]] {
        let Some((first, last)) = block.starts(asked) else { continue };
        let nodes = i64::try_from(block.lots.len()).expect("nodes are few");
        match &mut edges[..] {
            [.., opening, closing] if (opening.0, closing.0) == (first, last + 1) => {
                (opening.1, closing.1) = (opening.1 + nodes, closing.1 - nodes);
            }
            _ => edges.extend([(first, nodes), (last + 1, -nodes)]),
        }
    }
    edges.sort_unstable();
    let (mut starts, mut offered, mut most) = (Vec::new(), 0, 0);
    for pair in edges.windows(2) {
        offered += pair[0].1;
        if pair[0].0 < pair[1].0 {
            most = offered.max(most);
            starts.extend((offered >= asked.count.into()).then_some((pair[0].0, pair[1].0 - 1)));
        }
    }
    Room {
        starts: spread(&starts, 4 * MOST_STARTS, bid).collect(),
        most_nodes: most.try_into().expect("nodes are few"),
    }
}

/// Up to `most` of `len` places, evenly apart. `turn` shifts them, so that bids which are alike get different ones.
fn places(len: usize, most: usize, turn: usize) -> impl Iterator<Item = usize> {
    let shift = if len > most { turn.wrapping_mul(0x9e37_79b1) % len } else { 0 };
    (0..most.min(len)).map(move |step| (step * len + shift) / most.min(len))
}

fn spread<T: Copy>(all: &[T], most: usize, turn: usize) -> impl Iterator<Item = T> {
    places(all.len(), most, turn).map(|place| all[place])
}

struct Choice<'a> {
    bid: &'a Bid,
    room: &'a Room,
    turn: usize,
    starts: Vec<i64>,
}

impl Choice<'_> {
    fn bounds(&self) -> (i64, i64) {
        (self.room.starts[0].0, self.room.starts[self.room.starts.len() - 1].1)
    }

    /// Adds some of those that fit, up to `most` in all.
    fn add(&mut self, candidates: impl Iterator<Item = i64>, most: usize) {
        let ranges = &self.room.starts;
        let fits = |start| ranges.get(ranges.partition_point(|range| range.1 < start)).is_some_and(|it| it.0 <= start);
        let mut new: Vec<_> = candidates.filter(|start| fits(*start) && !self.starts.contains(start)).collect();
        new.sort_unstable();
        new.dedup();
        self.starts.extend(spread(&new, most.saturating_sub(self.starts.len()), self.turn));
    }

    /// Some of the sorted `marks` that lie in its room.
    fn among(&self, marks: &[i64]) -> impl Iterator<Item = i64> + use<> {
        let (first, last) = self.bounds();
        let within = marks.partition_point(|at| *at < first)..marks.partition_point(|at| *at <= last);
        spread(&marks[within], 2 * MOST_STARTS, self.turn).collect::<Vec<_>>().into_iter()
    }

    /// The window, cut into the bid's own length.
    fn grid(&self) -> Vec<i64> {
        let ((first, last), length) = (self.bounds(), self.bid.length());
        let steps = usize::try_from((last - first) / length + 1).unwrap_or(usize::MAX);
        places(steps, MOST_STARTS, self.turn)
            .filter_map(|step| Some(first + i64::try_from(step).ok()? * length))
            .collect()
    }
}

fn ends(choices: &[Choice]) -> Vec<i64> {
    let mut all: Vec<_> = choices.iter().flat_map(|it| it.starts.iter().map(|at| at + it.bid.length())).collect();
    all.sort_unstable();
    all.dedup();
    all
}

/// Up to `most` starts for each bid of a group.
///
/// In some best schedule every bid starts with its window, with a stretch or at the end of another bid. With
/// `thorough`, those chains are followed to their ends, so that none is missed unless there are too many.
pub(crate) fn choose(bids: &[(&Bid, &Room)], most: usize, thorough: bool) -> Vec<Vec<i64>> {
    let mut choices: Vec<_> =
        bids.iter().enumerate().map(|(turn, (bid, room))| Choice { bid, room, turn, starts: Vec::new() }).collect();
    for choice in &mut choices {
        choice.add(choice.room.starts.iter().map(|range| range.0), most.div_ceil(2));
        if !thorough {
            choice.add(choice.grid().into_iter().chain([choice.bounds().1]), most);
        }
    }
    for _ in 0..if thorough { bids.len() - 1 } else { 1 } {
        let ends = ends(&choices);
        choices.iter_mut().for_each(|choice| choice.add(choice.among(&ends), most));
    }
    choices.into_iter().map(|choice| choice.starts).collect()
}
