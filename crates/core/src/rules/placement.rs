//! Choosing a lease's nodes from the calendar.

use crate::model::{Bound, Choice, Group, Lease, Node, NodeState};
use crate::refusal::{Result, refuse};
use crate::request::NodeGroup;
use crate::{Filter, LeaseId, NodeId, ProjectId, Txn};
use jiff::Timestamp;
use std::collections::BTreeSet;
use std::sync::Arc;

const MOST_GROUPS: usize = 32;

/// Who wants nodes, and for when.
#[derive(Clone, Copy)]
pub(super) struct Slot {
    pub lease: LeaseId,
    pub project: ProjectId,
    pub start: Timestamp,
    pub end: Timestamp,
}

fn bound(node: &Node) -> Bound {
    Bound { id: node.id, name: node.name.clone() }
}

impl Txn<'_> {
    /// The first other lease that is in the way.
    pub(super) fn obstacle(&self, node: NodeId, slot: Slot) -> Option<&Arc<Lease>> {
        self.claims_after(node, slot.start).find(|other| other.id != slot.lease).filter(|other| other.start < slot.end)
    }

    pub(super) fn is_in_service(&self, node: NodeId) -> bool {
        !matches!(self.machines[node].state(), NodeState::Unmanaged | NodeState::Quarantined)
    }

    fn is_open_to(&self, node: &Node, project: ProjectId) -> bool {
        node.owner.is_none_or(|owner| owner == project) && self.is_in_service(node.id)
    }

    /// Up to `count` nodes. One that is still being cleaned is taken last, since the lease would wait for it.
    fn pick(&self, filter: &Filter, count: usize, slot: Slot, taken: &BTreeSet<NodeId>) -> Vec<Bound> {
        let (mut ready, mut cleaning) = (Vec::new(), Vec::new());
        let fits = |node: &&Arc<Node>| {
            self.obstacle(node.id, slot).is_none()
                && self.is_open_to(node, slot.project)
                && !taken.contains(&node.id)
                && filter.matches(node, self)
        };
        for node in self.nodes.by_name(None).filter(fits) {
            let waits = self.machines[node.id].state() == NodeState::Cleaning;
            if waits { &mut cleaning } else { &mut ready }.push(bound(node));
            if ready.len() == count {
                break;
            }
        }
        ready.into_iter().chain(cleaning).take(count).collect()
    }

    fn named_node(&self, reference: &str, slot: Slot) -> Result<Bound> {
        let node = self.nodes.find(reference)?;
        if !self.is_in_service(node.id) {
            refuse!(
                DoesNotFit,
                "{} is {}; choose another, or ask an operator",
                node.name,
                self.machines[node.id].state()
            );
        }
        if !self.is_open_to(&node, slot.project) {
            refuse!(DoesNotFit, "{} belongs to another project, which has not offered it", node.name);
        }
        if let Some(other) = self.obstacle(node.id, slot) {
            refuse!(
                DoesNotFit,
                "{} is taken from {} to {}; choose another node or time",
                node.name,
                other.start,
                other.end
            );
        }
        Ok(bound(&node))
    }

    fn counted_nodes(
        &self,
        count: usize,
        text: Option<&str>,
        slot: Slot,
        taken: &BTreeSet<NodeId>,
    ) -> Result<Vec<Bound>> {
        let filter = Filter::new(text, self)?;
        let nodes = self.pick(&filter, count, slot, taken);
        if nodes.len() < count {
            let matching: Vec<_> = self.nodes.iter().filter(|node| filter.matches(node, self)).collect();
            let open = matching.iter().filter(|node| self.is_open_to(node, slot.project)).count();
            refuse!(
                DoesNotFit,
                "not enough nodes: {count} wanted from {} to {}, and {} free. Of {} nodes{}, {open} are enabled and open to {}. \
                 Ask for fewer, or for another time",
                slot.start,
                slot.end,
                nodes.len(),
                matching.len(),
                if text.is_some() { " that match the filter" } else { "" },
                self.project_name(slot.project)
            );
        }
        Ok(nodes)
    }

    /// Named nodes are placed first, so that no filter takes one of them, and unfiltered groups last.
    pub(super) fn place(&self, wanted: &[NodeGroup], slot: Slot) -> Result<Vec<Group>> {
        if wanted.is_empty() || wanted.len() > MOST_GROUPS {
            refuse!(Invalid, "a lease has 1 to {MOST_GROUPS} groups of nodes");
        }
        let mut order: Vec<_> = wanted.iter().enumerate().collect();
        order.sort_by_key(|(_, group)| (group.names.is_empty(), group.filter.is_none()));
        let mut taken = BTreeSet::new();
        let mut placed = Vec::new();
        for (position, group) in order {
            let (choice, nodes) = match (group.count, &group.filter, group.names.as_slice()) {
                (None, None, names @ [_, ..]) => {
                    (Choice::Name, names.iter().map(|name| self.named_node(name, slot)).collect::<Result<_>>()?)
                }
                (Some(count @ 1..), filter, []) => (
                    Choice::Filter { filter: filter.clone() },
                    self.counted_nodes(count as usize, filter.as_deref(), slot, &taken)?,
                ),
                _ => {
                    refuse!(Invalid, "a group of nodes has either names, or a count of at least 1 and perhaps a filter")
                }
            };
            if let Some(twice) = nodes.iter().find(|node| !taken.insert(node.id)) {
                refuse!(Invalid, "{} is named twice", twice.name);
            }
            placed.push((position, Group { choice, nodes }));
        }
        placed.sort_by_key(|(position, _)| *position);
        Ok(placed.into_iter().map(|(_, group)| group).collect())
    }

    /// Gives a lease another node in place of one that it has not been handed yet. False if there is none.
    pub(super) fn move_lease_off(&mut self, id: LeaseId, node: NodeId) -> bool {
        let lease = self.leases[id].clone();
        let Some(group) = lease.groups.iter().find(|group| group.nodes.iter().any(|bound| bound.id == node)) else {
            return true;
        };
        let Choice::Filter { filter } = &group.choice else { return false };
        let Ok(filter) = Filter::new(filter.as_deref(), self) else { return false };
        // The spare must be clear for all of the lease's time, which is what the calendar will show.
        let slot = Slot { lease: id, project: lease.project, start: lease.start, end: lease.end };
        let Some(spare) = self.pick(&filter, 1, slot, &lease.nodes().map(|bound| bound.id).collect()).pop() else {
            return false;
        };
        let detail = format!("{} takes the place of {}", spare.name, self.nodes[node].name);
        self.as_site(|txn| txn.log(Some(lease.project), "lease.move", &lease.name, detail));
        self.edit(id, |lease: &mut Lease| {
            let places = lease.groups.iter_mut().flat_map(|group| &mut group.nodes);
            places.filter(|bound| bound.id == node).for_each(|bound| *bound = spare.clone());
        });
        self.advance(spare.id);
        true
    }
}
