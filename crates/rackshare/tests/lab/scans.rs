//! A running machine's disk, scanned from outside.

use crate::common::User;
use crate::rig::{Guest, Lab};
use serde_json::{Value, json};
use std::process::Command;

const PACKAGE: &str = "lab-vulnerable";
const ADVISORY: &str = "LAB-0000-0001";

fn advisory() -> Value {
    let ranges = json!([{"type": "ECOSYSTEM", "events": [{"introduced": "0"}, {"fixed": "1.0-2"}]}]);
    let affected = json!([{"package": {"ecosystem": "Debian:12", "name": PACKAGE}, "ranges": ranges}]);
    json!({"id": ADVISORY, "modified": jiff::Timestamp::now(), "summary": "Made up for a test", "affected": affected})
}

/// Syncing single files commits the journal, but leaves it to be replayed.
fn tampering() -> String {
    let signature = String::from_utf8(rackshare_checks::test_signature()).unwrap();
    format!(
        r"cd /run; mkdir -p package/DEBIAN
        printf '%s\n' 'Package: {PACKAGE}' 'Version: 1.0-1' 'Architecture: all' 'Maintainer: nobody' \
            'Description: nothing' > package/DEBIAN/control
        dpkg-deb --build package; dpkg --install package.deb
        useradd mallory
        cp /usr/bin/true /usr/bin/ls.new; mv /usr/bin/ls.new /usr/bin/ls
        printf %s '{signature}' > /root/dropped
        sync /usr/bin/ls /root/dropped /etc/passwd /var/lib/dpkg/status /usr/bin /root /etc"
    )
}

/// Of the key that the lease puts on the disk.
fn fingerprint(tenant: &User) -> String {
    let listed = Command::new("ssh-keygen").args(["-l", "-f", "key.pub"]).current_dir(&tenant.home).output().unwrap();
    String::from_utf8(listed.stdout).unwrap().split(' ').nth(1).unwrap().to_owned()
}

/// As `check subject`. Weak settings are no tampering, and a boot makes changes of low severity.
#[track_caller]
fn alarms(report: &Value) -> Vec<String> {
    assert_eq!(report["not_scanned"], json!([]));
    let findings = report["findings"].as_array().unwrap().iter();
    let alarms = findings.filter(|finding| match finding["check"].as_str().unwrap() {
        "configuration" => false,
        "changes" => finding["severity"] != "low",
        _ => true,
    });
    let name = |finding: &Value| format!("{} {}", finding["check"], finding["subject"]).replace('"', "");
    alarms.inspect(|finding| println!("{finding}")).map(name).collect()
}

#[test]
#[ignore = "boots a machine, and reads all of its image"]
fn a_scan_finds_what_a_running_guest_did_and_nothing_before() {
    let lab = Lab::of("--nodes 1 --firmware bios");
    lab.write("advisory.json", advisory().to_string());
    lab.ok("advisories update --site --from advisory.json");
    let physics = lab.project("physics");
    physics.ok("lease create run --nodes 1 --for 2h --image debian --ssh-key key.pub --wait");
    let guest = Guest { tenant: &physics, node: "node1" };
    let scan = |target: &str| {
        let report = physics.json(&format!("scan {target}"));
        println!("{target}: {} files, {} bytes read", report["files"], report["read_bytes"]);
        report
    };

    guest.sh("sync");
    let [image, booted] = ["image:debian", "node1"].map(scan);
    for (untouched, expected) in [(&image, vec![]), (&booted, vec![format!("changes root {}", fingerprint(&physics))])]
    {
        assert_eq!((alarms(untouched), &untouched["vulnerabilities"]), (expected, &json!([])));
    }
    let installed = guest.sh("dpkg-query --show").lines().count();
    assert_eq!(booted["packages"].as_array().unwrap().len(), installed);

    guest.sh(&tampering());
    let tampered = scan("node1");
    let found = alarms(&tampered);
    for expected in ["changes mallory", "integrity /usr/bin/ls", "malware /root/dropped"] {
        assert!(found.iter().any(|alarm| alarm == expected), "{expected} is not among {found:?}");
    }
    let [vulnerability] = &tampered["vulnerabilities"].as_array().unwrap()[..] else { panic!("{tampered}") };
    assert_eq!(["id", "package", "fixed"].map(|key| &vulnerability[key]), [ADVISORY, PACKAGE, "1.0-2"]);

    guest.sh("echo later > /root/note; sync /root/note");
    let repeated = scan("node1");
    assert_eq!(alarms(&repeated), found);
    assert!(repeated["read_bytes"].as_u64().unwrap() < image["read_bytes"].as_u64().unwrap() / 10);
    lab.assert_untroubled();
}
