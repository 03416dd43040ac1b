//! One id type for each kind of record, so that they cannot be swapped.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// What the indexes need of an id: bounds to take a range between.
pub trait Id: Copy + Ord + From<Uuid> + Into<Uuid> + std::fmt::Debug {
    const MIN: Self;
    const MAX: Self;
}

macro_rules! ids {
    ($($name:ident),*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub Uuid);

        impl Id for $name {
            const MIN: Self = Self(Uuid::nil());
            const MAX: Self = Self(Uuid::max());
        }

        impl From<Uuid> for $name {
            fn from(id: Uuid) -> Self {
                Self(id)
            }
        }

        impl From<$name> for Uuid {
            fn from(id: $name) -> Self {
                id.0
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

ids!(
    ApprovalId,
    BidId,
    ContractId,
    BerthId,
    DiskId,
    EditionId,
    ExportId,
    FeedId,
    LeaseId,
    MaintenanceId,
    MakerId,
    MarketId,
    NetworkId,
    NodeId,
    NoticeId,
    OfferId,
    PlanId,
    PolicyId,
    ProjectId,
    ProvisionerId,
    ResourceId,
    ScanId,
    ScheduleId,
    SubscriptionId,
    SwitchId,
    TitleId,
    TokenId,
    UserId,
    WarmPoolId
);

impl ProjectId {
    /// The operators' own project, which holds provider networks and whatever they make without naming a project.
    pub const SITE: Self = Self(Uuid::from_u128(1));
}

impl EditionId {
    pub(crate) const ONLY: Self = Self(Uuid::nil());
}

/// Version 7 UUIDs from a command's time and entropy. They say nothing of how many others exist.
pub(crate) struct Ids {
    millis: u64,
    next: u128,
}

impl Ids {
    pub(crate) fn new(now: Timestamp, entropy: u128) -> Self {
        Self { millis: now.as_millisecond().unsigned_abs(), next: entropy }
    }

    pub(crate) fn fresh<I: Id>(&mut self) -> I {
        // An odd step visits every value of the low bits, so ids of one command never repeat.
        self.next = self.next.wrapping_add(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835);
        let [_, _, _, _, _, _, random @ ..] = self.next.to_be_bytes();
        uuid::Builder::from_unix_timestamp_millis(self.millis, &random).into_uuid().into()
    }
}
