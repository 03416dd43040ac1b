//! The store on a real cluster, which `scripts/ceph-cluster` starts for this run.

mod caching;
mod fencing;
mod opening;
mod rig;
mod tidying;

use rackshare_disk::Store;
use rackshare_disk::testing::{self, content, data_ranges, pattern, read, read_all};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rig::{MIB, Rig};
use std::sync::Arc;
use uuid::Uuid;

#[test]
fn it_behaves_as_every_store_must() {
    let rig = Rig::new();
    testing::behaviour(&rig.open(), rig.scratch());
    rig.assert_empty();
}

#[test]
fn differences_are_told_closely() {
    let rig = Rig::new();
    testing::differences(&rig.open(), rig.scratch());
    rig.assert_empty();
}

fn model(seed: u64, steps: usize) {
    let rig = Rig::new();
    testing::model(&|| Arc::new(rig.open()), rig.scratch(), seed, steps);
    rig.assert_empty();
}

#[test]
fn it_matches_the_model() {
    model(1, 150);
}

#[test]
#[ignore = "takes about two minutes"]
fn it_matches_the_model_at_length() {
    (2..8).for_each(|seed| model(seed, 300));
}

/// The shared model's disks are smaller than one object.
#[test]
fn changes_across_objects_survive_snapshots_and_reopening() {
    let rig = Rig::new();
    let (store, mut random) = (rig.open(), StdRng::seed_from_u64(1));
    let mut bytes = [pattern(3 * MIB), vec![0; 2 * MIB], pattern(MIB + 1024)].concat();
    let mut image = rig.image(&store, &bytes);
    for _ in 0..3 {
        bytes.resize(bytes.len() + MIB + 512, 0);
        let volume = store.clone_volume(Uuid::new_v4(), image, Some(bytes.len() as u64)).unwrap().id;
        for _ in 0..3 {
            let disk = store.open_writer(volume, 1).unwrap();
            for _ in 0..3 {
                let unit = [1, 4096, MIB][random.random_range(0..3)];
                let offset = random.random_range(0..bytes.len()) / unit * unit;
                let length = random.random_range(0..3 * MIB).next_multiple_of(unit).min(bytes.len() - offset);
                let (part, offset) = (&mut bytes[offset..][..length], offset as u64);
                if random.random() {
                    part.fill(0);
                    disk.zero(offset, length as u64).unwrap();
                } else {
                    part.fill(random.random_range(1..=255));
                    disk.write_at(part, offset).unwrap();
                }
            }
            image = store.snapshot_volume(Uuid::new_v4(), volume).unwrap().id;
            for disk in [disk, store.open_reader(volume).unwrap(), store.open_reader(image).unwrap()] {
                // In pieces, since a read that touches any change goes to the cluster whole.
                let mut found = vec![0; bytes.len()];
                for range in data_ranges(&*disk) {
                    let (start, end) = (range.start.try_into().unwrap(), range.end.try_into().unwrap());
                    for (piece, offset) in found[start..end].chunks_mut(MIB / 4).zip((range.start..).step_by(MIB / 4)) {
                        disk.read_at(piece, offset).unwrap();
                    }
                }
                assert!(found == bytes && read_all(&*disk) == bytes);
            }
        }
    }
}

#[test]
fn a_volume_shows_none_of_the_bytes_of_one_that_had_its_id() {
    let rig = Rig::new();
    let (store, id) = (rig.open(), Uuid::new_v4());
    for secret in [1, 2] {
        let image = testing::add_image(&store, rig.scratch(), id, &vec![secret; MIB]).unwrap().id;
        let volume = store.clone_volume(Uuid::from_u128(1), image, Some(3 * MIB as u64)).unwrap().id;
        assert!(content(&store, volume) == [vec![secret; MIB], vec![0; 2 * MIB]].concat());
        store.open_writer(volume, 1).unwrap().write_at(&vec![9; 3 * MIB], 0).unwrap();
        [image, volume].into_iter().for_each(|id| store.delete(id).unwrap());
    }
}

#[test]
fn provisioners_that_race_to_make_a_disk_make_it_once() {
    let rig = Rig::new();
    let stores = [rig.open(), rig.open(), rig.open()];
    assert!(stores.iter().all(|store| store.id() == stores[0].id() && store.is_shared()));
    let (image, volume) = (rig.image(&stores[0], &pattern(MIB)), Uuid::new_v4());
    std::thread::scope(|scope| {
        for store in &stores {
            scope.spawn(move || store.clone_volume(volume, image, None).unwrap());
        }
    });
    let disk = stores[1].open_writer(volume, 1).unwrap();
    disk.write_at(b"one", 0).unwrap();

    // A provisioner that does not hold the volume can snapshot and grow it, and disturbs nothing.
    let snapshot = stores[2].snapshot_volume(Uuid::new_v4(), volume).unwrap().id;
    stores[2].resize_volume(volume, 2 * MIB as u64).unwrap();
    disk.write_at(b"two", 0).unwrap();
    assert_eq!([read(&*stores[0].open_reader(snapshot).unwrap(), 0, 3), read(&*disk, 0, 3)], [b"one", b"two"]);
    testing::settle(&stores[0]);
    assert_eq!(rig.rbd(&["ls"]).lines().count(), 2);
}
