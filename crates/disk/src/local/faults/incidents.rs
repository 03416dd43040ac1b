//! One failed or slow call, at a chosen place.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use tempfile::TempDir;
use uuid::Uuid;

use super::{DELAY, RECORDER, Recorder, scratch};
use crate::testing::{add_image, pattern, read, settle};
use crate::{Disk, Error, LocalStore, Store};

const IMAGE: Uuid = Uuid::from_u128(1);
const VOLUME: Uuid = Uuid::from_u128(2);
const EPOCH: u64 = 5;

/// A volume with a write that is not flushed.
fn written() -> (TempDir, LocalStore, Arc<dyn Disk>) {
    let directory = scratch();
    let store = LocalStore::open(&directory).unwrap();
    add_image(&store, directory.path(), IMAGE, &pattern(16_384)).unwrap();
    store.clone_volume(VOLUME, IMAGE, None).unwrap();
    let writer = store.open_writer(VOLUME, EPOCH).unwrap();
    writer.write_at(&[1; 4096], 0).unwrap();
    (directory, store, writer)
}

fn fail_call<T>(number: usize, action: impl FnOnce() -> Result<T, Error>) {
    RECORDER.set(Some(Recorder { events: Vec::new(), failure: Some(number) }));
    assert!(matches!(action(), Err(Error::Io(_))));
    RECORDER.take();
}

fn only_a_higher_epoch_opens(directory: &TempDir, mut store: LocalStore) {
    for _ in 0..2 {
        for epoch in [EPOCH, EPOCH - 1, EPOCH] {
            assert!(matches!(store.open_writer(VOLUME, epoch), Err(Error::WritesLost)));
        }
        store.snapshot_volume(Uuid::new_v4(), VOLUME).unwrap();
        store.open_reader(VOLUME).unwrap().close().unwrap();
        settle(&store);
        drop(store);
        store = LocalStore::open(directory).unwrap();
    }
    for _ in 0..2 {
        store.open_writer(VOLUME, EPOCH + 1).unwrap().write_at(b"afresh", 0).unwrap();
    }
}

#[test]
fn a_failed_sync_ends_the_epoch_though_the_writer_is_closed() {
    let (directory, store, writer) = written();
    fail_call(0, || writer.flush());
    assert!(matches!(writer.close(), Err(Error::WritesLost)));
    writer.close().unwrap();
    only_a_higher_epoch_opens(&directory, store);
}

#[test]
fn a_failed_sync_of_what_a_killed_writer_left_ends_its_epoch() {
    let (directory, store, writer) = written();
    drop((store, writer));
    let store = LocalStore::open(&directory).unwrap();
    // After the two calls that open the draft.
    fail_call(2, || store.open_reader(VOLUME));
    only_a_higher_epoch_opens(&directory, store);
}

#[test]
fn nothing_is_read_after_a_failed_sync() {
    let (_directory, _store, writer) = written();
    assert!(writer.backing(0, 4096).is_some());
    fail_call(0, || writer.flush());
    assert!(matches!(writer.read_at(&mut [0; 4096], 0), Err(Error::WritesLost)));
    assert!(matches!(writer.extent(0), Err(Error::WritesLost)));
    assert!(writer.try_read_at(&mut [0; 4096], 0).is_none() && writer.backing(0, 4096).is_none());
    assert!(writer.try_write_at(&[2; 4096], 0).is_none());
}

#[test]
fn a_slow_write_keeps_its_volume_off_the_event_loop_for_a_while() {
    const SLOW: Duration = Duration::from_millis(10);
    let ((_directory, _store, writer), start) = (written(), Instant::now());
    DELAY.set(SLOW);
    writer.try_write_at(&[2; 4096], 0).unwrap().unwrap();
    writer.write_at(&[3; 4096], 4096).unwrap();
    assert!(read(&*writer, 0, 8192) == [[2; 4096], [3; 4096]].concat());
    while writer.try_write_at(&[4; 4096], 0).is_none() {
        assert!(start.elapsed() < Duration::from_secs(60), "fast writes never came back");
        thread::sleep(SLOW);
    }
    assert!(start.elapsed() > 50 * SLOW);
}
