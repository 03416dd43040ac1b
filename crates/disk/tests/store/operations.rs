use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use rackshare_disk::{Error, LocalStore, MAX_DISK_SIZE, Store};

use crate::support::*;

#[test]
fn a_store_is_private_locked_and_keeps_its_id() {
    let (directory, store) = store_with(&pattern(512));
    let mode = |path: &std::path::Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(directory.path()), 0o700);
    for path in ["", "disks", "layers"].into_iter().flat_map(|name| files(&directory, name)) {
        assert_eq!(mode(&path), if path.is_dir() { 0o700 } else { 0o600 }, "{path:?}");
    }

    let (id, volume) = (store.id(), store.open_writer(VOLUME, 0).unwrap());
    drop(store);
    assert!(matches!(LocalStore::open(&directory), Err(Error::Locked)), "a volume can still write");
    volume.close().unwrap();
    assert_eq!(LocalStore::open(&directory).unwrap().id(), id);
    assert_ne!(empty_store().1.id(), id);
}

#[test]
fn clones_and_snapshots_of_the_largest_disk_copy_nothing() {
    let (directory, store) = store_with(&pattern(1 << 20));
    store.clone_volume(OTHER, IMAGE, Some(MAX_DISK_SIZE)).unwrap();
    let volume = store.open_writer(OTHER, 0).unwrap();
    // The first straddles two pages of the map.
    let offsets = [(128 << 20) - 5000, MAX_DISK_SIZE - 10_000];
    for offset in offsets {
        volume.write_at(&pattern(10_000), offset).unwrap();
    }
    store.snapshot_volume(SNAPSHOT, OTHER).unwrap();
    for offset in offsets {
        assert_eq!(read(&*volume, offset - 5000, 15_000), [vec![0; 5000], pattern(10_000)].concat());
    }
    assert!(space_used(&directory) < 3 << 19);
    volume.zero(0, 64 << 30).unwrap();
    assert_eq!(read(&*volume, offsets[0], 10_000), [0; 10_000]);
    assert!(space_used(&directory) < 3 << 19);
}

#[test]
fn zeroing_frees_space() {
    let (directory, store) = store_with(&pattern(1 << 20));
    let volume = store.open_writer(VOLUME, 0).unwrap();
    volume.write_at(&vec![1; 1 << 20], 0).unwrap();
    volume.zero(4096, (1 << 20) - 4096).unwrap();
    assert!(matches!(&data_ranges(&*volume)[..], [range] if *range == (0..4096)));
    volume.close().unwrap();
    assert!(space_used(&directory) < (1 << 20) + (64 << 10));
}

#[test]
fn clones_share_their_images_file() {
    let (_directory, store) = store_with(&pattern(8192));
    store.clone_volume(OTHER, IMAGE, None).unwrap();
    let [first, second] = [VOLUME, OTHER].map(|id| store.open_writer(id, 0).unwrap());
    assert!(read_all(&*first) == read_all(&*second));
    assert!(Arc::ptr_eq(&first.backing(0, 8192).unwrap().0, &second.backing(0, 8192).unwrap().0));
    first.write_at(b"own", 0).unwrap();
    assert!(first.backing(0, 8192).is_none());
}

#[test]
fn fast_writes_are_whole_blocks_whose_map_is_ready() {
    let (_directory, store) = store_with(&pattern(16_384));
    let volume = store.open_writer(VOLUME, 0).unwrap();
    assert!(volume.try_read_at(&mut [0; 4096], 0).is_none() && volume.try_write_at(&[1; 4096], 0).is_none());
    volume.write_at(&[1; 4096], 0).unwrap();
    assert!(volume.try_write_at(&[2; 512], 4096).is_none());
    volume.try_write_at(&[2; 8192], 4096).unwrap().unwrap();
    assert!(read_all(&*volume) == [&[1; 4096][..], &[2; 8192], &pattern(16_384)[12_288..]].concat());
}

#[test]
fn a_snapshot_of_thousands_of_scattered_writes_reads_right() {
    let mut expected = pattern(16 << 20);
    let (_directory, store) = store_with(&expected);
    let volume = store.open_writer(VOLUME, 0).unwrap();
    for (snapshot, stride) in [(SNAPSHOT, 5), (OTHER, 7)] {
        for offset in (0..expected.len()).step_by(usize::from(stride) * 4096) {
            expected[offset..][..4096].fill(stride);
            volume.write_at(&[stride; 4096], offset as u64).unwrap();
        }
        store.snapshot_volume(snapshot, VOLUME).unwrap();
    }
    assert!(read_all(&*volume) == expected && read(&*volume, 5000, 30_000) == expected[5000..35_000]);
}
