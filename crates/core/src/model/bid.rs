use super::LeaseBoot;
use crate::{BidId, Credits, LeaseId, MarketId, Name, Owned, ProjectId, Span};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

/// How long a bid that is no longer open can still be shown.
const KEPT: SignedDuration = SignedDuration::from_hours(7 * 24);

words! {
    BidState { Open = "open", Won = "won", Lost = "lost", Withdrawn = "withdrawn" }
}

/// A sealed bid for `count` nodes, all for the same `duration_s` somewhere in `[start, end)`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bid {
    pub id: BidId,
    pub name: Name,
    pub project: ProjectId,
    pub market: MarketId,
    /// The number of the first round to begin after it was placed.
    pub round: u64,
    pub count: u32,
    pub filter: Option<String>,
    pub start: Timestamp,
    pub end: Timestamp,
    pub duration_s: u32,
    /// For a node and an hour.
    pub price: Credits,
    pub recallable: bool,
    #[serde(default)]
    pub attest: bool,
    pub boot: Option<LeaseBoot>,
    pub created: Timestamp,
    /// None while it is open.
    pub closed: Option<(Timestamp, Fate)>,
}
record!(Bid, BidId, "bid", |bid| Some(&bid.name));

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    Won { lease: LeaseId, lease_name: Name, cost: Credits },
    Lost(Defeat),
    Withdrawn,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Defeat {
    Outbid {
        winning_price: Credits,
    },
    BelowLeastPrice {
        /// Only in stored records, and never shown: a bid that cannot win would learn sealed prices at no risk.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        winning_price: Option<Credits>,
    },
    TooFewNodes {
        offered: u32,
    },
    /// No round decided it in time.
    Expired,
    /// Its nodes were lost while the round was being cleared, and again at each further try.
    Unavailable,
}

impl Defeat {
    /// The lowest price that would have won, had all other bids been the same.
    pub fn winning_price(&self) -> Option<Credits> {
        match self {
            Self::Outbid { winning_price } => Some(*winning_price),
            _ => None,
        }
    }
}

impl std::fmt::Display for Defeat {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Outbid { winning_price } => write!(f, "it was outbid; {winning_price} would have won"),
            Self::BelowLeastPrice { .. } => {
                f.write_str("it was below the sellers' least prices, which `rackshare market depth` shows")
            }
            Self::TooFewNodes { offered } => write!(
                f,
                "too few matching nodes were free and on offer to it for that long, at most {offered}; ask for fewer, \
                 for another time, or with --recallable"
            ),
            Self::Expired => f.write_str("no round was cleared before its time ran out"),
            Self::Unavailable => {
                f.write_str("its nodes failed or were withdrawn while the round was cleared; bid again")
            }
        }
    }
}

impl Bid {
    pub fn state(&self) -> BidState {
        match self.closed {
            None => BidState::Open,
            Some((_, Fate::Won { .. })) => BidState::Won,
            Some((_, Fate::Lost(_))) => BidState::Lost,
            Some((_, Fate::Withdrawn)) => BidState::Withdrawn,
        }
    }

    pub fn window(&self) -> Span {
        Span::between(self.start, self.end)
    }

    pub(crate) fn is_fixed(&self) -> bool {
        self.window().length() == i64::from(self.duration_s)
    }

    /// The latest place that it could have in its window.
    pub(crate) fn last_chance(&self) -> Span {
        Span { start: self.end.as_second() - i64::from(self.duration_s), end: self.end.as_second() }
    }

    /// Its window and duration for a round at `now`. A fixed window that has begun is for what is left of it.
    pub(crate) fn left_at(&self, now: i64) -> (Span, i64) {
        let window = Span { start: self.start.as_second().max(now), end: self.end.as_second() };
        (window, window.length().min(self.duration_s.into()))
    }

    /// The most that it can come to.
    pub fn value(&self) -> Credits {
        self.price.rent(i64::from(self.duration_s).saturating_mul(self.count.into()))
    }

    pub fn held(&self) -> Credits {
        if self.closed.is_none() { self.value() } else { Credits::ZERO }
    }

    /// When an open bid is lost for want of a round, or a closed one is forgotten.
    pub(crate) fn deadline(&self) -> Timestamp {
        match self.closed {
            Some((at, _)) => at + KEPT,
            None if self.is_fixed() => self.end,
            None => self.last_chance().starts() + SignedDuration::from_secs(1),
        }
    }
}

impl Owned for Bid {
    fn project(&self) -> ProjectId {
        self.project
    }
}

/// The rounds of the market whose id it has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Auction {
    pub id: MarketId,
    /// How many have begun.
    pub rounds: u64,
    /// When the next is to begin. None if nobody has asked for one, and no bid waits for a regular one.
    pub due: Option<Timestamp>,
    /// Set while the last that began is being cleared: the time for which the market's nodes cannot be booked.
    pub frozen: Option<Span>,
    pub last: Option<RoundReport>,
}
record!(Auction, MarketId, "auction");

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RoundReport {
    pub number: u64,
    pub at: Timestamp,
    pub won: usize,
    pub lost: usize,
    pub paid: Credits,
    /// It was given up, and its bids stay open.
    pub failed: bool,
}
