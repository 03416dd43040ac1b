//! `scan --root` and `scan --disk`, which need no site.

use crate::common::User;
use crate::common::tools::printed;
use crate::text;
use serde_json::{Value, json};
use std::process::Command;
use tempfile::TempDir;

const SCAN: &str = "scan --root root --advisories osv.json";
const STATUS: &str = "\
Package: libssl3\nStatus: install ok installed\nArchitecture: amd64\nSource: openssl (3.0.1-1)\nVersion: 3.0.1-1+b1\n
Package: tar\nStatus: install ok installed\nArchitecture: amd64\nVersion: 1.34-1\n";

pub(crate) fn advisory(id: &str, ecosystem: &str, package: &str, fixed: Option<&str>, rating: &str) -> Value {
    let events: Vec<_> = [json!({"introduced": "0"})].into_iter().chain(fixed.map(|it| json!({"fixed": it}))).collect();
    let affected = json!({
        "package": {"ecosystem": ecosystem, "name": package},
        "ranges": [{"type": "ECOSYSTEM", "events": events}],
        "ecosystem_specific": {"urgency": rating},
    });
    json!({"id": id, "modified": "2025-01-01T00:00:00Z", "summary": "A \u{1b}[2J flaw", "affected": [affected]})
}

/// A user without a site. Its `root` holds only an os-release and a package database, and `osv.json` two advisories.
pub(crate) fn alone() -> (TempDir, User) {
    let home = tempfile::tempdir().unwrap();
    let user = User { home: home.path().into(), settings: Default::default() };
    shell(&user, "mkdir -p root/etc root/var/lib/dpkg");
    user.write("root/etc/os-release", "ID=debian\nVERSION_ID=\"12\"\nPRETTY_NAME=\"Debian 12\"\n");
    user.write("root/var/lib/dpkg/status", STATUS);
    let records = [
        advisory("CVE-1", "Debian:12", "openssl", Some("3.0.2-1"), "medium"),
        advisory("CVE-2", "Debian:12", "tar", None, "not yet assigned"),
    ];
    user.write("osv.json", json!(records).to_string());
    (home, user)
}

fn shell(user: &User, script: &str) {
    printed(Command::new("sh").args(["-ec", &format!("PATH=$PATH:/usr/sbin; {script}")]).current_dir(&user.home));
}

