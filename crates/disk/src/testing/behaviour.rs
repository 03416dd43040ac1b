//! The promises of [`Store`] and [`Disk`], one at a time.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;

use uuid::Uuid;

use super::{add_image, content, data_ranges, pattern, read, read_all, settle};
use crate::{Disk, DiskInfo, DiskKind, Error, Store};

const SIZE: usize = 128 << 10;

/// Runs every scenario, and deletes what they made.
pub fn behaviour(store: &dyn Store, scratch: &Path) {
    let scenarios: [fn(&Scene); _] = [
        disks_are_listed,
        repeated_orders_change_nothing,
        wrong_orders_are_refused,
        there_is_one_writer,
        readers_only_read,
        disks_outlive_their_sources,
        a_new_volume_shows_nobody_elses_bytes,
        zeroing_hides_the_image_and_leaves_holes,
        a_volume_grows_while_open,
        a_rollback_happens_once,
        writers_that_share_a_block_keep_each_others_sectors,
        a_snapshot_under_writes_holds_one_moment,
    ];
    for scenario in scenarios {
        let [image, volume, snapshot, other] = std::array::from_fn(|_| Uuid::new_v4());
        add_image(store, scratch, image, &pattern(SIZE)).unwrap();
        store.clone_volume(volume, image, None).unwrap();
        scenario(&Scene { store, scratch, image, volume, snapshot, other });
        [image, volume, snapshot, other].into_iter().for_each(|id| store.delete(id).unwrap());
    }
    settle(store);
}

/// An image of `pattern(SIZE)`, a clone of it, and two unused ids.
struct Scene<'a> {
    store: &'a dyn Store,
    scratch: &'a Path,
    image: Uuid,
    volume: Uuid,
    snapshot: Uuid,
    other: Uuid,
}

fn writer(store: &dyn Store, id: Uuid) -> Arc<dyn Disk> {
    static EPOCH: AtomicU64 = AtomicU64::new(1);
    store.open_writer(id, EPOCH.fetch_add(1, Ordering::Relaxed)).unwrap()
}

fn write_and_close(store: &dyn Store, id: Uuid, data: &[u8]) {
    let disk = writer(store, id);
    disk.write_at(data, 0).unwrap();
    disk.close().unwrap();
}

fn disks_are_listed(&Scene { store, scratch, volume, other, .. }: &Scene) {
    assert_eq!(store.info(other).unwrap(), None);
    let info = add_image(store, scratch, other, &pattern(700)).unwrap();
    assert_eq!(info, DiskInfo { id: other, kind: DiskKind::Image, size: 1024 });
    assert_eq!(content(store, other), [pattern(700), vec![0; 324]].concat());
    assert_eq!(store.info(volume).unwrap(), Some(DiskInfo { id: volume, kind: DiskKind::Volume, size: SIZE as u64 }));
    assert!(store.list().unwrap().contains(&info));
    store.delete(other).unwrap();
    assert!(!store.list().unwrap().contains(&info));
    let space = store.space().unwrap();
    assert!(0 < space.free && space.free <= space.total);
}

fn repeated_orders_change_nothing(&Scene { store, scratch, image, volume, snapshot, other }: &Scene) {
    store.snapshot_volume(snapshot, volume).unwrap();
    store.blank_volume(other, 4096).unwrap();
    write_and_close(store, volume, b"later");
    write_and_close(store, other, b"later");

    add_image(store, scratch, image, &pattern(SIZE)).unwrap();
    store.snapshot_volume(snapshot, volume).unwrap();
    store.blank_volume(other, 4096).unwrap();
    for _ in 0..2 {
        store.delete(image).unwrap();
        store.clone_volume(volume, image, None).unwrap();
    }
    assert!(content(store, volume).starts_with(b"later") && content(store, other).starts_with(b"later"));
    assert!(content(store, snapshot) == pattern(SIZE));
}

