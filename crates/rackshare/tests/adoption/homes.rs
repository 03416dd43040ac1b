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
