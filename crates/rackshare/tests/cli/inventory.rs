//! Importing and changing nodes.

use crate::common::Site;
use crate::{names, run_with_input, text};
use serde_json::json;

const EXAMPLE: &str = include_str!("../../../../examples/nodes.csv");

fn site_with_example() -> Site {
    let site = Site::empty();
    site.ok("switch add sw1 sim://");
    site.write("nodes.csv", EXAMPLE);
    site.ok("node import nodes.csv");
    site
}

#[test]
fn the_example_is_the_same_however_it_was_saved() {
    let site = site_with_example();
    let stored = site.json("node list");
    assert_eq!(stored[7]["properties"], json!({"rack": "r2", "cpus": 64, "memory_gb": 1024, "gpu": "A100"}));
    assert_eq!((&stored[7]["state"], &stored[7]["nics"][1]["port"]), (&json!("free"), &json!("1/2/8")));
    let (header, rows) = EXAMPLE.split_once('\n').unwrap();
    let utf16 = format!("\u{feff}{}", EXAMPLE.replace(',', "\t")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    for variant in [
        format!("\u{feff}{}", EXAMPLE.replace(',', ";").replace('\n', "\r\n")).into_bytes(),
        format!("Our rack\n\n{}\n,,,\n{rows}\n\n", header.to_uppercase().replace('_', " ")).into_bytes(),
        EXAMPLE.replace(',', " , ").into_bytes(),
        utf16,
    ] {
        site.write("variant.csv", &variant);
        assert!(site.ok("node import variant.csv").contains("0 new, 0 changed, 8 unchanged"), "{}", text(&variant));
    }
    assert_eq!(site.json("node list"), stored);
}

#[test]
fn a_file_changes_only_what_it_has_columns_for() {
    let site = site_with_example();
    site.write("some.csv", "name;mac;gpu;GHz;serial\nn8;52-54-00-00-09-08;;2,45;007\n");
    let before = site.json("node show n8");
    assert_eq!(
        site.json("node import some.csv --dry-run")["nodes"][0]["changed"],
        json!(["nics", "ghz", "serial", "gpu"])
    );
    assert_eq!(site.json("node show n8"), before);
    site.ok("node import some.csv");
    let after = site.json("node show n8");
    assert_eq!(after["properties"], json!({"rack": "r2", "cpus": 64, "memory_gb": 1024, "ghz": 2.45, "serial": "007"}));
    assert_eq!(after["nics"][0], json!({"name": "nic1", "mac": "52:54:00:00:09:08", "switch": "sw1", "port": "1/1/8"}));
    assert_eq!((&after["nics"][1], &after["bmc"]), (&before["nics"][1], &before["bmc"]));
}

#[test]
fn one_run_names_every_bad_line_and_imports_nothing() {
    let site = site_with_example();
    site.write(
        "bad.csv",
        "name,mac,bmc_password\na1,,hunter2\na2,,hun,ter2\na3,52:54:00:00:00:01,hunter2\na4,nonsense,hunter2\n",
    );
    let said = site.refused("node import bad.csv", "3 problems");
    for expected in ["bad.csv line 3", "bad.csv line 4", "belongs to n1", "bad.csv line 5"] {
        assert!(said.contains(expected), "{said}");
    }
    assert!(!said.contains("ter2"), "{said}");
    site.write("bad.csv", "name,cpus\na1,1\na2,1,2\n");
    site.refused("node import bad.csv", "1 problem");
    assert_eq!(names(&site.json("node list")).len(), 8);
}

#[test]
fn a_folder_is_one_inventory() {
    let site = Site::empty();
    std::fs::create_dir_all(site.home.join("racks/old")).unwrap();
    site.refused("node import racks", "describes no node");
    site.write("racks/a.csv", "name,cpus\na1,4\n");
    site.write("racks/old/b.TSV", "name\tcpus\nb1\t8\n");
    site.write("racks/README.md", "| name | phone |\n| x | 1 |\n");
    site.write("racks/prices.csv", "item,price\ncable,3\n");
    assert!(text(&site.run("node import racks").stderr).contains("Skipped racks/prices.csv"));
    assert_eq!(names(&site.json("node list")), ["a1", "b1"]);
    site.refused("node import racks/prices.csv", "`name` column");
}

#[test]
fn an_update_changes_what_it_names_and_never_creates() {
    let site = site_with_example();
    site.project("physics");
    let node = site.json("node update n8 --owner physics --set gpus=4 --set note=a=b --unset gpu");
    assert_eq!((&node["owner"], &node["state"]), (&json!("physics"), &json!("free")));
    assert_eq!(node["properties"], json!({"rack": "r2", "cpus": 64, "memory_gb": 1024, "gpus": 4, "note": "a=b"}));
    assert!(run_with_input(site.command("node update n8 --bmc-password-stdin"), "hunter2\n").status.success());
    assert_eq!(site.json("audit --subject n8")[0]["detail"], "bmc_password");
    site.refused("node update n8 --set bmc_password=x", "--bmc-password-stdin");
    site.refused("node update n9 --set cpus=1", "n9");
    site.ok("node delete n1");
    assert_eq!(names(&site.json("node list")).len(), 7);
    site.assert_sound();
}

#[test]
fn enabling_has_a_preview_and_needs_no_terminal() {
    let site = site_with_example();
    assert_eq!(names(&site.json("node disable n1 n2")["nodes"]), ["n1", "n2"]);
    assert!(site.ok("node enable n1 --dry-run").contains("1/1/1"));
    assert_eq!(site.json("node show n1")["state"], "unmanaged");
    assert_eq!(names(&site.json("node enable --filter cpus=32")["nodes"]), ["n1", "n2"]);
    site.await_state("n1", "free");
    site.assert_sound();
}
