use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub(crate) use rackshare_disk::testing::{add_image, content, data_ranges, pattern, read, read_all, settle};
use rackshare_disk::{LocalStore, Store};
use tempfile::TempDir;
use uuid::Uuid;

pub(crate) const IMAGE: Uuid = Uuid::from_u128(1);
pub(crate) const VOLUME: Uuid = Uuid::from_u128(2);
pub(crate) const SNAPSHOT: Uuid = Uuid::from_u128(3);
pub(crate) const OTHER: Uuid = Uuid::from_u128(4);

pub(crate) fn empty_store() -> (TempDir, LocalStore) {
    let directory = TempDir::new().unwrap();
    let store = LocalStore::open(&directory).unwrap();
    (directory, store)
}

/// Makes `IMAGE` from the bytes, and `VOLUME` from that.
pub(crate) fn populate(store: &LocalStore, scratch: &Path, bytes: &[u8]) {
    add_image(store, scratch, IMAGE, bytes).unwrap();
    store.clone_volume(VOLUME, IMAGE, None).unwrap();
}

pub(crate) fn store_with(bytes: &[u8]) -> (TempDir, LocalStore) {
    let (directory, store) = empty_store();
    populate(&store, directory.path(), bytes);
    (directory, store)
}

pub(crate) fn files(root: impl AsRef<Path>, subdirectory: &str) -> Vec<PathBuf> {
    fs::read_dir(root.as_ref().join(subdirectory)).unwrap().map(|entry| entry.unwrap().path()).collect()
}

pub(crate) fn layers(root: impl AsRef<Path>) -> usize {
    files(root, "layers").iter().filter(|file| file.extension().is_none()).count()
}

/// Forgets what only the page cache knew about maps, as a restart of the host does.
pub(crate) fn remove_drafts(root: impl AsRef<Path>) {
    files(root, "layers")
        .iter()
        .filter(|file| file.extension().is_some())
        .for_each(|file| fs::remove_file(file).unwrap());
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
