//! Real sites' published inventories, which are kept outside the repository. Their nodes are never enabled.

use crate::common::Site;
use crate::export::{assert_round_trips, assert_unchanged_by};
use serde_json::Value;
use std::collections::BTreeSet;
use std::io::Write;
use std::path::Path;

/// A site that has imported the file, which gave `count` nodes. None if the files are not there.
fn import(file: &str, count: usize) -> Option<(Site, Vec<Value>)> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data/inventory");
    if !folder.is_dir() {
        assert!(std::env::var_os("CI").is_none(), "{} is missing", folder.display());
        // Past the harness, which hides what a passing test prints.
        let notice = format!("skipped {file}: {} is missing\n", folder.display());
        std::io::stderr().write_all(notice.as_bytes()).unwrap();
        return None;
    }
    let site = Site::empty();
    std::os::unix::fs::symlink(folder, site.home.join("public")).unwrap();
    site.ok(&format!("node import public/{file}"));
    assert_unchanged_by(&site, &format!("public/{file}"));
    let nodes = site.json("node list").as_array().unwrap().clone();
    assert_eq!(nodes.len(), count, "{file}");
    assert!(nodes.iter().all(|node| node["state"] == "unmanaged"), "{file}");
    Some((site, nodes))
}

fn matching(site: &Site, filter: &str) -> usize {
    let output = site.command("node list --json --filter").arg(filter).output().unwrap();
    serde_json::from_slice::<Vec<Value>>(&output.stdout).unwrap().len()
}

#[test]
fn testbeds() {
    for (file, count, adapters, ram, filter, matches) in [
        ("chameleon-tacc.tar.gz", 313, 576, 70_495_918_473_216, r#"node_type = "compute_cascadelake_r""#, 56),
        ("grid5000-nancy.tar.gz", 266, 1033, 63_290_638_073_856, r#"cluster = "gros""#, 124),
        ("grid5000-grenoble.tar.gz", 111, 504, 25_769_803_776_000, r#"cluster = "dahu""#, 32),
    ] {
        let Some((site, nodes)) = import(file, count) else { return };
        let sum = |of: fn(&Value) -> u64| nodes.iter().map(|node| of(&node["properties"])).sum::<u64>();
        assert_eq!(sum(|node| node["network_adapters"].as_array().unwrap().len() as u64), adapters);
        assert_eq!(sum(|node| node["main_memory"]["ram_size"].as_u64().unwrap()), ram);
        assert_eq!(matching(&site, filter), matches);
        assert_eq!(matching(&site, "cpus > 0 and main_memory.ram_size / memory_gb > 1000000000"), count);
        assert_round_trips(&site, &[]);
    }
}

#[test]
fn ironic() {
    let Some((site, nodes)) = import("ironic-moc-esi-nodes.tar.gz", 396) else { return };
    let nics = nodes.iter().flat_map(|node| node["nics"].as_array().unwrap());
    let switches: Vec<_> = nics.filter_map(|nic| nic["switch"].as_str()).collect();
    assert_eq!((switches.len(), switches.iter().collect::<BTreeSet<_>>().len()), (888, 20));
    assert!(nodes.iter().all(|node| node["flags"][0] == "its BMC lacks a bmc_user or bmc_password"));
    assert_round_trips(&site, &[]);
}

#[test]
fn the_smaller_files() {
    for (file, count, filter, matches) in [
        ("netbox-demo-v3.6.json.gz", 72, r#"role = "Router""#, 13),
        ("netbox-api", 11, r#"role = "PDU""#, 2),
        ("netbox-devices.csv", 21, r#"vendor = "Nutanix""#, 6),
        ("instackenv-moc.json", 5, r#"pm_type = "ipmi""#, 5),
        ("bifrost/baremetal.json.example", 2, "cpus = 16 and memory_gb = 32", 2),
        ("bifrost/baremetal.yml.example", 2, "cpus = 16 and memory_gb = 32", 2),
        ("bifrost", 9, "memory_gb = 8", 7),
        ("eksa-hardware.csv", 4, r#"labels.type = "cp""#, 2),
        ("eksa-hardware-nobmc.csv", 4, r#"labels.type = "cp""#, 2),
        ("metal3-demo-hosts.yaml", 9, "online", 7),
        ("metal3-worker-0.yaml", 1, "online", 1),
    ] {
        let Some((site, _)) = import(file, count) else { return };
        assert_eq!(matching(&site, filter), matches, "{file}");
        assert_round_trips(&site, &[]);
    }
}
