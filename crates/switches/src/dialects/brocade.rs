//! Brocade and Extreme: Network OS on VDX, and SLX-OS. Our trunks are of the kind that has no VLAN unless given one.

use super::stanzas::{add_and_remove, block, spaced, stanzas, toggle};
use super::{Manner, Speech};
use crate::Result;
use crate::config::{Config, Mode, OTHER_MODE, Step, Vlans};
use crate::neighbours::{Heard, lldp_table};
use crate::session::Terminal;
use rackshare_core::Vlan;
use rackshare_core::model::Dialect;

/// So that 1500 is the least that SLX-OS takes.
const OVERHEAD: u16 = 48;

pub(super) struct Brocade;

impl Speech for Brocade {
    fn dialect(&self) -> Dialect {
        Dialect::Brocade
    }

    fn manner(&self) -> Manner {
        Manner {
            terminal: Terminal::Prompted { setup: &["terminal length 0"], comment: '!' },
            read: &["show running-config"],
            // It asks whether to go on.
            save: Some("copy running-config startup-config\ny"),
            lldp: "show lldp neighbors",
            macs: "show mac-address-table",
        }
    }

    fn parse(&self, replies: &[&str]) -> Result<Config> {
        let mut config = Config::default();
        for stanza in stanzas(replies[0]) {
            config.vlans.extend(&stanza.vlans("vlan ") | &stanza.vlans("interface Vlan"));
            let Some(interface) = stanza.interface(Dialect::Brocade) else { continue };
            let mut link = stanza.link(Dialect::Brocade, "channel-group", OVERHEAD, 1548);
            let mut tagged = stanza.allowed()?.unwrap_or_default();
            let vlan = |setting| stanza.number(setting).map(Vlan);
            match stanza.value("switchport mode") {
                _ if !stanza.has("switchport") => {}
                Some("trunk-no-default-native") => {
                    let native = vlan("switchport trunk native-vlan-untagged");
                    (link.mode, link.vlans) = (Mode::Trunk, Vlans { native, tagged });
                }
                Some("trunk") => {
                    let native = vlan("switchport trunk native-vlan").unwrap_or(Vlan(1));
                    tagged.insert(native);
                    let native = Some(native).filter(|_| !stanza.has("switchport trunk tag native-vlan"));
                    (link.mode, link.vlans) = (Mode::OtherTrunk, Vlans::allowed(tagged, native));
                }
                mode => {
                    (link.mode, link.vlans) =
                        (Mode::Access, Vlans::access(vlan("switchport access vlan").or(Some(Vlan(1)))));
                    link.oddity = link.oddity.or(mode.filter(|mode| *mode != "access").map(|_| OTHER_MODE));
                }
            }
            link.fallback = stanza.has("lacp default-up");
            link.paired = stanza.value("cluster-client").is_some();
            config.links.insert(interface, link);
        }
        Ok(config)
    }

    fn lldp(&self, reply: &str) -> Heard {
        lldp_table(Dialect::Brocade, reply, None)
    }

    fn spell(&self, step: &Step, config: &Config) -> Vec<String> {
        let (interface, settings) = match step {
            Step::Create(vlans) => {
                let is_slx = config.links.keys().any(|port| port.word() == "Ethernet");
                let heading = if is_slx { "vlan" } else { "interface Vlan" };
                return vlans.iter().flat_map(|vlan| block(format!("{heading} {vlan}"), [])).collect();
            }
            Step::Enable(interface, enabled) => (interface, vec![toggle(!enabled, "shutdown")]),
            Step::Carry(interface, vlans) => {
                let link = config.link(interface);
                let (had, mut settings) = match link.mode {
                    Mode::Trunk => (link.vlans, Vec::new()),
                    _ => {
                        let anew = ["no switchport", "switchport", "switchport mode trunk-no-default-native"];
                        (Vlans::default(), anew.map(String::from).into())
                    }
                };
                let native = |vlan: Vlan| format!("switchport trunk native-vlan-untagged {vlan}");
                let moves = |_: &Vlan| had.native != vlans.native;
                settings.extend(add_and_remove(&Default::default(), &(&had.tagged - &vlans.tagged)));
                settings.extend(had.native.filter(moves).map(|_| "no switchport trunk native-vlan-untagged".into()));
                settings.extend(vlans.native.filter(moves).map(native));
                settings.extend(add_and_remove(&(&vlans.tagged - &had.tagged), &Default::default()));
                (interface, settings)
            }
            Step::Mtu(interface, mtu) => (interface, vec![format!("mtu {}", mtu.saturating_add(OVERHEAD))]),
            Step::Bond { bond, .. } => (bond, Vec::new()),
            Step::Join { port, bond, boots } => {
                let member = format!("channel-group {} mode active type standard", bond.number());
                (port, vec!["no switchport".into(), member, toggle(*boots, "lacp default-up")])
            }
            Step::Leave { port, .. } => (port, vec!["no lacp default-up".into(), "no channel-group".into()]),
            Step::Dissolve(_) | Step::Unpark(_) => return Vec::new(),
            Step::Trunk { uplink, add, remove } => (uplink, add_and_remove(add, remove)),
        };
        block(format!("interface {}", spaced(interface)), settings)
    }

    fn can_pair(&self, _config: &Config) -> bool {
        false
    }
}
