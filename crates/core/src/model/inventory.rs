use super::BmcAddress;
use crate::refusal::{Result, refuse};
use crate::{Mac, Name, NodeId, PortName, ProjectId, Sealed, SwitchId, VlanPool};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::PathBuf;
use url::Url;

pub type Properties = BTreeMap<String, serde_json::Value>;

words! {
    #[derive(Default)]
    BootMode { Bios = "bios", #[default] Uefi = "uefi" }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Switch {
    pub id: SwitchId,
    pub name: Name,
    pub url: String,
    /// The only VLANs that we put on its ports.
    pub vlans: VlanPool,
}
record!(Switch, SwitchId, "switch", |switch| Some(&switch.name));

impl Switch {
    pub fn is_simulated(&self) -> bool {
        matches!(SwitchAddress::parse(&self.url), Ok(SwitchAddress::Sim))
    }
}

/// What an operator says of a server. What it is doing is its [`super::Machine`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    pub id: NodeId,
    pub name: Name,
    pub owner: Option<ProjectId>,
    pub bmc: Option<String>,
    pub bmc_user: Option<String>,
    pub bmc_password: Option<Sealed>,
    pub boot_mode: BootMode,
    /// The first that is cabled boots the node.
    pub nics: Vec<Nic>,
    pub properties: Properties,
}
record!(Node, NodeId, "node", |node| Some(&node.name));

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Nic {
    pub name: Name,
    pub mac: Option<Mac>,
    pub port: Option<Port>,
}

/// The switch is named, since a node can be imported before its switch is added.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Port {
    pub switch: Name,
    pub name: PortName,
}

impl std::fmt::Display for Port {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "port {} of {}", self.name, self.switch)
    }
}

impl Node {
    pub fn cabled(&self) -> impl Iterator<Item = (&Nic, &Port)> {
        self.nics.iter().filter_map(|nic| Some((nic, nic.port.as_ref()?)))
    }

    pub fn ports(&self) -> impl Iterator<Item = &Port> {
        self.cabled().map(|(_, port)| port)
    }

    pub fn bmc_address(&self) -> Option<BmcAddress> {
        BmcAddress::parse(self.bmc.as_ref()?).ok()
    }

    pub(crate) fn bmc_endpoint(&self) -> Option<(String, u16)> {
        match self.bmc_address()? {
            BmcAddress::Ipmi { host, port, .. } => Some((host.to_lowercase(), port)),
            _ => None,
        }
    }

    pub fn is_simulated(&self) -> bool {
        self.bmc_address() == Some(BmcAddress::Sim)
    }
}

/// The messages never repeat the text, which may hold a password.
pub(super) fn device_url(text: &str, example: &str) -> Result<Url> {
    let url = match Url::parse(text) {
        Ok(url) if text.len() <= 500 && text.contains("://") && !text.contains(char::is_control) => url,
        _ => refuse!(Invalid, "the address is not a URL; write it like {example}"),
    };
    if !url.username().is_empty() || url.password().is_some() {
        refuse!(Invalid, "the address holds a user or password, which listings would show; give those apart");
    }
    Ok(url)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SwitchAddress {
    Sim,
    /// Without a socket, the machine's own Open vSwitch.
    Ovs {
        bridge: PortName,
        socket: Option<PathBuf>,
    },
}

impl SwitchAddress {
    pub fn parse(text: &str) -> Result<Self> {
        let url = device_url(text, "ovs://br0 or sim://")?;
        match url.scheme() {
            "sim" => Ok(Self::Sim),
            "ovs" => {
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
            other => refuse!(Invalid, "there is no driver for {other}:// switches; there are ovs:// and sim://"),
        }
    }
}
