//! Bids that cannot want the same node at the same time are cleared apart.

use crate::supply::Supply;

fn root(parents: &mut [usize], mut bid: usize) -> usize {
    while parents[bid] != bid {
        parents[bid] = parents[parents[bid]];
        bid = parents[bid];
    }
    bid
}

/// Each group keeps its bids in their order.
pub(crate) fn independent(supply: &Supply, bids: impl Iterator<Item = usize>) -> Vec<Vec<usize>> {
    let round = supply.round;
    let mut bids: Vec<_> = bids.collect();
    bids.sort_by_key(|bid| round.bids[*bid].start);
    let mut parents: Vec<_> = (0..round.bids.len()).collect();
    // For each chain of lots, until when the bids so far could keep it, and the latest of them.
    let mut wanted = vec![(i64::MIN, 0); supply.lots.len()];
    for &bid in &bids {
        let (asked, mut joined) = (&round.bids[bid], bid);
        for &lot in supply.blocks_for(bid).flat_map(|block| &block.lots) {
            let chain = supply.chains[lot as usize];
            let (until, rival) = wanted[chain];
            if until > asked.start && rival != joined && rival != bid {
                let theirs = root(&mut parents, rival);
                (parents[theirs], joined) = (bid, rival);
            }
            wanted[chain] = (until.max(asked.end + asked.turnaround), bid);
        }
    }
    let mut rooted: Vec<_> = bids.into_iter().map(|bid| (root(&mut parents, bid), bid)).collect();
    rooted.sort_unstable();
    rooted.chunk_by(|a, b| a.0 == b.0).map(|group| group.iter().map(|(_, bid)| *bid).collect()).collect()
}
