//! Tests that every [`Store`] must pass. They panic when it does not.
//!
//! Each takes `scratch`, a directory for the files that [`Store::add_image`] consumes. Their ids are random, so they
//! can share a store.

mod behaviour;
mod differences;
mod model;

use std::fs::File;
use std::io::Write;
use std::path::Path;

use uuid::Uuid;

pub use behaviour::behaviour;
pub use differences::differences;
pub use model::model;

use crate::{Disk, DiskInfo, Error, Store};

/// Bytes that are never zero, and differ from block to block.
pub fn pattern(length: usize) -> Vec<u8> {
    (1..=251).collect::<Vec<u8>>().repeat(length.div_ceil(251))[..length].to_vec()
}

pub fn add_image(store: &dyn Store, scratch: &Path, id: Uuid, bytes: &[u8]) -> Result<DiskInfo, Error> {
    let path = scratch.join(Uuid::new_v4().to_string());
    let mut file = File::create_new(&path)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    store.add_image(id, &path)
}

pub fn read(disk: &dyn Disk, offset: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0xee; length];
    disk.read_at(&mut bytes, offset).unwrap();
    bytes
}

pub fn read_all(disk: &dyn Disk) -> Vec<u8> {
    read(disk, 0, disk.size().try_into().unwrap())
}

/// The bytes of an image, or of a volume that nobody writes.
pub fn content(store: &dyn Store, id: Uuid) -> Vec<u8> {
    read_all(&*store.open_reader(id).unwrap())
}

/// The ranges that may hold data, with neighbours joined.
pub fn data_ranges(disk: &dyn Disk) -> Vec<std::ops::Range<u64>> {
    let (mut ranges, mut offset) = (Vec::<std::ops::Range<u64>>::new(), 0);
    while offset < disk.size() {
        let (has_data, length) = disk.extent(offset).unwrap();
        assert!((1..=disk.size() - offset).contains(&length), "an extent of {length} bytes at {offset}");
        match ranges.last_mut() {
            Some(last) if has_data && last.end == offset => last.end += length,
            _ => ranges.extend(has_data.then_some(offset..offset + length)),
        }
        offset += length;
    }
    ranges
}

/// Does all the background work that there is.
pub fn settle(store: &dyn Store) {
    assert!((0..100_000).any(|_| !store.tidy().unwrap()), "tidying never ends");
}
