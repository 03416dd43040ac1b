//! The reference repositories of Grid'5000 and of Chameleon, which took its layout from it: a JSON file for each node.

use super::{BYTES_IN_GIB, add_common, fields_except, gib, ipmi_url, items, nics, text};
use crate::findings::{Findings, Origin, Place};
use rackshare_api::request::{NicSpec, NodeSpec};
use serde_json::Value;

/// One node, or the `items` in which their APIs list nodes. False for a site, a cluster, a switch or anything else.
pub(crate) fn read(place: &Place, document: &Value, findings: &mut Findings) -> bool {
    let listed =
        items(&document["items"]).enumerate().map(|(at, item)| (Place::new(&place.file, "node", at + 1), item));
    let records = listed.chain([(place.clone(), document)]);
    let nodes: Vec<_> = records.filter(|(_, record)| record["type"] == "node" && record["uid"].is_string()).collect();
    for (place, record) in &nodes {
        let node = node(place, record, findings);
        findings.add(place, Origin::Tool, node);
    }
    !nodes.is_empty()
}

fn node(place: &Place, record: &Value, findings: &mut Findings) -> NodeSpec {
    let mut node = NodeSpec {
        name: text(&record["node_name"]).or(text(&record["uid"])).unwrap_or_default(),
        boot_mode: record["boot_mode"].as_str().and_then(|mode| mode.parse().ok()),
        properties: fields_except(record, |key| key == "links"),
        ..NodeSpec::default()
    };
    read_adapters(place, &mut node, findings);
    let architecture = &record["architecture"];
    let either =
        |grid5000: &str, chameleon: &str| architecture.get(grid5000).unwrap_or(&architecture[chameleon]).clone();
    let (gpus, gpu_model) = match record["gpu_devices"].as_object() {
        Some(devices) => {
            (devices.len().into(), devices.values().next().map_or(Value::Null, |gpu| gpu["model"].clone()))
        }
        None if record["gpu"]["gpu"] == true => {
            (record["gpu"]["gpu_count"].clone(), record["gpu"]["gpu_model"].clone())
        }
        None => (0.into(), Value::Null),
    };
    if record["gpu"].is_object() {
        findings.remarks.add(place, "gpu is Chameleon's own record; filter by gpus, gpu_model or gpu.gpu");
    }
    add_common(
        &mut node,
        [
            ("cpus", either("nb_threads", "smt_size")),
            ("cores", architecture["nb_cores"].clone()),
            ("sockets", either("nb_procs", "smp_size")),
            ("arch", architecture["platform_type"].clone()),
            ("memory_gb", gib(&record["main_memory"]["ram_size"], BYTES_IN_GIB)),
            ("vendor", record["chassis"]["manufacturer"].clone()),
            ("model", record["chassis"]["name"].clone()),
            ("rack", record["placement"]["rack"].clone()),
            ("cluster", record["nodeset"].clone()),
            ("gpus", gpus),
            ("gpu", gpu_model.clone()),
            ("gpu_model", gpu_model),
        ],
    );
    node
}

/// Every adapter stays in `network_adapters`, less what moves to the node's BMC and NICs.
fn read_adapters(place: &Place, node: &mut NodeSpec, findings: &mut Findings) {
    let adapters = node.properties.get_mut("network_adapters").and_then(Value::as_array_mut);
    let mut found = Vec::new();
    for adapter in adapters.into_iter().flatten().filter_map(Value::as_object_mut) {
        let is = |key: &str| adapter.get(key) == Some(&Value::Bool(true));
        let (is_bmc, is_mounted, is_enabled) = (is("management"), is("mounted"), is("enabled"));
        let is_ethernet = adapter.get("interface").and_then(Value::as_str).is_none_or(|kind| kind.contains("Ethernet"));
        let name = adapter.get("device").and_then(text);
        let mut take = |key: &str| adapter.remove(key).as_ref().and_then(text);
        let (switch, port) = (take("switch"), take("switch_port"));
        if is_bmc {
            let [ip, ip6, host, _] = ["ip", "ip6", "network_address", "mac"].map(take);
            node.bmc = node.bmc.take().or(ip.or(ip6).or(host).map(|address| ipmi_url(&address, None)));
        } else if is_ethernet {
            let nic = NicSpec { name, mac: take("mac"), switch, port };
            if nic.mac.is_none() && nic.port.is_none() {
                findings.remarks.add(place, "an adapter with no MAC address is in network_adapters, but is no NIC");
            }
            found.push(((!is_mounted, !is_enabled), nic));
        } else {
            findings.remarks.add(place, "InfiniBand and Omni-Path adapters are in network_adapters, but are no NICs");
        }
    }
    // The first NIC boots the node.
    found.sort_by_key(|(rank, _)| *rank);
    node.nics = nics(found.into_iter().map(|(_, nic)| nic));
}
