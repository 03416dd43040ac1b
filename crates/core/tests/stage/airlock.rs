use crate::rack::{Rack, named, on};
use crate::verifier::{MODEL, ROOTKIT, with_tpm};
use jiff::SignedDuration;
use rackshare_core::facts::Firmware;
use rackshare_core::model::{BerthStep, DiskContent, Limit, NodeState, Verdict};
use rackshare_core::request::{NewLease, NodeGroup, PolicyUpdate};
use rackshare_core::{BerthNews, Certificate, Credits, Filter};
use serde_json::{from_value, json};

fn verdict(rack: &Rack, node: &str) -> Option<Verdict> {
    rack.machine(node).upkeep.judgement.as_ref().map(|judgement| judgement.verdict.clone())
}

fn held(rack: &Rack) -> Vec<String> {
    let nodes = rack.state.nodes.by_name(None).filter(|node| rack.state.machines[node.id].holder().is_some());
    nodes.map(|node| node.name.to_string()).collect()
}

fn require(request: &mut NewLease) {
    request.attest = Some(true);
}

/// Diskless nodes of the project a, which b can pay for.
fn lender(count: usize) -> Rack {
    let mut rack = Rack::new();
    for _ in 0..count {
        rack.enrol(|spec, server| {
            with_tpm(spec, server);
            (spec.owner, server.hardware.disks) = (Some("a".into()), Vec::new());
        });
    }
    rack.ok(|txn, actor| txn.grant_credits(actor, "b", &from_value(json!({"amount": "100"})).unwrap()).map(drop));
    rack
}

fn offer(rack: &mut Rack) -> rackshare_core::Result<()> {
    let terms = json!({"name": "o", "project": "a", "market": "m", "end": "2027-04-01T00:00:00Z", "price": "6", "attest": true, "cancel_fee": 100});
    rack.run(|txn, actor| {
        txn.create_market(actor, &from_value(json!({"name": "m", "rule": "posted"})).unwrap())?;
        txn.create_offer(actor, &from_value(terms).unwrap()).map(drop)
    })
}

fn borrow(request: &mut NewLease) {
    request.max_price = Some(Credits::whole(6));
}

#[test]
fn a_first_stay_waits_to_be_examined_and_an_approval_makes_the_model_attestable() {
    let mut rack = Rack::new();
    rack.enrol(with_tpm);
    rack.enrol(|spec, server| {
        with_tpm(spec, server);
        server.hardware.firmware = Firmware::Bios;
    });
    rack.enrol(|_, _| {});
    assert_eq!(
        ["n1", "n2", "n3"].map(|node| verdict(&rack, node)),
        [Some(Verdict::Unjudged { flaw: None }), None, None]
    );
    assert!(rack.lease("x", "a", require).unwrap_err().message.contains("no node here is attestable"));

    rack.approve("n1", "v1").unwrap();
    assert!(rack.approve("n1", "v1").unwrap_err().message.contains("already"));
    let filter = Filter::new(Some("attestable"), &rack.state).unwrap();
    assert_eq!(["n1", "n2", "n3"].map(|node| filter.matches(&rack.node(node), &rack.state)), [true, false, false]);
    let two = |request: &mut NewLease| (request.attest, request.nodes[0].count) = (Some(true), Some(2));
    assert!(rack.lease("x", "a", two).unwrap_err().message.contains("not enough attestable nodes"));
    let third = |request: &mut NewLease| {
        require(request);
        on("n3")(request);
    };
    assert!(rack.lease("x", "a", third).unwrap_err().message.contains("n3 is not attestable"));
    rack.lease("x", "a", require).unwrap();
    let grow = from_value(json!({"nodes": 2})).unwrap();
    assert!(rack.run(|txn, actor| txn.update_lease(actor, "x", &grow)).is_err());
}

