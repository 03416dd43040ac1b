use crate::*;

#[track_caller]
fn assert_is_the_disk(what: &str, upload: &[u8]) {
    let raw = import(upload, 4 << 20, &Steps::default()).unwrap_or_else(|error| panic!("{what}: {error}"));
    assert!(raw == disk(), "{what}");
}

#[test]
fn every_format_gives_the_same_disk() {
    for options in [
        "raw",
        "qcow2",
        "qcow2 -c",
        "qcow2 -o compat=0.10",
        "qcow2 -c -o compression_type=zstd",
        "qcow2 -o extended_l2=on",
        "vmdk",
        "vmdk -o subformat=streamOptimized",
        "vhdx",
        "vhdx -o subformat=fixed,block_size=1M",
        "vpc -o force_size=on",
        "vpc -o force_size=on,subformat=fixed",
        "vdi",
        "vdi -o static=on",
    ] {
        assert_is_the_disk(options, &converted(options));
    }
}

#[test]
fn compression_goes_around_any_format_in_one_stream_or_several() {
    for (program, format) in [("gzip", "vmdk"), ("xz -0", "qcow2"), ("zstd", "vhdx"), ("bzip2", "vdi")] {
        for script in [
            format!("{program} <raw >out"),
            format!("qemu-img convert -O {format} raw inner; {program} <inner >out"),
            format!("head -c 100 raw | {program} >out; tail -c +101 raw | {program} >>out"),
        ] {
            assert_is_the_disk(&script, &made_by(&script));
        }
    }
    assert_is_the_disk("pzstd", &made_by("pzstd -q raw -o out"));
}

#[test]
fn a_raw_disk_is_padded_to_a_sector() {
    assert_eq!(import(b"tiny", ROOMY, &Steps::default()).unwrap(), [&b"tiny"[..], &[0; 508]].concat());
}

#[test]
fn each_step_reports_its_progress_to_the_end() {
    let steps = Steps::default();
    import(&made_by("qemu-img convert -O qcow2 raw inner; gzip <inner >out"), ROOMY, &steps).unwrap();
    let steps = steps.0.into_inner().unwrap();
    assert!(steps.contains(&(Step::Decompressing, 100)), "{steps:?}");
    assert_eq!(steps.last(), Some(&(Step::Converting, 100)));
}
