//! Commands and hardware in any order. The rack checks at every step that no holder finds another's data, and
//! that no node is handed over which should have passed and has not.

use crate::rack::{Rack, named, on};
use crate::verifier::with_tpm;
use jiff::SignedDuration;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use rackshare_core::BerthNews;
use rackshare_core::model::{NodeState, PowerAction, Standing};
use rackshare_core::request::{NewMaintenance, NodeSelection, NodeTurnDown, WarmPoolSetting};

fn act(rack: &mut Rack, kind: u8, pick: usize) {
    let (node, lease) = (format!("n{}", pick % 4 + 1), format!("l{}", pick % 5));
    let (project, later) = (["a", "b"][pick / 20 % 2], rack.now + SignedDuration::from_mins(15));
    let boot = ["v1", "v2"][pick / 40 % 2];
    match kind {
        0 => _ = rack.lease(&lease, project, |_| {}),
        1 => _ = rack.lease(&lease, project, on(&node)),
        2 => _ = rack.lease(&lease, project, |request| request.image = None),
        3 => _ = rack.lease(&lease, project, |request| request.start = Some(later)),
        4 | 5 => _ = rack.run(|txn, actor| txn.end_lease(actor, &lease)),
        6 => _ = rack.run(|txn, actor| txn.replace_node(actor, &lease, &node)),
        7 => {
            let setting = WarmPoolSetting { nodes: u32::try_from(pick % 5).unwrap(), filter: None };
            rack.ok(|txn, actor| txn.set_warm_pool(actor, "any", &setting));
        }
        8 => {
            let window =
                NewMaintenance { nodes: vec![node], reason: "fan".into(), end: Some(later), ..Default::default() };
            _ = rack.run(|txn, actor| txn.plan_maintenance(actor, &window));
        }
        9 => {
            _ = rack.run(|txn, actor| txn.set_power(actor, &node, [PowerAction::Off, PowerAction::Cycle][pick / 4 % 2]))
        }
        10 => _ = rack.run(|txn, actor| txn.disable_nodes(actor, &named(&node))),
        11 => _ = rack.run(|txn, actor| txn.enable_nodes(actor, &named(&node))),
        12 => _ = rack.run(|txn, actor| txn.retry_cleaning(actor, &node, false)),
        13 => rack.server(&node).erase_fails ^= true,
        14 => rack.server(&node).is_dead ^= true,
        15 => {
            let berth = rack.state.berths.iter().nth(pick % 3).map(|berth| berth.id);
            berth.into_iter().for_each(|berth| rack.report(|txn| txn.berth_reported(berth, BerthNews::Gone)));
        }
        16 => rack.wait(SignedDuration::from_mins(i64::try_from(pick % 20).unwrap())),
        17 => rack.settle(),
        18 => _ = rack.approve(&node, boot),
        19 => _ = rack.withdraw(boot),
        20 => rack.server(&node).boot = boot.into(),
        21 => rack.server(&node).is_never_examined ^= true,
        22 => _ = rack.lease(&lease, project, |request| (request.attest, request.cut_off) = (Some(true), pick < 700)),
        23 => _ = rack.lease(&lease, project, |request| request.attest = Some(false)),
        24 => {
            _ = rack.run(|txn, actor| txn.turn_down_node(actor, &lease, &NodeTurnDown { node, reason: "odd".into() }))
        }
        25 => {
            let seats = rack.state.exports.iter().filter_map(|export| Some((export.id, export.seat()?.attempt)));
            for (export, attempt) in seats.collect::<Vec<_>>() {
                rack.report(|txn| txn.watched(export, txn.exports[export].epoch, attempt, Standing::Silent));
            }
        }
        _ => _ = rack.step(pick),
    }
}

proptest! {
    #![proptest_config(Config { cases: 16, rng_seed: RngSeed::Fixed(6), failure_persistence: None, max_shrink_iters: 0, ..Config::default() })]

    #[test]
    fn nothing_leaks_nothing_is_lost_and_all_ends_clean(actions in prop::collection::vec((0_u8..60, 0_usize..1000), 220)) {
        let mut rack = Rack::attested(2);
        rack.enrol(|_, server| server.hardware.disks.clear());
        rack.enrol(|spec, server| {
            with_tpm(spec, server);
            (spec.owner, server.disk) = (Some("a".into()), Some("a".into()));
        });
        for (kind, pick) in actions {
            act(&mut rack, kind, pick);
            prop_assert_eq!(rack.server("n4").disk.as_deref(), Some("a"));
        }

        rack.servers.values_mut().for_each(|server| (server.is_dead, server.erase_fails, server.is_never_examined) = Default::default());
        ["v1", "v2"].into_iter().for_each(|boot| _ = rack.approve("n1", boot));
        rack.keep_warm(0);
        rack.wait(SignedDuration::from_hours(3));
        for node in ["n1", "n2", "n3", "n4"] {
            rack.ok(|txn, actor| txn.enable_nodes(actor, &NodeSelection { erase_disks: node != "n4", ..named(node) }));
            rack.ok(|txn, actor| txn.retry_cleaning(actor, node, node != "n4"));
            rack.settle();
            prop_assert_eq!(rack.machine(node).state(), NodeState::Free, "{:?}", rack.machine(node));
            prop_assert!(!rack.server(node).is_on && rack.server(node).memory.is_none());
        }
        prop_assert_eq!((rack.state.berths.iter().count(), rack.state.leases.iter().count()), (0, 0));
    }
}
