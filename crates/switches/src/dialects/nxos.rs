//! Cisco NX-OS.

use super::stanzas::{add_and_remove, block, carry_like_cisco, each_list, parse_like_cisco, toggle};
use super::{Manner, Speech};
use crate::Result;
use crate::config::{Config, Step};
use crate::neighbours::{Heard, lldp_details};
use crate::session::Terminal;
use rackshare_core::model::Dialect;

pub(super) struct Nxos;

impl Speech for Nxos {
    fn dialect(&self) -> Dialect {
        Dialect::Nxos
    }

    fn manner(&self) -> Manner {
        Manner {
            terminal: Terminal::Prompted { setup: &["terminal length 0", "terminal width 511"], comment: '!' },
            // Without `all`, whether a port is shut or switches depends on the model's defaults.
            read: &["show running-config vlan", "show running-config interface all"],
            save: Some("copy running-config startup-config"),
            lldp: "show lldp neighbors detail",
            macs: "show mac address-table dynamic",
        }
    }

    fn parse(&self, replies: &[&str]) -> Result<Config> {
        parse_like_cisco(Dialect::Nxos, &replies.concat(), |stanza, link| {
            link.paired = stanza.number("vpc").is_some();
            link.fallback = stanza.has("no lacp suspend-individual") && link.bond.is_none();
        })
    }

    fn lldp(&self, reply: &str) -> Heard {
        lldp_details(Dialect::Nxos, reply, "Local Port id:", ["Chassis id:", "Port id:"], false)
    }

    fn spell(&self, step: &Step, config: &Config) -> Vec<String> {
        let (interface, settings) = match step {
            Step::Create(vlans) => {
                return each_list("vlan", vlans).into_iter().flat_map(|vlans| block(vlans, [])).collect();
            }
            Step::Enable(interface, enabled) => (interface, vec![toggle(!enabled, "shutdown")]),
            Step::Carry(interface, vlans) => (interface, carry_like_cisco(&config.link(interface), vlans)),
            Step::Mtu(interface, mtu) => (interface, vec![format!("mtu {mtu}")]),
            Step::Bond { bond, paired, fallback } => {
                // Falling back can be changed only while the bond is shut.
                let mut settings =
                    vec!["shutdown".into(), "switchport".into(), toggle(!fallback, "lacp suspend-individual")];
                if *paired != config.link(bond).paired {
                    settings.push(toggle(*paired, &format!("vpc {}", bond.number())));
                }
                (bond, settings)
            }
            // With `force`, the member takes the bond's settings, which it also uses while it falls back.
            Step::Join { port, bond, .. } => (port, vec![format!("channel-group {} force mode active", bond.number())]),
            Step::Leave { port, .. } => (port, vec!["no channel-group".into()]),
            Step::Dissolve(_) | Step::Unpark(_) => return Vec::new(),
            Step::Trunk { uplink, add, remove } => (uplink, add_and_remove(add, remove)),
        };
        block(format!("interface {interface}"), settings)
    }

    fn confirms_save(&self) -> Option<&'static str> {
        Some("Copy complete")
    }
}
