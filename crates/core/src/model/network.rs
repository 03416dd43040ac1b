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
    /// Its VLAN was in production before, and is in no switch's range.
    #[serde(default)]
    pub existing: bool,
    pub mtu: Option<u16>,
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
