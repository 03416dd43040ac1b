use crate::{DiskId, ExportId, Mac, Name, NodeId, Owned, ProjectId, ProvisionerId, Sealed, Vlan};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

words! {
    DiskKind { Image = "image", Volume = "volume" }
}

words! {
    DiskState {
        /// Its bytes have not arrived.
        Uploading = "uploading",
        Creating = "creating",
        Ready = "ready",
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
}
record!(Disk, DiskId, "disk", |disk| (!disk.is_gone()).then_some(&disk.name));

impl Disk {
    pub fn is_gone(&self) -> bool {
        matches!(self.state, DiskState::Discarded | DiskState::Deleting)
    }
}

impl Owned for Disk {
    fn project(&self) -> ProjectId {
        self.project
    }

    fn lent_to(&self, _project: ProjectId) -> bool {
        self.public && self.state == DiskState::Ready
    }
}

/// What a guest's cloud-init is told.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seed {
    pub ssh_keys: Vec<String>,
    /// Sealed for the project, since people put passwords in it.
    pub user_data: Option<Sealed>,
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

/// A volume's one writer. Its CHAP secret is derived from its id, so each export has another.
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
}
record!(Export, ExportId, "export");

impl Export {
    pub fn is_leaving(&self) -> bool {
        self.state >= ExportState::Draining
    }

    pub fn seat(&self) -> Option<&Seat> {
        match &self.place {
            ExportPlace::Node(seat) => Some(seat),
            ExportPlace::Portal => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "at", rename_all = "snake_case")]
pub enum ExportPlace {
    Portal,
    Node(Seat),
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
    /// Rises with each power-on, so that progress of an earlier one is not taken for this one's.
    pub attempt: u32,
    pub seed: Seed,
    #[serde(default)]
    pub public: Vec<(std::net::Ipv4Addr, super::OpenPorts)>,
}

/// The provisioner that holds this site's disks. Its id is its store's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Provisioner {
    pub id: ProvisionerId,
    pub portal: String,
    #[serde(default)]
    pub gateway: bool,
    pub uplink: Option<Vlan>,
}
record!(Provisioner, ProvisionerId, "provisioner");
