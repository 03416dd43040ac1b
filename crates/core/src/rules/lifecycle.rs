//! Moving a node on, as far as its hardware has confirmed: `free → preparing → leased → cleaning → free`.

use crate::model::{Attachment, Lease, LeasePhase, NetworkKind, Phase};
use crate::{NodeId, Txn};
use jiff::SignedDuration;

impl Txn<'_> {
    /// Called after anything that concerns the node. It looks only at the state, so calling it again is harmless.
    pub(super) fn advance(&mut self, node: NodeId) {
        // An export that is closing can outlast its node.
        while let Some(before) = self.machines.get(node).cloned() {
            self.as_site(|txn| match &before.phase {
                Phase::Unmanaged { .. } => {}
                Phase::Free | Phase::Home { .. } if before.maintenance => {}
                Phase::Home { step, failures } => txn.advance_home(node, *step, *failures),
                Phase::Free if before.upkeep.hold.is_some() => txn.begin_cleaning(node),
                Phase::Free => match txn.waiting_lease(node) {
                    _ if before.is_warm() && !txn.is_proven_warm(node) => txn.advance_berth(&before),
                    Some(lease) if !txn.may_pass_to(&lease, node) => txn.advance_berth(&before),
                    Some(lease) if before.upkeep.mooring.is_some() && txn.awaits_airlock(&lease, node) => {
                        txn.advance_berth(&before)
                    }
                    Some(lease) if before.upkeep.mooring.is_some() && !lease.wants_warm(node) => {
                        txn.leave_airlock(node)
                    }
                    // It is further on than a cold start would be.
                    _ if before.upkeep.mooring.is_some() && !before.is_warm() => txn.advance_berth(&before),
                    Some(lease) if (before.power.is_off() || before.is_warm()) && before.bios.original.is_empty() => {
                        txn.prepare_or_clean_for(node, &lease);
                    }
                    // Whatever it was left running must not reach its next holder's network.
                    Some(_) => txn.begin_cleaning(node),
                    None if before.upkeep.mooring.is_some() => {}
                    None if txn.nodes[node].home.is_some() && txn.needs_stage(node) => txn.begin_cleaning(node),
                    None if txn.nodes[node].home.is_some() => txn.go_home(node),
                    None => {}
                },
                Phase::SettingBios => txn.advance_setting_bios(&before),
                Phase::Preparing if before.wiring.is_confirmed() => txn.complete_hand_over(node),
                Phase::Preparing | Phase::Leased => txn.advance_boot(&before),
                Phase::Cleaning(cleaning) => txn.advance_cleaning(&before, cleaning),
            });
            if self.machines[node] == before {
                break;
            }
        }
    }

    /// The lease that should have this node now.
    pub(super) fn waiting_lease(&self, node: NodeId) -> Option<std::sync::Arc<Lease>> {
        self.claims_after(node, self.now).next().filter(|lease| lease.phase == LeasePhase::Active).cloned()
    }

    pub(super) fn begin_hand_over(&mut self, node: NodeId, lease: &Lease) {
        let now = self.now;
        self.unmoor(node);
        self.note_user(node, lease.project, self.disk_consent(lease, node) == Some(crate::model::DiskConsent::Expose));
        let owes_proof = self.is_lent_attested(lease, node);
        self.edit_machine(node, |machine| {
            machine.upkeep.owes_proof = owes_proof;
            machine.phase = Phase::Preparing;
            machine.lease = Some(lease.id);
            machine.usage.held_since = Some(now);
        });
        // Without the boot service, or a VLAN to spare, a node is still of use with its holder's own networks.
        if self.join_boot_network(node, lease.project).is_err() {
            self.rewire(node, |_| {});
        }
        let place = lease.nodes().find(|place| place.id == node);
        let kit = place.and_then(|place| place.kit.clone()).unwrap_or_default();
        let booted = match (
            kit.volume,
            kit.seed.or(lease.boot.as_ref().map(|boot| boot.seed.clone())),
            lease.boot.as_ref().and_then(|boot| boot.image),
        ) {
            (Some(volume), Some(seed), _) => self.boot_volume(node, lease, volume, seed),
            (None, Some(seed), Some(image)) => self.boot_image(node, lease, image, seed),
            _ => Ok(()),
        };
        let data = place.map(|place| lease.data_of(place)).unwrap_or_default();
        if let Err(refusal) =
            booted.and_then(|()| data.iter().try_for_each(|disk| self.attach_disk(node, lease, *disk)))
        {
            // Without its data it would seem ready, and work on nothing.
            self.edit_machine(node, |machine| machine.boot = None);
            self.retire_exports_on(node, crate::model::ExportState::Closing);
            self.fail_boot(node, refusal.message);
        }
        if kit.bonded
            && let Err(refusal) = self.make_bond(&self.nodes[node].clone(), &[])
        {
            self.announce(lease, crate::model::LeaseEvent::Degraded, &refusal.message);
        }
        kit.links.as_ref().unwrap_or(&lease.links).iter().for_each(|link| self.join(node, lease, *link));
        kit.addresses.into_iter().for_each(|address| self.remap(address, node, lease.project));
    }

    fn complete_hand_over(&mut self, node: NodeId) {
        self.edit_machine(node, |machine| machine.phase = Phase::Leased);
        self.log_for_holder(node, "node.handover", "its ports are confirmed");
    }

    pub(crate) fn wake_machine(&mut self, node: NodeId) {
        self.edit_machine(node, |machine| machine.wake = None);
        match self.machines[node].phase {
            Phase::Free | Phase::Cleaning(_) | Phase::Home { .. } => self.advance(node),
            _ => self.boot_stalled(node),
        }
    }

    /// Leases follow the new time. Boots get their full wait again, so that no node is failed or replaced for it.
    pub fn clock_jumped(&mut self, by: SignedDuration) {
        self.log(None, "site.clock-jump", "clock", format!("it was set by {by:#.0}"));
        self.restart_waits();
        self.renew_scan_deadlines();
        self.spare_disks_after_jump();
    }

    /// Time during which the site was down is nobody's stall.
    pub(super) fn restart_waits(&mut self) {
        let waiting: Vec<_> =
            self.machines.iter().filter(|m| m.wake.is_some() && m.is_watched()).map(|m| m.id).collect();
        for node in waiting {
            self.wake_in(node, self.settings.boot_stall);
            if let Some(berth) = self.berth_of(node).map(|berth| berth.id) {
                self.edit(berth, |berth: &mut crate::model::Berth| berth.started = None);
            }
        }
    }

    pub(super) fn wake_in(&mut self, node: NodeId, wait: SignedDuration) {
        let at = self.now + wait;
        self.edit_machine(node, |machine| machine.wake = Some(at));
    }

    /// Changes a node's networks, and asks its switches to confirm them even if nothing changed.
    pub(super) fn rewire(&mut self, node: NodeId, change: impl FnOnce(&mut Vec<Attachment>)) {
        let before = self.machines[node].attachments.clone();
        let switches = self.nodes[node].ports().map(|port| port.switch.clone()).collect();
        self.edit_machine(node, |machine| {
            change(&mut machine.attachments);
            machine.wiring.generation += 1;
            machine.wiring.unconfirmed = switches;
            machine.wiring.failure = None;
            let wanted: Vec<_> = machine.vlans().collect();
            machine.wiring.carried.extend(wanted);
        });
        for link in before {
            let is_boot = self.networks.get(link.network).is_some_and(|network| network.kind == NetworkKind::Boot);
            if is_boot && self.attached_to(link.network).next().is_none() {
                self.edit(link.network, |network: &mut crate::model::Network| network.vlan = None);
            }
        }
    }

    pub(super) fn log_for_holder(&mut self, node: NodeId, action: &str, detail: impl ToString) {
        let project = self.machines[node].holder().map(|lease| self.leases[lease].project);
        let name = self.nodes[node].name.clone();
        self.log(project, action, name, detail);
    }
}
