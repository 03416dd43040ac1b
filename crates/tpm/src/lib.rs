//! A node's side of attestation: the few TPM 2.0 commands that it needs, and the structures and messages that it shares
//! with the verifier. It judges nothing, and knows nothing of how a message travels.
//!
//! A stage must send [`Tpm::identity`], reply to the [`Challenge`] with
//! [`Tpm::answer`], and call [`Tpm::leave`] before **every** kexec, attested or not. The system that it starts replies to
//! each [`Poll`] with [`Tpm::report`].

mod bytes;
mod command;
mod device;
mod messages;
mod stage;
pub mod structures;
pub mod wire;

pub use bytes::{Blob, Digest};
pub use command::Error;
pub use device::{Endorsement, Signing, Tpm};
pub use messages::{Answer, Challenge, Channel, Identity, Poll, Quote, Report, VerifierKey};
pub use stage::{Handover, Step};

/// Linux's integrity measurement architecture extends it.
pub const IMA_PCR: u8 = 10;
/// The stage extends it. It cannot be reset, and unlike 11 and 15 a guest's systemd leaves it alone.
pub const STAGE_PCR: u8 = 13;
/// What an [`Answer`] quotes, as a bit mask: PCRs 0 to 15.
pub const BOOT_PCRS: u32 = 0xffff;
/// What a [`Report`] quotes.
pub const RUNTIME_PCRS: u32 = 1 << IMA_PCR | 1 << STAGE_PCR;
