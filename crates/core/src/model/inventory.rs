use super::BmcAddress;
use crate::refusal::{Result, refuse};
use crate::{Mac, Name, NodeId, PortName, ProjectId, Sealed};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;
use url::Url;

pub type Properties = BTreeMap<String, serde_json::Value>;

words! {
    #[derive(Default)]
    BootMode { Bios = "bios", #[default] Uefi = "uefi" }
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
    /// How it was adopted, and how it runs while no lease has it.
    pub home: Option<Arc<Home>>,
    /// Live links that none of our switches controls, and whether its owner accepts each.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub links: BTreeMap<String, bool>,
    /// What the boot stage found in it, and expects to find again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub found: Option<Arc<rackshare_facts::Hardware>>,
    /// How long its cleaning was measured to take.
    #[serde(default)]
    pub cleaning_s: u32,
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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Home {
    pub ports: Vec<(Port, super::PortState)>,
    pub bios: super::BiosSettings,
    pub boot_device: super::BootDevice,
    pub power: super::PowerState,
}

impl Home {
    pub fn vlans(&self) -> impl Iterator<Item = crate::Vlan> {
        self.ports.iter().flat_map(|(_, port)| port.vlans())
    }

    pub fn describe(&self) -> Vec<String> {
        let bmc = format!("power {}, boot device {}, {} BIOS settings", self.power, self.boot_device, self.bios.len());
        std::iter::once(bmc).chain(self.ports.iter().map(|(port, state)| format!("{port}: {state}"))).collect()
    }
}

impl Node {
    /// Whether a project may lease it, at some time.
    pub fn is_open_to(&self, project: ProjectId) -> bool {
        self.owner.map_or_else(|| self.links.values().all(|accepted| *accepted), |owner| owner == project)
    }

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
        self.bmc_address()?.endpoint()
    }

    pub fn redfish_address(&self) -> Option<super::RedfishAddress> {
        if let BmcAddress::Redfish(address) = self.bmc_address()? { Some(address) } else { None }
    }

    /// By the scheme alone, since a booking asks it of every node on offer.
    pub fn is_simulated(&self) -> bool {
        let address = self.bmc.as_deref().and_then(|address| address.split_once(':'));
        address.is_some_and(|(scheme, _)| scheme.trim().eq_ignore_ascii_case("sim"))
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
