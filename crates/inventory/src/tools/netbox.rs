//! NetBox's devices, with their interfaces and cables, as its REST API lists them. Every device becomes a node, for
//! only its operator knows which roles are servers.

use super::{add_common, fields_except, ipmi_url, items, nics, text};
use crate::findings::{Findings, Origin, Place};
use crate::tidy::as_name;
use rackshare_api::request::{NicSpec, NodeSpec};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};

/// Words in the roles of devices whose ports are no NICs.
const NOT_SERVERS: [&str; 5] = ["switch", "router", "firewall", "pdu", "panel"];
/// Read into fields, or NetBox's own bookkeeping.
const NOT_PROPERTIES: [&str; 7] = ["name", "oob_ip", "url", "display", "display_url", "display_name", "last_updated"];
/// Free text and configuration.
const PRIVATE: [&str; 3] = ["comments", "config_context", "local_context_data"];

#[derive(Debug, Default)]
pub(super) struct Records {
    pub(super) devices: Vec<(Place, NodeSpec)>,
    /// By their device's id.
    interfaces: BTreeMap<String, Vec<Value>>,
    /// By an interface's id, the interface at the other end of its cable.
    peers: BTreeMap<String, Value>,
    /// How many devices a paged reply says that there are.
    announced: Option<(String, u64)>,
}

/// A page of a list, or just its results. False if it has no device, interface or cable.
pub(crate) fn gather(file: &str, document: &Value, findings: &mut Findings) -> bool {
    let records = &mut findings.unlinked.netbox;
    let mut found = false;
    for (position, record) in items(document.get("results").unwrap_or(document)).enumerate() {
        let has = |key: &str| record.get(key).is_some();
        if record["device_type"].is_object() && has("site") {
            records.add_device(Place::new(file, "result", position + 1), record);
            records.announced = document["count"].as_u64().map(|count| (file.into(), count));
        } else if has("device") && has("mgmt_only") {
            records.add_interface(record.clone());
        } else if has("termination_a") || has("a_terminations") {
            records.add_cable(record);
        } else {
            continue;
        }
        found = true;
    }
    found
}

/// A reference to another record becomes that record's name, and a choice its word.
fn plain(value: &Value) -> Value {
    match value {
        Value::Array(values) => values.iter().map(plain).collect(),
        Value::Object(fields) if fields.contains_key("id") => {
            ["name", "model", "address"].iter().find_map(|key| fields.get(*key)).unwrap_or(&fields["id"]).clone()
        }
        // Before NetBox 2.7, a choice's value was a number or a boolean.
        Value::Object(fields) if fields.contains_key("label") && fields.contains_key("value") => {
            let word = fields["value"].as_str().or(fields["label"].as_str());
            word.map(str::to_lowercase).into()
        }
        Value::Object(fields) => fields.iter().map(|(key, value)| (key.clone(), plain(value))).collect(),
        other => other.clone(),
    }
}

impl Records {
    pub(super) fn add_device(&mut self, place: Place, device: &Value) {
        let is_left_out = |key: &str| NOT_PROPERTIES.contains(&key) || key.starts_with('_') || key.ends_with("_count");
        let mut node = NodeSpec {
            name: text(&device["name"]).unwrap_or_default(),
            bmc: text(&device["oob_ip"]["address"]).map(|address| ipmi_url(&address, None)),
            properties: fields_except(device, is_left_out),
            ..NodeSpec::default()
        };
        node.properties.values_mut().for_each(|value| *value = plain(value));
        add_common(&mut node, [("manufacturer", plain(&device["device_type"]["manufacturer"]))]);
        self.devices.push((place, node));
    }

    pub(super) fn add_interface(&mut self, interface: Value) {
        self.interfaces.entry(interface["device"]["id"].to_string()).or_default().push(interface);
    }

    fn add_cable(&mut self, cable: &Value) {
        let end = |side: &str| {
            let listed = &cable[format!("{side}_terminations")][0];
            let kind = listed.get("object_type").unwrap_or(&cable[format!("termination_{side}_type")]);
            (kind == "dcim.interface").then(|| listed.get("object").unwrap_or(&cable[format!("termination_{side}")]))
        };
        if let (Some(a), Some(b)) = (end("a"), end("b")) {
            self.peers.extend([(a["id"].to_string(), b.clone()), (b["id"].to_string(), a.clone())]);
        }
    }

