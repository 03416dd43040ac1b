//! Arista EOS.

use super::stanzas::{FIRST, add_and_remove, block, carry_like_cisco, each_list, parse_like_cisco, toggle};
use super::{Manner, Speech};
use crate::Result;
use crate::config::{Config, Mode, Step};
use crate::neighbours::{Heard, lldp_table};
use crate::session::Terminal;
use rackshare_core::Vlan;
use rackshare_core::model::Dialect;

/// What every switched port passes. The `mtu` setting is for routing.
const MTU: u16 = 9214;

pub(super) struct Eos;

impl Speech for Eos {
    fn dialect(&self) -> Dialect {
        Dialect::Eos
    }

    fn manner(&self) -> Manner {
        Manner {
            terminal: Terminal::Prompted {
                setup: &["terminal length 0", "terminal width 511", "enable"],
                comment: '!',
            },
            read: &["show running-config"],
            save: Some("write memory"),
            lldp: "show lldp neighbors",
            macs: "show mac address-table dynamic",
        }
    }

    fn parse(&self, replies: &[&str]) -> Result<Config> {
        parse_like_cisco(Dialect::Eos, replies[0], |stanza, link| {
            link.mtu = Some(MTU);
            link.paired = stanza.number("mlag").is_some();
            link.fallback = stanza.has("port-channel lacp fallback static") || stanza.has("port-channel lacp fallback");
            // A group adds VLANs that the port's own list does not show.
            if link.mode == Mode::Trunk && stanza.value("switchport trunk group").is_some() {
                link.oddity = Some("in a trunk group");
            }
        })
    }

    fn lldp(&self, reply: &str) -> Heard {
        lldp_table(Dialect::Eos, reply, Some(1))
    }

    fn spell(&self, step: &Step, config: &Config) -> Vec<String> {
        let (interface, settings) = match step {
            Step::Create(vlans) => {
                return each_list("vlan", vlans).into_iter().flat_map(|vlans| block(vlans, [])).collect();
            }
            Step::Enable(interface, enabled) => (interface, vec![toggle(!enabled, "shutdown")]),
            Step::Carry(interface, vlans) => {
                let mut settings = carry_like_cisco(&config.link(interface), vlans);
                if vlans.native.is_none() && vlans.tagged.contains(&Vlan(1)) {
                    settings.push("switchport trunk native vlan tag".into());
                }
                (interface, settings)
            }
            Step::Bond { bond, paired, fallback } => {
                // A bond that is paired already keeps its MLAG id, which need not be its number.
                let had = config.link(bond);
                let pairing = if *paired { format!("mlag {}", bond.number()) } else { "no mlag".into() };
                let mut settings = Vec::from_iter((*paired != had.paired).then_some(pairing));
                settings.extend(match fallback {
                    // By default it waits 90 s, by when the firmware has given up on DHCP.
                    true => {
                        vec!["port-channel lacp fallback static".into(), "port-channel lacp fallback timeout 5".into()]
                    }
                    false => Vec::from_iter(had.fallback.then(|| "no port-channel lacp fallback".into())),
                });
                (bond, settings)
            }
            Step::Join { port, bond, boots } => {
                let priority =
                    if *boots { format!("lacp port-priority {FIRST}") } else { "no lacp port-priority".into() };
                (port, vec![format!("channel-group {} mode active", bond.number()), priority])
            }
            Step::Leave { port, .. } => (port, vec!["no lacp port-priority".into(), "no channel-group".into()]),
            Step::Mtu(..) | Step::Dissolve(_) | Step::Unpark(_) => return Vec::new(),
            Step::Trunk { uplink, add, remove } => (uplink, add_and_remove(add, remove)),
        };
        block(format!("interface {interface}"), settings)
    }

    fn sets_mtu(&self) -> bool {
        false
    }
}
