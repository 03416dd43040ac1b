//! Networks, their VLANs, and what the ports carry as a result.

use crate::common::Site;
use crate::observe::shut;
use serde_json::json;

#[test]
fn sw1_a_port_with_no_network_carries_nothing() {
    let site = Site::with_nodes(2);
    let a = site.project("a");
    a.ok("lease create run --nodes 2 --for 1h --wait");
    let vlan = a.json("network create net")["vlan"].take();
    for node in ["n1", "n2"] {
        a.ok(&format!("network attach net {node} --wait"));
        assert_eq!(site.carried(node), json!([true, vlan, []]));
        a.ok(&format!("network detach net {node} --wait"));
        assert_eq!(site.carried(node), shut());
    }
    site.assert_sound();
}

#[test]
fn sw4_a_change_is_done_only_when_it_reads_back() {
    let check = |fault: &str| {
        let site = Site::with_nodes(2);
        let a = site.project("a");
        a.ok("lease create first --node n1 --for 1h --wait");
        let vlan = a.json("network create net")["vlan"].take();
        site.ok(&format!("switch fault sw1 {fault}"));
        a.refused("network attach net n1 --wait", "did not confirm");
        a.refused("lease create second --node n2 --for 1h --wait", "did not confirm");
        assert_eq!(a.get("/v1/nodes/n2")["state"], "preparing");
        assert_eq!(a.get("/v1/leases/second")["state"], "degraded");

        site.ok("switch fault sw1");
        site.await_state("n2", "leased");
        a.await_field("/v1/nodes/n1", "/status/networks_pending", false);
        assert_eq!(site.carried("n1"), json!([true, vlan, []]));
        site.assert_sound();
    };
    std::thread::scope(|scope| ["--fail", "--ignore"].map(|fault| drop(scope.spawn(move || check(fault)))));
}

#[test]
fn sw6_one_vlan_is_one_network() {
    let site = Site::empty();
    site.ok("switch add sw1 sim:// --vlans 100-101");
    let a = site.project("a");
    site.ok("network create pinned --vlan 100");
    assert_eq!(a.json("network create next")["vlan"], 101);
    a.refused("network create third", "no VLAN is free");
    site.refused("network create third --vlan 101", "in use");
    site.refused("network create third --vlan 102", "no switch was given");
    site.ok("network delete pinned");
    assert_eq!(a.json("network create third")["vlan"], 100);
    site.assert_sound();
}

#[test]
fn a_share_lets_a_project_in_and_its_end_puts_it_out() {
    let site = Site::with_nodes(2);
    let [a, b, c] = ["a", "b", "c"].map(|name| site.project(name));
    a.ok("lease create run --node n1 --for 1h --wait");
    b.ok("lease create run --node n2 --for 1h --wait");
    let (vlan, boot) = (a.json("network create net")["vlan"].take(), site.carried("n2")[1].take());
    a.ok("network attach net n1 --wait");
    a.refused("network share boot b", "never shared");
    a.ok("network share net b");
    b.ok("network attach net n2 --tagged --wait");
    assert_eq!(site.carried("n2"), json!([true, boot, [vlan]]));
    assert_eq!([&a, &b].map(|user| user.get("/v1/networks/net")["nodes"].take()), [json!(["n1"]), json!(["n2"])]);
    b.refused("network share net c", "owns it");
    b.refused("network delete net", "owns it");
    c.refused("network show net", "no network");

    a.ok("network unshare net b");
    b.await_field("/v1/nodes/n2", "/status/networks_pending", false);
    assert_eq!([site.carried("n1"), site.carried("n2")], [json!([true, vlan, []]), json!([true, boot, []])]);
    b.refused("network attach net n2", "no network");
    site.assert_sound();
}

#[test]
fn a_project_is_told_only_of_shares_that_it_had() {
    let site = Site::empty();
    let [a, b, c] = ["a", "b", "c"].map(|name| site.project(name));
    for verb in ["create net", "share net b", "share net b", "unshare net b", "unshare net b", "unshare net c"] {
        a.ok(&format!("network {verb}"));
    }
    assert_eq!(b.trail("net"), ["network.share", "network.unshare"]);
    assert!(c.trail("net").is_empty());
    site.assert_sound();
}

#[test]
fn a_provider_network_is_open_to_all_and_leaves_with_the_lease() {
    let site = Site::with_nodes(2);
    site.ok("network create public --provider --vlan 500");
    for (name, node) in [("a", "n1"), ("b", "n2")] {
        let tenant = site.project(name);
        tenant.ok(&format!("lease create run --node {node} --for 1h --wait"));
        tenant.ok(&format!("network attach public {node} --wait"));
        assert_eq!(site.carried(node), json!([true, 500, []]));
        assert_eq!(tenant.get("/v1/networks/public")["nodes"], json!([node]));
        tenant.refused("network delete public", "owns it");
    }
    site.ok("lease end run --project a --wait");
    assert_eq!([site.carried("n1"), site.carried("n2")], [shut(), json!([true, 500, []])]);
    site.assert_sound();
}

#[test]
fn each_nic_has_its_own_networks_and_all_are_shut_afterwards() {
    let site = Site::with_nodes(1);
    site.add_image();
    site.ok("switch add sw2 sim://");
    site.ok("node update n1 --set mac2=52:54:00:00:01:01 --set switch2=sw2 --set port2=p1");
    let a = site.project("a");
    a.ok("lease create run --node n1 --for 1h --image base --wait");
    let [boot, red, blue] =
        ["show boot", "create red", "create blue"].map(|verb| a.json(&format!("network {verb}"))["vlan"].take());
    assert_eq!(site.port("sw2", "n1")["enabled"], false);
    a.ok("network attach red n1 --wait");
    a.refused("network attach blue n1", "--tagged");
    a.refused("network attach blue n1 --nic nic3", "it has nic1, nic2");
    a.refused("network attach red n1 --tagged --nic nic1", "detach it first");
    a.refused("network detach boot n1", "reaches its disk");
    a.ok("network attach blue n1 --tagged --nic nic2 --wait");
    let second = site.port("sw2", "n1");
    assert_eq!(site.carried("n1"), json!([true, boot, []]));
    assert_eq!([&second["native"], &second["tagged"]], [&red, &json!([blue])]);

    a.ok("lease end run --wait");
    assert_eq!((site.carried("n1"), site.port("sw2", "n1")["enabled"].take()), (shut(), false.into()));
    site.assert_sound();
}
