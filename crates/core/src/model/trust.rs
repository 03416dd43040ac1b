use super::Node;
use crate::{ApprovalId, EditionId, MakerId, Name};
use jiff::Timestamp;
use rackshare_facts::{Erasure, Firmware, Hardware};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use std::sync::Arc;
use utoipa::ToSchema;

/// One boot that is known to be good. Those of a hardware model are its policy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Approval {
    pub id: ApprovalId,
    pub model: String,
    pub name: Name,
    /// Only verifiers read it.
    pub variant: Arc<serde_json::Value>,
    /// While it lasts, the model's TPMs need no maker's certificate.
    pub uncertified: bool,
    pub by: String,
    pub at: Timestamp,
}
record!(Approval, ApprovalId, "approval");

/// An authority that is trusted to certify TPMs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Maker {
    pub id: MakerId,
    pub subject: String,
    /// Of its certificate, in hexadecimal.
    pub sha256: String,
    pub pem: String,
    pub by: String,
    pub at: Timestamp,
}
record!(Maker, MakerId, "maker");

/// Counts the changes to approvals and makers. A site has one at most.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edition {
    pub id: EditionId,
    pub number: u64,
}
record!(Edition, EditionId, "edition");

/// Which machine a node must prove to be.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Expected {
    /// The SHA-256 of the endorsement key's TPMT_PUBLIC, in hexadecimal.
    pub tpm: String,
    pub model: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "is", rename_all = "snake_case")]
pub enum Verdict {
    Passed {
        variant: String,
    },
    /// Its model has no policy. `flaw` says why there is no evidence to learn one from.
    Unjudged {
        flaw: Option<String>,
    },
    Refused {
        reason: String,
        message: String,
    },
}

/// The last that a verifier said of a node's boot.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Judgement {
    pub at: Timestamp,
    pub verdict: Verdict,
    /// The one that it passed by, which may have been withdrawn since.
    pub approval: Option<ApprovalId>,
}

/// What a stage says that it has done.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claims {
    pub hardware: Arc<Hardware>,
    pub erased: Vec<Erasure>,
    /// The hardware is on record already, since nothing else said which TPM to expect.
    pub discovered: bool,
}

/// How far one stay in the stage can be believed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scrutiny {
    pub expected: Option<Expected>,
    pub examined: bool,
    pub passed: bool,
    /// The edition of the trust by which it last passed, even if that no longer counts.
    pub passed_by: Option<u64>,
    /// They wait for the examination.
    pub claims: Option<Arc<Claims>>,
    /// What the disks held before its claims were counted, to go back to if it is refused after all.
    pub disks_before: Option<super::DiskContent>,
}

pub(crate) fn model_of(found: &Hardware) -> String {
    let name = format!("{} {}", found.vendor.trim(), found.model.trim());
    let name: String = name.chars().filter(|c| !c.is_control()).take(200).collect();
    if name.trim().is_empty() { "unknown".into() } else { name.trim().into() }
}

impl Node {
    /// Its endorsement key without the size before it, in hexadecimal. BIOS measures too little.
    fn examinable_key(&self) -> Option<&str> {
        let found = self.found.as_ref().filter(|found| found.firmware != Firmware::Bios && !self.is_simulated())?;
        let is_hex = |key: &&str| key.len().is_multiple_of(2) && key.bytes().all(|digit| digit.is_ascii_hexdigit());
        found.tpm_key.as_ref()?.get(4..).filter(|key| !key.is_empty()).filter(is_hex)
    }

    /// None unless it is examinable.
    pub fn examinable_model(&self) -> Option<String> {
        self.examinable_key().and(self.found.as_deref().map(model_of))
    }

    /// None unless it is examinable.
    pub fn expected(&self) -> Option<Expected> {
        let key = hex::decode(self.examinable_key()?).ok()?;
        Some(Expected { tpm: hex::encode(Sha256::digest(key)), model: self.examinable_model()? })
    }
}
