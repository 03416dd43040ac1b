//! Looking at racks, and taking their nodes over as they are.

use crate::Client;
use crate::client::Result;
use crate::request::NodeSelection;
use crate::view::{AdoptionReport, Node};
use rackshare_core::model::BmcReport;
use reqwest::Method;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct CheckReport {
    pub nodes: Vec<NodeCheck>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct NodeCheck {
    pub name: String,
    /// None if it did not answer.
    pub bmc: Option<BmcReport>,
    pub cables: Vec<CableCheck>,
    pub problems: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct CableCheck {
    pub nic: String,
    pub switch: String,
    pub port: String,
    pub verdict: Cabling,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Cabling {
    Confirmed,
    Unknown,
    Wrong,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Plan {
    /// The site makes none of these changes.
    pub observe_only: bool,
    pub changes: Vec<PlannedChange>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PlannedChange {
    /// Or `(uplink)`.
    pub node: String,
    /// Its power, its boot device or one of its ports.
    pub device: String,
    pub from: String,
    pub to: String,
}

impl Client {
    pub async fn adopt_nodes(&self, selection: &NodeSelection) -> Result<AdoptionReport> {
        self.submit(Method::POST, &["inventory", "adopt"], selection).await
    }

    pub async fn check_nodes(&self, selection: &NodeSelection) -> Result<CheckReport> {
        self.submit(Method::POST, &["inventory", "check"], selection).await
    }

    pub async fn plan(&self) -> Result<Plan> {
        self.call(Method::GET, &["plan"]).await
    }

    pub async fn accept_links(&self, node: &str, accepted: bool) -> Result<Node> {
        self.call(if accepted { Method::PUT } else { Method::DELETE }, &["nodes", node, "accepted-links"]).await
    }
}
