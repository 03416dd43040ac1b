//! Orders to scan a disk, and their results. The feed only calls for a scan; what is large goes in requests of its own.

use crate::client::Result;
use crate::{Client, Secret};
use rackshare_findings::{Observed, Plan};
use reqwest::Method;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

pub use rackshare_core::model::{SCANS_AT_ONCE, Since};

/// Of an [`Observed`], as JSON. A scan that has more to tell leaves some out, and says so in a gap.
pub const MOST_OBSERVED_BYTES: usize = 4 << 20;

/// A scan that is this provisioner's to do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ScanCall {
    pub id: Uuid,
    /// Shows that the caller is the provisioner that was called.
    pub ticket: Secret,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ScanOrder {
    pub id: Uuid,
    /// The project that asks, which need not own an image.
    pub tenant: Uuid,
    pub disk: ScanDisk,
    /// Its rules have not been compiled by anybody that can be trusted.
    #[schema(value_type = Object)]
    pub plan: Plan,
    pub since: Since,
    /// The passphrase, should the disk be encrypted.
    pub key: Option<Secret>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum ScanDisk {
    Volume {
        volume: Uuid,
        /// What it was cloned from, which may have been deleted since.
        image: Option<Uuid>,
    },
    Image {
        image: Uuid,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "is", rename_all = "snake_case")]
pub enum ScanOutcome {
    Scanned {
        #[schema(value_type = Object)]
        observed: Box<Observed>,
    },
    /// For good. The `reason` is shown to the tenant.
    Failed { reason: String },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ScanAnswer {
    pub call: ScanCall,
    pub outcome: ScanOutcome,
}

/// Both are refused with 404 once the scan is not the caller's any more.
impl Client {
    pub async fn scan_order(&self, call: &ScanCall) -> Result<ScanOrder> {
        self.submit(Method::POST, &["provisioner", "scan-orders"], call).await
    }

    pub async fn answer_scan(&self, answer: &ScanAnswer) -> Result<()> {
        self.submit(Method::POST, &["provisioner", "scan-answers"], answer).await
    }
}
