//! A file system that really fills up: a small tmpfs, in a mount namespace of the test's own.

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

fn fill(mount_point: &Path) {
    const SIZE: usize = 1 << 20;
    rustix::mount::mount("tmpfs", mount_point, "tmpfs", rustix::mount::MountFlags::empty(), c"size=2m").unwrap();
    let (root, ballast) = (mount_point.join("store"), mount_point.join("ballast"));
    let store = LocalStore::open(&root).unwrap();
    let mut expected = pattern(SIZE);
    populate(&store, &expected);
    fs::write(&ballast, vec![1; SIZE / 2]).unwrap();

    assert!(matches!(import(&store, OTHER, &expected[..], SIZE as u64), Err(Error::Full)));
    let qcow2 = crate::import::to_qcow2(&expected, &["-c"]);
    assert!(matches!(import(&store, OTHER, &qcow2[..], qcow2.len() as u64), Err(Error::Full)));

    let volume = store.open_writer(VOLUME, 0).unwrap();
    let error = (100..SIZE)
        .step_by(4096)
        .find_map(|offset| volume.write_at(&[0; 512], offset as u64).map(|()| expected[offset..][..512].fill(0)).err());
    assert_eq!(io::Error::from(error.unwrap()).kind(), io::ErrorKind::StorageFull);
    volume.flush().unwrap();
    assert!(matches!(store.snapshot_volume(SNAPSHOT, VOLUME), Err(Error::Full)));
    assert!(matches!(store.clone_volume(OTHER, IMAGE, None), Err(Error::Full)));
    assert_eq!((files(&root, "staging").len(), files(&root, "layers").len(), store.list().unwrap().len()), (0, 2, 2));
    drop((volume, store));

    let store = LocalStore::open(&root).unwrap();
    assert!(read(&store.open_writer(VOLUME, 0).unwrap(), 0, SIZE) == expected);
    store.delete(IMAGE).unwrap();
    fs::remove_file(ballast).unwrap();
    store.snapshot_volume(SNAPSHOT, VOLUME).unwrap();
    assert!(read_image(&store, SNAPSHOT) == expected);
}
