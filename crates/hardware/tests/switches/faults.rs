//! Switches that reject, ignore, hang up and reboot.

use crate::{Rig, bonded, carrying, for_each_dialect, passing};
use rackshare_core::model::PortState;
use rackshare_mock_switch::{Faults, Kind, Passing};

/// Breaks each command of a change in turn. Whatever passed meanwhile must have been wanted before or after, a
/// success must be true, and the next try must mend it.
async fn break_each_command(rig: &Rig, fault: fn(usize) -> Faults) {
    let (mock, ports) = (rig.mock(), [1, 2].map(|number| rig.port(number).as_str()));
    let both = |state: PortState| vec![(1, state.clone()), (2, state)];
    let pair = |state: PortState| vec![(1, bonded(state.clone(), 5, false, true)), (2, bonded(state, 5, false, false))];
    // A port that is shut may hold anything, here an earlier tenant's VLAN.
    let stale = PortState { enabled: false, ..carrying(Some(199), &[198]) };
    let changes = [
        (vec![(1, stale.clone()), (2, PortState::default())], both(carrying(Some(100), &[101]))),
        (vec![(1, carrying(Some(100), &[101])), (2, carrying(None, &[100]))], both(carrying(Some(102), &[]))),
        (both(carrying(Some(100), &[])), both(PortState::default())),
        (both(stale), pair(carrying(Some(100), &[]))),
        (pair(carrying(Some(100), &[])), both(PortState::default())),
    ];
    for (before, after) in changes {
        for nth in 0.. {
            rig.set(&before).await;
            ports.iter().for_each(|port| drop(mock.exposure(port)));
            mock.set_faults(fault(nth));
            let applied = rig.attempt(&after).await;
            let was_spared = mock.fault_is_pending();
            mock.set_faults(Faults::default());
            for (index, port) in ports.into_iter().enumerate() {
                let story = format!("{port}, command {nth} of\n{}", applied.transcript.join("\n"));
                let (old, new) = (&before[index].1, &after[index].1);
                let allowed: Vec<_> = old.vlans().chain(new.vlans()).map(|vlan| vlan.0).collect();
                assert!(mock.exposure(port).iter().all(|vlan| allowed.contains(vlan)), "{story}");
                let succeeded = applied.seen.is_ok() && !applied.failures.contains_key(rig.port(index + 1));
                assert!(!succeeded || mock.passing(port) == passing(new), "{story}");
            }
            rig.set(&after).await;
            if was_spared {
                break;
            }
        }
    }
}

async fn a_rejected_command_opens_nothing(rig: &Rig) {
    break_each_command(rig, |nth| Faults { reject_nth: Some(nth), ..Faults::default() }).await;
}

async fn a_dropped_line_opens_nothing(rig: &Rig) {
    break_each_command(rig, |nth| Faults { drop_at_nth: Some(nth), ..Faults::default() }).await;
}

async fn sw4_a_change_that_is_rejected_or_ignored_fails_and_its_port_is_not_left_on_the_old_vlan(rig: &Rig) {
    let chosen = || Some("177".to_owned());
    for faults in [Faults { reject: chosen(), ..Faults::default() }, Faults { ignore: chosen(), ..Faults::default() }] {
        rig.set(&[(1, carrying(Some(100), &[]))]).await;
        rig.mock().set_faults(faults.clone());
        let applied = rig.attempt(&[(1, carrying(Some(177), &[]))]).await;
        let reason = &applied.failures[rig.port(1)];
        assert!(faults.reject.is_none() || reason.contains("the switch"), "{reason}");
        assert_eq!(rig.mock().passing(rig.port(1).as_str()), Passing::default(), "{:#?}", applied.transcript);
        rig.mock().set_faults(Faults::default());
    }
}

async fn sw3_a_reboot_brings_back_no_old_vlan(rig: &Rig) {
    rig.set(&[(1, carrying(Some(100), &[]))]).await;
    let wanted = [(1, carrying(Some(101), &[]))];
    let save = match rig.mock().kind {
        Kind::Nxos | Kind::Brocade => "copy running-config",
        Kind::Cumulus | Kind::Sonic => "config save",
        Kind::Junos => "commit",
        _ => "write memory",
    };
    rig.mock().set_faults(Faults { reject: Some(save.into()), ..Faults::default() });
    let unsaved = rig.attempt(&wanted).await;
    assert!(unsaved.seen.is_err() || !unsaved.failures.is_empty());
    rig.mock().set_faults(Faults::default());
    // The port is right already, but that is not saved.
    rig.set(&wanted).await;
    rig.mock().reboot();
    assert!(rig.read(1).await.fulfils(&wanted[0].1));
}

for_each_dialect!(
    a_rejected_command_opens_nothing,
    a_dropped_line_opens_nothing,
    sw4_a_change_that_is_rejected_or_ignored_fails_and_its_port_is_not_left_on_the_old_vlan,
    sw3_a_reboot_brings_back_no_old_vlan
);

#[tokio::test]
async fn one_port_that_spoils_a_commit_fails_no_other() {
    let rig = Rig::of(Kind::Junos, 2).await;
    // VLAN 500 is not ours to create.
    let applied = rig.attempt(&[(1, carrying(Some(500), &[])), (2, carrying(Some(100), &[]))]).await;
    assert!(applied.failures[rig.port(1)].contains("vlan member undefined"));
    assert_eq!(applied.failures.len(), 1);
    assert_eq!(rig.mock().passing(rig.port(2).as_str()).untagged, Some(100));
}
