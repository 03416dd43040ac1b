//! A site on a stand-in for an NX-OS switch, over SSH.

use crate::common::{Site, eventually};
use rackshare_mock_switch::{Faults, Kind, MockSwitch, PASSWORD, Passing, private_key};
use serde_json::json;
use std::fs::File;
use tokio::runtime::Runtime;

const UPLINK: &str = "Ethernet1/8";

fn switch(runtime: &Runtime) -> MockSwitch {
    let mock = runtime.block_on(MockSwitch::start(Kind::Nxos, 8));
    mock.by_hand(
        "configure terminal; vlan 7; interface Ethernet1/8; switchport trunk allowed vlan 7; switchport mode trunk",
    );
    mock
}

fn add(site: &Site, mock: &MockSwitch, flags: &str) {
    site.write("key", private_key());
    site.ok(&format!(
        "switch add sw1 {} --user admin --private-key key --trust-host-key --vlans 100-199 {flags}",
        mock.url()
    ));
}

fn passing(untagged: Option<u16>, tagged: &[u16]) -> Passing {
    Passing { untagged, tagged: tagged.iter().copied().collect() }
}

#[test]
fn a_lease_from_start_to_end_with_drift_a_reboot_and_a_rejection() {
    let (runtime, site) = (Runtime::new().unwrap(), Site::configured("sweep = '1s'"));
    let mock = switch(&runtime);
    let adding =
        format!("switch add sw1 {} --user admin --password-stdin --vlans 100-199 --uplinks eth1/8", mock.url());
    site.refused(&adding, &mock.host_key());
    site.write("password", PASSWORD);
    let mut command = site.command(&format!("{adding} --host-key {}", mock.host_key()));
    assert!(command.stdin(File::open(site.home.join("password")).unwrap()).output().unwrap().status.success());

    site.write("nodes.csv", "name,bmc,switch,port\nn1,sim://,sw1,Eth1/1\nn2,sim://,sw1,Ethernet1/2");
    for line in ["node import nodes.csv", "node enable n1 n2", "network create net --vlan 150"] {
        site.ok(line);
    }
    site.ok("lease create run --node n1 --for 1h --wait");
    site.await_state("n2", "free");
    site.ok("network attach net n1 --tagged --wait");
    let ports = || ["Ethernet1/1", "Ethernet1/2", UPLINK].map(|port| mock.passing(port));
    let right = [passing(Some(100), &[150]), Passing::default(), passing(None, &[7, 100, 150])];
    assert_eq!(ports(), right);
    assert_eq!(site.port("sw1", "n1")["tagged"], json!([150]));
    site.assert_sound();
    assert_eq!(mock.logins(), 1);

    mock.reboot();
    assert_eq!(ports(), right);
    mock.by_hand("configure terminal; interface Ethernet1/1; switchport trunk allowed vlan add 7");
    mock.by_hand("configure terminal; interface Ethernet1/8; switchport trunk allowed vlan remove 150");
    eventually("both are repaired and reported", 60, || {
        let told =
            site.trail("n1").contains(&"node.drift".into()) && site.trail("sw1").contains(&"switch.drift".into());
        (told && ports() == right).then_some(())
    });

    mock.set_faults(Faults { reject: Some("no shutdown".into()), ..Faults::default() });
    site.refused("lease create other --node n2 --for 1h --wait", "`no shutdown` with: % Permission denied");
    assert_eq!(mock.passing("Ethernet1/2"), Passing::default());
    mock.set_faults(Faults::default());

    for line in ["lease end other", "lease end run", "network delete net"] {
        eventually(line, 60, || site.run(line).status.success().then_some(()));
    }
    let idle = [Passing::default(), Passing::default(), passing(None, &[7])];
    eventually("nothing of the leases is left", 60, || (ports() == idle).then_some(()));
    site.assert_sound();
    let database = std::fs::read_dir(site.data()).unwrap().filter_map(|file| std::fs::read(file.unwrap().path()).ok());
    let shown = [site.log(), site.ok("--json switch show sw1"), site.ok("audit")];
    assert!(
        !database
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
            .chain(shown)
            .any(|text| text.contains(PASSWORD))
    );
}

