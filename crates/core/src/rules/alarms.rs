//! What a provisioner says of a guarded node that runs. It concerns the tenant's own system, so it never quarantines.

use crate::model::{
    BootStep, CutOff, Export, ExportPlace, Guard, LeaseEvent, PowerAction, PowerOrder, Run, Standing, Verdict,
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

    /// A failure is final for its attempt.
    fn reported_guard(&self, export: ExportId, attempt: u32) -> Option<(NodeId, Guard)> {
        let (node, _) = self.reported_boot(export, attempt)?;
        let guard = self.guard_of(node).filter(|guard| !matches!(guard.run.standing, Standing::Failed { .. }))?;
        Some((node, guard.clone()))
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

    pub fn admitted(&mut self, export: ExportId, attempt: u32, admission: Admission) {
        let Admission { variant, unexpected, record, evidence } = admission;
        let is_news = |guard: &Guard| record.len() <= RECORD_BYTES && guard.run.record.as_ref() != Some(&record);
        let Some((node, guard)) = self.reported_guard(export, attempt).filter(|(_, guard)| is_news(guard)) else {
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

    pub fn watched(&mut self, export: ExportId, attempt: u32, standing: Standing) {
        let Some((node, guard)) = self.reported_guard(export, attempt).filter(|(_, it)| it.safeguards.watch) else {
            return;
        };
        let (epoch, was) = (self.exports[export].epoch, &guard.run);
        let since = was.since.filter(|_| was.standing == standing).unwrap_or(self.this_second());
        self.edit_run(node, |run| (run.standing, run.since, run.epoch) = (standing.clone(), Some(since), epoch));
        let name = self.nodes[node].name.clone();
        match standing {
            _ if !self.is_alarming(node, &guard) => {}
            Standing::Failed { message, .. } => {
                self.raise_alarm(node, &guard, &format!("has failed its attestation: {message}"));
                // Or the stall would be taken for the node's, and a new attempt begun unasked.
                if self.machines[node].boot.is_some_and(|boot| boot.step.is_under_way()) {
                    self.stop_following_boot(node);
                }
            }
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
        if guard.safeguards.cut_off {
            detail += &format!("; its ports are shut until `rackshare node power {name} cycle`");
            self.edit_machine(node, |machine| _ = machine.cut_off.get_or_insert(CutOff::Holds));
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
