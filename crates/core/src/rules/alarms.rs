//! What a provisioner says of a guarded node that runs. It concerns the tenant's own system, so it never quarantines.

use crate::model::{
    BootStep, CutOff, Export, ExportPlace, Guard, LeaseEvent, PowerAction, PowerOrder, PowerState, Run, Standing,
    Verdict,
};
use crate::{ExportId, NodeId, ProvisionerId, State, Txn};

const RECORD_BYTES: usize = 4 << 10;

/// A guarded node has proved its stage.
#[derive(Clone, Debug)]
pub struct Admission {
    pub variant: String,
    /// It has restarted without an order.
    pub unexpected: bool,
    pub record: String,
    /// In JSON.
    pub evidence: Option<String>,
}

impl State {
    pub fn guard_of(&self, node: NodeId) -> Option<&Guard> {
        self.seat_of(node)?.guard.as_deref()
    }

    /// A provisioner that has lost the export may still have reports of it queued.
    fn reported_guard(&self, export: ExportId, epoch: u64, attempt: u32) -> Option<(NodeId, Guard)> {
        let (node, _) = self.reported_boot(self.reported_export(export, epoch)?.id, attempt)?;
        Some((node, self.guard_of(node)?.clone()))
    }

    /// Only its tenant may then start it again.
    pub(super) fn awaits_tenants_start(&self, node: NodeId) -> bool {
        match self.machines[node].cut_off {
            Some(cut_off) => cut_off == CutOff::Holds,
            None => self.guard_of(node).is_some_and(|guard| guard.run.has_failed()),
        }
    }

    /// What `power on` is for a guarded node that may be running, and whether it is taken to be. A new attempt with no
    /// new start would end its watch.
    pub(super) fn guarded_power_on(&self, node: NodeId) -> Option<(PowerAction, bool)> {
        let (machine, run) = (&self.machines[node], &self.guard_of(node)?.run);
        match machine.power.order {
            _ if machine.power.seen == Some(PowerState::Off) || machine.boot?.step == BootStep::Connecting => None,
            Some(PowerOrder::Switch(PowerAction::Shutdown | PowerAction::Reboot)) => Some((PowerAction::Reboot, false)),
            Some(PowerOrder::Switch(PowerAction::Off | PowerAction::Cycle)) => Some((PowerAction::Cycle, false)),
            _ if run.stopping || (run.record.is_none() && machine.power.failure.is_some()) => {
                Some((PowerAction::Cycle, false))
            }
            _ => Some((PowerAction::On, true)),
        }
    }

    /// A node that is going down or coming up by order is expected to fall silent.
    fn is_alarming(&self, node: NodeId, guard: &Guard) -> bool {
        let is_switching =
            matches!(self.machines[node].power.order, Some(PowerOrder::Switch(action)) if action != PowerAction::On);
        // If its BMC did not stop it, it runs on.
        let is_stopping = guard.run.stopping && self.machines[node].power.failure.is_none();
        guard.safeguards.watch && !is_stopping && !is_switching
    }
}

