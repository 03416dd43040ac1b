//! What the controller does with one node.

use crate::instant;
use rackshare_api::Credits;
use std::fmt;
use std::ops::Range;

#[derive(Clone, Debug)]
pub(crate) struct Step {
    pub node: String,
    pub deed: Deed,
    pub reason: String,
}

#[derive(Clone, Debug)]
pub(crate) enum Deed {
    Buy(Purchase),
    /// Its step names the bid in the place of a node.
    Withdraw {
        bid: String,
    },
    Boot,
    /// Runs the cluster's `on_boot`.
    Enlist,
    Admit,
    NoteJoined {
        lease: String,
    },
    SetEnd {
        lease: String,
        end: i64,
    },
    Drain,
    Preempt,
    /// One of its own is offered first, so that it is on offer as soon as it is free.
    Release {
        lease: String,
        offer_at: Option<Credits>,
    },
    /// Releases one that did not join or has vanished, and leaves it alone for a while.
    GiveUp {
        lease: String,
    },
    Park,
    Remove,
    Offer {
        price: Credits,
    },
    Reprice {
        price: Credits,
    },
    CloseOffer,
    Recall {
        until: i64,
    },
}

#[derive(Clone, Debug)]
pub(crate) struct Purchase {
    pub name: String,
    /// None for now.
    pub start: Option<i64>,
    pub end: i64,
    /// None for one of its own.
    pub max_price: Option<Credits>,
    pub recallable: bool,
    /// The market to bid in. The node is then only one of those that the bid may win.
    pub auction: Option<String>,
}

impl Purchase {
    pub(crate) fn new(name: String, time: Range<i64>, now: i64) -> Self {
        let start = (time.start > now).then_some(time.start);
        Self { name, start, end: time.end, max_price: None, recallable: false, auction: None }
    }
}

impl Deed {
    pub(crate) fn on(self, node: &str, reason: impl Into<String>) -> Step {
        Step { node: node.into(), deed: self, reason: reason.into() }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let node = &self.node;
        match &self.deed {
            Deed::Buy(Purchase { name, auction: Some(market), .. }) => write!(f, "bid in {market} as {name}"),
            Deed::Buy(Purchase { name, start: Some(start), .. }) => {
                write!(f, "book {node} as {name} from {}", instant(*start))
            }
            Deed::Buy(Purchase { name, .. }) => write!(f, "lease {node} as {name}"),
            Deed::Withdraw { .. } => write!(f, "withdraw the bid {node}"),
            Deed::Boot => write!(f, "boot {node}"),
            Deed::Enlist => write!(f, "run on_boot for {node}"),
            Deed::Admit => write!(f, "admit {node}"),
            Deed::NoteJoined { .. } => write!(f, "count {node} in"),
            Deed::SetEnd { end, .. } => write!(f, "keep {node} until {}", instant(*end)),
            Deed::Drain => write!(f, "drain {node}"),
            Deed::Preempt => write!(f, "preempt {node}"),
            Deed::Release { offer_at: Some(price), .. } => write!(f, "release {node} and offer it at {price}"),
            Deed::Release { .. } => write!(f, "release {node}"),
            Deed::GiveUp { .. } => write!(f, "give up {node}"),
            Deed::Park | Deed::Remove => write!(f, "remove {node}"),
            Deed::Offer { price } | Deed::Reprice { price } => write!(f, "offer {node} at {price}"),
            Deed::CloseOffer => write!(f, "close the offer of {node}"),
            Deed::Recall { .. } => write!(f, "recall {node}"),
        }?;
        write!(f, ": {}", self.reason)
    }
}
