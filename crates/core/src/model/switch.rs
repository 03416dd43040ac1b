use super::Dialect;
use super::inventory::device_url;
use crate::refusal::{Result, refuse};
use crate::{Mac, Name, PortName, Sealed, SwitchId, Vlan, VlanPool};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::path::PathBuf;
use url::Url;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Switch {
    pub id: SwitchId,
    pub name: Name,
    pub url: String,
    /// The VLANs that we deal out on it.
    pub vlans: VlanPool,
    pub user: Option<Name>,
    pub secret: Option<SwitchSecret>,
    /// The fingerprint of the only SSH host key that we believe.
    pub host_key: Option<String>,
    /// Trunks that must carry those of `vlans` that are in use. Nothing else about them is ever changed.
    #[serde(default)]
    pub uplinks: BTreeSet<PortName>,
    /// Ports that nodes may be cabled to of which only the BMC is known.
    #[serde(default)]
    pub spare_ports: BTreeSet<PortName>,
    /// How many of `vlans` may be in use at once.
    pub most_vlans: Option<u16>,
    /// The first and last port-channel id that bonds may take.
    pub port_channels: Option<(u16, u16)>,
    /// The other switch of its MLAG, vPC or VLT pair.
    pub peer: Option<Name>,
}
record!(Switch, SwitchId, "switch", |switch| Some(&switch.name));

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SwitchSecret {
    Password(Sealed),
    PrivateKey(Sealed),
}

impl Switch {
    pub fn new(id: SwitchId, name: Name, url: String) -> Self {
        Self {
            id,
            name,
            url,
            vlans: VlanPool::default(),
            user: None,
            secret: None,
            host_key: None,
            uplinks: BTreeSet::new(),
            spare_ports: BTreeSet::new(),
            most_vlans: None,
            port_channels: None,
            peer: None,
        }
    }

    pub fn is_simulated(&self) -> bool {
        matches!(SwitchAddress::parse(&self.url), Ok(SwitchAddress::Sim))
    }

    pub fn dialect(&self) -> Option<Dialect> {
        self.url.split_once("://")?.0.trim().parse().ok()
    }

    /// The one spelling that all of a port's names have in common.
    pub fn own_name(&self, port: &PortName) -> Result<PortName> {
        self.dialect().map_or_else(|| Ok(port.clone()), |dialect| Ok(dialect.interface(port)?.name()))
    }

    pub fn port_channel_ids(&self) -> impl Iterator<Item = u16> + use<> {
        self.port_channels.into_iter().flat_map(|(first, last)| first..=last)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SwitchAddress {
    Sim,
    /// Without a socket, the machine's own Open vSwitch.
    Ovs {
        bridge: PortName,
        socket: Option<PathBuf>,
    },
    Ssh {
        dialect: Dialect,
        host: String,
        port: u16,
    },
}

impl SwitchAddress {
    pub fn parse(text: &str) -> Result<Self> {
        let url = device_url(text, "nxos://10.0.0.2, ovs://br0 or sim://")?;
        match (url.scheme(), url.scheme().parse()) {
            ("sim", _) => Ok(Self::Sim),
            ("ovs", _) => Self::ovs(&url),
            (_, Ok(dialect)) => {
                let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_lowercase();
                if host.is_empty() || url.path().len() > 1 || url.query().is_some() {
                    refuse!(Invalid, "give a host and at most a port, like {dialect}://10.0.0.2:22");
                }
                Ok(Self::Ssh { dialect, host, port: url.port().unwrap_or(22) })
            }
            (other, _) => refuse!(
                Invalid,
                "there is no driver for {other}:// switches; there are {}, ovs and sim",
                Dialect::WORDS.join(", ")
            ),
        }
    }

    pub(crate) fn is_same_device(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Sim, _) => false,
            (Self::Ssh { host, port, .. }, Self::Ssh { host: its_host, port: its_port, .. }) => {
                (host, port) == (its_host, its_port)
            }
            _ => self == other,
        }
    }

