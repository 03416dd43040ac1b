//! What a provisioner and its site say to each other.
//!
//! The provisioner opens a feed of [`Work`] and posts [`Report`]s. Every order states what is wanted and is sent
//! again on each new feed until it was reported done, so carrying one out twice must be harmless.

mod scans;
mod stage;
mod streams;
mod trust;

pub use scans::*;
pub use stage::*;
pub use streams::*;
pub use trust::*;

use serde::{Deserialize, Serialize};
use std::net::Ipv4Addr;
use std::time::Duration;
use utoipa::ToSchema;
use uuid::Uuid;

/// The site sends an empty [`Work`] this often, so that both sides notice a dead connection.
pub const HEARTBEAT: Duration = Duration::from_secs(10);

/// A provisioner reports [`Report::Alive`] this often.
pub const PULSE: Duration = Duration::from_secs(2);

/// The provisioner's address in every boot network. The networks never meet, so they share one subnet.
pub const BOOT_SERVER: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
pub const BOOT_PREFIX_LEN: u8 = 16;

/// The LUN of an export's volume. A node's cloud-init seed is the next one, and its data volumes follow.
pub const VOLUME_LUN: u8 = 0;

/// Begins every iSCSI name. The naming authority is one that nobody can register.
pub const IQN: &str = "iqn.2027-01.invalid.rackshare";

pub fn host_name(node: &rackshare_core::Name) -> String {
    let label: String =
        node.as_str().chars().take(63).map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).collect();
    label.trim_end_matches('-').into()
}

/// Opens the feed.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Hello {
    /// The same on every run. With a store of its own it is the store's, so that the site refuses a provisioner that
    /// does not hold its disks.
    pub id: Uuid,
    /// The id of a store that it shares with others.
    pub pool: Option<Uuid>,
    /// Its host's name.
    pub name: String,
    /// Whether it can join boot networks.
    pub legs: bool,
    /// `host:port` at which exported volumes are served.
    pub portal: String,
    /// Whether it can map public addresses.
    #[serde(default)]
    pub gateway: bool,
    /// The VLAN of its gateway's uplink, which no tenant may be dealt.
    pub uplink_vlan: Option<u16>,
    /// One for each architecture that it can boot into the stage.
    #[serde(default)]
    pub stages: Vec<StageBuild>,
}

/// One line of the feed: the orders that are new or changed.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Work {
    /// Set on a feed's first line, which lists every export and berth that this provisioner has. Any other is withdrawn.
    pub complete: bool,
    /// The hosts of the site's BMCs and switches, as names or addresses, which no node may reach. It is the whole
    /// list, sent on the first line and whenever it changes.
    pub devices: Option<Vec<String>>,
    /// Sent on the first line and whenever it changes. It holds for the orders of the same line.
    pub trust: Option<Trust>,
    /// All that it is to do now, sent on the first line and whenever the list changes. Any other is withdrawn.
    pub scans: Option<Vec<ScanCall>>,
    pub disks: Vec<DiskOrder>,
    pub exports: Vec<ExportOrder>,
    pub berths: Vec<BerthOrder>,
    pub streams: Vec<StreamOrder>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(tag = "do", rename_all = "snake_case")]
pub enum DiskOrder {
    Blank {
        volume: Uuid,
        size: u64,
    },
    /// Give `volume` the content of `back_to`, or else grow it to `size`. `order` rises with each change.
    Change {
        volume: Uuid,
        order: u64,
        size: u64,
        back_to: Option<Uuid>,
    },
    /// Make `volume` a clone of `image`, grown to `size` bytes if that is given.
    Clone {
        volume: Uuid,
        image: Uuid,
        size: Option<u64>,
    },
    Snapshot {
        image: Uuid,
        volume: Uuid,
    },
    /// Also sent for a disk that was never made, and for an image whose upload is under way.
    Delete {
        disk: Uuid,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "do", rename_all = "snake_case")]
pub enum ExportOrder {
    Serve(Box<Export>),
    /// Done only when no session can write any more, and the leg is gone if this was its last node.
    Close {
        export: Uuid,
        epoch: u64,
        /// The volume that it writes, on which any provisioner that had it before must be fenced.
        fence: Option<Uuid>,
    },
    /// Stop serving it, and report nothing: it goes on elsewhere or later.
    Withdraw {
        export: Uuid,
    },
}

/// A volume served over iSCSI to one holder. A volume has one that writes, or any number that read.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Export {
    pub id: Uuid,
    pub volume: Uuid,
    /// Rises whenever the volume is handed over. A provisioner that opens it fences any with a lower one.
    pub epoch: u64,
    /// Exports with the same one share a fair part of the provisioner's time.
    pub tenant: Uuid,
    pub target_iqn: String,
    pub chap_user: String,
    pub chap_secret: String,
    pub holder: Holder,
}

