//! Real nodes' BMCs, and BIOS settings for a lease, through the executable.

#[path = "../common/mod.rs"]
mod common;
#[path = "../../../hardware/tests/redfish/stand_in/mod.rs"]
mod stand_in;

mod bios;
mod ipmi;
mod redfish;

use common::{Site, eventually};
use serde_json::Value;
use stand_in::{Bmc, PASSWORD, SYSTEM};

const OFFERED: &str = r#"
[bios_settings]
HyperThreading = ["Enabled", "Disabled"]
Sriov = ["Enabled", "Disabled"]
"#;

/// As r1, r2 and so on, on a simulated switch.
fn import(site: &Site, addresses: &[String]) {
    let row = |(n, bmc): (usize, &String)| format!("r{n},{bmc},admin,{PASSWORD},52:54:00:00:01:{n:02x},sw1,r{n}\n");
    let rows: String = (1..).zip(addresses).map(row).collect();
    site.write("real.csv", format!("name,bmc,bmc_user,bmc_password,mac,switch,port\n{rows}"));
    site.ok("node import real.csv");
}

/// Its nodes are free, and their BMCs have been read.
fn site_with(config: &str, addresses: &[String]) -> Site {
    enrol(Site::configured(config), addresses)
}

fn enrol(site: Site, addresses: &[String]) -> Site {
    site.ok("switch add sw1 sim://");
    import(&site, addresses);
    for node in (1..=addresses.len()).map(|n| format!("r{n}")) {
        site.ok(&format!("node enable {node}"));
        site.await_state(&node, "free");
        await_survey(&site, &node);
    }
    site
}

fn await_survey(site: &Site, node: &str) -> Value {
    eventually("its BMC has been read", 60, || {
        Some(site.json(&format!("node show {node}"))).filter(|node| node["hardware"].is_object())
    })
}

fn hyper_threading(bmc: &Bmc) -> Value {
    bmc.world().at(&format!("{SYSTEM}/Bios"))["Attributes"]["HyperThreading"].clone()
}
