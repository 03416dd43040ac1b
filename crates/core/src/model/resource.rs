use crate::{LeaseId, Name, NodeId, ResourceId};
use serde::{Deserialize, Serialize};

/// The kind whose resources are public IPv4 addresses. It needs no hooks.
pub const ADDRESS: &str = "address";

words! {
    ResourceStep {
        Free = "free",
        /// Its kind's start hook has not succeeded yet.
        Starting = "starting",
        Held = "held",
        /// Its kind's end hook has not succeeded yet, so nobody else gets it.
        Ending = "ending",
    }
}

/// Something leasable that is not a node or a VLAN.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resource {
    pub id: ResourceId,
    pub kind: Name,
    pub name: Name,
    pub step: ResourceStep,
    /// Rises with each step. A report about an older one is dropped.
    pub generation: u64,
    /// Its holder, or the lease that it is being taken back from.
    pub lease: Option<LeaseId>,
    /// Why the hook failed. It is tried again.
    pub failure: Option<String>,
    pub mapping: Option<Mapping>,
}
record!(Resource, ResourceId, "resource", |resource| Some(&resource.name));

/// Where a public address leads.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mapping {
    /// None while its node is being replaced.
    pub node: Option<NodeId>,
    pub ports: OpenPorts,
}

/// Inclusive ranges.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OpenPorts {
    pub tcp: Vec<(u16, u16)>,
    pub udp: Vec<(u16, u16)>,
}

impl OpenPorts {
    /// As they are typed: `22/tcp`, `6000-6010/udp`.
    pub fn words(&self) -> Vec<String> {
        let word = |protocol, &(first, last): &(u16, u16)| match first == last {
            true => format!("{first}/{protocol}"),
            false => format!("{first}-{last}/{protocol}"),
        };
        self.tcp.iter().map(|range| word("tcp", range)).chain(self.udp.iter().map(|range| word("udp", range))).collect()
    }
}

impl Resource {
    pub fn is_address(&self) -> bool {
        self.kind.as_str() == ADDRESS
    }

    pub(crate) fn is_bookable(&self) -> bool {
        self.step != ResourceStep::Ending || self.failure.is_none()
    }
}
