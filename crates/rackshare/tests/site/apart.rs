//! `rackshare provisioner` in a process of its own, so that either side can be down.

use crate::common::disks::{Provisioner, qemu_io};
use crate::common::{RACKSHARE, Site, User, eventually};
use crate::observe::{shut, text};
use crate::wire::Reply;
use rustix::process::Signal;
use serde_json::json;

/// The site keeps its address when it is started again.
fn set_up() -> (Site, Provisioner, User) {
    let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let site =
        Site::launch(&[RACKSHARE, "serve", "--listen", &address], "external_provisioner = true\nshutdown_grace = '1h'");
    assert_eq!(site.get("/v1/health")["provisioner"], false);
    let provisioner = Provisioner::connect(&site, "store", "");
    site.add_nodes(2);
    site.add_image();
    let a = site.project("a");
    (site, provisioner, a)
}

#[test]
fn an_exported_volume_is_served_while_the_site_is_down() {
    let (mut site, _provisioner, a) = set_up();
    a.ok("volume create work --image base");
    let url = text(&a.json("volume export work")["url"]);
    site.end(Signal::KILL);
    assert!(qemu_io(&url, "write -P 42 0 64k"));

    site.start_again();
    site.await_field("/v1/health", "/provisioner", true);
    assert!(qemu_io(&url, "read -P 42 0 64k"));
    a.ok("volume release work");
    let next = text(&a.json("volume export work")["url"]);
    assert!(qemu_io(&next, "read -P 42 0 64k") && !qemu_io(&url, "read 0 512"));
    site.assert_sound();
}

#[test]
fn bd1_a_volume_stays_locked_until_its_own_provisioner_has_closed_it() {
    let (mut site, provisioner, a) = set_up();
    a.ok("lease create old --node n1 --for 1h --image base --wait");
    a.ok("lease create new --node n2 --for 1h --wait");
    provisioner.kill(&site);
    a.ok("lease end old");
    a.await_field("/v1/leases/old", "/progress/0/step", "closing its disks");
    site.crash([]);
    a.ok("node boot n2 --volume old-n1");
    let _impostor = Provisioner::spawn(&site, "empty", "");
    let log = || std::fs::read_to_string(site.home.join("empty.log")).unwrap();
    eventually("the other store is refused", 60, || log().contains("this site's disks are in the store").then_some(()));

    site.await_state("n1", "free");
    assert_eq!(site.carried("n1"), shut());
    assert_eq!(a.get("/v1/nodes/n2")["status"]["boot"]["step"], "connecting");
    assert!(site.json("doctor")["warnings"].to_string().contains("the volume old-n1 is locked"));
    let _provisioner = Provisioner::connect(&site, "store", "");
    a.await_field("/v1/nodes/n2", "/status/boot/step", "ready");
    site.assert_sound();
}

/// Each step is held up in turn, to see that the later ones wait for it.
#[test]
fn bd2_the_power_goes_first_then_the_disks_then_the_networks() {
    let (mut site, provisioner, a) = set_up();
    a.ok("lease create run --node n1 --for 1h --image base --wait");
    let assert_at = |site: &Site, step: &str, on: bool, exported: bool, networks: usize| {
        a.await_field("/v1/leases/run", "/progress/0/step", step);
        let status = site.get("/v1/nodes/n1")["status"].take();
        let seen = (status["power"] == "on", a.get("/v1/volumes/run-n1")["in_use"] == true);
        assert_eq!((seen, status["networks"].as_array().unwrap().len()), ((on, exported), networks), "{step}");
        assert_ne!(site.carried("n1"), shut(), "{step}");
    };
    site.ok("node fault n1 --ignore");
    a.ok("lease end run");
    // The provisioner takes its orders in turn, so it would have closed the export by the end of this.
    a.ok("volume create later --image base");
    assert_at(&site, "shutting down", true, true, 1);

    provisioner.kill(&site);
    site.ok("node fault n1");
    site.crash([]);
    assert_at(&site, "closing its disks", false, true, 1);

    site.ok("switch fault sw1 --ignore");
    let _provisioner = Provisioner::connect(&site, "store", "");
    assert_at(&site, "cutting its networks", false, false, 0);

    site.ok("switch fault sw1");
    site.await_state("n1", "free");
    assert_eq!(site.carried("n1"), shut());
    site.assert_sound();
}

#[test]
fn a_volume_that_could_not_be_made_does_not_stop_a_running_node() {
    let (site, provisioner, a) = set_up();
    a.ok("lease create run --node n1 --for 1h --image base --wait");
    provisioner.kill(&site);
    let volume = a.send("POST /v1/volumes", json!({"name": "broken", "image": "base"})).expect(201);
    let report = json!([{"event": "disk_failed", "disk": volume["id"], "reason": "no space"}]);
    site.issue("--provisioner").send("POST /v1/provisioner/reports", report).expect(204);
    let before = site.everything();
    a.refused("node boot n1 --volume broken", "could not be made: no space");
    assert_eq!(site.everything(), before);
    site.assert_sound();
}

#[test]
fn a_token_that_is_revoked_while_it_waits_for_an_export_gets_no_secret() {
    let (site, provisioner, a) = set_up();
    a.ok("volume create work --image base");
    provisioner.kill(&site);
    let waiting = a.begin("PUT /v1/volumes/work/export", "", 0).unwrap();
    a.await_field("/v1/volumes/work", "/in_use", true);
    site.ok(&format!("token revoke {}", text(&a.get("/v1/whoami")["token"]["id"])));
    let _provisioner = Provisioner::connect(&site, "store", "");
    Reply::read(waiting).unwrap().problem(401, "revoked");
    site.assert_sound();
}

#[tokio::test]
async fn the_gateways_uplink_vlan_is_dealt_to_nobody() {
    let site = Site::configured("external_provisioner = true");
    site.ok("switch add sw1 sim:// --vlans 100-101");
    let (store, portal) = (uuid::Uuid::new_v4(), "host:1".into());
    let hello = rackshare_api::provisioning::Hello {
        id: store,
        portal,
        gateway: true,
        uplink_vlan: Some(100),
        ..Default::default()
    };
    site.issue("--provisioner").client().work(&hello).await.map(drop).unwrap();
    assert_eq!(site.json("network create first")["vlan"], 101);
    site.refused("network create second", "no VLAN is free");
    site.refused("lease create third --vlan data=100 --for 1h", "VLAN 100 is in use");
    site.assert_sound();
}
