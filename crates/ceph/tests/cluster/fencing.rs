//! One writer at a time, across connections and processes.

use crate::rig::{MIB, Rig, eventually, signal, tool};
use rackshare_ceph::CephStore;
use rackshare_disk::testing::{pattern, read};
use rackshare_disk::{Disk, Error, Store};
use rustix::process::Signal;
use std::fs;
use std::io::{BufRead, BufReader, Lines};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use uuid::Uuid;

const WRITER: &str = "RACKSHARE_TEST_WRITER";

/// This same test in another process, which counts up in a volume's first bytes and prints each count once written.
struct Counter {
    process: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Counter {
    fn start(rig: &Rig, volume: Uuid) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command
            .args(["--exact", std::thread::current().name().unwrap(), "--nocapture", "--include-ignored"])
            .current_dir(rig.scratch());
        let mut process = command.env(WRITER, format!("{volume}{}", rig.table)).stdout(Stdio::piped()).spawn().unwrap();
        let mut counter = Self { lines: BufReader::new(process.stdout.take().unwrap()).lines(), process };
        assert!(counter.counts().any(|count| count == 20));
        counter
    }

    fn counts(&mut self) -> impl Iterator<Item = u64> {
        self.lines.by_ref().filter_map(|line| line.unwrap().split_once("wrote ")?.1.parse().ok())
    }

    /// In the other process, counts until it is fenced, and gives true.
    fn run() -> bool {
        let Ok(orders) = std::env::var(WRITER) else { return false };
        let (volume, table) = orders.split_at(36);
        let store = CephStore::open(&toml::from_str(table).unwrap(), Path::new(".")).unwrap();
        let disk = store.open_writer(volume.parse().unwrap(), 1).unwrap();
        let write = |count: u64| disk.write_at(&count.to_le_bytes(), 0).map(|()| println!("wrote {count}"));
        assert!(matches!((1..).try_for_each(write), Err(Error::Fenced)) && disk.is_fenced());
        true
    }
}

