//! Leases of several parts, and what they store for their start.

use crate::common::Site;
use crate::{during, hour, instant, strings};
use serde_json::json;

#[test]
fn several_parts_are_granted_whole_or_not_at_all() {
    let site = Site::with_fleet("gpu", &["", "", "", "A100"]);
    site.ok("address add 203.0.113.9-203.0.113.10");
    let (physics, rival) = (site.project("physics"), site.project("rival"));
    let all = "lease create all --nodes 2 --group 1:gpu --vlan data=120 --addresses 2";
    for (obstacle, part) in [
        ("--node n4", "not enough nodes matching `gpu`"),
        ("--vlan theirs=120", "VLAN 120 is taken"),
        ("--address 203.0.113.10", "not enough addresses"),
    ] {
        rival.book(&format!("obstacle {obstacle} {}", during(1, 5)));
        let before = site.json("calendar");
        let said = physics.refused(&format!("{all} {}", during(0, 2)), part);
        assert!(said.contains(&format!("the earliest start that fits is {}", hour(5))), "{said}");
        assert!(!said.contains("rival") && !said.contains("obstacle"), "{said}");
        assert_eq!((site.json("calendar"), physics.json("lease list --all")), (before, json!([])));
        rival.ok("lease end obstacle");
    }
    let lease = physics.json(&format!("{all} {}", during(0, 2)));
    assert_eq!((&lease["groups"][0]["nodes"], &lease["groups"][1]["nodes"]), (&json!(["n1", "n2"]), &json!(["n4"])));
    assert_eq!(lease["vlans"], json!([{"network": "data", "vlan": 120, "named": true}]));
    let shown = physics.ok("lease show all");
    for part in ["2: n4 (gpu)", "data (VLAN 120)", "203.0.113.9", "203.0.113.10"] {
        assert!(shown.contains(part), "{shown}");
    }
    physics.refused("lease create huge --nodes 5 --for 1h", "at no later time");
    site.assert_sound();
}

#[test]
fn the_earliest_start_is_the_first_gap_that_is_long_enough() {
    let site = Site::with_alike(2);
    let physics = site.project("physics");
    physics.book(&format!("a --nodes 1 --end {}", hour(1)));
    physics.book(&format!("b --nodes 1 {}", during(2, 4)));
    let start = |flags: &str| instant(&physics.json(&format!("lease create {flags} --start earliest"))["start"]);
    assert_eq!(start("long --nodes 2 --for 2h"), hour(4));
    assert_eq!(start("short --nodes 2 --for 1h"), hour(1));
    assert!(start("small --nodes 1 --for 1h") < hour(0));
    physics.refused("lease create c --nodes 1 --start earliest --end +1h", "needs a duration");
    site.assert_sound();
}

#[test]
fn a_group_takes_as_many_as_are_free_between_its_least_and_most() {
    let site = Site::with_alike(5);
    let physics = site.project("physics");
    assert_eq!(physics.book("a --nodes 1 --max-nodes 2 --for 1h").len(), 2);
    physics.refused("lease create b --nodes 4 --max-nodes 9 --for 1h", "3 free");
    // What one group only wishes for does not starve another.
    let groups = physics.json("lease create b --group 1-9 --group 1 --for 1h")["groups"].take();
    assert_eq!([0, 1].map(|group| strings(&groups[group]["nodes"]).len()), [2, 1]);
    site.assert_sound();
}

#[test]
fn like_gives_the_nodes_of_an_ended_lease_of_ones_own() {
    let site = Site::with_alike(4);
    let (physics, rival) = (site.project("physics"), site.project("rival"));
    physics.book("first --node n2 n4 --for 1h --wait");
    physics.ok("lease end first --wait");
    let again = physics.json(&format!("lease create again --like first {}", during(0, 1)));
    assert_eq!((&again["nodes"], &again["groups"][0]["named"]), (&json!(["n2", "n4"]), &json!(true)));
    physics.refused(&format!("lease create third --like first {}", during(0, 1)), "n2 is taken");
    rival.refused("lease create copy --like first --for 1h", "there is no lease");
    physics.book("bare --vlan data --for 1h");
    physics.refused("lease create copy --like bare --for 1h", "no nodes");
    site.assert_sound();
}

