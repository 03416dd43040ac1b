use crate::*;
use rackshare_api::content::{IMAGE_SIZE, SPARSE};
use std::os::unix::fs::{FileExt, MetadataExt};

#[test]
fn unused_space_is_neither_sent_nor_written() {
    const SIZE: u64 = 1 << 40;
    let site = Site::empty();
    let (user, disk) = (site.project("physics"), [content(1, 8192), vec![0; 1 << 20], content(2, 512)].concat());
    user.write("disk.raw", &disk);
    user.ok("image import small disk.raw");
    user.ok("volume create work --image small --size 1T");
    user.ok("volume snapshot work huge");

    let (_, headers, frames) = http(&user, "GET /v1/images/huge/content", SPARSE, b"");
    assert_eq!((headers[IMAGE_SIZE].to_str().unwrap(), frames.len() < 20_000), (&*SIZE.to_string(), true));
    user.ok("image export huge huge.raw");
    let (file, mut start) = (std::fs::File::open(user.home.join("huge.raw")).unwrap(), vec![1; disk.len()]);
    file.read_exact_at(&mut start, 0).unwrap();
    assert!(start == disk && file.metadata().unwrap().len() == SIZE && file.metadata().unwrap().blocks() < 100);

    let (_, headers, plain) = http(&user, "GET /v1/images/small/content", "*/*", b"");
    assert!(plain == disk && headers["content-length"] == disk.len().to_string());
    site.assert_sound();
}