#[test]
fn a_stay_that_is_never_examined_goes_on_without_a_policy_and_fails_with_one() {
    let mut rack = Rack::new();
    rack.enrol(|spec, server| {
        with_tpm(spec, server);
        server.is_never_examined = true;
    });
    assert_eq!(rack.machine("n1").state(), NodeState::Cleaning);
    rack.wait(SignedDuration::from_mins(3));
    assert_eq!(rack.machine("n1").state(), NodeState::Free);

    rack.approve("n1", "v1").unwrap();
    rack.lease("x", "a", |_| {}).unwrap();
    rack.settle();
    rack.wait(SignedDuration::from_mins(30));
    assert!(rack.quarantine("n1").contains("not examined in time") && held(&rack).is_empty());
}

#[test]
fn a_cold_node_passes_once_before_any_kind_of_lease_unless_that_skips_it() {
    type Adjust = fn(&mut NewLease);
    let kinds: [(Adjust, usize, bool); 4] = [
        (|_| {}, 1, true),
        (|request| request.image = None, 1, false),
        (|request| (request.image, request.bios) = (None, [("Turbo".into(), "Off".into())].into()), 1, false),
        (|request| (request.image, request.attest) = (None, Some(false)), 0, false),
    ];
    for (adjust, power_ons, is_on) in kinds {
        let mut rack = lender(1);
        rack.approve("n1", "v1").unwrap();
        rack.offer_bios("n1");
        let before = rack.server("n1").power_ons;
        rack.lease("x", "a", adjust).unwrap();
        rack.settle();
        assert_eq!(rack.machine("n1").state(), NodeState::Leased);
        assert_eq!((rack.server("n1").power_ons - before, rack.server("n1").is_on), (power_ons, is_on));
    }
}

#[test]
fn nodes_take_turns_in_an_airlock_of_one_vlan_and_a_reservation_passes_ahead() {
    let mut rack = Rack::attested(4);
    let policy = PolicyUpdate { set: [(Limit::MaxStageVlans, Some(1))].into(), unset: Vec::new() };
    rack.ok(|txn, actor| txn.update_policy(actor, None, &policy));
    rack.keep_warm(1);
    let three = vec![NodeGroup { count: Some(3), ..NodeGroup::default() }];
    rack.lease("x", "a", |request| (request.image, request.nodes) = (None, three)).unwrap();
    rack.settle();
    assert_eq!(held(&rack).len(), 3);

    rack.keep_warm(0);
    let start = rack.now + SignedDuration::from_mins(20);
    rack.lease("y", "b", |request| (request.image, request.start) = (None, Some(start))).unwrap();
    rack.wait(SignedDuration::from_mins(15));
    assert_eq!(rack.warm().len(), 1);
    rack.wait(SignedDuration::from_mins(6));
    assert_eq!(held(&rack).len(), 4);
}

#[test]
fn a_refused_node_is_held_and_its_lease_gets_another_for_the_same_price() {
    let mut rack = lender(2);
    rack.approve("n1", "v1").unwrap();
    offer(&mut rack).unwrap();
    rack.server("n1").boot = ROOTKIT.into();
    assert_eq!(rack.lease("x", "b", borrow).unwrap().nodes().next().unwrap().name.as_str(), "n1");
    rack.chores = SignedDuration::ZERO;
    rack.settle();
    rack.wait(SignedDuration::from_secs(1));
    assert_eq!(held(&rack), ["n2"]);
    assert_eq!(rack.logged("node.attest-refused"), ["it booted rootkit"]);
    let power_ons = rack.server("n1").power_ons;
    rack.wait(SignedDuration::from_hours(5));
    assert!(rack.quarantine("n1").contains("it booted rootkit") && rack.server("n1").power_ons == power_ons);
    let balance = rack.state.accounts[rack.state.projects.find("b").unwrap().id].balance;
    assert_eq!(balance, Credits::whole(94));
}

