use std::fs;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rackshare_disk::{Store, Volume};
use tempfile::TempDir;
use uuid::Uuid;

pub(crate) const IMAGE: Uuid = Uuid::from_u128(1);
pub(crate) const VOLUME: Uuid = Uuid::from_u128(2);
pub(crate) const SNAPSHOT: Uuid = Uuid::from_u128(3);
pub(crate) const OTHER: Uuid = Uuid::from_u128(4);

/// Bytes that are never zero, and differ from block to block.
pub(crate) fn pattern(length: usize) -> Vec<u8> {
    (1..=251).cycle().take(length).collect()
}

pub(crate) fn empty_store() -> (TempDir, Store) {
    let directory = TempDir::new().unwrap();
    let store = Store::open(&directory).unwrap();
    (directory, store)
}

/// Makes `IMAGE` from the bytes, and `VOLUME` from that.
pub(crate) fn populate(store: &Store, bytes: &[u8]) {
    store.import_image(IMAGE, bytes, bytes.len() as u64).unwrap();
    store.clone_volume(VOLUME, IMAGE, None).unwrap();
}

pub(crate) fn store_with(bytes: &[u8]) -> (TempDir, Store) {
    let (directory, store) = empty_store();
    populate(&store, bytes);
    (directory, store)
}

pub(crate) fn read(volume: &Volume, offset: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0xee; length];
    volume.read_at(&mut bytes, offset).unwrap();
    bytes
}

pub(crate) fn read_image(store: &Store, id: Uuid) -> Vec<u8> {
    let mut bytes = Vec::new();
    store.open_image(id).unwrap().read_to_end(&mut bytes).unwrap();
    bytes
}

pub(crate) fn files(root: impl AsRef<Path>, subdirectory: &str) -> Vec<PathBuf> {
    fs::read_dir(root.as_ref().join(subdirectory)).unwrap().map(|entry| entry.unwrap().path()).collect()
}

pub(crate) fn space_used(root: impl AsRef<Path>) -> u64 {
    files(root, "layers").iter().map(|file| file.metadata().unwrap().blocks() * 512).sum()
}

/// The file of a disk's last layer.
pub(crate) fn top_layer(root: &Path, disk: Uuid) -> PathBuf {
    let record: serde_json::Value =
        serde_json::from_slice(&fs::read(root.join(format!("disks/{disk}"))).unwrap()).unwrap();
    root.join("layers").join(record["layers"].as_array().unwrap().last().unwrap()["id"].as_str().unwrap())
}
