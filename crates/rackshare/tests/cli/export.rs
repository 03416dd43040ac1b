//! Exporting nodes, and importing them again.

use crate::common::Site;
use crate::names;
use serde_json::{Value, json};

/// What an inventory says of each node.
fn described(site: &Site) -> Vec<Value> {
    let fields =
        |node: &Value| json!(["name", "owner", "bmc", "boot_mode", "nics", "properties"].map(|key| &node[key]));
    site.json("node list").as_array().unwrap().iter().map(fields).collect()
}

#[track_caller]
pub(crate) fn assert_unchanged_by(site: &Site, file: &str) {
    let report = site.json(&format!("node import {file}"));
    let differs = |node: &&Value| node["added"] == true || node["changed"] != json!([]);
    assert_eq!(report["nodes"].as_array().unwrap().iter().find(differs), None, "{file}");
}

#[track_caller]
pub(crate) fn assert_round_trips(site: &Site, projects: &[&str]) {
    for file in ["export.csv", "export.json"] {
        site.ok(&format!("node export {file}"));
        assert_unchanged_by(site, file);
        let other = Site::empty();
        projects.iter().for_each(|project| drop(other.project(project)));
        other.write(file, std::fs::read(site.home.join(file)).unwrap());
        other.ok(&format!("node import {file}"));
        assert_eq!(described(&other), described(site), "{file}");
    }
}

#[test]
fn awkward_nodes_round_trip_without_formulas_or_passwords() {
    let site = Site::empty();
    let tenant = site.project("physics");
    let texts = [
        "=1+1", "+1", "-x", "@A1", "a;=1+1", " =1", "\t=1", "a\r\n=1", "64", "007", "true", "", "1,024", "[1]",
        "\"q\"", "é",
    ];
    let mut properties: Value =
        texts.iter().enumerate().map(|(at, text)| (format!("text_{at}"), json!(text))).collect();
    let others = json!({"Upper Case": 1, "mac": "x", "=key": 2, "properties": 3, "huge": u64::MAX, "tiny": 1e-9, "whole": 2.0,
                        "third": 1.0 / 3.0, "minus": -3, "nested": {"list": ["a;=1", null]}});
    properties.as_object_mut().unwrap().extend(others.as_object().unwrap().clone());
    let nodes = json!({"nodes": [
        {"name": "n1", "owner": "physics", "bmc": "ipmi://192.0.2.1", "bmc_user": "root", "bmc_password": "hunter2",
         "boot_mode": "bios", "properties": properties,
         "nics": [{"name": "nic2", "mac": "52:54:00:00:00:01"}, {"name": "eno1", "switch": "sw1", "port": "1/1"}, {"name": "spare"}]},
        {"name": "total", "properties": {"huge": 1}, "nics": [{"name": "nic3", "mac": "52:54:00:00:00:02"}]},
    ]});
    site.write("nodes.json", nodes.to_string());
    site.ok("node import nodes.json");
    assert_round_trips(&site, &["physics"]);

    let csv = site.ok("node export");
    assert_eq!(csv.lines().count(), 3);
    for cell in csv.split([',', ';', '\t', '\n']) {
        let shown = cell.strip_prefix('"').unwrap_or(cell).trim_start();
        assert!(cell == "-3" || !shown.starts_with(['=', '+', '-', '@']), "{cell:?} in {csv}");
    }
    assert!(!(csv + &site.ok("node export --format json")).contains("hunter2"));
    assert_eq!(names(&site.json("node export --filter huge=1")["nodes"]), ["total"]);
    tenant.refused("node export", "only operators");
}

#[test]
fn a_dry_run_shows_old_and_new_values_but_no_password() {
    let site = Site::empty();
    let file = |password, port, size| {
        let nic = json!({"switch": "sw1", "port": port});
        json!({"nodes": [{"name": "n1", "bmc_password": password, "nics": [nic], "properties": {"disk": {"size": size, "kind": "ssd"}}}]})
    };
    site.write("old.json", file("hunter2", "1/1", 100).to_string());
    site.write("new.json", file("hunter3", "1/2", 200).to_string());
    site.ok("node import old.json");
    let shown = site.ok("node import new.json --dry-run");
    for line in [r#"nics.nic1.port: "1/1" -> "1/2""#, "bmc_password: changed", "disk.size: 100 -> 200"] {
        assert!(shown.contains(line), "{shown}");
    }
    assert!(!(shown + &site.ok("node import new.json --dry-run --json")).contains("hunter"));
    assert_unchanged_by(&site, "old.json");
}

#[test]
fn another_tools_file_leaves_alone_what_was_added_here() {
    let site = Site::empty();
    let file =
        |macs: [&str; 2]| json!({"nodes": [{"name": "n1", "pm_type": "ipmi", "pm_password": "****", "mac": macs}]});
    site.write("instackenv.json", file(["52:54:00:00:00:01", "52:54:00:00:00:02"]).to_string());
    site.write("more.csv", "name,bmc_password,switch,port,mac3\nn1,hunter2,sw1,1/1,52:54:00:00:00:03\n");
    site.ok("node import instackenv.json");
    site.ok("node import more.csv");
    assert_unchanged_by(&site, "instackenv.json");
    site.write("instackenv.json", file(["52:54:00:00:00:02", "52:54:00:00:00:01"]).to_string());
    site.ok("node import instackenv.json");
    let moved = json!({"name": "nic1", "mac": "52:54:00:00:00:01", "switch": "sw1", "port": "1/1"});
    assert_eq!(site.json("node show n1")["nics"][1], moved);
}
