//! What can be had of other projects' nodes, and of the pool's.

use crate::NEVER;
use rackshare_api::Credits;
use rackshare_api::view::{CalendarRow, ClaimKind, Node};
use std::collections::BTreeSet;
use std::ops::Range;

/// A node's line of the calendar.
#[derive(Clone, Debug)]
pub(crate) struct Lane {
    pub node: String,
    warm: bool,
    /// What has it, with the cleaning that must come before.
    taken: Vec<Range<i64>>,
    pub stretches: Vec<Stretch>,
    /// The longest lease that its offers allow.
    pub longest: i64,
}

/// A time in which it is on offer.
#[derive(Clone, Debug)]
pub(crate) struct Stretch {
    pub time: Range<i64>,
    pub price: Credits,
    /// None for a free node of the pool.
    pub market: Option<String>,
    pub is_auction: bool,
    recallable: bool,
}

/// A node that can be bought, and until when.
#[derive(Clone, Debug)]
pub(crate) struct Lot {
    pub node: String,
    pub price: Credits,
    pub until: i64,
    pub auction: Option<String>,
    pub warm: bool,
}

impl Lane {
    /// The row shows nothing after `horizon`.
    pub(crate) fn new(row: &CalendarRow, node: &Node, auctions: &BTreeSet<String>, horizon: i64, longest: i64) -> Self {
        let offered = row.offers.iter().map(|offer| Stretch {
            time: offer.start.as_second()..Some(offer.end.as_second()).filter(|end| *end < horizon).unwrap_or(NEVER),
            price: offer.price,
            market: Some(offer.market.clone()),
            is_auction: auctions.contains(&offer.market),
            recallable: offer.recall_notice_s.is_some(),
        });
        let is_free = row.bookable && node.owner.is_none() && row.offers.is_empty();
        let free = Stretch { time: 0..NEVER, price: Credits::ZERO, market: None, is_auction: false, recallable: false };
        let claims = row.claims.iter().filter(|claim| claim.kind != ClaimKind::Turnaround);
        let taken = claims.map(|claim| {
            claim.start.as_second() - i64::from(node.cleaning_s)..claim.end.map_or(NEVER, |end| end.as_second())
        });
        let stretches = offered.chain(is_free.then_some(free)).collect();
        Self { node: node.name.clone(), warm: node.warm, taken: taken.collect(), stretches, longest }
    }

    /// It is not after `from` if the node is taken then.
    pub(crate) fn free_until(&self, from: i64) -> i64 {
        self.taken.iter().filter(|time| from < time.end).map(|time| time.start).min().unwrap_or(NEVER)
    }

    /// The cheapest way to have it for all of a time.
    pub(crate) fn lot(&self, time: &Range<i64>, recallable: bool) -> Option<Lot> {
        let free_until = self.free_until(time.start).min(time.start.saturating_add(self.longest));
        let covers = |it: &&Stretch| it.time.start <= time.start && time.end <= it.time.end.min(free_until);
        let fitting = self.stretches.iter().filter(covers).filter(|it| recallable || !it.recallable);
        fitting.min_by_key(|it| (it.price, it.is_auction)).map(|stretch| Lot {
            node: self.node.clone(),
            price: stretch.price,
            until: stretch.time.end.min(free_until),
            auction: stretch.market.clone().filter(|_| stretch.is_auction),
            warm: self.warm,
        })
    }
}
