use crate::{DiskId, ExportId, Mac, Name, NodeId, Owned, ProjectId, ProvisionerId, Sealed, Vlan};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

words! {
    DiskKind { Image = "image", Volume = "volume" }
}

words! {
    DiskState {
        /// Its bytes have not arrived.
        Uploading = "uploading",
        Creating = "creating",
        Ready = "ready",
        /// A volume that is being grown or rolled back.
        Changing = "changing",
        Failed = "failed",
        /// Gone for its owner, but still read by a node that is shutting down or a clone that is being made.
        Discarded = "discarded",
        Deleting = "deleting",
    }
}

/// An image or a volume. The provisioner has the bytes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Disk {
    pub id: DiskId,
    pub name: Name,
    pub project: ProjectId,
    pub kind: DiskKind,
    pub state: DiskState,
    pub failure: Option<String>,
    /// What it was cloned or snapshotted from, which may be gone.
    pub source: Option<DiskId>,
    /// In bytes.
    pub size: u64,
    pub public: bool,
    /// The account that gets the SSH keys.
    pub user: Name,
    pub created: Timestamp,
    /// Of the file that an image was imported from, in hexadecimal.
    #[serde(default)]
    pub sha256: Option<String>,
    /// When an unfinished upload was last worked on.
    #[serde(default)]
    pub upload_touched: Option<Timestamp>,
    /// The projects that may clone and export an image.
    #[serde(default)]
    pub shared_with: BTreeSet<ProjectId>,
    pub change: Option<DiskChange>,
    /// The highest that a volume's exports and changes have had.
    #[serde(default)]
    pub epoch: u64,
    #[serde(default)]
    pub boot: super::BootMethod,
    /// What an inspection found in an image, or what of that a clone or snapshot is still taken to have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub system: Option<std::sync::Arc<rackshare_facts::System>>,
}
record!(Disk, DiskId, "disk", |disk| (!disk.is_gone()).then_some(&disk.name));

/// What a volume that is changing will be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DiskChange {
    /// Rises with each change, so that neither an order nor a report is taken for a later one.
    pub order: u64,
    pub size: u64,
    /// The image whose content it gets.
    pub back_to: Option<DiskId>,
}

impl Disk {
    /// The disk that is being read to make or change this one.
    pub(crate) fn needs(&self) -> Option<DiskId> {
        match self.state {
            DiskState::Creating => self.source,
            DiskState::Changing => self.change?.back_to,
            _ => None,
        }
    }

    /// What it counts against its project's quota.
    pub(crate) fn billed_size(&self) -> u64 {
        let exists = !self.is_gone() && self.state != DiskState::Failed;
        if exists { self.change.map_or(self.size, |change| change.size) } else { 0 }
    }

    pub fn is_gone(&self) -> bool {
        matches!(self.state, DiskState::Discarded | DiskState::Deleting)
    }
}

impl Owned for Disk {
    fn project(&self) -> ProjectId {
        self.project
    }

    fn lent_to(&self, project: ProjectId) -> bool {
        (self.public || self.shared_with.contains(&project)) && self.state == DiskState::Ready
    }
}

/// How a volume is booted, and what its cloud-init is told.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seed {
    pub ssh_keys: Vec<String>,
    /// Sealed for the project, since people put passwords in it.
    pub user_data: Option<Sealed>,
    /// It is copied to a local disk, and runs from there.
    #[serde(default)]
    pub install: bool,
}

words! {
    ExportState {
        /// Waiting for its volume, or for an earlier export to close. The provisioner knows nothing of it.
        Reserved = "reserved",
        Opening = "opening",
        Open = "open",
        /// Still served, while its node shuts down.
        Draining = "draining",
        /// It keeps its volume and VLAN locked until the provisioner confirms that nothing can write.
        Closing = "closing",
    }
}

/// A volume's one writer, or one of its readers. Its CHAP secret is derived from its id, so each export has another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Export {
    pub id: ExportId,
    pub volume: DiskId,
    pub project: ProjectId,
    pub state: ExportState,
    pub failure: Option<String>,
    pub place: ExportPlace,
    /// Its volume is snapshotted once it has closed.
    #[serde(default)]
    pub snapshot: bool,
    /// None while it is reserved, or the site has no provisioner.
    pub provisioner: Option<ProvisionerId>,
    /// Rises whenever it is given to a provisioner, which fences the one before. Reports about another are dropped.
    #[serde(default)]
    pub epoch: u64,
    /// Writes of its node were lost, so it opens again only once that node is off.
    #[serde(default)]
    pub interrupted: bool,
}
record!(Export, ExportId, "export");

impl Export {
    pub fn is_leaving(&self) -> bool {
        self.state >= ExportState::Draining
    }

    pub fn seat(&self) -> Option<&Seat> {
        match &self.place {
            ExportPlace::Node(seat) => Some(seat),
            _ => None,
        }
    }

    /// The image whose programs its node may run.
    pub fn watched_by(&self) -> Option<DiskId> {
        self.seat()?.guard.as_ref()?.image
    }

    pub fn bay(&self) -> Option<&Bay> {
        match &self.place {
            ExportPlace::Bay(bay) => Some(bay),
            _ => None,
        }
    }

    pub fn node(&self) -> Option<NodeId> {
        self.seat().map(|seat| seat.node).or(self.bay().map(|bay| bay.node))
    }

    pub fn writes(&self) -> bool {
        self.bay().is_none_or(|bay| !bay.read_only)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "at", rename_all = "snake_case")]
pub enum ExportPlace {
    Portal,
    Node(Seat),
    Bay(Bay),
}

/// A node's place in its project's boot network.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seat {
    pub node: NodeId,
    pub node_name: Name,
    /// None for a simulated node, which has no wire.
    pub mac: Option<Mac>,
    pub vlan: Vlan,
    /// The host part of its address.
    pub host: u16,
    pub netboot: bool,
    #[serde(default)]
    pub launch: super::Launch,
    /// Rises with each power-on, so that progress of an earlier one is not taken for this one's.
    pub attempt: u32,
    pub seed: Seed,
    #[serde(default)]
    pub public: Vec<(std::net::Ipv4Addr, super::OpenPorts)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub guard: Option<Box<super::Guard>>,
}

/// A data volume's place on a node, beside the volume that the node runs from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bay {
    pub node: NodeId,
    pub node_name: Name,
    pub lun: u8,
    pub read_only: bool,
}

/// A data volume that a node is to get.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DataDisk {
    pub volume: DiskId,
    pub read_only: bool,
    /// The one that it had on the node before, by which the guest finds it.
    pub lun: Option<u8>,
}
