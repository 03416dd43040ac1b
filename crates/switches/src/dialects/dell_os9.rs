//! Dell OS9, once FTOS. Ports are listed under their VLANs, and one that switches but is in none is in the default VLAN.

use super::stanzas::{Stanza, block, spaced, stanzas, toggle};
use super::{Manner, Speech};
use crate::config::{Config, Link, Mode, STATIC_BOND, Step, VlanSet, Vlans};
use crate::neighbours::{Heard, lldp_details};
use crate::session::Terminal;
use crate::{Error, Result};
use rackshare_core::Vlan;
use rackshare_core::model::{Dialect, Interface};

/// The header, a tag and the checksum.
const OVERHEAD: u16 = 22;
const UNGROUP: &str = "lacp ungroup member-independent port-channel";

pub(super) struct Os9;

/// The ports of `TenGigabitEthernet 0/1-3,7`, `fortyGigE 1/1/1-1/3/1` or `Port-channel 1,5-6` that the switch has.
fn listed(list: &str, config: &Config) -> Option<Vec<Interface>> {
    let (word, list) = list.split_once(' ')?;
    let numbers = |text: &str| text.split('/').map(|number| number.parse().ok()).collect::<Option<Vec<u16>>>();
    let mut previous: Vec<u16> = Vec::new();
    let mut ports = Vec::new();
    for range in list.split(',') {
        // A short number takes its start from the one before.
        let mut whole = |text: &str| {
            let end = numbers(text.trim())?;
            previous.truncate(previous.len().saturating_sub(end.len()));
            previous.extend(end);
            Some(previous.clone())
        };
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let range = whole(first)?..=whole(last)?;
        let within = |port: &&Interface| {
            port.word().eq_ignore_ascii_case(word) && numbers(port.number()).is_some_and(|at| range.contains(&at))
        };
        ports.extend(config.links.keys().filter(within).cloned());
    }
    Some(ports)
}

fn members(stanza: &Stanza, setting: &'static str, config: &Config) -> Result<Vec<Interface>> {
    let lists: Option<Vec<_>> = stanza.values(setting).map(|list| listed(list, config)).collect();
    Ok(lists.ok_or(Error::Garbled("a list of ports"))?.concat())
}

fn membership(vlans: impl IntoIterator<Item = Vlan>, verb: &str, port: &Interface) -> Vec<String> {
    let one = |vlan| block(format!("interface vlan {vlan}"), [format!("{verb} {}", spaced(port))]);
    vlans.into_iter().flat_map(one).collect()
}

fn carry(config: &Config, port: &Interface, vlans: &Vlans) -> Vec<String> {
    let (had, mode) = (config.link(port), config.mode_for(vlans));
    // The mode changes only while the port is in no VLAN and does not switch.
    let kept = if had.mode == mode { vlans.clone() } else { Vlans::default() };
    let stays: VlanSet = &had.vlans.tagged & &kept.tagged;
    let moves =
        |native: &Vlan| (had.vlans.native != kept.native || had.mode != mode) && Some(*native) != config.default_vlan;
    let mut commands = membership(&had.vlans.tagged - &stays, "no tagged", port);
    commands.extend(membership(had.vlans.native.filter(moves), "no untagged", port));
    if had.mode != mode || vlans.is_empty() && mode == Mode::Off {
        let mut settings = vec!["no switchport".into(), toggle(mode == Mode::Trunk, "portmode hybrid")];
        settings.extend((mode != Mode::Off).then(|| "switchport".into()));
        commands.extend(block(format!("interface {}", spaced(port)), settings));
    }
    commands.extend(membership(vlans.native.filter(moves), "untagged", port));
    commands.extend(membership(&vlans.tagged - &stays, "tagged", port));
    commands
}

impl Speech for Os9 {
    fn dialect(&self) -> Dialect {
        Dialect::DellOs9
    }

    fn manner(&self) -> Manner {
        Manner {
            terminal: Terminal::Prompted { setup: &["terminal length 0"], comment: '!' },
            read: &["show running-config"],
            save: Some("write memory"),
            lldp: "show lldp neighbors detail",
            macs: "show mac-address-table",
        }
    }

