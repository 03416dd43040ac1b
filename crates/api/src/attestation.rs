//! Attestation as users see it: what the site trusts, and what each node has proved. Policies and evidence are JSON in
//! the formats of `rackshare-attest`.

use crate::Client;
use crate::client::Result;
use crate::request::{NewApproval, NewMakers, NodeTurnDown};
use crate::view::{Lease, views};
use jiff::Timestamp;
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

views! {
    /// Of a node that has a TPM and UEFI.
    pub struct NodeAttestation {
        /// The SHA-256 of its endorsement key's TPMT_PUBLIC, in hexadecimal.
        pub tpm: String,
        /// Whose policy it is judged by.
        pub model: String,
        /// A boot of that model is approved.
        pub attestable: bool,
        /// Of its last examined boot or, if `watched`, of what it runs.
        pub verdict: Verdict,
        /// The approved boot that it passed as.
        pub variant: Option<String>,
        /// Since when the verdict holds. Null while another project has the node.
        #[schema(value_type = Option<String>, format = DateTime)]
        pub at: Option<Timestamp>,
        /// One word, like `changed_firmware`. This and all below are for operators, its holder, and otherwise its owner.
        pub reason: Option<String>,
        pub message: Option<String>,
        /// Each of its starts is verified.
        pub guarded: bool,
        pub watched: bool,
        /// Its ports are shut after an alarm.
        pub cut_off: bool,
    }

    #[derive(Copy, Eq)]
    #[serde(rename_all = "snake_case")]
    pub enum Verdict {
        Unexamined,
        /// Its model had no policy.
        Unjudged,
        Passed,
        Refused,
        /// Nothing vouches for it now, and nothing shows that it was tampered with.
        Stale,
        /// A watched node has run what it may not.
        Failed,
    }

    pub struct Approval {
        pub model: String,
        pub name: String,
        /// While it lasts, the model's TPMs need no maker's certificate.
        pub uncertified: bool,
        /// For operators.
        pub by: Option<String>,
        #[schema(value_type = String, format = DateTime)]
        pub at: Timestamp,
    }

    pub struct Maker {
        pub subject: String,
        /// Of its certificate, in hexadecimal.
        pub sha256: String,
        pub pem: String,
        /// For operators.
        pub by: Option<String>,
        #[schema(value_type = String, format = DateTime)]
        pub at: Timestamp,
    }

    /// A node's last examined boot, as it would be approved.
    pub struct BootReview {
        pub node: String,
        pub model: String,
        pub tpm: String,
        /// Of the model and the measurements. An approval that is given this approves nothing else.
        pub digest: String,
        /// Why no trusted maker certifies its TPM. Null if one does.
        pub uncertified: Option<String>,
        /// The approved boot that differs least.
        pub nearest: Option<String>,
        /// From that, in words. None means that it is that boot.
        pub differences: Vec<String>,
        pub measurements: Vec<BootMeasurement>,
        /// How many events a policy does not cover, by reason.
        pub left_out: std::collections::BTreeMap<String, usize>,
    }

    pub struct BootMeasurement {
        pub pcr: u32,
        pub part: String,
        pub description: String,
        /// Null for one that is compared by its text.
        pub sha256: Option<String>,
    }

    /// What a lease has that takes a verified start. Its secrets are never shown.
    pub struct Safeguards {
        pub payload: bool,
        pub disk_key: bool,
        pub wireguard: bool,
        pub watch: bool,
        pub cut_off: bool,
        /// The SHA-256 of its additions to the allow-list, in hexadecimal.
        pub allow_sha256: Option<String>,
    }
}

impl Client {
    /// None unless the node has a TPM and UEFI.
    pub async fn attestation(&self, node: &str) -> Result<Option<NodeAttestation>> {
        Ok(self.node(node).await?.attestation)
    }

    /// A `rackshare_attest::Evidence`.
    pub async fn evidence(&self, node: &str) -> Result<Value> {
        self.call(Method::GET, &["nodes", node, "evidence"]).await
    }

    pub async fn review_boot(&self, node: &str) -> Result<BootReview> {
        self.call(Method::GET, &["nodes", node, "boot-review"]).await
    }

    pub async fn approvals(&self) -> Result<Vec<Approval>> {
        self.call(Method::GET, &["attestation", "approvals"]).await
    }

    pub async fn approve_boot(&self, request: &NewApproval) -> Result<Approval> {
        self.submit(Method::POST, &["attestation", "approvals"], request).await
    }

    pub async fn withdraw_boot(&self, model: &str, name: &str) -> Result<()> {
        self.call(Method::DELETE, &["attestation", "policies", model, name]).await
    }

    /// A `rackshare_attest::Policy`.
    pub async fn boot_policy(&self, model: &str) -> Result<Value> {
        self.call(Method::GET, &["attestation", "policies", model]).await
    }

    pub async fn makers(&self) -> Result<Vec<Maker>> {
        self.call(Method::GET, &["attestation", "makers"]).await
    }

    pub async fn add_makers(&self, pem: &str) -> Result<Vec<Maker>> {
        self.submit(Method::POST, &["attestation", "makers"], &NewMakers { pem: pem.into() }).await
    }

    pub async fn remove_maker(&self, sha256: &str) -> Result<()> {
        self.call(Method::DELETE, &["attestation", "makers", sha256]).await
    }

    pub async fn turn_down_node(&self, lease: &str, node: &str, reason: &str) -> Result<Lease> {
        let request = NodeTurnDown { node: node.into(), reason: reason.into() };
        self.submit(Method::POST, &["leases", lease, "turn-down"], &request).await
    }
}
