//! Clears one round of a sealed-bid auction: who wins which nodes for when, what each pays, and what each seller gets.
//!
//! This crate knows nothing of projects or leases, does no I/O, and reads no clock. Times are seconds. A price is per
//! node and hour, in the smallest unit of credit. Sums are exact, and only the amounts of the result are rounded, down.
//!
//! The true value is a bidder's best bid because, under both rules, a bid wins exactly when it reaches a critical value
//! that it has no influence on, and pays that value. To keep this so, all that is prepared for the rules (the groups,
//! the starts that are tried, the limits on work) is worked out from [`Round`], which does not hold the bids' prices.

mod field;
mod groups;
mod large;
mod shares;
mod small;
mod starts;
mod supply;

use field::Field;
use supply::Supply;

const HOUR: Value = 3600;

/// A price times node-seconds.
type Value = i128;

/// A time `[start, end)` for which a node is free and on offer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stretch {
    pub start: i64,
    pub end: i64,
    /// A turnaround need not be on offer, but must be over by then. It is not before `end`.
    pub clear_until: i64,
    pub least_price: i64,
    /// The caller's number for the offer.
    pub offer: u32,
}

/// What a bid asks for: `count` nodes, all for the same `duration` somewhere in `[start, end)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bid {
    pub count: u32,
    /// Which of [`Round::sets`] lists the nodes that would do.
    pub nodes: usize,
    /// Which of them lists the offers that it may buy from.
    pub offers: usize,
    pub start: i64,
    pub end: i64,
    pub duration: i64,
    /// Kept free afterwards, and not paid for.
    pub turnaround: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Round {
    /// Each node's stretches, in order and apart. A bid lies within one, though its turnaround may reach into the next.
    pub nodes: Vec<Vec<Stretch>>,
    /// Each in ascending order.
    pub sets: Vec<Vec<u32>>,
    /// Of two bids that tie, the earlier wins.
    pub bids: Vec<Bid>,
}

#[derive(Clone, Copy, Debug)]
pub struct Effort {
    /// The largest group that gets VCG, up to 16.
    pub small_group: usize,
    /// Steps, of about a nanosecond each, that the small groups share to list placements.
    pub work: usize,
    /// How many threads work out a large group's payments. It has no bearing on the result.
    pub threads: usize,
}

impl Default for Effort {
    fn default() -> Self {
        Self { small_group: small::MOST_BIDS, work: 150_000_000, threads: 1 }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Won(Award),
    Lost(Loss),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Award {
    pub start: i64,
    /// In all.
    pub payment: i64,
    /// One for each node. They add up to the payment.
    pub shares: Vec<Share>,
}

/// A node that was sold, and what its seller gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    pub node: u32,
    pub offer: u32,
    pub amount: i64,
}

/// `winning_price` is the lowest price that would have won, had all other bids been the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// It would not fit even alone, at any price. At best, this many nodes are on offer to it at once.
    TooFewNodes {
        offered: u32,
    },
    /// It would lose even alone.
    BelowLeastPrice {
        winning_price: i64,
    },
    Outbid {
        winning_price: i64,
    },
}

/// What a rule decides for one bid.
struct Decision {
    /// The least value with which it wins.
    critical: Value,
    /// A winner's start and lots, numbered as in the field.
    place: Option<(i64, Vec<usize>)>,
}

impl Bid {
    fn node_seconds(&self) -> Value {
        Value::from(self.count) * Value::from(self.duration)
    }

    /// How long it keeps a node from others.
    fn length(&self) -> i64 {
        self.duration + self.turnaround
    }
}

fn saturated(value: Value) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}

impl Round {
    /// A verdict for each bid, given the price of each.
    ///
    /// # Panics
    ///
    /// If a bid is for nothing, or its whole value does not fit an `i64`.
    pub fn clear(&self, prices: &[i64], effort: Effort) -> Vec<Verdict> {
        assert_eq!(prices.len(), self.bids.len());
        let value = |bid: usize| Value::from(prices[bid]) * self.bids[bid].node_seconds();
        assert!((0..prices.len()).all(|bid| self.bids[bid].node_seconds() > 0 && value(bid) / HOUR <= i64::MAX.into()));

        let supply = Supply::of(self);
        let room: Vec<_> = (0..prices.len()).map(|bid| starts::room(&supply, bid)).collect();
        let groups = groups::independent(&supply, (0..prices.len()).filter(|bid| !room[*bid].starts.is_empty()));
        let is_small = |group: &[usize]| group.len() <= effort.small_group.min(small::MOST_BIDS);
        let work = effort.work / groups.iter().filter(|group| group.len() > 1 && is_small(group)).count().clamp(1, 50);

        let mut verdicts: Vec<_> =
            room.iter().map(|room| Verdict::Lost(Loss::TooFewNodes { offered: room.most_nodes })).collect();
        for group in groups {
            let field = Field::new(&supply, &group, &room, is_small(&group));
            let values: Vec<_> = group.iter().map(|bid| value(*bid)).collect();
            let decisions = if is_small(&group) {
                small::decide(&field, &values, work)
            } else {
                large::decide(&field, &values, effort.threads)
            };
            for ((&bid, entrant), Decision { critical, place }) in group.iter().zip(&field.entrants).zip(decisions) {
                let size = self.bids[bid].node_seconds();
                let winning_price = saturated((critical + size - 1) / size);
                verdicts[bid] = match place {
                    Some((start, lots)) => {
                        let lots = lots.into_iter().map(|lot| field.lots[lot]).collect();
                        Verdict::Won(shares::award(&self.bids[bid], start, lots, saturated(critical / HOUR)))
                    }
                    None if value(bid) < entrant.floor() => Verdict::Lost(Loss::BelowLeastPrice { winning_price }),
                    None => Verdict::Lost(Loss::Outbid { winning_price }),
                };
            }
        }
        verdicts
    }
}
