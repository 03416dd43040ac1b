//! A file system that really fills up: a small tmpfs, in a mount namespace of the test's own.

use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::{fs, io};

use rackshare_disk::{Error, LocalStore, Store};

use crate::support::*;

const MOUNT_POINT: &str = "RACKSHARE_TEST_MOUNT_POINT";

#[test]
fn a_full_disk_refuses_clearly_and_corrupts_nothing() {
    if let Ok(mount_point) = std::env::var(MOUNT_POINT) {
        return fill(Path::new(&mount_point));
    }
    let directory = tempfile::tempdir().unwrap();
    let output = Command::new("unshare")
        .args(["--mount", "--map-root-user"])
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", "full::a_full_disk_refuses_clearly_and_corrupts_nothing"])
        .env(MOUNT_POINT, directory.path())
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "this needs user namespaces: {output:?}");
}

/// Unlike tmpfs, ext4 needs blocks for names.
#[test]
#[ignore = "needs root and a loop device"]
fn volumes_open_and_close_on_a_full_ext4() {
    const NAME: &str = "full::volumes_open_and_close_on_a_full_ext4";
    let Ok(mount_point) = std::env::var(MOUNT_POINT) else {
        let directory = tempfile::tempdir().unwrap();
        let script = r#"mkfs.ext4 -q -b 4096 -m 0 "$1/fs" 16M && mount -o loop "$1/fs" "$1" && exec "$0" --ignored --exact "$2""#;
        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-c", script]).arg(std::env::current_exe().unwrap()).arg(directory.path());
        let output = command.arg(NAME).env(MOUNT_POINT, directory.path()).output().unwrap();
        return assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
    };
    let mount_point = Path::new(&mount_point);
    let store = LocalStore::open(mount_point.join("store")).unwrap();
    populate(&store, mount_point, &pattern(4096));
    store.open_writer(VOLUME, 0).unwrap().close().unwrap();
    let volumes = Vec::from_iter((0..60).map(|_| store.clone_volume(uuid::Uuid::new_v4(), IMAGE, None).unwrap().id));
    let mut ballast = fs::File::create(mount_point.join("ballast")).unwrap();
    let writers = Vec::from_iter(volumes.into_iter().map(|volume| {
        while ballast.write_all(&[1; 4096]).is_ok() {}
        store.open_writer(volume, 1).unwrap()
    }));
    for writer in writers {
        assert!(read_all(&*writer) == pattern(4096));
        writer.close().unwrap();
    }
}

fn fill(mount_point: &Path) {
    const SIZE: usize = 1 << 20;
    rustix::mount::mount("tmpfs", mount_point, "tmpfs", rustix::mount::MountFlags::empty(), c"size=2m").unwrap();
    let (root, ballast) = (mount_point.join("store"), mount_point.join("ballast"));
    let store = LocalStore::open(&root).unwrap();
    let mut expected = pattern(SIZE);
    populate(&store, mount_point, &expected);
    fs::write(&ballast, vec![1; SIZE / 2]).unwrap();

    let volume = store.open_writer(VOLUME, 0).unwrap();
    let error = (100..SIZE)
        .step_by(4096)
        .find_map(|offset| volume.write_at(&[0; 512], offset as u64).map(|()| expected[offset..][..512].fill(0)).err());
    assert_eq!(io::Error::from(error.unwrap()).kind(), io::ErrorKind::StorageFull);
    volume.flush().unwrap();
    assert!(matches!(store.snapshot_volume(SNAPSHOT, VOLUME), Err(Error::Full)));
    assert!(matches!(store.clone_volume(OTHER, IMAGE, None), Err(Error::Full)));
    assert_eq!((files(&root, "staging").len(), layers(&root), store.list().unwrap().len()), (0, 2, 2));
    assert!(matches!(store.resize_volume(VOLUME, 2 << 20), Err(Error::Full)));
    drop((volume, store));

    let store = LocalStore::open(&root).unwrap();
    let volume = store.open_writer(VOLUME, 0).unwrap();
    assert!(read_all(&*volume) == expected);
    // Discarding makes room.
    volume.zero(0, 64 << 10).unwrap();
    expected[..64 << 10].fill(0);
    store.clone_volume(OTHER, IMAGE, None).unwrap();
    let other = store.open_writer(OTHER, 0).unwrap();
    assert!(matches!(other.write_at(&expected, 0), Err(Error::Full)));
    assert!(read_all(&*other) == pattern(SIZE));
    _ = fs::write(mount_point.join("the rest"), vec![1; SIZE]);
    assert_eq!(store.space().unwrap().free, 0);
    other.close().unwrap();
    for epoch in [0, 1] {
        store.open_writer(OTHER, epoch).unwrap().close().unwrap();
    }
    // So does deleting.
    store.delete(OTHER).unwrap();
    store.delete(IMAGE).unwrap();
    volume.write_at(b"again", 0).unwrap();
    expected[..5].copy_from_slice(b"again");
    fs::remove_file(ballast).unwrap();
    store.snapshot_volume(SNAPSHOT, VOLUME).unwrap();
    assert!(content(&store, SNAPSHOT) == expected);
}
