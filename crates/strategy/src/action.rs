//! What a strategy asks for. Each action is one command to the site, after a drain where nodes leave.
//!
//! A cluster holds all of its nodes through leases, its own too. A node that it owns is on recallable offer whenever
//! no lease has it.

use rackshare_core::Credits;
use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision {
    /// Its place in the observation.
    pub cluster: usize,
    pub action: Action,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Puts its unleased nodes on offer from now on, with the strategy's `notice`, or changes their price.
    Offer { price: Credits },
    /// Drains idle nodes of its own, the last by name first, and releases them.
    Lend { nodes: u32 },
    /// Leases up to so many of its own that are unsold.
    TakeBack { nodes: u32 },
    /// Recalls lent nodes by their number. They are on offer again from `until`.
    Recall { nodes: u32, until: i64 },
    /// Leases from 1 to so many recallable nodes for the strategy's `term`, or in an auction bids for them. The lease is
    /// extended by a term when half of one is left, if the budget covers that.
    Borrow { nodes: u32, max_price: Credits },
    /// Withdraws bids, then drains borrowed nodes, the least busy first, and releases each when it is empty.
    GiveBack { nodes: u32 },
    /// Leases from 1 to so many of others' nodes for a need, or bids for them. That lease is not extended.
    BookAhead { need: String, nodes: u32, start: i64, end: i64, max_price: Credits, recallable: bool },
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Offer { price } => write!(f, "offer at {price}"),
            Self::Lend { nodes } => write!(f, "lend {nodes}"),
            Self::TakeBack { nodes } => write!(f, "take back {nodes}"),
            Self::Recall { nodes, .. } => write!(f, "recall {nodes}"),
            Self::Borrow { nodes, max_price } => write!(f, "borrow {nodes} at up to {max_price}"),
            Self::GiveBack { nodes } => write!(f, "give back {nodes}"),
            Self::BookAhead { need, nodes, max_price, .. } => write!(f, "book {nodes} for {need} at up to {max_price}"),
        }
    }
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.action, self.reason)
    }
}
