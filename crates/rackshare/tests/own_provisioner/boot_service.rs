//! Leases that decline the boot service.

use crate::common::Site;
use crate::{Bmc, SYSTEMS, text};
use rackshare_api::request::{NetworkLink, NewLease, NodeGroup};
use serde_json::json;

#[test]
fn bd6_no_path_leads_a_node_to_the_boot_service_that_its_lease_declined() {
    let site = Site::with_nodes(3);
    site.add_image();
    site.ok("address add 203.0.113.9");
    let tenant = site.project("alpha");
    let [pxe, data] = ["pxe", "data"].map(|name| tenant.json(&format!("network create {name}"))["vlan"].take());
    tenant.ok("volume create root --image base");
    let lease = tenant.json(
        "lease create own --nodes 1 --addresses 1 --for 1h --no-boot-service --network pxe --network data --wait",
    );
    let bmc = Bmc::of(&tenant, "own");
    let assert_own = |node: &str| {
        for line in [
            format!("node boot {node} --image base"),
            format!("node boot {node} --volume root"),
            format!("network attach boot {node}"),
            format!("network attach boot {node} --tagged"),
            format!("volume attach root {node}"),
            format!("address map 203.0.113.9 {node}"),
        ] {
            tenant.refused(&line, "has no boot service");
        }
        tenant.ok(&format!("node boot-device {node} network"));
        assert_eq!(bmc.reset(node, "ForceRestart").status, 204);
        let port = site.port("sw1", node);
        assert_eq!((&port["native"], &port["tagged"]), (&pxe, &json!([data])));
        assert_eq!(tenant.json("network show boot")["vlan"], json!(null));
        site.assert_sound();
    };
    let first = text(&lease["nodes"][0]);
    assert_own(first);

    tenant.ok(&format!("lease replace own {first} --wait"));
    let healed = bmc.members(SYSTEMS);
    assert!(healed.len() == 1 && healed[0] != first);
    assert_own(&healed[0]);

    site.ok(&format!("node maintain {} --reason fan", healed[0]));
    site.await_state(first, "free");
    tenant.ok("lease wait own");
    let spare = bmc.members(SYSTEMS);
    assert_ne!(spare, healed);
    assert_own(&spare[0]);

    tenant.ok(&format!("lease create served --node {first} --for 1h --image base --wait"));
    assert_eq!(site.port("sw1", first)["native"], tenant.json("network show boot")["vlan"]);
    assert_eq!(site.port("sw1", &spare[0])["native"], pxe);
}

#[test]
fn such_a_lease_needs_a_native_network_and_takes_no_image() {
    let site = Site::with_nodes(1);
    site.add_image();
    site.ok("network create pxe");
    site.refused("lease create own --nodes 1 --for 1h --no-boot-service --network pxe:tagged", "not tagged");
    let request = NewLease {
        name: "own".into(),
        duration_s: Some(60),
        nodes: vec![NodeGroup { count: Some(1), ..NodeGroup::default() }],
        networks: vec![NetworkLink { network: "pxe".into(), tagged: false }],
        image: Some("base".into()),
        no_boot_service: true,
        ..NewLease::default()
    };
    let refusal = tokio::runtime::Runtime::new().unwrap().block_on(site.client().create_lease(&request)).unwrap_err();
    assert!(refusal.to_string().contains("booted by the boot service"), "{refusal}");

    let lease = site.json("lease create own --nodes 1 --for 1h --no-boot-service --vlan mine --network mine --wait");
    assert_eq!(
        (&lease["no_boot_service"], &site.port("sw1", "n1")["native"]),
        (&json!(true), &lease["vlans"][0]["vlan"])
    );
}
