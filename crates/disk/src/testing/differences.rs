//! What [`Store::differences`] must tell, on disks large enough for a store to tell their parts apart.

use std::path::Path;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use uuid::Uuid;

use super::{add_image, content, pattern, settle};
use crate::{Error, Store};

const MIB: u64 = 1 << 20;
const PARTS: u64 = 12;

/// Checks the answer against the disks' bytes, and gives how many bytes it covers.
pub(super) fn check(store: &dyn Store, (image, old): (Uuid, &[u8]), (disk, new): (Uuid, &[u8])) -> u64 {
    let ranges = store.differences(image, disk).unwrap();
    let (size, mut start) = (old.len().max(new.len()), 0);
    assert!(ranges.iter().all(|range| range.start < range.end && range.end <= size as u64), "{ranges:?}");
    for range in ranges.iter().chain([&(size as u64..size as u64)]) {
        let same = start..range.start.try_into().unwrap();
        assert!(same.is_empty() || old[same.clone()] == new[same.clone()], "{same:?} differs, outside {ranges:?}");
        assert!(same.start <= same.end, "{ranges:?} are out of order");
        start = range.end.try_into().unwrap();
    }
    ranges.iter().map(|range| range.end - range.start).sum()
}

/// Deletes what it made.
pub fn differences(store: &dyn Store, scratch: &Path) {
    let [image, unrelated, volume, sibling, missing] = std::array::from_fn(|_| Uuid::new_v4());
    let original = pattern((PARTS * MIB).try_into().unwrap());
    add_image(store, scratch, image, &original).unwrap();
    add_image(store, scratch, unrelated, &original[1..=4096]).unwrap();
    store.clone_volume(volume, image, None).unwrap();
    store.clone_volume(sibling, image, None).unwrap();
    assert!(matches!(store.differences(image, missing), Err(Error::NoSuchImage(_))));
    assert!(matches!(store.differences(volume, image), Err(Error::NoSuchImage(_))));

    let snapshot = |volume| {
        let id = Uuid::new_v4();
        store.snapshot_volume(id, volume).unwrap();
        (id, content(store, id))
    };
    let between = |a: &(Uuid, Vec<u8>), b: &(Uuid, Vec<u8>)| {
        check(store, (a.0, &a.1), (b.0, &b.1)).max(check(store, (b.0, &b.1), (a.0, &a.1)))
    };
    let mut images = vec![(image, original), snapshot(volume)];
    assert_eq!(between(&images[0], &images[1]), 0);

    let mut random = StdRng::seed_from_u64(1);
    let mut writer = store.open_writer(volume, 1).unwrap();
    for round in 0..6 {
        // Each part is written or zeroed more than once, so that copied, emptied and untouched parts all follow each other.
        writer.write_at(&[round + 1; 700], random.random_range(0..4) * MIB + 5000).unwrap();
        writer.zero(random.random_range(0..4) * MIB, MIB).unwrap();
        writer.flush().unwrap();
        images.push(snapshot(volume));
        if round % 2 == 1 {
            store.delete(images.remove(images.len() - 2).0).unwrap();
            settle(store);
        }
        let [.., last, new] = &images[..] else { unreachable!() };
        assert!(between(last, new) <= 4 * MIB && between(&images[0], new) <= 4 * MIB);
    }

    store.resize_volume(volume, (PARTS + 1) * MIB).unwrap();
    images.push(snapshot(volume));
    assert_eq!(between(&images[images.len() - 2], &images[images.len() - 1]), MIB);

    writer.close().unwrap();
    store.roll_back(volume, images[2].0, Uuid::from_u128(1)).unwrap();
    writer = store.open_writer(volume, 2).unwrap();
    writer.zero(6 * MIB, MIB).unwrap();
    writer.close().unwrap();
    images.push(snapshot(volume));
    assert!(between(&images[2], &images[images.len() - 1]) <= 2 * MIB);

    writer = store.open_writer(sibling, 1).unwrap();
    writer.write_at(b"other", 9 * MIB).unwrap();
    writer.close().unwrap();
    images.extend([snapshot(sibling), (unrelated, content(store, unrelated))]);
    for (place, a) in images.iter().enumerate() {
        images[place..].iter().for_each(|b| _ = between(a, b));
    }
    images.iter().map(|(id, _)| *id).chain([volume, sibling]).for_each(|id| store.delete(id).unwrap());
    settle(store);
}
