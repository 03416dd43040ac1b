//! The programs of Cumulus Linux and SONiC.

use crate::device::{Device, Kind, Mode, Outcome, Port, Setup, parse_list, ranges, vlan};
use serde_json::{Value, json};

/// NVUE holds nothing about ports.
const UNMANAGED: &str = "unmanaged";
/// /etc/network/interfaces is not as NVUE wrote it.
const EDITED: &str = "edited";

fn nvue_port(setup: &Setup, name: &str, port: &Port) -> Value {
    let mut settings = json!({"link": {"state": {if port.up { "up" } else { "down" }: {}}}});
    port.mtu.into_iter().for_each(|mtu| settings["link"]["mtu"] = json!(mtu));
    if port.mode != Mode::Routed {
        let bridge = &mut settings["bridge"]["domain"]["br_default"];
        *bridge = json!({});
        port.access.into_iter().for_each(|id| bridge["access"] = json!(id));
        port.native.into_iter().for_each(|id| bridge["untagged"] = if id == 0 { json!("none") } else { json!(id) });
        port.allowed.iter().for_each(|list| bridge["vlan"] = json!({ranges(list).join(","): {}}));
    }
    setup.members(name).for_each(|member| settings["bond"]["member"][member] = json!({}));
    for note in &port.notes {
        match note.split(' ').collect::<Vec<_>>()[..] {
            ["bond", "lacp-bypass", state] => settings["bond"]["lacp-bypass"] = json!(state),
            ["bond", "mlag", "id", id] => settings["bond"]["mlag"]["id"] = json!(id.parse::<u16>().ok()),
            ["ip", "address", address] => settings["ip"]["address"][address] = json!({}),
            _ => {}
        }
    }
    settings
}

fn nv_edit(setup: &mut Setup, name: &str, sets: bool, words: &[&str]) -> Result<(), String> {
    if (Kind::Cumulus.bond_id(name).is_some() || name == "peerlink") && !setup.ports.contains_key(name) {
        setup.ports.extend(sets.then(|| (name.into(), Port { up: true, ..Port::default() })));
        if !sets {
            return Ok(());
        }
    }
    let port = setup.port(name)?;
    match (sets, words) {
        (false, []) => drop(setup.ports.remove(name)),
        (true, ["link", "state", state]) => port.up = *state == "up",
        (true, ["link", "mtu", mtu]) => port.mtu = mtu.parse().ok(),
        (_, ["bond", "member", member]) => setup.port(member)?.bond = sets.then(|| name.into()),
        (true, ["type", "bond"] | ["bond", "lacp-bypass", "on"] | ["bond", "mlag", "id", _] | ["ip", "address", _]) => {
            port.notes.insert(words.join(" "));
        }
        (false, ["bond", "lacp-bypass" | "mlag"]) => port.notes.retain(|note| !note.starts_with(&words.join(" "))),
        (false, ["bridge"]) => (port.mode, port.access, port.native, port.allowed) = Default::default(),
        (_, ["bridge", "domain", "br_default", rest @ ..]) => {
            match (sets, rest) {
                (true, []) => {}
                (true, ["access", id]) => port.access = Some(vlan(id)?),
                (false, ["access"]) => port.access = None,
                (true, ["untagged", id]) => port.native = Some(if *id == "none" { 0 } else { vlan(id)? }),
                (true, ["vlan", list]) => port.list().extend(parse_list(list)?),
                (false, ["vlan", list]) => {
                    port.allowed = Some(&*port.list() - &parse_list(list)?).filter(|left| !left.is_empty())
                }
                (false, ["vlan"]) => port.allowed = None,
                _ => return Err("Invalid Command".into()),
            }
            if sets || port.mode != Mode::Routed {
                port.mode = if port.access.is_some() { Mode::Access } else { Mode::Trunk };
            }
        }
        _ => return Err("Invalid Command".into()),
    }
    Ok(())
}

