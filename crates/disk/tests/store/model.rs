//! The tests that every store shares.

use std::sync::Arc;

use rackshare_disk::{LocalStore, testing};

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
