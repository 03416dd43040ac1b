//! Maintenance, failing nodes, and leases that heal.

use crate::common::{Site, User, eventually};
use crate::{during, hour, strings};
use serde_json::{Value, json};

/// A lease on n1 with a volume, two further networks and a mapped address.
fn equipped(site: &Site) -> User {
    site.add_image();
    site.ok("address add 203.0.113.9");
    let physics = site.project("physics");
    let flags = "run --nodes 1 --image base --addresses 1 --vlan own=300 --network own --for 1h --wait";
    assert_eq!(physics.book(flags), ["n1"]);
    physics.ok("address map 203.0.113.9 n1 --port 22");
    physics.ok("network create later");
    physics.ok("network attach later n1 --tagged --wait");
    physics
}

#[track_caller]
fn assert_equipped(site: &Site, physics: &User, node: &str) {
    let lease = physics.json("lease wait run");
    assert_eq!((&lease["state"], &lease["nodes"]), (&json!("active"), &json!([node])));
    assert_eq!(physics.json("volume show run-n1")["node"], node);
    assert_eq!(site.port("sw1", node)["tagged"], json!([physics.json("network show later")["vlan"], 300]));
    let address = physics.json("address show 203.0.113.9");
    assert_eq!((&address["node"], &address["ports"]), (&json!(node), &json!(["22/tcp"])));
}

fn warnings(site: &Site) -> String {
    strings(&site.json("doctor")["warnings"]).join("\n")
}

#[test]
fn maintenance_is_previewed_and_then_the_lease_carries_on_elsewhere() {
    let site = Site::with_alike(2);
    let physics = equipped(&site);
    physics.refused("node maintain n1 --reason fan", "operator");
    let preview = site.ok("node maintain n1 --reason fan --dry-run");
    assert!(preview.contains("physics") && preview.contains("on another node"), "{preview}");
    assert_eq!(site.json("maintenance list"), json!([]));
    assert_equipped(&site, &physics, "n1");

    assert_eq!(site.json("node maintain n1 --reason fan")["affected"][0]["lease"], "run");
    assert_equipped(&site, &physics, "n2");
    assert!(physics.trail("run").ends_with(&["lease.degraded".into(), "lease.healed".into()]));
    site.await_state("n1", "maintenance");
    assert!(physics.ok("node list").contains("fan"));
    physics.refused("lease create more --node n1 --for 1h", "in maintenance");
    site.ok("maintenance end n1");
    physics.book("more --node n1 --for 1h --wait");
    site.assert_sound();
}

#[test]
fn without_a_spare_a_lease_is_degraded_until_its_node_is_back() {
    let site = Site::with_alike(1);
    let physics = equipped(&site);
    let window = site.json("node maintain n1 --reason fan")["windows"][0]["id"].take();
    assert_eq!(physics.lease("run")["state"], "degraded");
    physics.refused("lease wait run", "n1: it is in maintenance: fan");
    site.ok(&format!("maintenance end {}", window.as_str().unwrap()));
    assert_equipped(&site, &physics, "n1");
    site.assert_sound();
}

#[test]
fn a_window_begins_and_ends_by_the_clock() {
    let site = Site::with_alike(2);
    let physics = equipped(&site);
    site.ok("node maintain n1 --reason fan --start +2s --for 3s");
    eventually("the window has passed", 60, || (site.json("maintenance list") == json!([])).then_some(()));
    assert_equipped(&site, &physics, "n2");
    site.await_state("n1", "free");
    site.assert_sound();
}

#[test]
fn coming_maintenance_moves_pending_leases_and_degrades_those_that_cannot_move() {
    let site = Site::with_fleet("rack", &["r1", "r1", "r2"]);
    let physics = site.project("physics");
    physics.book(&format!("named --node n1 {}", during(0, 4)));
    assert_eq!(physics.book(&format!("any --nodes 1 {}", during(0, 4))), ["n2"]);
    let report = site.json(&format!("node maintain --filter rack='r1' --reason PDU {}", during(1, 2)));
    let effects: Vec<_> =
        report["affected"].as_array().unwrap().iter().map(|it| [&it["lease"], &it["effect"]]).collect();
    let expected = [["named", "will lack the node during that time"], ["any", "is moved to another node"]];
    assert_eq!(json!(effects), json!(expected));
    assert_eq!(physics.nodes_of("any"), ["n3"]);
    let named = physics.lease("named");
    assert_eq!((&named["state"], &named["started"]), (&json!("degraded"), &json!(false)));
    assert!(physics.ok("lease list").contains("n1 has maintenance"));
    physics.refused(&format!("lease create more --nodes 1 {}", during(0, 3)), &format!("fits is {}", hour(2)));
    site.ok("maintenance end n1 n2");
    assert_eq!(physics.lease("named")["state"], "pending");
    site.assert_sound();
}

