//! Ports as operators have set them, which must read as what they are and be written back the same.

use crate::{Rig, bonded, carrying, for_each_dialect};
use rackshare_core::Vlan;
use rackshare_core::model::PortState;
use rackshare_hardware::Batch;
use rackshare_mock_switch::Kind;

fn configure(rig: &Rig, number: usize, settings: &str) {
    let (kind, port) = (rig.mock().kind, rig.port(number));
    rig.mock().by_hand(&match kind {
        Kind::Junos => format!("configure private; set interfaces {port} {settings}; commit"),
        Kind::Cumulus => {
            format!("nv set interface {port} link state up; nv set interface {port} {settings}; nv config apply -y")
        }
        Kind::Sonic => format!("sudo -n config {}", settings.replace("PORT", port.as_str())),
        _ => format!("configure terminal; interface {port}; no shutdown; {settings}"),
    });
}

async fn a_port_in_vlan_1_or_in_all_vlans_comes_back(rig: &Rig) {
    let (kind, port) = (rig.mock().kind, rig.port(1).as_str());
    configure(
        rig,
        1,
        match kind {
            Kind::Nxos | Kind::Eos => "switchport mode trunk",
            Kind::DellOs10 => "switchport mode trunk; switchport trunk allowed vlan 2-4094",
            Kind::DellOs9 | Kind::Brocade => "switchport",
            Kind::Junos => "mtu 9216",
            Kind::Cumulus => "bridge domain br_default",
            Kind::Sonic => "vlan member add -u 1 PORT",
        },
    );
    rig.set(&[(2, carrying(Some(100), &[]))]).await;
    let (home, passed) = (rig.read(1).await, rig.mock().passing(port));
    assert_eq!((home.native, passed.untagged), (Some(Vlan(1)), Some(1)));
    assert_eq!(home.carries_all(), passed.tagged.contains(&100));
    assert!(rig.attempt(&[(1, home.clone())]).await.written.is_empty());

    rig.set(&[(1, PortState { mtu: Some(9000), ..carrying(Some(100), &[]) })]).await;
    let applied = rig.attempt(&[(1, home.clone())]).await;
    assert!(applied.seen.unwrap()[rig.port(1)].fulfils(&home));
    assert_eq!(rig.mock().passing(port), passed);
}

async fn a_routed_port_is_not_made_over(rig: &Rig) {
    configure(
        rig,
        1,
        match rig.mock().kind {
            Kind::Junos => "unit 0 family inet address 192.0.2.1/31",
            Kind::Sonic => "interface ip add PORT 192.0.2.1/31",
            _ => "ip address 192.0.2.1/31",
        },
    );
    assert_eq!(rig.read(1).await.oddity.as_deref(), Some("a routed port"));
    let applied = rig.attempt(&[(1, carrying(Some(100), &[]))]).await;
    assert!(applied.failures[rig.port(1)].contains("a routed port"));
    assert!(!rig.read(1).await.enabled);
}

async fn somebody_elses_bond_is_not_joined(rig: &Rig) {
    let theirs = bonded(carrying(Some(150), &[]), 5, false, false);
    rig.set(&[(1, PortState::default()), (2, theirs.clone())]).await;
    let applied = rig.attempt(&[(1, bonded(carrying(Some(100), &[]), 5, false, true))]).await;
    assert!(applied.failures[rig.port(1)].contains("has another member"));
    assert!(rig.read(2).await.fulfils(&theirs) && !rig.read(1).await.enabled);
}

async fn a_bond_across_a_pair_is_made_or_refused(rig: &Rig) {
    let wanted = [(1, bonded(carrying(Some(100), &[]), 5, true, true))];
    if matches!(rig.mock().kind, Kind::Junos | Kind::Brocade) {
        assert!(rig.attempt(&wanted).await.failures[rig.port(1)].contains("across a pair"));
    } else {
        rig.set(&wanted).await;
    }
}

async fn neighbours_are_told_by_port_and_by_bond(rig: &Rig) {
    let macs = ["52:54:00:00:00:01", "52:54:00:00:00:02", "52:54:00:00:00:0a"];
    let member = bonded(carrying(Some(100), &[]), 5, false, false);
    rig.set(&[(1, member.clone()), (2, member)]).await;
    rig.ports.iter().zip(macs).for_each(|(port, mac)| rig.mock().plug(port.as_str(), mac));
    let heard = rig.switch.neighbours(&rig.ports).await.unwrap();
    for (number, learned) in [(1, &macs[..2]), (2, &macs[..2]), (3, &macs[2..])] {
        let heard = &heard[rig.port(number)];
        assert_eq!(heard.macs.iter().map(|mac| mac.as_str()).collect::<Vec<_>>(), learned);
        assert_eq!(heard.lldp.iter().filter(|id| id.contains(':')).collect::<Vec<_>>(), [macs[number - 1]]);
    }
}

for_each_dialect!(
    a_port_in_vlan_1_or_in_all_vlans_comes_back,
    a_routed_port_is_not_made_over,
    somebody_elses_bond_is_not_joined,
    a_bond_across_a_pair_is_made_or_refused,
    neighbours_are_told_by_port_and_by_bond
);

#[tokio::test]
async fn an_uplink_keeps_its_mode_and_one_for_all_vlans_stays_so() {
    let rig = Rig::of(Kind::Nxos, 2).await;
    configure(&rig, 2, "switchport mode trunk");
    let batch = Batch { uplinks: rig.ports.iter().cloned().collect(), in_use: [Vlan(100)].into(), ..rig.batch(&[]) };
    let applied = rig.switch.apply(&batch).await;
    assert_eq!(Vec::from_iter(applied.failures), [(rig.port(1).clone(), "it is not a trunk; make it one".into())]);
    assert!(!rig.mock().commands().iter().any(|command| command.starts_with("interface")));
    assert!(rig.mock().passing("Ethernet1/2").tagged.contains(&100));
}
