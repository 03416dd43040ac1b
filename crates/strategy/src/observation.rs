//! What a strategy is shown.

use crate::{Goal, Kind, Seconds, Strategy};
use rackshare_core::Credits;
use std::collections::BTreeMap;

#[derive(Clone, Debug)]
pub struct Observation<'a> {
    /// In seconds since the Unix epoch.
    pub now: i64,
    /// Between two observations.
    pub interval: Seconds,
    /// From a booking until the node takes work.
    pub move_time: Seconds,
    pub goal: Goal,
    /// Leave out one whose demand is unknown. It is cautious afterwards, as after a start.
    pub clusters: Vec<Cluster<'a>>,
}

#[derive(Clone, Debug)]
pub struct Cluster<'a> {
    /// What it is remembered by.
    pub name: &'a str,
    pub kind: Kind,
    pub strategy: &'a Strategy,
    pub nodes: Nodes,
    /// Its standing offer's. None until there is one.
    pub offer_price: Option<Credits>,
    /// What others have free for it now, the cheapest first.
    pub on_offer: Vec<Rung>,
    /// What it may still commit: its available credits, and no more than its budget less what is held and what it has
    /// paid in this [period](Strategy::period_at).
    pub budget_left: Credits,
    /// The nodes that are booked or bid for, by the name of the need.
    pub booked: BTreeMap<String, u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Nodes {
    /// All that its project owns for it, wherever they are.
    pub owned: u32,

    /// In the cluster and staying, with work on them.
    pub busy: u32,
    /// In the cluster and staying, with none.
    pub idle: u32,
    /// Booked from now, or bid for, and not joined yet.
    pub arriving: u32,
    /// Of the arriving, those that are only bid for.
    pub bid_for: u32,
    /// In the cluster, but being drained: given up, recalled, or at the end of their lease.
    pub leaving: u32,
    /// Of the busy, idle and arriving, those that are not its own.
    pub borrowed: u32,
    /// Of the idle, those that are not its own.
    pub borrowed_idle: u32,
    /// How many more the waiting work would fill, with the work on leaving nodes that must go elsewhere.
    pub waiting: u32,

    /// Its own that no lease has: on offer, or back from a recall.
    pub unsold: u32,
    /// Its own that others have, and that are not recalled.
    pub lent: u32,
    /// Its own that others still have, but are recalled.
    pub returning: u32,
}

impl Nodes {
    pub fn held(&self) -> u32 {
        self.busy + self.idle + self.arriving
    }

    pub fn demand(&self) -> u32 {
        self.busy.saturating_add(self.waiting)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rung {
    pub price: Credits,
    pub nodes: u32,
}