#[test]
fn a_holder_replaces_a_bad_node_and_is_not_given_it_again() {
    let site = Site::with_alike(2);
    let physics = equipped(&site);
    physics.ok("lease replace run n1 --wait");
    assert_equipped(&site, &physics, "n2");
    physics.refused("lease replace run n2", "no node that matches");
    physics.book("named --node n1 --for 1h");
    physics.refused("lease replace named n1", "chosen by name");
    site.assert_sound();
}

fn sorted_nodes(lease: &Value) -> Vec<String> {
    let mut nodes = strings(&lease["nodes"]);
    nodes.sort();
    nodes
}

#[test]
fn lc6_when_the_third_of_four_nodes_fails_a_spare_replaces_it() {
    let site = Site::with_alike(5);
    site.add_image();
    let physics = site.project("physics");
    site.ok("node fault n3 --fail");
    let lease = physics.json("lease create run --nodes 4 --image base --for 1h --wait");
    assert_eq!(sorted_nodes(&lease), ["n1", "n2", "n4", "n5"]);
    assert_eq!(lease["state"], "active");
    assert_eq!(physics.json("volume show run-n3")["node"], "n5");
    site.assert_sound();
}

#[test]
fn a_node_that_failed_to_boot_is_replaced_when_a_spare_comes_free() {
    let site = Site::with_alike(2);
    site.add_image();
    site.ok("lease create other --node n2 --for 1h --wait");
    site.ok("node fault n1 --fail");
    site.refused("lease create run --nodes 1 --image base --for 1h --wait", "n1: its BMC");
    site.ok("lease end other --wait");
    let healed = site.json("lease wait run");
    assert_eq!((sorted_nodes(&healed), healed["progress"][0]["volume"].as_str()), (vec!["n2".into()], Some("run-n1")));
    site.assert_sound();
}

#[test]
fn lc6_without_a_spare_the_wait_says_why_and_ending_strands_nothing() {
    let site = Site::with_alike(4);
    site.add_image();
    let (physics, rival) = (site.project("physics"), site.project("rival"));
    site.ok("node fault n3 --fail");
    physics.refused(
        "lease create run --nodes 4 --vlan data=300 --network data --image base --for 1h --wait",
        "n3: its BMC",
    );
    physics.ok("lease end run");
    site.await_state("n3", "quarantined");
    assert_eq!(
        sorted_nodes(&rival.json("lease create next --nodes 3 --vlan data=300 --for 1h --wait")),
        ["n1", "n2", "n4"]
    );
    site.assert_sound();
}

#[test]
fn a_wait_rides_out_a_switch_that_fails_while_another_has_a_spare() {
    let site = Site::with_alike(2);
    site.ok("switch add sw2 sim://");
    site.ok("node disable n2");
    site.ok("node update n2 --set switch=sw2");
    site.ok("node enable n2");
    site.await_state("n2", "free");
    site.ok("switch fault sw1 --fail");
    assert_eq!(site.project("physics").book("run --nodes 1 --for 1h --wait"), ["n2"]);
    site.ok("switch fault sw1");
    site.await_state("n1", "free");
    site.assert_sound();
}

#[test]
fn op4_a_node_that_does_not_boot_is_set_aside_until_an_operator_has_seen_to_it() {
    let site = Site::with_fleet("cpus", &["8", "16"]);
    site.add_image();
    let physics = site.project("physics");
    site.ok("node fault n1 --fail");
    assert_eq!(physics.book("first --nodes 1 --image base --for 1h --wait"), ["n2"]);
    physics.ok("lease end first --wait");
    site.ok("node fault n1");
    eventually("n1 is set aside", 60, || warnings(&site).contains("n1 is set aside").then_some(()));
    assert!(site.ok("node show n1").contains("did not power it on"));
    assert_eq!(physics.book("second --nodes 1 --for 1h"), ["n2"]);
    physics.refused("lease create third --node n1 --for 1h", "quarantined");
    site.ok("node clean n1");
    site.await_state("n1", "free");
    assert_eq!(physics.book("third --nodes 1 --image base --for 1h --wait"), ["n1"]);
    site.assert_sound();
}

