//! NVIDIA Cumulus Linux 5, through NVUE's `nv`. A round is one revision, applied only if all of it was accepted.

use super::{Commands, Manner, Speech};
use crate::config::{
    Config, Link, Mode, OTHER_MODE, ROUTED, STATIC_BOND, Step, VlanSet, Vlans, all_vlans, parse_vlans, vlan_lists,
};
use crate::neighbours::{Heard, lldpctl};
use crate::session::Terminal;
use crate::{Error, Result};
use rackshare_core::Vlan;
use rackshare_core::model::{Dialect, Interface};
use serde_json::Value;
use std::collections::BTreeMap;

const BRIDGE: &str = "bridge domain br_default";
const USUAL_MTU: u16 = 9216;

pub(super) struct Cumulus;

/// The names in a key like `bond1,swp1-2,29-30,swp5s0-3`.
fn expand(key: &str) -> Result<Vec<String>> {
    let (mut names, mut stem) = (Vec::new(), "");
    for part in key.split(',') {
        let (own, range) = part.split_at(part.trim_end_matches(|c: char| c.is_ascii_digit() || c == '-').len());
        stem = if own.is_empty() { stem } else { own };
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        // A port that is missed here would read as shut.
        if own.starts_with(|c: char| c.is_ascii_digit()) || (own.starts_with("swp") && own.contains('-')) {
            return Err(Error::Garbled("a range of ports"));
        }
        match (first.parse::<u16>(), last.parse()) {
            (Ok(first), Ok(last)) if first < last => {
                names.extend((first..=last).map(|number| format!("{stem}{number}")))
            }
            _ => names.push(format!("{stem}{range}")),
        }
    }
    Ok(names)
}

fn keys(object: &Value) -> impl Iterator<Item = &String> {
    object.as_object().into_iter().flat_map(|object| object.keys())
}

fn merge(into: &mut Value, from: &Value) {
    match from.as_object() {
        Some(fields) if into.is_object() => fields.iter().for_each(|(key, value)| merge(&mut into[key], value)),
        _ => *into = from.clone(),
    }
}

fn number(value: &Value) -> Option<u16> {
    value.as_u64()?.try_into().ok()
}

fn vlans(list: &Value) -> Result<VlanSet> {
    parse_vlans(&keys(list).cloned().collect::<Vec<_>>().join(",")).ok_or(Error::Garbled("a list of VLANs"))
}

fn link(settings: &Value, bridge: &Value) -> Result<Link> {
    let is_on = |value: &Value| *value == "on" || *value == "enabled";
    let (port, mlag) = (&settings["bridge"]["domain"]["br_default"], &settings["bond"]["mlag"]);
    let mut link = Link {
        enabled: settings["link"]["state"]["down"].is_null(),
        mtu: number(&settings["link"]["mtu"]).or(Some(USUAL_MTU)),
        fallback: is_on(&settings["bond"]["lacp-bypass"]),
        paired: !mlag["id"].is_null(),
        ..Link::default()
    };
    if let Some(vlan) = number(&port["access"]) {
        (link.mode, link.vlans) = (Mode::Access, Vlans::access(Some(Vlan(vlan))));
    } else if port.is_object() || settings["type"] == "peerlink" {
        // What a port does not say, it has from the bridge.
        let untagged = [&port["untagged"], &bridge["untagged"]].into_iter().find(|value| !value.is_null());
        let native = untagged.map_or(Some(1), number).map(Vlan);
        let mut tagged = Some(vlans(&port["vlan"])?).filter(|list| !list.is_empty()).unwrap_or_else(all_vlans);
        tagged.retain(|vlan| Some(*vlan) != native);
        (link.mode, link.vlans) = (Mode::Trunk, Vlans { native, tagged });
    }
    if keys(&settings["bridge"]["domain"]).any(|domain| domain != "br_default") {
        link.oddity = Some(OTHER_MODE);
    } else if ["ip", "ipv4", "ipv6"].iter().any(|family| keys(&settings[family]["address"]).next().is_some()) {
        link.oddity = Some(ROUTED);
    }
    Ok(link)
}

impl Speech for Cumulus {
    fn dialect(&self) -> Dialect {
        Dialect::Cumulus
    }

    fn manner(&self) -> Manner {
        Manner {
            terminal: Terminal::Shell,
            read: &["ls /sys/class/net", "nv config show -o json"],
            save: Some("nv config save"),
            lldp: "sudo -n lldpctl",
            macs: "/sbin/bridge fdb show",
        }
    }

    fn parse(&self, replies: &[&str]) -> Result<Config> {
        let document: Vec<Value> =
            serde_json::from_str(replies[1]).map_err(|_| Error::Garbled("it is not NVUE's JSON"))?;
        let set = document.iter().find_map(|part| part.get("set")).unwrap_or(&Value::Null);
        let bridge = &set["bridge"]["domain"]["br_default"];
        // Ports that are set in /etc/network/interfaces would all read as shut.
        if bridge.is_null() {
            return Err(Error::NotUnderNvue);
        }
        let mut config = Config { vlans: vlans(&bridge["vlan"])?, ..Config::default() };
        let present = replies[0].split_whitespace().filter_map(|name| Dialect::Cumulus.recognise(name));
        config.links.extend(
            present.filter(|port| !port.is_bond()).map(|port| (port, Link { mtu: Some(USUAL_MTU), ..Link::default() })),
        );
        let mut settings: BTreeMap<String, Value> = BTreeMap::new();
        for key in keys(&set["interface"]) {
            expand(key)?.into_iter().for_each(|name| merge(settings.entry(name).or_default(), &set["interface"][key]));
        }
        for (name, settings) in &settings {
            if let Some(interface) = Dialect::Cumulus.recognise(name) {
                let mut link = link(settings, bridge)?;
                // A bond is made anew when its members come back, with its number as the id.
                if number(&settings["bond"]["mlag"]["id"]).is_some_and(|id| Some(id) != interface.bond_id()) {
                    link.oddity = link.oddity.or(Some("bonded under an MLAG id that is not the bond's number"));
                }
                config.links.insert(interface, link);
            }
        }
        for (name, bond) in &settings {
            for member in keys(&bond["bond"]["member"]).map(|key| expand(key)).collect::<Result<Vec<_>>>()?.concat() {
                let Some(port) = Dialect::Cumulus.recognise(&member) else { continue };
                let link = config.edit(&port);
                // Being a member brings it up.
                link.enabled |= !settings.contains_key(&member);
                link.bond = Dialect::Cumulus.recognise(name);
                if link.bond.is_none() {
                    link.oddity = Some("a member of a bond that is not named like bond1");
                } else if bond["bond"]["mode"] == "static" {
                    link.oddity = Some(STATIC_BOND);
                }
            }
        }
        Ok(config)
    }

