use crate::rack::{Rack, linux, on};
use jiff::SignedDuration;
use rackshare_core::facts::System;
use rackshare_core::model::{
    BootStep, DiskKind, Guard, InstallTarget, Launch, Lease, LeasePhase, NodeState, PowerAction, Seat, Standing,
};
use rackshare_core::request::{BootRequest, NewLease, NodeTurnDown};
use rackshare_core::{Admission, ExportId, Ground, Result, Secret};
use std::sync::Arc;

fn seat(rack: &Rack, node: &str) -> (ExportId, Seat) {
    let export = rack.machine(node).boot.unwrap().export;
    (export, rack.state.exports[export].seat().unwrap().clone())
}

fn guard(rack: &Rack, node: &str) -> Option<Box<Guard>> {
    seat(rack, node).1.guard
}

fn admit(rack: &mut Rack, record: &str, unexpected: bool) {
    let (export, seat) = seat(rack, "n1");
    let admission = Admission { variant: "v1".into(), unexpected, record: record.into(), evidence: None };
    rack.report(|txn| txn.admitted(export, txn.exports[export].epoch, seat.attempt, admission));
}

fn tell(rack: &mut Rack, standing: Standing) {
    let (export, seat) = seat(rack, "n1");
    rack.report(|txn| txn.watched(export, txn.exports[export].epoch, seat.attempt, standing));
}

fn failed() -> Standing {
    Standing::Failed { reason: "not_allowed".into(), message: "/tmp/x is not on the allow-list".into() }
}

/// With n1 running, and passed.
fn watched(cut_off: bool) -> Rack {
    let mut rack = Rack::attested(2);
    rack.lease("x", "a", |request| (request.watch, request.cut_off) = (true, cut_off)).unwrap();
    rack.settle();
    admit(&mut rack, "first", false);
    tell(&mut rack, Standing::Passed);
    rack
}

fn has_ports(rack: &Rack) -> bool {
    rack.machine("n1").wanted_ports(&rack.node("n1")).any(|(_, port)| port.enabled)
}

fn power(rack: &mut Rack, action: PowerAction) {
    rack.ok(|txn, actor| txn.set_power(actor, "n1", action));
}

fn turn_down(rack: &mut Rack, node: &str) -> Result<Arc<Lease>> {
    rack.run(|txn, actor| txn.turn_down_node(actor, "x", &NodeTurnDown { node: node.into(), reason: "odd".into() }))
}

fn rack_with_images() -> Rack {
    let mut rack = Rack::attested(2);
    rack.offer_bios("n1");
    rack.image("windows", System { kernel: None, ..linux() });
    rack.image("sealed", System::default());
    rack
}

#[test]
fn only_a_kernel_that_the_stage_starts_is_guarded_and_the_safeguards_need_that() {
    type Adjust = fn(&mut NewLease);
    let kinds: [(Adjust, Option<&str>); 4] = [
        (|_| {}, None),
        (|request| request.image = Some("windows".into()), Some("has no kernel")),
        (|request| request.install = Some(InstallTarget::Local), Some("is to be installed")),
        (|request| request.bios = [("Turbo".into(), "Off".into())].into(), Some("BIOS settings")),
    ];
    for (adjust, obstacle) in kinds {
        let mut rack = rack_with_images();
        if let Some(obstacle) = obstacle {
            let refusal = rack
                .lease("x", "a", |request| {
                    adjust(request);
                    request.wireguard = true;
                })
                .unwrap_err();
            assert!(refusal.message.contains(obstacle), "{refusal}");
        }
        rack.lease("x", "a", |request| {
            adjust(request);
            request.attest = Some(true);
        })
        .unwrap();
        rack.settle();
        assert_eq!(guard(&rack, "n1").is_some(), obstacle.is_none());
    }
}

#[test]
fn a_disk_key_boots_an_unreadable_image_by_its_kernel_also_on_a_replacement() {
    let mut rack = rack_with_images();
    let key = |request: &mut NewLease| request.disk_key = Some(Secret("key".into()));
    assert!(rack.lease("x", "a", key).unwrap_err().message.contains("is not encrypted"));
    rack.lease("x", "a", |request| {
        key(request);
        request.image = Some("sealed".into());
    })
    .unwrap();
    rack.settle();
    rack.ok(|txn, actor| txn.replace_node(actor, "x", "n1"));
    rack.settle();
    let seat = seat(&rack, "n2").1;
    assert!(seat.launch == Launch::Kernel && seat.guard.unwrap().safeguards.disk_key.is_some());
    let ended = rack.ok(|txn, actor| txn.end_lease(actor, "x"));
    assert_eq!(ended.safeguards.as_ref().unwrap().disk_key, None);
}

