//! Random trade, checked against a count that knows only who held which node in each hour, and on what terms.

use crate::site::{HOUR, Site, at, body};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use rackshare_core::model::{EntryKind, LeasePhase, Phase};
use rackshare_core::{Credits, ProjectId, Span};
use serde_json::json;
use std::collections::BTreeMap;

const PROJECTS: [&str; 4] = ["a", "b", "c", "d"];
const NODES: usize = 6;

/// What to do, and numbers to do it with.
type Step = (u8, [usize; 6]);

fn act(site: &mut Site, serial: usize, (kind, [who, which, first, second, third, flags]): Step) {
    let (project, name, flag) = (PROJECTS[who % 4], format!("x{serial}"), |bit: usize| flags >> bit & 1 == 1);
    let hour = |ahead: usize| site.now / HOUR + i64::try_from(ahead).unwrap();
    let (hours, node) = ((hour(first % 4), hour(first % 4 + 1 + second % 6)), format!("n{}", 1 + which % NODES));
    let open: Vec<_> = site.state.leases.iter().filter(|lease| lease.phase != LeasePhase::Ended).cloned().collect();
    let lease = open.get(which % open.len().max(1));
    let offer = site.state.offers.iter().nth(which % site.state.offers.iter().count().max(1)).cloned();
    let seller = offer.as_ref().map(|offer| site.state.project_name(offer.project).to_owned()).unwrap_or_default();
    let terms = json!({
        "market": if flag(0) { "m" } else { "spot" },
        "price": (third % 4).to_string(),
        "recall_notice_s": (flag(1) || flag(2)).then_some(if flag(1) { HOUR } else { 0 }),
        "cancel_fee": flag(3).then_some(50),
    });
    let _ = match (kind, lease, offer) {
        (0..3, ..) => {
            let nodes = if flag(4) { json!([node]) } else { json!([]) };
            let end = at((hours.1 + 12) * HOUR);
            site.offer(project, &name, body(terms, json!({"nodes": nodes, "end": end, "allow_sublet": true})))
        }
        (3, Some(lease), _) => {
            let nodes: Vec<_> = lease.nodes().take(1).map(|place| &place.name).collect();
            let start = at(hours.0 * HOUR).max(lease.start);
            site.offer(lease.project_name.as_str(), &name, body(terms, json!({"nodes": nodes, "start": start})))
        }
        (4..11, ..) => {
            let nodes = if flag(0) && flag(1) { json!([{"names": [node]}]) } else { json!([{"count": 1 + third % 3}]) };
            let fields =
                json!({"nodes": nodes, "recallable": flag(2) || flag(3), "max_price": (which % 7).to_string()});
            site.book(project, &name, 1, hours, fields).map(drop)
        }
        (11..15, Some(lease), _) => {
            let fields = [
                json!({"end": at(hours.1 * HOUR)}),
                json!({"nodes": 1 + third % 3}),
                json!({"start": at(hours.0 * HOUR)}),
            ];
            site.update(lease.project_name.as_str(), lease.name.as_str(), fields[flags % 3].clone())
        }
        (15, Some(lease), _) => {
            site.run("site", |txn, actor| txn.end_lease(&actor.scoped_to(lease.project), lease.name.as_str())).map(drop)
        }
        (16, Some(lease), _) => site
            .run(lease.project_name.as_str(), |txn, actor| txn.replace_node(actor, lease.name.as_str(), &node))
            .map(drop),
        (17, _, Some(offer)) => {
            site.recall(&seller, offer.name.as_str(), json!({"count": 1, "until": flag(0).then(|| at(hours.1 * HOUR))}))
        }
        (18, _, Some(offer)) if flag(0) => {
            site.run(&seller, |txn, actor| txn.delete_offer(actor, offer.name.as_str())).map(drop)
        }
        (19, ..) => {
            let window = body(
                json!({"nodes": [node], "reason": "fan"}),
                json!({"start": at(hours.0 * HOUR), "end": at((hours.0 + 1) * HOUR)}),
            );
            site.run("site", |txn, actor| txn.plan_maintenance(actor, &window)).map(drop)
        }
        (20, ..) => site.book("d", &name, 1, hours, json!({"emergency": "storm"})).map(drop),
        (21, ..) => {
            let price = body(json!({}), json!({"price": (third % 2).to_string()}));
            site.run("site", |txn, actor| txn.set_pool_price(actor, &price))
        }
        _ => Ok(()),
    };
}

