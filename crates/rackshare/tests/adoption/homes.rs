//! Nodes that are taken over as they run.

use crate::common::eventually;
use crate::{PRODUCTION_VLAN, Rack};
use serde_json::json;

#[test]
fn an_adopted_node_is_untouched_until_its_owner_leases_it_and_then_returns_home() {
    let mut rack = Rack::in_production();
    let before = rack.hardware();
    assert!(rack.site.ok("node adopt n1 --dry-run").contains("port-channel 1"));
    assert_eq!(rack.site.json("node show n1")["state"], "unmanaged");
    rack.site.ok("node adopt n1");
    rack.behind_its_back(&[]);
    assert_eq!(rack.site.json("node show n1")["state"], "home");
    assert_eq!(rack.site.json("plan")["changes"], json!([]));
    rack.site.project("other").refused("lease create run --node n1 --for 1h", "belongs to another project");
    // Any other node is taken first.
    assert_eq!(rack.owner.json("lease create any --nodes 1 --for 1h --wait")["nodes"], json!(["n3"]));
    rack.owner.ok("lease end any --wait");
    let untouched = |rack: &Rack| before.iter().all(|(part, was)| rack.hardware()[part] == *was);
    assert!(untouched(&rack));
    rack.site.assert_sound();

    rack.owner.ok("lease create run --node n1 --for 1h --wait");
    let (first, second) = (rack.port("a1"), rack.port("b1"));
    assert!(first["native"] != PRODUCTION_VLAN && first["tagged"] == json!([]) && first["bond"].is_null());
    assert_eq!(second["enabled"], false);
    assert_eq!(rack.owner.json("node show n1")["status"]["power"], "off");
    // As its holder might, from inside.
    rack.behind_its_back(&[json!({"Bios": [rack.id("node", "n1"), {}, {}]})]);
    rack.site.assert_sound();

    rack.owner.ok("lease end run --wait");
    rack.behind_its_back(&[]);
    eventually("it is as it was", 60, || untouched(&rack).then_some(()));
    assert_eq!(rack.site.json("node show n1")["state"], "home");
    assert_eq!(rack.site.json("doctor"), json!({"findings": [], "warnings": []}));

    rack.site.ok("node disable n1");
    assert!(untouched(&rack) && rack.site.json("node show n1")["home"] == json!([]));
}

#[test]
fn an_adopted_node_yields_to_a_borrower_and_goes_home_afterwards() {
    let rack = Rack::in_production();
    let (before, guest) = (rack.hardware(), rack.site.project("guest"));
    rack.site.ok("node adopt n1");
    rack.site.ok("market create open --rule posted");
    let offer = "offer create spare --market open --node n1 --end +1d --price 0";
    rack.owner.refused(&format!("{offer} --erase-disks"), "would destroy the system that it goes home to");
    rack.owner.ok(&format!("{offer} --expose-disks"));
    guest.ok("lease create run --node n1 --for 1h --wait");
    assert!(rack.port("a1")["native"] != PRODUCTION_VLAN);
    guest.ok("lease end run --wait");
    rack.site.await_state("n1", "home");
    eventually("it is as it was", 60, || before.iter().all(|(part, was)| rack.hardware()[part] == *was).then_some(()));
    rack.site.assert_sound();
}

#[test]
fn a_home_that_could_not_be_kept_apart_or_put_back_is_refused() {
    let mut rack = Rack::in_production();
    let switch = rack.id("switch", "sw1");
    let trunk = json!({"enabled": true, "native": 1, "tagged": (2..=4094).collect::<Vec<_>>()});
    let routed = json!({"enabled": true, "native": null, "tagged": [], "oddity": "a routed port"});
    for (port, cause) in [(trunk, "which tenants are dealt"), (routed, "a routed port")] {
        rack.behind_its_back(&[json!({"Port": [switch, "b2", port]})]);
        rack.site.refused("node adopt n1 n2", cause);
    }
    rack.site.ok("node fault n1 --fail");
    rack.site.refused("node adopt n1", "its BMC");
    rack.site.ok("node fault n1");
    rack.site.refused("node adopt n3", "is free");
    assert_eq!(rack.site.json("node show n1")["state"], "unmanaged");

    rack.site.ok("node adopt n1");
    rack.site.refused("switch update sw1 --vlans 10-999", "the home of n1");
    rack.site.refused("node update n1 --owner site", "adopt it again");
    rack.site.assert_sound();
}

#[test]
fn no_other_request_or_failure_sends_a_lease_to_a_home() {
    let Rack { site, owner } = Rack::in_production();
    site.ok("node adopt n1");
    assert_eq!(owner.json("lease create later --nodes 1 --start +20m --for 1h")["nodes"], json!(["n3"]));
    site.project("other").refused("lease create run --nodes 1 --for 1h", "earliest");
    site.ok("node maintain n3 --reason fan");
    let lease = owner.json("lease show later");
    assert_eq!((&lease["nodes"], &lease["state"]), (&json!(["n3"]), &json!("degraded")));
    site.assert_sound();
}

#[test]
fn a_failing_bmc_neither_cuts_a_home_off_nor_keeps_it_from_starting() {
    let rack = Rack::in_production();
    let Rack { site, owner } = &rack;
    site.ok("node adopt n1");
    let before = rack.port("a1");
    let failures = |count| {
        let failed = || site.ok("audit").matches("node.power-failed").count();
        eventually("the BMC has failed", 120, || (failed() >= count).then_some(()));
    };
    site.ok("node fault n1 --fail");
    owner.ok("lease create run --node n1 --for 1h");
    failures(1);
    assert_eq!((rack.port("a1"), &site.json("node show n1")["state"]), (before.clone(), &json!("home")));

    site.ok("node fault n1");
    site.await_state("n1", "leased");
    site.ok("switch fault sw1 --delay 1s");
    owner.ok("lease end run --wait");
    site.ok("node fault n1 --fail");
    failures(3);
    site.ok("node fault n1");
    eventually("it runs again", 120, || (site.json("node show n1")["status"]["power"] == "on").then_some(()));
    assert_eq!(rack.port("a1"), before);
    site.assert_sound();
}

#[test]
fn a_node_that_was_off_stays_off_and_has_its_settings_at_its_next_start() {
    let mut rack = Rack::in_production();
    let node = rack.id("node", "n1");
    rack.behind_its_back(&[json!({"Power": [node, "off"]})]);
    rack.site.ok("node adopt n1");
    rack.owner.ok("lease create run --node n1 --for 1h --wait");
    rack.behind_its_back(&[json!({"Bios": [node, {}, {}]})]);
    rack.owner.ok("lease end run --wait");
    eventually("it is home", 60, || rack.site.ok("audit").contains("node.home ").then_some(()));
    assert_eq!(rack.site.json("node show n1")["status"]["power"], "off");
    rack.owner.ok("node power n1 on");
    assert_eq!(rack.hardware()[&format!("Bios {}", node.as_str().unwrap())][0], "Enabled");
}