    fn nic(&self, interface: &Value) -> NicSpec {
        // Each is how some version of NetBox names the far end.
        let ends =
            [&interface["connected_endpoints"][0], &interface["connected_endpoint"], &interface["connected_interface"]];
        let mut ends = ends.into_iter().chain(self.peers.get(&interface["id"].to_string()));
        let peer = ends.find(|peer| peer["device"].is_object()).unwrap_or(&Value::Null);
        let device = &peer["device"];
        NicSpec {
            name: text(&interface["name"]),
            mac: text(&interface["mac_address"]),
            switch: text(&device["name"]).or(text(&device["id"]).map(|id| unnamed(&id))),
            port: text(&peer["name"]),
        }
    }

    pub(super) fn link(mut self, findings: &mut Findings) {
        if let Some((file, count)) = self.announced.as_ref().filter(|(_, count)| *count > self.devices.len() as u64) {
            let read = self.devices.len();
            findings
                .remarks
                .add(file, format!("NetBox has {count} devices and {read} are here; save the other pages too"));
        }
        let mut devices = std::mem::take(&mut self.devices);
        name_apart(&mut devices, findings);
        for (place, mut node) in devices {
            for key in PRIVATE {
                if node.properties.remove(key).is_some_and(|value| {
                    text(&value).is_some() || value.as_object().is_some_and(|fields| !fields.is_empty())
                }) {
                    findings.remarks.add(&place, format!("{key} is left out, since secrets are often kept there"));
                }
            }
            let first =
                |keys: &[&str]| keys.iter().find_map(|key| node.properties.get(*key)).cloned().unwrap_or_default();
            let (role, id) = (first(&["role", "device_role"]), first(&["id"]));
            let (vendor, model) = (first(&["manufacturer"]), first(&["device_type", "type"]));
            node.owner = text(&first(&["tenant"]));
            let words = text(&role).unwrap_or_default().to_lowercase();
            if NOT_SERVERS.iter().any(|word| words.contains(word)) {
                node.bmc = None;
                findings.remarks.add(&place, "by its role it is no server, so it is listed without a BMC or NICs");
            } else {
                let is_nic = |interface: &&Value| {
                    let kind = plain(&interface["type"]);
                    interface["mgmt_only"] != true && !["virtual", "lag", "bridge"].iter().any(|word| kind == *word)
                };
                let interfaces = self.interfaces.get(&id.to_string()).into_iter().flatten();
                node.nics = nics(interfaces.filter(is_nic).map(|interface| self.nic(interface)));
            }
            add_common(&mut node, [("role", role), ("vendor", vendor), ("model", model)]);
            findings.add(&place, Origin::Tool, node);
        }
    }
}

fn unnamed(id: &str) -> String {
    format!("device-{id}")
}

/// NetBox lets a device go without a name, and lets sites and tenants repeat one.
fn name_apart(devices: &mut [(Place, NodeSpec)], findings: &mut Findings) {
    let property = |node: &NodeSpec, key: &str| node.properties.get(key).and_then(text);
    for (place, node) in devices.iter_mut().filter(|(_, node)| node.name.is_empty()) {
        if let Some(id) = property(node, "id") {
            node.name = unnamed(&id);
            findings.remarks.add(&*place, "it has no name, and is called device-ID after its id in NetBox");
        }
    }
    for key in ["site", "id"] {
        let mut marks = BTreeMap::<_, BTreeSet<_>>::new();
        for (_, node) in devices.iter().filter(|(_, node)| !node.name.is_empty()) {
            marks.entry(as_name(&node.name)).or_default().extend(property(node, key));
        }
        for (place, node) in devices.iter_mut() {
            let is_repeated = marks.get(&as_name(&node.name)).is_some_and(|marks| marks.len() > 1);
            if let Some(mark) = property(node, key).filter(|_| is_repeated) {
                node.properties.entry("source_name".into()).or_insert(node.name.as_str().into());
                node.name = as_name(&format!("{} {mark}", node.name));
                findings.remarks.add(&*place, format!("another device has the same name, so its {key} is added to it"));
            }
        }
    }
}