/// Adds what the coming hour should move, given who has what now.
fn count_hour(site: &Site, expected: &mut BTreeMap<ProjectId, Credits>) {
    let (state, hour) = (&site.state, Span::between(at(site.now), at(site.now + HOUR)));
    let held = state.machines.iter().filter(|machine| machine.phase == Phase::Leased).filter_map(|machine| {
        let (lease, owner) = (&state.leases[machine.lease.unwrap()], state.nodes[machine.id].owner);
        let contract = state.contract_of(lease, machine.id);
        assert!(contract.is_some() || owner.is_none_or(|owner| owner == lease.project));
        contract
    });
    let sublet =
        state.titles.iter().filter(|title| title.time.overlaps(hour) && !state.machines[title.node].maintenance);
    for contract in held.chain(sublet.map(|title| &state.contracts[title.contract])) {
        let Some(rate) = contract.tariff.rates().iter().find(|rate| rate.time.overlaps(hour)) else { continue };
        assert!(rate.price <= state.leases[contract.lease].max_price.unwrap(), "a buyer pays above its price");
        let least = if contract.buyer == contract.seller { Credits::ZERO } else { state.offers[contract.offer].price };
        assert!(rate.price >= least, "a seller is paid below its price");
        *expected.entry(contract.buyer).or_default() += -rate.price;
        *expected.entry(contract.seller).or_default() += rate.price;
    }
}

fn trade(steps: Vec<Step>) -> Site {
    let mut site = Site::new(&["a", "a", "a", "b", "b", ""]);
    site.market("spot", "dynamic", json!({}));
    let right = json!({"market": null, "emergency": {"share": 70, "notice_s": HOUR}, "to": ["d"]});
    site.offer("a", "storm", right).unwrap();
    let mut expected = BTreeMap::new();
    let last_hours = std::iter::repeat_n((u8::MAX, [0; 6]), 12);
    for (serial, step) in steps.into_iter().chain(last_hours).enumerate() {
        if step.0 < 22 {
            act(&mut site, serial, step);
        } else {
            count_hour(&site, &mut expected);
            if step.0 % 2 == 0 { site.restart_at(site.now + HOUR) } else { site.wait_until(site.now + HOUR) }
        }
    }
    for entry in site.entries.iter().filter(|entry| entry.kind == EntryKind::Rent) {
        *expected.entry(entry.account).or_default() += -entry.amount;
    }
    assert!(expected.values().all(|unpaid| *unpaid == Credits::ZERO), "{expected:?}");
    assert!(site.state.leases.is_empty() && site.state.contracts.is_empty() && site.state.titles.is_empty());
    site
}

fn check(cases: u32) {
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 300,
        ..Config::default()
    };
    let seen = std::cell::RefCell::new(BTreeMap::<String, u32>::new());
    let steps = prop::collection::vec((0..26_u8, prop::array::uniform6(0..4096_usize)), 0..120);
    let outcome = proptest::test_runner::TestRunner::new(config).run(&steps, |steps| {
        trade(steps).events.into_iter().for_each(|event| *seen.borrow_mut().entry(event.action).or_default() += 1);
        Ok(())
    });
    outcome.unwrap();
    for action in ["offer.sold", "lease.recalled", "lease.healed", "lease.sublet", "lease.update", "emergency.take"] {
        assert!(seen.borrow().get(action) > Some(&5), "{action} was hardly reached: {seen:?}");
    }
}

#[test]
fn exactly_the_time_that_is_had_is_paid_for_within_both_sides_prices() {
    check(60);
}

#[test]
#[ignore = "takes about three minutes"]
fn the_same_holds_for_many_more_cases() {
    check(1000);
}
