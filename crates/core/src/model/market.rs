use super::{DiskConsent, Node};
use crate::{Credits, LeaseId, MarketId, Name, NodeId, OfferId, Owned, ProjectId, Span};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

words! {
    MarketRule {
        /// First come, at the offer's price.
        Posted = "posted",
        /// First come, at a price that follows how full each hour is.
        Dynamic = "dynamic",
        Auction = "auction",
    }
}

/// A rule that turns offers into leases, for some projects or for all.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Market {
    pub id: MarketId,
    pub name: Name,
    pub rule: MarketRule,
    /// None for every project.
    pub members: Option<BTreeSet<ProjectId>>,
    /// Between an auction's rounds.
    pub every_s: Option<u32>,
    /// A dynamic market's price for an empty hour, and for a full one. Neither takes an offer below its own.
    pub min_price: Option<Credits>,
    pub max_price: Option<Credits>,
    /// The percentage of the offered nodes that one project may have at once.
    pub max_share: Option<u8>,
    /// Each member gets it once.
    pub starting_grant: Option<Credits>,
    pub granted: BTreeSet<ProjectId>,
    pub created: Timestamp,
}
record!(Market, MarketId, "market", |market| Some(&market.name));

impl Market {
    pub fn admits(&self, project: ProjectId) -> bool {
        self.members.as_ref().is_none_or(|members| members.contains(&project))
    }
}

/// What a borrower agrees to, beside the price. The default is how a project has its own nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    /// None if it is firm.
    pub recall_notice_s: Option<u32>,
    pub disks: Option<DiskConsent>,
    pub cancellation: Option<Cancellation>,
    /// Whether the borrower may offer the rest of its time again.
    pub sublet: bool,
    /// Its nodes pass the airlock before and after each borrower.
    #[serde(default)]
    pub attest: bool,
}

/// What giving up booked time costs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cancellation {
    /// Of that time's price.
    pub percent: u8,
    /// Time that lies further ahead is given up for nothing.
    pub notice_s: Option<u32>,
}

impl Terms {
    pub fn exposes_disks(&self) -> bool {
        self.disks == Some(DiskConsent::Expose)
    }

    /// Whether a borrower who agreed to `agreed` can be given these unasked.
    pub fn are_as_good_as(&self, agreed: &Self) -> bool {
        let notice = |terms: &Self| terms.recall_notice_s.unwrap_or(u32::MAX);
        let fee = |terms: &Self| terms.cancellation.map_or((0, 0), |it| (it.percent, it.notice_s.unwrap_or(u32::MAX)));
        notice(self) >= notice(agreed)
            && (!self.exposes_disks() || agreed.exposes_disks())
            && fee(self).0 <= fee(agreed).0
            && fee(self).1 <= fee(agreed).1
    }

    /// Why a node cannot pass to a borrower on these terms. The pool's disks are the site's concern.
    pub fn obstacle(&self, node: &Node, state: &crate::State) -> Option<&'static str> {
        match self.disks {
            _ if !node.links.values().all(|accepted| *accepted) => Some(
                "has a link that the site does not control; `rackshare node accept-links` accepts that for borrowers",
            ),
            _ if self.attest && !state.is_attestable(node) => Some(
                "is not attestable, which takes a TPM, UEFI and an approved boot of its model; `--filter attestable` \
                 chooses those that are",
            ),
            None if node.owner.is_some() && node.may_have_local_disks() => Some(
                "has local disks, or may have; choose --erase-disks, which destroys what is on them, or \
                 --expose-disks, which lets borrowers read and change it",
            ),
            Some(DiskConsent::Erase) if node.home.is_some() => Some(
                "was adopted, and erasing its disks would destroy the system that it goes home to; leave it out, or \
                 choose --expose-disks",
            ),
            _ => None,
        }
    }
}

/// How an offer's nodes are had.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outlet {
    Market(MarketId),
    /// Its audience may take this percentage of them, even from their owner.
    Emergency {
        share: u8,
        notice_s: u32,
    },
}

/// Weekly hours, as they were asked for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Weekly {
    pub hours: Vec<String>,
    pub zone: String,
}

/// When an offer's nodes can be had.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schedule {
    pub start: Timestamp,
    pub end: Timestamp,
    pub weekly: Option<Weekly>,
    pub except: Vec<Span>,
    /// What all that comes to: in order, and apart. It is stored, so that no new rule of a time zone changes it unseen.
    pub stretches: Vec<Span>,
}

impl Schedule {
    /// Those that end after `instant`.
    pub fn after(&self, instant: i64) -> &[Span] {
        &self.stretches[self.stretches.partition_point(|stretch| stretch.end <= instant)..]
    }

    /// Its stretches, cut to a span.
    pub fn within(&self, span: Span) -> impl Iterator<Item = Span> {
        self.after(span.start).iter().map_while(move |stretch| stretch.shared_with(span))
    }

    pub fn covers(&self, span: Span) -> bool {
        self.within(span).next() == Some(span)
    }
}

/// A seller's terms for lending. What was sold under it stands, whatever becomes of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offer {
    pub id: OfferId,
    pub name: Name,
    /// The nodes' owner, the site's own project for the pool, or a borrower who sublets.
    pub project: ProjectId,
    pub outlet: Outlet,
    /// With a filter, `nodes` follows the inventory.
    pub choice: super::Choice,
    pub nodes: BTreeSet<NodeId>,
    /// Nodes that were recalled or taken out, and until when.
    pub withheld: BTreeMap<NodeId, Timestamp>,
    pub schedule: Schedule,
    /// The least, for a node and an hour.
    pub price: Credits,
    /// None for all of its market's members.
    pub audience: Option<BTreeSet<ProjectId>>,
    pub longest_s: Option<u32>,
    pub terms: Terms,
    /// The seller's lease, whose time this is.
    pub sublet_of: Option<LeaseId>,
    /// False once it is over or deleted. It stays until its last contract is settled.
    pub open: bool,
    pub created: Timestamp,
}
record!(Offer, OfferId, "offer", |offer| Some(&offer.name));

impl Offer {
    pub fn market(&self) -> Option<MarketId> {
        if let Outlet::Market(market) = self.outlet { Some(market) } else { None }
    }

    pub fn admits(&self, project: ProjectId) -> bool {
        self.audience.as_ref().is_none_or(|audience| audience.contains(&project))
    }

    /// Whether a project may buy so many seconds of it, given whether it accepts a recall.
    pub fn sells_to(&self, project: ProjectId, recallable: bool, seconds: i64) -> bool {
        project != self.project
            && self.admits(project)
            && (recallable || self.terms.recall_notice_s.is_none())
            && self.longest_s.is_none_or(|longest| seconds <= longest.into())
    }

    /// The second from which the node is not withheld.
    pub fn back_from(&self, node: NodeId) -> i64 {
        self.withheld.get(&node).map_or(i64::MIN, |until| until.as_second())
    }
}

impl Owned for Offer {
    fn project(&self) -> ProjectId {
        self.project
    }

    fn lent_to(&self, project: ProjectId) -> bool {
        self.open && self.admits(project)
    }
}
