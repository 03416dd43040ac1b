use crate::rack::{Rack, linux, on};
use jiff::SignedDuration;
use rackshare_core::DiskId;
use rackshare_core::facts::{Architecture, Firmware, System};
use rackshare_core::model::{BootDevice, BootStep, DiskState, InstallTarget, Launch, Seat};
use rackshare_core::request::{NewLease, NewVolume};

fn seat(rack: &Rack) -> Seat {
    rack.state.exports[rack.machine("n1").boot.unwrap().export].seat().unwrap().clone()
}

/// With a node that is warm and erased.
fn ready() -> Rack {
    let mut rack = Rack::with_nodes(1);
    rack.ok(|txn, actor| txn.retry_cleaning(actor, "n1", true));
    rack.keep_warm(1);
    rack.boots = false;
    rack
}

#[test]
fn a_kexec_that_fails_or_stalls_becomes_a_cold_boot_that_says_so() {
    for stalls in [false, true] {
        let mut rack = ready();
        let before = rack.server("n1").power_ons;
        rack.lease("x", "a", |_| {}).unwrap();
        rack.settle();
        let boot = rack.machine("n1").boot.unwrap();
        assert_eq!((boot.step, seat(&rack).launch), (BootStep::Warm, Launch::Kernel));
        match stalls {
            true => rack.wait(SignedDuration::from_mins(3)),
            false => rack.report(|txn| txn.kexec_failed(boot.export, 0, "no memory")),
        }
        rack.settle();
        assert_eq!(
            (rack.machine("n1").boot.unwrap().step, rack.server("n1").power_ons),
            (BootStep::Firmware, before + 1)
        );
        assert!(rack.logged("node.boot-cold")[0].contains(if stalls { "stalled" } else { "no memory" }));
    }
}

#[test]
fn a_system_that_cannot_be_read_boots_cold_through_the_ibft() {
    let mut rack = ready();
    rack.image("windows", System { kernel: None, ..linux() });
    rack.lease("x", "a", |request| request.image = Some("windows".into())).unwrap();
    rack.settle();
    assert_eq!((seat(&rack).launch, rack.machine("n1").boot.unwrap().step), (Launch::Ibft, BootStep::Firmware));
    assert_eq!(rack.logged("node.boot-cold").len(), 1);
}

#[test]
fn an_image_goes_only_where_it_can_boot_and_says_what_it_lacks() {
    let mut rack = Rack::new();
    rack.enrol(|_, server| server.hardware.architecture = Architecture::Aarch64);
    rack.enrol(|_, server| server.hardware.nics[0].driver = "bnxt_en".into());
    rack.enrol(|_, server| server.hardware.firmware = Firmware::SecureBoot);
    rack.enrol(|_, _| {});
    for (node, words) in [("n1", "for x86_64"), ("n2", "lacks the NIC driver bnxt_en"), ("n3", "not signed")] {
        let refusal = rack.lease("x", "a", on(node)).unwrap_err().message;
        assert!(refusal.contains(words), "{refusal}");
    }
    let filtered = rack.lease("x", "a", |request| request.nodes[0].filter = Some("secure_boot".into()));
    assert!(filtered.unwrap_err().message.contains("not signed"));
    assert_eq!(rack.lease("x", "a", |_| {}).unwrap().nodes().next().unwrap().name.as_str(), "n4");
    let installed = rack.lease("y", "a", |request| request.install = Some(InstallTarget::Local));
    assert_eq!(installed.unwrap().nodes().next().unwrap().name.as_str(), "n2");
}

#[test]
fn an_installed_system_is_followed_from_its_local_disk() {
    let mut rack = ready();
    rack.lease("x", "a", |request| request.install = Some(InstallTarget::Local)).unwrap();
    rack.settle();
    assert_eq!(seat(&rack).launch, Launch::Install { disk: "d1".into(), disk_bytes: 100_000_000_000 });
    let export = rack.machine("n1").boot.unwrap().export;
    for done in [false, false, true] {
        rack.wait(SignedDuration::from_secs(100));
        rack.report(|txn| txn.installing(export, 0, done));
    }
    rack.settle();
    let machine = rack.machine("n1");
    assert_eq!((seat(&rack).launch, machine.boot_device), (Launch::Installed, BootDevice::Disk));
    assert_eq!((machine.boot.unwrap().step, rack.logged("node.boot-cold").len()), (BootStep::Firmware, 0));
}

#[test]
fn a_volume_moves_to_a_warm_node_without_a_power_cycle() {
    let mut rack = Rack::new();
    (0..2).for_each(|_| rack.enrol(|_, server| server.hardware.disks.clear()));
    rack.keep_warm(2);
    rack.lease("x", "a", |_| {}).unwrap();
    rack.settle();
    let before = rack.server("n2").power_ons;
    rack.boots = false;
    rack.ok(|txn, actor| txn.replace_node(actor, "x", "n1"));
    rack.settle();
    assert_eq!((rack.machine("n2").boot.unwrap().step, rack.server("n2").power_ons), (BootStep::Warm, before));
}

fn from_the_volume(request: &mut NewLease) {
    (request.image, request.volumes) = (None, vec!["work".into()]);
}

/// The lease x is to boot a volume that the provisioner has yet to make.
fn booked_too_early() -> (Rack, DiskId) {
    let mut rack = Rack::with_nodes(1);
    let request = NewVolume { name: "work".into(), project: Some("a".into()), image: Some("linux".into()), size: None };
    let volume = rack.ok(|txn, actor| txn.create_volume(actor, &request)).id;
    rack.lease("x", "a", from_the_volume).unwrap();
    (rack, volume)
}

fn hand_over(rack: &mut Rack) {
    while rack.machine("n1").holder().is_none() {
        assert!(rack.step(0));
    }
}

#[test]
fn a_lease_waits_for_a_volume_that_is_still_being_made() {
    let (mut rack, volume) = booked_too_early();
    hand_over(&mut rack);
    assert_eq!(
        (rack.state.disks[volume].state, rack.machine("n1").boot.unwrap().step),
        (DiskState::Creating, BootStep::Connecting)
    );
    rack.settle();
    let boot = rack.machine("n1").boot.unwrap();
    assert_eq!((boot.step, rack.state.exports[boot.export].volume), (BootStep::Ready, volume));
}

#[test]
fn a_lease_is_told_if_the_volume_that_it_waits_for_cannot_be_made() {
    for has_its_node in [false, true] {
        let (mut rack, volume) = booked_too_early();
        if has_its_node {
            hand_over(&mut rack);
        }
        rack.report(|txn| txn.disk_made(volume, Err("no room".into())));
        rack.settle();
        let failure = rack.machine("n1").boot_failure.clone().unwrap();
        assert!(failure.contains("could not be made: no room"), "{failure}");
        rack.end("x");
        assert!(rack.lease("y", "a", from_the_volume).unwrap_err().message.contains("could not be made: no room"));
    }
}
