use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::{io, thread};

use rackshare_disk::{Error, LocalStore, MAX_DISK_SIZE, Store};
use uuid::Uuid;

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
fn repeated_orders_change_nothing() {
    let (directory, store) = store_with(&pattern(8192));
    let volume = store.open_writer(VOLUME, 0).unwrap();
    store.snapshot_volume(SNAPSHOT, VOLUME).unwrap();
    volume.write_at(b"later", 0).unwrap();

    assert_eq!(import(&store, IMAGE, io::empty(), 8192).unwrap().size, 8192);
    store.snapshot_volume(SNAPSHOT, VOLUME).unwrap();
    for _ in 0..2 {
        store.delete(IMAGE).unwrap();
        store.clone_volume(VOLUME, IMAGE, None).unwrap();
    }
    assert_eq!(read(&volume, 0, 5), b"later");
    assert_eq!(read_image(&store, SNAPSHOT), pattern(8192));
    assert_eq!((store.list().unwrap().len(), files(&directory, "layers").len()), (2, 3));
}

#[test]
fn wrong_orders_are_refused() {
    let (directory, store) = store_with(&pattern(8192));
    assert!(matches!(store.snapshot_volume(IMAGE, VOLUME), Err(Error::Conflict(IMAGE))));
    assert!(matches!(store.clone_volume(VOLUME, OTHER, None), Err(Error::Conflict(VOLUME))));
    assert!(matches!(store.clone_volume(VOLUME, IMAGE, Some(1 << 20)), Err(Error::Conflict(VOLUME))));
    assert!(matches!(store.clone_volume(OTHER, VOLUME, None), Err(Error::NoSuchImage(VOLUME))));
    assert!(matches!(store.clone_volume(OTHER, IMAGE, Some(512)), Err(Error::TooSmall { .. })));
    assert!(matches!(store.clone_volume(OTHER, IMAGE, Some(u64::MAX)), Err(Error::TooLarge(_))));
    assert!(matches!(store.snapshot_volume(OTHER, IMAGE), Err(Error::NoSuchVolume(IMAGE))));
    assert!(matches!(store.open_writer(IMAGE, 0), Err(Error::NoSuchVolume(IMAGE))));
    let volume = store.open_writer(VOLUME, 0).unwrap();
    for offset in [8192, u64::MAX] {
        assert!(matches!(volume.write_at(&[1], offset), Err(Error::OutOfRange { .. })));
        assert!(matches!(volume.read_at(&mut [1], offset), Err(Error::OutOfRange { .. })));
    }
    assert_eq!(files(&directory, "layers").len(), 2);
}

#[test]
fn there_is_one_writer_and_closing_fences_it() {
    let (_directory, store) = store_with(&pattern(8192));
    let first = store.open_writer(VOLUME, 0).unwrap();
    let copy = first.clone();
    assert!(matches!(store.open_writer(VOLUME, 0), Err(Error::InUse(VOLUME))));
    first.close().unwrap();
    store.snapshot_volume(SNAPSHOT, VOLUME).unwrap();

    let second = store.open_writer(VOLUME, 0).unwrap();
    assert!(matches!(copy.write_at(b"stale", 0), Err(Error::Closed)));
    copy.close().unwrap();
    second.write_at(b"fresh", 0).unwrap();
    store.delete(VOLUME).unwrap();
    assert!(matches!(second.write_at(b"stale", 0), Err(Error::Closed)));

    store.clone_volume(VOLUME, IMAGE, Some(16_384)).unwrap();
    assert_eq!(read(&store.open_writer(VOLUME, 0).unwrap(), 0, 16_384), [pattern(8192), vec![0; 8192]].concat());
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
        assert_eq!(read(&volume, offset - 5000, 15_000), [vec![0; 5000], pattern(10_000)].concat());
    }
    assert!(space_used(&directory) < 3 << 19);
}

#[test]
fn a_long_chain_keeps_every_write() {
    let (_directory, store) = store_with(&vec![0; 100 * 4096]);
    let volume = store.open_writer(VOLUME, 0).unwrap();
    let data = pattern(100 * 3000);
    for (index, piece) in data.chunks(3000).enumerate() {
        volume.write_at(piece, index as u64 * 3000).unwrap();
        store.snapshot_volume(Uuid::new_v4(), VOLUME).unwrap();
    }
    assert!(read(&volume, 0, data.len()) == data);
}

#[test]
fn writers_that_share_a_block_keep_each_others_sectors() {
    const SIZE: usize = 2 << 20;
    let (_directory, store) = store_with(&vec![1; SIZE]);
    let volume = &store.open_writer(VOLUME, 0).unwrap();
    thread::scope(|scope| {
        for sector in 0..8 {
            scope.spawn(move || {
                (sector * 512..SIZE).step_by(4096).for_each(|at| volume.write_at(&[2; 512], at as u64).unwrap())
            });
        }
    });
    assert!(read(volume, 0, SIZE) == vec![2; SIZE]);
}

#[test]
fn a_snapshot_under_writes_holds_one_moment() {
    const SLOTS: u64 = 16;
    let (_directory, store) = store_with(&vec![0; 16 * 4096]);
    let volume = store.open_writer(VOLUME, 0).unwrap();
    let (written, stop) = (AtomicU64::new(0), AtomicBool::new(false));
    let snapshots: Vec<_> = thread::scope(|scope| {
        scope.spawn(|| {
            for count in (1_u64..).take_while(|_| !stop.load(Ordering::SeqCst)) {
                volume.write_at(&count.to_le_bytes(), count % SLOTS * 4096).unwrap();
                written.store(count, Ordering::SeqCst);
            }
        });
        let snapshot = |_| (written.load(Ordering::SeqCst), store.snapshot_volume(Uuid::new_v4(), VOLUME));
        let snapshots = (0..10).map(snapshot).collect();
        stop.store(true, Ordering::SeqCst);
        snapshots
    });
    for (acknowledged, snapshot) in snapshots {
        let bytes = read_image(&store, snapshot.unwrap().id);
        let counts: Vec<_> = bytes.chunks(4096).map(|slot| u64::from_le_bytes(*slot.first_chunk().unwrap())).collect();
        let (oldest, newest) = (*counts.iter().min().unwrap(), *counts.iter().max().unwrap());
        assert!(newest >= acknowledged && newest - oldest < SLOTS, "{counts:?} after {acknowledged}");
    }
}
