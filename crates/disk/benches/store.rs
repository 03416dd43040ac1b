//! The local store without a network: `cargo bench -p rackshare-disk`. It needs 2 GiB in the temporary directory.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use rackshare_disk::testing::{add_image, pattern, settle};
use rackshare_disk::{Disk, LocalStore, MAX_DISK_SIZE, Store};
use rand::seq::SliceRandom;
use uuid::Uuid;

const SIZE: usize = 256 << 20;
const ROUNDS: usize = 5;

fn main() {
    let directory = tempfile::tempdir().unwrap();
    let (store, image) = (LocalStore::open(&directory).unwrap(), Uuid::new_v4());
    add_image(&store, directory.path(), image, &pattern(SIZE)).unwrap();
    let mut offsets: Vec<_> = (0..SIZE as u64).step_by(4096).collect();
    offsets.shuffle(&mut rand::rng());
    let bench = Bench { store, image, offsets };
    println!("| Measure | Median | Range |\n| --- | ---: | ---: |");
    bench.orders();
    bench.writes(|| tempfile::tempfile_in(&directory).unwrap());
    bench.reads();
    bench.busy_snapshots();
}

fn report(what: &str, unit: &str, mut samples: Vec<f64>) {
    samples.sort_by(f64::total_cmp);
    let (least, median, most) = (samples[0], samples[samples.len() / 2], samples[samples.len() - 1]);
    println!("| {what} | {median:.2} {unit} | {least:.2}–{most:.2} |");
}

fn milliseconds<T>(action: impl FnOnce() -> T) -> f64 {
    let start = Instant::now();
    action();
    start.elapsed().as_secs_f64() * 1e3
}

fn thread_time() -> Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime).try_into().unwrap()
}

/// As an event loop does.
fn write(disk: &dyn Disk, data: &[u8], offset: u64) {
    disk.try_write_at(data, offset).unwrap_or_else(|| disk.write_at(data, offset)).unwrap();
}

struct Bench {
    store: LocalStore,
    image: Uuid,
    /// Every block once, in random order.
    offsets: Vec<u64>,
}

impl Bench {
    fn clone_image(&self) -> Uuid {
        self.store.clone_volume(Uuid::new_v4(), self.image, None).unwrap().id
    }

    /// Microseconds of CPU for each block.
    fn cost(&self, mut action: impl FnMut(&mut [u8], u64)) -> f64 {
        let (mut block, start) = ([1; 4096], thread_time());
        self.offsets.iter().for_each(|offset| action(&mut block, *offset));
        (thread_time() - start).as_secs_f64() * 1e6 / self.offsets.len() as f64
    }

    fn orders(&self) {
        for (name, size) in [("256 MiB", SIZE as u64), ("8 TiB", MAX_DISK_SIZE)] {
            let ids: [_; 21] = std::array::from_fn(|_| Uuid::new_v4());
            let clones = ids.map(|id| milliseconds(|| self.store.clone_volume(id, self.image, Some(size)).unwrap()));
            report(&format!("Clone, {name}"), "ms", clones.into());
            let snapshots = ids.map(|id| {
                let writer = self.store.open_writer(id, 0).unwrap();
                writer.write_at(&pattern(1 << 20), 0).unwrap();
                milliseconds(|| self.store.snapshot_volume(Uuid::new_v4(), id).unwrap())
            });
            report(&format!("Snapshot, {name}, 1 MiB unflushed"), "ms", snapshots.into());
        }
    }

    fn writes(&self, flat_file: impl Fn() -> File) {
        let mut samples: [Vec<f64>; 4] = Default::default();
        for _ in 0..ROUNDS {
            let id = self.clone_image();
            let disk = self.store.open_writer(id, 0).unwrap();
            samples[..2].iter_mut().for_each(|row| row.push(self.cost(|block, offset| write(&*disk, block, offset))));
            self.store.delete(id).unwrap();
            let file = flat_file();
            file.set_len(SIZE as u64).unwrap();
            samples[2..]
                .iter_mut()
                .for_each(|row| row.push(self.cost(|block, at| file.write_all_at(block, at).unwrap())));
        }
        let names = ["a fresh clone", "a clone, again", "a fresh sparse file", "that file, again"];
        names.into_iter().zip(samples).for_each(|(name, row)| report(&format!("4 KiB write to {name}"), "µs", row));
    }

    /// Both volumes have every block rewritten, in the same order.
    fn reads(&self) {
        let disks = [1, 100].map(|snapshots| {
            let id = self.clone_image();
            let disk = self.store.open_writer(id, 0).unwrap();
            for offsets in self.offsets.chunks(self.offsets.len().div_ceil(snapshots)) {
                offsets.iter().for_each(|offset| write(&*disk, &[2; 4096], *offset));
                self.store.snapshot_volume(Uuid::new_v4(), id).unwrap();
                settle(&self.store);
            }
            disk
        });
        let (mut random, mut sequential, mut buffer) = ([vec![], vec![]], [vec![], vec![]], vec![0; 128 << 10]);
        let read = |disk: &dyn Disk, buffer: &mut [u8], offset| {
            disk.try_read_at(buffer, offset).unwrap_or_else(|| disk.read_at(buffer, offset)).unwrap();
        };
        for (number, disk) in disks.iter().enumerate().cycle().take(4 * ROUNDS) {
            // Not in the order of writing, which would visit one layer at a time.
            random[number].push(self.cost(|block, offset| read(&**disk, block, offset * 7919 % SIZE as u64)));
            let start = thread_time();
            (0..SIZE as u64).step_by(buffer.len()).for_each(|offset| read(&**disk, &mut buffer, offset));
            sequential[number].push((thread_time() - start).as_secs_f64() * 1e6 / (SIZE / buffer.len()) as f64);
        }
        for (what, rows) in [("4 KiB random", random), ("128 KiB sequential", sequential)] {
            for (depth, row) in ["1 snapshot", "100 snapshots"].into_iter().zip(rows) {
                report(&format!("{what} read through {depth}"), "µs", row);
            }
        }
    }

    fn busy_snapshots(&self) {
        let (mut took, mut stalls) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            let (id, snapshot, is_done) = (self.clone_image(), Uuid::new_v4(), AtomicBool::new(false));
            let disk = self.store.open_writer(id, 0).unwrap();
            self.cost(|block, offset| write(&*disk, block, offset));
            thread::scope(|scope| {
                scope.spawn(|| {
                    took.push(milliseconds(|| self.store.snapshot_volume(snapshot, id).unwrap()));
                    is_done.store(true, Ordering::Relaxed);
                });
                let offsets = self.offsets.iter().cycle().take_while(|_| !is_done.load(Ordering::Relaxed));
                let waits = offsets.map(|offset| {
                    thread::sleep(Duration::from_micros(200));
                    milliseconds(|| write(&*disk, &[3; 4096], *offset))
                });
                stalls.push(waits.fold(0.0, f64::max));
            });
            [id, snapshot].into_iter().for_each(|id| self.store.delete(id).unwrap());
        }
        report("Snapshot, 256 MiB unflushed", "ms", took);
        report("The slowest write meanwhile", "ms", stalls);
    }
}