#[test]
fn a_watched_volume_keeps_its_image_and_node_boot_keeps_the_safeguards() {
    let mut rack = watched(false);
    rack.image("windows", System { kernel: None, ..linux() });
    let boot = |rack: &mut Rack, image: &str| {
        let request = BootRequest { image: Some(image.into()), ..BootRequest::default() };
        rack.run(|txn, actor| txn.boot_node(actor, "n1", &request))
    };
    let delete = |rack: &mut Rack| rack.run(|txn, actor| txn.delete_disk(actor, DiskKind::Image, "linux"));
    assert!(boot(&mut rack, "windows").is_err() && delete(&mut rack).unwrap_err().message.contains("--watch"));
    rack.image("newer", linux());
    let (export, old) = seat(&rack, "n1");
    boot(&mut rack, "newer").unwrap();
    rack.report(|txn| txn.watched(export, txn.exports[export].epoch, old.attempt, Standing::Silent));
    rack.settle();
    assert_eq!(guard(&rack, "n1").unwrap().image, Some(rack.state.disks.find("newer").unwrap().id));
    assert!(delete(&mut rack).is_ok() && rack.logged("lease.alarm").is_empty());
}

#[test]
fn each_alarm_is_told_once_and_a_failure_lasts_until_the_next_start() {
    let mut rack = watched(false);
    for standing in [Standing::Silent, Standing::Unproven, Standing::Silent, Standing::Passed, Standing::Passed] {
        tell(&mut rack, standing);
    }
    assert_eq!((rack.logged("lease.alarm").len(), rack.logged("lease.all-clear").len()), (1, 1));
    (0..2).for_each(|_| admit(&mut rack, "second", true));
    [failed(), failed(), Standing::Passed].into_iter().for_each(|standing| tell(&mut rack, standing));
    admit(&mut rack, "third", true);
    let alarms = rack.logged("lease.alarm");
    assert!(alarms.len() == 3 && alarms[1].contains("without an order") && alarms[2].contains("/tmp/x"), "{alarms:?}");
    let run = guard(&rack, "n1").unwrap().run;
    assert_eq!((run.standing, run.record.as_deref(), has_ports(&rack)), (failed(), Some("second"), true));

    let (export, old) = seat(&rack, "n1");
    power(&mut rack, PowerAction::Cycle);
    rack.report(|txn| txn.watched(export, txn.exports[export].epoch, old.attempt, failed()));
    assert_eq!(guard(&rack, "n1").unwrap().run, Default::default());
    rack.end("x");
    assert_eq!(rack.machine("n1").state(), NodeState::Free);
}

#[test]
fn a_node_that_is_stopped_by_order_raises_no_alarm() {
    for action in [PowerAction::Shutdown, PowerAction::Off, PowerAction::Reboot, PowerAction::Cycle] {
        let mut rack = watched(true);
        let (export, old) = seat(&rack, "n1");
        power(&mut rack, action);
        tell(&mut rack, Standing::Silent);
        rack.settle();
        rack.report(|txn| txn.watched(export, txn.exports[export].epoch, old.attempt, Standing::Silent));
        rack.ok(|txn, actor| txn.end_lease(actor, "x"));
        rack.report(|txn| txn.watched(export, txn.exports[export].epoch, old.attempt + 1, failed()));
        assert_eq!(rack.logged("lease.alarm"), [""; 0], "{action}");
    }
}

#[test]
fn a_node_is_cut_off_until_it_is_off_for_a_new_start() {
    let restarts: [fn(&mut Rack); 3] = [
        |rack| power(rack, PowerAction::Reboot),
        |rack| [PowerAction::Off, PowerAction::On].into_iter().for_each(|action| power(rack, action)),
        |rack| {
            let request = BootRequest { image: Some("linux".into()), ..BootRequest::default() };
            rack.ok(|txn, actor| txn.boot_node(actor, "n1", &request));
        },
    ];
    for restart in restarts {
        let mut rack = watched(true);
        tell(&mut rack, Standing::Silent);
        tell(&mut rack, Standing::Passed);
        power(&mut rack, PowerAction::On);
        rack.settle();
        rack.wait(SignedDuration::from_mins(30));
        assert!(!has_ports(&rack) && rack.machine("n1").attachments.len() == 1);
        restart(&mut rack);
        while rack.server("n1").is_on {
            assert!(!has_ports(&rack) && rack.step(0));
        }
        rack.settle();
        assert!(has_ports(&rack) && rack.machine("n1").boot.unwrap().step == BootStep::Ready);

        tell(&mut rack, failed());
        rack.end("x");
        assert_eq!(rack.machine("n1").state(), NodeState::Free);
    }
}