#[test]
fn nothing_that_a_refused_stage_claims_counts_even_if_it_is_refused_afterwards() {
    let mut rack = Rack::new();
    rack.enrol(with_tpm);
    rack.keep_warm(1);
    rack.lease("x", "a", |_| {}).unwrap();
    rack.settle();
    rack.server("n1").boot = ROOTKIT.into();
    rack.end("x");
    assert_eq!((rack.machine("n1").upkeep.disks, rack.warm()), (DiskContent::Erased, vec!["n1"]));

    rack.approve("n1", "v1").unwrap();
    rack.lease("y", "b", |_| {}).unwrap();
    assert_eq!(held(&rack), [""; 0]);
    rack.settle();
    assert!(matches!(rack.machine("n1").upkeep.disks, DiskContent::Left { .. }));
    rack.server("n1").boot = "v1".into();
    rack.ok(|txn, actor| txn.retry_cleaning(actor, "n1", false));
    rack.settle();
    assert_eq!(held(&rack), ["n1"]);
}

#[test]
fn chores_wait_for_an_examination_by_the_present_trust_and_of_the_expected_tpm() {
    let mut rack = Rack::attested(1);
    rack.server("n1").is_never_examined = true;
    rack.lease("x", "a", |_| {}).unwrap();
    rack.settle();
    let berth = rack.state.berths.iter().next().unwrap().clone();
    let (outdated, mut foreign) = (rack.examination(&berth), rack.examination(&berth));
    rack.approve("n1", "v2").unwrap();
    (foreign.edition, foreign.expected.tpm) = (rack.state.trust_edition(), "0".repeat(64));
    for examination in [outdated, foreign] {
        rack.report(|txn| txn.berth_reported(berth.id, BerthNews::Examined(examination.into())));
        assert_eq!((rack.state.berths[berth.id].step, rack.logged("node.erased").len()), (BerthStep::Working, 0));
    }
    rack.server("n1").is_never_examined = false;
    rack.settle();
    assert_eq!((held(&rack).len(), rack.logged("node.erased").len()), (1, 1));
}

#[test]
fn approving_a_firmware_update_cures_the_nodes_that_it_held() {
    let mut rack = Rack::attested(3);
    for (node, boot) in [("n1", "v2"), ("n2", "v2"), ("n3", ROOTKIT)] {
        let server = rack.server(node);
        (server.boot, server.hardware.firmware_version) = (boot.into(), "2.0".into());
    }
    rack.keep_warm(3);
    assert!(
        rack.quarantine("n1").contains("accept-hardware")
            && rack.node("n1").found.as_ref().unwrap().firmware_version.is_empty()
    );
    rack.approve("n1", "v2").unwrap();
    rack.settle();
    assert_eq!(rack.warm(), ["n1"]);
    assert!(rack.quarantine("n2").starts_with("its hardware has changed"));
    for node in ["n2", "n3"] {
        rack.ok(|txn, actor| txn.accept_hardware(actor, &named(node)));
    }
    rack.settle();
    assert!(rack.warm() == ["n1", "n2"] && rack.quarantine("n3").contains("it booted rootkit"));
}

#[test]
fn a_new_node_of_an_approved_model_is_held_until_its_maker_is_trusted() {
    let mut rack = Rack::attested(1);
    rack.enrol(|spec, server| {
        with_tpm(spec, server);
        server.needs_maker = true;
    });
    rack.approve("n1", "v2").unwrap();
    assert_eq!(rack.machine("n2").state(), NodeState::Quarantined);
    let certificate = Certificate { subject: "Acme".into(), sha256: "ab".repeat(32), pem: String::new() };
    rack.ok(|txn, actor| txn.add_makers(actor, vec![certificate]));
    rack.keep_warm(2);
    assert_eq!(rack.warm().len(), 2);

    rack.ok(|txn, actor| txn.remove_maker(actor, "abababab"));
    rack.lease("x", "a", on("n2")).unwrap();
    rack.settle();
    assert!(held(&rack).is_empty() && rack.machine("n2").state() == NodeState::Quarantined);
}

#[test]
fn a_node_cannot_leave_its_policy_by_calling_itself_another_model() {
    let mut rack = Rack::attested(1);
    rack.server("n1").hardware.model = "R2".into();
    rack.keep_warm(1);
    assert!(rack.quarantine("n1").contains("is now \"Acme R2\""));
    assert_eq!(rack.node("n1").examinable_model().as_deref(), Some(MODEL));
}

