//! Ironic's nodes: a file for `baremetal create`, the API's lists, the client's JSON, and Bifrost's inventory of them.

use super::{MIB_IN_GIB, add_common, bmc_url, fields_except, gib, items, nics, pairs, password, text, typed};
use crate::findings::{Findings, Origin, Place};
use rackshare_api::BootMode;
use rackshare_api::request::{NicSpec, NodeSpec};
use serde_json::Value;
use std::collections::BTreeMap;

/// The prefixes in `driver_info`, which are also the schemes that we give the addresses.
const PROTOCOLS: [&str; 6] = ["ipmi", "redfish", "ilo", "drac", "irmc", "ibmc"];
/// Read into fields, or mere links.
const NOT_PROPERTIES: [&str; 9] =
    ["name", "properties", "driver_info", "ports", "nics", "portgroups", "links", "states", "volume"];
/// What the last tenant deployed, and how.
const DEPLOYMENT: [&str; 5] = ["instance_info", "driver_internal_info", "user_data", "user_data_content", "last_error"];

#[derive(Debug, Default)]
pub(super) struct Records {
    nodes: Vec<(Place, Value)>,
    /// By their node's UUID.
    ports: BTreeMap<String, Vec<Value>>,
}

/// The client's JSON has its table's headings for keys, such as `Driver Info`.
fn with_api_keys(record: &Value) -> Value {
    let fields = record.as_object().into_iter().flatten();
    Value::Object(fields.map(|(key, value)| (key.to_lowercase().replace(' ', "_"), value.clone())).collect())
}

pub(crate) fn is_node(record: &Value) -> bool {
    let marks = ["driver_info", "Driver Info", "provision_state", "Provisioning State"];
    marks.iter().any(|key| record.get(key).is_some()) || (record["driver"].is_string() && record["name"].is_string())
}

pub(crate) fn gather(place: &Place, node: &Value, findings: &mut Findings) {
    findings.unlinked.ironic.nodes.push((place.clone(), with_api_keys(node)));
}

/// Ports that are listed apart from their nodes. False if there are none.
pub(crate) fn gather_ports(document: &Value, findings: &mut Findings) -> bool {
    let mut found = false;
    for port in items(&document["ports"]).chain(items(document)).map(with_api_keys) {
        if let Some(node) = text(&port["node_uuid"]) {
            findings.unlinked.ironic.ports.entry(node).or_default().push(port);
            found = true;
        }
    }
    found
}

/// Bifrost maps each host's name to its node.
pub(crate) fn read_bifrost(file: &str, document: &Value, findings: &mut Findings) -> bool {
    let Some(hosts) = document.as_object().filter(|hosts| hosts.values().any(is_node)) else { return false };
    for (name, host) in hosts {
        let mut node = with_api_keys(host);
        if node["name"].is_null() && host.is_object() {
            node["name"] = name.as_str().into();
        }
        gather(&Place::new(file, "host", name), &node, findings);
    }
    true
}

impl Records {
    pub(super) fn link(self, findings: &mut Findings) {
        for (place, record) in &self.nodes {
            let apart = text(&record["uuid"]).and_then(|uuid| self.ports.get(&uuid));
            let grouped = items(&record["portgroups"]).flat_map(|group| items(&group["ports"]));
            let ports = items(&record["ports"]).chain(items(&record["nics"])).chain(grouped);
            let node = node(place, record, ports.chain(apart.into_iter().flatten()).collect(), findings);
            findings.add(place, Origin::Tool, node);
        }
    }
}

