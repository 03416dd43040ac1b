//! Metal3's `BareMetalHost`.

use super::kubernetes::{Objects, read_login};
use super::{MIB_IN_GIB, add_common, fields_except, gib, ipmi_url, items, nics, text};
use crate::findings::{Findings, Place};
use rackshare_api::BootMode;
use rackshare_api::request::{NicSpec, NodeSpec};
use serde_json::Value;

/// The rest of a host's `spec` is its BMC, or what was last deployed on it.
const KEPT: [&str; 7] =
    ["online", "description", "architecture", "hardwareProfile", "rootDeviceHints", "raid", "firmware"];

pub(super) fn node(place: &Place, host: &Value, objects: &Objects, findings: &mut Findings) -> NodeSpec {
    let (spec, hardware) = (&host["spec"], &host["status"]["hardware"]);
    let boot_mac = text(&spec["bootMACAddress"]).map(|mac| mac.to_lowercase());
    let mut macs: Vec<String> = boot_mac.into_iter().collect();
    // Inspection lists a NIC once for each of its IP addresses.
    for mac in items(&hardware["nics"]).filter_map(|nic| text(&nic["mac"])).map(|mac| mac.to_lowercase()) {
        if !macs.contains(&mac) {
            macs.push(mac);
        }
    }
    let mut node = NodeSpec {
        bmc: text(&spec["bmc"]["address"]).map(|address| ipmi_url(&address, None)),
        boot_mode: spec["bootMode"].as_str().map(|mode| if mode == "legacy" { BootMode::Bios } else { BootMode::Uefi }),
        nics: nics(macs.into_iter().map(|mac| NicSpec { mac: Some(mac), ..NicSpec::default() })),
        properties: fields_except(spec, |key| !KEPT.contains(&key)),
        ..NodeSpec::default()
    };
    if let Some(bmc) = node.bmc.as_mut().filter(|bmc| bmc.starts_with("ipmi://"))
        && let Some(start) = bmc.find('?')
    {
        bmc.truncate(start);
        findings.remarks.add(place, "the options in its BMC's address are Metal3's own, and are left out");
    }
    if node.bmc.is_some() {
        let secret = objects.find("Secret", &host["metadata"]["namespace"], &spec["bmc"]["credentialsName"]);
        read_login(place, secret, &mut node, findings);
    }
    node.properties.extend(fields_except(hardware, |key| key == "nics"));
    add_common(
        &mut node,
        [
            ("cpus", hardware["cpu"]["count"].clone()),
            ("arch", spec.get("architecture").unwrap_or(&hardware["cpu"]["arch"]).clone()),
            ("memory_gb", gib(&hardware["ramMebibytes"], MIB_IN_GIB)),
            ("vendor", hardware["systemVendor"]["manufacturer"].clone()),
            ("model", hardware["systemVendor"]["productName"].clone()),
        ],
    );
    node
}
