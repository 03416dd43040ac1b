use super::{BiosSettings, DataDisk, Deal, Leaving, Seed};
use crate::{Credits, DiskId, LeaseId, MaintenanceId, Name, NetworkId, NodeId, Owned, ProjectId, ResourceId, UserId};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use uuid::Uuid;

words! {
    LeasePhase {
        Pending = "pending",
        Active = "active",
        /// It stays in the state until all that it held is clean, and is then history.
        Ended = "ended",
    }
}

words! {
    /// A lease as its holder sees it. It is degraded while one of its parts has a problem.
    LeaseState { Pending = "pending", Active = "active", Degraded = "degraded", Ended = "ended" }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A claim on nodes, VLANs and other resources for `[start, end)`.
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
    #[serde(default, skip_serializing_if = "is_default")]
    pub extras: Vec<Extra>,
    /// The networks that each node joins when it is handed over.
    #[serde(default, skip_serializing_if = "is_default")]
    pub links: Vec<Link>,
    /// The volumes that each node gets when it is handed over.
    #[serde(default, skip_serializing_if = "is_default")]
    pub data: Vec<DataDisk>,
    /// What each node has before it is handed over.
    #[serde(default, skip_serializing_if = "is_default")]
    pub bios: BiosSettings,
    /// Kept free after the end, for cleaning.
    #[serde(default, skip_serializing_if = "is_default")]
    pub turnaround_s: u32,
    /// Each node's volume is snapshotted once the node has shut down at the end.
    #[serde(default, skip_serializing_if = "is_default")]
    pub snapshot: bool,
    /// Nodes that failed it, which it is not given again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shunned: Vec<NodeId>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub alarms: Alarms,
    /// Of the nodes that it no longer holds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub usage: LeaseUsage,
    /// The holder's own notes. They mean nothing here.
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
    /// Its holder boots its nodes, which never join a boot network.
    #[serde(default, skip_serializing_if = "is_default")]
    pub no_boot_service: bool,
    /// None until a member asks for the password of its Redfish endpoint.
    #[serde(default, skip_serializing_if = "is_default")]
    pub bmc: Option<BmcAccess>,
    /// The most that a node may cost it for an hour.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_price: Option<Credits>,
    /// It accepts nodes that can be recalled.
    #[serde(default, skip_serializing_if = "is_default")]
    pub recallable: bool,
    /// What those of its contracts came to that are history.
    #[serde(default, skip_serializing_if = "is_default")]
    pub spent: Credits,
    /// The nodes that it has lost to recalls since its holder last set its size.
    #[serde(default, skip_serializing_if = "is_default")]
    pub recalled: Vec<Name>,
    /// True takes only attestable nodes, and false skips the airlock. Without it, those that are attestable take that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attest: Option<bool>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub safeguards: Option<std::sync::Arc<super::Safeguards>>,
}
record!(Lease, LeaseId, "lease", |lease| (lease.phase != LeasePhase::Ended).then_some(&lease.name));

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BmcAccess {
    /// The password is derived from this, so each rotation raises it.
    pub edition: u64,
    /// The password is rotated when one of them is no longer a member.
    pub known_to: BTreeSet<UserId>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Alarms {
    pub remind: Option<Timestamp>,
    /// Set while it lacks a node that another could replace.
    pub heal: Option<Timestamp>,
    pub idle: Option<Timestamp>,
    pub warned_idle: bool,
    /// When the next of its places is leaving.
    #[serde(default, skip_serializing_if = "is_default")]
    pub leave: Option<Timestamp>,
    /// When its nodes are to be started into the boot stage.
    #[serde(default, skip_serializing_if = "is_default")]
    pub warm: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeaseUsage {
    /// Summed over its nodes, from each one's hand-over.
    pub held_s: i64,
    pub powered_s: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Group {
    pub choice: Choice,
    pub nodes: Vec<Bound>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub same: Option<Same>,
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

/// A property in which all of a group's nodes are alike.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Same {
    pub property: String,
    /// None only until the group is placed.
    pub value: Option<serde_json::Value>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bound {
    pub id: NodeId,
    pub name: Name,
    #[serde(default, skip_serializing_if = "is_default")]
    pub kit: Option<Box<Kit>>,
    /// None for a node that costs nothing and is not borrowed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deal: Option<Box<Deal>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub leaving: Option<Box<Leaving>>,
}

impl Bound {
    pub(crate) fn new(id: NodeId, name: Name) -> Self {
        Self { id, name, kit: None, deal: None, leaving: None }
    }

    pub fn is_recalled(&self) -> bool {
        self.leaving.as_ref().is_some_and(|leaving| !leaving.sublet)
    }

    pub fn is_sublet(&self) -> bool {
        self.leaving.as_ref().is_some_and(|leaving| leaving.sublet)
    }
}

/// What goes with a place in the lease, to whichever node fills it next.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kit {
    pub volume: Option<DiskId>,
    /// Where these are left out, the lease's own hold.
    pub seed: Option<Seed>,
    pub links: Option<Vec<Link>>,
    pub data: Option<Vec<DataDisk>>,
    #[serde(default)]
    pub bonded: bool,
    pub addresses: Vec<ResourceId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    pub network: NetworkId,
    pub tagged: bool,
}

/// A node that has no volume waiting for it boots a new clone of the image.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeaseBoot {
    pub image: Option<DiskId>,
    /// The image or first volume, if that limits which nodes will do.
    #[serde(default, skip_serializing_if = "is_default")]
    pub chosen_for: Option<DiskId>,
    pub seed: Seed,
}

/// A kind of thing that is on the calendar.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "of", rename_all = "snake_case")]
pub enum Pool {
    Nodes,
    Vlans,
    Resources { kind: Name },
}

/// A node, VLAN or resource, as the calendar knows it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unit {
    pub id: Uuid,
    pub name: Name,
}

/// A part of a lease that is not nodes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extra {
    pub pool: Pool,
    /// Asked for by name, so no other would do.
    pub named: bool,
    pub units: Vec<Unit>,
    /// The network that a VLAN is for while the lease is active.
    pub network: Option<(NetworkId, Name)>,
}

