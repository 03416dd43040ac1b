//! A small group in the form that its searches need: the bids in one order, and only the nodes that can matter.

use super::{Weight, weight};
use crate::field::{Field, lowest_bits};
use std::collections::BTreeMap;
use std::ops::Range;

/// Nodes of one word that cost the same.
pub(super) struct Tier {
    pub cost: Weight,
    pub word: usize,
    pub nodes: u64,
}

pub(super) struct Opening {
    start: i64,
    /// What it costs when no other bid is in the way. A turn's openings are in order of this.
    pub floor: Weight,
    /// Each node that it could have, with the field's number for its lot at that time.
    lots: Vec<(usize, usize)>,
    /// The cheapest first.
    pub tiers: Vec<Tier>,
    /// For each opening, all ones if the two overlap in time.
    pub overlaps: Vec<u64>,
}

pub(super) struct Turn {
    pub bid: usize,
    pub count: u32,
    pub openings: Range<usize>,
}

pub(super) struct Table {
    pub words: usize,
    pub turns: Vec<Turn>,
    /// The slots of all bids, in the order of their turns.
    pub openings: Vec<Opening>,
    /// For each word and then each opening, the nodes that it could have.
    pub free: Vec<u64>,
}

impl Table {
    pub(super) fn new(field: &Field, order: Vec<usize>) -> Self {
        let (mut turns, mut slots) = (Vec::new(), Vec::new());
        for bid in order {
            let (entrant, first) = (&field.entrants[bid], slots.len());
            slots.extend(entrant.slots.iter().map(|slot| (entrant.bid, slot)));
            turns.push(Turn { bid, count: entrant.bid.count, openings: first..slots.len() });
        }
        // Whatever the others take, a bid finds what it needs among this many of its cheapest nodes.
        let enough = turns.iter().map(|turn| turn.count as usize).sum();
        let mut matters = vec![false; field.lots.len()];
        slots.iter().flat_map(|(_, slot)| slot.lots().take(enough)).for_each(|lot| matters[lot] = true);
        let (mut nodes, mut places) = (BTreeMap::new(), vec![0; matters.len()]);
        for lot in (0..matters.len()).filter(|lot| matters[*lot]) {
            let next = nodes.len();
            places[lot] = *nodes.entry(field.lots[lot].node).or_insert(next);
        }
        let words = nodes.len().div_ceil(64);

        let (mut free, mut openings) = (vec![0; words * slots.len()], Vec::new());
        for (bid, slot) in &slots {
            let mut tiers: Vec<Tier> = Vec::new();
            let lots: Vec<_> = slot.lots().filter(|lot| matters[*lot]).map(|lot| (places[lot], lot)).collect();
            for &(place, lot) in &lots {
                let cost = weight(field.cost(lot, bid));
                let (word, bit) = (place / 64, 1 << (place % 64));
                free[word * slots.len() + openings.len()] |= bit;
                match tiers.last_mut() {
                    Some(tier) if (tier.cost, tier.word) == (cost, word) => tier.nodes |= bit,
                    _ => tiers.push(Tier { cost, word, nodes: bit }),
                }
            }
            let overlaps = slots.iter().map(|(rival, other)| {
                if other.start < slot.start + bid.length() && slot.start < other.start + rival.length() {
                    !0
                } else {
                    0
                }
            });
            openings.push(Opening {
                start: slot.start,
                floor: weight(slot.floor),
                lots,
                tiers,
                overlaps: overlaps.collect(),
            });
        }
        Self { words, turns, openings, free }
    }

    pub(super) fn place(&self, opening: usize, taken: &[u64]) -> (i64, Vec<usize>) {
        let Opening { start, lots, .. } = &self.openings[opening];
        (
            *start,
            lots.iter().filter(|(node, _)| taken[node / 64] >> (node % 64) & 1 == 1).map(|(_, lot)| *lot).collect(),
        )
    }
}

impl Opening {
    /// Adds the cheapest `count` of the `free` nodes to `taken`, and gives their cost.
    pub(super) fn cheapest(&self, mut count: u32, free: impl Fn(usize) -> u64, taken: &mut [u64]) -> Option<Weight> {
        let mut cost = 0;
        for tier in &self.tiers {
            let nodes = tier.nodes & free(tier.word);
            if nodes == 0 {
                continue;
            }
            let found = nodes.count_ones();
            if found >= count {
                taken[tier.word] |= lowest_bits(nodes, count);
                return Some(cost + tier.cost * Weight::from(count));
            }
            taken[tier.word] |= nodes;
            (cost, count) = (cost + tier.cost * Weight::from(found), count - found);
        }
        None
    }
}
