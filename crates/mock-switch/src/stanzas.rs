//! The command lines of Dell, Cisco, Arista and Brocade.

use crate::device::{Device, Kind, Mode, Outcome, Port, Setup, Vlans, parse_list, ranges, vlan};
use Kind::{Brocade, DellOs9, DellOs10, Eos, Nxos};
use base64::Engine;

#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) enum Place {
    #[default]
    Exec,
    Config,
    Port(String),
    Vlan(u16),
}

const INVALID: &str = "Invalid input detected";

fn spaced(kind: Kind, name: &str) -> String {
    let (word, number) = name.split_at(name.find(char::is_numeric).unwrap_or(0));
    if matches!(kind, DellOs9 | Brocade) { format!("{word} {number}") } else { name.into() }
}

/// Settings that do nothing here.
fn is_note(kind: Kind, setting: &str) -> bool {
    let known: &[&str] = match kind {
        Nxos => &["vpc"],
        Eos => &["mlag", "port-channel lacp fallback", "lacp port-priority"],
        DellOs10 => &["vlt-port-channel", "lacp fallback enable", "lacp port-priority"],
        DellOs9 => &["vlt-peer-lag port-channel", "portmode hybrid", "port-channel-protocol lacp"],
        _ => &["lacp default-up"],
    };
    known.iter().chain(&["ip address", "description"]).any(|start| setting.starts_with(start))
}

fn require(condition: bool, message: &str) -> Result<(), String> {
    if condition { Ok(()) } else { Err(message.into()) }
}

fn switchport(kind: Kind, port: &mut Port, words: &[&str]) -> Result<(), String> {
    require(port.mode != Mode::Routed || (kind == DellOs10 && words[1] == "mode"), "not a switched port")?;
    let usual = if matches!(kind, Nxos | Eos) { (1..=4094).collect() } else { Vlans::new() };
    match (kind, words) {
        (Nxos | Eos, ["switchport", "mode", "trunk"])
        | (Brocade, ["switchport", "mode", "trunk-no-default-native"]) => port.mode = Mode::Trunk,
        (DellOs10, ["switchport", "mode", "trunk"]) if port.mode == Mode::Trunk => {}
        (DellOs10, ["switchport", "mode", "trunk"]) => {
            (port.mode, port.access) = (Mode::Trunk, port.access.or(Some(1)))
        }
        (_, ["switchport", "access", "vlan", id]) => port.access = Some(vlan(id)?),
        (DellOs10, ["no", "switchport", "access", "vlan"]) => port.access = None,
        (DellOs10, ["switchport", "trunk", "allowed", "vlan", list]) => {
            let list = parse_list(list)?;
            require(port.mode == Mode::Trunk && !port.access.is_some_and(|id| list.contains(&id)), "VLAN is untagged")?;
            port.list().extend(list)
        }
        (DellOs10, ["no", "switchport", "trunk", "allowed", "vlan", list]) => {
            *port.list() = &*port.list() - &parse_list(list)?
        }
        (Nxos | Eos | Brocade, ["switchport", "trunk", "allowed", "vlan", verb @ ("add" | "remove"), list]) => {
            let (had, list) = (port.allowed.take().unwrap_or(usual), parse_list(list)?);
            port.allowed = Some(if *verb == "add" { &had | &list } else { &had - &list });
        }
        (Nxos | Eos, ["switchport", "trunk", "allowed", "vlan", "none"]) => port.allowed = Some(Vlans::new()),
        (Nxos | Eos, ["switchport", "trunk", "allowed", "vlan", list]) => port.allowed = Some(parse_list(list)?),
        (Nxos | Eos, ["switchport", "trunk", "native", "vlan", id])
        | (Brocade, ["switchport", "trunk", "native-vlan-untagged", id]) => port.native = Some(vlan(id)?),
        (Nxos | Eos, ["no", "switchport", "trunk", "native", "vlan"])
        | (Brocade, ["no", "switchport", "trunk", "native-vlan-untagged"]) => port.native = None,
        _ => return Err(INVALID.into()),
    }
    Ok(())
}

