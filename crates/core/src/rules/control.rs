//! Who may work a node, and its power and boot device.

use crate::model::{
    BootDevice, BootMode, BootStep, DiskContent, Lease, Node, Phase, PowerAction, PowerOrder, PowerState, Role,
};
use crate::refusal::{Result, refuse};
use crate::{Actor, NodeId, State, Txn};
use std::sync::Arc;

impl State {
    /// The lease through which the caller has this node at this moment.
    pub fn tenancy(&self, actor: &Actor, node: &Node, needed: Role) -> Result<Arc<Lease>> {
        let machine = &self.machines[node.id];
        if let Some(lease) =
            machine.holder().map(|lease| &self.leases[lease]).filter(|lease| actor.acts_in(lease.project))
        {
            actor.require(lease.project, needed)?;
            return Ok(lease.clone());
        }
        let mut claims = self.claims_after(node.id, self.clock);
        match claims.find(|lease| actor.acts_in(lease.project)) {
            Some(lease) => refuse!(
                Conflict,
                "{} has not been handed over; the lease {} starts at {}, and `rackshare lease show` follows it",
                node.name,
                lease.name,
                lease.start
            ),
            None if actor.is_operator() && actor.scope.is_none() => {
                refuse!(Conflict, "{} is {}; lease it first", node.name, machine.state())
            }
            None => refuse!(Forbidden, "{} is not in one of your leases; lease it first", node.name),
        }
    }

    /// The holder may work a node's BMC. Between leases an operator may, and so may its owner's admin.
    pub fn may_control(&self, actor: &Actor, node: &Node, needed: Role) -> bool {
        let machine = &self.machines[node.id];
        match machine.holder().map(|lease| self.leases[lease].project) {
            Some(project) => actor.acts_in(project) && actor.role_in(project) >= Some(needed),
            None if !matches!(machine.phase, Phase::Free | Phase::Home { step: crate::model::HomeStep::There, .. }) => {
                false
            }
            None if machine.maintenance => actor.is_operator(),
            // It could boot what a borrower left.
            None if matches!(machine.upkeep.disks, DiskContent::Left { .. }) && self.minds_disks_of(node) => {
                actor.is_operator()
            }
            None => actor.is_operator() || node.owner.is_some_and(|owner| actor.role_in(owner) == Some(Role::Admin)),
        }
    }
}

impl Txn<'_> {
    pub fn set_power(&mut self, actor: &Actor, node: &str, action: PowerAction) -> Result<NodeId> {
        let node = self.nodes.find(node)?;
        if !self.may_control(actor, &node, Role::Member) {
            // It says what is lacking.
            self.tenancy(actor, &node, Role::Member)?;
        }
        self.log_for_holder(node.id, "node.power", action);
        if self.machines[node.id].holder().is_none() && !node.is_simulated() {
            self.take_in_hand(&node);
        }
        let machine = self.machines[node.id].clone();
        let step = machine.boot.map(|boot| boot.step);
        let running = machine.power.order.is_none() && machine.power.seen == Some(PowerState::On);
        let (action, running) =
            self.guarded_power_on(node.id).filter(|_| action == PowerAction::On).unwrap_or((action, running));
        let restarts = matches!(action, PowerAction::Cycle | PowerAction::Reboot);
        let turns_on = restarts || action == PowerAction::On;
        if !turns_on {
            self.edit_run(node.id, |run| run.stopping = true);
        }
        match step {
            _ if machine.cut_off.is_some() && (restarts || (turns_on && !running)) => self.end_cut_off(node.id),
            // It is powered on as soon as it has a disk.
            Some(BootStep::Connecting) if turns_on => self.edit_boot(node.id, |boot| boot.warm &= !restarts),
            Some(_) if restarts || (turns_on && !running) => {
                self.edit_boot(node.id, |boot| boot.retried = false);
                self.power_up(node.id, action);
            }
            _ => {
                self.edit_boot(node.id, |boot| boot.warm &= turns_on);
                if !turns_on && step.is_some_and(|step| step != BootStep::Connecting) {
                    self.stop_following_boot(node.id);
                }
                self.edit_machine(node.id, |machine| machine.power.command(PowerOrder::Switch(action)));
            }
        }
        Ok(node.id)
    }

    /// Between leases, whoever works a node's power can run anything on it.
    fn take_in_hand(&mut self, node: &Node) {
        self.forget_pass(node.id);
        self.unmoor(node.id);
        match node.owner {
            Some(owner) if !matches!(self.machines[node.id].upkeep.disks, DiskContent::Left { .. }) => {
                self.note_user(node.id, owner, true)
            }
            _ => self.edit_machine(node.id, |machine| _ = machine.upkeep.user.get_or_insert(crate::ProjectId::SITE)),
        }
    }

    /// It holds for every start until the lease ends.
    pub fn set_boot_device(&mut self, actor: &Actor, node: &str, device: BootDevice) -> Result<NodeId> {
        self.override_boot(actor, node, device, false)
    }

    /// With `once`, it holds for the next start only.
    pub fn override_boot(&mut self, actor: &Actor, node: &str, device: BootDevice, once: bool) -> Result<NodeId> {
        let node = self.nodes.find(node)?;
        self.tenancy(actor, &node, Role::Member)?;
        self.edit_machine(node.id, |machine| {
            (machine.boot_device, machine.boot_once) = (device, once);
            machine.power.command(machine.power.order.unwrap_or(PowerOrder::SetBootDevice));
        });
        self.edit_seat(node.id, |seat| seat.netboot = device == BootDevice::Network);
        if device != BootDevice::Network && self.machines[node.id].boot.is_some_and(|boot| boot.step.is_under_way()) {
            self.stop_following_boot(node.id);
        }
        self.log_for_holder(node.id, "node.boot-device", format!("{device}{}", if once { ", once" } else { "" }));
        Ok(node.id)
    }

    /// It goes to the BMC with each boot device, until the lease ends.
    pub fn set_boot_mode(&mut self, actor: &Actor, node: &str, mode: BootMode) -> Result<NodeId> {
        let node = self.nodes.find(node)?;
        self.tenancy(actor, &node, Role::Member)?;
        if self.machines[node.id].boot_mode.unwrap_or(node.boot_mode) != mode {
            self.edit_machine(node.id, |machine| {
                machine.boot_mode = Some(mode);
                machine.power.command(machine.power.order.unwrap_or(PowerOrder::SetBootDevice));
            });
            self.log_for_holder(node.id, "node.boot-mode", mode);
        }
        Ok(node.id)
    }

    /// The BMC drops a one-time override by itself. Telling it so could beat the firmware to reading it.
    pub(super) fn spend_boot_override(&mut self, node: NodeId) {
        let usual = match self.seat_of(node).map(|seat| &seat.launch) {
            None => BootDevice::Normal,
            Some(crate::model::Launch::Installed) => BootDevice::Disk,
            Some(_) => BootDevice::Network,
        };
        self.edit_machine(node, |machine| {
            machine.boot_device = usual;
            machine.boot_once = false;
        });
        self.edit_seat(node, |seat| seat.netboot = true);
    }
}
