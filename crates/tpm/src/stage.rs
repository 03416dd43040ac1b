//! What the stage puts in its PCR, since firmware measures neither whom it obeys nor a kexec.

use crate::{Digest, VerifierKey};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    Claim(Digest),
    Kernel(Digest),
    Initramfs(Digest),
    CommandLine(Digest),
}

impl Step {
    pub fn claim(verifier: &VerifierKey) -> Self {
        Self::Claim(Digest::of(&[&verifier.0]))
    }

    /// The kind is hashed in, so that a kernel cannot be made to measure like a claim.
    pub fn measurement(self) -> Digest {
        let (kind, digest) = match self {
            Self::Claim(digest) => ("claim", digest),
            Self::Kernel(digest) => ("kernel", digest),
            Self::Initramfs(digest) => ("initramfs", digest),
            Self::CommandLine(digest) => ("command line", digest),
        };
        Digest::of(&[b"rackshare stage ", kind.as_bytes(), b"\0", &digest])
    }

    /// What a PCR holds after these steps.
    pub fn replay(start: Digest, steps: &[Self]) -> Digest {
        steps.iter().fold(start, |pcr, step| pcr.extended(step.measurement()))
    }
}

/// The system that a stage starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handover([Step; 3]);

impl Handover {
    pub fn new(kernel: &[u8], initramfs: &[u8], command_line: &str) -> Self {
        Self::of_digests(Digest::of(&[kernel]), Digest::of(&[initramfs]), command_line)
    }

    pub fn of_digests(kernel: Digest, initramfs: Digest, command_line: &str) -> Self {
        let command_line = Digest::of(&[command_line.as_bytes()]);
        Self([Step::Kernel(kernel), Step::Initramfs(initramfs), Step::CommandLine(command_line)])
    }

    pub fn steps(&self) -> &[Step] {
        &self.0
    }
}
