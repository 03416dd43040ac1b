//! What is not Rackshare's to change stays as it is, also after a mistake in the inventory or the settings.

use crate::{Rig, bonded, carrying, for_each_dialect, name};
use rackshare_core::Vlan;
use rackshare_core::model::PortState;
use rackshare_hardware::Batch;
use rackshare_mock_switch::{Faults, Kind, Passing};

fn with_uplink(rig: &Rig, uplink: &str, wanted: &[(usize, PortState)], in_use: &[u16]) -> Batch {
    Batch { uplinks: [name(uplink)].into(), in_use: in_use.iter().copied().map(Vlan).collect(), ..rig.batch(wanted) }
}

async fn a_member_of_an_uplink_is_not_touched(rig: &Rig) {
    let (member, uplink) = (bonded(carrying(None, &[150]), 5, false, false), rig.mock().kind.bond("5"));
    rig.set(&[(1, member.clone())]).await;
    for wanted in [PortState::default(), carrying(Some(100), &[]), bonded(carrying(Some(100), &[]), 6, false, true)] {
        let applied = rig.switch.apply(&with_uplink(rig, &uplink, &[(1, wanted)], &[150])).await;
        assert!(applied.failures[rig.port(1)].contains("is a member of the uplink"));
        assert!(applied.written.is_empty() && rig.read(1).await.fulfils(&member));
    }
}

pub(crate) async fn an_uplink_keeps_the_vlans_of_other_ports(rig: &Rig) {
    // A shut Open vSwitch port has no VLAN.
    let shut = PortState { enabled: rig.mock.is_none(), ..carrying(Some(151), &[]) };
    rig.set(&[(1, carrying(Some(150), &[153])), (2, shut), (3, carrying(None, &[150, 151, 152, 153]))]).await;
    let (uplink, mtu) = (rig.port(3).as_str(), rig.read(3).await.mtu);
    let with = |tagged: &[u16]| PortState { mtu, ..carrying(None, tagged) };
    rig.switch.apply(&with_uplink(rig, uplink, &[], &[154])).await;
    assert_eq!(rig.read(3).await, with(&[150, 151, 153, 154]));
    rig.switch.apply(&with_uplink(rig, uplink, &[(1, PortState::default())], &[154])).await;
    assert_eq!(rig.read(3).await, with(&[151, 154]));
}

async fn a_new_bond_does_not_get_a_low_mtu(rig: &Rig) {
    let low = PortState { mtu: Some(1280), ..carrying(Some(100), &[]) };
    let before = rig.read(1).await.mtu;
    rig.set(&[(1, bonded(low.clone(), 5, false, true))]).await;
    assert!(rig.read(1).await.mtu >= before);
    rig.set(&[(1, low)]).await;
    assert!(rig.read(1).await.mtu >= before);
}

async fn a_port_is_opened_without_any_vlan(rig: &Rig) {
    rig.set(&[(1, PortState::default())]).await;
    rig.mock().exposure(rig.port(1).as_str());
    rig.set(&[(1, carrying(None, &[]))]).await;
    assert!(rig.mock().exposure(rig.port(1).as_str()).is_empty());
}

for_each_dialect!(
    a_member_of_an_uplink_is_not_touched,
    an_uplink_keeps_the_vlans_of_other_ports,
    a_new_bond_does_not_get_a_low_mtu,
    a_port_is_opened_without_any_vlan
);

#[tokio::test]
async fn an_uplinks_native_vlan_is_not_added_although_it_is_not_allowed_yet() {
    for kind in [Kind::Nxos, Kind::Eos, Kind::Junos] {
        let rig = Rig::of(kind, 1).await;
        let uplink = rig.port(1).as_str();
        rig.set(&[(1, carrying(None, &[150]))]).await;
        rig.mock().by_hand(&match kind {
            Kind::Junos => format!("configure private; set interfaces {uplink} native-vlan-id 100; commit"),
            _ => format!("configure terminal; interface {uplink}; switchport trunk native vlan 100"),
        });
        let applied = rig.switch.apply(&with_uplink(&rig, uplink, &[], &[100, 150])).await;
        assert!(applied.failures[rig.port(1)].contains("VLAN 100 is its native VLAN"));
        assert_eq!(rig.mock().passing(uplink), Passing { untagged: None, tagged: [150].into() });
    }
}

