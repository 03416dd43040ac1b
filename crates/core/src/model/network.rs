use crate::{Name, NetworkId, Owned, ProjectId, Vlan};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

words! {
    NetworkKind {
        /// A project's own, never shared, where its nodes reach the provisioner.
        Boot = "boot",
        Project = "project",
        /// Made by an operator, and open to all.
        Provider = "provider",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Network {
    pub id: NetworkId,
    pub name: Name,
    pub project: ProjectId,
    pub kind: NetworkKind,
    /// A boot network has one only while it has nodes.
    pub vlan: Option<Vlan>,
    pub shared_with: BTreeSet<ProjectId>,
    /// The lease whose VLAN it is, and that it ends with.
    pub lease: Option<crate::LeaseId>,
}
record!(Network, NetworkId, "network", |network| Some(&network.name));

impl Owned for Network {
    fn project(&self) -> ProjectId {
        self.project
    }

    fn lent_to(&self, project: ProjectId) -> bool {
        self.kind == NetworkKind::Provider || self.shared_with.contains(&project)
    }
}

/// A switch port's whole state. The default is a shut port that carries nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortState {
    pub enabled: bool,
    pub native: Option<Vlan>,
    pub tagged: BTreeSet<Vlan>,
}

impl PortState {
    pub fn vlans(&self) -> impl Iterator<Item = Vlan> {
        self.native.into_iter().chain(self.tagged.iter().copied()).filter(|_| self.enabled)
    }
}

impl std::fmt::Display for PortState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if !self.enabled {
            return f.write_str("nothing (shut)");
        }
        match self.native {
            Some(vlan) => write!(f, "native VLAN {vlan}")?,
            None => f.write_str("no native VLAN")?,
        }
        match self.tagged.len() {
            0 => Ok(()),
            1..=20 => {
                write!(f, " and tagged {}", self.tagged.iter().map(Vlan::to_string).collect::<Vec<_>>().join(","))
            }
            many => write!(f, " and {many} tagged VLANs"),
        }
    }
}