fn configure_port(kind: Kind, setup: &mut Setup, name: &str, line: &str) -> Result<(), String> {
    let words: Vec<_> = line.split(' ').collect();
    let port = setup.port(name)?;
    match (kind, &words[..]) {
        (_, ["shutdown"]) => port.up = false,
        (_, ["no", "shutdown"]) => port.up = true,
        (_, ["mtu", mtu]) => port.mtu = Some(mtu.parse().ok().filter(|mtu| *mtu <= 9216).ok_or(INVALID)?),
        (Nxos | Eos | DellOs10 | Brocade, ["no", "channel-group"]) => port.bond = None,
        (DellOs9, ["no", "port-channel-protocol", "lacp"]) => port.bond = None,
        (Nxos, ["channel-group", id, "force", "mode", "active"]) | (Eos, ["channel-group", id, "mode", "active"]) => {
            port.bond = Some(kind.bond(id))
        }
        (DellOs10, ["channel-group", id, "mode", "active"])
        | (DellOs9, ["port-channel", id, "mode", "active"])
        | (Brocade, ["channel-group", id, "mode", "active", "type", "standard"]) => {
            require(port.mode == Mode::Routed, "Interface is in L2 mode")?;
            port.bond = Some(kind.bond(id));
        }
        (Nxos, [.., "lacp", "suspend-individual"]) => {
            require(!port.up, "Cannot set suspend-individual on an active port-channel")?;
            port.notes.retain(|note| !note.contains("suspend"));
            port.notes.insert(line.into());
        }
        (DellOs9, [.., "portmode", "hybrid"]) if port.mode != Mode::Routed => {
            return Err("Port is in Layer-2 mode".into());
        }
        (_, ["switchport", ..] | ["no", "switchport", ..]) if port.bond.is_some() && kind != Eos => {
            return Err("port is a member of a port-channel".into());
        }
        (_, ["switchport"]) if port.mode != Mode::Routed => {}
        (_, ["switchport"]) => {
            port.mode = if port.notes.contains("portmode hybrid") { Mode::Trunk } else { Mode::Access }
        }
        (_, ["no", "switchport"]) => {
            require(kind != DellOs9 || !port.is_in_a_vlan(), "Port is part of a non-default VLAN")?;
            (port.mode, port.access, port.native, port.allowed) = (Mode::Routed, None, None, None);
        }
        (Nxos | Eos | DellOs10 | Brocade, ["switchport", ..] | ["no", "switchport", ..]) => {
            switchport(kind, port, &words)?
        }
        (_, ["no", ..]) if is_note(kind, &line[3..]) => port.notes.retain(|note| !note.starts_with(&line[3..])),
        _ if is_note(kind, line) => drop(port.notes.insert(line.into())),
        _ => return Err(INVALID.into()),
    }
    Ok(())
}

fn configure_os9_vlan(setup: &mut Setup, id: u16, words: &[&str]) -> Result<(), String> {
    let [verb @ .., word, number] = words else { return Err(INVALID.into()) };
    let port = setup.port(&format!("{word}{number}"))?;
    require(port.mode != Mode::Routed, "Port is not in Layer-2 mode")?;
    let (hybrid, is_tagged) = (port.mode == Mode::Trunk, !port.list().is_empty());
    match verb {
        ["tagged"] if port.native.is_none() || (hybrid && port.native != Some(id)) => drop(port.list().insert(id)),
        ["untagged"] if port.native.is_none() && !port.list().contains(&id) && (hybrid || !is_tagged) => {
            port.native = Some(id)
        }
        ["no", "tagged"] if port.list().remove(&id) => {}
        ["no", "untagged"] if port.native == Some(id) => port.native = None,
        _ => return Err("Port is untagged in another Vlan, or is not a member".into()),
    }
    Ok(())
}

