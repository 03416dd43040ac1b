//! Scans of a real file system by the site's own provisioner, and the events that come of them.

use crate::ALLOW_LOOPBACK;
use crate::common::disks::Provisioner;
use crate::common::tools::printed;
use crate::common::{Site, User, eventually};
use crate::receivers::Receiver;
use serde_json::{Value, json};
use std::process::Command;

/// A public image of a Debian 12 that has one package.
fn add_debian(site: &Site) {
    let status =
        "Package: libssl3\nStatus: install ok installed\nArchitecture: amd64\nSource: openssl\nVersion: 3.0.9-1\n";
    let release = "ID=debian\nVERSION_ID=\"12\"\nPRETTY_NAME=\"Debian 12\"\n";
    for (path, text) in [("root/etc/os-release", release), ("root/var/lib/dpkg/status", status)] {
        std::fs::create_dir_all(site.home.join(path).parent().unwrap()).unwrap();
        site.write(path, text);
    }
    printed(Command::new("mkfs.ext4").args(["-q", "-d", "root", "debian.img", "8M"]).current_dir(&site.home));
    site.ok("image import debian debian.img --public");
}

/// Advisories for openssl, each by its number and the version that fixes it.
fn upload(site: &Site, advisories: &[(u32, &str)]) {
    let record = |(number, fixed): &(u32, &str)| {
        let ranges = json!([{"type": "ECOSYSTEM", "events": [{"introduced": "0"}, {"fixed": fixed}]}]);
        json!({
            "id": format!("DSA-{number}-1"), "aliases": [format!("CVE-2020-{number}")], "modified": "2020-01-01T00:00:00Z",
            "affected": [{"package": {"ecosystem": "Debian:12", "name": "openssl"}, "ranges": ranges}],
        })
    };
    let records = Value::from_iter(advisories.iter().map(record)).to_string();
    let feed = rackshare_advisories::Feed::from_json("Debian:12", records.as_bytes()).unwrap();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.block_on(async { site.client().put_feed(feed.bytes().into()).await }).unwrap();
}

fn each(list: &Value, pointer: &str) -> Vec<String> {
    list.as_array().unwrap().iter().map(|it| it.pointer(pointer).unwrap().as_str().unwrap().into()).collect()
}

fn scan_events(user: &User) -> Vec<String> {
    each(&user.json("audit"), "/action").into_iter().filter(|action| action.starts_with("scan.")).collect()
}

#[test]
fn a_new_advisory_reaches_a_scanned_disks_project_and_nobody_else() {
    let (hook, mail) = (Receiver::web(None), Receiver::mail(None));
    let config = format!("{ALLOW_LOOPBACK}[smtp]\nhost = '127.0.0.1'\nport = {}\nfrom = 'site@example.org'", mail.port);
    let mut site = Site::configured(&config);
    add_debian(&site);
    let (mut physics, mut biology) = (site.project("physics"), site.project("biology"));
    physics.ok(&format!("subscription create ci --webhook {}", hook.url()));
    physics.ok("subscription create team --email team@example.org --on vulnerability");
    physics.ok("volume create web --image debian");
    physics.refused("scan web --last", "has not been scanned");
    physics.refused("scan web --only packages", "no advisories for Debian:12");
    assert!(site.ok("doctor").contains("Debian:12, of which the site has no advisories"));
    assert_eq!(physics.json("scan list --advisory CVE-2020-9")[0]["vulnerabilities"], Value::Null);

    upload(&site, &[(1001, "3.0.11-1"), (1002, "3.0.8-1")]);
    hook.await_messages(2);
    let report = physics.json("scan web --only packages");
    assert_eq!(each(&report["packages"], "/name"), ["libssl3"]);
    assert_eq!(each(&report["vulnerabilities"], "/id"), ["DSA-1001-1"]);
    physics.refused("scan web --last --fail-on low", "--fail-on");
    assert!(site.ok("doctor").contains("Debian:12, whose newest advisory is"));

    // A scan that reads no packages leaves them to be matched, also after a crash.
    physics.run("scan web --only malware");
    assert_eq!(physics.json("scan list")[0]["checks"], json!(["malware"]));
    physics.await_sent("ci");
    physics.await_sent("team");
    let before = hook.messages().len();
    site.crash_into(&config, &mut physics);
    upload(&site, &[(1001, "3.0.11-1"), (1003, "3.0.12-1")]);
    let told: Value = serde_json::from_str(&hook.await_messages(before + 1)[before].body).unwrap();
    assert_eq!([&told["type"], &told["data"]["name"]], ["scan.vulnerability", "web"]);
    assert!(told["data"]["detail"].as_str().unwrap().ends_with("DSA-1003-1 in openssl 3.0.9-1, fixed in 3.0.12-1"));
    assert_eq!(mail.await_messages(2)[1].headers["subject"], "The volume physics/web has a new vulnerability");
    assert_eq!(each(&physics.json("scan list --advisory cve-2020-1003"), "/disk/name"), ["web"]);
    assert_eq!(physics.json("scan list --advisory CVE-2020-100"), json!([]));
    assert_eq!(physics.json("scan --all --only packages")[0]["vulnerabilities"].as_array().unwrap().len(), 2);
    let count = |action: &str| scan_events(&physics).iter().filter(|it| *it == action).count();
    assert_eq!([count("scan.first-scan"), count("scan.vulnerability")], [1, 2]);

    site.follow(&mut biology);
    for outsider in [&biology, &site] {
        outsider.refused("scan physics/web", "there is no");
        outsider.refused("scan volume:web --last", "there is no");
        assert_eq!((outsider.json("scan list"), scan_events(outsider)), (json!([]), vec![]));
    }
    site.refused("--project physics scan list", "being an operator does not make one");
    biology.ok("scan debian --only packages");
    physics.refused("scan debian --last", "has not been scanned");

    physics.ok("scan schedule create nightly web --every 1d --only packages");
    assert_eq!(physics.json("scan schedule list")[0]["every_s"], 86_400);
    physics.ok("volume delete web");
    assert_eq!([physics.json("scan list"), physics.json("scan schedule list")], [json!([]), json!([])]);
    site.assert_sound();
}

#[test]
fn a_scan_outlasts_a_crash_and_fails_clearly_if_no_provisioner_comes() {
    let mut site = Site::configured("external_provisioner = true");
    let provisioner = Provisioner::connect(&site, "store", "");
    add_debian(&site);
    upload(&site, &[(1001, "3.0.11-1")]);
    let mut physics = site.project("physics");
    physics.ok("volume create web --image debian");
    provisioner.kill(&site);
    physics.write("key", "open sesame");
    let queued = physics.json("scan web debian --only packages --no-wait --key-file key");
    assert_eq!(each(&queued, "/problem"), ["no provisioner is connected"; 2]);

    site.crash_into("external_provisioner = true", &mut physics);
    site.assert_keeps_no("open sesame");
    let provisioner = Provisioner::connect(&site, "store", "");
    eventually("both are scanned", 120, || (physics.json("scan queue") == json!([])).then_some(()));
    assert_eq!(each(&physics.json("scan web debian --last"), "/vulnerabilities/0/id"), ["DSA-1001-1"; 2]);

    provisioner.kill(&site);
    site.crash_into("external_provisioner = true\nscan_patience = '1s'", &mut physics);
    physics.refused("scan web", "not scanned: no provisioner was connected for 1s");
    assert_eq!(each(&physics.json("scan queue"), "/state"), ["failed"]);
    assert_eq!(scan_events(&physics)[0], "scan.not-scanned");
    site.assert_sound();
}