#[test]
fn a_withdrawn_policy_holds_up_a_lease_that_requires_it_and_no_other() {
    let mut rack = Rack::attested(2);
    rack.keep_warm(2);
    let start = rack.now + SignedDuration::from_mins(1);
    rack.lease("x", "a", |request| (request.attest, request.start) = (Some(true), Some(start))).unwrap();
    rack.lease("y", "b", |request| request.start = Some(start)).unwrap();
    rack.withdraw("v1").unwrap();
    rack.wait(SignedDuration::from_mins(5));
    assert_eq!(held(&rack).len(), 1);
    rack.approve("n1", "v1").unwrap();
    rack.settle();
    assert_eq!(held(&rack).len(), 2);
}

#[test]
fn a_node_that_is_lent_attested_passes_before_the_borrower_and_before_its_owner() {
    let mut rack = lender(1);
    assert!(offer(&mut rack).unwrap_err().message.contains("n1 is not attestable"));
    rack.approve("n1", "v1").unwrap();
    offer(&mut rack).unwrap();
    rack.lease("x", "b", |request| {
        borrow(request);
        request.attest = Some(false);
    })
    .unwrap();
    assert_eq!(held(&rack), [""; 0]);
    rack.settle();
    assert_eq!(held(&rack), ["n1"]);

    rack.withdraw("v1").unwrap();
    rack.end("x");
    assert!(rack.quarantine("n1").contains("lent on condition"));
    rack.ok(|txn, actor| txn.retry_cleaning(actor, "n1", false));
    rack.settle();
    assert!(rack.lease("y", "a", on("n1")).is_err());
    rack.approve("n1", "v1").unwrap();
    rack.settle();
    assert_eq!(rack.machine("n1").state(), NodeState::Free);
}

#[test]
fn a_bid_that_requires_attestation_wins_only_attestable_nodes() {
    let mut rack = Rack::new();
    for is_fitted in [false, true] {
        rack.enrol(|spec, server| {
            is_fitted.then(|| with_tpm(spec, server));
            (spec.owner, server.hardware.disks) = (Some("a".into()), Vec::new());
        });
    }
    rack.approve("n2", "v1").unwrap();
    let offer = json!({"name": "o", "project": "a", "market": "m", "end": "2027-04-01T00:00:00Z", "price": "0"});
    let bid = json!({"name": "x", "project": "b", "market": "m", "count": 1, "duration_s": 600, "price": "0", "attest": true});
    let market = rack.ok(|txn, actor| {
        txn.create_market(actor, &from_value(json!({"name": "m", "rule": "auction"})).unwrap())?;
        txn.create_offer(actor, &from_value(offer).unwrap())?;
        txn.create_bid(actor, &from_value(bid).unwrap())?;
        let (market, _) = txn.ask_for_round(actor, "m")?;
        txn.begin_round(market);
        Ok(market)
    });
    let cleared = rack.state.clear_round(market, rack.now, 1).unwrap();
    rack.ok(|txn, _| txn.commit_round(&cleared, true));
    rack.settle();
    assert_eq!((held(&rack), rack.state.leases.iter().next().unwrap().attest), (vec!["n2".into()], Some(true)));
}

#[test]
fn a_warm_node_whose_boot_is_withdrawn_is_judged_by_a_fresh_one() {
    let mut rack = Rack::attested(2);
    rack.keep_warm(2);
    rack.approve("n1", "v2").unwrap();
    rack.withdraw("v1").unwrap();
    rack.state.berths.clone().iter().for_each(|berth| rack.examine(berth));
    assert_eq!((rack.warm().len(), rack.logged("node.quarantine").len()), (0, 0));
    rack.server("n1").boot = "v2".into();
    rack.settle();
    assert!(rack.warm() == ["n1"] && rack.quarantine("n2").contains("it booted v1"));
}
