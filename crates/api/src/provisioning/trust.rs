//! Orders and reports about attestation. Policies and evidence are JSON in the formats of `rackshare-attest`.

pub use rackshare_core::model::{Expected, Standing};

use crate::Secret;
use rackshare_facts::Hardware;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;
use utoipa::ToSchema;
use uuid::Uuid;

/// A node's address inside WireGuard, or the provisioner's, from the one that it has in the boot network.
pub const fn mesh_address(outer: Ipv4Addr) -> Ipv4Addr {
    Ipv4Addr::from_bits(outer.to_bits() | 1 << 16)
}

/// All that a verifier judges by.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Trust {
    /// Another whenever the makers or the policies are.
    pub edition: u64,
    /// 32 bytes in hexadecimal, from which its keys are derived. All of a site's provisioners have the same, so that one
    /// can start a stage that another has claimed.
    pub key: Secret,
    /// Certificates of TPM makers' authorities, each in PEM.
    pub makers: Vec<String>,
    /// By hardware model.
    pub policies: BTreeMap<String, ModelPolicy>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ModelPolicy {
    /// Its TPMs need no maker's certificate.
    pub uncertified: bool,
    /// The approved boots.
    #[schema(value_type = Vec<Object>)]
    pub variants: Vec<Arc<Value>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Examination {
    /// Of the trust that it was judged by.
    pub edition: u64,
    pub expected: Expected,
    pub verdict: Verdict,
    /// None unless the expected TPM opened its credential. At most 1 MiB.
    #[schema(value_type = Option<Object>)]
    pub evidence: Option<Arc<Value>>,
}

/// The verdict that the site keeps, and with a refusal the hardware, which it does not keep there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "is", rename_all = "snake_case")]
#[schema(as = ExaminationVerdict)]
pub enum Verdict {
    Passed {
        variant: String,
    },
    /// Its model has no policy. `flaw` says why there is no evidence to learn one from.
    Unjudged {
        flaw: Option<String>,
    },
    Refused {
        /// One word, like `changed_firmware`.
        reason: String,
        message: String,
        /// What it then said it is, which shows a new board or firmware version.
        #[schema(value_type = Option<Object>)]
        hardware: Option<Box<Hardware>>,
    },
}

/// What stands between a node and its keys at each start.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Guard {
    pub expected: Expected,
    /// Opens its volume, which is one LUKS2 container.
    pub passphrase: Option<Secret>,
    pub payload: Option<Secret>,
    /// With it the node reaches its disks only through WireGuard, and so the other nodes that have the same.
    pub mesh: Option<Uuid>,
    /// It needs a mesh.
    pub watch: Option<Watch>,
    /// The last [`Admission::record`] of this attempt, with which a provisioner takes over a running node.
    pub record: Option<String>,
    /// The [`Standing::Failed`] of this attempt. The node gets no peers, and no further start.
    pub failure: Option<Standing>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Watch {
    /// Whose programs are allowed. It is an image, since the node can write to its volume.
    pub image: Uuid,
    /// The tenant's additions, as `sha256sum` writes them.
    #[schema(value_type = String)]
    pub allowed: Arc<str>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Admission {
    pub variant: String,
    /// It had been admitted in this attempt before, so it has restarted without an order.
    pub unexpected: bool,
    /// Holds no secret, and at most 4 KiB. Only provisioners read it.
    pub record: String,
    #[schema(value_type = Object)]
    pub evidence: Arc<Value>,
}
