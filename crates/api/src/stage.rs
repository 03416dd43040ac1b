//! The boot stage as users see it: its builds, the warm pools, and what it found in nodes and images.

use crate::client::Result;
use crate::provisioning::StageBuild;
use crate::request::{NodeSelection, WarmPoolSetting};
use crate::view::{AdoptionReport, views};
use crate::{BerthStep, Client};
use rackshare_facts::{Architecture, Firmware, Hardware};
use reqwest::Method;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

views! {
    pub struct Stage {
        /// Those that the provisioners serve.
        pub builds: Vec<StageBuild>,
        pub pools: Vec<WarmPool>,
        /// Nodes that are in it, each with a VLAN.
        pub nodes: usize,
        pub most_nodes: usize,
        /// Nodes that wait for their turn to be cleaned.
        pub queue: usize,
    }

    pub struct WarmPool {
        pub name: String,
        pub filter: Option<String>,
        /// How many should wait warm.
        pub nodes: u32,
        /// How many do.
        pub warm: usize,
    }

    pub struct NodeStage {
        /// Null while it is not in the stage.
        pub step: Option<BerthStep>,
        /// What keeps it from getting there.
        pub problem: Option<String>,
        /// `kept`, `erased` or `left by a tenant`. Null if it is not known to have any.
        pub local_disks: Option<String>,
        /// What the stage expects to find in it.
        #[schema(value_type = Option<Object>)]
        pub found: Option<Hardware>,
        /// How what it last found differs from that.
        pub differences: Vec<String>,
    }

    pub struct System {
        pub name: String,
        #[schema(value_type = Option<String>)]
        pub architecture: Option<Architecture>,
        /// The firmwares that its own boot loader starts on.
        #[schema(value_type = Vec<String>)]
        pub loaders: Vec<Firmware>,
        /// Its Linux kernel's version, as imported.
        pub kernel: Option<String>,
        /// What it lacks to run from a network disk on any of the site's nodes, or on some.
        pub lacks: Vec<String>,
    }
}

impl Client {
    pub async fn stage(&self) -> Result<Stage> {
        self.call(Method::GET, &["stage"]).await
    }

    pub async fn set_warm_pool(&self, name: &str, setting: &WarmPoolSetting) -> Result<WarmPool> {
        self.submit(Method::PUT, &["stage", "pools", name], setting).await
    }

    pub async fn delete_warm_pool(&self, name: &str) -> Result<()> {
        self.call(Method::DELETE, &["stage", "pools", name]).await
    }

    pub async fn accept_hardware(&self, selection: &NodeSelection) -> Result<AdoptionReport> {
        self.submit(Method::POST, &["inventory", "accept-hardware"], selection).await
    }
}