#[test]
fn a_node_that_is_turned_down_is_replaced_or_released_and_never_quarantined() {
    let mut rack = Rack::attested(3);
    rack.lease("x", "a", |request| request.nodes[0].count = Some(2)).unwrap();
    assert!(turn_down(&mut rack, "n1").unwrap_err().message.contains("not been handed over"));
    rack.settle();
    for (node, left, phase) in
        [("n1", 2, LeasePhase::Active), ("n2", 1, LeasePhase::Active), ("n3", 1, LeasePhase::Ended)]
    {
        let lease = turn_down(&mut rack, node).unwrap();
        rack.settle();
        assert_eq!((lease.nodes().count(), lease.phase, rack.machine(node).state()), (left, phase, NodeState::Free));
    }
    assert_eq!(rack.logged("node.turned-down"), ["by the lease x: odd"; 3]);

    for is_allowed in [true, true, false] {
        rack.lease("x", "a", |request| {
            on("n1")(request);
            request.duration_s = Some(9000);
        })
        .unwrap();
        rack.settle();
        assert_eq!(turn_down(&mut rack, "n1").err().map(|it| it.ground), (!is_allowed).then_some(Ground::TooOften));
        rack.settle();
    }
    rack.wait(SignedDuration::from_hours(1));
    turn_down(&mut rack, "n1").unwrap();
}

#[test]
fn a_provisioner_that_has_lost_the_export_is_not_heard() {
    let mut rack = watched(true);
    let (export, seat) = seat(&rack, "n1");
    let (before, epoch) = (guard(&rack, "n1"), rack.state.exports[export].epoch - 1);
    let admission = Admission { variant: "v1".into(), unexpected: true, record: "other".into(), evidence: None };
    rack.report(|txn| {
        txn.watched(export, epoch, seat.attempt, Standing::Silent);
        txn.admitted(export, epoch, seat.attempt, admission);
    });
    assert!(guard(&rack, "n1") == before && has_ports(&rack) && rack.logged("lease.alarm").is_empty());
}

#[test]
fn a_failure_is_an_alarm_even_while_the_node_shuts_down() {
    let mut rack = watched(true);
    power(&mut rack, PowerAction::Shutdown);
    tell(&mut rack, failed());
    assert!(rack.logged("lease.alarm").len() == 1 && !has_ports(&rack));
}

#[test]
fn lost_writes_do_not_restart_a_node_that_has_failed() {
    for (standing, is_restarted) in [(Standing::Passed, true), (failed(), false)] {
        let mut rack = watched(false);
        tell(&mut rack, standing);
        let export = seat(&rack, "n1").0;
        rack.report(|txn| txn.export_interrupted(export, txn.exports[export].epoch));
        rack.settle();
        rack.wait(SignedDuration::from_mins(30));
        assert_eq!(rack.server("n1").is_on, is_restarted);
        power(&mut rack, PowerAction::On);
        rack.settle();
        assert_eq!(rack.machine("n1").boot.unwrap().step, BootStep::Ready);
    }
}

#[test]
fn power_on_begins_no_attempt_without_a_new_start() {
    use rackshare_core::model::PowerOrder;
    let (on, cycle, reboot) = (PowerAction::On, PowerAction::Cycle, PowerAction::Reboot);
    for (pending, order) in [(on, on), (PowerAction::Off, cycle), (cycle, cycle), (PowerAction::Shutdown, reboot)] {
        let mut rack = watched(false);
        let before = seat(&rack, "n1").1.attempt;
        [pending, on].into_iter().for_each(|action| power(&mut rack, action));
        assert_eq!(rack.machine("n1").power.order, Some(PowerOrder::Switch(order)));
        assert_eq!(seat(&rack, "n1").1.attempt == before, order == on);
    }
}
