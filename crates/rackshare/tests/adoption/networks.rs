//! VLANs that were there before, jumbo frames and bonds.

use crate::{PRODUCTION_VLAN, Rack};
use serde_json::json;

#[test]
fn a_registered_vlan_is_its_projects_and_is_never_dealt_out() {
    let rack = Rack::in_production();
    let Rack { site, owner } = &rack;
    site.ok("switch update sw1 --vlans 100-102");
    owner.refused("network register mine --vlan 20", "operators");
    site.ok(&format!("network register production --vlan {PRODUCTION_VLAN} --project lab --mtu 9000"));
    site.ok("network register storage --vlan 100 --project lab");
    site.refused("network register twin --vlan 20", "another network's");
    site.refused("switch update sw1 --vlans 2-102", "the registered network");
    owner.refused("network delete storage", "operators");
    site.ok("network delete lab/storage");
    assert_eq!(owner.json("network create fresh")["vlan"], 101);

    owner.ok("lease create run --node n3 --for 1h --wait");
    owner.ok("network attach production n3 --nic nic2 --wait");
    let port = rack.port("b3");
    assert_eq!((&port["native"], &port["mtu"]), (&json!(PRODUCTION_VLAN), &json!(9000)));
    site.ok("switch update sw1 --vlans 101-110");
    site.project("other").refused("network show production", "there is no network");
    site.assert_sound();
}

#[test]
fn a_bond_across_a_pair_boots_on_one_link_and_ends_with_the_lease() {
    let rack = Rack::in_production();
    let Rack { site, owner } = &rack;
    site.ok("node adopt n1");
    site.ok("switch add sw2 sim://");
    site.ok("node update n3 --set switch2=sw2");
    site.add_image();
    owner.ok("lease create run --node n3 --for 1h --image base --wait");
    owner.refused("node bond n3 nic1 nic2", "not a pair");
    site.ok("switch update sw2 --peer sw1");
    owner.refused("node bond n3", "no port-channel");
    ["sw1", "sw2"].iter().for_each(|switch| drop(site.ok(&format!("switch update {switch} --port-channels 1-9"))));

    owner.ok("network create data");
    owner.ok("node bond n3");
    owner.ok("network attach data n3 --nic nic2 --tagged --wait");
    let (mut first, mut second) = (rack.port("a3"), rack.port("b3"));
    // The first is n1's, at home.
    assert_eq!(first["bond"].take(), json!({"id": 2, "across_pair": true, "boots": true}));
    assert_eq!(second["bond"].take(), json!({"id": 2, "across_pair": true, "boots": false}));
    assert!(first == second && first["tagged"].as_array().unwrap().len() == 1 && first["native"].is_number());
    site.assert_sound();

    owner.ok("node unbond n3");
    assert_eq!((&rack.port("a3")["enabled"], &rack.port("b3")["enabled"]), (&json!(true), &json!(false)));
    owner.ok("node bond n3");
    owner.ok("lease end run --wait");
    assert!(
        ["a3", "b3"].map(|port| rack.port(port)).iter().all(|port| port["bond"].is_null() && port["enabled"] == false)
    );
    site.assert_sound();
}
