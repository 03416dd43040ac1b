//! The typed commands, which are also the API's request bodies.
//!
//! Things are referred to by name or id. A field that is left out of an update stays as it is. Where `project` is left
//! out, it is the one that the request or its token is for.

use crate::Secret;
use crate::model::{BootDevice, BootMode, PowerAction, Properties, Role};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

macro_rules! requests {
    ($($request:item)*) => {$(
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
        #[serde(deny_unknown_fields)]
        $request
    )*};
}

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

    #[derive(Default)]
    pub struct NewSwitch {
        pub name: String,
        /// `sim://`, or `ovs://BRIDGE` with an optional `?socket=PATH`.
        pub url: String,
        /// Like `100-199,300`. A simulated switch gets 100-999 by default, a real one none.
        pub vlans: Option<String>,
    }

    #[derive(Default)]
    pub struct SwitchUpdate {
        pub url: Option<String>,
        pub vlans: Option<String>,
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
    }

    /// It needs `end` or `duration_s`.
    #[derive(Default)]
    pub struct NewLease {
        pub name: String,
        pub project: Option<String>,
        /// The default is now.
        #[schema(value_type = Option<String>, format = DateTime)]
        pub start: Option<Timestamp>,
        #[schema(value_type = Option<String>, format = DateTime)]
        pub end: Option<Timestamp>,
        pub duration_s: Option<u32>,
        pub nodes: Vec<NodeGroup>,
        /// Each node gets a volume cloned from it, and boots that.
        pub image: Option<String>,
        #[serde(default)]
        pub ssh_keys: Vec<String>,
        pub user_data: Option<Secret>,
    }

    /// Either `count` with an optional `filter`, or `names`.
    #[derive(Default)]
    pub struct NodeGroup {
        pub count: Option<u32>,
        pub filter: Option<String>,
        #[serde(default)]
        pub names: Vec<String>,
    }

    #[derive(Default)]
    pub struct LeaseUpdate {
        #[schema(value_type = Option<String>, format = DateTime)]
        pub start: Option<Timestamp>,
        #[schema(value_type = Option<String>, format = DateTime)]
        pub end: Option<Timestamp>,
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
    }

    #[derive(Default)]
    pub struct ImageUpdate {
        pub public: Option<bool>,
        pub user: Option<String>,
    }

    #[derive(Default)]
    pub struct NewVolume {
        pub name: String,
        pub project: Option<String>,
        pub image: String,
        /// In bytes, if it is to be larger than the image.
        pub size: Option<u64>,
    }

    #[derive(Default)]
    pub struct NewSnapshot {
        /// The new image's name.
        pub name: String,
    }
}
