//! The machine between a site that does what it is asked, and a provisioner whose reports each test makes up.

mod rig;

use super::*;
use rackshare_api::PowerAction::{Cycle, Off, On, Shutdown};
use rackshare_api::provisioning::*;
use rig::{NETWORK, Rig, TPM};
use std::sync::Arc;

fn refused() -> Verdict {
    Verdict::Refused { reason: "changed_stage".into(), message: "another kernel".into(), hardware: None }
}

fn failed() -> Standing {
    Standing::Failed { reason: "not_allowed".into(), message: "/tmp/x is not on the allow-list".into() }
}

#[test]
fn nodes_are_examined_alone_and_at_once_and_then_start_with_no_second_self_test() {
    let mut rig = Rig::new(&["n1", "n2"]);
    assert_eq!(rig.berths.len(), 2);
    assert!(
        rig.networks("n1").len() == 1 && rig.networks("n1") != rig.networks("n2") && rig.networks("n1") != [NETWORK]
    );
    let berth = rig.berth("n1");
    assert_eq!(berth.expected, Some(Expected { tpm: TPM.to_string(), model: "r650".into() }));
    assert_eq!(berth.chores, Some(Chores { scrub: true, ..Chores::default() }));
    assert!(rig.exports.is_empty());

    rig.pass("n1");
    assert_eq!((rig.networks("n1"), rig.airlocks.len()), (vec![NETWORK.into()], 1));
    let host = rig.host("n1");
    assert!(matches!(&host.launch, Launch::Kernel { modaliases, .. } if modaliases == &["pci:nic"]));
    assert!(host.guard.is_some_and(|guard| guard.mesh.is_some() && guard.passphrase.is_some()));
    rig.admit("n1", false);
    assert_eq!(rig.networks("n1"), [NETWORK, "data"]);
    rig.reach("n1", Milestone::Ssh);
    assert_eq!((rig.step("n1"), rig.step("n2"), rig.powers("n1")), ("ready".into(), "airlock".into(), vec![Cycle]));
}

#[test]
fn only_a_pass_admits() {
    for (verdict, reason) in [(refused(), "changed_stage"), (Verdict::Unjudged { flaw: None }, "no_policy")] {
        let mut rig = Rig::new(&["n1"]);
        let berth = rig.berth("n1");
        rig.finish_chores(&berth);
        assert_eq!(rig.step("n1"), "airlock");
        assert!(rig.examine(&berth, verdict).is_some_and(|evidence| evidence.is_refused));
        assert_eq!((rig.status("n1").reason.unwrap(), rig.turn_downs()), (reason.into(), 1));
        assert!(rig.exports.is_empty() && rig.airlocks.is_empty() && rig.networks("n1").is_empty());
        rig.lease(&[]);
        assert_eq!(rig.step("n1"), "turned-down");
    }
}

#[test]
fn a_node_that_cannot_be_turned_down_yet_stays_out() {
    let mut rig = Rig::new(&["n1"]);
    let berth = rig.berth("n1");
    rig.takes_turn_downs = false;
    rig.examine(&berth, refused());
    rig.examine(&berth, Verdict::Passed { variant: "good".into() });
    rig.finish_chores(&berth);
    rig.wait(59);
    assert_eq!((rig.step("n1"), rig.turn_downs()), ("refused".into(), 1));
    rig.restart_enclave();
    assert!(rig.exports.is_empty() && rig.berths.is_empty() && rig.networks("n1").is_empty());
    rig.takes_turn_downs = true;
    rig.wait(60);
    assert_eq!(rig.step("n1"), "turned-down");
    assert!(rig.state.restart("n1").is_err());
}

#[test]
fn the_site_cannot_change_a_tpm_or_get_round_the_tenants() {
    let mut rig = Rig::new(&["n1"]);
    rig.lease(&[]);
    rig.tpm = Some(Digest([2; 32]));
    rig.restart_enclave();
    rig.lease(&["n1", "../n2", "n3\nrackshare"]);
    assert_eq!((rig.berth("n1").expected.unwrap().tpm, rig.state.nodes.len()), (TPM.to_string(), 1));

    rig.tpm = None;
    rig.lease(&["n4"]);
    assert_eq!(rig.status("n4").reason.unwrap(), "no_tpm");

    (rig.tpm, rig.terms.tpms) = (Some(TPM), Some([(Name::parse("n5").unwrap(), Digest([5; 32]))].into()));
    rig.terms.own_node = Name::parse("own").ok();
    rig.lease(&["n5", "n6", "own"]);
    assert_eq!(rig.berth("n5").expected.unwrap().tpm, Digest([5; 32]).to_string());
    assert_eq!(rig.status("n6").reason.unwrap(), "unknown_node");
    assert_eq!(rig.networks("own"), [NETWORK, "data"]);
}

#[test]
fn a_node_that_never_reaches_the_stage_is_tried_twice_and_not_turned_down() {
    let mut rig = Rig::new(&["n1"]);
    for _ in 0..3 {
        rig.wait(600);
    }
    assert_eq!((rig.step("n1"), rig.powers("n1"), rig.turn_downs()), ("stuck".into(), vec![Cycle; 2], 0));
    rig.restart("n1");
    rig.pass("n1");
    assert!(rig.step("n1") == "booting" && rig.airlocks.is_empty() && rig.berths.is_empty());
}

