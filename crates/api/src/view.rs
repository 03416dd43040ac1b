//! What the API answers. Projects, nodes and the like are given by name.

use crate::{BootDevice, BootMode, BootStep, DiskState, NetworkKind, NodeState, PowerState, Properties, Role, Room};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use utoipa::ToSchema;
use uuid::Uuid;

pub use crate::adoption::*;
pub use crate::attestation::*;
pub use crate::bids::*;
pub use crate::calendar::*;
pub use crate::credits::*;
pub use crate::exchange::*;
pub use crate::scans::*;
pub use crate::stage::*;
pub use crate::subscriptions::*;
pub use crate::switches::*;

macro_rules! views {
    ($($view:item)*) => {$(
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
        $view
    )*};
}
pub(crate) use views;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Give this as `after` for the next page. Null on the last.
    pub next: Option<String>,
}

views! {
    /// An error, in the form of RFC 9457.
    pub struct Problem {
        /// `urn:rackshare:` and a word such as `not-found`, `name-taken` or `does-not-fit`.
        #[serde(rename = "type")]
        pub kind: String,
        pub title: String,
        pub status: u16,
        /// The cause and the cure.
        pub detail: String,
        /// Each problem by itself, when a request has several.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub problems: Vec<String>,
        /// When a lease that does not fit could start instead.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        #[schema(value_type = Option<String>, format = DateTime)]
        pub earliest: Option<Timestamp>,
    }

    pub struct Health {
        pub version: String,
        /// Whether the last write to the database succeeded.
        pub database: bool,
        pub provisioner: bool,
        /// The space left for images and volumes.
        pub storage: Room,
    }

    pub struct Storage {
        pub provisioners: Vec<Provisioner>,
    }

    pub struct Provisioner {
        pub id: Uuid,
        pub name: String,
        pub connected: bool,
        /// Others have taken its exports.
        pub lost: bool,
        /// Whether others can use its store too.
        pub shared: bool,
        pub portal: String,
        pub exports: usize,
        pub room: Room,
        pub space: Option<crate::provisioning::Space>,
    }

    pub struct Identity {
        /// As it appears in the audit trail.
        pub name: String,
        pub operator: bool,
        pub projects: BTreeMap<String, Role>,
        pub token: Token,
    }

    pub struct Project {
        pub id: Uuid,
        pub name: String,
        pub description: String,
        pub members: BTreeMap<String, Role>,
        #[schema(value_type = String, format = DateTime)]
        pub created: Timestamp,
    }

    pub struct User {
        pub id: Uuid,
        pub name: String,
        pub operator: bool,
        pub projects: BTreeMap<String, Role>,
    }

    pub struct Token {
        pub id: Uuid,
        pub name: String,
        /// `project`, `user`, `operator` or `provisioner`.
        pub kind: String,
        pub project: Option<String>,
        pub role: Option<Role>,
        pub user: Option<String>,
        #[schema(value_type = String, format = DateTime)]
        pub created: Timestamp,
        #[schema(value_type = Option<String>, format = DateTime)]
        pub expires: Option<Timestamp>,
        /// The secret. Only its creation shows it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub token: Option<crate::Secret>,
    }

    /// How a `sim://` device misbehaves. The default is not at all.
    #[derive(Copy, Default)]
    #[serde(default, deny_unknown_fields)]
    pub struct Faults {
        /// Each call takes this long.
        pub delay_ms: u32,
        /// Each call is answered with an error.
        pub fail: bool,
        /// Changes are acknowledged and not made.
        pub ignore: bool,
        /// Changes are never answered, and are made late.
        pub stall: bool,
    }

    pub struct Node {
        pub id: Uuid,
        pub name: String,
        pub state: NodeState,
        pub owner: Option<String>,
        #[schema(value_type = Object)]
        pub properties: Properties,
        pub boot_mode: BootMode,
        /// Its BMC is `sim://`, so nothing runs on it.
        pub simulated: bool,
        pub nics: Vec<Nic>,
        /// What it lacks before it can be enabled. For operators.
        pub flags: Vec<String>,
        /// For operators.
        pub bmc: Option<String>,
        /// As last read from its BMC. For operators.
        pub hardware: Option<crate::BmcReport>,
        /// Why the last reading failed. For operators.
        pub hardware_problem: Option<String>,
        /// For those who see its `status`.
        pub health: Option<crate::HardwareHealth>,
        /// The BIOS settings that a lease may ask of it.
        #[serde(default)]
        pub bios_settings: Vec<String>,
        /// Why it is quarantined. For operators.
        pub quarantine: Option<String>,
        /// The reason of the maintenance window that it is in.
        pub maintenance: Option<String>,
        /// What it returns to between leases, if it was adopted. For operators.
        pub home: Vec<String>,
        /// Live links that the site does not control, and whether its owner accepts each. For those who get `status`.
        pub uncontrolled_links: BTreeMap<String, bool>,
        /// It waits in the boot stage, so a lease with an image starts on it in seconds.
        pub warm: bool,
        /// How long its cleaning was measured to take.
        pub cleaning_s: u32,
        /// For operators and its owner, once it is managed.
        pub stage: Option<NodeStage>,
        /// Null unless the boot stage has found a TPM and UEFI in it.
        pub attestation: Option<NodeAttestation>,
        /// For its holder, for operators, and between leases for its owner.
        pub status: Option<NodeStatus>,
    }

    /// Its holder sees the MAC address. Only operators see the port.
    pub struct Nic {
        pub name: String,
        pub mac: Option<String>,
        pub switch: Option<String>,
        pub port: Option<String>,
    }

    /// A `…_pending` change has not been confirmed by the hardware yet.
    pub struct NodeStatus {
        pub lease: Option<String>,
        pub project: Option<String>,
        /// As last read from the BMC.
        pub power: Option<PowerState>,
        pub power_pending: bool,
        pub power_problem: Option<String>,
        pub networks: Vec<Link>,
        /// The NICs that are one LACP bond.
        pub bond: Vec<String>,
        pub networks_pending: bool,
        /// The change is still being tried.
        pub networks_problem: Option<String>,
        pub boot_device: BootDevice,
        pub boot: Option<Boot>,
        pub boot_problem: Option<String>,
    }

    pub struct Link {
        pub network: String,
        pub vlan: u16,
        pub nic: String,
        pub tagged: bool,
    }

    pub struct Boot {
        /// New each time that a volume is given to a node. It is cloud-init's instance id.
        pub id: Uuid,
        pub volume: String,
        pub step: BootStep,
        /// In the project's boot network.
        pub address: String,
        /// The account that has the SSH keys.
        pub user: String,
        /// It started by a kexec, without a power cycle.
        pub warm: bool,
        /// Why it did not, although it waited in the boot stage.
        pub cold_because: Option<String>,
        /// It runs from a local disk, and its volume stays as it was.
        pub installed: bool,
    }

    /// What a Redfish BMC presents. Fingerprints are SHA-256, in hexadecimal.
    pub struct BmcCertificate {
        pub node: String,
        /// Without its pin.
        pub bmc: String,
        pub pinned: Option<String>,
        pub presented: Option<String>,
        /// Why none was presented.
        pub problem: Option<String>,
    }

    pub struct ImportReport {
        pub dry_run: bool,
        pub nodes: Vec<ImportedNode>,
    }

    pub struct ImportedNode {
        pub name: String,
        pub state: NodeState,
        pub added: bool,
        /// The fields and properties that differ from before.
        pub changed: Vec<String>,
        /// The same with their values, and down to the nested property or the NIC's field.
        #[serde(default)]
        pub differences: Vec<Difference>,
        /// What it lacks before it can be enabled.
        pub flags: Vec<String>,
    }

    /// Null stands for nothing, and on both sides for a password.
    pub struct Difference {
        /// Like `bmc`, `nics.nic2.port` or `main_memory.ram_size`.
        pub field: String,
        pub old: serde_json::Value,
        pub new: serde_json::Value,
    }

    /// What enabling or disabling does. Nodes that were in that state already are left out.
    pub struct AdoptionReport {
        pub dry_run: bool,
        pub nodes: Vec<AdoptedNode>,
    }

    pub struct AdoptedNode {
        pub name: String,
        /// What is done to its hardware, in words.
        pub actions: Vec<String>,
    }

    pub struct Network {
        pub id: Uuid,
        pub name: String,
        pub project: String,
        pub kind: NetworkKind,
        /// A boot network has one only while it has nodes.
        pub vlan: Option<u16>,
        /// Its VLAN was in production before, and is never dealt out.
        pub existing: bool,
        pub mtu: Option<u16>,
        /// The lease that it ends with. For its own project.
        pub lease: Option<String>,
        /// For its own project.
        pub shared_with: Vec<String>,
        /// The caller's own.
        pub nodes: Vec<String>,
    }

    /// An image or a volume.
    pub struct Disk {
        pub id: Uuid,
        pub name: String,
        pub project: String,
        pub state: DiskState,
        pub problem: Option<String>,
        /// In bytes.
        pub size: u64,
        pub public: bool,
        pub user: String,
        /// The image of a volume, or the volume of a snapshot, while that exists.
        pub source: Option<String>,
        /// Of the file that an image was imported from, in hexadecimal.
        pub sha256: Option<String>,
        pub boot: crate::BootMethod,
        /// What an inspection found in it, or in the image that it comes from.
        pub system: Option<System>,
        /// The projects that an image is shared with. Only its own is told.
        pub shared_with: Vec<String>,
        /// The node that runs from a volume.
        pub node: Option<String>,
        /// The nodes that have it as a further disk.
        pub attachments: Vec<Attachment>,
        /// Whether a node or a client of the portal can still reach a volume.
        pub in_use: bool,
        #[schema(value_type = String, format = DateTime)]
        pub created: Timestamp,
    }

    pub struct Attachment {
        pub node: String,
        pub lun: u8,
        pub read_only: bool,
        /// It is being attached or detached.
        pub pending: bool,
    }

    pub struct VolumeExport {
        /// `iscsi://user%secret@host:port/iqn/lun`
        pub url: crate::Secret,
    }

    pub struct Event {
        pub id: u64,
        #[schema(value_type = String, format = DateTime)]
        pub at: Timestamp,
        pub actor: String,
        pub project: Option<String>,
        pub action: String,
        pub subject: String,
        pub detail: String,
    }

    pub struct Diagnosis {
        /// Broken invariants, and what could not be checked.
        pub findings: Vec<String>,
        /// What wants an operator's attention although the invariants hold.
        pub warnings: Vec<String>,
    }
}
