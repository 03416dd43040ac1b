use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use rackshare_disk::{LocalStore, MAX_LAYERS, Store};
use tempfile::TempDir;
use uuid::Uuid;

use crate::support::*;

const SIZE: usize = 1 << 20;

/// For thousands of syncs.
fn store_in_memory(bytes: &[u8]) -> (TempDir, LocalStore) {
    let directory = TempDir::new_in("/dev/shm").unwrap();
    let store = LocalStore::open(&directory).unwrap();
    populate(&store, directory.path(), bytes);
    (directory, store)
}

#[test]
fn deleted_snapshots_give_their_space_back() {
    let (directory, store) = store_with(&pattern(SIZE));
    let volume = store.open_writer(VOLUME, 0).unwrap();
    let snapshots = [1, 2, 3, 4].map(|fill| {
        volume.write_at(&vec![fill; SIZE], 0).unwrap();
        store.snapshot_volume(Uuid::new_v4(), VOLUME).unwrap().id
    });
    let megabytes_after_deleting = |ids: &[Uuid]| {
        ids.iter().for_each(|id| store.delete(*id).unwrap());
        settle(&store);
        space_used(&directory) >> 20
    };
    assert_eq!(megabytes_after_deleting(&[]), 5);
    assert_eq!(megabytes_after_deleting(&[snapshots[0], snapshots[2]]), 3);
    assert!(content(&store, snapshots[1]) == vec![2; SIZE] && read_all(&*volume) == vec![4; SIZE]);
    volume.zero(0, SIZE as u64).unwrap();
    volume.flush().unwrap();
    assert_eq!(megabytes_after_deleting(&[snapshots[1], snapshots[3]]), 1);
    assert!(read_all(&*volume) == vec![0; SIZE]);

    let open = files("/proc/self", "fd").into_iter().filter_map(|link| link.read_link().ok());
    assert_eq!(open.filter(|path| path.starts_with(&directory) && !path.exists()).count(), 0);
}

#[test]
fn a_reader_of_a_deleted_snapshot_keeps_its_bytes() {
    let (directory, store) = store_with(&pattern(SIZE));
    let volume = store.open_writer(VOLUME, 0).unwrap();
    volume.write_at(&vec![1; SIZE], 0).unwrap();
    store.snapshot_volume(SNAPSHOT, VOLUME).unwrap();
    volume.write_at(b"later", 0).unwrap();
    store.snapshot_volume(OTHER, VOLUME).unwrap();
    let reader = store.open_reader(SNAPSHOT).unwrap();
    store.delete(SNAPSHOT).unwrap();
    settle(&store);
    assert!(read_all(&*reader) == vec![1; SIZE]);
    reader.close().unwrap();
    settle(&store);
    assert_eq!(layers(&directory), 3);
}

#[test]
fn a_volume_can_keep_more_snapshots_than_a_chain_has_layers() {
    const SNAPSHOTS: usize = MAX_LAYERS + 50;
    let (directory, store) = store_in_memory(&[0; 512]);
    let data = pattern(SNAPSHOTS * 500);
    store.resize_volume(VOLUME, data.len() as u64).unwrap();
    let volume = store.open_writer(VOLUME, 0).unwrap();
    for (number, piece) in data.chunks(500).enumerate() {
        volume.write_at(piece, number as u64 * 500).unwrap();
        store.snapshot_volume(Uuid::from_u64_pair(1, number as u64), VOLUME).unwrap();
        if number % 16 == 0 {
            settle(&store);
        }
    }
    settle(&store);
    assert!(read(&*volume, 0, data.len()) == data);
    for number in (0..SNAPSHOTS).step_by(97) {
        let bytes = content(&store, Uuid::from_u64_pair(1, number as u64));
        let (written, rest) = bytes.split_at((number + 1) * 500);
        assert!(data.starts_with(written) && rest == vec![0; rest.len()]);
    }
    let open = files("/proc/self", "fd").into_iter().filter_map(|link| link.read_link().ok());
    assert!(open.filter(|path| path.starts_with(&directory)).count() < 70);
}

#[test]
fn a_volume_stays_right_while_it_is_snapshotted_and_merged() {
    const SIZE: usize = 128 << 10;
    let (directory, store) = store_in_memory(&pattern(SIZE));
    let (volume, stop) = (store.open_writer(VOLUME, 0).unwrap(), AtomicBool::new(false));
    let is_running = |_: &usize| !stop.load(Ordering::SeqCst);
    let expected = thread::scope(|scope| {
        scope.spawn(|| (0..).take_while(is_running).for_each(|_| _ = store.tidy().unwrap()));
        let writer = scope.spawn(|| {
            let mut expected = pattern(SIZE);
            for count in (0..).take_while(is_running) {
                let [here, there] = [7919, 104_729].map(|stride| count * stride % (SIZE - 9000));
                expected[here..][..9000].fill(count.to_le_bytes()[0]);
                volume.write_at(&expected[here..][..9000], here as u64).unwrap();
                assert!(read(&*volume, there as u64, 9000) == expected[there..][..9000]);
            }
            expected
        });
        let cycled = (0..200).try_for_each(|number| {
            store.snapshot_volume(Uuid::from_u64_pair(1, number + 3), VOLUME)?;
            store.delete(Uuid::from_u64_pair(1, number))
        });
        stop.store(true, Ordering::SeqCst);
        cycled.unwrap();
        writer.join().unwrap()
    });
    settle(&store);
    assert!(read_all(&*volume) == expected);
    assert!(layers(&directory) < 20, "{} layers", layers(&directory));
}

#[test]
fn a_merge_spans_many_steps_and_pages_of_the_map() {
    let (directory, store) = store_with(&pattern(SIZE));
    store.resize_volume(VOLUME, 1 << 40).unwrap();
    let (volume, data) = (store.open_writer(VOLUME, 0).unwrap(), pattern(18 << 20));
    let offsets = [(128 << 20) - 100, (1 << 30) - (17 << 20), (1 << 40) - (18 << 20), 5 << 30];
    for (snapshot, offsets) in [SNAPSHOT, OTHER].into_iter().zip(offsets.chunks(2)) {
        offsets.iter().for_each(|offset| volume.write_at(&data, *offset).unwrap());
        store.snapshot_volume(snapshot, VOLUME).unwrap();
    }
    store.delete(SNAPSHOT).unwrap();
    settle(&store);
    assert_eq!((layers(&directory), space_used(&directory) >> 20), (3, 1 + 4 * 18));
    for disk in [volume, store.open_reader(OTHER).unwrap()] {
        assert!(offsets.iter().all(|offset| read(&*disk, *offset, data.len()) == data));
        assert_eq!(data_ranges(&*disk).len(), 5);
    }
}