impl Txn<'_> {
    pub(super) fn edit_run(&mut self, node: NodeId, change: impl FnOnce(&mut Run)) {
        self.edit_seat(node, |seat| seat.guard.iter_mut().next().map_or((), |guard| change(&mut guard.run)));
    }

    pub fn admitted(&mut self, export: ExportId, epoch: u64, attempt: u32, admission: Admission) {
        let Admission { variant, unexpected, record, evidence } = admission;
        let is_news = |guard: &Guard| {
            !guard.run.has_failed() && record.len() <= RECORD_BYTES && guard.run.record.as_ref() != Some(&record)
        };
        let Some((node, guard)) = self.reported_guard(export, epoch, attempt).filter(|(_, guard)| is_news(guard))
        else {
            return;
        };
        self.as_site(|txn| txn.log_for_holder(node, "node.admitted", &variant));
        self.note_verdict(node, Verdict::Passed { variant }, evidence);
        // What was proved of its last run says nothing of this one.
        let now = self.this_second();
        self.edit_run(node, |run| {
            (run.record, run.standing, run.since) = (Some(record), Standing::Unproven, Some(now))
        });
        if unexpected && self.is_alarming(node, &guard) {
            self.raise_alarm(node, &guard, "has restarted without an order");
        }
    }

    /// With its reason and message. Its tenant may have changed the firmware, so the airlock judges the node later.
    pub fn start_refused(
        &mut self,
        export: ExportId,
        epoch: u64,
        attempt: u32,
        (reason, message): (String, String),
        evidence: Option<String>,
    ) {
        let Some((node, _)) = self.reported_guard(export, epoch, attempt) else { return };
        let verdict = Verdict::Refused { reason, message: message.clone() };
        if self.machines[node].upkeep.judgement.as_ref().is_none_or(|before| before.verdict != verdict) {
            self.as_site(|txn| txn.log_for_holder(node, "node.start-refused", message));
        }
        self.note_verdict(node, verdict, evidence);
    }

    pub fn watched(&mut self, export: ExportId, epoch: u64, attempt: u32, standing: Standing) {
        let Some((node, guard)) =
            self.reported_guard(export, epoch, attempt).filter(|(_, it)| it.safeguards.watch && !it.run.has_failed())
        else {
            return;
        };
        let was = &guard.run;
        let since = was.since.filter(|_| was.standing == standing).unwrap_or(self.this_second());
        self.edit_run(node, |run| (run.standing, run.since, run.epoch) = (standing.clone(), Some(since), epoch));
        let name = self.nodes[node].name.clone();
        match standing {
            Standing::Failed { message, .. } => {
                self.raise_alarm(node, &guard, &format!("has failed its attestation: {message}"));
                // Or the stall would be taken for the node's, and a new attempt begun unasked.
                if self.machines[node].boot.is_some_and(|boot| boot.step.is_under_way()) {
                    self.stop_following_boot(node);
                }
            }
            _ if !self.is_alarming(node, &guard) => {}
            Standing::Silent if !was.alarmed => self.raise_alarm(node, &guard, "has stopped answering its verifier"),
            Standing::Passed if was.alarmed && self.machines[node].cut_off.is_none() => {
                self.edit_run(node, |run| run.alarmed = false);
                let lease = self.leases[guard.lease].clone();
                self.announce(&lease, LeaseEvent::AllClear, &format!("{name} passes its attestation again"));
            }
            _ => {}
        }
    }

    fn raise_alarm(&mut self, node: NodeId, guard: &Guard, what: &str) {
        let name = self.nodes[node].name.clone();
        let mut detail = format!("{name} {what}");
        self.edit_run(node, |run| run.alarmed = true);
        // One that is being restarted after an earlier alarm has its ports shut until it is off.
        if guard.safeguards.cut_off && self.machines[node].cut_off != Some(CutOff::UntilOff) {
            detail += &format!("; its ports are shut until `rackshare node power {name} cycle`");
            self.edit_machine(node, |machine| machine.cut_off = Some(CutOff::Holds));
            self.rewire(node, |_| {});
            self.stop_following_boot(node);
        }
        self.announce(&self.leases[guard.lease].clone(), LeaseEvent::Alarm, &detail);
    }

    /// Its tenant has ordered a new start. What raised the alarm must be off before the ports open.
    pub(super) fn end_cut_off(&mut self, node: NodeId) {
        self.edit_run(node, |run| run.stopping = true);
        self.edit_boot(node, |boot| (boot.step, boot.retried, boot.warm) = (BootStep::Connecting, false, false));
        self.edit_machine(node, |machine| {
            machine.cut_off = Some(CutOff::UntilOff);
            machine.power.command(PowerOrder::Switch(PowerAction::Off));
        });
        self.wake_in(node, self.settings.boot_stall);
    }

    /// It may have restarted since it said that they passed, and tells each standing again.
    pub(super) fn doubt_standings_at(&mut self, provisioner: ProvisionerId) {
        let watched = self.index.watched.iter().map(|(_, export)| *export);
        for id in watched.filter(|id| self.exports[*id].provisioner == Some(provisioner)).collect::<Vec<_>>() {
            self.edit(id, |export: &mut Export| {
                if let ExportPlace::Node(seat) = &mut export.place
                    && let Some(guard) = seat.guard.as_mut().filter(|guard| guard.run.standing == Standing::Passed)
                {
                    guard.run.standing = Standing::Unproven;
                }
            });
        }
    }
}
