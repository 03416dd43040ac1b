//! The limits of a site and of its projects.

use crate::common::{Site, eventually};
use crate::{during, hour, instant};
use serde_json::json;

#[test]
fn a_projects_policy_comes_before_the_sites() {
    let site = Site::with_alike(3);
    let (physics, rival) = (site.project("physics"), site.project("rival"));
    assert_eq!(physics.json("policy show")["limits"], json!({}));
    site.ok("policy set max_duration=1d12h max_nodes=1 max_leases=5");
    site.ok("policy set max_nodes=2 max_duration=none --project physics");
    assert_eq!(physics.json("policy show")["limits"], json!({"max_nodes": 2, "max_leases": 5}));
    assert!(rival.ok("policy show").contains("1d12h"));
    physics.refused("policy set max_nodes=9 --project physics", "operator");
    rival.refused("policy show --project physics", "there is no project");
    rival.refused("lease create a --nodes 1 --for 2d", "max_duration");
    physics.book("a --nodes 2 --for 30d");

    site.ok("policy unset max_nodes max_duration --project physics");
    assert_eq!(physics.json("policy show")["limits"], site.json("policy show")["limits"]);
    // A lease that exists keeps its terms, and can be made smaller.
    physics.ok("lease update a --end +20d");
    physics.refused("lease update a --extend 1h", "max_duration");
    for wrong in ["max_node=1", "max_nodes=1h", "max_duration=7", "max_nodes"] {
        assert_eq!(site.run(&format!("policy set {wrong}")).status.code(), Some(2), "{wrong}");
    }
    site.assert_sound();
}

#[test]
fn quotas_count_what_is_held_at_one_instant() {
    let site = Site::with_alike(4);
    site.ok("address add 203.0.113.8/30");
    site.ok("policy set max_nodes=2 max_addresses=1 max_vlans=1");
    let physics = site.project("physics");
    assert_eq!(physics.book(&format!("a --nodes 1 --max-nodes 4 --addresses 1 --vlan a {}", during(0, 2))).len(), 2);
    for (part, quota) in [("--nodes 1", "max_nodes"), ("--addresses 1", "max_addresses"), ("--vlan b", "max_vlans")] {
        let said = physics.refused(&format!("lease create b {part} {}", during(1, 3)), quota);
        assert!(said.contains(&format!("fits is {}", hour(2))), "{said}");
    }
    physics.book(&format!("b --nodes 2 --addresses 1 --vlan b {}", during(2, 3)));
    physics.refused("lease update a --nodes 3", "max_nodes");
    physics.refused("lease update a --extend 1m", "at once");
    site.ok("policy set max_networks=1");
    physics.ok("network create first");
    physics.refused("network create second", "max_networks");
    site.assert_sound();
}

#[test]
fn node_hours_open_leases_and_lead_time_are_limited() {
    let site = Site::with_alike(4);
    site.ok("policy set max_node_hours=10 max_leases=2 max_lead_time=7d");
    let physics = site.project("physics");
    physics.book(&format!("a --nodes 2 {}", during(0, 3)));
    physics.refused(&format!("lease create b --nodes 1 {}", during(5, 10)), "11 node-hours");
    physics.refused("lease create b --nodes 1 --start +8d --for 1h", "max_lead_time");
    physics.refused("lease update a --start +8d --end +8d1h", "max_lead_time");
    physics.book(&format!("b --nodes 1 {}", during(5, 8)));
    physics.refused("lease update b --extend 2h", "max_node_hours");
    physics.refused("lease create c --nodes 1 --for 1m", "max_leases");
    physics.ok("lease end b");
    physics.book("c --nodes 1 --for 1m");
    site.assert_sound();
}

#[test]
fn a_lease_is_extended_only_near_its_end_and_then_counts_from_now() {
    let site = Site::with_alike(1);
    site.ok("policy set max_duration=4h extension_window=1h");
    let physics = site.project("physics");
    physics.book("run --nodes 1 --for 2h");
    physics.refused("lease update run --extend 1h", "extension_window");
    physics.ok("lease update run --end +30m");
    crate::let_a_second_pass();
    physics.refused("lease update run --end +5h", "max_duration");
    physics.ok("lease update run --end +4h");
    site.assert_sound();
}

#[test]
fn a_turnaround_is_kept_free_after_a_lease() {
    let site = Site::with_alike(1);
    site.ok("policy set turnaround=1h");
    let (physics, rival) = (site.project("physics"), site.project("rival"));
    physics.book(&format!("a --nodes 1 {}", during(0, 2)));
    rival.refused(&format!("lease create b --nodes 1 {}", during(2, 4)), &format!("fits is {}", hour(3)));
    rival.book(&format!("b --nodes 1 {}", during(4, 6)));
    physics.refused("lease update a --extend 2h", &format!("the latest possible end is {}", hour(3)));
    physics.book("now --nodes 1 --for 1h --wait");
    physics.ok("lease end now");
    rival.book("at-once --nodes 1 --for 1h --wait");
    site.assert_sound();
}

#[test]
fn an_unused_lease_is_warned_and_then_reclaimed() {
    let site = Site::with_alike(2);
    let physics = site.project("physics");
    physics.book("used --node n1 --for 1h --wait");
    physics.ok("node power n1 on");
    physics.book("bare --vlan data --for 1h");
    site.ok("policy set idle_warning=1s idle_grace=1s");
    physics.book("unused --node n2 --for 1h");
    physics.await_lease("unused", "ended");
    assert_eq!(physics.trail("unused"), ["lease.create", "lease.start", "lease.idle", "lease.end"]);
    assert!(physics.ok("audit --subject unused").contains("left unused"));
    assert_eq!(["used", "bare"].map(|name| physics.lease(name)["state"].take()), ["active", "active"]);
    site.assert_sound();
}

#[test]
fn powering_a_node_on_after_the_warning_keeps_the_lease() {
    let site = Site::with_alike(2);
    site.ok("policy set idle_warning=1s idle_grace=6s");
    let physics = site.project("physics");
    physics.book("saved --node n1 --for 1h --wait");
    eventually("it is warned", 60, || physics.trail("saved").contains(&"lease.idle".into()).then_some(()));
    physics.ok("node power n1 on");
    physics.book("later --node n2 --for 1h");
    physics.await_lease("later", "ended");
    assert_eq!(physics.lease("saved")["state"], "active");
    site.assert_sound();
}

#[test]
fn the_reminder_comes_as_long_before_the_end_as_the_policy_says() {
    let site = Site::with_alike(1);
    site.ok("policy set reminder=59m58s");
    let physics = site.project("physics");
    let start = instant(&physics.json("lease create run --nodes 1 --for 1h")["start"]);
    let reminder = eventually("it is reminded", 60, || {
        Some(physics.json("audit --subject run")[0].take()).filter(|event| event["action"] == "lease.before-end")
    });
    assert!(instant(&reminder["at"]).duration_since(start).as_secs() >= 2);
    site.assert_sound();
}

#[test]
fn a_lease_from_before_a_limit_gets_no_further_nodes_beyond_it() {
    let site = Site::with_alike(4);
    let physics = site.project("physics");
    physics.book("long --nodes 1 --for 300d");
    physics.book("far --nodes 1 --start +200d --for 1h");
    site.ok("policy set max_duration=7d max_lead_time=30d");
    physics.refused("lease update long --nodes 2", "max_duration");
    physics.refused("lease update far --nodes 2", "max_lead_time");
    physics.ok("lease update long --nodes 2 --end +6d");
    site.assert_sound();
}
