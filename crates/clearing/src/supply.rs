//! The offers, arranged so that nodes which are alike are looked at together.

use crate::{Bid, Round, Stretch};
use std::collections::BTreeMap;

/// One stretch of one node. A bid takes a whole node from one of them, so each has one price.
#[derive(Clone, Copy)]
pub(crate) struct Lot {
    pub node: u32,
    pub stretch: Stretch,
}

/// Lots that are on offer for the same time.
pub(crate) struct Block {
    start: i64,
    end: i64,
    clear_until: i64,
    pub lots: Vec<u32>,
}

impl Block {
    /// The first and the last start at which the bid fits.
    pub(crate) fn starts(&self, bid: &Bid) -> Option<(i64, i64)> {
        let first = self.start.max(bid.start);
        let last = (bid.end.min(self.end) - bid.duration).min(self.clear_until - bid.length());
        (first <= last).then_some((first, last))
    }

    pub(crate) fn takes(&self, bid: &Bid, start: i64) -> bool {
        self.starts(bid).is_some_and(|(first, last)| (first..=last).contains(&start))
    }
}

/// `firsts` has the number of each node's first lot.
fn blocks(round: &Round, firsts: &[u32], nodes: &[u32], offers: &[u32]) -> Vec<Block> {
    let mut runs = Vec::with_capacity(nodes.len());
    for &node in nodes {
        let lots = round.nodes[node as usize].iter().zip(firsts[node as usize]..);
        let open = lots.filter(|(stretch, _)| offers.binary_search(&stretch.offer).is_ok());
        runs.extend(open.map(|(stretch, lot)| ((stretch.start, stretch.end, stretch.clear_until), lot)));
    }
    runs.sort_unstable();
    let block = |alike: &[((i64, i64, i64), u32)]| {
        let (start, end, clear_until) = alike[0].0;
        Block { start, end, clear_until, lots: alike.iter().map(|(_, lot)| *lot).collect() }
    };
    runs.chunk_by(|a, b| a.0 == b.0).map(block).collect()
}

pub(crate) struct Supply<'a> {
    pub round: &'a Round,
    /// In order of node, and then of time.
    pub lots: Vec<Lot>,
    /// For each lot, the first of its chain: lots of one node that a turnaround can reach from the one before.
    pub chains: Vec<usize>,
    /// What is on offer to the bids that have the same two sets.
    pub pools: Vec<Vec<Block>>,
    /// For each bid.
    pub pool_of: Vec<usize>,
}

impl<'a> Supply<'a> {
    pub(crate) fn of(round: &'a Round) -> Self {
        let (mut lots, mut firsts) = (Vec::new(), Vec::new());
        for (node, stretches) in (0..).zip(&round.nodes) {
            firsts.push(u32::try_from(lots.len()).expect("so many would not fit in memory"));
            lots.extend(stretches.iter().map(|&stretch| Lot { node, stretch }));
        }
        let longest = round.bids.iter().map(|bid| bid.turnaround).max().unwrap_or(0);
        let reaches = |a: &Lot, b: &Lot| a.node == b.node && b.stretch.start < a.stretch.end + longest;
        let mut chains = Vec::new();
        lots.chunk_by(reaches).for_each(|chain| chains.resize(chains.len() + chain.len(), chains.len()));
        let (mut pools, mut known) = (Vec::new(), BTreeMap::new());
        let pool = |bid: &Bid| {
            *known.entry((bid.nodes, bid.offers)).or_insert_with(|| {
                pools.push(blocks(round, &firsts, &round.sets[bid.nodes], &round.sets[bid.offers]));
                pools.len() - 1
            })
        };
        let pool_of = round.bids.iter().map(pool).collect();
        Self { round, lots, chains, pools, pool_of }
    }

    /// The blocks that the bid fits in at some start.
    pub(crate) fn blocks_for(&self, bid: usize) -> impl Iterator<Item = &Block> {
        self.pools[self.pool_of[bid]].iter().filter(move |block| block.starts(&self.round.bids[bid]).is_some())
    }
}
