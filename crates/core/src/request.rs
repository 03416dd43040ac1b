//! The typed commands, which are also the API's request bodies.
//!
//! Things are referred to by name or id. A field that is left out of an update stays as it is. Where `project` is left
//! out, it is the one that the request or its token is for.

mod switch;

pub use self::switch::*;
pub use crate::exchange::bid_request::*;
pub use crate::exchange::request::*;
use crate::model::{BootDevice, BootMode, LeaseEvent, Limit, PowerAction, Properties, Role};
use crate::model::{BootMethod, InstallTarget};
pub use crate::scans::request::*;
use crate::{Credits, Secret};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use utoipa::ToSchema;

macro_rules! requests {
    ($($request:item)*) => {$(
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
        #[serde(deny_unknown_fields)]
        $request
    )*};
}
pub(crate) use requests;

requests! {
    #[derive(Default)]
    pub struct NewProject {
        pub name: String,
        pub description: Option<String>,
    }

    #[derive(Default)]
    pub struct ProjectUpdate {
        pub description: Option<String>,
    }

    pub struct Membership {
        pub role: Role,
    }

    #[derive(Default)]
    pub struct NewUser {
        pub name: String,
        #[serde(default)]
        pub operator: bool,
    }

    #[derive(Default)]
    pub struct UserUpdate {
        pub operator: Option<bool>,
    }

    /// For a project, unless one of `user`, `operator` and `provisioner` is set.
    #[derive(Default)]
    pub struct NewToken {
        /// A label for listings and the audit trail.
        pub name: Option<String>,
        pub project: Option<String>,
        /// The default is admin.
        pub role: Option<Role>,
        pub user: Option<String>,
        #[serde(default)]
        pub operator: bool,
        #[serde(default)]
        pub provisioner: bool,
        /// The default is 90 days, or none for a provisioner's. Unless an operator makes it, it ends no later than the
        /// token that made it.
        pub lifetime_s: Option<u32>,
    }

    pub struct HostKeyQuery {
        /// A switch's address, like `nxos://10.0.0.2`.
        pub url: String,
    }

    pub struct SparePort {
        /// One that is shut, and is no node's and no uplink.
        pub port: String,
    }

    /// Adds and updates nodes by name, all or none.
    #[derive(Default)]
    pub struct NodeImport {
        pub nodes: Vec<NodeSpec>,
        #[serde(default)]
        pub dry_run: bool,
    }

    /// An empty `owner`, `bmc` or `bmc_user` clears it.
    #[derive(Default)]
    pub struct NodeSpec {
        pub name: String,
        /// Where it was read, like `nodes.csv line 7`, for messages.
        pub source: Option<String>,
        pub owner: Option<String>,
        pub bmc: Option<String>,
        pub bmc_user: Option<String>,
        pub bmc_password: Option<Secret>,
        pub boot_mode: Option<BootMode>,
        /// Replaces all of its NICs.
        pub nics: Option<Vec<NicSpec>>,
        /// Merged with those that it has. A null removes one.
        #[serde(default)]
        #[schema(value_type = Object)]
        pub properties: Properties,
    }

    #[derive(Default)]
    pub struct NicSpec {
        /// The default is `nic1`, `nic2` and so on.
        pub name: Option<String>,
        pub mac: Option<String>,
        pub switch: Option<String>,
        pub port: Option<String>,
    }

    /// Nodes to enable or disable: by name or by filter.
    #[derive(Default)]
    pub struct NodeSelection {
        #[serde(default)]
        pub nodes: Vec<String>,
        pub filter: Option<String>,
        #[serde(default)]
        pub dry_run: bool,
        /// Disables a node although its ports are not confirmed shut, and frees their VLANs. For a switch that is gone.
        #[serde(default)]
        pub force: bool,
        /// When nodes of the pool are enabled or cleaned: what their local disks hold now may be erased.
        #[serde(default)]
        pub erase_disks: bool,
    }

    #[derive(Default)]
    pub struct WarmPoolSetting {
        /// How many free nodes wait in the boot stage.
        pub nodes: u32,
        /// The default is any.
        pub filter: Option<String>,
    }

    pub struct PowerRequest {
        pub action: PowerAction,
    }

    pub struct BootDeviceRequest {
        pub device: BootDevice,
    }

    /// Boots a new clone of `image`, or an existing `volume`.
    #[derive(Default)]
    pub struct BootRequest {
        pub image: Option<String>,
        pub volume: Option<String>,
        /// Lines of an `authorized_keys` file.
        #[serde(default)]
        pub ssh_keys: Vec<String>,
        pub user_data: Option<Secret>,
        /// Copies the volume to a local disk, and runs from that.
        pub install: Option<InstallTarget>,
    }

    /// It needs `end` or `duration_s`, and at least one part. It is granted whole or not at all.
    #[derive(Default)]
    pub struct NewLease {
        pub name: String,
        pub project: Option<String>,
        /// The default is now.
        #[schema(value_type = Option<String>, format = DateTime)]
        pub start: Option<Timestamp>,
        /// Starts at the first time from `start` on at which it fits. It needs `duration_s`.
        #[serde(default)]
        pub earliest: bool,
        #[schema(value_type = Option<String>, format = DateTime)]
        pub end: Option<Timestamp>,
        pub duration_s: Option<u32>,
        #[serde(default)]
        pub nodes: Vec<NodeGroup>,
        #[serde(default)]
        pub vlans: Vec<VlanPart>,
        #[serde(default)]
        pub resources: Vec<ResourcePart>,
        /// Each node that has none of `volumes` gets a clone of it, and boots that.
        pub image: Option<String>,
        /// One for each of the first nodes to boot.
        #[serde(default)]
        pub volumes: Vec<String>,
        /// Volumes that every node gets as further disks, read-only.
        #[serde(default)]
        pub data: Vec<String>,
        /// Each node joins these when it is handed over. They can be those of `vlans`.
        #[serde(default)]
        pub networks: Vec<NetworkLink>,
        #[serde(default)]
        pub ssh_keys: Vec<String>,
        pub user_data: Option<Secret>,
        /// Copies each node's volume to a local disk, and runs from that.
        pub install: Option<InstallTarget>,
        /// BIOS settings for each node, from those that the site offers. They are undone afterwards.
        #[serde(default)]
        pub bios: BTreeMap<String, String>,
        /// Snapshots each node's volume once the node has shut down at the end.
        #[serde(default)]
        pub snapshot: bool,
        /// The holder's own notes.
        #[serde(default)]
        pub labels: BTreeMap<String, String>,
        /// The holder boots the nodes, on the first of `networks` that is not tagged. They join no boot network.
        #[serde(default)]
        pub no_boot_service: bool,
        /// True takes only attestable nodes, and has each start verified where the stage can start the volume's kernel.
        /// False skips the airlock. Without it, the nodes that are attestable pass the airlock.
        pub attest: Option<bool>,
        /// Text that each node gets once it has proved its boot. This and the next five imply `attest`.
        pub payload: Option<Secret>,
        /// The passphrase of its image or volumes, each of which is one LUKS2 container.
        pub disk_key: Option<Secret>,
        /// Its nodes reach their disks and each other through WireGuard.
        #[serde(default)]
        pub wireguard: bool,
        /// What its nodes run is checked against their image's programs. It implies `wireguard`.
        #[serde(default)]
        pub watch: bool,
        /// Further programs, as `sha256sum` lists them. It implies `watch`.
        pub allow: Option<String>,
        /// An alarm shuts the node's ports. It implies `watch`.
        #[serde(default)]
        pub cut_off: bool,
        /// The most that a node may cost for an hour. Without it, the lease gets only nodes that cost nothing.
        pub max_price: Option<Credits>,
        /// The most that all of it may cost, as a quote gave it.
        pub max_cost: Option<Credits>,
        /// It accepts nodes that their lender can recall.
        #[serde(default)]
        pub recallable: bool,
        /// The emergency right to take its nodes under. It starts once that right's notice is over.
        pub emergency: Option<String>,
        /// Books nothing. The answer is a quote: the nodes, the cost and the terms.
        #[serde(default)]
        pub dry_run: bool,
    }

    /// A `count` of nodes that may be any that match, or particular ones: by `names`, or `like` an earlier lease.
    #[derive(Default)]
    pub struct NodeGroup {
        /// The least that will do.
        pub count: Option<u32>,
        /// As many more as are free, up to this.
        pub max: Option<u32>,
        pub filter: Option<String>,
        /// A property in which all of them are alike.
        pub same: Option<String>,
        #[serde(default)]
        pub names: Vec<String>,
        /// A lease, ended or not, whose nodes these are.
        pub like: Option<String>,
    }

    /// A VLAN, which is a network of the project's for as long as the lease is active.
    #[derive(Default)]
    pub struct VlanPart {
        pub network: String,
        /// The default is any.
        pub vlan: Option<u16>,
    }

    /// A `count`, with perhaps a `max`, or `names`.
    #[derive(Default)]
    pub struct ResourcePart {
        /// `address`, or one that an operator defined.
        pub kind: String,
        pub count: Option<u32>,
        pub max: Option<u32>,
        #[serde(default)]
        pub names: Vec<String>,
    }

    #[derive(Default)]
    pub struct NetworkLink {
        pub network: String,
        /// A native one needs a NIC of its own, beside the one that a node boots from.
        #[serde(default)]
        pub tagged: bool,
    }

    #[derive(Default)]
    pub struct LeaseUpdate {
        pub name: Option<String>,
        #[schema(value_type = Option<String>, format = DateTime)]
        pub start: Option<Timestamp>,
        #[schema(value_type = Option<String>, format = DateTime)]
        pub end: Option<Timestamp>,
        /// How many nodes it is to have in `group`.
        pub nodes: Option<u32>,
        /// With `nodes`: as many more as are free, up to this.
        pub max: Option<u32>,
        /// Counted from 1. Needed only if it has several.
        pub group: Option<u32>,
        pub snapshot: Option<bool>,
        /// Replaces all of them.
        pub labels: Option<BTreeMap<String, String>>,
        /// For time and nodes that are added from now on. What is booked keeps its price.
        pub max_price: Option<Credits>,
        /// It accepts, from now on, nodes that their lender can recall.
        #[serde(default)]
        pub recallable: bool,
        /// Replaces a watched lease's further programs.
        pub allow: Option<String>,
        /// Changes nothing. The answer is a quote.
        #[serde(default)]
        pub dry_run: bool,
    }

    #[derive(Default)]
    pub struct NodeRelease {
        pub nodes: Vec<String>,
    }

    #[derive(Default)]
    pub struct NodeReplacement {
        pub node: String,
    }

    #[derive(Default)]
    pub struct NodeTurnDown {
        pub node: String,
        /// The site's operators read it.
        pub reason: String,
    }

    /// Approves a node's last examined boot for all nodes of its model.
    #[derive(Default)]
    pub struct NewApproval {
        pub node: String,
        pub name: String,
        /// The model's TPMs need no maker's certificate.
        #[serde(default)]
        pub uncertified: bool,
        /// The `digest` of a review. It is refused if the node's last boot is another.
        pub reviewed: Option<String>,
    }

    #[derive(Default)]
    pub struct NewMakers {
        /// One or more certificates of authorities that sign TPMs' certificates.
        pub pem: String,
    }

    /// For nodes by name or by filter.
    #[derive(Default)]
    pub struct NewMaintenance {
        #[serde(default)]
        pub nodes: Vec<String>,
        pub filter: Option<String>,
        /// Those whom it affects read it.
        pub reason: String,
        /// The default is now.
        #[schema(value_type = Option<String>, format = DateTime)]
        pub start: Option<Timestamp>,
        /// Without one it lasts until it is ended.
        #[schema(value_type = Option<String>, format = DateTime)]
        pub end: Option<Timestamp>,
        #[serde(default)]
        pub dry_run: bool,
    }

    #[derive(Default)]
    pub struct PolicyUpdate {
        /// In a project's policy, a null lifts the site's limit.
        #[serde(default)]
        pub set: BTreeMap<Limit, Option<u32>>,
        /// A project then has the site's limit again.
        #[serde(default)]
        pub unset: Vec<Limit>,
    }

    #[derive(Default)]
    pub struct NewResources {
        /// `address`, or a kind in the site's configuration.
        pub kind: String,
        /// For addresses, also `first-last` or a prefix.
        pub names: Vec<String>,
    }

    #[derive(Default)]
    pub struct AddressMapping {
        pub node: String,
        /// Like `22`, `443/tcp` or `6000-6010/udp`. All others are closed.
        #[serde(default)]
        pub ports: Vec<String>,
    }

    /// Either `email` or `webhook`.
    #[derive(Default)]
    pub struct NewSubscription {
        pub name: String,
        pub project: Option<String>,
        pub email: Option<String>,
        pub webhook: Option<Secret>,
        /// The default is all.
        #[serde(default)]
        pub events: Vec<LeaseEvent>,
    }

    #[derive(Default)]
    pub struct NewNetwork {
        pub name: String,
        pub project: Option<String>,
        /// Open to every project. For operators.
        #[serde(default)]
        pub provider: bool,
        /// A particular VLAN. For operators.
        pub vlan: Option<u16>,
        /// That VLAN is in production already. It is taken out of every switch's range, and never dealt out.
        #[serde(default)]
        pub existing: bool,
        /// Its nodes' ports pass IP packets of at least this size. By default they keep what they have.
        pub mtu: Option<u16>,
    }

    #[derive(Default)]
    pub struct NewBond {
        /// By default, all that are on the first one's switch or its pair.
        #[serde(default)]
        pub nics: Vec<String>,
    }

    #[derive(Default)]
    pub struct Attach {
        #[serde(default)]
        pub tagged: bool,
        /// The default is the first that can take it.
        pub nic: Option<String>,
    }

    /// Its bytes follow in a request of their own.
    #[derive(Default)]
    pub struct NewImage {
        pub name: String,
        pub project: Option<String>,
        /// Usable by every project. For operators.
        #[serde(default)]
        pub public: bool,
        /// The account that `rackshare ssh` uses. The default is root.
        pub user: Option<String>,
        #[serde(default)]
        pub boot: BootMethod,
    }

    #[derive(Default)]
    pub struct ImageUpdate {
        pub name: Option<String>,
        pub public: Option<bool>,
        pub boot: Option<BootMethod>,
        pub user: Option<String>,
    }

    #[derive(Default)]
    pub struct NewVolume {
        pub name: String,
        pub project: Option<String>,
        /// Without one the volume is blank.
        pub image: Option<String>,
        /// In bytes, if it is blank or is to be larger than the image.
        pub size: Option<u64>,
    }

    #[derive(Default)]
    pub struct VolumeUpdate {
        pub name: Option<String>,
        /// In bytes. A volume can grow while it is in use, and cannot shrink.
        pub size: Option<u64>,
        pub boot: Option<BootMethod>,
    }

    #[derive(Default)]
    pub struct Rollback {
        /// A snapshot of the volume, or the image that it was cloned from.
        pub image: String,
    }

    #[derive(Default)]
    pub struct VolumeAttachment {
        /// More than one only if `read_only`.
        pub nodes: Vec<String>,
        #[serde(default)]
        pub read_only: bool,
    }

    #[derive(Default)]
    pub struct NewSnapshot {
        /// The new image's name.
        pub name: String,
    }
}

impl NewLease {
    /// Whether it says so, or asks for anything that needs it.
    pub(crate) fn is_attested(&self) -> bool {
        let has_secret = self.payload.is_some() || self.disk_key.is_some();
        self.attest == Some(true) || has_secret || self.wireguard || self.is_watched()
    }

    pub(crate) fn is_watched(&self) -> bool {
        self.watch || self.cut_off || self.allow.is_some()
    }
}