fn node(place: &Place, record: &Value, mut ports: Vec<&Value>, findings: &mut Findings) -> NodeSpec {
    // The first NIC boots the node.
    ports.retain(|port| port.get("rel").is_none());
    ports.sort_by_key(|port| port["pxe_enabled"].to_string().to_lowercase().contains("false"));
    let mut node = NodeSpec {
        name: text(&record["name"]).or(text(&record["uuid"])).unwrap_or_default(),
        owner: text(&record["owner"]),
        nics: nics(ports.into_iter().map(nic)),
        properties: fields_except(record, |key| NOT_PROPERTIES.contains(&key) || DEPLOYMENT.contains(&key)),
        ..NodeSpec::default()
    };
    for key in DEPLOYMENT.iter().filter(|key| !record[**key].is_null()) {
        findings.remarks.add(place, format!("{key} is left out, since it describes a deployment and may hold secrets"));
    }
    let own = &record["properties"];
    node.properties.extend(fields_except(own, |_| false).into_iter().map(|(key, value)| (key, typed(&value))));
    let either = |ironic: &str, bifrost: &str| typed(own.get(ironic).unwrap_or(&own[bifrost]));
    add_common(
        &mut node,
        [
            ("arch", own["cpu_arch"].clone()),
            ("memory_gb", gib(&either("memory_mb", "ram"), MIB_IN_GIB)),
            ("disk_gb", either("local_gb", "disk_size")),
        ],
    );
    read_capabilities(&mut node);
    // Older Bifrost inventories keep the BMC's settings one level down.
    let info = record["driver_info"].get("power").unwrap_or(&record["driver_info"]);
    read_bmc(place, &mut node, record["driver"].as_str().unwrap_or_default(), info, findings);
    node
}

pub(super) fn nic(port: &Value) -> NicSpec {
    let link = &port["local_link_connection"];
    NicSpec {
        name: None,
        mac: text(&port["address"]).or(text(&port["mac"])).or(text(port)),
        switch: text(&link["switch_info"]).or(text(&link["switch_id"])),
        port: text(&link["port_id"]),
    }
}

/// The text stays as it is, and `capability.iscsi_boot` and the like are added for filters.
pub(super) fn read_capabilities(node: &mut NodeSpec) {
    let Some(given) = node.properties.get("capabilities") else { return };
    let capabilities = given.as_str().map_or(Some(given.clone()), |text| pairs(text, ',', ':')).unwrap_or_default();
    node.boot_mode = capabilities["boot_mode"].as_str().and_then(|mode| mode.parse::<BootMode>().ok());
    add_common(node, [("capability", capabilities)]);
}

/// An address of the web's kind gets the protocol's name, as Metal3 writes it.
pub(super) fn address(protocol: &str, address: &str, port: Option<String>, system: Option<String>) -> String {
    let url = match address.split_once("://") {
        Some(("http", rest)) => format!("{protocol}+http://{rest}"),
        Some(("https", rest)) => format!("{protocol}://{rest}"),
        _ => bmc_url(protocol, address, port),
    };
    system.map_or(url.clone(), |system| format!("{}/{}", url.trim_end_matches('/'), system.trim_start_matches('/')))
}

fn read_bmc(place: &Place, node: &mut NodeSpec, driver: &str, info: &Value, findings: &mut Findings) {
    let given =
        PROTOCOLS.into_iter().filter_map(|protocol| Some((protocol, text(&info[format!("{protocol}_address")])?)));
    let Some((protocol, host)) = given.min_by_key(|(protocol, _)| !driver.contains(protocol)) else { return };
    let setting = |name: &str| &info[format!("{protocol}_{name}")];
    // Without its bridging, the address is that of another machine, or of the whole chassis.
    let is_bridged = protocol == "ipmi" && text(setting("bridging")).is_some_and(|bridging| bridging != "no");
    if is_bridged {
        findings.remarks.add(place, "its BMC is reached by IPMI bridging, which has no driver; it is ipmi-bridged://");
    }
    let scheme = if is_bridged { "ipmi-bridged" } else { protocol };
    let cipher = text(setting("cipher_suite")).filter(|suite| ["3", "17"].contains(&suite.as_str()));
    let options = cipher.map(|suite| format!("?cipher={suite}")).unwrap_or_default();
    node.bmc = Some(address(scheme, &host, text(setting("port")), text(setting("system_id"))) + &options);
    node.bmc_user = text(setting("username"));
    node.bmc_password = password(place, setting("password"), findings);
}
