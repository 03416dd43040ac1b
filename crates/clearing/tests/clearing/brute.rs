//! The best outcome, from trying every start on the hour and every set of nodes.

use super::HOUR;
use rackshare_clearing::{Bid, Round};

/// The least price of a node for the bid's time, if it may have the node then.
pub(crate) fn cost(round: &Round, bid: &Bid, node: u32, start: i64) -> Option<i64> {
    let end = start + bid.duration;
    let stretch = round.nodes[node as usize].iter().find(|stretch| stretch.start <= start && end <= stretch.end)?;
    let allowed = round.sets[bid.nodes].contains(&node) && round.sets[bid.offers].contains(&stretch.offer);
    (allowed && end + bid.turnaround <= stretch.clear_until).then_some(stretch.least_price * bid.duration / HOUR)
}

pub(crate) fn value(bid: &Bid, price: i64) -> i64 {
    price * i64::from(bid.count) * bid.duration / HOUR
}

/// `placed` has the nodes, as bits, and the span of each winner so far.
pub(crate) fn welfare(round: &Round, bids: &[(Bid, i64)], placed: &mut Vec<(u32, i64, i64)>) -> i64 {
    let Some(((bid, price), rest)) = bids.split_first() else { return 0 };
    let mut best = welfare(round, rest, placed);
    for start in (bid.start / HOUR..=(bid.end - bid.duration) / HOUR).map(|hour| hour * HOUR) {
        let end = start + bid.duration + bid.turnaround;
        for nodes in (0..1_u32 << round.nodes.len()).filter(|nodes| nodes.count_ones() == bid.count) {
            let costs = (0..32).filter(|node| nodes >> node & 1 == 1).map(|node| cost(round, bid, node, start));
            let clashes = placed.iter().any(|other| other.0 & nodes != 0 && other.1 < end && start < other.2);
            let Some(cost) = costs.sum::<Option<i64>>().filter(|_| !clashes) else { continue };
            placed.push((nodes, start, end));
            best = best.max(value(bid, *price) - cost + welfare(round, rest, placed));
            placed.pop();
        }
    }
    best
}
