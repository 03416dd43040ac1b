//! The one path from a tenant back to the pool: power off, close the disks, cut the networks, restore the BIOS,
//! and have the boot stage erase what is left.
//!
//! The order matters: cutting the network under a running iSCSI root would damage the tenant's file system.

use crate::model::{
    BootDevice, Cleaning, CleaningStep, ExportState, Inspection, Machine, Phase, PowerAction, PowerOrder,
};
use crate::{NodeId, Txn};
use jiff::SignedDuration;

/// After this the node goes on without its provisioner's answer. The volume and the VLAN stay locked.
const PROVISIONER_PATIENCE: SignedDuration = SignedDuration::from_secs(15);

pub(super) fn retry_delay(failed_rounds: u32) -> SignedDuration {
    SignedDuration::from_secs((2_i64 << failed_rounds.min(8)).min(300))
}

impl Txn<'_> {
    /// The holder's access, and with it consoles and tunnels, ends with this.
    pub(super) fn begin_cleaning(&mut self, node: NodeId) {
        // The stage has nothing to lose, firmware does not heed the button, and a node that is cut off has no disk.
        let is_abrupt = self.unmoor(node) || self.machines[node].cut_off.is_some();
        let stop = if is_abrupt { PowerAction::Off } else { PowerAction::Shutdown };
        let (step, began) = (CleaningStep::PowerOff, Some(self.now));
        self.edit_machine(node, |machine| {
            machine.phase =
                Phase::Cleaning(Cleaning { step, quarantine: None, failed_rounds: 0, began, teardown_s: 0 });
            machine.power.command(PowerOrder::Switch(stop));
            machine.upkeep.cold_because = None;
            (machine.boot_device, machine.boot_once, machine.boot_mode) = (BootDevice::default(), false, None);
            machine.bios.wanted.clear();
            machine.boot = None;
            (machine.boot_failure, machine.last_lun) = (None, 0);
            machine.wake = None;
        });
        self.retire_exports_on(node, ExportState::Draining);
    }

    pub(super) fn edit_cleaning(&mut self, node: NodeId, change: impl FnOnce(&mut Cleaning)) {
        self.edit_machine(node, |machine| {
            if let Phase::Cleaning(cleaning) = &mut machine.phase {
                change(cleaning);
            }
        });
    }

    pub(super) fn advance_cleaning(&mut self, machine: &Machine, cleaning: &Cleaning) {
        let node = machine.id;
        let next = match cleaning.step {
            CleaningStep::PowerOff if machine.wiring.home && machine.power.failure.is_some() => {
                return self.stay_home(node);
            }
            CleaningStep::PowerOff if machine.power.order.is_none() => {
                if let Some(failure) = &machine.power.failure {
                    self.quarantine(node, format!("it could not be powered off: {failure}"));
                }
                self.retire_exports_on(node, ExportState::Closing);
                self.wake_in(node, PROVISIONER_PATIENCE);
                CleaningStep::CloseDisks
            }
            CleaningStep::CloseDisks if machine.wake.is_none() || self.exports_on(node).is_empty() => {
                self.edit_machine(node, |machine| {
                    (machine.wake, machine.bond, machine.cut_off, machine.wiring.home) = (None, None, None, false)
                });
                self.rewire(node, Vec::clear);
                CleaningStep::CutNetworks
            }
            // The switch's reconciler tries again by itself.
            CleaningStep::CutNetworks if !machine.wiring.is_confirmed() => {
                if let Some(failure) = &machine.wiring.failure {
                    self.quarantine(node, format!("its ports could not be shut: {failure}"));
                }
                return;
            }
            CleaningStep::CutNetworks if machine.upkeep.probe.is_some() => return self.end_probe(node),
            CleaningStep::CutNetworks if machine.power.order == Some(PowerOrder::Inspect) => return,
            // Only now, since the firmware must start to take them. Somebody may have their hands in a node that is in
            // maintenance, and it is cleaned again afterwards.
            CleaningStep::CutNetworks
                if machine.power.is_off() && !machine.bios.original.is_empty() && !machine.maintenance =>
            {
                self.begin_restoring_bios(node);
                CleaningStep::RestoreBios
            }
            CleaningStep::RestoreBios if machine.power.order.is_some() => return,
            CleaningStep::RestoreBios => {
                match &machine.power.failure {
                    Some(failure) => {
                        self.quarantine(node, format!("its BIOS settings could not be restored: {failure}"))
                    }
                    None => self.bios_restored(node),
                }
                CleaningStep::CutNetworks
            }
            CleaningStep::CutNetworks if machine.power.is_off() && machine.upkeep.leaving => {
                return self.let_go(node, true);
            }
            CleaningStep::CutNetworks if machine.power.is_off() && !machine.upkeep.failed => {
                // At home it is its owner's concern. Nobody can book it until an operator has seen to it.
                let suspicion = machine.suspect.as_ref().filter(|_| self.nodes[node].home.is_none());
                let suspicion = suspicion.map(|reason| format!("it failed its last lease: {reason}"));
                match suspicion.or(machine.upkeep.hold.clone()) {
                    Some(reason) => {
                        self.quarantine(node, reason);
                        self.edit_machine(node, |machine| machine.lease = None);
                        self.retire_if_done(machine.lease);
                        CleaningStep::SetAside
                    }
                    None if self.needs_stage(node) && !machine.maintenance => {
                        if machine.upkeep.inspection == Some(Inspection::BeforeStage)
                            && machine.upkeep.baseline.is_some()
                        {
                            return self.edit_machine(node, |machine| machine.power.command(PowerOrder::Inspect));
                        }
                        let taken = cleaning
                            .began
                            .map(|began| self.now.duration_since(began).min(self.settings.boot_stall).as_secs());
                        let taken = taken.and_then(|seconds| seconds.try_into().ok()).unwrap_or(cleaning.teardown_s);
                        self.edit_cleaning(node, |cleaning| (cleaning.began, cleaning.teardown_s) = (None, taken));
                        CleaningStep::Queue
                    }
                    None => return self.set_free(machine, "confirmed off, with its ports shut"),
                }
            }
            CleaningStep::Queue if machine.maintenance || !self.needs_stage(node) => CleaningStep::CutNetworks,
            CleaningStep::Stage if !self.is_proven_warm(node) || machine.power.failure.is_some() => {
                return self.advance_berth(machine);
            }
            CleaningStep::Stage if machine.upkeep.inspection.is_some() => {
                return self.edit_machine(node, |machine| {
                    if machine.power.order.is_none() {
                        machine.power.command(PowerOrder::Inspect);
                        machine.upkeep.staged_in = Some(machine.power.generation);
                    }
                });
            }
            CleaningStep::Stage
                if machine.upkeep.hold.is_none() && !self.needs_stage(node) && self.may_stay_warm(node) =>
            {
                return self.set_free(machine, "warm, and alone on its VLAN");
            }
            CleaningStep::Stage => return self.leave_airlock(node),
            CleaningStep::CutNetworks => {
                if let Some(failure) = machine.power.failure.as_ref().filter(|_| cleaning.quarantine.is_none()) {
                    self.quarantine(node, format!("its settings and accounts could not be read: {failure}"));
                }
                self.edit_machine(node, |machine| machine.upkeep.failed = false);
                self.edit_cleaning(node, |cleaning| cleaning.failed_rounds += 1);
                self.wake_in(node, retry_delay(cleaning.failed_rounds));
                CleaningStep::Wait
            }
            CleaningStep::Wait if machine.wake.is_none() => {
                // Its disks are gone by now, so a grace would serve nobody.
                self.edit_machine(node, |machine| machine.power.command(PowerOrder::Switch(PowerAction::Off)));
                CleaningStep::PowerOff
            }
            CleaningStep::PowerOff
            | CleaningStep::CloseDisks
            | CleaningStep::Queue
            | CleaningStep::Wait
            | CleaningStep::SetAside => return,
        };
        self.edit_cleaning(node, |cleaning| cleaning.step = next);
    }

    pub(super) fn quarantine(&mut self, node: NodeId, reason: String) {
        let mut was_sound = false;
        self.edit_cleaning(node, |cleaning| was_sound = cleaning.quarantine.replace(reason.clone()).is_none());
        if was_sound {
            self.log_for_holder(node, "node.quarantine", reason);
            self.node_quarantined(node);
        }
    }

    fn set_free(&mut self, machine: &Machine, how: &str) {
        self.edit_machine(machine.id, |machine| {
            machine.phase = Phase::Free;
            machine.lease = None;
        });
        self.log_for_holder(machine.id, "node.free", how);
        self.retire_if_done(machine.lease);
        self.heal_waiting();
    }

    /// For an operator who has mended what was wrong and does not want to wait for the next try.
    pub fn retry_cleaning(&mut self, actor: &crate::Actor, node: &str, erase_disks: bool) -> crate::Result<NodeId> {
        actor.require_operator()?;
        let node = self.nodes.find(node)?;
        let machine = self.machines[node.id].clone();
        let is_suspect_at_home = matches!(machine.phase, Phase::Home { .. }) && machine.suspect.is_some();
        if !matches!(machine.phase, Phase::Free | Phase::SettingBios | Phase::Cleaning(_)) && !is_suspect_at_home {
            crate::refusal::refuse!(
                Conflict,
                "{} is {}, and only nodes between leases are cleaned",
                node.name,
                machine.state()
            );
        }
        if erase_disks {
            self.release_disks(&node)?;
        }
        self.log(None, "node.clean", &node.name, "");
        self.clean_again(node.id);
        Ok(node.id)
    }

    /// An operator has seen to the node, so it is no longer under suspicion.
    pub(super) fn clean_again(&mut self, node: NodeId) {
        let is_looked_into = self.machines[node].upkeep.visited && self.nodes[node].home.is_none();
        self.edit_machine(node, |machine| {
            (machine.suspect, machine.upkeep.hold, machine.upkeep.cleared_for) = (None, None, None);
            machine.upkeep.user = machine.upkeep.user.or(is_looked_into.then_some(crate::ProjectId::SITE));
        });
        match self.machines[node].phase {
            // An erasure is not broken off.
            Phase::Cleaning(Cleaning { step: CleaningStep::Queue | CleaningStep::Stage, .. }) => {}
            Phase::Cleaning(Cleaning { step: CleaningStep::Wait, .. }) => self.wake_machine(node),
            Phase::Cleaning(Cleaning { step: CleaningStep::CutNetworks, .. }) => self.rewire(node, |_| {}),
            Phase::Cleaning(Cleaning {
                step: CleaningStep::PowerOff | CleaningStep::CloseDisks | CleaningStep::RestoreBios,
                ..
            })
            | Phase::Home { .. } => {}
            _ => self.begin_cleaning(node),
        }
    }
}
