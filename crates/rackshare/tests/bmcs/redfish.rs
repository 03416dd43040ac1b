use crate::common::{Site, eventually};
use crate::stand_in::{Bmc, PASSWORD, SYSTEM};
use crate::{OFFERED, await_survey, hyper_threading, import, site_with};
use rustix::process::Signal;
use serde_json::{Value, json};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

#[test]
fn a_redfish_node_is_pinned_enabled_leased_and_given_back() {
    let (mut site, bmc) = (Site::configured(OFFERED), Bmc::plain());
    bmc.world().at(SYSTEM)["PowerState"] = "On".into();
    bmc.world().at(SYSTEM)["Status"]["HealthRollup"] = "Warning".into();
    bmc.world().at(SYSTEM)["MemorySummary"] = json!({"TotalSystemMemoryGiB": 96, "Status": {"Health": "Warning"}});
    site.ok("switch add sw1 sim://");
    import(&site, &[bmc.unpinned()]);
    site.refused("node enable r1", "rackshare node pin r1");
    assert!(site.refused("node pin r1", "nothing was pinned").contains(&bmc.fingerprint()));
    site.ok("node pin --filter true --yes");
    assert!(bmc.world().requests.is_empty());
    import(&site, &[bmc.unpinned()]);
    assert_eq!(site.json("node show r1")["bmc"], bmc.address(""));

    site.ok("node enable r1");
    site.await_state("r1", "free");
    assert_eq!(bmc.world().at(SYSTEM)["PowerState"], "Off");
    assert_eq!(await_survey(&site, "r1")["bios_settings"], json!(["HyperThreading"]));
    let shown = site.ok("node show r1");
    assert!(["Example, S1", "96 GiB", "Memory: warning"].iter().all(|fact| shown.contains(fact)), "{shown}");
    assert!(site.json("doctor")["warnings"].to_string().contains("r1: its BMC gives its health as warning (Memory"));

    let physics = site.project("physics");
    assert_eq!(physics.json("node show r1")["hardware"], Value::Null);
    physics.ok("lease create run --nodes 1 --for 1h --bios HyperThreading=Disabled --wait");
    assert_eq!(hyper_threading(&bmc), "Disabled");
    physics.ok("node power r1 on");
    assert_eq!(bmc.world().at(SYSTEM)["Boot"]["BootSourceOverrideTarget"], "Pxe");
    physics.refused("node console r1", "r1 has no serial console");

    // The node stays in its lease while its certificate is renewed.
    bmc.world().renew_certificate();
    bmc.world().sessions.clear();
    physics.refused("node power r1 off", "did not confirm");
    assert!(site.ok("node show r1").contains("node pin --replace"));
    site.refused("node pin r1 --yes", "1 certificate changed");
    site.ok("node pin r1 --yes --replace");
    physics.ok("lease end run --wait");
    assert_eq!(hyper_threading(&bmc), "Enabled");
    assert_eq!(bmc.world().at(SYSTEM)["PowerState"], "Off");
    site.assert_sound();

    assert!(site.end(Signal::TERM).success());
    assert_eq!(bmc.overlaps(), 0);
    let world = bmc.world();
    assert_eq!((world.logins, world.sessions.len()), (2, 0));
    assert!(!site.log().contains(PASSWORD));
}

#[test]
fn bmc3_with_only_on_and_force_off_a_cycle_is_off_then_on() {
    let bmc = Bmc::plain();
    bmc.world().at(SYSTEM)["Actions"]["#ComputerSystem.Reset"]["ResetType@Redfish.AllowableValues"] =
        json!(["On", "ForceOff"]);
    let site = site_with("", &[bmc.address("")]);
    let physics = site.project("physics");
    for line in [
        "lease create run --node r1 --for 1h --wait",
        "node power r1 on",
        "node power r1 cycle",
        "lease end run --wait",
    ] {
        physics.ok(line);
    }
    let resets: Value = bmc.world().got("POST").iter().map(|body| body["ResetType"].clone()).collect();
    assert_eq!(resets, json!(["On", "ForceOff", "On", "ForceOff"]));
    site.assert_sound();
}

#[test]
fn power_ons_are_staggered_and_a_dead_bmc_holds_none_up() {
    let (dead, chassis) = (Bmc::plain(), Bmc::plain());
    (2..=3).for_each(|id| chassis.world().add_system(id));
    let systems = (1..=3).map(|id| chassis.address(&format!("/redfish/v1/Systems/{id}")));
    let site =
        site_with("power_on_interval = \"1s\"", &[dead.address("")].into_iter().chain(systems).collect::<Vec<_>>());
    dead.world().delay = Duration::from_secs(3600);
    let starts = Arc::new(Mutex::new(Vec::new()));
    let noted = starts.clone();
    chassis.quirk(move |_, request| {
        noted.lock().unwrap().extend((request.body["ResetType"] == "On").then(Instant::now));
        None
    });
    let began = Instant::now();
    (1..=4).for_each(|n| drop(site.ok(&format!("node power r{n} on --no-wait"))));
    eventually("three are on", 60, || (starts.lock().unwrap().len() == 3).then_some(()));
    // Load can only make them later.
    assert!(starts.lock().unwrap()[2] >= began + Duration::from_secs(2));
    assert_eq!((chassis.world().logins, chassis.overlaps()), (1, 0));
}
