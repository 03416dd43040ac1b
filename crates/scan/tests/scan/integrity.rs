use crate::{Shop, found, job, plan, reasons};
use rackshare_findings::{Check, Document, Plan, Severity};
use rackshare_scan::{Job, validate};

const REWRITE: &str = r#"cd tree; echo evil > bin/tool
    sed -i "s|.*  bin/tool|$(md5sum bin/tool)|" var/lib/dpkg/info/tool.md5sums"#;

#[test]
fn an_intruders_four_changes_are_found_on_each_file_system() {
    let (shop, plan) = (Shop::debian(), Plan::default());
    let kinds = ["ext4", "xfs", "btrfs"];
    let baselines = kinds.map(|kind| {
        let untouched = shop.format(kind).scan_disk(&job(&plan));
        let observed = &untouched.observed;
        assert_eq!(reasons(observed), "");
        assert!(found(observed, Check::Integrity).is_empty() && found(observed, Check::Malware).is_empty());
        assert!(!observed.checks.contains(&Check::Changes));
        untouched.baseline
    });
    shop.write("tree/home/x/signature", rackshare_checks::test_signature()).dpkg(
        "add /usr/bin/weak x; deb weak 0.1; echo evil > tree/bin/tool
        echo mallory:x:1000:1000::/home/x:/bin/sh >> tree/etc/passwd",
    );
    for (kind, since) in kinds.into_iter().zip(baselines) {
        let observed = shop.format(kind).scan_disk(&Job { since: since.as_deref(), ..job(&plan) }).observed;
        assert_eq!(reasons(&observed), "");
        assert_eq!(found(&observed, Check::Integrity), ["file-modified /usr/bin/tool"]);
        let malware = ["program-replaced /usr/bin/tool", "yara:eicar_test_file /home/x/signature"];
        assert_eq!(found(&observed, Check::Malware), malware);
        let changes = found(&observed, Check::Changes);
        for change in ["package-installed weak", "user-added mallory"] {
            assert!(changes.iter().any(|line| line == change), "{kind}: {changes:?}");
        }
        assert!(observed.findings.iter().any(|it| it.rule == "program-replaced" && it.severity == Severity::High));
    }
}

#[test]
fn what_dpkg_and_administrators_do_is_no_tampering() {
    let shop = Shop::debian();
    shop.dpkg(
        r"add /usr/share/tool/data theirs; deb heir 1 'Replaces: tool'
        dpkg-divert --root $PWD/tree --package wrapper --rename --divert /bin/tool.real /bin/tool
        add /bin/tool wrapper; deb wrapper 1
        add /opt/thin/a a; add /opt/thin/b b; OPTIONS='--path-exclude=/opt/thin/* --path-include=*/b' deb thin 1
        for ARCH in amd64 i386; do add /usr/lib/$ARCH/l.so $ARCH; add /usr/share/l x; deb l 1 'Multi-Arch: same'; done
        add $'/usr/share/odd \351 name' x; add '/etc/odd name' x; deb odd 1
        echo edited > tree/etc/tool.conf; rm -r tree/usr/share/doc 'tree/etc/odd name'",
    );
    shop.write("tree/etc/dpkg/dpkg.cfg.d/thin", "path-exclude=/opt/thin/*\npath-include */b\n");
    assert_eq!(shop.tampering(), [""; 0]);
    assert_eq!(found(&shop.format("ext4").scan_disk(&job(&Plan::default())).observed, Check::Integrity), [""; 0]);

    shop.run("cd tree; echo evil | tee bin/tool.real usr/share/odd*; rm opt/thin/b; ln -sf /tmp/x usr/lib/i386/l.so");
    let expected = [
        "file-missing /opt/thin/b",
        "file-modified /usr/bin/tool.real",
        "file-modified /usr/lib/i386/l.so",
        r"file-modified /usr/share/odd \xe9 name",
    ];
    assert_eq!(shop.tampering(), expected);
}

#[test]
fn a_program_is_not_hidden_by_editing_the_database() {
    let info = "tree/var/lib/dpkg/info/tool";
    for (edit, expected) in [
        (format!("rm {info}.md5sums"), "checksums-missing tool"),
        (format!("rm {info}.*"), "checksums-missing tool"),
        (format!("sed -i /bin.tool/d {info}.md5sums"), "checksums-missing tool"),
        (
            format!("sed -i '/^Conffiles/a\\ /bin/tool {}' tree/var/lib/dpkg/status", "0".repeat(32)),
            "file-modified /usr/bin/tool",
        ),
    ] {
        let shop = Shop::debian();
        shop.write("tree/bin/tool", "evil").run(&edit);
        assert_eq!(shop.tampering(), [expected], "{edit}");
    }
}

#[test]
fn a_library_is_not_hidden_behind_a_link_that_dpkg_has_no_checksum_for() {
    let shop = Shop::debian();
    shop.dpkg("add /usr/lib/libkey.so.1.5 honest; ln -s libkey.so.1.5 new/usr/lib/libkey.so.1; deb key 1");
    let malware = || found(&shop.observe(&[Check::Malware]), Check::Malware);
    assert_eq!(malware(), [""; 0]);
    shop.write("tree/usr/lib/libkey.so.1.9", "evil").run("ln -sf libkey.so.1.9 tree/usr/lib/libkey.so.1");
    assert_eq!(malware(), ["redirected-library /usr/lib/libkey.so.1"]);
    shop.run("mv tree/usr/lib/libkey.so.1.9 tree/usr/lib/libkey.so.1");
    assert_eq!(shop.tampering(), ["checksums-missing key"]);
}