#[test]
fn healing_pauses_when_many_nodes_fail() {
    let site = Site::with_alike(6);
    site.add_image();
    let physics = site.project("physics");
    (1..=6).for_each(|n| _ = site.ok(&format!("node fault n{n} --fail")));
    physics.book("run --nodes 1 --image base --for 1h");
    eventually("the site has given up", 60, || site.trail("n4").contains(&"site.healing-paused".into()).then_some(()));
    assert!(warnings(&site).contains("common cause"));
    assert_eq!(physics.await_lease("run", "degraded")["nodes"], json!(["n4"]));
    assert_eq!(site.json("node list --filter state='free'").as_array().unwrap().len(), 2);
    site.assert_sound();
}

#[test]
fn a_degraded_lease_heals_after_the_site_was_killed() {
    let mut site = Site::with_alike(2);
    let mut physics = equipped(&site);
    site.ok("policy set max_nodes=2 --project physics");
    site.ok("node maintain n1 n2 n1 --reason power");
    site.await_state("n1", "maintenance");
    let stored = |site: &Site| {
        ["calendar", "maintenance list", "address list", "policy show --project physics"].map(|line| site.json(line))
    };
    let before = stored(&site);
    site.end(rustix::process::Signal::KILL);
    site.start_again();
    site.follow(&mut physics);
    assert_eq!(stored(&site), before);
    site.ok("maintenance end n2");
    assert_equipped(&site, &physics, "n2");
    site.assert_sound();
}

#[test]
fn pending_leases_leave_a_quarantined_node_before_others_book_the_spare() {
    let site = Site::with_fleet("cpus", &["8", "16"]);
    site.add_image();
    let (physics, rival) = (site.project("physics"), site.project("rival"));
    assert_eq!(physics.book(&format!("any --nodes 1 {}", during(0, 2))), ["n1"]);
    physics.book(&format!("named --node n1 {}", during(2, 4)));
    site.ok("node fault n1 --fail");
    rival.refused("lease create run --node n1 --image base --for 1h --wait", "n1: its BMC");
    rival.ok("lease end run");
    site.await_state("n1", "quarantined");
    eventually("the lease has moved", 20, || (physics.nodes_of("any") == ["n2"]).then_some(()));
    rival.refused(&format!("lease create later --nodes 1 {}", during(0, 2)), "0 free");
    assert_eq!(physics.lease("named")["state"], "degraded");
    assert_eq!(physics.trail("named").last().unwrap(), "lease.degraded");
    site.ok("node fault n1");
    eventually("n1 is set aside", 60, || warnings(&site).contains("n1 is set aside").then_some(()));
    site.ok("node clean n1");
    physics.await_lease("named", "pending");
    site.assert_sound();
}

#[test]
fn maintenance_in_a_leases_turnaround_takes_nothing_from_it() {
    let site = Site::with_alike(1);
    site.ok("policy set turnaround=1h");
    site.ok(&format!("lease create run --node n1 {}", during(0, 2)));
    assert_eq!(site.json(&format!("node maintain n1 --reason fan {}", during(2, 4)))["affected"], json!([]));
    assert_eq!(site.lease("run")["state"], "pending");
    site.refused("lease update run --extend 1m", "in maintenance");
    site.ok(&format!("lease update run --start now --end {}", hour(1)));
    site.ok("maintenance end n1");
    site.ok(&format!("node maintain n1 --reason fan --start {} --for 10m", hour(1)));
    site.refused("lease update run --extend 30m", &format!("the latest possible end is {}", hour(1)));
    site.assert_sound();
}

#[test]
fn maintenance_cannot_start_at_the_end_of_time() {
    let site = Site::with_alike(1);
    site.refused("node maintain n1 --reason fan --start 9999-12-30T21:00:00Z", "100 years");
    assert!(site.ok("calendar --ical").contains("END:VCALENDAR"));
}

#[test]
fn a_vlan_that_a_dead_switch_still_carries_is_not_the_next_leases() {
    let site = Site::with_alike(1);
    let (physics, rival) = (site.project("physics"), site.project("rival"));
    let first = physics.json("lease create run --nodes 1 --vlan data --network data --for 1h --wait");
    site.ok("switch fault sw1 --fail");
    physics.ok("lease end run");
    let next = rival.json("lease create next --vlan data --for 1h");
    assert_ne!(next["vlans"][0]["vlan"], first["vlans"][0]["vlan"]);
    assert_eq!(next["settled"], true);
}
