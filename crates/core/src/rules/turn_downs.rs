//! A tenant's own verifier rejects a node. That is only the tenant's word, so the node is cleaned as after any lease.

use crate::model::{Lease, Project, TurnDown};
use crate::refusal::{Result, refuse};
use crate::request::NodeTurnDown;
use crate::{Actor, ProjectId, Txn};
use jiff::{SignedDuration, Timestamp};
use std::sync::Arc;

/// Each costs the site a cleaning, and may cost a lender a sale.
const MOST_IN_AN_HOUR: usize = 5;
const HOUR: SignedDuration = SignedDuration::from_hours(1);
const SHOWN_FOR: SignedDuration = SignedDuration::from_hours(24);
const REASON_BYTES: usize = 2000;

impl Project {
    /// Those that operators are still shown.
    pub fn recent_turn_downs(&self, now: Timestamp) -> impl Iterator<Item = &TurnDown> {
        self.turn_downs.iter().filter(move |it| now < it.at + SHOWN_FOR)
    }
}

impl Txn<'_> {
    /// Without a spare the node is released, on its contract's terms for that. A place that was kept for nothing would
    /// keep the node from everybody else.
    pub fn turn_down_node(&mut self, actor: &Actor, reference: &str, request: &NodeTurnDown) -> Result<Arc<Lease>> {
        let lease = self.changeable_lease(actor, reference)?;
        let node = self.node_of(&lease, &request.node)?;
        let (name, reason) = (self.nodes[node].name.clone(), request.reason.trim());
        if !(1..=REASON_BYTES).contains(&reason.len()) {
            refuse!(Invalid, "give a reason of at most {REASON_BYTES} bytes, which the site's operators read");
        }
        if self.machines[node].holder() != Some(lease.id) {
            refuse!(Conflict, "{name} has not been handed over; `rackshare lease replace` exchanges it all the same");
        }
        let mut recent: Vec<_> = self.projects[lease.project].recent_turn_downs(self.now).cloned().collect();
        if let Some(first) = recent.iter().nth_back(MOST_IN_AN_HOUR - 1).filter(|it| self.now < it.at + HOUR) {
            refuse!(
                TooOften,
                "a project can turn down {MOST_IN_AN_HOUR} nodes in an hour; try again at {}, or `rackshare lease release` it",
                first.at + HOUR
            );
        }
        recent.push(TurnDown { at: self.this_second(), node: name.clone(), reason: reason.into() });
        self.edit(lease.project, |project: &mut Project| project.turn_downs = recent);
        self.log(Some(lease.project), "node.turned-down", &name, format!("by the lease {}: {reason}", lease.name));

        // Even an adopted node that its owner turns down goes through the stage.
        if !self.nodes[node].is_simulated() {
            self.edit_machine(node, |machine| machine.upkeep.user = Some(ProjectId::SITE));
        }
        let lease = self.edit(lease.id, |lease: &mut Lease| lease.shunned.push(node));
        if self.replace(&lease, &[node].into(), false) > 0 {
            Ok(self.leases[lease.id].clone())
        } else if lease.units().count() == 1 {
            Ok(self.give_up_lease(lease.id, "its node was turned down, and no other could stand in"))
        } else {
            self.release_nodes(actor, &lease.id.to_string(), &[node.to_string()])
        }
    }
}