#[test]
fn a_port_goes_to_one_node_under_any_spelling_and_an_uplink_to_none() {
    let (runtime, site) = (Runtime::new().unwrap(), Site::empty());
    let mock = switch(&runtime);
    add(&site, &mock, "--uplinks Ethernet1/8");
    let ports = ["Eth1/1", "ethernet01/1", "Eth1/8", "Po5", "mgmt0", "Eth1/2-8"];
    let rows: String = ports.iter().zip(1..).map(|(port, n)| format!("n{n},sim://,sw1,{port}\n")).collect();
    site.write("nodes.csv", format!("name,bmc,switch,port\n{rows}"));
    site.ok("node import nodes.csv");
    for (node, cause) in [
        (2, "n1 has under another spelling"),
        (3, "is an uplink"),
        (4, "is a bond"),
        (5, "not a port"),
        (6, "not a port"),
    ] {
        site.refused(&format!("node enable n{node}"), cause);
    }
    site.refused("switch update sw1 --uplinks Ethernet1/1", "is cabled to Ethernet1/1");
    let as_eos = mock.url().replace("nxos", "eos");
    site.refused(&format!("switch add sw2 {as_eos} --user admin --private-key key --trust-host-key"), "added already");
}

#[test]
fn the_check_leaves_a_spare_port_as_it_was_and_never_lets_it_pass_a_frame() {
    let (runtime, site) = (Runtime::new().unwrap(), Site::empty());
    let mock = switch(&runtime);
    add(&site, &mock, "--uplinks Ethernet1/8");
    site.write("nodes.csv", "name,bmc,switch,port\nn1,sim://,sw1,Ethernet1/1");
    site.ok("node import nodes.csv");
    for (port, cause) in
        [("Eth1/1", "n1 is cabled"), ("Eth1/8", "is an uplink"), ("Eth1/3", "may be in use"), ("Eth1/9", "has no port")]
    {
        site.refused(&format!("switch check sw1 {port}"), cause);
    }
    mock.by_hand("configure terminal; interface Ethernet1/3; shutdown; switchport access vlan 7");
    mock.exposure("Ethernet1/3");
    mock.set_faults(Faults { reject: Some("mtu 9000".into()), ..Faults::default() });
    site.refused("switch check sw1 Eth1/3 --transcript failed.txt", "the check failed");
    let transcript = std::fs::read_to_string(site.home.join("failed.txt")).unwrap();
    assert!(transcript.contains("> mtu 9000") && transcript.contains("% Permission denied"), "{transcript}");
    assert!(!["SECRET", "admin", "127.0.0.1"].iter().any(|secret| transcript.contains(secret)));
    // Only now, since it leaves the MTU raised.
    mock.set_faults(Faults::default());
    site.ok("switch check sw1 Eth1/3");
    assert!(mock.exposure("Ethernet1/3").is_empty());
    mock.by_hand("configure terminal; interface Ethernet1/3; no shutdown");
    assert_eq!(mock.passing("Ethernet1/3"), passing(Some(7), &[]));
}

#[test]
fn no_more_vlans_are_in_use_at_once_than_a_switch_may_have() {
    let site = Site::with_nodes(1);
    site.ok("switch update sw1 --most-vlans 2");
    site.ok("network create pinned --vlan 500");
    site.ok("network create dealt");
    site.refused("network create third", "no VLAN is free");
    site.refused("network create third --vlan 600", "as many VLANs as it may");
    site.ok("network delete pinned");
    site.ok("network create third");
}

#[test]
fn a_site_that_observes_shows_an_uplinks_changes_and_makes_none() {
    let (runtime, site) = (Runtime::new().unwrap(), Site::configured("observe_only = true"));
    let mock = switch(&runtime);
    add(&site, &mock, "--uplinks Ethernet1/8");
    site.ok("network create net --vlan 150");
    assert!(site.json("plan")["changes"][0]["to"].as_str().unwrap().contains("tagged 7,150"));
    site.refused("switch check sw1 Eth1/3", "only observes");
    assert!(
        mock.commands().iter().all(|command| ["show", "terminal", "!"].iter().any(|start| command.starts_with(start)))
    );
}
