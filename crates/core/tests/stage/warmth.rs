use crate::rack::{Rack, named, on};
use jiff::SignedDuration;
use rackshare_core::BerthNews;
use rackshare_core::model::{Limit, NodeState, PowerAction};
use rackshare_core::request::{NewMaintenance, PolicyUpdate, WarmPoolSetting};

fn diskless(count: usize) -> Rack {
    let mut rack = Rack::new();
    (0..count).for_each(|_| rack.enrol(|_, server| server.hardware.disks.clear()));
    rack
}

fn running(rack: &Rack) -> usize {
    rack.servers.values().filter(|server| server.is_on).count()
}

#[test]
fn a_pool_keeps_so_many_of_its_kind_warm_and_the_rest_off() {
    let mut rack = diskless(3);
    rack.enrol(|_, server| server.hardware.gpus.push("A100".into()));
    assert_eq!(running(&rack), 0);
    let gpus = WarmPoolSetting { nodes: 1, filter: Some("gpus > 0".into()) };
    rack.ok(|txn, actor| txn.set_warm_pool(actor, "gpus", &gpus));
    rack.settle();
    assert_eq!(rack.warm(), ["n4"]);
    rack.keep_warm(3);
    assert_eq!((rack.warm().len(), running(&rack)), (3, 3));
    rack.keep_warm(0);
    assert_eq!((rack.warm(), running(&rack)), (vec!["n4"], 1));
}

#[test]
fn a_lease_takes_a_warm_node_and_another_is_warmed_in_its_place() {
    let mut rack = diskless(3);
    rack.keep_warm(1);
    let warm = rack.warm()[0].to_owned();
    let before = rack.server(&warm).power_ons;
    let lease = rack.lease("x", "a", |_| {}).unwrap();
    rack.settle();
    assert_eq!(lease.nodes().next().unwrap().name.as_str(), warm);
    assert_eq!(rack.server(&warm).power_ons, before);
    assert!(rack.machine(&warm).boot.unwrap().warm);
    assert!(rack.warm().len() == 1 && rack.warm() != [warm.as_str()]);
}

#[test]
fn a_lease_without_an_image_gets_its_node_off() {
    let mut rack = diskless(1);
    rack.keep_warm(1);
    rack.lease("x", "a", |request| request.image = None).unwrap();
    rack.settle();
    assert_eq!((rack.machine("n1").state(), running(&rack)), (NodeState::Leased, 0));
}

#[test]
fn a_reservation_is_warmed_in_time() {
    let mut rack = diskless(2);
    let start = rack.now + SignedDuration::from_hours(2);
    rack.lease("x", "a", |request| request.start = Some(start)).unwrap();
    rack.wait(SignedDuration::from_mins(109));
    assert_eq!(running(&rack), 0);
    rack.wait(SignedDuration::from_mins(2));
    assert_eq!(rack.warm(), ["n1"]);
    rack.wait(SignedDuration::from_mins(10));
    assert!(rack.machine("n1").boot.unwrap().warm);
}

#[test]
fn cleaning_comes_before_warmth_when_vlans_are_short() {
    let mut rack = diskless(3);
    let policy = PolicyUpdate { set: [(Limit::MaxStageVlans, Some(1))].into(), unset: Vec::new() };
    rack.ok(|txn, actor| txn.update_policy(actor, None, &policy));
    rack.lease("x", "a", on("n3")).unwrap();
    rack.keep_warm(2);
    assert_eq!(rack.warm().len(), 1);
    rack.end("x");
    assert_eq!((rack.machine("n3").state(), rack.server("n3").memory.clone()), (NodeState::Free, None));
    assert_eq!(rack.state.berths.iter().count(), 1);
}

#[test]
fn a_node_whose_agent_is_gone_is_warmed_again() {
    let mut rack = diskless(1);
    rack.keep_warm(1);
    let (berth, before) = (rack.state.berths.iter().next().unwrap().id, rack.servers["n1"].power_ons);
    rack.report(|txn| txn.berth_reported(berth, BerthNews::Gone));
    rack.settle();
    assert_eq!((rack.warm().len(), rack.server("n1").power_ons), (1, before + 1));
}

#[test]
fn a_warm_node_leaves_its_vlan_for_maintenance_for_its_power_button_and_for_good() {
    let mut rack = diskless(3);
    rack.keep_warm(3);
    let window = NewMaintenance { nodes: vec!["n1".into()], reason: "fan".into(), ..NewMaintenance::default() };
    rack.ok(|txn, actor| txn.plan_maintenance(actor, &window));
    rack.ok(|txn, actor| txn.set_power(actor, "n2", PowerAction::Cycle));
    rack.ok(|txn, actor| txn.disable_nodes(actor, &named("n3")));
    rack.settle();
    assert_eq!(rack.state.berths.iter().count(), 0);
    assert!(rack.state.machines.iter().all(|machine| machine.wiring.carried.is_empty()));
    assert_eq!((rack.machine("n3").state(), running(&rack)), (NodeState::Unmanaged, 1));
}
