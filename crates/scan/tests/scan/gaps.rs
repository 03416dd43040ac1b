use crate::making::noise;
use crate::{Shop, found, job, listed, plan, reasons, scanner};
use rackshare_findings::{Check, Document, Plan, Severity};
use rackshare_scan::{Error, Job, Scanner, Source};
use std::fs::File;
use std::io;

const LUKS: &str = "printf secret > key
    cryptsetup reencrypt -q --disable-locks --force-offline-reencrypt --encrypt --reduce-device-size 4M \
        --pbkdf pbkdf2 --pbkdf-force-iterations 1000 --key-file key";

#[test]
fn sc4_an_encrypted_or_unknown_file_system_is_not_scanned() {
    let shop = Shop::debian();
    shop.format("ext4").run(&format!("truncate -s +4M disk; {LUKS} disk"));
    for plan in [Plan::default(), plan(&[Check::Packages])] {
        for passphrase in [None, Some("wrong")] {
            let scanned = shop.scan_disk(&Job { passphrase, ..job(&plan) });
            assert!(reasons(&scanned.observed).contains("encrypted"), "{:?}", scanned.observed);
            assert!(scanned.baseline.is_none() && scanned.observed.inventory.packages.is_empty());
        }
        let opened = shop.scan_disk(&Job { passphrase: Some("secret"), ..job(&plan) }).observed;
        assert_eq!((listed(&opened), reasons(&opened)), (vec!["tool 1.0-1 all".into()], String::new()));
    }
    for unknown in [noise(2 << 20, 1), vec![0; 2 << 20], Vec::new()] {
        let observed = shop.write("disk", unknown).scan_disk(&job(&Plan::default())).observed;
        assert!(reasons(&observed).contains("no Linux system"), "{observed:?}");
    }
}

#[test]
fn other_volumes_are_searched_or_named_and_the_system_is_still_reported() {
    let shop = Shop::debian();
    shop.write("data/signature", rackshare_checks::test_signature()).write("unknown.fs", noise(1 << 20, 1)).run(
        r"truncate -s 60M disk; printf 'label: gpt\n1M,24M\n25M,24M\n49M,2M' | sfdisk -q disk
        mkfs ext4 root.fs tree; mkfs ext4 data.fs data; put root.fs 1; put data.fs 25; put unknown.fs 49",
    );
    let observed = shop.scan_disk(&job(&Plan::default())).observed;
    assert_eq!(listed(&observed), ["tool 1.0-1 all"]);
    let malware = found(&observed, Check::Malware);
    assert!(matches!(&malware[..], [one] if one.ends_with("partition 2]/signature")), "{malware:?}");
    assert!(matches!(&observed.not_scanned[..], [gap] if gap.reason.contains("partition 3")), "{observed:?}");
}

#[test]
fn files_in_a_damaged_directory_are_neither_missing_nor_removed() {
    let (shop, plan) = (Shop::debian(), Plan::default());
    let baseline = shop.format("ext4").scan_disk(&job(&plan)).baseline;
    shop.run("debugfs -w -R 'zap_block -f /usr/share/tool -p 255 0' disk");
    let observed = shop.scan_disk(&Job { since: baseline.as_deref(), ..job(&plan) }).observed;
    assert!(reasons(&observed).contains("/usr/share/tool was not read"), "{observed:?}");
    assert_eq!([found(&observed, Check::Integrity), found(&observed, Check::Changes)], [[""; 0]; 2]);
    assert_eq!(listed(&observed), ["tool 1.0-1 all"]);
}

#[test]
fn huge_files_are_gaps_which_an_allow_list_can_accept() {
    let shop = Shop::debian();
    shop.run("cd tree; echo x > database; truncate -s 1G database; truncate -s 1T usr/bin/tool");
    let observed = shop.format("ext4").scan_disk(&job(&Plan::default())).observed;
    assert!(reasons(&observed).contains("/database is larger than the 256 MiB that YARA reads"), "{observed:?}");
    assert!(reasons(&observed).contains("/usr/bin/tool was not read"), "{observed:?}");
    assert!(observed.read_bytes < 4 << 20);

    let text = "[[allow]]\nrule = 'file-too-large'\npath = '/database'\nreason = 'ours'\n".into();
    let plan = Plan { rules: vec![Document { name: "ours.toml".into(), text }], ..Plan::default() };
    let observed = shop.scan_disk(&job(&plan)).observed;
    assert!(observed.allowed == 1 && !reasons(&observed).contains("database"), "{observed:?}");
}

#[test]
fn large_swap_files_journals_and_intact_packaged_files_are_no_gap() {
    let shop = Shop::debian();
    shop.run(
        "cd tree; printf LPKSHHRH > system.journal; echo x > usr/lib/large; info=var/lib/dpkg/info/tool
        truncate -s 257M swap system.journal usr/lib/large; mkswap swap
        md5sum usr/lib/large >> $info.md5sums; echo /usr/lib/large >> $info.list",
    );
    assert_eq!(reasons(&shop.observe(&[Check::Malware])), "");
    shop.run("echo more >> tree/usr/lib/large");
    assert!(reasons(&shop.observe(&[Check::Malware])).contains("/usr/lib/large is larger"));
}

#[test]
fn an_initramfs_of_ordinary_size_is_read() {
    let shop = Shop::debian();
    shop.run("echo x > tree/initrd.img; truncate -s 100M tree/initrd.img");
    let observed = shop.observe(&[Check::Malware]);
    assert!(observed.not_scanned.is_empty() && observed.read_bytes > 100 << 20, "{observed:?}");
}

