use crate::rack::{Rack, named, on};
use jiff::SignedDuration;
use rackshare_core::model::NodeState;
use rackshare_core::request::NodeSpec;

#[test]
fn a_tenants_data_is_erased_after_a_notice_that_names_the_disks() {
    let mut rack = Rack::with_nodes(1);
    rack.lease("x", "a", |_| {}).unwrap();
    rack.settle();
    rack.wait(SignedDuration::from_mins(50));
    assert!(rack.logged("lease.before-end")[0].ends_with("then erased: n1 (d1 of 100 GB)"));
    assert_eq!(rack.server("n1").disk.as_deref(), Some("a"));
    rack.wait(SignedDuration::from_mins(11));
    assert_eq!((rack.server("n1").disk.clone(), rack.machine("n1").state()), (None, NodeState::Free));
}

#[test]
fn they_stay_for_the_same_projects_next_lease_but_not_if_that_is_cancelled() {
    let mut rack = Rack::with_nodes(1);
    let later = rack.now + SignedDuration::from_hours(5);
    rack.lease("x", "a", |_| {}).unwrap();
    rack.lease("y", "a", |request| request.start = Some(later)).unwrap();
    rack.settle();
    rack.wait(SignedDuration::from_hours(2));
    assert_eq!(rack.server("n1").disk.as_deref(), Some("a"));
    assert!(!rack.logged("lease.before-end")[0].contains("erased"));
    rack.end("y");
    assert_eq!(rack.server("n1").disk, None);
    rack.lease("z", "b", |_| {}).unwrap();
    rack.settle();
    assert_eq!(rack.server("n1").disk.as_deref(), Some("b"));
}

#[test]
fn an_owners_disk_is_never_erased_for_its_own_leases() {
    let mut rack = Rack::new();
    rack.enrol(|spec, server| (spec.owner, server.disk) = (Some("a".into()), Some("a".into())));
    rack.keep_warm(1);
    rack.lease("x", "a", |_| {}).unwrap();
    rack.settle();
    rack.end("x");
    assert_eq!((rack.server("n1").disk.clone(), rack.server("n1").memory.clone()), (Some("a".into()), None));
    assert_eq!(rack.logged("node.erased"), [""; 0]);
    assert!(rack.run(|txn, actor| txn.retry_cleaning(actor, "n1", true)).unwrap_err().message.contains("owner"));
}

#[test]
fn data_that_a_node_of_the_pool_comes_with_waits_for_an_operators_word() {
    let mut rack = Rack::new();
    rack.enrol(|_, server| server.disk = Some("somebody".into()));
    for _ in 0..2 {
        assert!(rack.quarantine("n1").contains("--erase-disks"), "{}", rack.quarantine("n1"));
        assert!(rack.lease("x", "a", on("n1")).is_err() && rack.server("n1").disk.is_some());
        rack.ok(|txn, actor| txn.retry_cleaning(actor, "n1", false));
        rack.settle();
    }
    rack.ok(|txn, actor| txn.retry_cleaning(actor, "n1", true));
    rack.settle();
    assert_eq!((rack.server("n1").disk.clone(), rack.machine("n1").state()), (None, NodeState::Free));
}

#[test]
fn a_node_that_fails_its_erasure_is_quarantined_and_in_the_end_set_aside() {
    let mut rack = Rack::with_nodes(1);
    rack.lease("x", "a", |_| {}).unwrap();
    rack.settle();
    rack.server("n1").erase_fails = true;
    rack.end("x");
    assert!(rack.quarantine("n1").contains("a disk cannot be written"));
    assert!(rack.lease("y", "b", |_| {}).is_err());
    rack.wait(SignedDuration::from_hours(1));
    let tries = rack.server("n1").power_ons;
    rack.wait(SignedDuration::from_hours(10));
    assert_eq!((rack.server("n1").power_ons, rack.state.leases.iter().count()), (tries, 0));

    rack.server("n1").erase_fails = false;
    rack.ok(|txn, actor| txn.retry_cleaning(actor, "n1", false));
    rack.settle();
    assert_eq!((rack.server("n1").disk.clone(), rack.machine("n1").state()), (None, NodeState::Free));
}

#[test]
fn one_that_never_reaches_the_stage_is_quarantined() {
    let mut rack = Rack::new();
    rack.enrol(|_, server| server.is_dead = true);
    rack.wait(SignedDuration::from_mins(11));
    assert!(rack.quarantine("n1").contains("did not boot from the network within 10m"), "{}", rack.quarantine("n1"));
}

