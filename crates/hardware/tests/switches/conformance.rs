//! What the site relies on, whatever the switch.

use crate::namespaces::{SWITCH_URL, in_namespaces, start_switch};
use crate::{Rig, bonded, carrying, driver, for_each_dialect, name, record};
use rackshare_core::Vlan;
use rackshare_core::model::PortState;
use rackshare_hardware::{Batch, Simulator};
use std::collections::BTreeSet;

/// Covers SW1 and SW2: the first of them starts from a port as it leaves the factory.
async fn every_shape_follows_every_other_and_no_other_vlan_ever_passes(rig: &Rig) {
    let shapes = [
        carrying(None, &[100]),
        PortState::default(),
        carrying(Some(100), &[]),
        carrying(Some(101), &[100, 102]),
        carrying(Some(102), &[101]),
        carrying(None, &Vec::from_iter((110..170).step_by(3))),
    ];
    let neighbour = rig.read(2).await;
    rig.set(&[(1, shapes[0].clone())]).await;
    let exposure =
        || rig.mock.iter().flat_map(|mock| mock.exposure(rig.port(1).as_str())).map(Vlan).collect::<Vec<_>>();
    for before in &shapes {
        for after in &shapes {
            rig.set(&[(1, before.clone())]).await;
            exposure();
            rig.set(&[(1, after.clone())]).await;
            let allowed: BTreeSet<_> = before.vlans().chain(after.vlans()).collect();
            assert!(exposure().iter().all(|vlan| allowed.contains(vlan)), "from {before} to {after}");
        }
    }
    assert_eq!(rig.read(2).await, neighbour);
}

async fn what_is_right_is_left_alone(rig: &Rig) {
    let wanted = [(1, carrying(Some(100), &[101])), (2, PortState::default())];
    rig.set(&wanted).await;
    assert!(rig.set(&wanted).await.written.is_empty());
}

async fn a_missing_port_fails_no_other(rig: &Rig) {
    let missing = name(&format!("{}99", rig.port(1)));
    let mut batch = rig.batch(&[(1, carrying(Some(103), &[]))]);
    batch.ports.insert(missing.clone(), carrying(Some(103), &[]));
    let seen = rig.switch.apply(&batch).await.seen.unwrap();
    // A simulated switch has every port.
    assert!(!seen.contains_key(&missing) || rig.mock.is_none());
    assert!(seen[rig.port(1)].fulfils(&carrying(Some(103), &[])));
}

async fn the_mtu_is_only_ever_raised(rig: &Rig) {
    rig.set(&[(1, PortState { mtu: Some(9000), ..carrying(Some(100), &[]) })]).await;
    rig.set(&[(1, carrying(Some(101), &[]))]).await;
    rig.set(&[(1, PortState { mtu: Some(1280), ..carrying(Some(100), &[]) })]).await;
    assert!(rig.read(1).await.mtu >= Some(9000));
}

async fn an_uplink_gains_and_loses_only_our_vlans(rig: &Rig) {
    rig.set(&[(1, PortState::default())]).await;
    let mut production = rig.batch(&[(3, carrying(Some(7), &[8, 150, 300]))]);
    production.ours = rackshare_core::VlanPool::parse("2-999").unwrap();
    assert!(rig.switch.apply(&production).await.failures.is_empty());
    for (in_use, tagged) in
        [(&[100, 101][..], &[8, 100, 101, 300][..]), (&[101, 199], &[8, 101, 199, 300]), (&[], &[8, 300])]
    {
        let in_use = in_use.iter().copied().map(Vlan).collect();
        let applied =
            rig.switch.apply(&Batch { uplinks: [rig.port(3).clone()].into(), in_use, ..rig.batch(&[]) }).await;
        let wanted = carrying(Some(7), tagged);
        assert!(applied.seen.unwrap()[rig.port(3)].fulfils(&wanted), "{:?}", applied.transcript);
        rig.mock.iter().for_each(|mock| assert_eq!(mock.passing(rig.port(3).as_str()), crate::passing(&wanted)));
    }
}

async fn a_bond_is_made_changed_and_taken_apart(rig: &Rig) {
    let pair =
        |state: PortState, id| [(1, bonded(state.clone(), id, false, true)), (2, bonded(state, id, false, false))];
    let free = [(1, PortState::default()), (2, PortState::default())];
    rig.set(&free).await;
    if let Some(objection) = rig.switch.objection(&pair(PortState::default(), 5)[0].1) {
        assert_eq!(rig.attempt(&pair(carrying(Some(100), &[]), 5)).await.failures[rig.port(1)], objection);
        return assert!(!rig.read(1).await.enabled);
    }
    let exposure = || {
        rig.mock
            .iter()
            .flat_map(|mock| [1, 2].map(|n| mock.exposure(rig.port(n).as_str())))
            .flatten()
            .collect::<Vec<_>>()
    };
    exposure();
    rig.set(&pair(carrying(Some(100), &[]), 5)).await;
    rig.set(&pair(carrying(Some(100), &[101]), 5)).await;
    rig.set(&pair(PortState { mtu: Some(9000), ..carrying(Some(102), &[101]) }, 5)).await;
    rig.set(&pair(carrying(Some(100), &[]), 6)).await;
    rig.set(&[(1, carrying(Some(100), &[])), (2, carrying(None, &[101]))]).await;
    rig.set(&pair(carrying(Some(100), &[]), 5)).await;
    rig.set(&free).await;
    assert!(exposure().iter().all(|vlan| (100..=102).contains(vlan)));
}

async fn an_idle_port_has_no_neighbours(rig: &Rig) {
    let heard = rig.switch.neighbours(&rig.ports[2..3]).await.unwrap();
    assert_eq!(heard, [(rig.port(3).clone(), Default::default())].into());
}

macro_rules! suite {
    ($($scenario:ident),*) => {
        for_each_dialect!($($scenario),*);

        async fn conform(url: &str) -> Rig {
            let ports = ["p1", "p2", "p3"].map(name).into();
            let rig = Rig { switch: driver(&record(url), &Simulator::default()), ports, mock: None };
            $($scenario(&rig).await;)*
            rig
        }
    };
}

suite!(
    every_shape_follows_every_other_and_no_other_vlan_ever_passes,
    what_is_right_is_left_alone,
    a_missing_port_fails_no_other,
    the_mtu_is_only_ever_raised,
    an_uplink_gains_and_loses_only_our_vlans,
    a_bond_is_made_changed_and_taken_apart,
    an_idle_port_has_no_neighbours
);

#[tokio::test]
async fn simulated() {
    conform("sim://").await;
}

#[test]
fn open_vswitch() {
    in_namespaces(|| {
        start_switch(&["p1", "p2", "p3"]);
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            crate::guards::an_uplink_keeps_the_vlans_of_other_ports(&conform(SWITCH_URL).await).await;
        });
    });
}
