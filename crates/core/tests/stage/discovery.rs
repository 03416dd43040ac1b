use crate::rack::{Rack, named, on};
use rackshare_core::facts::Hardware;
use rackshare_core::model::NodeState;
use serde_json::json;

#[test]
fn findings_become_properties_unless_the_inventory_states_others() {
    let mut rack = Rack::new();
    rack.enrol(|spec, _| _ = spec.properties.insert("cpus".into(), 4.into()));
    let properties = &rack.node("n1").properties;
    let found = ["cpus", "memory_gb", "disk_gb", "architecture"].map(|key| properties[key].clone());
    assert_eq!(found, [json!(4), json!(16), json!(100), json!("x86_64")]);
}

#[test]
fn a_difference_sets_the_node_aside_until_it_is_undone_or_accepted() {
    type Change = fn(&mut Hardware);
    let changes: [(Change, &str); 3] = [
        (|it| (it.memory_mb, _) = (8192, it.dimms.pop()), "the DIMM of 8192 MiB in \"B1\" is missing"),
        (
            |it| it.nics[0].neighbour.as_mut().unwrap().port_id = "p9".into(),
            "has moved from s.example p1 to s.example p9",
        ),
        (|it| it.disks.clear(), "the disk \"d1\""),
    ];
    for (change, words) in changes {
        let mut rack = Rack::with_nodes(1);
        let sound = rack.server("n1").hardware.clone();
        for is_accepted in [false, true] {
            rack.lease("x", "a", on("n1")).unwrap();
            rack.settle();
            change(&mut rack.server("n1").hardware);
            rack.end("x");
            assert!(rack.quarantine("n1").contains(words), "{}", rack.quarantine("n1"));
            if is_accepted {
                assert_eq!(rack.ok(|txn, actor| txn.accept_hardware(actor, &named("n1"))).len(), 1);
            } else {
                rack.server("n1").hardware = sound.clone();
                rack.ok(|txn, actor| txn.retry_cleaning(actor, "n1", false));
            }
            rack.settle();
            assert_eq!(rack.machine("n1").state(), NodeState::Free);
        }
        assert_eq!(rack.node("n1").properties["memory_gb"], rack.server("n1").hardware.memory_mb / 1024);
    }
}

#[test]
fn a_bmc_address_is_enough() {
    let mut rack = Rack::with_nodes(1);
    rack.enrol(|spec, _| spec.nics = None);
    rack.enrol(|spec, _| spec.nics.as_mut().unwrap()[0].mac = None);
    for number in [2, 3] {
        let node = rack.node(&format!("n{number}"));
        let cables: Vec<_> = node.cabled().map(|(nic, port)| format!("{} {port}", nic.mac.as_ref().unwrap())).collect();
        assert_eq!(cables, [format!("02:00:00:00:00:0{number} port p{number} of s")]);
        rack.lease(node.name.as_str(), "a", on(node.name.as_str())).unwrap();
        rack.settle();
        assert_eq!(rack.machine(node.name.as_str()).state(), NodeState::Leased);
    }
}

#[test]
fn without_lldp_it_gets_no_port_and_gives_the_spare_ones_back() {
    let mut rack = Rack::new();
    rack.enrol(|spec, server| (spec.nics, server.hardware.nics[0].neighbour) = (None, None));
    assert!(rack.quarantine("n1").contains("LLDP") && rack.node("n1").nics.is_empty());
    rack.enrol(|spec, _| spec.nics = None);
    assert_eq!(rack.machine("n2").state(), NodeState::Free);
}

#[test]
fn a_bmc_and_a_port_of_different_servers_are_found_out() {
    let mut rack = Rack::with_nodes(1);
    let first = rack.server("n1").hardware.clone();
    rack.enrol(|_, server| server.hardware = first);
    assert!(rack.quarantine("n2").contains("has a NIC of n1"));
}

#[test]
fn a_difference_that_is_found_while_warming_counts_too() {
    let mut rack = Rack::with_nodes(1);
    rack.server("n1").hardware.dimms.pop();
    rack.keep_warm(1);
    assert!(rack.quarantine("n1").contains("DIMM") && !rack.server("n1").is_on);
}
