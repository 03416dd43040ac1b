//! A store of format 1, spelled out byte by byte. Never change what this test writes: users have such stores.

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
    assert_eq!(read_image(&store, IMAGE), [b'a'; 8704]);
    let mut expected = [&[b'a'; 4096][..], &[b'b'; 4096], &[b'a'; 512], &[0; 28_160], &[b'b'; 3584]].concat();
    assert!(read_image(&store, SNAPSHOT) == expected);
    expected[..4096].fill(b'c');
    expected[16_384..20_480].fill(b'c');
    assert!(read(&store.open_writer(VOLUME, 0).unwrap(), 0, 40_448) == expected);
}

#[test]
fn a_later_format_is_left_untouched() {
    let (directory, store) = store_with(&pattern(512));
    drop(store);
    fs::write(directory.path().join("store.json"), format!(r#"{{"format":2,"id":"{OTHER}","more":1}}"#)).unwrap();
    fs::write(directory.path().join("staging/theirs"), "").unwrap();
    assert!(matches!(LocalStore::open(&directory), Err(Error::UnknownFormat(2))));
    assert_eq!(files(&directory, "staging").len(), 1);
}
