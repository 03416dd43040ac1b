//! NetBox's database as `manage.py dumpdata` writes it. Its records are put in the shape of the REST API's.

use super::{items, text, typed};
use crate::findings::{Findings, Place};
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// A device's fields that hold the key of another record, and that record's model.
const REFERENCES: [(&str, &str); 13] = [
    ("device_type", "dcim.devicetype"),
    ("role", "dcim.devicerole"),
    ("device_role", "dcim.devicerole"),
    ("tenant", "tenancy.tenant"),
    ("platform", "dcim.platform"),
    ("site", "dcim.site"),
    ("location", "dcim.location"),
    ("rack", "dcim.rack"),
    ("virtual_chassis", "dcim.virtualchassis"),
    ("cluster", "virtualization.cluster"),
    ("primary_ip4", "ipam.ipaddress"),
    ("primary_ip6", "ipam.ipaddress"),
    ("oob_ip", "ipam.ipaddress"),
];

/// The fields of each record, by model and key.
struct Dump<'a>(BTreeMap<(&'a str, u64), &'a Value>);

/// False if it is no dump, or has no device.
pub(crate) fn gather(file: &str, document: &Value, findings: &mut Findings) -> bool {
    let records = items(document).filter(|record| record["fields"].is_object());
    let keyed =
        records.filter_map(|record| Some(((record["model"].as_str()?, record["pk"].as_u64()?), &record["fields"])));
    let dump = Dump(keyed.collect());
    for id in dump.ids("dcim.device") {
        findings.unlinked.netbox.add_device(Place::new(file, "device", &id), &dump.device(&id));
    }
    for id in dump.ids("dcim.interface") {
        let mut interface = dump.interface(&id);
        interface["connected_endpoint"] = dump.far_end(&interface).map(|id| dump.interface(&id)).into();
        findings.unlinked.netbox.add_interface(interface);
    }
    dump.ids("dcim.device").next().is_some()
}

impl Dump<'_> {
    fn ids(&self, model: &'static str) -> impl Iterator<Item = Value> {
        self.0.range((model, 0)..=(model, u64::MAX)).map(|((_, id), _)| (*id).into())
    }

    /// Its fields and its `id`, or null.
    fn record(&self, model: &'static str, id: &Value) -> Value {
        let Some(fields) = id.as_u64().and_then(|id| self.0.get(&(model, id))) else { return Value::Null };
        let mut record = (*fields).clone();
        record["id"] = id.clone();
        record
    }

    fn device(&self, id: &Value) -> Value {
        let mut device = self.record("dcim.device", id);
        for (field, model) in REFERENCES {
            if let Some(reference) = device.get_mut(field) {
                *reference = self.record(model, reference);
            }
        }
        if let Some(maker) = device["device_type"].get_mut("manufacturer") {
            *maker = self.record("dcim.manufacturer", maker);
        }
        device["position"] = typed(&device["position"]);
        device["custom_fields"] = device.as_object_mut().and_then(|fields| fields.remove("custom_field_data")).into();
        device
    }

    fn interface(&self, id: &Value) -> Value {
        let mut interface = self.record("dcim.interface", id);
        let device = self.record("dcim.device", &interface["device"]);
        interface["device"] = json!({"id": device["id"], "name": device["name"]});
        // Since NetBox 4.2, a MAC address is a record of its own.
        if interface["mac_address"].is_null() {
            interface["mac_address"] =
                self.record("dcim.macaddress", &interface["primary_mac_address"])["mac_address"].clone();
        }
        interface
    }

    /// NetBox has traced each cable through the patch panels, as a list of steps like `TYPE:ID`.
    fn far_end(&self, interface: &Value) -> Option<Value> {
        let traced = self.record("dcim.cablepath", &interface["_path"]);
        let steps = traced["path"].as_array().filter(|_| traced["is_complete"] == true)?;
        let (near, far) = (text(&steps.first()?[0])?, text(&steps.last()?[0])?);
        let ((near_type, _), (far_type, id)) = (near.split_once(':')?, far.split_once(':')?);
        id.parse::<u64>().ok().filter(|_| near_type == far_type).map(Into::into)
    }
}
