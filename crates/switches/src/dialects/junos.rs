//! Juniper Junos with the enhanced layer 2 syntax, as on QFX and current EX switches. A round is one commit.

use super::{Commands, Manner, Speech};
use crate::config::{
    Config, Link, Mode, OTHER_MODE, ROUTED, STATIC_BOND, Step, VlanSet, Vlans, all_vlans, parse_vlans, vlan_lists,
};
use crate::neighbours::{Heard, lldp_table};
use crate::session::Terminal;
use crate::{Error, Result};
use rackshare_core::Vlan;
use rackshare_core::model::{Dialect, Interface};
use std::collections::{BTreeMap, BTreeSet};

const OVERHEAD: u16 = 14;
const SWITCHING: &str = "unit 0 family ethernet-switching";

pub(super) struct Junos;

fn statements<'a>(text: &'a str, section: &'a str) -> impl Iterator<Item = Vec<&'a str>> {
    text.lines().filter_map(move |line| Some(line.strip_prefix(section)?.split_whitespace().collect()))
}

fn read_statement(link: &mut Link, words: &[&str], names: &BTreeMap<&str, VlanSet>) -> Result<()> {
    match words {
        ["disable"] => link.enabled = false,
        ["mtu", mtu] => link.mtu = mtu.parse::<u16>().ok().map(|mtu| mtu.saturating_sub(OVERHEAD)),
        ["native-vlan-id", vlan] => link.vlans.native = vlan.parse().ok().map(Vlan),
        ["ether-options" | "gigether-options", "802.3ad", "lacp", "force-up"] => link.fallback = true,
        ["ether-options" | "gigether-options", "802.3ad", bond] => link.bond = Dialect::Junos.recognise(bond),
        ["aggregated-ether-options", "mc-ae", ..] | ["esi", ..] => link.paired = true,
        ["unit", "0", "family", "ethernet-switching", rest @ ..] => {
            link.mode = if link.mode == Mode::Trunk || rest == ["interface-mode", "trunk"] {
                Mode::Trunk
            } else {
                Mode::Access
            };
            if let ["vlan", "members", member] = rest {
                let vlans = names.get(member).cloned().or_else(|| parse_vlans(member));
                let vlans = vlans.ok_or(Error::Garbled("a port is in a VLAN without an id"))?;
                link.fixed.extend(vlans.iter().filter(|_| member.parse::<u16>().is_err()));
                link.vlans.tagged.extend(vlans);
            } else if let ["port-mode", ..] = rest {
                link.oddity = Some("set in the older layer 2 syntax");
            }
        }
        ["unit", _, "family", ..] => link.oddity = Some(ROUTED),
        ["unit", _, "vlan-id" | "vlan-id-list" | "encapsulation", ..] => link.oddity = Some(OTHER_MODE),
        _ => {}
    }
    Ok(())
}

fn members(interface: &Interface, list: &str) -> String {
    format!("set interfaces {interface} {SWITCHING} vlan members [ {} ]", list.replace(',', " "))
}

impl Speech for Junos {
    fn dialect(&self) -> Dialect {
        Dialect::Junos
    }

    fn manner(&self) -> Manner {
        let setup = &["set cli screen-length 0", "set cli screen-width 511", "set cli complete-on-space off"];
        Manner {
            terminal: Terminal::Prompted { setup, comment: '#' },
            // The configuration can name ports that are not there, and leave out some that are.
            read: &[
                "show interfaces terse",
                "show configuration vlans | display inheritance no-comments | display set",
                "show configuration interfaces | display inheritance no-comments | display set",
                "show configuration protocols | display inheritance no-comments | display set",
            ],
            save: None,
            lldp: "show lldp neighbors",
            macs: "show ethernet-switching table",
        }
    }

