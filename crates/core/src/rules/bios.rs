//! BIOS settings for the time of a lease. They are set before the hand-over, and cleaning puts the old ones back.
//!
//! The old values are stored before any is changed, so that no crash can lose them.

use super::some_of;
use crate::model::{BiosSettings, Lease, LeaseEvent, Machine, Phase, PowerOrder, Survey};
use crate::refusal::{Result, quoted, refuse};
use crate::request::NewLease;
use crate::{LeaseId, NodeId, Txn};
use std::sync::Arc;

impl Machine {
    /// Whether its firmware is known to have all these settings.
    pub(crate) fn takes_bios<'a>(&self, mut names: impl Iterator<Item = &'a String>) -> bool {
        names.all(|name| self.survey.as_ref().is_some_and(|survey| survey.bios.contains(name)))
    }
}

impl Txn<'_> {
    pub(super) fn booked_bios(&self, request: &NewLease) -> Result<BiosSettings> {
        if !request.bios.is_empty() && request.nodes.is_empty() {
            refuse!(Invalid, "BIOS settings need a node; ask for one too");
        }
        for (name, value) in &request.bios {
            match self.bios_choices.get(name) {
                Some(values) if values.contains(value) => {}
                Some(values) => {
                    refuse!(Forbidden, "{name} cannot be {}; choose from {}", quoted(value), values.join(", "))
                }
                None if self.bios_choices.is_empty() => {
                    refuse!(Forbidden, "this site lets leases change no BIOS setting; ask an operator to list it")
                }
                None => refuse!(
                    Forbidden,
                    "this site does not let leases change {}; they may change {}",
                    quoted(name),
                    some_of(self.bios_choices.keys())
                ),
            }
        }
        Ok(request.bios.clone())
    }

    /// The first step toward a lease, for a node that is off and has its own settings.
    pub(super) fn prepare_for(&mut self, node: NodeId, lease: &Lease) {
        if lease.bios.is_empty() {
            return self.begin_hand_over(node, lease);
        }
        self.edit_machine(node, |machine| {
            (machine.phase, machine.lease) = (Phase::SettingBios, Some(lease.id));
            machine.bios.wanted = lease.bios.clone();
            machine.power.command(PowerOrder::SetBios);
        });
    }

    /// The order is given again, and this time changes them.
    pub(super) fn bios_recorded(&mut self, node: NodeId, original: BiosSettings) {
        self.edit_machine(node, |machine| {
            machine.bios.original = original;
            machine.power.command(PowerOrder::SetBios);
        });
    }

    /// After a failure the node waits, unless its lease asks for another: a value that one firmware refuses, the next
    /// would refuse too.
    pub(super) fn advance_setting_bios(&mut self, machine: &Machine) {
        let (node, name) = (machine.id, self.nodes[machine.id].name.clone());
        match self.waiting_lease(node).filter(|lease| machine.lease == Some(lease.id) && !machine.maintenance) {
            _ if machine.power.order.is_some() => {}
            None => self.begin_cleaning(node),
            // The trust has changed meanwhile.
            Some(lease) if self.awaits_airlock(&lease, node) || !self.is_attested_enough(&lease, &self.nodes[node]) => {
                self.begin_cleaning(node)
            }
            Some(lease) if machine.power.is_off() => {
                self.log(Some(lease.project), "node.bios", name, listed(&lease.bios));
                self.begin_hand_over(node, &lease);
            }
            Some(lease) if machine.boot_failure.is_none() => {
                let problem = "its BIOS did not take the settings; `rackshare lease replace` asks for another node";
                self.edit_machine(node, |machine| machine.boot_failure = Some(problem.into()));
                self.announce(&lease, LeaseEvent::Degraded, &format!("{name}: {problem}"));
            }
            Some(_) => {}
        }
    }

    /// For a lease that gives up a node before it was handed over.
    pub(super) fn abandon_bios(&mut self, lease: LeaseId, node: NodeId) {
        if self.machines.get(node).is_some_and(|it| it.phase == Phase::SettingBios && it.lease == Some(lease)) {
            self.begin_cleaning(node);
        }
    }

    pub(super) fn begin_restoring_bios(&mut self, node: NodeId) {
        self.edit_machine(node, |machine| {
            machine.bios.wanted = machine.bios.original.clone();
            machine.power.command(PowerOrder::SetBios);
        });
    }

    pub(super) fn bios_restored(&mut self, node: NodeId) {
        let original = listed(&self.machines[node].bios.original);
        self.log(None, "node.bios-restored", self.nodes[node].name.clone(), original);
        self.edit_machine(node, |machine| machine.bios = Default::default());
    }

    /// From the site's look at a node's BMC.
    pub fn surveyed(&mut self, node: NodeId, survey: Survey) {
        let Some(machine) = self.machines.get(node).filter(|machine| machine.is_managed()) else { return };
        let before = machine.survey.as_ref().and_then(|survey| survey.report.health);
        if let (Some(before), Some(now)) = (before, survey.report.health)
            && before != now
        {
            let detail = format!("{now}, was {before}. {}", survey.report.faults.join(", "));
            self.log(None, "node.health", self.nodes[node].name.clone(), detail.trim_end());
        }
        self.edit_machine(node, |machine| machine.survey = Some(Arc::new(survey)));
    }
}

fn listed(settings: &BiosSettings) -> String {
    some_of(settings.iter().map(|(name, value)| format!("{name}={value}")))
}
