//! Images and volumes.

use crate::common::Site;
use crate::names;
use std::os::unix::fs::MetadataExt;

#[test]
fn an_image_comes_back_as_it_went_in_and_sparse() {
    let site = Site::empty();
    let physics = site.project("physics");
    let mut disk = vec![0; 8 << 20];
    disk[3 << 20..][..5].copy_from_slice(b"hello");
    physics.write("disk.img", &disk);
    assert_eq!(physics.json("image import base disk.img --user debian")["user"], "debian");
    assert_eq!(physics.json("volume create work --image base --size 16M")["size"], 16 << 20);
    assert_eq!(physics.json("volume snapshot work copy")["state"], "ready");
    assert_eq!(physics.json("image update copy --user root")["user"], "root");

    physics.ok("image export copy out.img");
    disk.resize(16 << 20, 0);
    assert!(std::fs::read(physics.home.join("out.img")).unwrap() == disk);
    assert!(physics.home.join("out.img").metadata().unwrap().blocks() * 512 < 1 << 20);

    assert!(physics.ok("volume export work").starts_with("iscsi://"));
    assert_eq!(physics.json("volume release work")["in_use"], false);
    physics.ok("image delete copy");
    assert_eq!(names(&physics.json("image list")), ["base"]);
    site.assert_sound();
}

#[test]
fn a_failed_transfer_leaves_nothing_and_harms_nothing() {
    let site = Site::empty();
    let physics = site.project("physics");
    physics.write("empty.img", "");
    physics.write("broken.qcow2", b"QFI\xfb".repeat(1000));
    physics.refused("image import a missing.img", "missing.img");
    physics.refused("image import a empty.img", "empty");
    physics.refused("image import a data", "folder");
    physics.refused("image import a broken.qcow2", "qcow2");
    assert!(names(&physics.json("image list")).is_empty());

    let folder = physics.home.join("out");
    std::fs::create_dir(&folder).unwrap();
    physics.write("out/kept.img", "kept");
    physics.refused("image export none out/kept.img", "none");
    physics.refused("image export none out", "not a plain file");
    assert_eq!(folder.read_dir().unwrap().count(), 1);
    assert_eq!(std::fs::read(folder.join("kept.img")).unwrap(), b"kept");
}