    fn parse(&self, replies: &[&str]) -> Result<Config> {
        let mut config = Config::default();
        let blank = Link { enabled: true, mtu: Some(1500), ..Link::default() };
        let present = replies[0].lines().filter_map(|line| Dialect::Junos.recognise(line.split(' ').next()?));
        config.links.extend(present.filter(|port| !port.is_bond()).map(|port| (port, blank.clone())));
        let mut names = BTreeMap::from([("default", VlanSet::from([Vlan(1)]))]);
        for words in statements(replies[1], "set vlans ") {
            if let [name, "vlan-id" | "vlan-id-list", ids] = words[..] {
                names.entry(name).or_default().extend(parse_vlans(ids).unwrap_or_default());
            }
        }
        config.vlans = names.values().flatten().copied().collect();
        let mut with_lacp = BTreeSet::new();
        for words in statements(replies[2], "set interfaces ") {
            let Some(interface) = words.first().and_then(|name| Dialect::Junos.recognise(name)) else { continue };
            if interface.is_bond() {
                config.links.entry(interface.clone()).or_insert_with(|| blank.clone());
            }
            config.links.get_mut(&interface).map_or(Ok(()), |link| read_statement(link, &words[1..], &names))?;
            with_lacp.extend(words[1..].starts_with(&["aggregated-ether-options", "lacp"]).then_some(interface));
        }
        for words in statements(replies[3], "set protocols ") {
            if let ["rstp" | "mstp" | "vstp", rest @ ..] = &words[..] {
                let name = rest.iter().skip_while(|word| **word != "interface").nth(1);
                let named = name.and_then(|name| Dialect::Junos.recognise(name.trim_end_matches(".0")));
                named
                    .and_then(|named| config.links.get_mut(&named))
                    .into_iter()
                    .for_each(|link| link.in_spanning_tree = true);
            }
        }
        for link in config.links.values_mut() {
            let Vlans { native, tagged } = std::mem::take(&mut link.vlans);
            link.untagged = native;
            link.parked = link.mode == Mode::Access && tagged.is_empty() && !link.enabled;
            link.vlans = match link.mode {
                Mode::Trunk => Vlans::allowed(tagged, native),
                Mode::Access if !link.parked => Vlans::access(tagged.first().copied().or(Some(Vlan(1)))),
                _ => Vlans::default(),
            };
            link.oddity =
                link.oddity.or(link.bond.as_ref().filter(|bond| !with_lacp.contains(*bond)).map(|_| STATIC_BOND));
        }
        Ok(config)
    }

    fn lldp(&self, reply: &str) -> Heard {
        lldp_table(Dialect::Junos, reply, Some(2))
    }

    fn spell(&self, step: &Step, config: &Config) -> Vec<String> {
        let set = |interface: &Interface, setting: &str| format!("set interfaces {interface} {setting}");
        let delete = |interface: &Interface, setting: &str| format!("delete interfaces {interface} {setting}");
        match step {
            Step::Create(vlans) => {
                vlans.iter().map(|vlan| format!("set vlans rackshare-{vlan} vlan-id {vlan}")).collect()
            }
            Step::Enable(interface, true) => vec![delete(interface, "disable")],
            Step::Enable(interface, false) => vec![set(interface, "disable")],
            Step::Carry(interface, vlans) if vlans.is_empty() && config.link(interface).mode == Mode::Off => Vec::new(),
            // The family stays: spanning tree needs it, and it holds the operator's filters. A trunk must have a VLAN,
            // and an access port without one is in the default unless it is disabled.
            Step::Carry(interface, vlans) if vlans.is_empty() => vec![
                set(interface, "disable"),
                delete(interface, "native-vlan-id"),
                delete(interface, &format!("{SWITCHING} vlan members")),
                set(interface, &format!("{SWITCHING} interface-mode access")),
            ],
            Step::Unpark(interface) => vec![delete(interface, SWITCHING)],
            Step::Carry(interface, vlans) => {
                let lists = if vlans.all() == all_vlans() { vec!["all".into()] } else { vlan_lists(&vlans.all()) };
                let mut commands = vec![set(interface, &format!("{SWITCHING} interface-mode trunk"))];
                commands.push(delete(interface, &format!("{SWITCHING} vlan members")));
                commands.extend(lists.iter().map(|list| members(interface, list)));
                commands.push(match vlans.native {
                    Some(vlan) => set(interface, &format!("native-vlan-id {vlan}")),
                    None => delete(interface, "native-vlan-id"),
                });
                commands
            }
            Step::Mtu(interface, mtu) => vec![set(interface, &format!("mtu {}", mtu.saturating_add(OVERHEAD)))],
            Step::Bond { bond, .. } => vec![set(bond, "aggregated-ether-options lacp active")],
            Step::Join { port, bond, boots } => {
                let mut commands = vec![
                    delete(port, "unit 0"),
                    delete(port, "mtu"),
                    set(port, &format!("ether-options 802.3ad {bond}")),
                ];
                commands.extend(boots.then(|| set(port, "ether-options 802.3ad lacp force-up")));
                commands
            }
            Step::Leave { port, .. } => vec![delete(port, "ether-options 802.3ad")],
            Step::Dissolve(_) => Vec::new(),
            // Singly, so that each can be taken out again.
            Step::Trunk { uplink, add, remove } => {
                let remove = remove.iter().map(|vlan| delete(uplink, &format!("{SWITCHING} vlan members {vlan}")));
                add.iter().map(|vlan| members(uplink, &vlan.to_string())).chain(remove).collect()
            }
        }
    }

    /// A private candidate leaves out what an operator has not committed, and ends with the session.
    fn wrap(&self, mut commands: Commands) -> Commands {
        if !commands.is_empty() {
            commands.insert(0, (None, "configure private".into()));
            commands.extend(["commit", "rollback 0", "exit configuration-mode"].map(|command| (None, command.into())));
        }
        commands
    }

    fn changes_safely(&self, _config: &Config, link: &Link, wanted: &Vlans) -> bool {
        link.mode != Mode::Access && !wanted.is_empty()
    }

    fn can_pair(&self, _config: &Config) -> bool {
        false
    }
}
