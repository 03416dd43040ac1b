//! A lease's nodes as systems, each with its NICs and chassis, under one manager.

use super::ROOT;
use super::control::{self, RESET};
use super::documents::{CHASSIS, MANAGER, NIC, SYSTEM, Schema, VENDOR, link};
use super::reply::Fault;
use rackshare_core::model::{Machine, Node, PowerState};
use rackshare_core::{BmcLogin, Name, State};
use serde_json::{Value, json};

pub(super) const MANAGER_ID: &str = "Rackshare";

fn names(state: &State, login: BmcLogin) -> Vec<&Name> {
    let mut names: Vec<_> = state.bmc_nodes(login).map(|node| &node.name).collect();
    names.sort();
    names
}

pub(super) fn collection(schema: Schema, path: &str, state: &State, login: BmcLogin) -> Value {
    schema.collection(path, names(state, login))
}

/// Never `PoweringOn` or `PoweringOff`: Ironic takes those for done, although the BMC has confirmed nothing.
fn power_word(power: Option<PowerState>) -> Option<&'static str> {
    power.map(|power| if power == PowerState::On { "On" } else { "Off" })
}

fn managed_by() -> Value {
    json!([link(format_args!("Managers/{MANAGER_ID}"))])
}

pub(super) fn system(node: &Node, machine: &Machine, power: Option<PowerState>) -> Value {
    let path = format!("Systems/{}", node.name);
    let property = |name: &str| node.properties.get(name).unwrap_or(&Value::Null);
    let in_doubt = power.is_none() || machine.power.failure.is_some();
    let reset = json!({
        "target": format!("{ROOT}/{path}/Actions/{RESET}"),
        "ResetType@Redfish.AllowableValues": control::RESET_TYPES.words(),
    });
    let fields = json!({
        "UUID": node.id,
        "SystemType": "Physical",
        "Manufacturer": VENDOR,
        "Model": property("model").as_str(),
        "PowerState": power_word(power),
        "Status": {"State": "Enabled", "Health": if in_doubt { "Warning" } else { "OK" }},
        "ProcessorSummary": {"Count": property("sockets").as_u64(), "LogicalProcessorCount": property("cpus").as_u64()},
        "MemorySummary": {"TotalSystemMemoryGiB": property("memory_gb").as_f64().filter(|size| *size >= 0.0)},
        "Boot": control::boot(node, machine),
        "EthernetInterfaces": link(format_args!("{path}/EthernetInterfaces")),
        "Links": {"Chassis": [link(format_args!("Chassis/{}", node.name))], "ManagedBy": managed_by()},
        "Actions": {format!("#{RESET}"): reset},
    });
    SYSTEM.resource(&path, node.name.as_str(), fields)
}

pub(super) fn nics(node: &Node) -> Value {
    NIC.collection(&format!("Systems/{}/EthernetInterfaces", node.name), node.nics.iter().map(|nic| &nic.name))
}

/// A NIC is enabled while it has a network, since its switch port is shut otherwise.
pub(super) fn nic(state: &State, node: &Node, name: &str) -> Result<Value, Fault> {
    let nic = node.nics.iter().find(|nic| nic.name.as_str() == name).ok_or_else(Fault::no_resource)?;
    let machine = &state.machines[node.id];
    let enabled = machine.attachments.iter().any(|link| link.nic == *machine.leader_of(&nic.name));
    let fields = json!({
        "MACAddress": nic.mac,
        "PermanentMACAddress": nic.mac,
        "InterfaceEnabled": enabled,
        "Status": {"State": if enabled { "Enabled" } else { "Disabled" }, "Health": "OK"},
    });
    Ok(NIC.resource(&format!("Systems/{}/EthernetInterfaces/{name}", node.name), name, fields))
}

pub(super) fn chassis(node: &Node, power: Option<PowerState>) -> Value {
    let fields = json!({
        "ChassisType": "Other",
        "PowerState": power_word(power),
        "Links": {"ComputerSystems": [link(format_args!("Systems/{}", node.name))], "ManagedBy": managed_by()},
    });
    CHASSIS.resource(&format!("Chassis/{}", node.name), node.name.as_str(), fields)
}

pub(super) fn manager(state: &State, login: BmcLogin) -> Value {
    let names = names(state, login);
    let links = |path: &str| Vec::from_iter(names.iter().map(|name| link(format_args!("{path}/{name}"))));
    let fields = json!({
        "ManagerType": "Service",
        "Manufacturer": VENDOR,
        "FirmwareVersion": env!("CARGO_PKG_VERSION"),
        "Status": {"State": "Enabled", "Health": "OK"},
        "Links": {"ManagerForServers": links("Systems"), "ManagerForChassis": links("Chassis")},
    });
    MANAGER.resource(&format!("Managers/{MANAGER_ID}"), VENDOR, fields)
}