fn nv(device: &mut Device, pending: &mut Option<Setup>, words: &[&str]) -> Outcome {
    let setup = &device.running;
    match words {
        ["config", "show", "-o", "json"] if setup.notes.contains(UNMANAGED) => {
            return Ok(format!("{:#}\n", json!([{"header": {}}, {"set": {"system": {"hostname": "tor-1"}}}])));
        }
        ["config", "apply", "empty"] => drop(device.running.notes.insert(UNMANAGED.into())),
        ["config", "apply", "--assume-no"] if setup.notes.contains(EDITED) => {
            return Err("/etc/network/interfaces has been manually changed. Declined apply after warnings".into());
        }
        ["config", "show", "-o", "json"] => {
            let ports: Value =
                setup.ports.iter().map(|(name, port)| (name.clone(), nvue_port(setup, name, port))).collect();
            let bridge = json!({"domain": {"br_default": {"vlan": {ranges(&setup.vlans).join(","): {}}}}});
            return Ok(format!("{:#}\n", json!([{"header": {}}, {"set": {"bridge": bridge, "interface": ports}}])));
        }
        ["config", "detach"] => *pending = None,
        ["config", "save"] => device.saved = setup.clone(),
        ["config", "apply", "-y" | "--assume-no"] => {
            let mut draft = pending.clone().ok_or("no changes")?;
            draft.notes.remove(EDITED);
            let is_bond = |name: &&String| Kind::Cumulus.bond_id(name).is_some();
            if let Some(empty) = draft.ports.keys().filter(is_bond).find(|bond| draft.members(bond).next().is_none()) {
                return Err(format!("Invalid config: {empty} has no members"));
            }
            (device.running, *pending) = (draft, None);
        }
        ["set", "bridge", "domain", "br_default", "vlan", list] => {
            pending.get_or_insert_with(|| setup.clone()).vlans.extend(parse_list(list)?)
        }
        [verb @ ("set" | "unset"), "interface", names, rest @ ..] => {
            let draft = pending.get_or_insert_with(|| setup.clone());
            names.split(',').try_for_each(|name| nv_edit(draft, name, *verb == "set", rest))?;
        }
        _ => return Err("Invalid Command".into()),
    }
    Ok(String::new())
}

fn sonic_database(setup: &Setup) -> Value {
    let mut tables = json!({"MCLAG_DOMAIN": {"1": {}}, "SNMP_COMMUNITY": {"HASH-OF-A-SECRET": {}}});
    setup.vlans.iter().for_each(|id| tables["VLAN"][format!("Vlan{id}")] = json!({"vlanid": id.to_string()}));
    for (name, port) in &setup.ports {
        let table = if Kind::Sonic.bond_id(name).is_some() { "PORTCHANNEL" } else { "PORT" };
        let (status, mtu) = (if port.up { "up" } else { "down" }, port.mtu.unwrap_or(9100).to_string());
        tables[table][name] =
            json!({"admin_status": status, "mtu": mtu, "fallback": port.notes.contains("true").to_string()});
        let tagged = port.allowed.iter().flatten().map(|id| (*id, "tagged"));
        for (id, mode) in tagged.chain(port.native.map(|id| (id, "untagged"))) {
            tables["VLAN_MEMBER"][format!("Vlan{id}|{name}")] = json!({"tagging_mode": mode});
        }
        let rows = [
            port.bond.as_ref().map(|bond| ("PORTCHANNEL_MEMBER", format!("{bond}|{name}"))),
            port.notes.contains("mclag").then(|| ("MCLAG_INTERFACE", format!("1|{name}"))),
            port.notes.contains("routed").then(|| ("INTERFACE", name.clone())),
        ];
        rows.into_iter().flatten().for_each(|(table, key)| tables[table][key] = json!({}));
    }
    tables
}

