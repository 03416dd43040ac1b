//! The qcow2 tests need the package qemu-utils.

use std::fs;
use std::process::Command;

use crate::support::*;

pub(crate) fn to_qcow2(raw: &[u8], options: &[&str]) -> Vec<u8> {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("raw"), raw).unwrap();
    let mut command = Command::new("qemu-img");
    command.current_dir(&directory).args(["convert", "-f", "raw", "-O", "qcow2"]).args(options).args(["raw", "qcow2"]);
    assert!(command.status().expect("install qemu-utils").success());
    fs::read(directory.path().join("qcow2")).unwrap()
}

/// Mostly zeros.
fn sparse_disk() -> Vec<u8> {
    [pattern(5000), vec![0; 4 << 20], pattern(200_000), vec![0; 4 << 20]].concat()
}

fn assert_imports_as_sparse_disk(upload: &[u8]) {
    let (directory, store) = empty_store();
    let mut expected = sparse_disk();
    expected.resize(expected.len().next_multiple_of(512), 0);
    assert_eq!(import(&store, IMAGE, upload, upload.len() as u64).unwrap().size, expected.len() as u64);
    assert!(content(&store, IMAGE) == expected);
    assert!(space_used(&directory) < 1 << 20);
    assert!(files(&directory, "staging").is_empty());
}

fn assert_refused(upload: &[u8], length: u64, expected: &str) {
    let (directory, store) = empty_store();
    let message = import(&store, IMAGE, upload, length).unwrap_err().to_string();
    assert!(message.contains(expected) && !message.contains(directory.path().to_str().unwrap()), "{message}");
    assert!(["staging", "layers", "disks"].iter().all(|name| files(&directory, name).is_empty()));
}

#[test]
fn a_raw_image_is_padded_and_kept_sparse() {
    assert_imports_as_sparse_disk(&sparse_disk());
}

#[test]
fn qcow2_images_are_converted() {
    for options in [&[][..], &["-c"], &["-o", "compat=0.10"], &["-c", "-o", "compression_type=zstd"]] {
        assert_imports_as_sparse_disk(&to_qcow2(&sparse_disk(), options));
    }
}

#[test]
fn other_files_are_not_taken_for_raw_images() {
    let magics: [(&[u8], _); 5] = [
        (b"KDMV", "VMDK"),
        (b"vhdxfile", "VHDX"),
        (b"\x1f\x8b\x08", "gzip"),
        (b"\xfd7zXZ\0", "xz"),
        (b"\x28\xb5\x2f\xfd", "zstd"),
    ];
    for (magic, name) in magics {
        assert_refused(&[magic, &[0; 1024]].concat(), 1024, name);
    }
    assert_refused(b"", 0, "empty");
    assert_refused(b"", u64::MAX, "limit of 8 TiB");
    assert_refused(&pattern(3 << 19), 2 << 20, "ended before");
}

#[test]
fn unsafe_or_broken_qcow2_images_are_refused() {
    let good = to_qcow2(&sparse_disk(), &[]);
    let patched = |offset: usize, byte: u8| [&good[..offset], &[byte], &good[offset + 1..]].concat();
    for (upload, expected) in [
        (to_qcow2(&pattern(512), &["-B", "raw", "-F", "raw"]), "backing file"),
        (to_qcow2(&pattern(512), &["-o", "data_file=data"]), "another file"),
        (patched(35, 2), "encrypted"),
        (patched(24, 1), "limit of 8 TiB"),
        (patched(7, 1), "not version 2 or 3"),
        (patched(23, 60), "damaged"),
        (good[..20].into(), "damaged"),
        (good[..good.len() - 150_000].into(), "cut short"),
    ] {
        assert_refused(&upload, upload.len() as u64, expected);
    }
}
