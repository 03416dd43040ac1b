use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rackshare_disk::{Disk, LocalStore, Store};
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

pub(crate) fn empty_store() -> (TempDir, LocalStore) {
    let directory = TempDir::new().unwrap();
    let store = LocalStore::open(&directory).unwrap();
    (directory, store)
}

/// Makes `IMAGE` from the bytes, and `VOLUME` from that.
pub(crate) fn populate(store: &LocalStore, bytes: &[u8]) {
    import(store, IMAGE, bytes, bytes.len() as u64).unwrap();
    store.clone_volume(VOLUME, IMAGE, None).unwrap();
}

pub(crate) fn store_with(bytes: &[u8]) -> (TempDir, LocalStore) {
    let (directory, store) = empty_store();
    populate(&store, bytes);
    (directory, store)
}

pub(crate) fn read(volume: &std::sync::Arc<dyn Disk>, offset: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0xee; length];
    volume.read_at(&mut bytes, offset).unwrap();
    bytes
}

pub(crate) fn read_image(store: &LocalStore, id: Uuid) -> Vec<u8> {
    let image = store.open_reader(id).unwrap();
    read(&image, 0, image.size().try_into().unwrap())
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

pub(crate) fn import(
    store: &LocalStore,
    id: Uuid,
    source: impl std::io::Read,
    length: u64,
) -> Result<rackshare_disk::DiskInfo, rackshare_disk::Error> {
    let scratch = std::env::var_os("RACKSHARE_TEST_MOUNT_POINT").map_or_else(std::env::temp_dir, Into::into);
    rackshare_disk::import_image(store, &scratch, id, source, length)
}
