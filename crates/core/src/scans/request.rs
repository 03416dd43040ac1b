//! The commands about scans, which are part of `request`.

use crate::Secret;
use crate::model::Since;
use crate::request::requests;
use rackshare_findings::Plan;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

requests! {
    /// How a disk is scanned.
    #[derive(Default)]
    #[serde(default)]
    pub struct ScanOptions {
        /// `checks`, and `rules` and `yara` as lists of `{"name", "text"}`. The default is every check.
        #[schema(value_type = Object)]
        pub plan: Plan,
        pub since: Since,
        /// The passphrase of an encrypted disk. A volume that a node runs from has its lease's.
        pub disk_key: Option<Secret>,
    }

    /// Either `targets` or `all`.
    #[derive(Default)]
    #[serde(default)]
    pub struct NewScans {
        /// Nodes, volumes and images. `node:`, `volume:` or `image:` before a name says which.
        pub targets: Vec<String>,
        /// Every volume of the project.
        pub all: bool,
        pub options: ScanOptions,
    }

    #[derive(Default)]
    pub struct NewScanSchedule {
        pub name: String,
        /// Without it, whichever volumes the project has at the time. A node means the volume that it runs from now.
        pub target: Option<String>,
        pub every_s: u32,
        #[serde(default)]
        pub options: ScanOptions,
    }
}
