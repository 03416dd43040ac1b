//! The command line of Junos, with its candidate configuration.

use crate::device::{Device, Kind, Mode, Outcome, Port, Setup, parse_list, ranges, vlan};

const SWITCHING: &str = "unit 0 family ethernet-switching";

fn statements(name: &str, port: &Port) -> String {
    let mut lines: Vec<String> = port.notes.iter().cloned().collect();
    lines.extend((!port.up).then(|| "disable".into()));
    lines.extend(port.native.map(|id| format!("native-vlan-id {id}")));
    lines.extend(port.mtu.map(|mtu| format!("mtu {mtu}")));
    lines.extend(port.bond.as_ref().map(|bond| format!("ether-options 802.3ad {bond}")));
    match port.mode {
        Mode::Routed => {}
        Mode::Access => lines.push(SWITCHING.into()),
        Mode::Trunk => lines.push(format!("{SWITCHING} interface-mode trunk")),
    }
    let members = port.allowed.clone().unwrap_or_default();
    let members = if members.len() > 100 { ranges(&members) } else { members.iter().map(u16::to_string).collect() };
    lines.extend(members.iter().map(|member| format!("{SWITCHING} vlan members {member}")));
    lines.iter().map(|line| format!("set interfaces {name} {line}\n")).collect()
}

fn show(device: &Device, line: &str) -> Outcome {
    let setup = &device.running;
    Ok(match line.trim_end_matches(" | display inheritance no-comments | display set") {
        "show interfaces terse" => setup.ports.keys().map(|name| format!("{name}    up    up\n")).collect(),
        "show configuration vlans" => setup.vlans.iter().map(|id| format!("set vlans v{id} vlan-id {id}\n")).collect(),
        "show configuration interfaces" => setup.ports.iter().map(|(name, port)| statements(name, port)).collect(),
        "show configuration protocols" => setup.notes.iter().map(|note| format!("{note}\n")).collect(),
        "show ethernet-switching table" => {
            device.table(true, |port, mac| format!("   v100   {mac}   D   -   {port}.0"))
        }
        "show lldp neighbors" => device.table(false, |port, mac| format!("{port}   -   {mac}   eth0   server")),
        _ => return Err("unknown command".into()),
    })
}

fn edit(port: &mut Port, sets: bool, words: &[&str]) -> Result<(), String> {
    let number = |text: &str| text.parse().map_err(|_| "invalid number".to_owned());
    match (sets, words) {
        (_, ["disable"]) => port.up = !sets,
        (true, ["mtu", mtu]) => port.mtu = Some(number(mtu)?),
        (false, ["mtu"]) => port.mtu = None,
        (true, ["native-vlan-id", id]) => port.native = Some(vlan(id)?),
        (false, ["native-vlan-id"]) => port.native = None,
        (true, ["ether-options", "802.3ad", bond]) => port.bond = Some((*bond).into()),
        (false, ["ether-options", "802.3ad"]) => (port.bond, port.notes) = Default::default(),
        (
            true,
            ["ether-options", "802.3ad", "lacp", "force-up"]
            | ["aggregated-ether-options", "lacp", "active"]
            | ["unit", "0", "family", "inet", ..],
        ) => {
            port.notes.insert(words.join(" "));
        }
        (false, ["unit", "0"] | ["unit", "0", "family", "ethernet-switching"]) => {
            (port.mode, port.allowed) = (Mode::Routed, None);
            port.notes.retain(|note| !note.starts_with(SWITCHING));
        }
        (_, ["unit", "0", "family", "ethernet-switching", rest @ ..]) => match (sets, rest) {
            (true, ["interface-mode", "trunk"]) => port.mode = Mode::Trunk,
            (true, ["interface-mode", "access"]) => port.mode = Mode::Access,
            (true, ["storm-control", _] | ["filter", "input", _]) => drop(port.notes.insert(words.join(" "))),
            (false, ["vlan", "members"]) => port.allowed = None,
            (false, ["vlan", "members", id]) => drop(port.list().remove(&vlan(id)?)),
            (true, ["vlan", "members", "[", members @ .., "]"]) => {
                port.list().extend(parse_list(&members.join(",").replace("all", "1-4094"))?);
                port.mode = if port.mode == Mode::Routed { Mode::Access } else { port.mode };
            }
            _ => return Err("syntax error".into()),
        },
        _ => return Err("syntax error".into()),
    }
    Ok(())
}

fn check(setup: &Setup) -> Result<(), String> {
    for (name, port) in &setup.ports {
        let members = port.allowed.clone().unwrap_or_default();
        let in_rstp = setup.notes.contains(&format!("set protocols rstp interface {name} edge"));
        let fault = match port.mode {
            Mode::Routed if in_rstp => "XSTP : Interface is not enabled for Ethernet Switching",
            Mode::Trunk if members.is_empty() => "For trunk interface, please ensure vlan members is configured",
            Mode::Access if members.len() > 1 => "Access interface can be part of only one vlan",
            Mode::Access | Mode::Trunk if port.bond.is_some() => "logical unit is not allowed on aggregated links",
            _ if members.len() < 100 && !members.is_subset(&setup.vlans) => "vlan member undefined",
            _ => continue,
        };
        return Err(format!("configuration check-out failed\n[edit interfaces {name} unit 0]\n  {fault}"));
    }
    Ok(())
}

pub(crate) fn run(device: &mut Device, candidate: &mut Option<Setup>, line: &str) -> Outcome {
    match (candidate.as_mut(), &line.split(' ').collect::<Vec<_>>()[..]) {
        (None, ["configure", "private"]) => *candidate = Some(device.running.clone()),
        (None, _) => return show(device, line),
        (Some(draft), ["commit"]) => {
            check(draft)?;
            (device.running, device.saved) = (draft.clone(), draft.clone());
            return Ok("commit complete\n".into());
        }
        (Some(draft), ["rollback", "0"]) => *draft = device.running.clone(),
        (Some(_), ["exit", "configuration-mode"]) => *candidate = None,
        (Some(draft), ["set", "protocols", "rstp", "interface", _, "edge"]) => drop(draft.notes.insert(line.into())),
        (Some(draft), ["set", "vlans", _, "vlan-id", id]) => drop(draft.vlans.insert(vlan(id)?)),
        (Some(draft), [verb @ ("set" | "delete"), "interfaces", name, words @ ..]) => {
            if Kind::Junos.bond_id(name).is_some() {
                draft.ports.entry((*name).into()).or_insert(Port { up: true, ..Port::default() });
            }
            edit(draft.port(name)?, *verb == "set", words)?;
        }
        _ => return Err("syntax error".into()),
    }
    Ok(String::new())
}