fn column(rows: &Value, field: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

#[test]
fn a_package_database_alone_is_scanned() {
    let (_home, user) = alone();
    let report = user.json(SCAN);
    assert_eq!(column(&report["packages"], "version"), json!(["3.0.1-1+b1", "1.34-1"]));
    let found = ["id", "package", "installed", "fixed", "binaries"].map(|it| report["vulnerabilities"][0][it].clone());
    assert_eq!(json!(found), json!(["CVE-1", "openssl", "3.0.1-1", "3.0.2-1", ["libssl3"]]));
    assert_eq!(column(&report["vulnerabilities"], "fixed"), json!(["3.0.2-1", null]));
    assert!(report["complete"] == true && report["feed_age_days"].as_u64().unwrap() > 300);

    let output = user.run(SCAN);
    let table = text(&output.stdout);
    assert!(table.contains("openssl 3.0.1-1 (libssl3): 1 medium; upgrade to 3.0.2-1"), "{table}");
    assert!(table.contains("days old") && !table.contains('\u{1b}'), "{table}");
    assert!(text(&output.stderr).contains("warning: the advisories for Debian:12 are"));
}

#[test]
fn fail_on_counts_an_unrated_vulnerability_as_high() {
    let (_home, user) = alone();
    let scan = format!("{SCAN} --only packages --fail-on");
    user.refused(&format!("{scan} medium"), "2 findings at or above --fail-on medium");
    user.refused(&format!("{scan} HIGH"), "1 finding at or above");
    user.refused(&format!("{scan} critical --unrated critical"), "1 finding at or above");
    user.ok(&format!("{scan} high --ignore-unfixed"));
    let passed = user.run(&format!("{scan} critical"));
    assert!(passed.status.success() && text(&passed.stderr).contains("1 finding without a rating counted as high"));
    assert_eq!(user.run(&format!("{scan} bad")).status.code(), Some(2));
}

#[test]
fn what_is_not_scanned_fails_in_every_format() {
    let (_home, user) = alone();
    user.refused("scan --root root", "not scanned: packages: there are no advisories for Debian:12");
    user.write("root/etc/os-release", "ID=debian\nVERSION_ID=13\n");
    for format in ["table", "json", "sarif", "cyclonedx"] {
        let output = user.run(&format!("{SCAN} --format {format}"));
        assert_eq!(output.status.code(), Some(1));
        for said in [output.stdout, output.stderr] {
            assert!(text(&said).contains("the files have no advisories for Debian:13"), "{format}");
        }
    }
    user.write("root/etc/os-release", "ID=plan9\n");
    user.refused(SCAN, "the system is unknown");
    user.write("noise.img", b"\x01rackshare".repeat(1 << 17));
    user.write("disk.vmdk", "# Disk DescriptorFile\n");
    user.refused("scan --disk noise.img", "not scanned");
    user.refused("scan --disk disk.vmdk", "not scanned: ");
}

#[test]
fn bad_input_is_named() {
    let (_home, user) = alone();
    user.write("bad.yar", "rule {");
    user.write("bad.toml", "[[");
    user.write("bad.json", "{");
    for (flags, words) in [
        ("--disk missing", "cannot read missing"),
        ("--disk root", "give it with --root"),
        ("--root osv.json", "not a folder"),
        ("--root root --advisories missing", "cannot read missing"),
        ("--root root --advisories bad.json", "bad.json is not an OSV record"),
        ("--root root --yara bad.yar", "bad.yar"),
        ("--root root --yara root", "no .yar or .yara file"),
        ("--root root --rules bad.toml", "bad.toml"),
        ("--root root --only changes", "give --since"),
    ] {
        user.refused(&format!("scan {flags}"), words);
    }
    for usage in ["scan", "scan --disk a --root b", "scan --root root --only nothing"] {
        assert_eq!(user.run(usage).status.code(), Some(2), "{usage}");
    }
}

#[test]
fn disks_of_each_format_give_their_folders_report() {
    let (_home, user) = alone();
    shell(&user, "mkfs.ext4 -q -d root raw 8M; qemu-img convert -O qcow2 raw qcow2; gzip -k raw; printf secret > key");
    user.ok("image encrypt raw locked --key-file drawn");
    let expected = user.json(SCAN);
    for disk in ["raw", "qcow2", "raw.gz", "locked --key-file drawn"] {
        let report = user.json(&format!("scan --advisories osv.json --disk {disk}"));
        assert_eq!(report["vulnerabilities"], expected["vulnerabilities"], "{disk}");
    }
    user.refused("scan --advisories osv.json --disk locked", "not scanned");
    user.refused("scan --advisories osv.json --disk locked --key-file key", "not scanned");
}

#[test]
fn changes_and_yara_matches_are_findings() {
    let (_home, user) = alone();
    user.write("root/etc/passwd", "root:x:0:0::/root:/bin/sh\n");
    shell(&user, "cp -a root before; mkdir rules; echo 'mallory:x:1001:1001::/:/bin/sh' >> root/etc/passwd");
    user.write("root/etc/a [b] c", "a planted marker");
    user.write("rules/own.YAR", "\u{feff}rule planted { strings: $a = \"planted marker\" condition: $a }\r\n");
    let scan = "scan --root root --since before --yara rules --only changes,malware";
    let subjects = column(&user.json(scan)["findings"], "subject").to_string();
    assert!(subjects.contains("mallory") && subjects.contains("/etc/a [b] c"), "{subjects}");
    assert!(user.ok(&format!("{scan} --format sarif")).contains(r#""uri": "etc/a%20%5Bb%5D%20c""#));
    user.refused(&format!("{scan} --fail-on low"), "at or above --fail-on low");
    user.refused("scan --root root --since osv.json --only changes", "in the earlier system");
}

#[test]
fn sarif_and_cyclonedx_tie_vulnerabilities_to_packages() {
    let (_home, user) = alone();
    let sarif = user.json(&format!("{SCAN} --only packages --format sarif"));
    assert_eq!(column(&sarif["runs"][0]["results"], "ruleId"), json!(["CVE-1", "CVE-2"]));
    assert_eq!(column(&sarif["runs"][0]["tool"]["driver"]["rules"], "id"), json!(["CVE-1", "CVE-2"]));
    let bom = user.json(&format!("{SCAN} --format cyclonedx"));
    assert_eq!(bom["components"][0]["purl"], "pkg:deb/debian/libssl3@3.0.1-1%2Bb1?arch=amd64&distro=debian-12");
    assert_eq!(bom["vulnerabilities"][0]["affects"], json!([{"ref": bom["components"][0]["bom-ref"]}]));
}

#[test]
fn no_path_in_sarif_leads_out_of_the_root() {
    let (_home, user) = alone();
    shell(&user, "mkdir root/var/lib/dpkg/info");
    user.write("root/var/lib/dpkg/info/tar.md5sums", format!("{}  a/../../secret\n", "0".repeat(32)));
    let sarif = user.ok("scan --root root --only integrity --format sarif");
    assert!(sarif.contains(r#""uri": "a/secret""#), "{sarif}");
}

#[test]
fn a_long_table_shows_each_packages_worst() {
    let (_home, user) = alone();
    let rating = |number| if number == 500 { "high" } else { "low" };
    let records = (0..1000).map(|number| advisory(&format!("CVE-{number}"), "Debian:12", "tar", None, rating(number)));
    user.write("osv.json", records.collect::<Value>().to_string());
    let table = user.ok(SCAN);
    assert!(table.lines().count() < 30 && table.contains("CVE-500 ") && table.contains("997 more"), "{table}");
    assert_eq!(user.ok(&format!("{SCAN} --full")).matches("CVE-").count(), 1000);
}