#[tokio::test]
async fn cumulus_files_that_nvue_did_not_write_are_not_replaced() {
    for (by_hand, cause) in
        [("sudoedit /etc/network/interfaces", "Declined apply"), ("nv config apply empty", "no bridge br_default")]
    {
        let rig = Rig::of(Kind::Cumulus, 1).await;
        rig.mock().by_hand(by_hand);
        let applied = rig.attempt(&[(1, carrying(Some(100), &[]))]).await;
        let reason = applied.seen.map_or_else(|error| error.to_string(), |_| applied.failures[rig.port(1)].clone());
        assert!(reason.contains(cause), "{reason}");
        assert_eq!(rig.mock().passing("swp1"), Passing::default());
    }
}

#[tokio::test]
async fn cumulus_bonds_that_could_not_be_made_again_are_told() {
    let rig = Rig::of(Kind::Cumulus, 2).await;
    rig.mock().by_hand(
        "nv set interface swp1,swp2 link state up; nv set interface peerlink bond member swp1; \
         nv set interface bond5 bond member swp2; nv set interface bond5 bond mlag id 7; nv config apply -y",
    );
    assert!(rig.read(2).await.oddity.unwrap().contains("MLAG id"));
    let applied = rig.attempt(&[(1, PortState::default())]).await;
    assert!(applied.failures[rig.port(1)].contains("the uplink peerlink"));
    assert!(rig.read(1).await.enabled);
}

#[tokio::test]
async fn an_eos_bond_keeps_its_mlag_id() {
    let rig = Rig::of(Kind::Eos, 1).await;
    rig.mock().by_hand(
        "configure terminal; interface Port-Channel5; mlag 7; interface Ethernet1; channel-group 5 mode active",
    );
    let home = rig.read(1).await;
    rig.set(&[(1, carrying(Some(100), &[]))]).await;
    rig.set(&[(1, home)]).await;
    let notes = rig.mock().notes("Port-Channel5");
    assert_eq!(Vec::from_iter(notes.iter().filter(|note| note.starts_with("mlag"))), ["mlag 7"]);
}

#[tokio::test]
async fn a_sonic_bond_is_kept_with_its_mtu() {
    let rig = Rig::of(Kind::Sonic, 1).await;
    let member = bonded(carrying(Some(150), &[]), 5, true, true);
    let jumbo = [(1, PortState { mtu: Some(9216), ..member.clone() })];
    assert!(rig.attempt(&jumbo).await.failures[rig.port(1)].contains("cannot raise the MTU"));
    for home in [[(1, member)], jumbo] {
        rig.set(&home).await;
        rig.set(&[(1, carrying(Some(100), &[]))]).await;
        assert!(!rig.set(&home).await.transcript.iter().any(|line| line.contains("portchannel del")));
        rig.mock().by_hand("sonic-db-cli CONFIG_DB hset PORTCHANNEL|PortChannel5 mtu 9216");
    }
}

#[tokio::test]
async fn a_junos_port_keeps_its_filter_and_its_place_in_spanning_tree() {
    let rig = Rig::of(Kind::Junos, 1).await;
    let filter = "unit 0 family ethernet-switching filter input servers";
    rig.mock().by_hand(&format!(
        "configure private; set interfaces xe-0/0/1 {filter}; set protocols rstp interface xe-0/0/1 edge; commit"
    ));
    for wanted in [carrying(Some(100), &[101]), PortState::default(), carrying(Some(101), &[]), PortState::default()] {
        rig.set(&[(1, wanted)]).await;
    }
    for wanted in [bonded(carrying(Some(100), &[]), 5, false, true), carrying(None, &[])] {
        let applied = rig.attempt(&[(1, wanted)]).await;
        assert!(applied.failures[rig.port(1)].contains("while spanning tree names it") && applied.written.is_empty());
    }
    assert!(rig.mock().notes("xe-0/0/1").contains(filter));
}

#[tokio::test]
async fn an_aborted_nxos_save_is_no_save() {
    let rig = Rig::of(Kind::Nxos, 1).await;
    rig.mock().set_faults(Faults { reject: Some("copy running-config".into()), ..Faults::default() });
    let error = rig.attempt(&[(1, carrying(Some(100), &[]))]).await.seen.unwrap_err().to_string();
    assert!(error.contains("Configuration update aborted"), "{error}");
}