impl Drop for Counter {
    fn drop(&mut self) {
        // Both fail only if it is gone already.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn count(disk: &dyn Disk) -> u64 {
    u64::from_le_bytes(read(disk, 0, 8).try_into().unwrap())
}

fn blank(store: &CephStore) -> Uuid {
    store.blank_volume(Uuid::new_v4(), MIB as u64).unwrap().id
}

#[test]
fn a_paused_writer_never_writes_again() {
    if Counter::run() {
        return;
    }
    let rig = Rig::new();
    let store = rig.open();
    let volume = blank(&store);
    let mut old = Counter::start(&rig, volume);
    let address = rig.record(volume)["holder"]["address"].clone();
    signal(old.process.id(), Signal::STOP);

    let disk = store.open_writer(volume, 2).unwrap();
    let taken_at = count(&*disk);
    disk.write_at(&[0; 8], 0).unwrap();
    // With the lock free again, only the fence stands in its way.
    disk.close().unwrap();
    signal(old.process.id(), Signal::CONT);
    assert!(old.counts().all(|acknowledged| acknowledged <= taken_at));
    assert_eq!(old.process.wait().unwrap(), ExitStatus::default());
    assert_eq!(count(&*store.open_reader(volume).unwrap()), 0);

    let blocklist = tool("ceph", &["osd", "blocklist", "ls"]);
    let until = blocklist.lines().find_map(|line| line.strip_prefix(address.as_str().unwrap())).unwrap();
    let this_year = 1970 + std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() / (365 * 24 * 3600);
    assert!(until.trim()[..4].parse::<u64>().unwrap() >= this_year + 9, "it expires at{until}");
}

#[test]
#[ignore = "waits half a minute for Ceph to miss the writer"]
fn a_snapshot_of_a_paused_writers_volume_stays_as_it_was_when_the_writer_goes_on() {
    if Counter::run() {
        return;
    }
    let rig = Rig::new();
    let store = rig.open();
    let volume = blank(&store);
    let mut writer = Counter::start(&rig, volume);
    signal(writer.process.id(), Signal::STOP);
    let snapshot = store.snapshot_volume(Uuid::new_v4(), volume).unwrap().id;
    let taken_at = count(&*store.open_reader(snapshot).unwrap());
    signal(writer.process.id(), Signal::CONT);
    assert!(writer.counts().any(|count| count > taken_at + 20));
    assert_eq!(count(&*rig.open().open_reader(snapshot).unwrap()), taken_at);
}

#[test]
fn a_killed_writer_loses_no_write_that_returned_though_the_pool_asks_for_a_cache() {
    if Counter::run() {
        return;
    }
    let rig = Rig::new();
    tool("rbd", &["config", "pool", "set", "rbd", "rbd_cache_writethrough_until_flush", "false"]);
    tool("rbd", &["config", "pool", "set", "rbd", "rbd_cache_policy", "writeback"]);
    tool("rbd", &["config", "pool", "set", "rbd", "rbd_cache", "true"]);
    tool("rbd", &["config", "pool", "set", "rbd", "rbd_persistent_cache_mode", "ssd"]);
    let store = rig.open();
    let volume = store.clone_volume(Uuid::new_v4(), rig.image(&store, &pattern(MIB)), None).unwrap().id;
    let mut old = Counter::start(&rig, volume);
    old.process.kill().unwrap();
    let acknowledged = old.counts().last().unwrap_or(20);
    assert!((acknowledged..=acknowledged + 1).contains(&count(&*store.open_writer(volume, 1).unwrap())));

    // The persistent cache needs a plugin that not every build has, so ask what each image would use.
    let pool = format!("rbd/{}", rig.config.namespace.as_ref().unwrap());
    let is_disabled = |image: &str| {
        let settings = tool("rbd", &["config", "image", "list", &format!("{pool}/{image}")]);
        settings.lines().any(|line| line.split_whitespace().take(2).eq(["rbd_persistent_cache_mode", "disabled"]))
    };
    assert_eq!(Vec::from_iter(tool("rbd", &["ls", &pool]).lines().map(is_disabled)), [true, true]);
}

/// The crash that a second one allows is too rare to test for. The other process has just one connection.
#[test]
fn a_connection_has_one_callback_thread_though_the_configuration_asks_for_more() {
    if Counter::run() {
        return;
    }
    let mut rig = Rig::new();
    let (usual, conf) = (&rig.config.conf, rig.scratch().join("threads.conf"));
    let text = fs::read_to_string(usual).unwrap() + "librados_thread_count = 3\nrbd_op_threads = 4\n";
    fs::write(&conf, text).unwrap();
    rig.table = rig.table.replace(usual.to_str().unwrap(), conf.to_str().unwrap());
    let writer = Counter::start(&rig, blank(&rig.open()));
    let threads = fs::read_dir(format!("/proc/{}/task", writer.process.id())).unwrap();
    let names = threads.filter_map(|thread| fs::read_to_string(thread.unwrap().path().join("comm")).ok());
    assert_eq!(names.filter(|name| name == "io_context_pool\n").count(), 1);
}

#[test]
fn a_fenced_provisioner_learns_it_unasked_and_keeps_its_other_disks() {
    let rig = Rig::new();
    let (old, new) = (rig.open(), rig.open());
    let image = rig.image(&old, &pattern(MIB));
    let [taken, kept] = [(); 2].map(|()| old.clone_volume(Uuid::new_v4(), image, None).unwrap().id);
    let [lost, other] = [taken, kept].map(|id| old.open_writer(id, 5).unwrap());
    let reader = old.open_reader(image).unwrap();
    read(&*lost, 0, 8);

    assert!(matches!(new.open_writer(taken, 4), Err(Error::Fenced)));
    lost.write_at(b"old", 0).unwrap();
    let won = new.open_writer(taken, 6).unwrap();
    other.write_at(b"kept", 0).unwrap();
    eventually("it knows", || lost.is_fenced());
    assert!(matches!(lost.read_at(&mut [0], 8192), Err(Error::Fenced)) && lost.backing(8192, 1).is_none());
    assert!(matches!(lost.flush(), Err(Error::Fenced)));
    assert!(!other.is_fenced() && read(&*other, 0, 4) == b"kept");
    assert_eq!(read(&*reader, MIB as u64 - 9, 9), pattern(MIB)[MIB - 9..]);

    assert!(matches!(old.open_writer(taken, 5), Err(Error::Fenced)));
    won.write_at(b"new", 3).unwrap();
    assert_eq!(read(&*old.open_writer(taken, 7).unwrap(), 0, 6), b"oldnew");
    eventually("the other knows", || won.is_fenced());
}

#[test]
fn of_claimants_that_race_the_highest_epoch_wins() {
    let rig = Rig::new();
    let stores = [rig.open(), rig.open(), rig.open()];
    let volume = blank(&stores[0]);
    for round in 0..3 {
        let claim = |place: usize| {
            let epoch = 3 * round + place;
            stores[epoch % 3].open_writer(volume, epoch as u64)
        };
        let [low, middle, high] = std::thread::scope(|scope| {
            [0, 1, 2].map(|place| scope.spawn(move || claim(place))).map(|it| it.join().unwrap())
        });
        let winner = high.unwrap();
        for loser in [low, middle] {
            assert!(matches!(loser.and_then(|disk| disk.write_at(b"lost", 0)), Err(Error::Fenced)));
        }
        winner.write_at(b"won", 0).unwrap();
    }
}

#[test]
fn a_writer_that_closed_is_not_blocklisted_and_one_whose_volume_is_deleted_is_fenced() {
    let rig = Rig::new();
    let (first, second) = (rig.open(), rig.open());
    let volume = blank(&first);
    let disk = first.open_writer(volume, 1).unwrap();
    let address = rig.record(volume)["holder"]["address"].clone();
    disk.close().unwrap();
    let disk = second.open_writer(volume, 2).unwrap();
    assert!(!tool("ceph", &["osd", "blocklist", "ls"]).contains(address.as_str().unwrap()));
    first.delete(volume).unwrap();
    eventually("it knows", || disk.is_fenced());
}
