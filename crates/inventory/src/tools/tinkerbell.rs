//! Tinkerbell's `Hardware`, whose BMC is a `Machine` of its own.

use super::kubernetes::{Objects, read_login};
use super::{add_common, fields_except, ipmi_url, items, nics, text};
use crate::findings::{Findings, Place};
use rackshare_api::BootMode;
use rackshare_api::request::{NicSpec, NodeSpec};
use serde_json::Value;

pub(super) fn node(place: &Place, hardware: &Value, objects: &Objects, findings: &mut Findings) -> NodeSpec {
    let (spec, namespace) = (&hardware["spec"], &hardware["metadata"]["namespace"]);
    let first = &spec["interfaces"][0]["dhcp"];
    let nic = |interface: &Value| NicSpec { mac: text(&interface["dhcp"]["mac"]), ..NicSpec::default() };
    let mut node = NodeSpec {
        boot_mode: first["uefi"].as_bool().map(|uefi| if uefi { BootMode::Uefi } else { BootMode::Bios }),
        nics: nics(items(&spec["interfaces"]).map(nic)),
        // The rest is for the installed system, and may hold its secrets.
        properties: fields_except(spec, |key| !["disks", "resources"].contains(&key)),
        ..NodeSpec::default()
    };
    let facility = spec["metadata"]["facility"].clone();
    add_common(
        &mut node,
        [("arch", first["arch"].clone()), ("ip_address", first["ip"]["address"].clone()), ("facility", facility)],
    );
    match objects.find("Machine", namespace, &spec["bmcRef"]["name"]) {
        Some(machine) => {
            let connection = &machine["spec"]["connection"];
            let port = text(&connection["providerOptions"]["ipmitool"]["port"]);
            node.bmc = text(&connection["host"]).map(|host| ipmi_url(&host, port));
            let login = &connection["authSecretRef"];
            let secret = objects.find("Secret", login.get("namespace").unwrap_or(namespace), &login["name"]);
            read_login(place, secret, &mut node, findings);
        }
        None if spec["bmcRef"].is_null() => {}
        None => findings.remarks.add(place, "the Machine with its BMC's address is not among the files"),
    }
    node
}