#[test]
fn a_future_lease_stores_its_image_volumes_networks_and_keys() {
    let site = Site::with_alike(2);
    site.add_image();
    let physics = site.project("physics");
    physics.ok("volume create work --image base");
    let standing = physics.json("network create standing")["vlan"].take();
    physics.write("key.pub", "ssh-ed25519 AAAA1 mine\n");
    physics.write("bad.pub", "rot13 AAAA1\n");
    let two = format!("lease create run --nodes 2 {}", during(0, 1));
    for (flags, cause) in [
        ("--image none", "there is no image"),
        ("--volume none", "there is no volume"),
        ("--network none", "there is no network"),
        ("--image base --ssh-key bad.pub", "SSH key"),
        ("--volume work,work", "twice"),
        ("--image base --network standing:native", "NICs"),
    ] {
        physics.refused(&format!("{two} {flags}"), cause);
    }
    physics.refused("lease create run --vlan data --image base --for 1h", "needs a node");
    let stored = "--image base --volume work --ssh-key key.pub --vlan own=300 --network own --network standing";
    physics.ok(&format!("{two} {stored} --label paper=draft"));
    assert_eq!(physics.json("volume list").as_array().unwrap().len(), 1);

    let lease = physics.json("lease update run --start now --wait");
    assert_eq!([0, 1].map(|node| lease["progress"][node]["volume"].clone()), ["work", "run-n2"]);
    assert_eq!(lease["labels"], json!({"paper": "draft"}));
    for node in ["n1", "n2"] {
        assert_eq!(site.port("sw1", node)["tagged"], json!([standing, 300]));
    }
    physics.ok("lease end run --wait");
    physics.refused("network show own", "there is no network");
    site.assert_sound();
}

#[test]
fn a_native_network_takes_the_port_of_a_node_that_boots_no_volume() {
    let site = Site::with_alike(1);
    site.project("physics").book("run --nodes 1 --vlan data=200 --network data:native --for 1h --wait");
    assert_eq!(site.port("sw1", "n1")["native"], 200);
    site.assert_sound();
}

#[test]
fn an_address_can_be_leased_alone_and_mapped_only_by_its_holder() {
    let site = Site::with_alike(2);
    let (physics, rival) = (site.project("physics"), site.project("rival"));
    physics.refused("address add 203.0.113.8/30", "operator");
    assert_eq!(site.json("address add 203.0.113.8/30").as_array().unwrap().len(), 4);
    site.refused("address add 203.0.113.11-203.0.113.12", "203.0.113.11");
    assert!(physics.book("door --address 203.0.113.9 --for 1h --wait").is_empty());
    physics.book("run --node n1 --for 1h --wait");
    rival.book("run --node n2 --for 1h --wait");
    rival.refused("address map 203.0.113.9 n2 --port 22", "lease it first");
    physics.refused("address map 203.0.113.9 n2 --port 22", "not in one of your leases");
    physics.refused("address map 203.0.113.9 n1 --port ssh", "not a port");
    let mapped = physics.json("address map 203.0.113.9 n1 --port 22 --port 53/udp");
    assert_eq!((&mapped["node"], &mapped["ports"]), (&json!("n1"), &json!(["22/tcp", "53/udp"])));
    assert_eq!(physics.json("address list")[1], mapped);
    let seen = rival.json("address list")[1].take();
    assert_eq!(json!([seen["state"], seen["project"], seen["node"], seen["ports"]]), json!(["held", null, null, []]));
    assert_eq!(physics.json("address unmap 203.0.113.9")["node"], json!(null));

    physics.ok("address map 203.0.113.9 n1 --port 22");
    site.refused("address delete 203.0.113.9", "physics/door");
    physics.ok("lease end door --wait");
    rival.book("door --address 203.0.113.9 --for 1h --wait");
    assert_eq!(rival.json("address show 203.0.113.9")["ports"], json!([]));
    site.ok("address delete 203.0.113.8");
    assert_eq!(site.json("resource list").as_array().unwrap().len(), 3);
    site.assert_sound();
}

#[test]
fn flags_that_make_no_sense_together_are_wrong_usage() {
    let site = Site::empty();
    for flags in [
        "",
        "--node n1 --same model",
        "--like a --nodes 1",
        "--group 1 --filter gpu",
        "--group gpu",
        "--vlan 120",
        "--nodes 1 --ssh-key key.pub",
    ] {
        assert_eq!(site.run(&format!("lease create a --for 1h {flags}")).status.code(), Some(2), "{flags}");
    }
    site.assert_sound();
}

#[test]
fn resources_of_an_operators_kind_are_leased_by_count_or_by_name() {
    let site = Site::configured("[resource_kinds.licence]");
    site.ok("resource add licence seat1 seat2 seat3");
    let physics = site.project("physics");
    let seats = |lease: &str| strings(&physics.lease(lease)["resources"][0]["names"]);
    physics.book(&format!("any --resource licence=2 {}", during(0, 2)));
    let wanted = seats("any").remove(0);
    physics.book(&format!("named --resource licence:{wanted} --end {} --wait", hour(1)));
    assert!(seats("any").len() == 2 && !seats("any").contains(&wanted));
    assert_eq!(physics.json(&format!("resource show {wanted}"))["lease"], "named");
    physics.refused(&format!("lease create more --resource licence {}", during(0, 1)), "of the kind licence");
    physics.refused("lease create other --resource scope --for 1h", "no resource of the kind");
    site.refused(&format!("resource delete {}", seats("any")[0]), "physics/any");
    physics.ok("lease end named --wait");
    site.ok(&format!("resource delete {wanted}"));
    assert_eq!(physics.json("resource list --kind licence").as_array().unwrap().len(), 2);
    site.assert_sound();
}
