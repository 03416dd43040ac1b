use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::process::{Command, Stdio};

use rackshare_disk::{Error, LocalStore, Store};
use uuid::Uuid;

use crate::support::*;

#[test]
fn a_power_cut_keeps_what_was_flushed_and_hides_the_rest() {
    let mut expected = pattern(16_384);
    let (directory, store) = store_with(&expected);
    let volume = store.open_writer(VOLUME, 0).unwrap();
    volume.write_at(b"flushed", 100).unwrap();
    volume.flush().unwrap();
    volume.write_at(&[9; 4096], 8192).unwrap();
    drop((volume, store));
    remove_drafts(&directory);

    // The unflushed bytes are still in the file, and must not surface when part of their block is written.
    let volume = LocalStore::open(&directory).unwrap().open_writer(VOLUME, 0).unwrap();
    volume.write_at(b"after", 9000).unwrap();
    expected[100..107].copy_from_slice(b"flushed");
    expected[9000..9005].copy_from_slice(b"after");
    assert!(read_all(&*volume) == expected);
}

#[test]
fn a_map_torn_anywhere_leaves_each_block_old_or_new() {
    const SIZE: usize = 64 * 4096;
    let (directory, store) = store_with(&vec![1; SIZE]);
    let layer = File::options().read(true).write(true).open(top_layer(directory.path(), VOLUME)).unwrap();
    let volume = store.open_writer(VOLUME, 0).unwrap();
    let flush_and_copy_map = |fill: u8, remainder: usize| {
        (remainder..64).step_by(2).for_each(|block| volume.write_at(&[fill; 4096], block as u64 * 4096).unwrap());
        volume.flush().unwrap();
        let mut map = [0; 8];
        layer.read_exact_at(&mut map, SIZE as u64).unwrap();
        map
    };
    let (old, new) = (flush_and_copy_map(2, 0), flush_and_copy_map(3, 1));
    volume.close().unwrap();

    for tear in 0..=8 {
        layer.write_all_at(&[&new[..tear], &old[tear..]].concat(), SIZE as u64).unwrap();
        let bytes = read(&*store.open_writer(VOLUME, 0).unwrap(), 0, SIZE);
        for (block, bytes) in bytes.chunks(4096).enumerate() {
            let odd_fill = if block < tear * 8 { 3 } else { 1 };
            assert!(*bytes == [[2, odd_fill][block % 2]; 4096], "block {block}, torn at {tear}");
        }
    }
}

#[test]
fn opening_removes_unfinished_work_and_the_order_can_be_repeated() {
    let (directory, store) = store_with(&pattern(8192));
    store.snapshot_volume(SNAPSHOT, VOLUME).unwrap();
    drop(store);
    // As if the snapshot's record had been torn before its rename, with an import dying beside it.
    fs::remove_file(directory.path().join(format!("disks/{SNAPSHOT}"))).unwrap();
    fs::write(directory.path().join(format!("staging/{OTHER}")), br#"{"kind":"ima"#).unwrap();
    fs::write(directory.path().join(format!("layers/{OTHER}")), b"unlisted").unwrap();

    let store = LocalStore::open(&directory).unwrap();
    assert_eq!((files(&directory, "staging").len(), layers(&directory)), (0, 3));
    store.snapshot_volume(SNAPSHOT, VOLUME).unwrap();
    assert_eq!(content(&store, SNAPSHOT), pattern(8192));
}

#[test]
fn damage_is_reported_and_removes_nothing() {
    let (directory, store) = store_with(&pattern(8192));
    File::options().write(true).open(top_layer(directory.path(), VOLUME)).unwrap().set_len(8192).unwrap();
    assert!(matches!(store.open_writer(VOLUME, 0), Err(Error::Damaged(_))));
    drop(store);

    fs::write(directory.path().join(format!("disks/{VOLUME}")), br#"{"kind":"vol"#).unwrap();
    let message = LocalStore::open(&directory).err().unwrap().to_string();
    assert!(message.contains(&VOLUME.to_string()) && !message.contains('/'), "{message}");
    assert_eq!(layers(&directory), 2);
}

const WRITER_STORE: &str = "RACKSHARE_TEST_WRITER_STORE";

/// Counts up until it is killed, storing each number in a place of its own and printing it once it is acknowledged.
fn write_for_ever(directory: &str) {
    let store = LocalStore::open(directory).unwrap();
    let volume = store.open_writer(OTHER, 0).unwrap();
    for count in 1_u64.. {
        volume.write_at(&count.to_le_bytes(), count * 5000).unwrap();
        if count % 7 == 0 {
            store.snapshot_volume(Uuid::from_u64_pair(1, count), OTHER).unwrap();
        } else if count % 7 == 2 {
            volume.flush().unwrap();
        }
        println!("\nwritten {count}");
    }
}

#[test]
fn a_killed_writer_loses_nothing_that_it_acknowledged() {
    if let Ok(directory) = std::env::var(WRITER_STORE) {
        return write_for_ever(&directory);
    }
    for survivals in [1, 3, 6, 8, 20] {
        let (directory, store) = store_with(&pattern(512));
        store.clone_volume(OTHER, IMAGE, Some(1 << 30)).unwrap();
        drop(store);
        let mut writer = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", "crash::a_killed_writer_loses_nothing_that_it_acknowledged", "--nocapture"])
            .env(WRITER_STORE, directory.path())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let lines = BufReader::new(writer.stdout.take().unwrap()).lines();
        let mut counts = lines.filter_map(|line| line.unwrap().strip_prefix("written ")?.parse::<u64>().ok());
        let seen = counts.nth(survivals - 1);
        let was_locked = matches!(LocalStore::open(&directory), Err(Error::Locked));
        writer.kill().unwrap();
        writer.wait().unwrap();
        assert!(was_locked);

        let store = LocalStore::open(&directory).unwrap();
        let volume = store.open_writer(OTHER, 0).unwrap();
        for count in 1..=counts.last().or(seen).unwrap() {
            assert_eq!(read(&*volume, count * 5000, 8), count.to_le_bytes());
            if count % 7 == 0 {
                let mut bytes = [0; 5008];
                store.open_reader(Uuid::from_u64_pair(1, count)).unwrap().read_at(&mut bytes, count * 5000).unwrap();
                assert_eq!((&bytes[..8], &bytes[5000..]), (&count.to_le_bytes()[..], &[0; 8][..]));
            }
        }
    }
}
