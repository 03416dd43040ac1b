//! What a node and its verifier say to each other.

use crate::{Blob, Digest, Step};
use serde::{Deserialize, Serialize};

/// A value that is particular to one connection, such as a TLS exporter's. Each end works it out for itself and never
/// takes it from a message: that is what stops a node from relaying another's quotes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Channel(pub Blob);

impl Channel {
    /// What a quote is made over.
    pub fn bind(&self, nonce: Digest) -> Digest {
        Digest::of(&[b"rackshare quote\0", &nonce, &self.0])
    }
}

/// The public key that the verifier proved it holds on the connection, in any encoding that both ends share.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VerifierKey(pub Blob);

/// The keys are TPMT_PUBLIC.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub endorsement_key: Blob,
    /// As the TPM stores it, with any padding.
    pub certificate: Option<Blob>,
    pub attestation_key: Blob,
}

impl Identity {
    /// What a site publishes of a node's TPM: the digest in the endorsement key's name.
    pub fn fingerprint(&self) -> Digest {
        Digest::of(&[&self.endorsement_key])
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Challenge {
    pub nonce: Digest,
    /// The contents of a TPM2B_ID_OBJECT.
    pub credential: Blob,
    /// The contents of a TPM2B_ENCRYPTED_SECRET.
    pub seed: Blob,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quote {
    /// TPMS_ATTEST.
    pub statement: Blob,
    /// TPMT_SIGNATURE.
    pub signature: Blob,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Answer {
    /// What was in the credential.
    pub secret: Blob,
    pub quote: Quote,
    /// Pairs, since a tagged message cannot hold numbers as keys.
    pub pcrs: Vec<(u8, Digest)>,
    /// The firmware's log.
    pub event_log: Blob,
    /// What the stage has put in its own PCR.
    pub steps: Vec<Step>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Poll {
    pub nonce: Digest,
    /// How many bytes of the binary IMA log are verified already.
    pub offset: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub quote: Quote,
    /// The binary IMA log from the poll's offset on.
    pub log: Blob,
}