#[test]
fn a_program_that_was_given_capabilities_is_a_change() {
    let (shop, plan) = (Shop::debian(), plan(&[Check::Changes]));
    let baseline = shop.format("ext4").scan_disk(&job(&plan)).baseline;
    shop.run("debugfs -w -R 'ea_set /usr/bin/tool security.capability x' disk");
    let observed = shop.scan_disk(&Job { since: baseline.as_deref(), ..job(&plan) }).observed;
    assert_eq!(found(&observed, Check::Changes), ["capabilities-added /usr/bin/tool"]);
    assert_eq!(observed.findings[0].severity, Severity::High);
}

#[test]
fn a_rewritten_checksum_shows_until_the_file_is_restored() {
    let delist = "echo evil > tree/bin/tool; sed -i /bin.tool/d tree/var/lib/dpkg/info/tool.*";
    for edit in [REWRITE, delist] {
        let shop = Shop::debian();
        let mut baseline = shop.baseline();
        shop.run(edit);
        assert!(shop.tampering().is_empty());
        for _ in 0..2 {
            let scanned = shop.since(&baseline);
            assert_eq!(found(&scanned.observed, Check::Integrity), ["checksum-rewritten /usr/bin/tool"]);
            assert!(found(&scanned.observed, Check::Malware).contains(&"program-replaced /usr/bin/tool".into()));
            baseline = scanned.baseline.unwrap();
        }
        shop.dpkg("dpkg -i new.deb");
        assert!(found(&shop.since(&baseline).observed, Check::Integrity).is_empty());
    }
}

#[test]
fn a_package_that_takes_anothers_program_is_named_once() {
    let shop = Shop::debian();
    let baseline = shop.baseline();
    shop.dpkg("add /bin/tool other; deb heir 1 'Replaces: tool'");
    let scanned = shop.since(&baseline);
    assert_eq!(found(&scanned.observed, Check::Integrity), ["file-taken-over /usr/bin/tool"]);
    assert!(found(&shop.since(&scanned.baseline.unwrap()).observed, Check::Integrity).is_empty());
}

#[test]
fn an_upgrade_is_summed_up_by_package() {
    let shop = Shop::debian();
    shop.dpkg("for n in {1..30}; do add /usr/lib/old/$n 1; done; deb old 1");
    let baseline = shop.baseline();
    shop.dpkg(
        "add /bin/tool second; add /etc/tool.conf new; for n in {1..30}; do add /usr/share/tool/$n 2; done
        deb tool 2.0-1; dpkg -P old; add /usr/bin/fresh x; deb fresh 1",
    );
    let observed = shop.since(&baseline).observed;
    assert!(found(&observed, Check::Integrity).is_empty() && found(&observed, Check::Malware).is_empty());
    let changes = found(&observed, Check::Changes);
    let by_package = ["package-installed fresh", "package-removed old", "package-version-changed tool"];
    assert!(by_package.iter().all(|line| changes.iter().any(|it| it == line)) && changes.len() <= 4, "{changes:?}");
    assert!(observed.findings.iter().any(|it| it.message == "The package tool went from 1.0-1 to 2.0-1."));
}

#[test]
fn many_missing_files_are_one_finding() {
    let shop = Shop::debian();
    shop.dpkg("for n in {1..11}; do add /usr/lib/many/$n 1; done; deb many 1; rm -r tree/usr/lib/many");
    assert_eq!(shop.tampering(), ["files-missing many"]);
}

#[test]
fn an_allow_list_takes_findings_out_by_digest() {
    let shop = Shop::debian();
    let sha256 = shop.write("tree/bin/tool", "patched").run("sha256sum < tree/bin/tool | cut -c-64");
    let allowing = |rule| {
        let text = format!("[[allow]]\nrule = '{rule}'\nsha256 = '{sha256}'\nreason = 'ours'\n");
        Plan { rules: vec![Document { name: "ours.toml".into(), text }], ..plan(&[Check::Integrity]) }
    };
    assert!(validate(&allowing("file-modifed")).unwrap_err().contains("no rule `file-modifed`"));
    let plan = allowing("file-modified");
    validate(&plan).unwrap();
    let observed = shop.scan_folder(&job(&plan)).observed;
    assert_eq!((observed.findings.len(), observed.allowed), (0, 1));
    assert_eq!(shop.write("tree/bin/tool", "evil").scan_folder(&job(&plan)).observed.findings.len(), 1);
}

#[test]
fn a_baseline_of_format_1_still_opens() {
    let shop = Shop::debian();
    shop.run(&format!("{REWRITE}; echo mallory:x:0:0::/:/bin/sh >> etc/passwd"));
    let observed =
        shop.since(&std::fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/scan/baseline-1")).unwrap()).observed;
    assert_eq!(reasons(&observed), "");
    assert_eq!(found(&observed, Check::Integrity), ["checksum-rewritten /usr/bin/tool"]);
    let changes = found(&observed, Check::Changes);
    assert!(changes.iter().any(|line| line.ends_with(" mallory")), "{changes:?}");
    assert!(!changes.iter().any(|line| line.starts_with("package-") || line.ends_with(" root")), "{changes:?}");
}