impl std::fmt::Debug for Export {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Export").field("id", &self.id).field("volume", &self.volume).finish_non_exhaustive()
    }
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[expect(clippy::large_enum_variant, reason = "it is only ever part of a boxed export")]
pub enum Holder {
    /// Whoever reaches the portal with the secret.
    Portal,
    /// A `sim://` node, which has no wire to serve it on.
    Simulated,
    Node(Host),
    /// A further LUN of the target that this node boots from, whenever it has one.
    Bay {
        node: Uuid,
        lun: u8,
        read_only: bool,
    },
}

/// A node in a boot network. It is served on that network's leg and nowhere else.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Host {
    pub node: Uuid,
    /// The node's name, which becomes its host name.
    pub name: String,
    pub vlan: u16,
    /// Lower case, with colons.
    pub mac: String,
    #[schema(value_type = String)]
    pub address: Ipv4Addr,
    pub initiator_iqn: String,
    /// Without it the node gets its address and its disk, but nothing to boot.
    pub netboot: bool,
    pub launch: Launch,
    /// Rises with every power-on. Progress is tracked afresh for each.
    pub attempt: u32,
    pub ssh_keys: Vec<String>,
    /// The account that `rackshare ssh` uses.
    pub user: String,
    pub user_data: Option<String>,
    /// An address can move between exports, whose orders may be carried out in either sequence.
    pub public: Vec<PublicAddress>,
    /// With it, [`Launch::Kernel`] goes through the stage, and only once that is attested.
    pub guard: Option<Box<Guard>>,
}

/// Mapped one to one onto a node. Nothing comes in but through its ports.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct PublicAddress {
    #[schema(value_type = String)]
    pub address: Ipv4Addr,
    /// Inclusive ranges, which may overlap.
    pub tcp: Vec<(u16, u16)>,
    pub udp: Vec<(u16, u16)>,
}

/// How far a node has come since it was powered on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Milestone {
    /// It asked for an address.
    Dhcp,
    /// It fetched its boot script or its kernel, or its agent took that.
    Script,
    /// It logged in to its disk, or asked for its address as it runs from a local one.
    Disk,
    /// Its SSH server sent a banner, after that login.
    Ssh,
}

/// In bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Space {
    pub free: u64,
    pub total: u64,
}

/// A `reason` is shown to the tenant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Report {
    /// Its store answers. On a shared store, one that stops saying so loses its exports.
    Alive {
        provisioner: Uuid,
        space: Space,
    },
    DiskChanged {
        disk: Uuid,
        order: u64,
        size: u64,
    },
    DiskUnchanged {
        disk: Uuid,
        order: u64,
        reason: String,
    },
    /// Writes that the holder was told were done are lost, so it is served again only with a higher epoch.
    ExportInterrupted {
        export: Uuid,
        epoch: u64,
    },
    DiskReady {
        disk: Uuid,
        size: u64,
    },
    DiskFailed {
        disk: Uuid,
        reason: String,
    },
    DiskDeleted {
        disk: Uuid,
    },
    ExportOpen {
        export: Uuid,
        epoch: u64,
    },
    /// The provisioner keeps trying, and may yet report the export open.
    ExportFailed {
        export: Uuid,
        epoch: u64,
        reason: String,
    },
    ExportClosed {
        export: Uuid,
        epoch: u64,
    },
    Progress {
        export: Uuid,
        attempt: u32,
        milestone: Milestone,
    },
    /// The agent could not start the volume's kernel, so only a power cycle can.
    KexecFailed {
        export: Uuid,
        attempt: u32,
        reason: String,
    },
    /// No power cycle would help: the volume has no kernel that boots here, or it could not be installed.
    LaunchFailed {
        export: Uuid,
        attempt: u32,
        reason: String,
    },
    /// Every half minute while the volume is copied to a local disk, and with `done` once that disk has all of it.
    Installing {
        export: Uuid,
        attempt: u32,
        done: bool,
    },
    /// A guarded node has proved its stage, and is being sent its kernel and keys.
    Admitted {
        export: Uuid,
        epoch: u64,
        attempt: u32,
        admission: Box<Admission>,
    },
    /// A guarded node's own TPM has answered, and it has not passed. Its start fails in a report of its own.
    StartRefused {
        export: Uuid,
        epoch: u64,
        attempt: u32,
        reason: String,
        message: String,
        #[schema(value_type = Object)]
        evidence: std::sync::Arc<serde_json::Value>,
    },
    /// Whenever a watched node's standing changes, and again with each repeated order.
    Watched {
        export: Uuid,
        epoch: u64,
        attempt: u32,
        standing: Standing,
    },
    Berth {
        berth: Uuid,
        news: BerthNews,
    },
}
