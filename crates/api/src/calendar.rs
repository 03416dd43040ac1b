//! Replies about the calendar: leases, maintenance, resources, policies and use. They are part of `view`.

use crate::view::views;
use crate::{Credits, LeaseState, Limit, NodeState, ResourceStep};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use utoipa::ToSchema;
use uuid::Uuid;

views! {
    pub struct Lease {
        pub id: Uuid,
        pub name: String,
        pub project: String,
        pub state: LeaseState,
        /// A lease can be degraded before it has started, by maintenance that it cannot be moved away from.
        pub started: bool,
        #[schema(value_type = String, format = DateTime)]
        pub start: Timestamp,
        #[schema(value_type = String, format = DateTime)]
        pub end: Timestamp,
        /// Those of a pending lease may still change.
        pub nodes: Vec<String>,
        /// What it has paid, and is still to pay if it runs as booked.
        pub cost: Credits,
        pub max_price: Option<Credits>,
        /// It accepts nodes that their lender can recall.
        pub recallable: bool,
        /// The terms of its borrowed nodes, until those are settled.
        pub contracts: Vec<crate::view::Contract>,
        pub groups: Vec<LeaseGroup>,
        pub vlans: Vec<LeaseVlan>,
        pub resources: Vec<LeaseResources>,
        pub image: Option<String>,
        pub volumes: Vec<String>,
        /// The volumes that every node gets, read-only.
        pub data: Vec<String>,
        pub networks: Vec<String>,
        pub bios: BTreeMap<String, String>,
        pub snapshot: bool,
        /// Its holder boots its nodes.
        #[serde(default)]
        pub no_boot_service: bool,
        /// True if it requires attestation, and false if it skips the airlock.
        pub attest: Option<bool>,
        pub safeguards: Option<crate::view::Safeguards>,
        pub labels: BTreeMap<String, String>,
        #[schema(value_type = String, format = DateTime)]
        pub created: Timestamp,
        /// Nothing is outstanding: every part is handed over and every node has booted or, after the end, is clean.
        pub settled: bool,
        /// One for each node and then each other unit. Empty for a lease that has not started, or is history.
        pub progress: Vec<Progress>,
        /// Maintenance and recalls that take one of its nodes, and local disks that are not erased.
        pub warnings: Vec<String>,
    }

    /// What opens the Redfish service at the site's `/redfish/v1`, for one lease.
    pub struct LeaseBmc {
        pub user: String,
        pub password: crate::Secret,
    }

    pub struct LeaseGroup {
        pub nodes: Vec<String>,
        /// Its nodes were chosen by name, and are never exchanged.
        pub named: bool,
        pub filter: Option<String>,
        pub same: Option<String>,
    }

    pub struct LeaseVlan {
        pub network: String,
        pub vlan: u16,
        pub named: bool,
    }

    pub struct LeaseResources {
        pub kind: String,
        pub names: Vec<String>,
        pub named: bool,
    }

    pub struct Progress {
        /// A node's name, or that of a network or resource.
        pub node: String,
        pub volume: Option<String>,
        pub done: bool,
        /// Where it stands, in words.
        pub step: String,
        pub problem: Option<String>,
    }

    pub struct Maintenance {
        pub id: Uuid,
        pub node: String,
        pub reason: String,
        #[schema(value_type = String, format = DateTime)]
        pub start: Timestamp,
        #[schema(value_type = Option<String>, format = DateTime)]
        pub end: Option<Timestamp>,
        pub started: bool,
    }

    pub struct MaintenanceReport {
        pub dry_run: bool,
        pub windows: Vec<Maintenance>,
        pub affected: Vec<AffectedLease>,
    }

    pub struct AffectedLease {
        pub lease: String,
        pub project: String,
        pub node: String,
        /// What happens to the lease, in words.
        pub effect: String,
    }

    pub struct Policy {
        /// Null for the site's.
        pub project: Option<String>,
        /// Those in force. Times are in seconds.
        pub limits: BTreeMap<Limit, u32>,
        /// Those that this policy states itself. A null lifts the site's.
        pub stated: BTreeMap<Limit, Option<u32>>,
    }

    pub struct Resource {
        pub id: Uuid,
        pub kind: String,
        pub name: String,
        pub state: ResourceStep,
        /// This and what follows are for its holder.
        pub lease: Option<String>,
        pub project: Option<String>,
        /// Where an address leads, and its open ports.
        pub node: Option<String>,
        pub ports: Vec<String>,
        pub problem: Option<String>,
    }

    /// One node's line of the calendar.
    pub struct CalendarRow {
        pub node: String,
        pub state: NodeState,
        /// False if it is out of service, or is another project's and so to be had only under `offers`.
        pub bookable: bool,
        /// In order of start. Maintenance can overlap a lease.
        pub claims: Vec<CalendarClaim>,
        /// When it is on offer to the caller, or by the caller, whether or not it is busy then. In order of start.
        pub offers: Vec<CalendarOffer>,
    }

    pub struct CalendarOffer {
        #[schema(value_type = String, format = DateTime)]
        pub start: Timestamp,
        #[schema(value_type = String, format = DateTime)]
        pub end: Timestamp,
        pub market: String,
        /// The least.
        pub price: Credits,
        pub recall_notice_s: Option<u32>,
    }

    pub struct CalendarClaim {
        pub kind: ClaimKind,
        #[schema(value_type = String, format = DateTime)]
        pub start: Timestamp,
        #[schema(value_type = Option<String>, format = DateTime)]
        pub end: Option<Timestamp>,
        /// A lease's name, or the reason for maintenance.
        pub label: Option<String>,
        pub project: Option<String>,
    }

    #[derive(Copy, Eq)]
    #[serde(rename_all = "snake_case")]
    pub enum ClaimKind {
        Lease,
        /// Kept free after one of the caller's leases.
        Turnaround,
        Maintenance,
        /// Other projects' time. Where their leases touch, they are one claim.
        Busy,
    }

    pub struct CalendarFeed {
        /// From the site's address. It needs no token, shows only what this one may read, and ends with it.
        pub path: crate::Secret,
    }

    /// Use between two times, from the hand-over of each node. A lease that is partly within them counts in proportion.
    pub struct UsageReport {
        #[schema(value_type = String, format = DateTime)]
        pub from: Timestamp,
        #[schema(value_type = String, format = DateTime)]
        pub to: Timestamp,
        pub projects: BTreeMap<String, Usage>,
        pub total: Usage,
        /// Leased time over that of the nodes that are enabled today. For operators.
        pub utilisation: Option<f64>,
    }

    #[derive(Default)]
    pub struct Usage {
        pub leases: u64,
        pub node_hours: f64,
        /// With the power on.
        pub used_node_hours: f64,
        pub used_share: Option<f64>,
        /// From booking to start.
        pub median_lead_s: Option<i64>,
        /// How many were booked less than a minute, a day and a week ahead, and further.
        pub lead: LeadTimes,
    }

    #[derive(Default)]
    pub struct LeadTimes {
        pub on_demand: u64,
        pub within_a_day: u64,
        pub within_a_week: u64,
        pub longer: u64,
    }
}
