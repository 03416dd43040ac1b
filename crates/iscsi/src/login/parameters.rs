//! Operational keys (RFC 7143, section 13).

use crate::text::Answers;
use crate::wire::{DEFAULT_SEGMENT, Digests};

/// The longest data segment that we take once logged in.
pub(super) const MAX_SEGMENT: usize = 256 << 10;
const MAX_FIRST_BURST: usize = 128 << 10;
const MAX_BURST: usize = 1 << 20;

#[derive(Clone, Copy)]
pub(crate) struct Parameters {
    /// The longest data segment that the initiator takes.
    pub(crate) peer_segment: usize,
    pub(crate) max_burst: usize,
    /// How much of a write may come before we ask for it.
    pub(crate) first_burst: usize,
    pub(crate) immediate_data: bool,
    /// Whether Data-Out packets must wait to be asked for.
    pub(crate) initial_r2t: bool,
    pub(super) digests: Digests,
}

impl Default for Parameters {
    fn default() -> Self {
        Self {
            peer_segment: DEFAULT_SEGMENT,
            max_burst: 256 << 10,
            first_burst: 64 << 10,
            immediate_data: true,
            initial_r2t: true,
            digests: Digests::default(),
        }
    }
}

impl Parameters {
    /// Takes up one offered key. Returns nothing if its value is one that we cannot work with.
    pub(super) fn negotiate(&mut self, key: &str, value: &str, answers: &mut Answers) -> Option<()> {
        match key {
            "MaxRecvDataSegmentLength" => self.peer_segment = length(value)?,
            "MaxBurstLength" => {
                self.max_burst = length(value)?.min(MAX_BURST);
                self.first_burst = self.first_burst.min(self.max_burst);
                answers.push(key, self.max_burst);
            }
            "FirstBurstLength" => {
                self.first_burst = length(value)?.min(MAX_FIRST_BURST).min(self.max_burst);
                answers.push(key, self.first_burst);
            }
            "ImmediateData" => {
                self.immediate_data = boolean(value)?;
                answers.push(key, value);
            }
            "InitialR2T" => {
                self.initial_r2t = boolean(value)?;
                answers.push(key, value);
            }
            "HeaderDigest" | "DataDigest" => {
                let choice = value.split(',').find(|choice| ["None", "CRC32C"].contains(choice))?;
                let digest = if key == "HeaderDigest" { &mut self.digests.header } else { &mut self.digests.data };
                *digest = choice != "None";
                answers.push(key, choice);
            }
            "DefaultTime2Wait" => answers.push(key, number(value)?),
            "DefaultTime2Retain" | "ErrorRecoveryLevel" => answers.push(key, 0),
            "MaxConnections" | "MaxOutstandingR2T" => answers.push(key, 1),
            "DataPDUInOrder" | "DataSequenceInOrder" => answers.push(key, "Yes"),
            "IFMarker" | "OFMarker" => answers.push(key, "No"),
            "IFMarkInt" | "OFMarkInt" => answers.push(key, "Reject"),
            _ => answers.push(key, "NotUnderstood"),
        }
        Some(())
    }
}

fn number(value: &str) -> Option<usize> {
    match value.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => usize::from_str_radix(digits, 16).ok(),
        _ => value.parse().ok(),
    }
}

fn length(value: &str) -> Option<usize> {
    number(value).filter(|length| (512..1 << 24).contains(length))
}

fn boolean(value: &str) -> Option<bool> {
    match value {
        "Yes" => Some(true),
        "No" => Some(false),
        _ => None,
    }
}
