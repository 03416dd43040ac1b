//! An enclave's dealings with its site. Its leg leads nowhere, so no node gets past its airlock.

use crate::common::session::Session;
use crate::common::tools::printed;
use crate::common::{Site, User, eventually};
use serde_json::{Value, json};
use std::process::Command;

fn configure(tenant: &User, lease: &str) {
    let stage = "mkdir -p stage/x86_64; cd stage/x86_64; touch vmlinuz initrd cmdline guest.cpio
        sha256sum vmlinuz initrd cmdline guest.cpio > SHA256SUMS";
    printed(Command::new("sh").args(["-ec", stage]).current_dir(&tenant.home));
    tenant.write("disk.img", vec![7; 1 << 20]);
    let settings = format!(
        "lease = '{lease}'\ndata = 'enclave'\nimage = 'disk.img'\npolicies = []\ntpms_are_uncertified = true
        tpms.n1 = '{}'
        provisioner = {{ leg = {{ kind = 'trunk', interface = 'no-such-trunk' }}, stage = 'stage', node = 'n3' }}",
        "ab".repeat(32)
    );
    tenant.write("enclave.toml", settings);
}

fn leased() -> (Site, User) {
    let site = Site::with_nodes(3);
    let tenant = site.project("alpha");
    tenant.ok("network create secret");
    tenant.ok("lease create host --node n3 --for 1h --wait");
    tenant.ok("lease create own --nodes 2 --for 1h --no-boot-service --network secret --wait");
    (site, tenant)
}

fn networks_of(tenant: &User, node: &str) -> Vec<(String, bool)> {
    let links = tenant.json(&format!("node show {node}"))["status"]["networks"].take();
    links
        .as_array()
        .unwrap()
        .iter()
        .map(|link| (crate::text(&link["network"]).into(), link["tagged"] == true))
        .collect()
}

fn await_steps(tenant: &User, steps: [&str; 2]) -> Value {
    eventually(&format!("the steps are {steps:?}"), 60, || {
        let status: Value = serde_json::from_slice(&tenant.run("enclave status enclave.toml --json").stdout).ok()?;
        (status["running"] == true && [0, 1].map(|place| &status["nodes"][place]["step"]) == steps).then_some(status)
    })
}

#[test]
fn an_enclave_isolates_turns_down_and_leaves_nothing_behind() {
    let (site, tenant) = leased();
    configure(&tenant, "host");
    tenant.refused("enclave run enclave.toml", "--no-boot-service");
    configure(&tenant, "missing");
    tenant.refused("enclave run enclave.toml", "cannot read the lease missing");

    configure(&tenant, "own");
    let enclave = Session::start(&mut tenant.command("enclave run enclave.toml"));
    assert_eq!(await_steps(&tenant, ["airlock", "turned-down"])["nodes"][1]["reason"], "unknown_node");
    let airlock = eventually("n1 is in its airlock", 60, || {
        networks_of(&tenant, "n1").pop().map(|link| link.0).filter(|name| name.starts_with("airlock-"))
    });
    assert_eq!(networks_of(&tenant, "n1"), [(airlock.clone(), false)]);
    let trunk = networks_of(&tenant, "n3");
    assert!(trunk.contains(&(airlock, true)) && trunk.contains(&("secret".into(), true)), "{trunk:?}");
    tenant.refused("enclave run enclave.toml", "in use");
    tenant.refused("enclave ssh enclave.toml n1", "does not run in the enclave");
    tenant.refused("enclave restart enclave.toml n2", "has no node");

    drop(enclave);
    assert_eq!(tenant.json("enclave status enclave.toml")["running"], false);
    tenant.refused("enclave restart enclave.toml n1", "does not answer");
    let mut enclave = Session::start(&mut tenant.command("enclave run enclave.toml"));
    await_steps(&tenant, ["airlock", "turned-down"]);
    tenant.ok("lease end own");
    enclave.outcome(60).unwrap();
    assert!(!tenant.ok("network list").contains("airlock-"));
    assert!(networks_of(&tenant, "n3").iter().all(|(_, is_tagged)| !is_tagged));
    site.assert_sound();
}

#[test]
fn an_enclave_scans_its_encrypted_image_and_keeps_no_file_name_in_the_clear() {
    let (_site, tenant) = leased();
    configure(&tenant, "own");
    let system = r"mkdir -p root/etc root/var/lib/dpkg; rm disk.img
        printf 'ID=debian\nVERSION_ID=12\n' > root/etc/os-release
        printf 'Package: telltale\nStatus: install ok installed\nVersion: 1\nArchitecture: all\n' > root/var/lib/dpkg/status
        touch root/etc/telltale; /usr/sbin/mke2fs -q -t ext4 -d root plain.img 8M
        sed -i '1i disk_key = \x27key\x27' enclave.toml";
    printed(Command::new("sh").args(["-ec", system]).current_dir(&tenant.home));
    tenant.ok("image encrypt plain.img disk.img --key-file key");
    let affected = json!([{"package": {"ecosystem": "Debian:12", "name": "telltale"}, "versions": ["1"]}]);
    tenant.write(
        "osv.json",
        json!({"id": "TEST-1", "modified": "2026-01-01T00:00:00Z", "affected": affected}).to_string(),
    );

    let _enclave = Session::start(&mut tenant.command("enclave run enclave.toml"));
    await_steps(&tenant, ["airlock", "turned-down"]);
    let scan = "enclave scan enclave.toml --image --only packages,malware --advisories osv.json";
    assert_eq!(tenant.json(scan)["vulnerabilities"][0]["id"], "TEST-1");
    tenant.refused(&format!("{scan} --fail-on high"), "--fail-on high");
    tenant.refused("enclave scan enclave.toml n1", "does not run in the enclave");
    let mut baselines = Command::new("sh");
    baselines.args(["-ec", "ls enclave/scans/*/*; ! grep -r telltale enclave/scans"]);
    assert_eq!(printed(baselines.current_dir(&tenant.home)).lines().count(), 1);
    assert!(!tenant.ok("audit").contains("scan"));
}
