//! Why a node, a log or a certificate is not believed.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    /// Something cannot be read, or is past a limit.
    Malformed,
    /// Not the TPM that is published for this node.
    OtherTpm,
    /// No trusted maker certifies the endorsement key.
    UnknownMaker,
    /// A key that could leave the TPM or sign anything, or an algorithm that is not accepted.
    UnfitKey,
    /// Not the attestation key's signature, or not over the PCRs that were asked for and given.
    BadQuote,
    /// Made for another challenge or another connection.
    ReplayedQuote,
    /// The log disagrees with the quote, or a description with its digest.
    EditedLog,
    /// The policy has no variant yet.
    NoPolicy,
    /// A part of the boot is not measured, so no policy can be learned from it.
    NotCovered,
    ChangedFirmware,
    ChangedSettings,
    /// Its boot loader, kernel or initramfs.
    ChangedStage,
    ChangedCommandLine,
    /// Another verifier has claimed the stage.
    AlreadyClaimed,
    /// The stage has started a kernel, or its PCR holds something unexplained.
    NotTheStage,
    Rebooted,
    /// IMA measured something that is not on the allow-list.
    NotAllowed,
    /// IMA could not measure a file, because it was being written.
    Violation,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub reason: Reason,
    /// In plain words, naming the event at fault. Text from a node has its control characters escaped.
    pub message: String,
}

impl Reason {
    pub(crate) fn because(self, message: impl Into<String>) -> Refusal {
        Refusal { reason: self, message: message.into() }
    }
}

/// A node's text, in quotation marks that it cannot close, on one line and of bounded length.
pub(crate) fn quoted(text: &str) -> String {
    const MOST: usize = 2048;
    let end = text.floor_char_boundary(MOST);
    format!("{:?}{}", &text[..end], if end < text.len() { "…" } else { "" })
}
