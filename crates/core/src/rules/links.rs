//! Links that no switch of ours controls. Through one, a tenant could reach whatever is at its other end.

use crate::calendar::is_set;
use crate::model::{Node, Role};
use crate::refusal::{Result, refuse};
use crate::{Actor, Mac, NodeId, Txn};
use serde_json::Value;

/// How a link that a BMC told of is named, before its MAC address.
const SEEN: &str = "the NIC ";

/// Those that the inventory tells of.
fn declared(node: &Node) -> Vec<String> {
    let named = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
    let stated = node.properties.get("uncontrolled_links").filter(|value| is_set(value)).map(named);
    let infiniband = node.properties.get("infiniband").is_some_and(is_set)
        || node.nics.iter().any(|nic| nic.port.is_none() && nic.name.as_str().starts_with("ib"));
    stated.into_iter().chain(infiniband.then(|| "InfiniBand".into())).collect()
}

/// What was accepted stays so for as long as it is the same link.
fn note(node: &mut Node, is_of_kind: impl Fn(&str) -> bool, links: Vec<String>) {
    node.links.retain(|link, _| !is_of_kind(link) || links.contains(link));
    links.into_iter().for_each(|link| _ = node.links.entry(link).or_insert(false));
}

pub(super) fn note_declared_links(node: &mut Node) {
    let links = declared(node);
    note(node, |link| !link.starts_with(SEEN), links);
    let cabled: Vec<_> = node.cabled().filter_map(|(nic, _)| Some(format!("{SEEN}{}", nic.mac.as_ref()?))).collect();
    node.links.retain(|link, _| !cabled.contains(link));
}

impl Txn<'_> {
    /// From the BMC of a node that is on, since one that is off has no link up.
    pub fn links_seen(&mut self, id: NodeId, up: &[String]) {
        if self.note_links(id, up) {
            self.nodes_changed(&[id].into());
        }
    }

    /// Whether they are other than was known.
    pub(super) fn note_links(&mut self, id: NodeId, up: &[String]) -> bool {
        let Some(mut node) = self.nodes.get(id).map(|node| Node::clone(node)) else { return false };
        let is_ours = |mac: &Mac| node.cabled().any(|(nic, _)| nic.mac.as_ref() == Some(mac));
        // Without all of their addresses, any of these could be a cable that we know.
        if node.cabled().any(|(nic, _)| nic.mac.is_none()) {
            return false;
        }
        let foreign = up.iter().take(64).filter_map(|mac| Mac::parse(mac).ok()).filter(|mac| !is_ours(mac));
        let links = foreign.map(|mac| format!("{SEEN}{mac}")).collect();
        // Its holder can take a link down for the time of a check.
        let may_forget = self.machines[id].holder().is_none();
        note(&mut node, |link| may_forget && link.starts_with(SEEN), links);
        let is_news = node != *self.nodes[id];
        if is_news {
            self.log(None, "node.links", &node.name, super::some_of(node.links.keys()));
            self.put(node);
        }
        is_news
    }

    /// For its owner's admins, and for a node of the pool the operators. A link that is found later needs it again.
    pub fn accept_links(&mut self, actor: &Actor, node: &str, accepted: bool) -> Result<NodeId> {
        let node = self.nodes.find(node)?;
        match node.owner {
            Some(owner) => actor.require(owner, Role::Admin)?,
            None => actor.require_operator()?,
        }
        if node.links.is_empty() {
            refuse!(Conflict, "{} has no link that Rackshare does not control, as far as is known", node.name);
        }
        let action = if accepted { "node.accept-links" } else { "node.refuse-links" };
        self.log(node.owner, action, &node.name, super::some_of(node.links.keys()));
        self.edit(node.id, |node: &mut Node| node.links.values_mut().for_each(|link| *link = accepted));
        self.nodes_changed(&[node.id].into());
        Ok(node.id)
    }
}
