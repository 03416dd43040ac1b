use super::DiskKind;
use crate::{DiskId, LeaseId, Name, NoticeId, Owned, ProjectId, Sealed, SubscriptionId};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

words! {
    LeaseEvent {
        Start = "start",
        BeforeEnd = "before-end",
        End = "end",
        /// A node has failed it, or maintenance takes one or is going to.
        Degraded = "degraded",
        Healed = "healed",
        /// It is unused, and will be reclaimed.
        Idle = "idle",
        /// A node is going to be taken back before its end.
        Recalled = "recalled",
        /// A watched node has failed its attestation, fallen silent, or restarted without an order.
        Alarm = "alarm",
        /// It passes again.
        AllClear = "all-clear",
        /// What a disk's first scan found, in sum. This and the rest are about a disk.
        FirstScan = "first-scan",
        Finding = "finding",
        Vulnerability = "vulnerability",
        /// A scan has a new gap, or has failed.
        NotScanned = "not-scanned",
    }
}

/// Where a project wants to hear of its leases and scans.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subscription {
    pub id: SubscriptionId,
    pub name: Name,
    pub project: ProjectId,
    pub target: Target,
    pub events: BTreeSet<LeaseEvent>,
    /// Why the last delivery failed, if it did.
    pub failure: Option<String>,
}
record!(Subscription, SubscriptionId, "subscription", |subscription| Some(&subscription.name));

impl Owned for Subscription {
    fn project(&self) -> ProjectId {
        self.project
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "by", rename_all = "snake_case")]
pub enum Target {
    Email {
        address: String,
    },
    /// The URL is sealed for the subscription, since its path is often a secret.
    Webhook {
        url: Sealed,
        origin: String,
    },
}

/// A message that is not delivered yet. It commits with what it tells of.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notice {
    pub id: NoticeId,
    pub subscription: SubscriptionId,
    pub at: Timestamp,
    pub event: LeaseEvent,
    pub detail: String,
    #[serde(flatten)]
    pub about: About,
}
record!(Notice, NoticeId, "notice");

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum About {
    Lease {
        lease: LeaseId,
        lease_name: Name,
        start: Timestamp,
        end: Timestamp,
        nodes: Vec<Name>,
    },
    Disk {
        disk: DiskId,
        disk_name: Name,
        kind: DiskKind,
        /// How many later messages about the project's scans it stands for.
        more: u64,
    },
}