#[test]
fn a_refused_start_replaces_the_verdict_unless_it_is_of_another_epoch() {
    let mut rig = Rig::new(&["n1"]);
    rig.pass("n1");
    let (export, epoch, attempt) = (rig.export("n1").id, rig.export("n1").epoch, rig.host("n1").attempt);
    for (epoch, counts) in [(epoch + 1, false), (epoch, true)] {
        let (reason, message, evidence) = ("changed_stage".into(), String::new(), Arc::default());
        let kept = rig.hear(Report::StartRefused { export, epoch, attempt, reason, message, evidence });
        let is_refused = rig.state.nodes.values().all(|node| matches!(node.judgement, Some(Judgement::Refused { .. })));
        assert_eq!((kept.is_some_and(|evidence| evidence.is_refused), is_refused), (counts, counts));
    }
}

#[test]
fn a_failed_kexec_and_a_stall_each_get_one_power_cycle() {
    let mut rig = Rig::new(&["n1"]);
    rig.pass("n1");
    let stale = Report::KexecFailed { export: rig.export("n1").id, attempt: 1, reason: "no".into() };
    rig.hear(stale.clone());
    rig.hear(stale);
    assert_eq!((rig.host("n1").attempt, rig.powers("n1")), (2, vec![Cycle, Off, On]));
    rig.wait(599);
    rig.reach("n1", Milestone::Dhcp);
    rig.wait(599);
    assert_eq!(rig.host("n1").attempt, 2);
    rig.wait(1);
    rig.wait(600);
    assert_eq!((rig.host("n1").attempt, rig.step("n1")), (3, "stuck".into()));
    rig.reach("n1", Milestone::Ssh);
    assert_eq!(rig.step("n1"), "ready");

    rig.lease(&["n1", "n2"]);
    rig.pass("n2");
    rig.wait(120);
    assert_eq!(rig.powers("n2"), [Cycle, Off, On]);
}

#[test]
fn a_restart_of_the_enclave_disturbs_nothing_and_trusts_no_old_standing() {
    let mut rig = Rig::running();
    let (before, calls) = (rig.export("n1"), rig.calls.len());
    assert_eq!(rig.state.status(false, true).nodes[0].standing.as_deref(), Some("stale"));
    rig.restart_enclave();
    rig.wait(6000);
    assert_eq!((rig.export("n1"), rig.calls.len()), (before, calls));
    assert_eq!(rig.host("n1").guard.unwrap().record.as_deref(), Some("record"));
    assert_eq!(rig.status("n1").standing.unwrap(), "unproven");
}

#[test]
fn a_failure_cuts_a_node_off_and_lasts_until_the_tenant_restarts_it() {
    let mut rig = Rig::running();
    rig.stand("n1", failed());
    rig.restart_enclave();
    rig.stand("n1", Standing::Passed);
    rig.wait(6000);
    assert!(rig.step("n1") == "cut-off" && rig.networks("n1").is_empty());
    assert_eq!(rig.host("n1").guard.unwrap().failure, Some(failed()));

    rig.restart("n1");
    let guard = rig.host("n1").guard.unwrap();
    assert_eq!((guard.failure, guard.record, rig.networks("n1")), (None, None, vec![NETWORK.into()]));
    rig.admit("n1", false);
    assert_eq!((rig.networks("n1").len(), rig.powers("n1")), (2, vec![Cycle, Off, On]));
}

#[test]
fn only_an_unordered_restart_is_an_alarm() {
    let mut rig = Rig::running();
    rig.state.restart("n1").unwrap();
    rig.stand("n1", Standing::Silent);
    rig.admit("n1", false);
    assert_eq!((rig.status("n1").problem, rig.powers("n1")), (None, vec![Cycle, Shutdown, On]));
    rig.terms.cut_off = false;
    rig.admit("n1", true);
    assert!(rig.status("n1").problem.unwrap().contains("without an order") && rig.networks("n1").len() == 2);
}

#[test]
fn a_replacement_gets_the_volume_once_the_old_node_has_shut_down() {
    let mut rig = Rig::running();
    let (old, address) = (rig.export("n1"), rig.host("n1").address);
    rig.lease(&["n2", "n3"]);
    rig.pass("n2");
    assert!(rig.exports.len() == 1 && !rig.host("n1").netboot);
    rig.wait(60);
    let new = rig.export("n2");
    assert_eq!((rig.exports.len(), new.volume, rig.host("n2").address), (1, old.volume, address));
    assert!(new.epoch > old.epoch && new.chap_secret != old.chap_secret);
    rig.pass("n3");
    assert!(rig.export("n3").volume != old.volume && rig.host("n3").address != address);

    rig.lease(&["n4"]);
    rig.lease(&[]);
    assert!(rig.state.nodes.values().all(Node::is_gone) && rig.airlocks.is_empty() && rig.exports.is_empty());
    assert_eq!(rig.state.set_image(Uuid::new_v4()), None, "the volumes stay, and so does their image");
}

#[test]
fn a_system_does_not_go_on_past_lost_writes() {
    let mut rig = Rig::running();
    let old = rig.export("n1");
    rig.hear(Report::ExportInterrupted { export: old.id, epoch: old.epoch });
    let new = rig.export("n1");
    assert!(new.epoch > old.epoch && new.chap_secret != old.chap_secret);
    assert_eq!(rig.powers("n1"), [Cycle, Off, On]);
}

#[test]
fn a_state_of_the_first_format_opens() {
    let state: State = serde_json::from_str(include_str!("tests/format-1.json")).unwrap();
    let steps: Vec<_> = state.status(true, true).nodes.into_iter().map(|node| node.step).collect();
    assert_eq!(steps, ["ready", "airlock", "refused"]);
    let work = state.orders(&Terms::default()).since(&Orders::default());
    assert!(matches!((&work.exports[..], &work.berths[..]), ([ExportOrder::Serve(_)], [BerthOrder::Serve(_)])));
}
