//! From a tenant back to the pool, with hardware that fails on the way.

use crate::common::Site;
use crate::observe::{shut, text};
use serde_json::json;

fn check_teardown_with(fault: &str, reason: &str) {
    let mut site = Site::configured("shutdown_grace = '1s'");
    site.add_nodes(1);
    site.add_image();
    let (mut a, mut b) = (site.project("a"), site.project("b"));
    a.ok("lease create run --node n1 --for 1h --image base --wait");
    let vlan = site.carried("n1")[1].take();
    site.ok(fault);
    a.ok("lease end run");
    site.crash([&mut a, &mut b]);

    let shown = text(&site.await_state("n1", "quarantined")["quarantine"]);
    assert!(shown.contains(reason), "{fault}: {shown}");
    site.crash([&mut a, &mut b]);
    assert!(site.json("node show n1")["quarantine"].is_string());
    b.refused("lease create run --node n1 --for 1h", "quarantined");
    b.refused("lease create run --nodes 1 --for 1h", "not enough nodes");
    a.refused("node power n1 on", "not in one of your leases");
    a.await_field("/v1/volumes/run-n1", "/in_use", false);
    if fault.starts_with("node") {
        site.await_field("/v1/nodes/n1", "/status/networks", json!([]));
        site.await_field("/v1/switches/sw1", "/ports/0/enabled", false);
    } else {
        assert_eq!(site.get("/v1/nodes/n1")["status"]["power"], "off");
        assert_ne!(b.json("network create net")["vlan"], vlan, "the port may still carry it");
    }

    site.ok(fault.rsplit_once(' ').unwrap().0);
    assert_eq!(site.await_state("n1", "free")["status"]["power"], "off");
    assert_eq!(site.carried("n1"), shut());
    site.assert_sound();
}

/// The step between these two, closing the disks, fails in `apart`.
#[test]
fn bd1_a_node_is_free_only_after_every_step_succeeded() {
    std::thread::scope(|scope| {
        for (device, reason) in
            [("node fault n1", "could not be powered off"), ("switch fault sw1", "could not be shut")]
        {
            for fault in ["--fail", "--ignore"] {
                scope.spawn(move || check_teardown_with(&format!("{device} {fault}"), reason));
            }
        }
    });
}

#[test]
fn bd3_a_volume_outlives_its_lease_and_needs_no_node() {
    let site = Site::with_nodes(3);
    site.add_image();
    let (a, b) = (site.project("a"), site.project("b"));
    a.ok("lease create old --node n1 n3 --for 1h --image base --wait");
    a.refused("volume delete old-n1", "n1 runs from");
    let first_boot = a.get("/v1/nodes/n1")["status"]["boot"]["id"].take();
    a.ok("lease end old --wait");
    b.ok("lease create next --node n1 n3 --for 1h --wait");
    b.refused("node boot n1 --volume old-n1", "no volume");

    a.ok("volume delete old-n3");
    a.ok("lease create new --node n2 --for 1h --wait");
    // The id stands for the export, and so for its secret.
    assert_ne!(a.json("node boot n2 --volume old-n1 --wait")["status"]["boot"]["id"], first_boot);
    assert_eq!(a.get("/v1/volumes/old-n1")["node"], "n2");
    a.ok("volume snapshot old-n1 copy");
    a.ok("image export copy copy.img");
    let [copy, base] = ["copy.img", "base.img"].map(|file| std::fs::read(a.home.join(file)).unwrap());
    assert!(copy == base);
    site.assert_sound();
}

#[test]
fn a_free_node_that_was_left_running_joins_no_network_until_it_is_off() {
    let site = Site::with_nodes(1);
    let a = site.project("a");
    site.ok("node power n1 on");
    site.ok("node fault n1 --fail");
    a.refused("lease create run --node n1 --for 1h --wait", "quarantined");
    assert_eq!(site.carried("n1"), shut());
    site.ok("node fault n1");
    assert_eq!(site.await_state("n1", "leased")["status"]["power"], "off");
    site.assert_sound();
}

#[test]
fn releasing_a_volume_again_repeats_a_shutdown_that_failed() {
    let site = Site::with_nodes(1);
    site.add_image();
    site.ok("lease create run --node n1 --for 1h --image base --wait");
    site.ok("node fault n1 --fail");
    site.send("POST /v1/volumes/run-n1/release", "").expect(202);
    site.await_field("/v1/nodes/n1", "/status/power_pending", false);
    site.ok("node fault n1");
    assert_eq!(site.send("POST /v1/volumes/run-n1/release", "").expect(202)["in_use"], true);
    site.await_field("/v1/volumes/run-n1", "/in_use", false);
    site.assert_sound();
}
