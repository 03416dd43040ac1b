use crate::making::noise;
use crate::{Shop, found, job, plan, reasons, scanner};
use rackshare_findings::{Check, Document, Observed, Plan};
use rackshare_scan::{Job, Reuse};
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;

const LARGE: usize = 8 << 20;
const MARK: &[u8] = b"the middle of a large library";

fn with_library() -> Shop {
    let shop = Shop::debian();
    shop.write("new/usr/lib/large.so", [&noise(LARGE / 2, 1), MARK, &noise(LARGE / 2, 2)].concat());
    shop.dpkg("deb large 1");
    shop
}

impl Shop {
    fn again(&self, plan: &Plan, baseline: &[u8], changed: &[Range<u64>]) -> Observed {
        self.scan_disk(&Job { reuse: Some(Reuse { baseline, changed }), ..job(plan) }).observed
    }

    /// Changes one byte of the library beneath its file system, so that no time or size tells of it.
    fn patch(&self) -> Range<u64> {
        let found = self.run(&format!("grep -obaFm1 '{}' disk", str::from_utf8(MARK).unwrap()));
        let at = found.split(':').next().unwrap().parse().unwrap();
        File::options().write(true).open(self.path("disk")).unwrap().write_all_at(b"T", at).unwrap();
        at..at + 1
    }
}

#[test]
fn only_files_whose_blocks_changed_are_read_again() {
    let (shop, plan) = (with_library(), Plan::default());
    shop.write("tree/tmp/signature", rackshare_checks::test_signature());
    for kind in ["ext4", "xfs", "btrfs"] {
        let first = shop.format(kind).scan_disk(&job(&plan));
        let (baseline, size) = (first.baseline.unwrap(), LARGE as u64);
        assert!((size..size * 3 / 2).contains(&first.observed.read_bytes), "{kind}: {:?}", first.observed);

        let second = shop.again(&plan, &baseline, &[]);
        assert!(second.read_bytes < size / 4, "{kind}: {second:?}");
        assert_eq!(Observed { read_bytes: first.observed.read_bytes, ..second }, first.observed);

        let third = shop.again(&plan, &baseline, &[shop.patch()]);
        // Btrfs may notice it first, by its own checksums.
        let is_modified = found(&third, Check::Integrity) == ["file-modified /usr/lib/large.so"];
        assert!(is_modified || kind == "btrfs" && reasons(&third).contains("large.so"), "{kind}: {third:?}");
    }
}

#[test]
fn a_file_that_points_to_other_unchanged_blocks_is_read_again() {
    let (shop, plan) = (Shop::debian(), Plan::default());
    let baseline = shop.write("tree/evil", "the other tool\n").format("ext4").scan_disk(&job(&plan)).baseline.unwrap();
    let before = fs::read(shop.path("disk")).unwrap();
    shop.run("debugfs -w -R 'copy_inode /evil /usr/bin/tool' disk");
    let after = fs::read(shop.path("disk")).unwrap();
    let sectors = (0..).step_by(512).zip(before.chunks(512).zip(after.chunks(512)));
    let changed: Vec<_> = sectors.filter(|(_, (a, b))| a != b).map(|(at, _)| at..at + 512).collect();
    assert_eq!(found(&shop.again(&plan, &baseline, &changed), Check::Integrity), ["file-modified /usr/bin/tool"]);
}

#[test]
fn other_rules_or_checks_see_every_file() {
    let shop = with_library();
    let text = r#"rule middle { strings: $a = "middle of a large" condition: $a }"#.into();
    let stricter = Plan { yara: vec![Document { name: "ours.yar".into(), text }], ..Plan::default() };
    shop.format("ext4");
    for earlier in [Plan::default(), Plan { yara: stricter.yara.clone(), ..plan(&[Check::Integrity]) }] {
        assert_ne!(scanner().edition(&earlier), scanner().edition(&stricter));
        let baseline = shop.scan_disk(&job(&earlier)).baseline.unwrap();
        assert_eq!(found(&shop.again(&stricter, &baseline, &[]), Check::Malware), ["yara:middle /usr/lib/large.so"]);
    }
}

#[test]
fn a_baseline_that_does_not_open_is_a_gap_only_where_it_is_needed() {
    let (shop, plan) = (Shop::debian(), Plan::default());
    let baseline = shop.format("ext4").baseline();
    let later = [b"rackshare baseline\n\x63", &baseline[20..]].concat();
    for (bad, cause) in [(&baseline[..baseline.len() - 9], "damaged"), (&later, "format 99"), (b"", "no baseline")] {
        assert_eq!(reasons(&shop.again(&plan, bad, &[])), "");
        let observed = shop.since(bad).observed;
        assert!(reasons(&observed).contains(cause), "{observed:?}");
        assert_eq!(observed.not_scanned[0].check, Some(Check::Changes));
    }
}

#[test]
fn a_baseline_holds_no_password_hash() {
    let shop = Shop::debian();
    let baseline = shop.write("tree/etc/shadow", "root:$6$SaltSalt$HashHashHash:1:0:99999:7:::\n").baseline();
    let text = String::from_utf8_lossy(&baseline);
    assert!(text.contains("shadow") && !text.contains("SaltSalt") && !text.contains("HashHash"));
}
