//! A site on a real Open vSwitch, whose ports can also be changed behind its back.

use crate::common::{Site, eventually};
use crate::namespaces::{SWITCH_URL, in_namespaces, port_settings, run, start_switch};

const TRUNK_FOR_ALL: &str = "[] [] []";
const SHUT: &str = "trunk [] [4095]";

/// n1 is leased and n2 is free. n3 is unmanaged, and the uplink is no node's.
fn with_site(scenario: impl FnOnce(&Site)) {
    in_namespaces(|| {
        start_switch(&["p1", "p2", "p3", "uplink"]);
        let site = Site::configured("sweep = '1s'");
        site.ok(&format!("switch add sw1 {SWITCH_URL} --vlans 100-199"));
        site.write("nodes.csv", "name,bmc,switch,port\nn1,sim://,sw1,p1\nn2,sim://,sw1,p2\nn3,sim://,sw1,p3");
        for line in ["node import nodes.csv", "node enable n1 n2 --dry-run", "network create net --vlan 100"] {
            site.ok(line);
        }
        assert_eq!(["p1", "p2"].map(port_settings), [TRUNK_FOR_ALL; 2]);
        site.ok("node enable n1 n2");
        site.ok("lease create run --node n1 --for 1h --wait");
        site.await_state("n2", "free");
        scenario(&site);
        assert_eq!(["p3", "uplink"].map(port_settings), [TRUNK_FOR_ALL; 2]);
        site.assert_sound();
    });
}

#[test]
fn sw2_a_port_that_carried_every_vlan_ends_with_exactly_its_own() {
    with_site(|site| {
        site.ok("network detach boot n1 --wait");
        site.ok("network attach net n1 --tagged --wait");
        assert_eq!(["p1", "p2"].map(port_settings), ["trunk [] [100]", SHUT]);
    });
}

#[test]
fn sw3_a_vlan_added_by_hand_is_removed_and_the_operator_is_told() {
    with_site(|site| {
        site.ok("network attach net n1 --wait");
        run("ovs-vsctl set Port p1 vlan_mode=native-untagged trunks=[200] -- set Port p2 trunks=[100]");
        eventually("both are repaired", 60, || {
            (["p1", "p2"].map(port_settings) == ["access 100 []", SHUT]).then_some(())
        });
        for node in ["n1", "n2"] {
            assert!(site.trail(node).contains(&"node.drift".into()));
        }
        assert!(site.ok("audit --subject n1").contains("tagged 200"));
    });
}
