//! Files and addresses that arrive in one go.

use crate::web::{Habits, Web};
use crate::*;

#[test]
fn a_compressed_image_is_verified_converted_and_its_digest_shown() {
    let site = Site::empty();
    let (user, disk) = (site.project("physics"), content(1, 1 << 20));
    user.write("disk.raw", &disk);
    shell(&user, "qemu-img convert -O vmdk -o subformat=streamOptimized disk.raw disk; xz -0 disk");
    let [sha256, sha512] = ["256", "512"].map(|bits| shell(&user, &format!("sha{bits}sum disk.xz | cut -d' ' -f1")));

    user.refused(&format!("image import a disk.raw --checksum sha256:{sha256}"), &crate::sha256(&disk));
    user.refused(&format!("image import a disk.raw --checksum sha512:{sha512}"), "checksum is sha512:");
    assert_eq!(user.run("image import a disk.xz --checksum md5:00").status.code(), Some(2));
    assert_eq!(count(&user, "image"), 0);
    await_no_uploads(&site);

    user.ok(&format!("image import a disk.xz --checksum sha256:{}", sha256.to_uppercase()));
    assert_eq!(user.json(&format!("image import b disk.xz --checksum sha512:{sha512}"))["sha256"], *sha256);
    assert!(user.ok("image show a").contains(&sha256));
    assert!(exported(&user, "a") == disk);
    user.refused("image import a disk.raw", "exists already");
    user.ok("image delete a");
    user.ok("image delete b");
    await_no_uploads(&site);
    site.assert_sound();
}

#[test]
fn an_address_is_fetched_through_redirects_and_without_a_length() {
    let site = Site::empty();
    let (user, disk) = (site.project("physics"), content(1, 1 << 20));
    for chunked in [false, true] {
        let web = Web::serve(Habits { file: disk.clone(), chunked, ..Habits::default() });
        assert_eq!(user.json(&format!("image import {chunked} {}/latest", web.url))["sha256"], sha256(&disk));
        assert!(exported(&user, &chunked.to_string()) == disk);
    }

    let web = Web::serve(Habits { file: b"<html>Please log in</html>".into(), ..Habits::default() });
    user.refused(&format!("image import a {}/file", web.url), "web page");
    assert!(!user.refused(&format!("image import a {}/typo?key=secret", web.url), "404").contains("secret"));
    user.refused(&format!("image import a {}/file", web.url.replace("http", "ftp")), "https://");
    assert_eq!(count(&user, "image"), 2);
    site.assert_sound();
}

#[test]
fn a_project_has_a_limited_number_of_unfinished_uploads() {
    let site = Site::empty();
    let (user, other) = (site.project("physics"), site.project("biology"));
    let begin = |user, n| http(user, "POST /v1/uploads", "*/*", format!(r#"{{"name": "u{n}"}}"#).as_bytes()).0;
    assert!((0..16).all(|n| begin(&user, n) == 200));
    user.write("disk.raw", content(1, 4096));
    user.refused("image import more disk.raw", "16 unfinished uploads");
    assert_eq!(begin(&other, 0), 200);
    user.ok("image import u3 disk.raw");
    user.ok("image import more disk.raw");
    site.assert_sound();
}

#[test]
fn a_small_file_cannot_bring_a_disk_larger_than_the_quota() {
    let site = Site::empty();
    let user = site.project("physics");
    site.ok("policy set max_storage_gb=1 --project physics");
    shell(&user, "qemu-img create -f qcow2 large 1025M; qemu-img create -f qcow2 fitting 600M");
    user.refused("image import a large", "1073741824 bytes that there is room for");

    // Both fit when they begin.
    let file = std::fs::read(user.home.join("fitting")).unwrap();
    let web = Web::serve(Habits { file, stops_at: Some(5000), ..Habits::default() });
    let mut slow = crate::resume::begun(&user, "slow", &web, 5000);
    user.ok("image import quick fitting");
    web.go_on();
    assert!(slow.outcome(60).unwrap_err().contains("max_storage_gb"));
    assert_eq!(count(&user, "image"), 1);
    site.assert_sound();
}