fn port_lines(kind: Kind, port: &Port) -> Vec<String> {
    let mut lines: Vec<String> = port.notes.iter().cloned().collect();
    let mut say = |line: &str| lines.push(line.into());
    match (kind, port.mode) {
        (Nxos | Eos | DellOs10, Mode::Routed) => say("no switchport"),
        (DellOs9 | Brocade | Nxos, Mode::Access | Mode::Trunk) => say("switchport"),
        _ => {}
    }
    match (kind, port.mode) {
        (Brocade, Mode::Trunk) => say("switchport mode trunk-no-default-native"),
        (Nxos | Eos | DellOs10, Mode::Trunk) => say("switchport mode trunk"),
        _ => {}
    }
    if kind != DellOs9 {
        let native = if kind == Brocade { "native-vlan-untagged" } else { "native vlan" };
        lines.extend(port.access.map(|id| format!("switchport access vlan {id}")));
        lines.extend(port.native.map(|id| format!("switchport trunk {native} {id}")));
        let list = port.allowed.as_ref().map(ranges);
        lines.extend(
            (matches!(kind, Nxos | Eos) && list == Some(Vec::new()))
                .then(|| "switchport trunk allowed vlan none".into()),
        );
        for (index, part) in list.unwrap_or_default().chunks(if kind == Nxos { 8 } else { 4094 }).enumerate() {
            let verb = if index > 0 || kind == Brocade { "add " } else { "" };
            lines.push(format!("switchport trunk allowed vlan {verb}{}", part.join(",")));
        }
    }
    lines.extend(port.mtu.map(|mtu| format!("mtu {mtu}")));
    let group = if kind == DellOs9 { " port-channel" } else { "channel-group" };
    lines.extend(port.bond.as_ref().and_then(|bond| kind.bond_id(bond)).map(|id| format!("{group} {id} mode active")));
    lines.extend(if port.up { (kind != Eos).then_some("no shutdown") } else { Some("shutdown") }.map(String::from));
    lines
}

fn os9_members(setup: &Setup, verb: &str, is_member: impl Fn(&Port) -> bool) -> String {
    let line = |stem: &str| {
        let members = setup.ports.iter().filter(|(_, port)| is_member(port));
        let numbers: Vlans =
            members.filter_map(|(name, _)| name.strip_prefix(&stem.replace(' ', ""))?.parse().ok()).collect();
        (!numbers.is_empty()).then(|| format!(" {verb} {stem}{}\n", ranges(&numbers).join(",")))
    };
    ["TenGigabitEthernet 1/", "Port-channel "].into_iter().filter_map(line).collect()
}

fn vlan_stanzas(kind: Kind, setup: &Setup) -> String {
    let stanza = |id: &u16| match kind {
        DellOs9 => {
            let tagged =
                os9_members(setup, "tagged", |port| port.allowed.as_ref().is_some_and(|list| list.contains(id)));
            format!(
                "interface Vlan {id}\n{tagged}{}!\n",
                os9_members(setup, "untagged", |port| port.native == Some(*id))
            )
        }
        DellOs10 => format!("interface vlan{id}\n no shutdown\n!\n"),
        _ => format!("vlan {id}\n!\n"),
    };
    setup.vlans.iter().map(stanza).collect()
}

fn port_stanzas(kind: Kind, setup: &Setup) -> String {
    let stanza = |(name, port): (&String, &Port)| {
        let lines: String = port_lines(kind, port).iter().map(|line| format!("  {line}\n")).collect();
        format!("interface {}\n{lines}!\n", spaced(kind, name))
    };
    setup.ports.iter().map(stanza).collect()
}

