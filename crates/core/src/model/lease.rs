use super::Seed;
use crate::{DiskId, LeaseId, Name, NodeId, Owned, ProjectId};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

words! {
    LeasePhase {
        Pending = "pending",
        Active = "active",
        /// It stays in the state until its nodes are clean, and is then history.
        Ended = "ended",
    }
}

words! {
    /// A lease as its holder sees it. It is degraded while one of its nodes has a problem.
    LeaseState { Pending = "pending", Active = "active", Degraded = "degraded", Ended = "ended" }
}

/// A claim on nodes for `[start, end)`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    pub id: LeaseId,
    pub name: Name,
    pub project: ProjectId,
    /// Kept for history, which outlasts projects and nodes.
    pub project_name: Name,
    pub start: Timestamp,
    pub end: Timestamp,
    pub phase: LeasePhase,
    pub groups: Vec<Group>,
    pub boot: Option<LeaseBoot>,
    pub created: Timestamp,
}
record!(Lease, LeaseId, "lease", |lease| (lease.phase != LeasePhase::Ended).then_some(&lease.name));

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Group {
    pub choice: Choice,
    pub nodes: Vec<Bound>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "by", rename_all = "snake_case")]
pub enum Choice {
    Name,
    /// Any other node that matches would do as well.
    Filter {
        filter: Option<String>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bound {
    pub id: NodeId,
    pub name: Name,
}

/// What each node boots when it is handed over.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeaseBoot {
    pub image: DiskId,
    pub seed: Seed,
}

impl Lease {
    pub fn nodes(&self) -> impl Iterator<Item = &Bound> {
        self.groups.iter().flat_map(|group| &group.nodes)
    }
}

impl Owned for Lease {
    fn project(&self) -> ProjectId {
        self.project
    }
}
