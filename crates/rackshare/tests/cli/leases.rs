//! Booking, and waiting for the hardware.

use crate::common::Site;
use crate::common::session::Session;
use crate::{site_on_a_fixed_port, text};
use jiff::{SignedDuration, Timestamp};
use rustix::process::Signal;
use serde_json::{Value, json};

#[test]
fn a_tenants_day() {
    let site = Site::with_nodes(3);
    site.add_image();
    let physics = site.project("physics");
    let output = physics.run("lease create run1 --nodes 2 --filter cpus>8 --for 90m --image base --wait --json");
    let lease: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(
        (&lease["state"], &lease["nodes"], &lease["cost"]),
        (&json!("active"), &json!(["n2", "n3"]), &json!("0"))
    );
    let time = |field: &str| lease[field].as_str().unwrap().parse::<Timestamp>().unwrap();
    assert_eq!(time("end").duration_since(time("start")), SignedDuration::from_mins(90));
    assert!(text(&output.stderr).contains("no SSH key") && text(&output.stderr).contains("n2: "));

    let vlan = physics.json("network create data")["vlan"].take();
    physics.ok("network attach data n2 --tagged --wait");
    assert_eq!(site.port("sw1", "n2")["tagged"], json!([vlan]));
    physics.ok("network detach data n2 --wait");
    assert_eq!(site.port("sw1", "n2")["tagged"], json!([]));
    assert_eq!(physics.ok("node power n2 off"), "n2 is off.\n");
    assert_eq!(physics.json("node boot-device n2 disk")["status"]["boot_device"], "disk");
    assert_eq!(physics.json("volume release run1-n3")["in_use"], false);
    let boot = physics.json("node boot n2 --volume run1-n3 --wait")["status"]["boot"].take();
    assert_eq!((&boot["volume"], &boot["step"]), (&json!("run1-n3"), &json!("ready")));

    assert_eq!(physics.json("lease end run1 --wait")["state"], "ended");
    assert_eq!(site.json(r#"node list --filter state="free""#).as_array().unwrap().len(), 3);
    assert_eq!(physics.json("lease list"), json!([]));
    assert_eq!(physics.json("lease list --all")[0]["name"], "run1");
    site.assert_sound();
}

#[test]
fn nodes_are_named_in_any_of_three_ways() {
    let site = Site::with_nodes(2);
    let physics = site.project("physics");
    for nodes in ["--node n1 n2", "--node n1 --node n2", "--node n1,n2"] {
        assert_eq!(physics.json(&format!("lease create a {nodes} --for 1h"))["nodes"], json!(["n1", "n2"]));
        physics.ok("lease end a --wait");
    }
}

#[test]
fn times_are_in_the_users_zone() {
    let site = Site::with_nodes(1);
    let mut physics = site.project("physics");
    // Summer time begins on 1 March and ends on 27 October, whatever the year.
    physics.settings.insert("TZ".into(), "CET-1CEST,J60,J300/3".into());
    let year = Timestamp::now().to_string()[..4].parse::<u16>().unwrap() + 1;
    physics.refused(&format!("lease create a --nodes 1 --for 1h --start {year}-03-01T02:30"), "skipped");
    physics.refused(&format!("lease create a --nodes 1 --for 1h --start {year}-10-27T02:30"), "ambiguous");
    let created =
        physics.command("lease create a --nodes 1 --for 1h --start").arg(format!("{year}-02-01 09:00")).output();
    assert!(text(&created.unwrap().stdout).contains(&format!("{year}-02-01T08:00:00Z")));
    let lease = physics.json(&format!("lease update a --end {year}-02-01T12:00:00-05:00"));
    assert_eq!(lease["start"], format!("{year}-02-01T08:00:00Z"));
    assert_eq!(lease["end"], format!("{year}-02-01T17:00:00Z"));

    physics.settings.insert("TZ".into(), "Nowhere/Atall".into());
    physics.refused(&format!("lease update a --end {year}-02-02T09:00"), "Nowhere/Atall");
}

#[test]
fn a_wait_fails_with_the_node_and_its_problem() {
    let site = Site::with_nodes(2);
    let physics = site.project("physics");
    physics.ok("lease create a --node n1 --for 1h --wait");
    site.ok("node fault n1 --fail");
    physics.ok("node power n1 on --no-wait");
    physics.refused("node power n1 on", "n1: its BMC");
    assert_eq!(site.json("node fault n1")["fail"], false);
    assert_eq!(physics.json("node power n1 on")["status"]["power"], "on");

    site.add_image();
    physics.ok("network create data");
    site.ok("switch fault sw1 --ignore");
    physics.refused("network attach data n1 --wait", "switch");
    physics.refused("lease create b --node n2 --for 1h --image base --wait", "n2: its switch");
}

#[test]
fn a_wait_outlasts_a_restart_but_not_its_lease() {
    let mut site = site_on_a_fixed_port("");
    site.add_nodes(2);
    let physics = site.project("physics");
    let [mut started, mut cancelled] = ["a", "b"].map(|name| {
        let mut waiting =
            Session::start(&mut physics.command(&format!("lease create {name} --nodes 1 --start +1h --for 1h --wait")));
        waiting.await_text("starts at");
        waiting
    });
    site.end(Signal::KILL);
    started.await_text("trying again");
    site.start_again();
    physics.ok("lease update a --start now");
    physics.ok("lease end b");
    assert_eq!((started.await_exit(60), cancelled.await_exit(60)), (Some(0), Some(1)));
    cancelled.await_text("has ended");
    site.assert_sound();
}