fn wrong_orders_are_refused(&Scene { store, image, volume, other, .. }: &Scene) {
    assert!(matches!(store.snapshot_volume(image, volume), Err(Error::Conflict(_))));
    assert!(matches!(store.clone_volume(volume, other, None), Err(Error::Conflict(_))));
    assert!(matches!(store.blank_volume(image, 4096), Err(Error::Conflict(_))));
    assert!(matches!(store.clone_volume(other, volume, None), Err(Error::NoSuchImage(_))));
    assert!(matches!(store.clone_volume(other, image, Some(512)), Err(Error::TooSmall { .. })));
    assert!(matches!(store.clone_volume(other, image, Some(u64::MAX)), Err(Error::TooLarge(_))));
    assert!(matches!(store.blank_volume(other, 0), Err(Error::Empty)));
    assert!(matches!(store.resize_volume(volume, 512), Err(Error::TooSmall { .. })));
    assert!(matches!(store.resize_volume(image, 1 << 20), Err(Error::NoSuchVolume(_))));
    assert!(matches!(store.snapshot_volume(other, image), Err(Error::NoSuchVolume(_))));
    assert!(matches!(store.roll_back(volume, other, Uuid::from_u128(1)), Err(Error::NoSuchImage(_))));
    assert!(matches!(store.open_writer(image, 1), Err(Error::NoSuchVolume(_))));
    assert!(store.open_reader(other).is_err() && store.info(other).unwrap().is_none());
    let disk = writer(store, volume);
    for offset in [SIZE as u64, u64::MAX] {
        assert!(matches!(disk.write_at(&[1], offset), Err(Error::OutOfRange { .. })));
        assert!(matches!(disk.read_at(&mut [1], offset), Err(Error::OutOfRange { .. })));
        assert!(matches!(disk.zero(offset, 1), Err(Error::OutOfRange { .. })));
        assert!(matches!(disk.extent(offset), Err(Error::OutOfRange { .. })));
        assert!(!matches!(disk.try_write_at(&[1; 4096], offset), Some(Ok(()))));
        assert!(!matches!(disk.try_read_at(&mut [1], offset), Some(Ok(()))));
        assert!(disk.backing(offset, 1).is_none());
    }
    disk.close().unwrap();
}

fn there_is_one_writer(&Scene { store, volume, .. }: &Scene) {
    let first = writer(store, volume);
    assert!(matches!(store.open_writer(volume, u64::MAX), Err(Error::InUse(_))));
    first.close().unwrap();
    let second = writer(store, volume);
    assert!(matches!(first.write_at(b"stale", 0), Err(Error::Closed)));
    assert!(!matches!(first.try_write_at(&[1; 4096], 0), Some(Ok(()))));
    first.close().unwrap();
    second.write_at(b"fresh", 0).unwrap();
    store.delete(volume).unwrap();
    assert!(matches!(second.write_at(b"stale", 0), Err(Error::Closed)));
}

fn readers_only_read(&Scene { store, image, volume, .. }: &Scene) {
    for reader in [image, image, volume, volume].map(|id| store.open_reader(id).unwrap()) {
        assert!(reader.is_read_only() && read_all(&*reader) == pattern(SIZE));
        assert!(matches!(reader.write_at(&[1], 0), Err(Error::ReadOnly)));
        assert!(matches!(reader.zero(0, 4096), Err(Error::ReadOnly)));
        assert!(!matches!(reader.try_write_at(&[1; 4096], 0), Some(Ok(()))));
    }
    write_and_close(store, volume, b"later");
    assert!(content(store, volume).starts_with(b"later"));
}

fn disks_outlive_their_sources(&Scene { store, image, volume, snapshot, other, .. }: &Scene) {
    write_and_close(store, volume, b"first");
    store.snapshot_volume(snapshot, volume).unwrap();
    store.clone_volume(other, snapshot, None).unwrap();
    for source in [image, volume, snapshot] {
        store.delete(source).unwrap();
        settle(store);
        assert!(content(store, other) == [b"first", &pattern(SIZE)[5..]].concat());
    }
}

fn a_new_volume_shows_nobody_elses_bytes(&Scene { store, image, volume, other, .. }: &Scene) {
    store.resize_volume(volume, 2 * SIZE as u64).unwrap();
    write_and_close(store, volume, &vec![0x5e; 2 * SIZE]);
    store.clone_volume(other, image, Some(2 * SIZE as u64)).unwrap();
    assert!(content(store, other) == [pattern(SIZE), vec![0; SIZE]].concat());
    store.delete(volume).unwrap();
    store.blank_volume(volume, 2 * SIZE as u64).unwrap();
    write_and_close(store, volume, &[1]);
    assert!(content(store, volume) == [vec![1], vec![0; 2 * SIZE - 1]].concat());
}

