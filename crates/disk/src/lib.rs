//! Images and copy-on-write volumes: the [`Store`] interface, and [`LocalStore`] on local files.
//!
//! This crate owns the on-disk format and its crash ordering. It knows nothing of leases, projects or iSCSI. Calls
//! block unless they say otherwise; from async code use `spawn_blocking`.

mod differences;
mod error;
mod interface;
mod local;
mod shared;
#[cfg(feature = "testing")]
pub mod testing;

pub use differences::Differences;
pub use error::Error;
pub use interface::{Disk, DiskInfo, DiskKind, Space, Store};
pub use local::LocalStore;
pub use shared::Shared;

/// Every disk's size is a multiple of this many bytes.
pub const SECTOR_SIZE: u64 = 512;

/// The largest disk, 8 TiB: with its map, a layer still fits in one ext4 file.
pub const MAX_DISK_SIZE: u64 = 8 << 40;

/// The most layers in a disk's chain. [`Store::tidy`] keeps chains far shorter, as long as it has room to work.
pub const MAX_LAYERS: usize = 1000;

/// Rounds a disk's size up to a sector, and refuses one that is empty or too large.
pub fn checked_size(size: u64) -> Result<u64, Error> {
    match size {
        0 => Err(Error::Empty),
        1..=MAX_DISK_SIZE => Ok(size.next_multiple_of(SECTOR_SIZE)),
        _ => Err(Error::TooLarge(size)),
    }
}
