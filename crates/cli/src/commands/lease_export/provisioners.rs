//! Enrolling a lease's nodes in Ironic and MAAS, with its Redfish endpoint as their BMC.

use super::{Bmc, host_name};
use anyhow::{Result, ensure};
use rackshare_api::view::{Nic, Node};
use serde_json::{Value, json};

/// As the kernel and Ironic spell it, and as Debian and MAAS do.
const ARCHITECTURES: [(&str, &str); 4] =
    [("x86_64", "amd64"), ("aarch64", "arm64"), ("ppc64le", "ppc64el"), ("s390x", "s390x")];

fn architecture(node: &Node) -> Option<(&'static str, &'static str)> {
    let stated = node.properties.get("arch")?.as_str()?.to_lowercase();
    ARCHITECTURES.into_iter().find(|(kernel, debian)| stated == *kernel || stated == *debian)
}

/// Firmware boots only on a network that is not tagged.
fn can_boot(node: &Node, nic: &Nic) -> bool {
    node.status.iter().flat_map(|status| &status.networks).any(|link| link.nic == nic.name && !link.tagged)
}

fn ironic_properties(node: &Node) -> Value {
    let mut properties = json!({"capabilities": format!("boot_mode:{}", node.boot_mode)});
    if let Some((name, _)) = architecture(node) {
        properties["cpu_arch"] = name.into();
    }
    for (ours, theirs, factor) in
        [("cpus", "cpus", 1.0), ("memory_gb", "memory_mb", 1024.0), ("disk_gb", "local_gb", 1.0)]
    {
        let amount = node.properties.get(ours).and_then(Value::as_f64);
        if let Some(whole) = amount.and_then(|amount| (amount * factor).floor().to_string().parse::<u64>().ok()) {
            properties[theirs] = whole.into();
        }
    }
    properties
}

pub(super) fn ironic(nodes: &[Node], bmc: &Bmc, verify_ca: Option<&str>) -> Result<String> {
    let entry = |node: &Node| {
        let mut driver_info = json!({
            "redfish_address": bmc.url,
            "redfish_system_id": format!("/redfish/v1/Systems/{}", node.name),
            "redfish_username": bmc.user,
            "redfish_password": bmc.password,
        });
        if let Some(authority) = verify_ca {
            driver_info["redfish_verify_ca"] = authority.into();
        }
        let port = |nic: &Nic| Some(json!({"address": nic.mac.as_ref()?, "pxe_enabled": can_boot(node, nic)}));
        json!({
            "name": host_name(node),
            "driver": "redfish",
            // The driver's own default is virtual media, which the endpoint lacks.
            "boot_interface": "ipxe",
            "driver_info": driver_info,
            "properties": ironic_properties(node),
            "ports": Vec::from_iter(node.nics.iter().filter_map(port)),
        })
    };
    Ok(serde_json::to_string_pretty(&json!({"nodes": Vec::from_iter(nodes.iter().map(entry))}))? + "\n")
}

pub(super) fn maas(nodes: &[Node], bmc: &Bmc) -> Result<String> {
    let mut script = String::from("#!/bin/sh\nset -eu\nprofile=${1:?give the profile that maas login made}\n");
    for node in nodes {
        let macs = Vec::from_iter(node.nics.iter().filter_map(|nic| nic.mac.clone()));
        ensure!(!macs.is_empty(), "MAAS needs a MAC address, and the inventory has none for {}", node.name);
        // One label of DNS, since MAAS takes what follows a dot for a domain.
        let label = format!("{:.63}", host_name(node).replace(['.', '_'], "-").to_lowercase());
        let settings = [
            ("hostname", label.trim_end_matches('-').into()),
            ("architecture", format!("{}/generic", architecture(node).map_or("amd64", |(_, name)| name))),
            ("power_type", "redfish".into()),
            ("power_parameters_power_address", bmc.url.clone()),
            ("power_parameters_power_user", bmc.user.clone()),
            ("power_parameters_power_pass", bmc.password.0.clone()),
            ("power_parameters_node_id", node.name.clone()),
        ];
        script += "\nmaas \"$profile\" machines create";
        for (key, value) in settings.into_iter().chain(macs.into_iter().map(|mac| ("mac_addresses", mac))) {
            script += &format!(" \\\n    {key}={}", shlex::try_quote(&value)?);
        }
        script += "\n";
    }
    Ok(script)
}
