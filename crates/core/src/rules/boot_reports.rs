//! What a provisioner says of a boot that is under way. A report about an earlier attempt is dropped.

use crate::model::{Boot, BootDevice, BootStep, Launch, PowerAction, Seat};
use crate::{ExportId, NodeId, State, Txn};

impl State {
    pub(super) fn seat_of(&self, node: NodeId) -> Option<&Seat> {
        self.exports[self.machines[node].boot?.export].seat()
    }

    pub(super) fn reported_boot(&self, export: ExportId, attempt: u32) -> Option<(NodeId, Boot)> {
        let node = self.exports.get(export)?.seat().filter(|seat| seat.attempt == attempt)?.node;
        Some((node, self.machines.get(node)?.boot.filter(|boot| boot.export == export)?))
    }
}

impl Txn<'_> {
    /// A boot that was given up on still counts if it arrives.
    pub fn boot_progressed(&mut self, export: ExportId, attempt: u32, step: BootStep) {
        let Some((node, boot)) = self.reported_boot(export, attempt) else { return };
        // A warm node does not wait for its switch to be read back.
        let is_followed = boot.step.is_under_way() || (boot.warm && boot.step == BootStep::Connecting);
        if is_followed && boot.step < step && !(boot.warm && step == BootStep::Dhcp) {
            self.reach(node, step);
        }
    }

    pub fn kexec_failed(&mut self, export: ExportId, attempt: u32, reason: &str) {
        let is_waiting = |boot: &Boot| boot.warm && (BootStep::Connecting..BootStep::Disk).contains(&boot.step);
        if let Some((node, _)) = self.reported_boot(export, attempt).filter(|(_, boot)| is_waiting(boot)) {
            self.boot_cold(node, &format!("its kexec failed: {reason}"));
        }
    }

    pub(super) fn boot_cold(&mut self, node: NodeId, why: &str) {
        self.note_cold(node, why);
        self.edit_boot(node, |boot| boot.warm = false);
        if self.machines[node].boot.is_some_and(|boot| boot.step != BootStep::Connecting) {
            self.power_up(node, PowerAction::Cycle);
        }
    }

    pub(super) fn note_cold(&mut self, node: NodeId, why: &str) {
        self.log_for_holder(node, "node.boot-cold", why);
        self.edit_machine(node, |machine| machine.upkeep.cold_because = Some(why.into()));
    }

    /// It is the volume's fault, so the node is not replaced for it.
    pub fn launch_failed(&mut self, export: ExportId, attempt: u32, reason: &str) {
        if let Some((node, _)) = self.reported_boot(export, attempt) {
            self.stop_following_boot(node);
            self.fail_boot(node, format!("its volume cannot be started: {reason}"));
        }
    }

    /// Once it is `done`, the node starts from that disk by its own boot loader, as it will from then on.
    pub fn installing(&mut self, export: ExportId, attempt: u32, done: bool) {
        let is_installing =
            |node: NodeId| self.seat_of(node).is_some_and(|it| matches!(it.launch, Launch::Install { .. }));
        let Some((node, boot)) = self.reported_boot(export, attempt).filter(|(node, _)| is_installing(*node)) else {
            return;
        };
        if done {
            self.log_for_holder(node, "node.installed", "");
            self.edit_seat(node, |seat| seat.launch = Launch::Installed);
            self.edit_machine(node, |machine| (machine.boot_device, machine.boot_once) = (BootDevice::Disk, false));
        }
        match boot.step {
            BootStep::Idle => {}
            _ if done => self.power_up(node, PowerAction::Cycle),
            _ => self.reach(node, BootStep::Installing),
        }
    }
}
