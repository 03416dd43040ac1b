//! Power and the boot override.

use crate::common::eventually;
use crate::{Bmc, Reply, SYSTEMS, leased, text};
use serde_json::{Map, Value, json};

impl Bmc {
    /// `settings` are like `Target=Pxe Enabled=Once`.
    fn patch(&self, settings: &str) -> Reply {
        let pairs = settings.split(' ').map(|setting| setting.split_once('=').unwrap());
        let boot = Map::from_iter(pairs.map(|(key, value)| (format!("BootSourceOverride{key}"), value.into())));
        self.call("PATCH", &format!("{SYSTEMS}/n1"), json!({"Boot": boot}))
    }

    fn boot(&self) -> String {
        let boot = self.system("n1")["Boot"].take();
        ["Target", "Enabled", "Mode"].map(|key| text(&boot[format!("BootSourceOverride{key}")])).join(" ")
    }

    #[track_caller]
    fn await_power(&self, state: Value) {
        eventually(&format!("the power is {state}"), 60, || (self.system("n1")["PowerState"] == state).then_some(()));
    }
}

#[test]
fn each_reset_is_the_cores_own_order_and_is_audited() {
    let (site, tenant) = leased();
    let bmc = Bmc::of(&tenant, "run");
    for (kind, action, power) in [
        ("On", "on", "On"),
        ("ForceRestart", "cycle", "On"),
        ("GracefulShutdown", "shutdown", "Off"),
        ("GracefulRestart", "reboot", "On"),
        ("ForceOff", "off", "Off"),
    ] {
        assert_eq!(bmc.reset("n1", kind).status, 204);
        bmc.await_power(power.into());
        let events = tenant.json("audit");
        let event = events.as_array().unwrap().iter().find(|event| event["action"] == "node.power").unwrap();
        assert_eq!(["actor", "subject", "detail"].map(|key| text(&event[key])), ["redfish:run", "n1", action]);
    }
    assert_eq!(bmc.system("n2")["PowerState"], "Off");
    site.assert_sound();
}

#[test]
fn the_power_state_is_the_bmcs_word_and_not_the_order() {
    let (site, tenant) = leased();
    let bmc = Bmc::of(&tenant, "run");
    site.ok("node fault n1 --ignore");
    tenant.ok("node power n1 on --no-wait");
    assert_ne!(bmc.system("n1")["PowerState"], "On");
    site.ok("node fault n1");
    assert_eq!(bmc.reset("n1", "On").status, 204);
    bmc.await_power("On".into());

    // Nothing was ordered and no sweep is due, so only a fresh reading can tell.
    site.ok("node fault n1 --fail");
    bmc.await_power(Value::Null);
    assert_eq!(bmc.system("n1")["Status"]["Health"], "Warning");
    bmc.reset("n1", "ForceOff").refused(424, "did not confirm");
    site.ok("node fault n1");
    bmc.await_power("On".into());
}

#[test]
fn a_start_that_overtakes_a_power_cut_is_still_a_restart() {
    let (site, tenant) = leased();
    let bmc = Bmc::of(&tenant, "run");
    tenant.ok("node power n1 on");
    site.ok("node fault n1 --ignore");
    tenant.ok("node power n1 off --no-wait");
    bmc.reset("n1", "On");
    assert!(tenant.ok("audit").contains("cycle"));
}

#[test]
fn the_boot_override_merges_is_spent_by_a_start_and_ends_with_the_lease() {
    let (site, tenant) = leased();
    let bmc = Bmc::of(&tenant, "run");
    assert_eq!(bmc.boot(), "Pxe Continuous UEFI");
    for (settings, shown) in [
        ("Target=Hdd", "Hdd Continuous UEFI"),
        ("Mode=Legacy", "Hdd Continuous Legacy"),
        ("Enabled=Disabled", "None Disabled Legacy"),
        ("Target=BiosSetup", "BiosSetup Once Legacy"),
        ("Enabled=Continuous", "BiosSetup Continuous Legacy"),
        ("Target=Pxe Enabled=Once", "Pxe Once Legacy"),
    ] {
        assert_eq!((bmc.patch(settings).status, bmc.boot()), (204, shown.into()), "{settings}");
    }
    tenant.ok("node power n1 on");
    assert_eq!(bmc.boot(), "None Disabled Legacy");
    bmc.patch("Target=Hdd Enabled=Once");
    tenant.ok("node power n1 on");
    assert_eq!(bmc.boot(), "Hdd Once Legacy", "a node that was running did not start");
    tenant.ok("node power n1 cycle");
    assert_eq!(bmc.boot(), "None Disabled Legacy");

    bmc.patch("Target=Hdd Enabled=Once");
    tenant.ok("lease end run --wait");
    site.add_image();
    tenant.ok("lease create next --node n1 --for 1h --image base --wait");
    let bmc = Bmc::of(&tenant, "next");
    assert_eq!(bmc.boot(), "Pxe Continuous UEFI");
    bmc.patch("Target=BiosSetup Enabled=Once");
    tenant.ok("node power n1 cycle");
    assert_eq!(bmc.boot(), "Pxe Continuous UEFI", "its volume is on the network");
    site.assert_sound();
}

#[test]
fn bad_requests_say_why_and_change_nothing() {
    let (_site, tenant) = leased();
    let (bmc, system) = (Bmc::of(&tenant, "run"), format!("{SYSTEMS}/n1"));
    bmc.patch("Enabled=Disabled");
    let before = tenant.ok("audit");
    bmc.patch("Mode=Legacy Target=Cd").refused(400, "one of None, Pxe, Hdd, BiosSetup");
    bmc.patch("Mode=Legacy Enabled=Continuous").refused(400, "send BootSourceOverrideTarget too");
    bmc.reset("n1", "Nmi").refused(400, "ResetType is one of On");
    bmc.call("PATCH", &system, json!({"AssetTag": "x"})).refused(400, "AssetTag");
    bmc.call("PATCH", &system, Value::Null).refused(400, "not what this path takes");
    bmc.call("PATCH", &system, json!({"Boot": "x".repeat(17_000)})).refused(413, "16 KiB");
    bmc.call("GET", &format!("{SYSTEMS}?$expand=."), Value::Null).refused(501, "not supported");
    bmc.call("GET", &format!("{system}/Bios"), Value::Null).refused(404, "no such resource");
    let reply = bmc.call("DELETE", &system, Value::Null);
    reply.refused(405, "GET, HEAD, PATCH");
    assert_eq!(["allow", "odata-version"].map(|name| &reply.headers[name]), ["GET, HEAD, PATCH", "4.0"]);
    assert_eq!((bmc.boot(), tenant.ok("audit")), ("None Disabled UEFI".into(), before));
}
