//! What the controller needs of a cluster. A connector keeps no state: a node's mark is stored in the cluster itself.

mod kubernetes;
mod nova;
mod packing;
mod script;
mod slurm;

use anyhow::Result;
use async_trait::async_trait;
use jiff::Timestamp;
use serde::Deserialize;
use std::collections::BTreeMap;

/// The reasons that clusters show their administrators, and that the marks are read from.
const LEAVING: &str = "rackshare: leaving";
const AWAY: &str = "rackshare: away";

/// What the controller has done to a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mark {
    /// It takes no new work.
    Leaving,
    /// It has left, and the cluster remembers it.
    Away,
}

impl Mark {
    fn of(reason: &str) -> Option<Self> {
        [(LEAVING, Self::Leaving), (AWAY, Self::Away)].into_iter().find(|(text, _)| reason == *text).map(|it| it.1)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Member {
    /// How many jobs, pods or servers it runs, or any other measure that is 0 only when it runs none.
    pub work: u32,
    pub mark: Option<Mark>,
    /// It gets none of the waiting work: it is broken, or somebody else has taken it out of service.
    #[serde(default)]
    pub down: bool,
    /// Some of its work cannot move, so draining it means waiting for that to end.
    #[serde(default)]
    pub pinned: bool,
    /// It is in another part of the cluster, which another table may look after. Its mark and its work are that one's.
    #[serde(skip)]
    pub outside: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Survey {
    /// How many nodes the running work needs.
    pub used: u32,
    /// How many more the waiting work needs.
    pub waiting: u32,
    /// By the cluster's names for them.
    pub nodes: BTreeMap<String, Member>,
}

impl Survey {
    /// A cluster may add a domain to the site's name for a node, or write it in lower case.
    pub(crate) fn find(&self, node: &str) -> Option<(&String, &Member)> {
        [node.to_owned(), node.to_lowercase()].into_iter().find_map(|name| {
            let stem = format!("{name}.");
            let qualified = self.nodes.range(stem.clone()..).next().filter(|(name, _)| name.starts_with(&stem));
            self.nodes.get_key_value(&name).or(qualified)
        })
    }
}

/// Every change is safe to repeat. An error from `survey` means that the demand is unknown.
#[async_trait]
pub trait Connector: Send + Sync {
    async fn survey(&self) -> Result<Survey>;

    /// Takes a node's mark away, so that it gets work.
    async fn admit(&self, node: &str) -> Result<()>;

    /// Marks it as leaving, and moves what can move. It is repeated until the node has no work.
    async fn drain(&self, node: &str) -> Result<()>;

    /// Stops the work of a node that is leaving, as gently as the cluster can at once.
    async fn preempt(&self, node: &str) -> Result<()>;

    /// Marks it as away.
    async fn park(&self, node: &str) -> Result<()>;

    /// For a node whose system is shut down. A cluster that it will register with again can forget it.
    async fn remove(&self, node: &str) -> Result<()> {
        self.park(node).await
    }

    /// Keeps work off these nodes, and no others, from these times on. Other tables' reservations stay.
    async fn reserve(&self, _cluster: &str, _from: &BTreeMap<String, Timestamp>) -> Result<()> {
        Ok(())
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Settings {
    Slurm(slurm::Slurm),
    Kubernetes(kubernetes::Kubernetes),
    Nova(nova::Settings),
    Script(script::Script),
}

impl Settings {
    pub fn open(self) -> Result<Box<dyn Connector>> {
        Ok(match self {
            Self::Slurm(slurm) => Box::new(slurm),
            Self::Kubernetes(kubernetes) => Box::new(kubernetes),
            Self::Nova(settings) => Box::new(nova::Nova::new(settings)?),
            Self::Script(script) => Box::new(script),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_is_found_with_a_domain_or_in_lower_case() {
        let nodes = ["n1-b", "n1.example.org", "n10", "gpu2"].map(|name| (name.to_owned(), Member::default()));
        let survey = Survey { nodes: nodes.into(), ..Survey::default() };
        let found = ["n1", "n10", "GPU2", "n"].map(|node| survey.find(node).map(|(name, _)| name.as_str()));
        assert_eq!(found, [Some("n1.example.org"), Some("n10"), Some("gpu2"), None]);
    }
}
