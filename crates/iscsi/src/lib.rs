//! An iSCSI target (RFC 7143) that serves block devices as SCSI disks (SPC-4, SBC-3).
//!
//! This crate owns the protocol, and the promise that a removed target can write no more. It knows nothing of leases,
//! nor of how a [`BlockDevice`] keeps its bytes.
//!
//! A [`Portal`] accepts connections on the caller's tokio runtime, where `login` admits them. Each then moves to one of
//! the `loops`: `session` answers its packets, `scsi` says what each command means, and `queue` serves it from memory
//! or hands it to the blocking `pool`. `share` keeps tenants from starving each other. Sessions have one connection,
//! and error recovery level 0.

mod device;
mod export;
mod login;
mod loops;
mod management;
mod pdu;
mod pool;
mod portal;
mod queue;
mod scsi;
mod session;
mod share;
mod target;
mod task;
mod text;
mod unit;
mod wire;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use device::{BLOCK_SIZE, BlockDevice, MemoryDevice};
pub use portal::Portal;
pub use target::{Login, LoginCallback, Lun, Target, TargetError};

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
