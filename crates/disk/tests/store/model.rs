//! Random operations, compared with plain byte arrays.

use rackshare_disk::{Disk as Handle, LocalStore, Store};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use uuid::Uuid;

use crate::support::{empty_store, files, import, pattern, read, read_image};

struct Disk {
    id: Uuid,
    bytes: Vec<u8>,
    /// Nothing for an image.
    handle: Option<std::sync::Arc<dyn Handle>>,
}

impl Disk {
    fn check(&self, store: &LocalStore, seed: u64) {
        let actual = match &self.handle {
            Some(volume) => read(volume, 0, self.bytes.len()),
            None => read_image(store, self.id),
        };
        assert!(actual == self.bytes, "seed {seed}");
    }
}

fn run(seed: u64) {
    let mut random = StdRng::seed_from_u64(seed);
    let (directory, mut store) = empty_store();
    let mut disks: Vec<Disk> = Vec::new();
    for step in 1..=300 {
        let id = Uuid::from_u128(step);
        if disks.is_empty() {
            let bytes = pattern(512 * random.random_range(1..200));
            import(&store, id, &bytes[..], bytes.len() as u64).unwrap();
            disks.push(Disk { id, bytes, handle: None });
            continue;
        }
        let index = random.random_range(0..disks.len());
        let crowded = disks.len() > 6;
        let disk = &mut disks[index];
        let unit = [1, 512, 4096][random.random_range(0..3)];
        let offset = random.random_range(0..disk.bytes.len()) / unit * unit;
        let length = (random.random_range(0..20_000) / unit * unit).min(disk.bytes.len() - offset);

        match (random.random_range(0..20), &disk.handle) {
            (0, _) => {
                disks.iter().flat_map(|disk| &disk.handle).for_each(|volume| volume.close().unwrap());
                drop(store);
                store = LocalStore::open(&directory).unwrap();
                for disk in &mut disks {
                    disk.handle = disk.handle.take().map(|_| store.open_writer(disk.id, 0).unwrap());
                    disk.check(&store, seed);
                }
            }
            (1..=6, _) if crowded => store.delete(disks.swap_remove(index).id).unwrap(),
            (1..=3, Some(_)) => {
                store.snapshot_volume(id, disk.id).unwrap();
                let bytes = disk.bytes.clone();
                disks.push(Disk { id, bytes, handle: None });
            }
            (1..=6, None) => {
                let mut bytes = disk.bytes.clone();
                bytes.resize(bytes.len() + 512 * random.random_range(0..12), 0);
                store.clone_volume(id, disk.id, Some(bytes.len() as u64)).unwrap();
                disks.push(Disk { id, bytes, handle: Some(store.open_writer(id, 0).unwrap()) });
            }
            (4..=15, Some(volume)) => {
                let data = &mut disk.bytes[offset..][..length];
                random.fill(data);
                volume.write_at(data, offset as u64).unwrap();
            }
            (_, Some(volume)) => {
                assert!(read(volume, offset as u64, length) == disk.bytes[offset..][..length], "seed {seed}")
            }
            (_, None) => disk.check(&store, seed),
        }
    }
    for disk in disks {
        disk.check(&store, seed);
        store.delete(disk.id).unwrap();
    }
    assert!(files(&directory, "layers").is_empty(), "seed {seed}");
}

#[test]
fn disks_behave_like_byte_arrays() {
    (0..6).for_each(run);
}
