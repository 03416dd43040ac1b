//! An iSCSI target (RFC 7143) that serves block devices as SCSI disks (SPC-4, SBC-3).
//!
//! This crate owns the protocol, and the promise that a removed target can write no more. It knows nothing of leases,
//! nor of how a [`BlockDevice`] keeps its bytes.
//!
//! A [`Portal`] accepts connections on the caller's tokio runtime. Each connection is one task: `login` admits it,
//! `session` answers its packets, `queue` hands its commands to the blocking pool in batches, and `scsi` says what each
//! command means. Sessions have one connection, no digests and error recovery level 0.

mod device;
mod export;
mod login;
mod pdu;
mod portal;
mod queue;
mod scsi;
mod session;
mod target;
mod task;
mod text;
mod unit;
mod wire;

pub use device::{BLOCK_SIZE, BlockDevice, MemoryDevice};
pub use portal::Portal;
pub use target::{Login, LoginCallback, Lun, Target, TargetError};