#[test]
fn a_jump_of_the_clock_erases_nothing() {
    let mut rack = Rack::with_nodes(1);
    rack.lease("x", "a", |_| {}).unwrap();
    rack.settle();
    rack.now += SignedDuration::from_hours(48);
    rack.report(|txn| {
        txn.clock_jumped(SignedDuration::from_hours(48));
        txn.tick();
    });
    rack.settle();
    assert!(rack.quarantine("n1").contains("clock jumped") && rack.server("n1").disk.is_some());
}

#[test]
fn the_calendar_books_the_measured_time() {
    let mut rack = Rack::with_nodes(2);
    rack.lease("x", "a", on("n1")).unwrap();
    rack.settle();
    rack.chores = SignedDuration::from_secs(500);
    rack.end("x");
    assert_eq!((rack.node("n1").cleaning_s, rack.node("n2").cleaning_s), (540, 60));

    let start = rack.now + SignedDuration::from_hours(1);
    let mut book = |name, node, minutes| {
        rack.lease(name, "a", |request| {
            on(node)(request);
            request.start = Some(start + SignedDuration::from_mins(minutes));
        })
    };
    assert!(book("slow", "n1", 0).is_ok() && book("quick", "n2", 0).is_ok());
    assert!(book("early", "n1", 68).is_err() && book("late", "n1", 69).is_ok() && book("next", "n2", 61).is_ok());
}

#[test]
fn a_disk_that_was_put_in_is_not_erased_with_the_others() {
    let mut rack = Rack::with_nodes(1);
    rack.lease("x", "a", |_| {}).unwrap();
    rack.settle();
    let mut new = rack.server("n1").hardware.disks[0].clone();
    new.id = "new".into();
    rack.server("n1").hardware.disks.push(new);
    rack.end("x");
    assert!(rack.quarantine("n1").contains("\"new\"") && rack.server("n1").disk.is_some());
    let refusal = rack.run(|txn, actor| txn.accept_hardware(actor, &named("n1"))).unwrap_err();
    assert!(refusal.message.contains("take that out"), "{refusal}");
}

#[test]
fn a_node_that_was_used_elsewhere_is_not_taken_for_blank() {
    let mut rack = Rack::with_nodes(1);
    rack.ok(|txn, actor| txn.disable_nodes(actor, &named("n1")));
    rack.server("n1").disk = Some("somebody".into());
    rack.ok(|txn, actor| txn.enable_nodes(actor, &named("n1")));
    rack.lease("x", "a", |_| {}).unwrap();
    rack.settle();
    assert!(rack.quarantine("n1").contains("hold data") && rack.server("n1").disk.as_deref() == Some("somebody"));
}

#[test]
fn a_tenant_that_becomes_the_owner_keeps_its_data() {
    let mut rack = Rack::with_nodes(1);
    rack.lease("x", "a", |_| {}).unwrap();
    rack.settle();
    let gift = NodeSpec { name: "n1".into(), owner: Some("a".into()), ..NodeSpec::default() };
    rack.ok(|txn, actor| txn.import_nodes(actor, &[gift]));
    rack.end("x");
    assert_eq!(rack.server("n1").disk.as_deref(), Some("a"));
}

#[test]
fn what_a_borrower_left_under_an_erasing_offer_is_erased_before_its_exposed_lease() {
    let mut rack = Rack::new();
    rack.enrol(|spec, _| spec.owner = Some("a".into()));
    let hour = |hours| rack.now + SignedDuration::from_hours(hours);
    let (later, end) = (hour(5), hour(9));
    rack.ok(|txn, actor| {
        txn.create_market(actor, &serde_json::from_value(serde_json::json!({"name": "m", "rule": "posted"})).unwrap())?;
        [("erase", None, later), ("expose", Some(later), end)].into_iter().try_for_each(|(disks, start, end)| {
            let offer = serde_json::json!({
                "name": disks, "market": "m", "nodes": ["n1"], "start": start, "end": end, "price": "0", "disks": disks,
            });
            txn.create_offer(actor, &serde_json::from_value(offer).unwrap()).map(drop)
        })
    });
    rack.lease("x", "b", |_| {}).unwrap();
    rack.lease("y", "b", |request| request.start = Some(later)).unwrap();
    rack.settle();
    assert_eq!(rack.server("n1").disk.as_deref(), Some("b"));
    rack.wait(SignedDuration::from_hours(2));
    assert_eq!(rack.server("n1").disk, None);
}