impl Lease {
    pub fn nodes(&self) -> impl Iterator<Item = &Bound> {
        self.groups.iter().flat_map(|group| &group.nodes)
    }

    pub(crate) fn nodes_mut(&mut self) -> impl Iterator<Item = &mut Bound> {
        self.groups.iter_mut().flat_map(|group| &mut group.nodes)
    }

    pub(crate) fn arm_leaving(&mut self) {
        self.alarms.leave = self.nodes().filter_map(|place| Some(place.leaving.as_ref()?.at)).min();
    }

    /// The data volumes that this place's next node gets.
    pub(crate) fn data_of<'a>(&'a self, place: &'a Bound) -> &'a [DataDisk] {
        place.kit.as_ref().and_then(|kit| kit.data.as_ref()).unwrap_or(&self.data)
    }

    /// Whether it asked for this node by name, so that no other would do.
    pub(crate) fn has_named(&self, node: NodeId) -> bool {
        self.groups.iter().any(|group| group.choice == Choice::Name && group.nodes.iter().any(|place| place.id == node))
    }

    /// Its nodes, then all else that it claims.
    pub(crate) fn units(&self) -> impl Iterator<Item = Uuid> {
        self.nodes().map(|node| node.id.0).chain(self.extras.iter().flat_map(|extra| &extra.units).map(|unit| unit.id))
    }

    pub fn resources(&self) -> impl Iterator<Item = (&Name, &Unit)> {
        self.extras
            .iter()
            .filter_map(|extra| match &extra.pool {
                Pool::Resources { kind } => Some(extra.units.iter().map(move |unit| (kind, unit))),
                _ => None,
            })
            .flatten()
    }

    /// A NIC has one native network, and a node that boots from a volume needs one for that.
    pub(crate) fn nics_needed(&self) -> usize {
        self.links.iter().filter(|link| !link.tagged).count() + usize::from(self.boot.is_some())
    }
}

impl Owned for Lease {
    fn project(&self) -> ProjectId {
        self.project
    }
}

/// An operator's claim on a node, which comes before any lease.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Maintenance {
    pub id: MaintenanceId,
    pub node: NodeId,
    pub reason: String,
    pub start: Timestamp,
    /// None until an operator ends it.
    pub end: Option<Timestamp>,
    pub begun: bool,
}
record!(Maintenance, MaintenanceId, "maintenance");
