//! Images and copy-on-write volumes on local files.
//!
//! This crate owns the on-disk format and its crash ordering. It knows nothing of leases, projects or iSCSI. Every
//! call blocks; from async code use `spawn_blocking`.
//!
//! A disk is a chain of layers, oldest first. Only the last layer of a volume is ever written, so a clone is its
//! image's chain plus an empty layer, and a snapshot is a volume's chain as it stands, after which the volume goes on
//! in a new layer. `directory` describes the store's files, and `layer` the inside of one.

mod catalog;
mod directory;
mod error;
mod image;
mod import;
mod layer;
mod locks;
mod qcow2;
mod store;
mod top;
mod view;
mod volume;

pub use catalog::{DiskInfo, DiskKind};
pub use error::Error;
pub use image::Image;
pub use import::ImageError;
pub use store::Store;
pub use volume::Volume;

/// Every disk's size is a multiple of this many bytes.
pub const SECTOR_SIZE: u64 = 512;

/// The largest disk, 8 TiB: with its map, a layer still fits in one ext4 file.
pub const MAX_DISK_SIZE: u64 = 8 << 40;

/// The most layers in a disk's chain. Each clone and each snapshot adds one, and each costs an open file.
pub const MAX_LAYERS: usize = 1000;