    fn ovs(url: &Url) -> Result<Self> {
        let mut socket = None;
        for (key, value) in url.query_pairs() {
            if key != "socket" || !value.starts_with('/') {
                refuse!(Invalid, "the only option of ovs:// is ?socket=/path/to/db.sock");
            }
            socket = Some(value.into_owned().into());
        }
        let Some(bridge) = url.host_str().filter(|_| url.path().len() <= 1 && url.port().is_none()) else {
            refuse!(Invalid, "name the bridge, like ovs://br0 or ovs://br0?socket=/path/to/db.sock");
        };
        Ok(Self::Ovs { bridge: PortName::parse(bridge)?, socket })
    }
}

/// A switch port's whole state. The default is a shut port that carries nothing.
///
/// A bond's member has the bond's VLANs. A trunk of all VLANs has each of them but the native one in `tagged`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortState {
    pub enabled: bool,
    pub native: Option<Vlan>,
    pub tagged: BTreeSet<Vlan>,
    /// The largest IP packet, as a server counts it. Where none is wanted, the port's is left as it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mtu: Option<u16>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bond: Option<PortBond>,
    /// Only in a reading: something that the other fields cannot say, like "a routed port". Such a state cannot be
    /// written back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub oddity: Option<String>,
}

/// Membership of an LACP port-channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortBond {
    pub id: u16,
    /// MLAG, vPC or VLT, with the same id on both switches.
    pub across_pair: bool,
    /// The link that forwards alone while the server sends no LACP.
    pub boots: bool,
}

impl PortState {
    pub fn vlans(&self) -> impl Iterator<Item = Vlan> {
        self.native.into_iter().chain(self.tagged.iter().copied()).filter(|_| self.enabled)
    }

    pub fn carries_all(&self) -> bool {
        self.tagged.len() >= 4093
    }

    /// Compares a reading with what is wanted. Some switches have a fixed MTU, or can only let all of a bond's links
    /// boot, so more of either will do.
    pub fn fulfils(&self, wanted: &Self) -> bool {
        let channel = |port: &Self| port.bond.map(|bond| (bond.id, bond.across_pair));
        let boots = |port: &Self| port.bond.is_some_and(|bond| bond.boots);
        (self.enabled, self.native, &self.tagged) == (wanted.enabled, wanted.native, &wanted.tagged)
            && self.mtu >= wanted.mtu
            && channel(self) == channel(wanted)
            && boots(self) >= boots(wanted)
            && self.oddity == wanted.oddity
    }
}

impl std::fmt::Display for PortState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.native {
            Some(vlan) => write!(f, "native VLAN {vlan}")?,
            None if self.enabled || !self.tagged.is_empty() => f.write_str("no native VLAN")?,
            None => f.write_str("nothing")?,
        }
        match self.tagged.len() {
            0 => {}
            1..=20 => {
                write!(f, " and tagged {}", self.tagged.iter().map(Vlan::to_string).collect::<Vec<_>>().join(","))?
            }
            many => write!(f, " and {many} tagged VLANs")?,
        }
        let bond = self.bond.map(|bond| {
            let (pair, boots) =
                (if bond.across_pair { " of a pair" } else { "" }, if bond.boots { ", boots" } else { "" });
            format!("port-channel {}{pair}{boots}", bond.id)
        });
        let mtu = self.mtu.filter(|_| self.enabled).map(|mtu| format!("MTU {mtu}"));
        let notes = [(!self.enabled).then(|| "shut".into()), mtu, bond, self.oddity.clone()];
        let notes: Vec<_> = notes.into_iter().flatten().collect();
        if notes.is_empty() { Ok(()) } else { write!(f, " ({})", notes.join(", ")) }
    }
}

/// What a switch has heard on a port. Whatever is plugged in can make all of it up.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Neighbours {
    /// LLDP chassis and port ids. Those that are MAC addresses are spelled as a [`Mac`] is.
    pub lldp: Vec<String>,
    /// Learned from frames. A bond's member has those of the whole bond.
    pub macs: BTreeSet<Mac>,
}