fn show(device: &Device, line: &str) -> Outcome {
    let (kind, setup) = (device.kind, &device.running);
    let short = |name: &str| spaced(kind, name).replace("TenGigabitEthernet", "Te").replace("Port-channel", "Po");
    let dotted = |mac: &str| {
        mac.split(':').collect::<Vec<_>>().chunks(2).map(|pair| pair.concat()).collect::<Vec<_>>().join(".")
    };
    Ok(match (kind, line) {
        (Nxos, "show running-config vlan") => vlan_stanzas(kind, setup),
        (Nxos, "show running-config interface all") => port_stanzas(kind, setup),
        (DellOs9 | Eos | Brocade, "show running-config") | (DellOs10, "show running-configuration") => {
            let notes: String = setup.notes.iter().map(|note| format!("{note}\n")).collect();
            format!(
                "! Version\n!\nusername admin secret 5 HASH-OF-A-SECRET\n{notes}{}{}end\n",
                port_stanzas(kind, setup),
                vlan_stanzas(kind, setup)
            )
        }
        (Nxos | Eos, "show mac address-table dynamic")
        | (DellOs10, "show mac address-table")
        | (DellOs9 | Brocade, "show mac-address-table") => {
            device.table(true, |port, mac| format!(" 100   {}   Dynamic   {}   Active", dotted(mac), short(port)))
        }
        (Nxos, "show lldp neighbors detail") => device
            .table(false, |port, mac| format!("Chassis id: {}\nPort id: eth0\nLocal Port id: {port}\n", dotted(mac))),
        (DellOs9, "show lldp neighbors detail") => device.table(false, |port, mac| {
            format!(" Local Interface {} has 1 neighbor\n    Remote Chassis ID:  {mac}", short(port))
        }),
        (Eos | Brocade, "show lldp neighbors") => {
            device.table(false, |port, mac| format!("{}  server  {}  120", short(port), dotted(mac)))
        }
        (DellOs10, "show lldp neighbors | display-xml") => device.table(false, |port, mac| {
            let bytes: Vec<_> = mac.split(':').filter_map(|byte| u8::from_str_radix(byte, 16).ok()).collect();
            let id = base64::engine::general_purpose::STANDARD.encode(bytes);
            format!(
                "<interface><name>{port}</name><rem-lldp-chassis-id>{id}</rem-lldp-chassis-id>\
                 <rem-lldp-chassis-id-subtype>mac-address</rem-lldp-chassis-id-subtype></interface>"
            )
        }),
        _ => return Err(INVALID.into()),
    })
}

pub(crate) fn run(device: &mut Device, place: &mut Place, line: &str) -> Outcome {
    let (kind, setup) = (device.kind, &mut device.running);
    let words: Vec<_> = line.split(' ').collect();
    match (&*place, kind, &words[..]) {
        (Place::Exec, _, ["configure", "terminal"]) => *place = Place::Config,
        (Place::Exec, Nxos, ["copy", "running-config", "startup-config"]) => {
            device.saved = setup.clone();
            return Ok("[########################################] 100%\nCopy complete.\n".into());
        }
        (Place::Exec, DellOs9 | DellOs10 | Eos, ["write", "memory"])
        | (Place::Exec, Brocade, ["copy", "running-config", "startup-config"]) => device.saved = setup.clone(),
        (Place::Exec, ..) => return show(device, line),
        (_, _, ["end"]) => *place = Place::Exec,
        (_, Nxos | Eos | Brocade, ["vlan", list]) => setup.vlans.extend(parse_list(list)?),
        (_, DellOs9 | DellOs10, ["interface", "vlan", id]) => {
            setup.vlans.insert(vlan(id)?);
            *place = Place::Vlan(vlan(id)?);
        }
        // A rejected heading leaves the session under the one before, as on a real switch.
        (_, _, ["interface", name @ ..]) => {
            let name = name.concat();
            if kind.bond_id(&name).is_some() {
                setup.ports.entry(name.clone()).or_insert_with(|| Port::new(kind));
            }
            setup.port(&name)?;
            *place = Place::Port(name);
        }
        (_, DellOs9, ["lacp", "ungroup", "member-independent", "port-channel", _] | ["default-vlan", "disable"]) => {
            setup.notes.insert(line.into());
        }
        (_, DellOs9, ["no", "lacp", "ungroup", ..] | ["no", "default-vlan", "disable"]) => {
            setup.notes.remove(&line[3..]);
        }
        (Place::Port(name), ..) => configure_port(kind, setup, name, line)?,
        (Place::Vlan(id), DellOs9, _) => configure_os9_vlan(setup, *id, &words)?,
        _ => return Err(INVALID.into()),
    }
    Ok(String::new())
}
