use crate::*;

#[track_caller]
fn assert_refused(upload: &[u8], max_size: u64, cause: &str) {
    let message = import(upload, max_size, &Steps::default()).map(|_| "it was imported").expect_err(cause);
    assert!(message.contains(cause), "{message:?} should say {cause:?}");
}

fn patched(mut image: Vec<u8>, offset: usize, bytes: &[u8]) -> Vec<u8> {
    image[offset..][..bytes.len()].copy_from_slice(bytes);
    image
}

#[test]
fn an_image_that_needs_another_file_is_refused() {
    let child =
        |format| format!("qemu-img convert -O {format} raw base; qemu-img create -f {format} -F {format} -b base out");
    let split = "qemu-img convert -O vmdk -o subformat=twoGbMaxExtentSparse raw d.vmdk";
    for (upload, cause) in [
        (made_by(&child("qcow2")), "backing file"),
        (made_by(&format!("{}; xz out; mv out.xz out", child("qcow2"))), "backing file"),
        (converted("qcow2 -o data_file=data"), "data file"),
        (made_by(&child("vmdk")), "parent"),
        (converted("vmdk -o subformat=monolithicFlat"), "extent files"),
        (made_by(&format!("{split}; mv d.vmdk out")), "extent files"),
        (made_by(&format!("{split}; mv d-s001.vmdk out")), "extent files"),
        (patched(converted("vmdk"), 12, &[0; 8]), "names extent files"),
        // qemu-img makes no differencing disks of these kinds, so their flags are set here.
        (patched(converted("vhdx"), (3 << 20) + (64 << 10) + 4, &[2]), "parent"),
        (patched(converted("vpc"), 63, &[4]), "parent"),
        (patched(converted("vdi"), 76, &[4]), "parent"),
        (patched(converted("qcow2"), 35, &[2]), "encrypted"),
    ] {
        assert_refused(&upload, ROOMY, cause);
    }
}

#[test]
fn a_file_that_was_cut_short_is_refused() {
    let containers = ["qcow2", "qcow2 -c", "vmdk", "vmdk -o subformat=streamOptimized", "vhdx", "vpc", "vdi"];
    let compressed = ["gzip", "xz -0", "zstd", "bzip2"].map(|program| made_by(&format!("{program} <raw >out")));
    for whole in containers.map(converted).iter().chain(&compressed) {
        for length in [100, whole.len() / 2] {
            assert_refused(&whole[..length], ROOMY, "cut short");
        }
        // The end of a last block may lie beyond the disk's, and is then not missed.
        let nearly = import(&whole[..whole.len() - 70_000], ROOMY, &Steps::default());
        assert!(nearly.map_or_else(|refusal| refusal.contains("cut short"), |raw| raw == disk()));
    }
    let vmdk = converted("vmdk");
    assert_refused(&vmdk[..vmdk.len() - 512], ROOMY, "cut short");
}

#[test]
fn what_would_never_boot_is_refused_with_the_cure() {
    for (upload, cure) in [
        (vec![], "empty"),
        (made_by("gzip </dev/null >out"), "empty"),
        (made_by("tar cf out raw"), "tar xf"),
        (made_by("tar czf out raw"), "tar xf"),
        (made_by("gzip <raw | xz >out"), "decompress it once"),
        (converted("qed"), "qemu-img convert"),
        (converted("parallels"), "qemu-img convert"),
        (b"PK\x03\x04\x14\0".into(), "extract"),
        (b"\n<!DOCTYPE html><title>404 Not Found</title>".into(), "web page"),
        (br#"{"error": "expired"}"#.into(), "needs a login"),
        (b"version https://git-lfs.github.com/spec/v1\n".into(), "git lfs pull"),
    ] {
        assert_refused(&upload, ROOMY, cure);
    }
}

#[test]
fn a_disk_larger_than_the_room_is_refused_however_small_its_file() {
    for upload in [disk(), converted("qcow2"), converted("vmdk"), made_by("zstd <raw >out")] {
        assert_refused(&upload, (4 << 20) - 1, "there is room for");
    }
    assert_refused(&made_by("qemu-img create -f qcow2 out 100T"), ROOMY, "there is room for");

    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("upload"), made_by("yes | head -c 50000000 | zstd >out")).unwrap();
    to_raw(&folder.path().join("upload"), 1 << 20, &Steps::default()).unwrap_err();
    assert!(folder.path().join("unpacked").metadata().unwrap().len() < 2 << 20);
}
