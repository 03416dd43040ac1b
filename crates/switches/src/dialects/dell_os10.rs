//! Dell SmartFabric OS10. A trunk's native VLAN is its access VLAN, and its list only grows unless told otherwise.

use super::stanzas::{FIRST, block, each_list, spaced, stanzas, toggle};
use super::{Manner, Speech};
use crate::Result;
use crate::config::{Config, Mode, Step, VlanSet, Vlans};
use crate::neighbours::{Heard, id};
use crate::session::Terminal;
use base64::Engine;
use rackshare_core::Vlan;
use rackshare_core::model::Dialect;

const OVERHEAD: u16 = 32;

pub(super) struct Os10;

fn add(vlans: &VlanSet) -> Vec<String> {
    each_list("switchport trunk allowed vlan", vlans)
}

fn remove(vlans: &VlanSet) -> Vec<String> {
    each_list("no switchport trunk allowed vlan", vlans)
}

/// The text of each element of that name. Names and base64 need no unescaping.
fn elements<'a>(xml: &'a str, name: &str) -> Vec<&'a str> {
    xml.split(&format!("<{name}>")).skip(1).filter_map(|rest| Some(rest.split_once('<')?.0.trim())).collect()
}

impl Speech for Os10 {
    fn dialect(&self) -> Dialect {
        Dialect::DellOs10
    }

    fn manner(&self) -> Manner {
        Manner {
            terminal: Terminal::Prompted { setup: &["terminal length 0"], comment: '!' },
            read: &["show running-configuration"],
            save: Some("write memory"),
            lldp: "show lldp neighbors | display-xml",
            macs: "show mac address-table",
        }
    }

    fn parse(&self, replies: &[&str]) -> Result<Config> {
        let mut config = Config::default();
        for stanza in stanzas(replies[0]) {
            config.vlans.extend(stanza.vlans("interface vlan"));
            let Some(interface) = stanza.interface(Dialect::DellOs10) else { continue };
            let mut link = stanza.link(Dialect::DellOs10, "channel-group", OVERHEAD, 1532);
            link.vlans.native = stanza.number("switchport access vlan").map(Vlan);
            if stanza.has("switchport mode trunk") {
                (link.mode, link.vlans.tagged) = (Mode::Trunk, stanza.allowed()?.unwrap_or_default());
            } else if !stanza.has("no switchport") {
                (link.mode, link.vlans) = (Mode::Access, Vlans::access(link.vlans.native.or(Some(Vlan(1)))));
            }
            link.paired = stanza.value("vlt-port-channel").is_some();
            link.fallback = stanza.has("lacp fallback enable");
            config.links.insert(interface, link);
        }
        Ok(config)
    }

    fn lldp(&self, reply: &str) -> Heard {
        let mut heard = Heard::new();
        for xml in reply.split("<interface>") {
            let Some(port) = elements(xml, "name").first().and_then(|name| Dialect::DellOs10.recognise(name)) else {
                continue;
            };
            for (field, kind) in
                [("rem-lldp-chassis-id", "rem-lldp-chassis-id-subtype"), ("rem-lldp-port-id", "rem-lldp-port-subtype")]
            {
                for (value, kind) in elements(xml, field).into_iter().zip(elements(xml, kind)) {
                    let bytes = base64::engine::general_purpose::STANDARD.decode(value).unwrap_or_default();
                    let text = match kind {
                        "mac-address" => bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(":"),
                        _ => String::from_utf8_lossy(&bytes).into(),
                    };
                    heard.push((port.clone(), id(&text)));
                }
            }
        }
        heard
    }

    fn spell(&self, step: &Step, config: &Config) -> Vec<String> {
        let (interface, settings) = match step {
            Step::Create(vlans) => {
                return vlans.iter().flat_map(|vlan| block(format!("interface vlan {vlan}"), [])).collect();
            }
            Step::Enable(interface, enabled) => (interface, vec![toggle(!enabled, "shutdown")]),
            Step::Carry(interface, vlans) => {
                let had = config.link(interface);
                let mut settings = Vec::from_iter((had.mode != Mode::Trunk).then(|| "switchport mode trunk".into()));
                settings.extend(remove(&(&had.vlans.tagged - &vlans.tagged)));
                settings.push(
                    vlans
                        .native
                        .map_or("no switchport access vlan".into(), |vlan| format!("switchport access vlan {vlan}")),
                );
                settings.extend(add(&(&vlans.tagged - &had.vlans.tagged)));
                (interface, settings)
            }
            Step::Mtu(interface, mtu) => (interface, vec![format!("mtu {}", mtu.saturating_add(OVERHEAD))]),
            Step::Bond { bond, paired, fallback } => {
                let mut settings = vec![toggle(*fallback, "lacp fallback enable")];
                if *paired != config.link(bond).paired {
                    settings.push(toggle(*paired, &format!("vlt-port-channel {}", bond.number())));
                }
                (bond, settings)
            }
            Step::Join { port, bond, boots } => {
                let mut settings = vec!["no switchport".into(), format!("channel-group {} mode active", bond.number())];
                settings.extend(boots.then(|| format!("lacp port-priority {FIRST}")));
                (port, settings)
            }
            Step::Leave { port, .. } => (port, vec!["no lacp port-priority".into(), "no channel-group".into()]),
            Step::Dissolve(_) | Step::Unpark(_) => return Vec::new(),
            Step::Trunk { uplink, add: more, remove: fewer } => (uplink, [add(more), remove(fewer)].concat()),
        };
        block(format!("interface {}", spaced(interface)), settings)
    }
}
