//! Maintenance windows. They come before leases, which are moved, healed or left to wait.

use super::healing::HEALED_FOR_AN_OPERATOR;
use super::placement::instant;
use super::some_of;
use crate::calendar::Span;
use crate::index::Due;
use crate::model::{Lease, LeaseEvent, LeasePhase, Maintenance, Phase};
use crate::refusal::{Result, refuse};
use crate::request::NewMaintenance;
use crate::{Actor, MaintenanceId, Name, NodeId, Txn};
use jiff::Timestamp;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// What a new window means for one lease.
#[derive(Clone, Debug)]
pub struct Affected {
    pub lease: Arc<Lease>,
    pub node: Name,
    pub effect: &'static str,
}

impl Txn<'_> {
    pub fn plan_maintenance(
        &mut self,
        actor: &Actor,
        request: &NewMaintenance,
    ) -> Result<(Vec<Arc<Maintenance>>, Vec<Affected>)> {
        let (mut nodes, mut seen) = (self.selected(actor, &request.nodes, request.filter.as_deref())?, BTreeSet::new());
        nodes.retain(|node| seen.insert(node.id));
        if request.reason.trim().is_empty() || request.reason.len() > 500 || request.reason.contains(char::is_control) {
            refuse!(Invalid, "give a reason, on one line of at most 500 bytes; those whom it affects will read it");
        }
        let start = self.start_time(request.start)?;
        let end = request.end.map(|end| self.end_time(start, end)).transpose()?;
        // All windows first, so that no lease moves to a node that is closed next.
        let (mut windows, mut touched) = (Vec::new(), Vec::new());
        for node in nodes {
            let window = Maintenance {
                id: self.fresh(),
                node: node.id,
                reason: request.reason.clone(),
                start,
                end,
                begun: false,
            };
            if let Some(other) = self.maintenance_of(node.id).find(|other| other.span().overlaps(window.span())) {
                refuse!(
                    Conflict,
                    "{} has maintenance from {} already; `rackshare maintenance end {}` ends that",
                    node.name,
                    other.start,
                    other.id
                );
            }
            let overlapping =
                self.claims_after(node.id, self.now).filter(|lease| lease.own_time().overlaps(window.span()));
            touched.extend(overlapping.map(|lease| (lease.id, node.clone())));
            self.log(None, "maintenance.create", &node.name, format!("{}: {}", during(window.span()), window.reason));
            windows.push(self.put(window));
        }
        if start <= self.now {
            self.close_nodes(&windows.iter().map(|window| window.id).collect::<Vec<_>>());
        }
        self.heal_in_turn(touched.iter().map(|(lease, _)| *lease), HEALED_FOR_AN_OPERATOR);
        let (mut affected, mut warnings) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for (lease, node) in touched {
            let lease = self.leases[lease].clone();
            let keeps = self.claims_after(node.id, self.now).any(|claim| claim.id == lease.id);
            let named = lease.has_named(node.id);
            let effect = match (keeps, lease.phase, start <= self.now) {
                (false, LeasePhase::Pending, _) => "is moved to another node",
                (false, ..) => "is shut down, and carries on from its volume on another node",
                (true, LeasePhase::Active, true) if named => "is shut down, and is degraded until the node is back",
                (true, LeasePhase::Active, false) if named => {
                    "is shut down then, and is degraded until the node is back"
                }
                (true, ..) if named => "will lack the node during that time",
                (true, LeasePhase::Active, true) => {
                    "is shut down, and is degraded until the node is back or another is free"
                }
                (true, LeasePhase::Active, false) => {
                    "is shut down then, and carries on elsewhere if a matching node is free"
                }
                (true, ..) => "will lack the node during that time, unless a matching one comes free",
            };
            if keeps && (lease.phase == LeasePhase::Pending || self.now < start) {
                warnings.entry((lease.id, effect)).or_default().push(node.name.clone());
            }
            affected.push(Affected { lease, node: node.name.clone(), effect });
        }
        for ((lease, effect), names) in warnings {
            let (verb, when) = (if names.len() == 1 { "has" } else { "have" }, during(windows[0].span()));
            let detail =
                format!("{} {verb} maintenance {when} ({}); the lease {effect}", some_of(names.iter()), request.reason);
            self.announce(&self.leases[lease].clone(), LeaseEvent::Degraded, &detail);
        }
        Ok((windows.iter().map(|window| self.maintenance[window.id].clone()).collect(), affected))
    }

    /// Each holder loses its nodes in one step, however many they are.
    fn close_nodes(&mut self, windows: &[MaintenanceId]) {
        let mut losses = BTreeMap::<_, BTreeSet<_>>::new();
        for &id in windows {
            let window = self.edit(id, |window: &mut Maintenance| window.begun = true);
            // All of it may have passed while the site was down.
            if window.end.is_none_or(|end| self.now < end) {
                self.edit_machine(window.node, |machine| machine.maintenance = true);
                if let Some(holder) = self.machines[window.node].holder() {
                    losses.entry((holder, window.reason.clone())).or_default().insert(window.node);
                }
            }
        }
        for ((holder, reason), nodes) in losses {
            let names = some_of(nodes.iter().map(|node| &self.nodes[*node].name));
            let verb = if nodes.len() == 1 { "is" } else { "are" };
            self.evict(holder, &nodes, &format!("{names} {verb} in maintenance: {reason}"));
        }
    }

    /// All the windows that start at this instant.
    pub(crate) fn begin_maintenance(&mut self, at: Timestamp) {
        let starting = |(_, due): &(_, Due)| if let Due::MaintenanceStart(id) = due { Some(*id) } else { None };
        let windows: Vec<_> = self.index.due.iter().take_while(|due| due.0 == at).filter_map(starting).collect();
        self.close_nodes(&windows);
        for id in windows {
            if let Some(lease) = self.waiting_lease(self.maintenance[id].node) {
                self.heal_soon(lease.id);
            }
        }
    }

    /// By a window's id, or by a node for the window that it is in or, failing that, its next.
    pub fn end_maintenance(&mut self, actor: &Actor, reference: &str) -> Result<()> {
        actor.require_operator()?;
        let window = match self.maintenance.matching(reference).first() {
            Some(window) => window.id,
            None => {
                let node = self.nodes.find(reference)?;
                match self.maintenance_of(node.id).min_by_key(|window| window.start) {
                    Some(window) => window.id,
                    None => refuse!(
                        NotFound,
                        "{} has no maintenance; `rackshare maintenance list` shows which nodes have",
                        node.name
                    ),
                }
            }
        };
        self.finish_maintenance(window);
        Ok(())
    }

    /// Whatever was done to the node meanwhile, it is cleaned before anybody gets it.
    pub(crate) fn finish_maintenance(&mut self, id: MaintenanceId) {
        let Maintenance { node, begun, .. } = *self.maintenance[id];
        self.remove::<Maintenance>(id);
        self.log(None, "maintenance.end", self.nodes[node].name.clone(), if begun { "" } else { "cancelled" });
        if begun && self.machines[node].maintenance {
            self.edit_machine(node, |machine| machine.maintenance = false);
            if matches!(self.machines[node].phase, Phase::Free | Phase::SettingBios | Phase::Cleaning(_)) {
                self.clean_again(node);
            }
            self.advance(node);
        }
        self.heal_waiting();
    }

    pub(super) fn forget_maintenance_of(&mut self, node: NodeId) {
        let windows: Vec<_> = self.maintenance_of(node).map(|window| window.id).collect();
        windows.into_iter().for_each(|window| self.remove::<Maintenance>(window));
    }
}

fn during(span: Span) -> String {
    match span.end {
        Span::NEVER => format!("from {} until further notice", instant(span.start)),
        end => format!("from {} to {}", instant(span.start), instant(end)),
    }
}
