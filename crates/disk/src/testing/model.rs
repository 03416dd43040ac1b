//! Random operations, compared with plain byte arrays.

use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use rand::rngs::StdRng;
use rand::seq::IteratorRandom;
use rand::{RngExt, SeedableRng};
use uuid::Uuid;

use super::{add_image, data_ranges, pattern, read, read_all, settle};
use crate::{Disk, Store};

const MOST_DISKS: usize = 7;

/// Runs `steps` random operations, and deletes what they made. `open` opens the same store each time, and is called
/// only when all its earlier handles are gone.
pub fn model(open: &dyn Fn() -> Arc<dyn Store>, scratch: &Path, seed: u64, steps: usize) {
    println!("seed {seed}");
    let mut model = Model { random: StdRng::seed_from_u64(seed), twins: Vec::new(), counter: 0 };
    let mut store = open();
    for _ in 0..steps {
        if model.random.random_ratio(1, 40) {
            model.twins.iter_mut().for_each(Twin::close);
            drop(store);
            store = open();
        }
        model.step(&*store, scratch);
    }
    while let Some(mut twin) = model.twins.pop() {
        settle(&*store);
        twin.close();
        twin.check(&*store.open_reader(twin.id).unwrap());
        store.delete(twin.id).unwrap();
    }
    settle(&*store);
}

/// A disk, and what it should hold.
struct Twin {
    id: Uuid,
    is_volume: bool,
    bytes: Vec<u8>,
    /// A volume's writer, or an image's reader.
    handle: Option<Arc<dyn Disk>>,
}

impl Twin {
    fn close(&mut self) {
        self.handle.take().inspect(|handle| handle.close().unwrap());
    }

    fn check(&self, disk: &dyn Disk) {
        assert!(read_all(disk) == self.bytes, "the content differs");
        let mut outside = self.bytes.clone();
        for range in data_ranges(disk) {
            outside[range.start.try_into().unwrap()..range.end.try_into().unwrap()].fill(0);
        }
        assert!(outside == vec![0; outside.len()], "data lies in a hole");
    }
}

struct Model {
    random: StdRng,
    twins: Vec<Twin>,
    /// For epochs and orders.
    counter: u64,
}

