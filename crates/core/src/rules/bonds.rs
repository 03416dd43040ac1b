//! Joining a held node's NICs in an LACP bond. The networks are on its first NIC, and the others follow that.

use super::some_of;
use crate::model::{Bond, Node, Role, Switch};
use crate::refusal::{Result, quoted, refuse};
use crate::{Actor, Name, NodeId, State, Txn};
use std::collections::BTreeSet;

const MOST_LINKS: usize = 8;

fn are_a_pair(one: &Switch, other: &Switch) -> bool {
    one.peer.as_ref() == Some(&other.name) || other.peer.as_ref() == Some(&one.name)
}

impl State {
    /// One that no port of these switches or their peers has, or may still have, or has at home.
    fn free_channel(&self, switches: &[&Switch]) -> Option<u16> {
        let near =
            self.switches.iter().filter(|it| switches.iter().any(|ours| ours.id == it.id || are_a_pair(ours, it)));
        let taken = near.flat_map(|switch| self.cabled_to(&switch.name)).flat_map(|node| {
            let homes = self.nodes[node].home.iter().flat_map(|home| &home.ports);
            homes.filter_map(|(_, port)| Some(port.bond?.id)).chain(self.machines[node].wiring.channels.iter().copied())
        });
        let taken: BTreeSet<_> = taken.collect();
        let is_given =
            |id: &u16| switches.iter().all(|switch| switch.port_channels.is_some_and(|(a, b)| (a..=b).contains(id)));
        switches[0].port_channel_ids().find(|id| is_given(id) && !taken.contains(id))
    }

    /// Without names, all the NICs that share the first one's switch or its pair.
    fn plan_bond(&self, node: &Node, names: &[String]) -> Result<Bond> {
        if let Some(unknown) = names.iter().find(|name| node.cabled().all(|(nic, _)| nic.name.as_str() != *name)) {
            let known = some_of(node.cabled().map(|(nic, _)| &nic.name));
            refuse!(NotFound, "{} has no cabled NIC {}; it has {known}", node.name, quoted(unknown));
        }
        let chosen =
            node.cabled().filter(|(nic, _)| names.is_empty() || names.iter().any(|it| it == nic.name.as_str()));
        let mut links: Vec<(&Name, &Switch)> =
            chosen.filter_map(|(nic, port)| Some((&nic.name, &**self.switch_named(&port.switch)?))).collect();
        let (count, first) = (links.len(), links.first().map(|(_, switch)| *switch));
        links.retain(|(_, switch)| first.is_some_and(|first| first.id == switch.id || are_a_pair(first, switch)));
        if !names.is_empty() && links.len() < count {
            refuse!(Conflict, "those NICs of {} are on switches that are not a pair; choose others", node.name);
        }
        if !(2..=MOST_LINKS).contains(&links.len()) {
            refuse!(
                Conflict,
                "a bond needs 2 to {MOST_LINKS} NICs on one switch or a pair, and {} has {}",
                node.name,
                links.len()
            );
        }
        let switches: Vec<_> = links.iter().map(|(_, switch)| *switch).collect();
        let Some(id) = self.free_channel(&switches) else {
            refuse!(
                DoesNotFit,
                "the switches of {} have no port-channel to spare; an operator can give them more",
                node.name
            );
        };
        let across_pair = switches.iter().any(|switch| switch.id != switches[0].id);
        Ok(Bond { nics: links.into_iter().map(|(nic, _)| nic.clone()).collect(), id, across_pair })
    }
}

impl Txn<'_> {
    /// With None, the NICs go back to being apart, and the first keeps the networks.
    pub fn set_bond(&mut self, actor: &Actor, node: &str, nics: Option<&[String]>) -> Result<NodeId> {
        let node = self.nodes.find(node)?;
        self.tenancy(actor, &node, Role::Member)?;
        match (nics, &self.machines[node.id].bond) {
            (Some(_), Some(_)) => refuse!(Conflict, "{0} has a bond; `rackshare node unbond {0}` first", node.name),
            (Some(nics), None) => self.make_bond(&node, nics)?,
            (None, None) => refuse!(Conflict, "{} has no bond", node.name),
            (None, Some(_)) => {
                self.edit_machine(node.id, |machine| machine.bond = None);
                self.rewire(node.id, |_| {});
                self.log_for_holder(node.id, "node.unbond", "");
            }
        }
        Ok(node.id)
    }

    pub(super) fn make_bond(&mut self, node: &Node, nics: &[String]) -> Result<()> {
        let bond = self.plan_bond(node, nics)?;
        let links = self.machines[node.id].attachments.clone();
        if let Some(link) = links.iter().find(|link| bond.nics[1..].contains(&link.nic)) {
            refuse!(Conflict, "{} of {} has networks of its own; detach them first", link.nic, node.name);
        }
        for switch in node.cabled().filter(|(nic, _)| bond.nics.contains(&nic.name)).map(|(_, port)| &port.switch) {
            for link in links.iter().filter(|link| link.nic == bond.nics[0]) {
                self.require_carriable(node, switch, &self.networks[link.network], link.vlan)?;
            }
        }
        self.log_for_holder(node.id, "node.bond", some_of(&bond.nics));
        self.edit_machine(node.id, |machine| {
            machine.wiring.channels.insert(bond.id);
            machine.bond = Some(bond);
        });
        self.rewire(node.id, |_| {});
        Ok(())
    }
}
