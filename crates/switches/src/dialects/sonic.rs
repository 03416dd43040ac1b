//! Community SONiC, through its `config` command. A port is in no VLAN until it is given one.

use super::{Manner, Speech};
use crate::config::{Config, Link, Mode, ROUTED, Step, Vlans};
use crate::neighbours::{Heard, lldpctl};
use crate::session::Terminal;
use crate::{Error, Result};
use rackshare_core::Vlan;
use rackshare_core::model::{Dialect, Interface};
use serde_json::Value;

const USUAL_MTU: u16 = 9100;

pub(super) struct Sonic;

fn vlan(name: &str) -> Option<Vlan> {
    name.strip_prefix("Vlan")?.parse().ok().map(Vlan)
}

fn membership(verb: &str, vlans: impl IntoIterator<Item = Vlan>, port: &Interface) -> Vec<String> {
    vlans.into_iter().map(|vlan| format!("vlan member {verb} {vlan} {port}")).collect()
}

impl Speech for Sonic {
    fn dialect(&self) -> Dialect {
        Dialect::Sonic
    }

    fn manner(&self) -> Manner {
        Manner {
            terminal: Terminal::Shell,
            read: &["sonic-cfggen -d --print-data"],
            save: Some("sudo -n config save -y"),
            lldp: "sudo -n lldpctl",
            macs: "show mac",
        }
    }

    fn parse(&self, replies: &[&str]) -> Result<Config> {
        let database: Value = serde_json::from_str(replies[0]).map_err(|_| Error::Garbled("it is not SONiC's JSON"))?;
        let table = |name: &str| database[name].as_object().into_iter().flatten();
        let interface = |name: &str| Dialect::Sonic.recognise(name);
        // Rows whose key is `something|interface`.
        let pairs = |name| {
            table(name)
                .filter_map(|(key, row)| key.split_once('|').and_then(|(of, name)| Some((of, interface(name)?, row))))
        };
        let mut config = Config {
            vlans: table("VLAN").filter_map(|(name, _)| vlan(name)).collect(),
            pair_domain: table("MCLAG_DOMAIN").find_map(|(id, _)| id.parse().ok()),
            ..Config::default()
        };
        for (name, row) in table("PORT").chain(table("PORTCHANNEL")) {
            let link = Link {
                enabled: row["admin_status"] == "up",
                // Only newer releases have modes.
                mode: if row["mode"].is_null() || row["mode"] == "trunk" { Mode::Trunk } else { Mode::Access },
                mtu: row["mtu"].as_str().map_or(Some(USUAL_MTU), |mtu| mtu.parse().ok()),
                fallback: row["fallback"] == "true",
                ..Link::default()
            };
            config.links.extend(interface(name).map(|interface| (interface, link)));
        }
        for (name, port, row) in pairs("VLAN_MEMBER") {
            match row["tagging_mode"] == "untagged" {
                true => config.edit(&port).vlans.native = vlan(name),
                false => config.edit(&port).vlans.tagged.extend(vlan(name)),
            }
        }
        pairs("PORTCHANNEL_MEMBER").for_each(|(bond, port, _)| config.edit(&port).bond = interface(bond));
        pairs("MCLAG_INTERFACE").for_each(|(_, bond, _)| config.edit(&bond).paired = true);
        for routed in table("INTERFACE")
            .chain(table("PORTCHANNEL_INTERFACE"))
            .filter_map(|(key, _)| interface(key.split('|').next()?))
        {
            config.edit(&routed).oddity = Some(ROUTED);
        }
        Ok(config)
    }

    fn lldp(&self, reply: &str) -> Heard {
        lldpctl(Dialect::Sonic, reply)
    }

    fn spell(&self, step: &Step, config: &Config) -> Vec<String> {
        let commands = match step {
            Step::Create(vlans) => vlans.iter().map(|vlan| format!("vlan add {vlan}")).collect(),
            Step::Enable(interface, true) => vec![format!("interface startup {interface}")],
            Step::Enable(interface, false) => vec![format!("interface shutdown {interface}")],
            Step::Carry(port, vlans) => {
                let Link { vlans: had, mode, .. } = config.link(port);
                let moves = |_: &Vlan| had.native != vlans.native;
                let mut commands =
                    membership("del", had.native.filter(moves).into_iter().chain(&had.tagged - &vlans.tagged), port);
                commands.extend(
                    (mode == Mode::Access && !vlans.is_empty()).then(|| format!("switchport mode trunk {port}")),
                );
                commands.extend(membership("add -u", vlans.native.filter(moves), port));
                commands.extend(membership("add", &vlans.tagged - &had.tagged, port));
                commands
            }
            Step::Mtu(interface, mtu) => vec![format!("interface mtu {interface} {mtu}")],
            Step::Bond { bond, paired, fallback } => {
                let pair = |verb: &str| config.pair_domain.map(|domain| format!("mclag member {verb} {domain} {bond}"));
                let had = config.links.get(bond);
                // Falling back is chosen when a bond is made. One with an MTU of its own could not be made again.
                let kept = had.filter(|had| had.fallback == *fallback || had.mtu.is_some_and(|mtu| mtu != USUAL_MTU));
                let (was_paired, stays_paired) =
                    (had.is_some_and(|had| had.paired), *paired && kept.is_some_and(|had| had.paired));
                let mut commands = Vec::from_iter(pair("del").filter(|_| was_paired && !stays_paired));
                if kept.is_none() {
                    commands.extend(had.map(|_| format!("portchannel del {bond}")));
                    commands.push(format!("portchannel add {bond} --fallback {fallback}"));
                }
                commands.extend(pair("add").filter(|_| *paired && !stays_paired));
                commands
            }
            Step::Join { port, bond, .. } => {
                let mtu = config.link(bond).mtu.unwrap_or(USUAL_MTU);
                let align = (config.link(port).mtu != Some(mtu)).then(|| format!("interface mtu {port} {mtu}"));
                align.into_iter().chain([format!("portchannel member add {bond} {port}")]).collect()
            }
            Step::Leave { port, bond } => vec![format!("portchannel member del {bond} {port}")],
            Step::Dissolve(_) | Step::Unpark(_) => Vec::new(),
            Step::Trunk { uplink, add, remove } => {
                [membership("add", add.clone(), uplink), membership("del", remove.clone(), uplink)].concat()
            }
        };
        commands.iter().map(|command| format!("sudo -n config {command}")).collect()
    }

    fn changes_safely(&self, _config: &Config, _link: &Link, _wanted: &Vlans) -> bool {
        true
    }

    fn new_bond_mtu(&self) -> u16 {
        USUAL_MTU
    }

    /// `config interface mtu` takes only physical ports.
    fn sets_bond_mtu(&self) -> bool {
        false
    }

    fn can_pair(&self, config: &Config) -> bool {
        config.pair_domain.is_some()
    }
}