fn zeroing_hides_the_image_and_leaves_holes(&Scene { store, image, volume, other, .. }: &Scene) {
    let (disk, mut expected) = (writer(store, volume), pattern(SIZE));
    disk.zero(100, 70_000).unwrap();
    disk.close().unwrap();
    expected[100..70_100].fill(0);
    assert!(content(store, volume) == expected && content(store, image) == pattern(SIZE));

    store.blank_volume(other, 64 << 20).unwrap();
    let disk = writer(store, other);
    assert_eq!(data_ranges(&*disk), []);
    disk.write_at(&pattern(SIZE), 32 << 20).unwrap();
    assert!(matches!(&data_ranges(&*disk)[..], [range] if range.contains(&(32 << 20))));
    disk.zero(0, 64 << 20).unwrap();
    disk.flush().unwrap();
    assert_eq!(data_ranges(&*disk), []);
    disk.close().unwrap();
}

fn a_volume_grows_while_open(&Scene { store, volume, .. }: &Scene) {
    let disk = writer(store, volume);
    disk.write_at(b"before", 0).unwrap();
    for _ in 0..2 {
        assert_eq!(store.resize_volume(volume, SIZE as u64 + 1).unwrap().size, SIZE as u64 + 512);
    }
    assert_eq!(disk.size(), SIZE as u64 + 512);
    disk.write_at(b"after", SIZE as u64).unwrap();
    disk.close().unwrap();
    assert!(content(store, volume) == [b"before", &pattern(SIZE)[6..], b"after", &[0; 507]].concat());
}

fn a_rollback_happens_once(&Scene { store, image, volume, snapshot, .. }: &Scene) {
    let order = Uuid::from_u128(1);
    store.resize_volume(volume, 2 * SIZE as u64).unwrap();
    let disk = writer(store, volume);
    disk.write_at(&vec![7; 2 * SIZE], 0).unwrap();
    assert!(matches!(store.roll_back(volume, image, order), Err(Error::InUse(_))));
    disk.close().unwrap();
    store.roll_back(volume, image, order).unwrap();
    assert!(content(store, volume) == [pattern(SIZE), vec![0; SIZE]].concat());

    write_and_close(store, volume, b"later");
    store.snapshot_volume(snapshot, volume).unwrap();
    let last = 1 << 64;
    store.roll_back(volume, snapshot, Uuid::from_u128(last)).unwrap();
    store.delete(snapshot).unwrap();
    settle(store);
    // Two repeats, and an order that was overtaken.
    for stale in [1, last, last - 1] {
        store.roll_back(volume, image, Uuid::from_u128(stale)).unwrap();
        assert!(content(store, volume).starts_with(b"later"));
    }
    store.roll_back(volume, image, Uuid::from_u128(last + 1)).unwrap();
    assert!(content(store, volume).starts_with(&pattern(SIZE)));
}

fn writers_that_share_a_block_keep_each_others_sectors(&Scene { store, volume, .. }: &Scene) {
    let disk = &*writer(store, volume);
    thread::scope(|scope| {
        for sector in 0..8 {
            let offsets = (sector * 512..SIZE as u64).step_by(4096);
            scope.spawn(move || offsets.for_each(|offset| disk.write_at(&[2; 512], offset).unwrap()));
        }
    });
    assert!(read(disk, 0, SIZE) == vec![2; SIZE]);
    disk.close().unwrap();
}

fn a_snapshot_under_writes_holds_one_moment(&Scene { store, other, .. }: &Scene) {
    const SLOTS: u64 = 16;
    store.blank_volume(other, SLOTS * 4096).unwrap();
    let disk = writer(store, other);
    let (flushed, stop) = (AtomicU64::new(0), AtomicBool::new(false));
    let snapshots: Vec<_> = thread::scope(|scope| {
        scope.spawn(|| {
            for count in (1_u64..).take_while(|_| !stop.load(Ordering::SeqCst)) {
                disk.write_at(&count.to_le_bytes(), count % SLOTS * 4096).unwrap();
                disk.flush().unwrap();
                flushed.store(count, Ordering::SeqCst);
            }
        });
        let snapshot = |_| (flushed.load(Ordering::SeqCst), store.snapshot_volume(Uuid::new_v4(), other));
        let snapshots = (0..6).map(snapshot).collect();
        stop.store(true, Ordering::SeqCst);
        snapshots
    });
    disk.close().unwrap();
    for (acknowledged, snapshot) in snapshots {
        let id = snapshot.unwrap().id;
        let bytes = content(store, id);
        let counts: Vec<_> = bytes.chunks(4096).map(|slot| u64::from_le_bytes(*slot.first_chunk().unwrap())).collect();
        let (oldest, newest) = (*counts.iter().min().unwrap(), *counts.iter().max().unwrap());
        assert!(newest >= acknowledged && newest - oldest < SLOTS, "{counts:?} after {acknowledged}");
        store.delete(id).unwrap();
    }
}
