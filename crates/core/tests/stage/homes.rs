//! An adopted node runs its owner's system between leases, so an earlier pass says nothing of it.

use crate::rack::{Rack, named};
use crate::verifier::with_tpm;
use rackshare_core::Vlan;
use rackshare_core::model::{BootDevice, Home, NodeState, PortState, PowerState, Verdict};

/// n1 is attestable, and runs at its home in the project a.
fn adopted() -> Rack {
    let mut rack = Rack::new();
    rack.enrol(|spec, server| {
        with_tpm(spec, server);
        spec.owner = Some("a".into());
    });
    rack.approve("n1", "v1").unwrap();
    rack.ok(|txn, actor| txn.disable_nodes(actor, &named("n1")));
    rack.settle();
    rack.server("n1").is_on = true;
    let node = rack.node("n1");
    let port = node.nics[0].port.clone().unwrap();
    let ports = vec![(port, PortState { enabled: true, native: Some(Vlan(20)), ..PortState::default() })];
    let home = Home { ports, bios: Default::default(), boot_device: BootDevice::Disk, power: PowerState::On };
    rack.ok(|txn, actor| txn.adopt_node(actor, &node, home));
    rack.settle();
    assert_at_home(&mut rack);
    rack
}

#[track_caller]
fn assert_at_home(rack: &mut Rack) {
    let machine = rack.machine("n1");
    assert_eq!((machine.state(), machine.wiring.home, machine.boot_device), (NodeState::Home, true, BootDevice::Disk));
    assert!(rack.server("n1").is_on);
}

fn verdict(rack: &Rack) -> Verdict {
    rack.machine("n1").upkeep.judgement.as_ref().unwrap().verdict.clone()
}

#[test]
fn it_passes_the_airlock_on_the_way_to_each_lease_and_goes_home_again() {
    let mut rack = adopted();
    for (lease, image) in [("bare", None), ("booted", Some("linux")), ("bare-again", None)] {
        let examinations = rack.examined.len();
        rack.lease(lease, "a", |request| request.image = image.map(Into::into)).unwrap();
        while rack.machine("n1").holder().is_none() {
            assert!(rack.state.berths.is_empty() || !rack.machine("n1").wiring.home, "its berth is not its own");
            assert!(rack.step(0), "{lease} never gets it");
        }
        assert_eq!((rack.examined.len(), verdict(&rack)), (examinations + 1, Verdict::Passed { variant: "v1".into() }));
        rack.settle();
        rack.end(lease);
        assert_at_home(&mut rack);
    }
}

#[test]
fn firmware_that_changed_at_home_keeps_it_from_a_lease() {
    let mut rack = adopted();
    rack.server("n1").boot = "v2".into();
    rack.lease("x", "a", |_| {}).unwrap();
    rack.settle();
    assert!(matches!(verdict(&rack), Verdict::Refused { reason, .. } if reason == "changed_firmware"));
    assert_eq!((rack.machine("n1").state(), rack.machine("n1").holder()), (NodeState::Quarantined, None));
    assert!(rack.quarantine("n1").contains("it booted v2"));
}
