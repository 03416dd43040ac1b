//! What the switches have in common whose configuration is headings with indented settings.

use crate::config::{
    Config, Link, Mode, OTHER_MODE, ROUTED, STATIC_BOND, VlanSet, Vlans, all_vlans, parse_vlans, vlan_lists,
};
use crate::{Error, Result};
use rackshare_core::Vlan;
use rackshare_core::model::{Dialect, Interface};

/// The LACP port priority of the link that boots. The lowest wins.
pub(super) const FIRST: u16 = 1;
const USUAL_PRIORITY: u16 = 32768;

pub(super) struct Stanza<'a> {
    pub heading: &'a str,
    pub lines: Vec<&'a str>,
}

pub(super) fn stanzas(text: &str) -> Vec<Stanza<'_>> {
    let mut stanzas: Vec<Stanza> = Vec::new();
    let mut lines = text.lines();
    while let Some(line) = lines.next() {
        if line.starts_with(' ') {
            stanzas.last_mut().into_iter().for_each(|stanza| stanza.lines.push(line.trim()));
        } else if matches!(line.trim_end(), "banner login" | "banner motd") {
            // EOS prints a banner as it is, whatever it looks like.
            lines.find(|line| line.trim_end() == "EOF");
        } else if !line.is_empty() && !line.starts_with('!') {
            stanzas.push(Stanza { heading: line.trim_end(), lines: Vec::new() });
        }
    }
    stanzas
}

impl<'a> Stanza<'a> {
    pub(super) fn interface(&self, dialect: Dialect) -> Option<Interface> {
        dialect.recognise(self.heading.strip_prefix("interface ")?)
    }

    /// The VLANs that it defines, as `vlan 5-7`, `interface Vlan 5` or `interface vlan5`.
    pub(super) fn vlans(&self, prefix: &str) -> VlanSet {
        self.heading.strip_prefix(prefix).and_then(|list| parse_vlans(list.trim())).unwrap_or_default()
    }

    pub(super) fn has(&self, setting: &str) -> bool {
        self.lines.contains(&setting)
    }

    pub(super) fn values(&self, setting: &'a str) -> impl Iterator<Item = &'a str> {
        self.lines.iter().filter_map(move |line| line.strip_prefix(setting)?.strip_prefix(' '))
    }

    pub(super) fn value(&self, setting: &'a str) -> Option<&'a str> {
        self.values(setting).next()
    }

    pub(super) fn number(&self, setting: &'a str) -> Option<u16> {
        self.values(setting).find_map(|value| value.parse().ok())
    }

    /// A long list goes on in lines with `add`.
    pub(super) fn allowed(&self) -> Result<Option<VlanSet>> {
        let mut allowed = None;
        for value in self.values("switchport trunk allowed vlan") {
            let (verb, list) = value.split_once(' ').unwrap_or(("add", value));
            let list = parse_vlans(list).ok_or(Error::Garbled("a list of VLANs"))?;
            allowed = Some(match verb {
                "add" => &allowed.unwrap_or_default() | &list,
                _ => &allowed.unwrap_or_else(all_vlans) - &list,
            });
        }
        Ok(allowed)
    }

    /// All but the VLANs. `group` starts a member's line, and `overhead` is what the switch counts besides the packet.
    pub(super) fn link(&self, dialect: Dialect, group: &'a str, overhead: u16, usual_mtu: u16) -> Link {
        let membership = self.values(group).find_map(|value| {
            let mut words = value.split(' ');
            Some((words.next()?.parse().ok()?, words.any(|word| matches!(word, "active" | "passive"))))
        });
        let is_routed = self.value("ip address").or(self.value("ipv6 address")).is_some();
        Link {
            enabled: !self.has("shutdown"),
            mtu: Some(self.number("mtu").unwrap_or(usual_mtu).saturating_sub(overhead)),
            bond: membership.map(|(id, _)| dialect.bond(id)),
            preferred: self.number("lacp port-priority").is_some_and(|priority| priority < USUAL_PRIORITY),
            oddity: is_routed.then_some(ROUTED).or(membership.filter(|(_, lacp)| !lacp).map(|_| STATIC_BOND)),
            ..Link::default()
        }
    }
}

/// As NX-OS and EOS have it: VLAN 1 unless told otherwise, and a trunk has all VLANs.
pub(super) fn parse_like_cisco(dialect: Dialect, text: &str, finish: impl Fn(&Stanza, &mut Link)) -> Result<Config> {
    let mut config = Config::default();
    for stanza in stanzas(text) {
        config.vlans.extend(stanza.vlans("vlan "));
        let Some(interface) = stanza.interface(dialect) else { continue };
        let mut link = stanza.link(dialect, "channel-group", 0, 1500);
        let vlan = |setting| Some(Vlan(stanza.number(setting).unwrap_or(1)));
        match stanza.value("switchport mode") {
            _ if stanza.has("no switchport") => {}
            Some("trunk") => {
                link.untagged =
                    vlan("switchport trunk native vlan").filter(|_| !stanza.has("switchport trunk native vlan tag"));
                (link.mode, link.vlans) =
                    (Mode::Trunk, Vlans::allowed(stanza.allowed()?.unwrap_or_else(all_vlans), link.untagged));
            }
            mode => {
                (link.mode, link.vlans) = (Mode::Access, Vlans::access(vlan("switchport access vlan")));
                link.oddity = link.oddity.or(mode.filter(|mode| *mode != "access").map(|_| OTHER_MODE));
            }
        }
        finish(&stanza, &mut link);
        config.links.insert(interface, link);
    }
    Ok(config)
}

/// The list comes before the mode, since a new trunk has all VLANs.
pub(super) fn carry_like_cisco(had: &Link, vlans: &Vlans) -> Vec<String> {
    let mut lists = vlan_lists(&vlans.all()).into_iter();
    let mut settings = vec![format!("switchport trunk allowed vlan {}", lists.next().unwrap_or("none".into()))];
    settings.extend(lists.map(|list| format!("switchport trunk allowed vlan add {list}")));
    settings.push(match vlans.native {
        Some(native) => format!("switchport trunk native vlan {native}"),
        None => "no switchport trunk native vlan".into(),
    });
    if had.mode == Mode::Off {
        settings.insert(0, "switchport".into());
    }
    settings.extend((had.mode != Mode::Trunk).then(|| "switchport mode trunk".into()));
    settings
}

pub(super) fn each_list(command: &str, vlans: &VlanSet) -> Vec<String> {
    vlan_lists(vlans).iter().map(|list| format!("{command} {list}")).collect()
}

pub(super) fn add_and_remove(add: &VlanSet, remove: &VlanSet) -> Vec<String> {
    [each_list("switchport trunk allowed vlan add", add), each_list("switchport trunk allowed vlan remove", remove)]
        .concat()
}

pub(super) fn toggle(on: bool, setting: &str) -> String {
    if on { setting.into() } else { format!("no {setting}") }
}

/// Each block enters and leaves configuration, so that settings cannot fall to the previous heading when their own is
/// rejected.
pub(super) fn block(heading: String, settings: impl IntoIterator<Item = String>) -> Vec<String> {
    ["configure terminal".into(), heading].into_iter().chain(settings).chain(["end".into()]).collect()
}

pub(super) fn spaced(interface: &Interface) -> String {
    format!("{} {}", interface.word(), interface.number())
}
