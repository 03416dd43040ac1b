//! Which nodes a lease gets, and how pending ones move to make room.

use crate::common::Site;
use crate::{during, hour};

#[test]
fn a_request_is_granted_while_enough_nodes_are_free_at_every_instant() {
    let site = Site::with_alike(2);
    let (physics, rival) = (site.project("physics"), site.project("rival"));
    let early = rival.json(&format!("lease create early --nodes 1 {}", during(0, 2)));
    // Wear is spread, so neither node is free throughout.
    assert_ne!(rival.book(&format!("late --nodes 1 {}", during(3, 5))), rival.nodes_of("early"));
    let long = physics.book(&format!("long --nodes 1 {}", during(0, 5)));
    assert_eq!(rival.nodes_of("early"), rival.nodes_of("late"));
    assert_ne!(rival.nodes_of("early"), long);
    for term in ["id", "start", "end", "cost", "state"] {
        assert_eq!(rival.lease("early")[term], early[term]);
    }
    physics.refused(&format!("lease create more --nodes 1 {}", during(1, 3)), "0 free");
    site.assert_sound();
}

#[test]
fn naming_a_node_moves_a_pending_lease_but_only_to_a_node_that_matches() {
    let site = Site::with_fleet("cpus", &["8", "32", "32"]);
    let (physics, rival) = (site.project("physics"), site.project("rival"));
    assert_eq!(rival.book(&format!("any --nodes 1 --filter cpus>=32 {}", during(0, 2))), ["n2"]);
    physics.book(&format!("a --node n2 {}", during(1, 3)));
    assert_eq!(rival.nodes_of("any"), ["n3"]);
    physics.refused(&format!("lease create b --node n3 {}", during(1, 3)), "n3 is taken");
    assert_eq!(rival.nodes_of("any"), ["n3"]);
    site.assert_sound();
}

#[test]
fn an_extension_moves_a_pending_lease_out_of_its_way() {
    let site = Site::with_fleet("cpus", &["8", "16"]);
    let (physics, rival) = (site.project("physics"), site.project("rival"));
    assert_eq!(physics.book(&format!("run --nodes 1 --end {} --wait", hour(0))), ["n1"]);
    assert_eq!(rival.book(&format!("next --nodes 1 {}", during(0, 2))), ["n1"]);
    assert_eq!(physics.json("lease update run --extend 1h")["end"], hour(1).to_string());
    assert_eq!([physics.nodes_of("run"), rival.nodes_of("next")], [["n1"], ["n2"]]);
    site.assert_sound();
}

#[test]
fn nodes_stay_alike_through_moves_growth_and_healing() {
    let site = Site::with_fleet("model", &["a", "b", "a", "b", "b", "b", "c"]);
    let (physics, rival) = (site.project("physics"), site.project("rival"));
    physics.refused("lease create five --nodes 5 --same model --for 1h", "the same model");
    physics.refused("lease create typo --nodes 2 --same modle --for 1h", "model");
    physics.refused("lease create own --nodes 2 --same name --for 1h", "not in their name");
    assert_eq!(physics.book(&format!("run --nodes 3 --same model {}", during(0, 2))), ["n2", "n4", "n5"]);
    rival.book(&format!("a --node n2 {}", during(0, 2)));
    assert_eq!(physics.nodes_of("run"), ["n6", "n4", "n5"]);
    rival.refused(&format!("lease create b --node n4 {}", during(0, 2)), "n4 is taken");
    physics.refused("lease update run --nodes 4", "the same model");

    physics.ok("lease update run --start now --wait");
    site.ok("node maintain n4 --reason fan");
    assert_eq!(physics.lease("run")["state"], "degraded");
    rival.ok("lease end a");
    let mut healed = physics.nodes_of("run");
    healed.sort();
    assert_eq!(healed, ["n2", "n5", "n6"]);
    physics.ok("lease wait run");
    site.assert_sound();
}

#[test]
fn scarce_hardware_is_spent_last() {
    let rows = ["1,a,,", "2,a,A100,", "3,rare,,", "4,a,,", "5,a,,1", "6,a,,"];
    let site = Site::with_fleet("rack,model,gpu,scarcity", &rows);
    let physics = site.project("physics");
    let order = [1, 2, 3, 4, 5, 6].map(|n| physics.book(&format!("l{n} --nodes 1 --for 1h")).remove(0));
    assert_eq!(order, ["n1", "n4", "n6", "n3", "n2", "n5"]);
    site.assert_sound();
}

#[test]
fn wear_is_spread() {
    let site = Site::with_alike(3);
    let physics = site.project("physics");
    let used = [1, 2, 3].map(|_| {
        let node = physics.book("run --nodes 1 --for 1h --wait").remove(0);
        crate::let_a_second_pass();
        physics.ok("lease end run --wait");
        node
    });
    assert_eq!(used, ["n1", "n2", "n3"]);
    site.assert_sound();
}

#[test]
fn leases_at_different_times_share_a_vlan_and_leave_the_rest_to_networks_with_no_end() {
    let site = Site::with_alike(1);
    site.ok("switch update sw1 --vlans 100-102");
    site.add_image();
    let physics = site.project("physics");
    (0..3).for_each(|n| _ = physics.book(&format!("l{n} --vlan data {}", during(n, n + 1))));
    physics.ok("network create standing");
    physics.book("run --nodes 1 --image base --for 1h --wait");
    site.assert_sound();
}

#[test]
fn a_pending_lease_leaves_a_node_that_no_longer_is_what_it_asked_for() {
    let site = Site::with_fleet("model", &["a", "a", "a", "b"]);
    let physics = site.project("physics");
    assert_eq!(physics.book(&format!("run --nodes 2 --same model --filter model!='c' {}", during(0, 2))), ["n1", "n2"]);
    site.ok("node update n1 --set model=b");
    assert_eq!(physics.nodes_of("run"), ["n3", "n2"]);

    site.ok("node update n2 --set model=c");
    assert_eq!(physics.lease("run")["state"], "degraded");
    assert!(physics.ok("lease show run").contains("n2 no longer matches"));
    assert_eq!(physics.trail("run").last().unwrap(), "lease.degraded");
    site.ok("node update n4 --set model=a");
    assert_eq!(physics.nodes_of("run"), ["n3", "n4"]);
    assert_eq!(physics.lease("run")["state"], "pending");
    site.assert_sound();
}