#[test]
fn a_folder_that_is_no_system_is_not_clean() {
    let observed = Shop::new().write("tree/rootfs/etc/os-release", "ID=debian\n").observe(&[Check::Configuration]);
    assert!(reasons(&observed).contains("not a system's root"), "{observed:?}");
}

#[test]
fn malware_alone_is_not_clean_where_packages_cannot_vouch_for_files() {
    let shop = Shop::debian();
    shop.write("tree/bin/tool", "evil").run("rm tree/var/lib/dpkg/info/tool.md5sums");
    assert_eq!(found(&shop.observe(&[Check::Malware]), Check::Malware), ["checksums-missing tool"]);

    shop.dpkg(
        "add /usr/bin/other x; deb other 1
        sed -i '/^Package: tool/,/^Status/s/ installed/ half-installed/' tree/var/lib/dpkg/status",
    );
    assert!(reasons(&shop.observe(&[Check::Malware])).contains("unowned programs may have been missed"));
}

#[test]
fn what_the_earlier_scan_did_not_read_is_not_called_unchanged() {
    let (shop, plan) = (Shop::debian(), plan(&[Check::Changes]));
    shop.run("echo rubbish > tree/var/lib/dpkg/updates/0000");
    shop.format("ext4").run("debugfs -w -R 'zap_block -f /usr/share/tool -p 255 0' disk");
    let baseline = shop.scan_disk(&job(&plan)).baseline;
    shop.run("rm tree/var/lib/dpkg/updates/0000");
    let gaps = reasons(&shop.format("ext4").scan_disk(&Job { since: baseline.as_deref(), ..job(&plan) }).observed);
    assert!(gaps.contains("/usr/share/tool was not compared") && gaps.contains("packages was not compared"), "{gaps}");
}

#[test]
fn links_lead_nowhere_outside_a_folder() {
    let shop = Shop::system();
    shop.write("outside/status", "Package: secret\nVersion: 1\n");
    shop.run("mkdir -p tree/var/lib; ln -s $PWD/outside tree/var/lib/dpkg; ln -s rpm tree/var/lib/rpm");
    let observed = shop.observe(&Check::ALL);
    assert!(observed.inventory.packages.is_empty() && reasons(&observed).contains("loop"), "{observed:?}");
}

#[test]
fn a_report_has_a_size_limit_and_counts_what_it_leaves_out() {
    let (shop, long) = (Shop::system(), "x".repeat(150));
    let status: String = (0..21_000).map(|n| format!("Package: p{n}{long}\nVersion: 1{long}\n\n")).collect();
    let observed = shop.write("tree/var/lib/dpkg/status", status).observe(&[Check::Packages]);
    assert!(serde_json::to_vec(&observed).unwrap().len() < 4 << 20);
    let left_out = format!("{} packages are left out", 20_000 - observed.inventory.packages.len());
    assert!(reasons(&observed).contains("more than 20000 packages") && reasons(&observed).contains(&left_out));

    let shop = Shop::debian();
    shop.run(&format!(
        "cd tree; mkdir many; touch many/{{1..2100}}; echo evil > bin/tool; info=var/lib/dpkg/info/tool
        printf '/%s\n' many/* >> $info.list; printf '{}  %s\n' many/* >> $info.md5sums",
        "0".repeat(32)
    ));
    let findings = shop.observe(&[Check::Integrity]).findings;
    assert_eq!((findings.len(), findings[0].subject.as_str()), (2001, "/usr/bin/tool"));
    assert!(findings[2000].message.starts_with("101 more") && findings[2000].severity == Severity::Medium);
}

#[test]
fn a_reader_that_crashes_in_the_walk_still_lists_the_packages() {
    let shop = Shop::debian();
    // Only the second reader lives, and the name by which it knows itself must be passed on.
    let (mark, reader) = (shop.path("started"), env!("CARGO_BIN_EXE_rackshare-scan"));
    let script = format!("#!/bin/bash\n[ -e {mark:?} ] && exec -a rackshare-scan-reader {reader}\n: > {mark:?}\n");
    shop.write("script", script).run("install script reader");
    let scanned = Scanner::new(shop.path("reader"), None).folder(&shop.path("tree"), &job(&Plan::default())).unwrap();
    assert_eq!(listed(&scanned.observed), ["tool 1.0-1 all"]);
    let unscanned: Vec<_> = scanned.observed.not_scanned.iter().filter_map(|gap| gap.check).collect();
    assert_eq!(unscanned, [Check::Integrity, Check::Malware, Check::Configuration]);
    assert!(reasons(&scanned.observed).contains("crashed") && scanned.baseline.is_none());
}

#[test]
fn rules_that_do_not_compile_are_a_gap() {
    let (shop, bad) = (Shop::debian(), vec![Document { name: "bad.txt".into(), text: "rule {".into() }]);
    for plan in [Plan { rules: bad.clone(), ..Plan::default() }, Plan { yara: bad, ..Plan::default() }] {
        assert!(rackshare_scan::validate(&plan).unwrap_err().contains("bad.txt"));
        let observed = shop.scan_folder(&job(&plan)).observed;
        assert!(reasons(&observed).contains("bad.txt") && listed(&observed).len() == 1, "{observed:?}");
    }
}

#[test]
fn a_store_that_fails_is_an_error() {
    struct Failing(File);
    impl Source for Failing {
        fn size(&self) -> u64 {
            self.0.size()
        }

        fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
            if offset == 0 { self.0.read_at(buffer, offset) } else { Err(io::ErrorKind::TimedOut.into()) }
        }
    }
    let shop = Shop::debian();
    let disk = Failing(File::open(shop.format("ext4").path("disk")).unwrap());
    assert!(matches!(scanner().disk(&disk, &job(&Plan::default())), Err(Error::Source(_))));
}