fn sonic_config(setup: &mut Setup, words: &[&str]) -> Result<(), String> {
    match words {
        ["vlan", "add", id] if setup.vlans.insert(vlan(id)?) => {}
        ["vlan", "member", verb @ .., id, name] if setup.vlans.contains(&vlan(id)?) => {
            let (id, port) = (vlan(id)?, setup.port(name)?);
            let is_free = port.bond.is_none() && port.native != Some(id) && !port.list().contains(&id);
            match verb {
                ["add"] if is_free => drop(port.list().insert(id)),
                ["add", "-u"] if is_free && port.native.is_none() => port.native = Some(id),
                ["del"] if port.native == Some(id) => port.native = None,
                ["del"] if port.list().remove(&id) => {}
                _ => return Err(format!("{name} cannot be changed so")),
            }
        }
        ["interface", verb @ ("startup" | "shutdown"), name] => setup.port(name)?.up = *verb == "startup",
        ["interface", "mtu", name, _] if Kind::Sonic.bond_id(name).is_some() => {
            return Err(format!("Invalid port {name}"));
        }
        ["interface", "mtu", name, mtu] if setup.port(name)?.bond.is_none() => setup.port(name)?.mtu = mtu.parse().ok(),
        ["interface", "ip", "add", name, _] => drop(setup.port(name)?.notes.insert("routed".into())),
        ["portchannel", "add", name, "--fallback", fallback] if !setup.ports.contains_key(*name) => drop(
            setup
                .ports
                .insert((*name).into(), Port { up: true, notes: [(*fallback).into()].into(), ..Port::default() }),
        ),
        ["portchannel", "del", name] if !setup.port(name)?.is_in_a_vlan() && setup.members(name).next().is_none() => {
            drop(setup.ports.remove(*name))
        }
        ["portchannel", "member", "add", bond, name]
            if !setup.port(name)?.is_in_a_vlan()
                && setup.port(bond)?.mtu.unwrap_or(9100) == setup.port(name)?.mtu.unwrap_or(9100) =>
        {
            setup.port(name)?.bond = Some((*bond).into())
        }
        ["portchannel", "member", "del", _, name] => setup.port(name)?.bond = None,
        ["mclag", "member", "add", "1", name] => drop(setup.port(name)?.notes.insert("mclag".into())),
        ["mclag", "member", "del", "1", name] => drop(setup.port(name)?.notes.remove("mclag")),
        _ => return Err("No such command, or it cannot be carried out".into()),
    }
    Ok(())
}

pub(crate) fn run(device: &mut Device, pending: &mut Option<Setup>, line: &str) -> Outcome {
    match (device.kind, &line.split(' ').collect::<Vec<_>>()[..]) {
        (Kind::Cumulus, ["nv", rest @ ..]) => return nv(device, pending, rest),
        (Kind::Cumulus, ["sudoedit", "/etc/network/interfaces"]) => drop(device.running.notes.insert(EDITED.into())),
        (Kind::Sonic, ["sonic-db-cli", "CONFIG_DB", "hset", key, "mtu", mtu]) => {
            device.running.port(key.trim_start_matches("PORTCHANNEL|"))?.mtu = mtu.parse().ok()
        }
        (Kind::Cumulus, ["ls", "/sys/class/net"]) => {
            return Ok(device.running.ports.keys().map(|name| format!("{name}\n")).collect());
        }
        (Kind::Cumulus, ["/sbin/bridge", "fdb", "show"]) => {
            let own = |port: &str| format!("44:38:39:00:00:01 dev {port} master br_default permanent");
            return Ok(
                device.table(true, |port, mac| format!("{mac} dev {port} vlan 100 master br_default\n{}", own(port)))
            );
        }
        (_, ["sudo", "-n", "lldpctl"]) => {
            return Ok(device
                .table(false, |port, mac| format!("Interface:    {port}, via: LLDP\n    ChassisID:    mac {mac}")));
        }
        (Kind::Sonic, ["show", "mac"]) => {
            return Ok(device.table(true, |port, mac| format!("  1  100  {mac}  {port}  Dynamic")));
        }
        (Kind::Sonic, ["sonic-cfggen", "-d", "--print-data"]) => {
            return Ok(format!("{:#}\n", sonic_database(&device.running)));
        }
        (Kind::Sonic, ["sudo", "-n", "config", "save", "-y"]) => device.saved = device.running.clone(),
        (Kind::Sonic, ["sudo", "-n", "config", rest @ ..]) => sonic_config(&mut device.running, rest)?,
        _ => return Err("not found".into()),
    }
    Ok(String::new())
}
