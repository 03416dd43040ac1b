use crate::common::{Site, eventually};
use crate::stand_in::{Bmc, SYSTEM};
use crate::{OFFERED, await_survey, hyper_threading, site_with};
use rustix::process::Signal;
use serde_json::json;

const LEASE: &str = "lease create run --for 1h --bios HyperThreading=Disabled";

#[test]
fn only_listed_settings_are_booked_and_only_on_nodes_that_have_them() {
    let (without, with) = (Bmc::plain(), Bmc::plain());
    without.world().at(SYSTEM)["Bios"].take();
    let site = site_with(OFFERED, &[without.address(""), with.address("")]);
    let physics = site.project("physics");
    for (flags, cause) in [
        ("--nodes 1 --bios SecureBoot=Disabled", "they may change HyperThreading, Sriov"),
        ("--nodes 1 --bios AdminPassword=x", "does not let leases change"),
        ("--nodes 1 --bios Sriov=Sometimes", "choose from Enabled, Disabled"),
        ("--nodes 1 --bios Sriov=Enabled", "with those BIOS settings"),
        ("--nodes 2", "with those BIOS settings"),
        ("--node r1", "r1 is not known to have those BIOS settings"),
        ("--vlan data", "need a node"),
    ] {
        physics.refused(&format!("{LEASE} {flags}"), cause);
    }
    let lease = physics.json(&format!("{LEASE} --nodes 1 --wait"));
    assert_eq!((&lease["nodes"], &lease["bios"]), (&json!(["r2"]), &json!({"HyperThreading": "Disabled"})));
    site.assert_sound();

    let plain = Site::with_nodes(1);
    plain.project("physics").refused(&format!("{LEASE} --nodes 1"), "no BIOS setting");
}

#[test]
fn a_node_that_cannot_be_restored_goes_to_nobody_until_it_is() {
    let bmc = Bmc::plain();
    let site = site_with(&format!("boot_timeout = \"1s\"\n{OFFERED}"), &[bmc.address("")]);
    let (physics, biology) = (site.project("physics"), site.project("biology"));
    physics.ok(&format!("{LEASE} --node r1 --wait"));
    bmc.world().ignores_bios = true;
    physics.ok("lease end run");
    let node = site.await_state("r1", "quarantined");
    assert!(node["quarantine"].as_str().unwrap().contains("has not taken HyperThreading"), "{node}");
    biology.refused("lease create next --node r1 --for 1h", "quarantined");

    // Nor does a turn as an unmanaged node wipe the debt.
    site.ok("node disable r1");
    bmc.world().ignores_bios = false;
    assert_eq!(hyper_threading(&bmc), "Disabled");
    site.ok("node enable r1");
    biology.ok("lease create next --node r1 --for 1h --wait");
    assert_eq!(hyper_threading(&bmc), "Enabled");
    site.assert_sound();
}

#[test]
fn settings_that_never_took_are_not_handed_over_nor_left_waiting_for_the_next_holder() {
    let bmc = Bmc::plain();
    let site = site_with(&format!("boot_timeout = \"1s\"\n{OFFERED}"), &[bmc.address("")]);
    let physics = site.project("physics");
    bmc.world().ignores_bios = true;
    physics.refused(&format!("{LEASE} --node r1 --wait"), "its BIOS did not take the settings");
    physics.refused("node power r1 on", "has not been handed over");
    assert_eq!(site.port("sw1", "r1")["enabled"], false);
    site.assert_sound();
    physics.ok("lease end run --wait");
    bmc.world().ignores_bios = false;
    site.ok("node power r1 on");
    assert_eq!(hyper_threading(&bmc), "Enabled");
    site.assert_sound();
}

#[test]
fn the_site_can_be_killed_while_it_sets_them_and_while_it_restores_them() {
    let mut site = Site::configured(OFFERED);
    site.add_nodes(1);
    site.add_image();
    let mut physics = site.project("physics");
    await_survey(&site, "n1");
    site.ok("node fault n1 --delay 200ms");
    let mut kill_when = |site: &mut Site, power: &str| {
        let path = site.data().join("simulated.jsonl");
        let count = || std::fs::read_to_string(&path).unwrap().matches(power).count();
        let before = count();
        eventually("the firmware is at work", 60, || (count() > before).then_some(()));
        site.end(Signal::KILL);
        site.start_again();
        site.follow(&mut physics);
        physics.clone()
    };
    site.ok(&format!("--project physics {LEASE} --node n1 --image base"));
    let physics = kill_when(&mut site, "\"on\"");
    physics.ok("lease wait run");
    physics.ok("lease end run");
    kill_when(&mut site, "BiosWaits");
    site.await_state("n1", "free");
    let trail = site.ok("audit");
    assert!(
        trail.contains("HyperThreading=Disabled") && trail.contains("HyperThreading=Enabled, Sriov=Disabled"),
        "{trail}"
    );
    site.assert_sound();
}
