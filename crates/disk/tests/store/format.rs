//! Stores of each format, spelled out byte by byte. Never change what these tests write: users have such stores.

use std::fs;

use rackshare_disk::{Error, LocalStore, Store};
use uuid::Uuid;

use crate::support::*;

#[test]
fn format_1_still_opens() {
    let directory = tempfile::tempdir().unwrap();
    let write = |name: &str, parts: &[&[u8]]| {
        let path = directory.path().join(name.replace('#', "00000000-0000-0000-0000-0000000000"));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, parts.concat()).unwrap();
    };
    let json = |name, text: &str| write(name, &[text.replace('#', "00000000-0000-0000-0000-0000000000").as_bytes()]);
    json("store.json", r##"{"format":1,"id":"#ff"}"##);
    json("disks/#01", r##"{"kind":"image","source":null,"layers":[{"id":"#a0","size":8704}]}"##);
    json(
        "disks/#03",
        r##"{"kind":"image","source":"#02","layers":[{"id":"#a0","size":8704},{"id":"#b0","size":40448}]}"##,
    );
    json(
        "disks/#02",
        r##"{"kind":"volume","source":"#01",
            "layers":[{"id":"#a0","size":8704},{"id":"#b0","size":40448},{"id":"#c0","size":40448}]}"##,
    );
    write("layers/#a0", &[&[b'a'; 8704], &[0; 3584]]);
    write("layers/#b0", &[&[b'b'; 40_960], &[0b0000_0010, 0b0000_0010], &[0; 4094]]);
    write("layers/#c0", &[&[b'c'; 40_960], &[0b0001_0001], &[0; 4095]]);

    let store = LocalStore::open(&directory).unwrap();
    assert_eq!(store.id(), Uuid::from_u128(0xff));
    assert_eq!(content(&store, IMAGE), [b'a'; 8704]);
    let mut expected = [&[b'a'; 4096][..], &[b'b'; 4096], &[b'a'; 512], &[0; 28_160], &[b'b'; 3584]].concat();
    assert!(content(&store, SNAPSHOT) == expected);
    expected[..4096].fill(b'c');
    expected[16_384..20_480].fill(b'c');
    assert!(read(&*store.open_writer(VOLUME, 0).unwrap(), 0, 40_448) == expected);

    let format = || fs::read_to_string(directory.path().join("store.json")).unwrap()[..11].to_owned();
    assert_eq!(format(), r#"{"format":1"#);
    store.delete(SNAPSHOT).unwrap();
    store.snapshot_volume(OTHER, VOLUME).unwrap();
    settle(&store);
    drop(store);
    let store = LocalStore::open(&directory).unwrap();
    assert_eq!((format(), store.id(), layers(&directory)), (r#"{"format":2"#.into(), Uuid::from_u128(0xff), 3));
    assert!(content(&store, VOLUME) == expected && content(&store, OTHER) == expected);
}

#[test]
fn format_2_still_opens() {
    let directory = tempfile::tempdir().unwrap();
    let name = |text: &str| text.replace('#', "00000000-0000-0000-0000-0000000000");
    let write = |path: &str, parts: &[&[u8]]| {
        let path = directory.path().join(name(path));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, parts.concat()).unwrap();
    };
    let record = r##"{"kind":"volume","source":null,"rollbacks":["#07"],
        "layers":[{"id":"#a0","size":512},{"id":"#b0","size":12288}]}"##;
    write("store.json", &[name(r##"{"format":2,"id":"#ff"}"##).as_bytes()]);
    write("disks/#02", &[name(record).as_bytes()]);
    write("layers/#a0", &[&[0; 4096]]);
    write("layers/#b0", &[&[b'b'; 12_288], &[0b001], &[0; 4095]]);
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    write(&format!("layers/#b0.{}", boot.trim()), &[&[0b010], &[0; 4095]]);
    write("layers/#b0.#ee", &[&[0b100], &[0; 4095]]);

    let store = LocalStore::open(&directory).unwrap();
    store.roll_back(VOLUME, IMAGE, Uuid::from_u128(7)).unwrap();
    assert!(content(&store, VOLUME) == [&[b'b'; 8192][..], &[0; 4096]].concat());
    assert_eq!(files(&directory, "layers").len(), 2);
}

#[test]
fn marks_of_writers_are_still_understood() {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    let (boot, earlier) = (boot.trim(), &*OTHER.to_string());
    for (boot, content, is_lost) in [(boot, "", false), (boot, "\0", true), (earlier, "", true)] {
        let (directory, store) = store_with(&pattern(512));
        drop(store);
        fs::write(directory.path().join(format!("disks/{VOLUME}.17.{boot}")), content).unwrap();
        for _ in 0..2 {
            let store = LocalStore::open(&directory).unwrap();
            assert_eq!(matches!(store.open_writer(VOLUME, 17), Err(Error::WritesLost)), is_lost);
            store.snapshot_volume(Uuid::new_v4(), VOLUME).unwrap();
        }
        LocalStore::open(&directory).unwrap().open_writer(VOLUME, 18).unwrap().close().unwrap();
        assert!(files(&directory, "disks").iter().all(|file| file.extension().is_none()));
    }
}

#[test]
fn a_later_format_is_left_untouched() {
    let (directory, store) = store_with(&pattern(512));
    drop(store);
    fs::write(directory.path().join("store.json"), format!(r#"{{"format":3,"id":"{OTHER}","more":1}}"#)).unwrap();
    fs::write(directory.path().join("staging/theirs"), "").unwrap();
    assert!(matches!(LocalStore::open(&directory), Err(Error::UnknownFormat(3))));
    assert_eq!(files(&directory, "staging").len(), 1);
}
