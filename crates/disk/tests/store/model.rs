//! The tests that every store shares.

use std::sync::Arc;

use rackshare_disk::{LocalStore, Store, testing};

use crate::support::{empty_store, files};

#[test]
fn disks_behave_like_byte_arrays() {
    for seed in 0..6 {
        let directory = tempfile::tempdir().unwrap();
        testing::model(&|| Arc::new(LocalStore::open(&directory).unwrap()), directory.path(), seed, 400);
        assert!(files(&directory, "layers").is_empty());
    }
}

#[test]
fn the_store_keeps_the_promises_of_its_interface() {
    let (directory, store) = empty_store();
    testing::behaviour(&store, directory.path());
    assert!(files(&directory, "layers").is_empty());
}

#[test]
fn differences_are_told_closely() {
    let (directory, store) = empty_store();
    testing::differences(&store, directory.path());
    assert!(files(&directory, "layers").is_empty());
}

#[test]
fn an_open_volume_differs_only_where_it_was_written_flushed_or_not() {
    let (directory, store) = empty_store();
    let [image, volume] = [1, 2].map(uuid::Uuid::from_u128);
    testing::add_image(&store, directory.path(), image, &testing::pattern(1 << 20)).unwrap();
    store.clone_volume(volume, image, Some(1 << 20)).unwrap();
    let writer = store.open_writer(volume, 1).unwrap();
    assert_eq!(store.differences(image, volume).unwrap(), []);
    writer.write_at(b"saved", 5000).unwrap();
    writer.flush().unwrap();
    writer.write_at(b"not yet", 20_000).unwrap();
    assert_eq!(store.differences(image, volume).unwrap(), [4096..8192, 16_384..20_480]);
}