impl Model {
    fn next(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    fn handle_of(&mut self, store: &dyn Store, twin: &Twin) -> Arc<dyn Disk> {
        twin.handle.clone().unwrap_or_else(|| {
            if twin.is_volume { store.open_writer(twin.id, self.next()) } else { store.open_reader(twin.id) }.unwrap()
        })
    }

    fn add(&mut self, id: Uuid, is_volume: bool, bytes: Vec<u8>) {
        self.twins.push(Twin { id, is_volume, bytes, handle: None });
    }

    fn grown(&mut self, bytes: &[u8]) -> Vec<u8> {
        [bytes, &vec![0; 512 * self.random.random_range(0..12)]].concat()
    }

    fn step(&mut self, store: &dyn Store, scratch: &Path) {
        let id = Uuid::new_v4();
        if !self.twins.iter().any(|twin| twin.is_volume) {
            let mut bytes = pattern(512 * self.random.random_range(1..300));
            if self.random.random() {
                add_image(store, scratch, id, &bytes).unwrap();
                return self.add(id, false, bytes);
            }
            bytes.fill(0);
            store.blank_volume(id, bytes.len() as u64).unwrap();
            return self.add(id, true, bytes);
        }
        let mut twin = self.twins.swap_remove(self.random.random_range(0..self.twins.len()));
        let is_crowded = self.twins.len() >= MOST_DISKS;
        match (self.random.random_range(0..24), twin.is_volume) {
            (0..=3, true) | (0..=9, false) if is_crowded || self.random.random_ratio(1, 8) => {
                twin.close();
                return store.delete(twin.id).unwrap();
            }
            (0..=3, true) => {
                twin.handle.as_ref().inspect(|writer| writer.flush().unwrap());
                store.snapshot_volume(id, twin.id).unwrap();
                self.add(id, false, twin.bytes.clone());
            }
            (0..=1, false) => {
                let bytes = self.grown(&twin.bytes);
                store.clone_volume(id, twin.id, Some(bytes.len() as u64)).unwrap();
                self.add(id, true, bytes);
            }
            (4, true) => {
                twin.bytes = self.grown(&twin.bytes);
                assert_eq!(
                    store.resize_volume(twin.id, twin.bytes.len() as u64).unwrap().size,
                    twin.bytes.len() as u64
                );
            }
            (5, true) => self.roll_back(store, &mut twin),
            (6, true) => {
                twin.close();
                twin.check(&*store.open_reader(twin.id).unwrap());
            }
            (7..=18, true) => self.change(store, &mut twin),
            (19..=20, _) => (0..self.random.random_range(1..8)).for_each(|_| _ = store.tidy().unwrap()),
            (21, _) => self.read(store, &mut twin),
            _ => {
                let disk = self.handle_of(store, &twin);
                twin.check(&*disk);
                twin.handle = Some(disk);
                if !twin.is_volume {
                    twin.close();
                }
            }
        }
        if let Some(image) = self.twins.iter().filter(|other| !other.is_volume).choose(&mut self.random) {
            super::differences::check(store, (image.id, &image.bytes), (twin.id, &twin.bytes));
        }
        self.twins.push(twin);
    }

    fn roll_back(&mut self, store: &dyn Store, twin: &mut Twin) {
        let order = Uuid::from_u64_pair(0, self.next());
        let Some(image) = self.twins.iter().find(|other| !other.is_volume) else { return };
        twin.close();
        let size = twin.bytes.len().max(image.bytes.len());
        twin.bytes.clone_from(&image.bytes);
        twin.bytes.resize(size, 0);
        assert_eq!(store.roll_back(twin.id, image.id, order).unwrap().size, size as u64);
    }

    fn range(&mut self, size: usize) -> (usize, usize) {
        let unit = [1, 512, 4096][self.random.random_range(0..3)];
        let offset = self.random.random_range(0..size) / unit * unit;
        (offset, (self.random.random_range(0..30_000) / unit * unit).min(size - offset))
    }

    fn change(&mut self, store: &dyn Store, twin: &mut Twin) {
        let disk = self.handle_of(store, twin);
        let (offset, length) = self.range(twin.bytes.len());
        let (data, offset) = (&mut twin.bytes[offset..][..length], offset as u64);
        if self.random.random_ratio(1, 4) {
            data.fill(0);
            disk.zero(offset, length as u64).unwrap();
        } else {
            self.random.fill(data);
            let fast = self.random.random::<bool>().then(|| disk.try_write_at(data, offset)).flatten();
            fast.unwrap_or_else(|| disk.write_at(data, offset)).unwrap();
        }
        twin.handle = Some(disk);
        self.read(store, twin);
    }

    /// In each of the three ways.
    fn read(&mut self, store: &dyn Store, twin: &mut Twin) {
        let disk = self.handle_of(store, twin);
        let (offset, length) = self.range(twin.bytes.len());
        let (expected, offset) = (&twin.bytes[offset..][..length], offset as u64);
        assert!(read(&*disk, offset, length) == expected, "{length} bytes at {offset} differ");
        let mut bytes = vec![0xee; length];
        if let Some(result) = disk.try_read_at(&mut bytes, offset) {
            result.unwrap();
            assert!(bytes == expected, "a fast read of {length} bytes at {offset} differs");
        }
        if let Some((file, position)) = disk.backing(offset, length) {
            file.read_exact_at(&mut bytes, position).unwrap();
            assert!(bytes == expected, "the file behind {length} bytes at {offset} differs");
        }
        twin.handle = Some(disk);
    }
}