    fn parse(&self, replies: &[&str]) -> Result<Config> {
        let stanzas = stanzas(replies[0]);
        let global =
            |setting: &'static str| stanzas.iter().filter_map(move |stanza| stanza.heading.strip_prefix(setting));
        let default_vlan = global("default vlan-id ").find_map(|id| id.parse().ok()).unwrap_or(1);
        let default_vlan = global("default-vlan disable").next().is_none().then_some(Vlan(default_vlan));
        let mut config = Config { default_vlan, ..Config::default() };
        for stanza in &stanzas {
            let Some(interface) = stanza.interface(Dialect::DellOs9) else { continue };
            let mut link = stanza.link(Dialect::DellOs9, "port-channel", OVERHEAD, 1554);
            if stanza.has("switchport") {
                link.mode = if stanza.has("portmode hybrid") { Mode::Trunk } else { Mode::Access };
            }
            link.paired = stanza.value("vlt-peer-lag").is_some();
            link.fallback = interface.is_bond() && global(UNGROUP).any(|id| id.trim() == interface.number());
            config.links.insert(interface, link);
        }
        for stanza in &stanzas {
            for port in members(stanza, "channel-member", &config)? {
                config.edit(&port).oddity = Some(STATIC_BOND);
            }
            for vlan in stanza.vlans("interface Vlan") {
                config.vlans.insert(vlan);
                for port in members(stanza, "tagged", &config)? {
                    config.edit(&port).vlans.tagged.insert(vlan);
                }
                for port in members(stanza, "untagged", &config)? {
                    config.edit(&port).vlans.native = Some(vlan);
                }
            }
        }
        for link in config.links.values_mut() {
            match link.mode {
                Mode::Access if !link.vlans.tagged.is_empty() => link.mode = Mode::OtherTrunk,
                Mode::Access | Mode::Trunk => link.vlans.native = link.vlans.native.or(default_vlan),
                _ => {}
            }
        }
        Ok(config)
    }

    fn lldp(&self, reply: &str) -> Heard {
        lldp_details(Dialect::DellOs9, reply, "Local Interface", ["Remote Chassis ID:", "Remote Port ID:"], true)
    }

    fn spell(&self, step: &Step, config: &Config) -> Vec<String> {
        let on = |interface, settings: Vec<String>| block(format!("interface {}", spaced(interface)), settings);
        match step {
            Step::Create(vlans) => vlans.iter().flat_map(|vlan| block(format!("interface vlan {vlan}"), [])).collect(),
            Step::Enable(interface, enabled) => on(interface, vec![toggle(!enabled, "shutdown")]),
            Step::Carry(interface, vlans) => carry(config, interface, vlans),
            Step::Mtu(interface, mtu) => on(interface, vec![format!("mtu {}", mtu.saturating_add(OVERHEAD))]),
            Step::Bond { bond, paired, fallback } => {
                let (had, peer) = (config.link(bond), format!("vlt-peer-lag port-channel {}", bond.number()));
                let mut commands = on(bond, Vec::from_iter((*paired != had.paired).then(|| toggle(*paired, &peer))));
                if *fallback != had.fallback {
                    commands.extend(block(toggle(*fallback, &format!("{UNGROUP} {}", bond.number())), []));
                }
                commands
            }
            Step::Join { port, bond, .. } => {
                let member = format!("port-channel {} mode active", bond.number());
                on(
                    port,
                    vec![
                        "no switchport".into(),
                        "no portmode hybrid".into(),
                        "port-channel-protocol lacp".into(),
                        member,
                    ],
                )
            }
            Step::Leave { port, .. } => on(port, vec!["no port-channel-protocol lacp".into()]),
            Step::Dissolve(_) | Step::Unpark(_) => Vec::new(),
            Step::Trunk { uplink, add, remove } => {
                [membership(add.clone(), "tagged", uplink), membership(remove.clone(), "no tagged", uplink)].concat()
            }
        }
    }

    fn changes_safely(&self, config: &Config, link: &Link, wanted: &Vlans) -> bool {
        let keeps_native = link.mode == Mode::Trunk && link.vlans.native == wanted.native;
        let keeps_a_tag =
            link.mode == Mode::OtherTrunk && wanted.native.is_none() && !link.vlans.tagged.is_disjoint(&wanted.tagged);
        config.default_vlan.is_none() || keeps_native || keeps_a_tag
    }
}