    fn lldp(&self, reply: &str) -> Heard {
        lldpctl(Dialect::Cumulus, reply)
    }

    fn spell(&self, step: &Step, config: &Config) -> Vec<String> {
        let set = |interface: &Interface, setting: &str| format!("nv set interface {interface} {setting}");
        let unset = |interface: &Interface, setting: &str| format!("nv unset interface {interface} {setting}");
        let list = |vlans: &VlanSet| format!("{BRIDGE} vlan {}", vlan_lists(vlans).join(","));
        match step {
            Step::Create(vlans) => Vec::from_iter((!vlans.is_empty()).then(|| format!("nv set {}", list(vlans)))),
            Step::Enable(interface, enabled) => {
                vec![set(interface, if *enabled { "link state up" } else { "link state down" })]
            }
            Step::Carry(interface, vlans) => {
                let had = config.link(interface);
                let mut commands = match had.mode {
                    Mode::Off => Vec::new(),
                    _ if vlans.is_empty() => vec![unset(interface, "bridge")],
                    Mode::Access => vec![unset(interface, &format!("{BRIDGE} access"))],
                    _ => vec![unset(interface, &format!("{BRIDGE} vlan"))],
                };
                if !vlans.is_empty() {
                    commands.extend((vlans.all() != all_vlans()).then(|| set(interface, &list(&vlans.all()))));
                    let native = vlans.native.map_or("none".into(), |vlan| vlan.to_string());
                    commands.push(set(interface, &format!("{BRIDGE} untagged {native}")));
                }
                // Any setting brings up a port that had none.
                commands.extend(
                    (!had.enabled && had.mode == Mode::Off && !interface.is_bond())
                        .then(|| set(interface, "link state down")),
                );
                commands
            }
            Step::Mtu(interface, mtu) => vec![set(interface, &format!("link mtu {mtu}"))],
            Step::Bond { bond, paired, fallback } => vec![
                set(bond, "type bond"),
                if *fallback { set(bond, "bond lacp-bypass on") } else { unset(bond, "bond lacp-bypass") },
                if *paired { set(bond, &format!("bond mlag id {}", bond.number())) } else { unset(bond, "bond mlag") },
            ],
            Step::Join { port, bond, .. } => vec![set(bond, &format!("bond member {port}"))],
            Step::Leave { port, bond } => vec![unset(bond, &format!("bond member {port}"))],
            Step::Unpark(_) => Vec::new(),
            Step::Dissolve(bond) => vec![format!("nv unset interface {bond}")],
            Step::Trunk { uplink, add, remove } => {
                let add = (!add.is_empty()).then(|| set(uplink, &list(add)));
                add.into_iter().chain((!remove.is_empty()).then(|| unset(uplink, &list(remove)))).collect()
            }
        }
    }

    /// Each run of `nv` is slow, so ports that get the same setting share one. What is unset goes first, and of a
    /// port's two link states the later holds.
    fn wrap(&self, commands: Commands) -> Commands {
        let mut shared: Vec<(&str, Vec<&str>, &str)> = Vec::new();
        let mut others = Vec::new();
        for (_, command) in &commands {
            let ["nv", verb, "interface", port, setting] = command.splitn(5, ' ').collect::<Vec<_>>()[..] else {
                others.push(command.clone());
                continue;
            };
            for (_, ports, _) in
                shared.iter_mut().filter(|(.., other)| [*other, setting].iter().all(|s| s.starts_with("link state")))
            {
                ports.retain(|other| *other != port);
            }
            match shared.iter_mut().find(|(same_verb, _, same)| (*same_verb, *same) == (verb, setting)) {
                Some((_, ports, _)) => ports.push(port),
                None => shared.push((verb, vec![port], setting)),
            }
        }
        shared.retain(|(_, ports, _)| !ports.is_empty());
        shared.sort_by_key(|(verb, ..)| *verb == "set");
        let shared =
            shared.iter().map(|(verb, ports, setting)| format!("nv {verb} interface {} {setting}", ports.join(",")));
        // NVUE asks before it overwrites a file that was edited by hand.
        let chain: Vec<_> = shared.chain(others).chain(["nv config apply --assume-no".into()]).collect();
        // Detaching drops what an earlier round left unapplied.
        Vec::from_iter(
            (!commands.is_empty()).then(|| (None, format!("nv config detach >/dev/null 2>&1; {}", chain.join(" && ")))),
        )
    }

    fn changes_safely(&self, _config: &Config, _link: &Link, _wanted: &Vlans) -> bool {
        true
    }

    fn new_bond_mtu(&self) -> u16 {
        USUAL_MTU
    }

    fn keeps_empty_bonds(&self) -> bool {
        false
    }
}
