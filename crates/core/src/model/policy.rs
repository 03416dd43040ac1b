use crate::PolicyId;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

words! {
    /// Times are in seconds. None of these is set on a new site.
    Limit {
        /// Nodes that a project has at any one instant.
        MaxNodes = "max_nodes",
        MaxAddresses = "max_addresses",
        MaxVlans = "max_vlans",
        /// Networks that have no end. Each takes a VLAN from everybody.
        MaxNetworks = "max_networks",
        /// The full sizes of a project's images and volumes, in GiB, however little of them is written.
        MaxStorageGb = "max_storage_gb",
        /// What a project has booked from now on.
        MaxNodeHours = "max_node_hours",
        /// Pending and active leases.
        MaxLeases = "max_leases",
        /// Nodes in the boot stage at once, each with a VLAN. For the site only. The default is a quarter of the VLANs.
        MaxStageVlans = "max_stage_vlans",
        /// A lease's length. With an extension window, an extension counts it from when it is made.
        MaxDuration = "max_duration",
        /// How far ahead a lease may start.
        MaxLeadTime = "max_lead_time",
        /// An active lease can be extended only this near to its end.
        ExtensionWindow = "extension_window",
        /// Kept free after each new lease.
        Turnaround = "turnaround",
        /// A lease whose nodes have all been off this long is warned.
        IdleWarning = "idle_warning",
        /// And is ended this long after the warning. The default is as long again.
        IdleGrace = "idle_grace",
        /// How long before its end a lease's holder is told. The default is a quarter of its length, at most a day.
        Reminder = "reminder",
    }
}

impl Limit {
    pub fn is_time(self) -> bool {
        self >= Self::MaxDuration
    }
}

/// The site's limits, or the project's whose id it has. A project's None lifts the site's limit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    pub id: PolicyId,
    pub limits: BTreeMap<Limit, Option<u32>>,
}
record!(Policy, PolicyId, "policy");

impl PolicyId {
    pub const SITE: Self = Self(uuid::Uuid::nil());
}
