use super::Terms;
use crate::{ContractId, Credits, LeaseId, MarketId, Name, NodeId, OfferId, ProjectId, Span, TitleId};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// One price for a stretch of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rate {
    pub time: Span,
    pub price: Credits,
    /// An auction fixes the sum, which no price for an hour may give exactly.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cap: Option<Credits>,
    /// For an auction's winner, the offer's price. What it pays beyond that is the premium.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub least_price: Option<Credits>,
}

/// What one node costs at each time. The rates are in order and apart, and time outside them is free.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Tariff(Arc<Vec<Rate>>);

impl Tariff {
    pub(crate) fn of(rates: impl IntoIterator<Item = Rate>) -> Self {
        let mut rates = Vec::from_iter(rates);
        rates.sort_by_key(|rate| rate.time);
        rates.dedup_by(|next, kept| {
            let goes_on = kept.time.end == next.time.start && (kept.price, kept.cap.or(next.cap)) == (next.price, None);
            if goes_on {
                kept.time.end = next.time.end;
            }
            goes_on
        });
        Self(rates.into())
    }

    pub(crate) fn flat(time: Span, price: Credits) -> Self {
        Self::of([Rate { time, price, cap: None, least_price: None }])
    }

    /// One under which all of `time` costs exactly `amount`.
    pub(crate) fn lump(time: Span, amount: Credits, least_price: Option<Credits>) -> Self {
        let below = amount.share(3600, time.length());
        let price = if below.rent(time.length()) < amount { below + Credits(1) } else { below };
        Self::of([Rate { time, price, cap: Some(amount), least_price }])
    }

    pub fn rates(&self) -> &[Rate] {
        &self.0
    }

    /// From its first rate to its last.
    pub fn time(&self) -> Option<Span> {
        Some(Span { start: self.0.first()?.time.start, end: self.0.last()?.time.end })
    }

    pub fn highest(&self) -> Credits {
        self.0.iter().map(|rate| rate.price).max().unwrap_or_default()
    }

    /// Rounding counts from each rate's start, so the parts of a time add up to its whole, however it is cut.
    pub fn cost(&self, time: Span) -> Credits {
        let of_rate = |rate: &Rate| {
            let up_to = |at: i64| rate.price.rent(at - rate.time.start).min(rate.cap.unwrap_or(Credits(i64::MAX)));
            rate.time.shared_with(time).map(|part| up_to(part.end) - up_to(part.start))
        };
        self.0[self.0.partition_point(|rate| rate.time.end <= time.start)..].iter().map_while(of_rate).sum()
    }

    /// None unless it was won in an auction.
    pub(crate) fn least_price(&self) -> Option<Credits> {
        self.0.first()?.least_price
    }

    /// The part of a time's cost that its rivals drove an auction's winner to.
    pub(crate) fn premium(&self, time: Span) -> Credits {
        let above = |least: Credits| (self.cost(time) - least.rent(time.length())).max(Credits::ZERO);
        self.least_price().map_or(Credits::ZERO, above)
    }

    pub(crate) fn cut_to(&self, time: Span) -> Self {
        Self::of(self.0.iter().filter_map(|rate| Some(Rate { time: rate.time.shared_with(time)?, ..*rate })))
    }
}

/// What a lease has bought under one offer at one tariff. It becomes history when nothing more can be owed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contract {
    pub id: ContractId,
    pub lease: LeaseId,
    pub offer: OfferId,
    /// None under an emergency right.
    pub market: Option<MarketId>,
    pub buyer: ProjectId,
    pub seller: ProjectId,
    pub names: Arc<ContractNames>,
    pub terms: Terms,
    pub tariff: Tariff,
    /// What meters have counted that are stopped now.
    pub delivered: Credits,
    /// Rent that the seller has had.
    pub paid: Credits,
    pub fees: Credits,
    /// The most that it can still come to.
    pub held: Credits,
    pub next_payment: Option<Timestamp>,
    pub created: Timestamp,
}
record!(Contract, ContractId, "contract");

/// Kept for history, which outlasts what they name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContractNames {
    pub buyer: Name,
    /// A seller learns who buys only if its offer named the buyer.
    pub buyer_is_known: bool,
    pub seller: Name,
    pub lease: Name,
    pub offer: Name,
    pub market: Option<Name>,
    /// Those that it has had since its start.
    pub nodes: Vec<Name>,
    /// The most that it had at once in that time.
    pub count: usize,
}

impl Contract {
    /// As things stand.
    pub fn cost(&self) -> Credits {
        self.paid + self.fees + self.held
    }
}

/// On a place in a lease: what it was bought under.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deal {
    pub contract: ContractId,
    pub offer: OfferId,
}

/// On a place in a lease: its node leaves before the end, with no turnaround.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Leaving {
    pub at: Timestamp,
    /// By its holder's own wish. Otherwise it was recalled, and another may take its place.
    pub sublet: bool,
}

/// It runs while a borrower has the use of the node whose id it has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Meter {
    pub id: NodeId,
    pub contract: ContractId,
    pub since: i64,
}
record!(Meter, NodeId, "meter");

/// A node's time that a borrower pays for and offers again. Only that offer leads to it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Title {
    pub id: TitleId,
    pub node: NodeId,
    pub time: Span,
    /// The borrower's, with the owner.
    pub contract: ContractId,
    pub offer: OfferId,
    /// From when its time is owed. None while the node is out of service.
    pub since: Option<i64>,
}
record!(Title, TitleId, "title");
