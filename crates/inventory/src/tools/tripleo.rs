//! TripleO's `instackenv.json`.

use super::{MIB_IN_GIB, add_common, fields_except, gib, ironic, items, nics, password, text, typed};
use crate::findings::{Findings, Origin, Place};
use crate::tidy::as_name;
use rackshare_api::request::NodeSpec;
use serde_json::Value;

pub(crate) fn is_node(record: &Value) -> bool {
    record.get("pm_type").or(record.get("pm_addr")).is_some()
}

pub(crate) fn read(place: &Place, record: &Value, findings: &mut Findings) {
    let is_field = |key: &str| ["name", "mac", "ports"].contains(&key) || (key.starts_with("pm_") && key != "pm_type");
    let driver = text(&record["pm_type"]).unwrap_or("ipmi".into());
    // The older names are like `pxe_ipmitool` and `pxe_drac`.
    let protocol = if driver.contains("ipmi") { "ipmi".into() } else { driver.replace("pxe_", "").replace('_', "-") };
    let (host, port) = (text(&record["pm_addr"]), text(&record["pm_port"]));
    let mut node = NodeSpec {
        bmc: host.as_ref().map(|host| ironic::address(&protocol, host, port.clone(), text(&record["pm_system_id"]))),
        bmc_user: text(&record["pm_user"]),
        bmc_password: password(place, &record["pm_password"], findings),
        nics: nics(items(&record["ports"]).chain(items(&record["mac"])).map(ironic::nic)),
        properties: fields_except(record, is_field),
        ..NodeSpec::default()
    };
    node.name = text(&record["name"]).unwrap_or_else(|| {
        findings.remarks.add(place, "it has no name, and is called after its first MAC address, or else its BMC");
        let mac = node.nics.iter().flatten().find_map(|nic| nic.mac.clone());
        let bmc = host.map(|host| format!("{host} {}", port.unwrap_or_default()));
        mac.or(bmc).map(|mark| as_name(&format!("node {}", mark.to_lowercase()))).unwrap_or_default()
    });
    add_common(
        &mut node,
        [
            ("cpus", typed(&record["cpu"])),
            ("memory_gb", gib(&record["memory"], MIB_IN_GIB)),
            ("disk_gb", typed(&record["disk"])),
        ],
    );
    ironic::read_capabilities(&mut node);
    findings.add(place, Origin::Tool, node);
}
