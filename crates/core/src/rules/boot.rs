//! Booting a leased node from a volume, and following it until SSH answers.

use crate::model::{
    Boot, BootDevice, BootStep, CutOff, Disk, DiskContent, DiskKind, DiskState, Export, ExportPlace, ExportState,
    Launch, Lease, Machine, PowerAction, PowerOrder, Role, Run, Seat, Seed,
};
use crate::refusal::{Result, refuse};
use crate::request::BootRequest;
use crate::{Actor, DiskId, ExportId, NodeId, ProjectId, Secret, Txn};
use jiff::SignedDuration;

/// Without a self-test to wait for, a start that takes longer than this has failed.
const KEXEC_PATIENCE: SignedDuration = SignedDuration::from_secs(120);
const MOST_KEYS: usize = 64;
const KEY_BYTES: usize = 8 << 10;
const USER_DATA_BYTES: usize = 64 << 10;
/// The provisioner has the first address of the boot network's /16.
const HOSTS: std::ops::Range<u16> = 2..u16::MAX;

fn check_key(line: &str) -> Result<()> {
    if line.contains("PRIVATE KEY") {
        refuse!(Invalid, "that is a private key; give the public one, whose file ends in .pub");
    }
    let is_type = |word: &str| ["ssh-", "ecdsa-", "sk-"].iter().any(|start| word.starts_with(start));
    let mut from_type = line.split_whitespace().skip_while(|word| !is_type(word));
    if line.len() > KEY_BYTES
        || line.contains(char::is_control)
        || !from_type.nth(1).is_some_and(|key| key.starts_with("AAAA"))
    {
        refuse!(Invalid, "an SSH key is one line in OpenSSH's form, like `ssh-ed25519 AAAA… comment`");
    }
    Ok(())
}

impl Txn<'_> {
    pub(super) fn seed(&self, project: ProjectId, keys: &[String], user_data: Option<&Secret>) -> Result<Seed> {
        if keys.len() > MOST_KEYS {
            refuse!(Invalid, "a node takes at most {MOST_KEYS} SSH keys");
        }
        keys.iter().try_for_each(|key| check_key(key))?;
        if user_data.is_some_and(|data| data.0.len() > USER_DATA_BYTES) {
            refuse!(Invalid, "user data is at most {} KiB", USER_DATA_BYTES >> 10);
        }
        Ok(Seed {
            ssh_keys: keys.to_vec(),
            user_data: user_data.map(|data| self.sealer.seal(project.0, data)),
            install: false,
        })
    }

    /// Whatever the node runs is shut down first. The volume that it had is kept.
    pub fn boot_node(&mut self, actor: &Actor, node: &str, request: &BootRequest) -> Result<NodeId> {
        let node = self.nodes.find(node)?;
        let lease = self.tenancy(actor, &node, Role::Member)?;
        let seed = self.seed(lease.project, &request.ssh_keys, request.user_data.as_ref())?;
        let seed = Seed { install: request.install.is_some(), ..seed };
        match (&request.image, &request.volume) {
            (Some(image), None) => {
                let image = self.usable_image(actor, lease.project, image)?;
                self.boot_image(node.id, &lease, image.id, seed)?;
            }
            (None, Some(volume)) => {
                let volume = self.find_disk(&actor.scoped_to(lease.project), DiskKind::Volume, volume)?;
                self.boot_volume(node.id, &lease, volume.id, seed)?;
            }
            _ => refuse!(Invalid, "give either an image or a volume"),
        }
        self.advance(node.id);
        Ok(node.id)
    }

    /// A disk that a lease stored can be gone by the time that a node is handed over.
    pub(super) fn booked_disk(&self, id: DiskId, project: ProjectId) -> Result<std::sync::Arc<Disk>> {
        match self.disks.get(id).filter(|disk| !disk.is_gone() && crate::Owned::usable_by(&***disk, project)) {
            Some(disk) => Ok(disk.clone()),
            None => {
                refuse!(NotFound, "an image or volume that it was to have is gone; `rackshare node boot` boots another")
            }
        }
    }

    pub(super) fn boot_volume(&mut self, node: NodeId, lease: &Lease, volume: DiskId, seed: Seed) -> Result<()> {
        let volume = self.booked_disk(volume, lease.project)?;
        super::disks::require_not_failed(&volume)?;
        self.require_unclaimed(&volume, Some(node))?;
        let seat = self.seat(node, lease, &volume, seed)?;
        self.begin_boot(&volume, seat);
        Ok(())
    }

    pub(super) fn boot_image(&mut self, node: NodeId, lease: &Lease, image: DiskId, seed: Seed) -> Result<()> {
        let image = self.booked_disk(image, lease.project)?;
        self.require_storage(lease.project, image.size)?;
        let seat = self.seat(node, lease, &image, seed)?;
        let name = self.numbered_name::<Disk>(lease.project, &format!("{}-{}", lease.name, seat.node_name));
        let volume = self.derive_disk(name, lease.project, &image, image.size);
        self.begin_boot(&volume, seat);
        Ok(())
    }

    fn seat(&mut self, id: NodeId, lease: &Lease, disk: &Disk, seed: Seed) -> Result<Seat> {
        let (node, project) = (self.nodes[id].clone(), lease.project);
        let (launch, guard) = self.guarded_launch(&node, lease, disk, seed.install)?;
        if seed.install && !self.attachments_on(id).is_empty() {
            refuse!(
                Conflict,
                "{} has data volumes, which a system on a local disk cannot have; detach them",
                node.name
            );
        }
        if seed.install && node.owner != Some(project) && self.machines[id].upkeep.disks == DiskContent::Kept {
            refuse!(Conflict, "the local disks of {} hold its owner's data, so nothing is installed there", node.name);
        }
        let link = self.join_boot_network(id, project)?;
        let mac = node.nics.iter().find(|nic| nic.name == link.nic).and_then(|nic| nic.mac.clone());
        if mac.is_none() && !node.is_simulated() {
            refuse!(
                Conflict,
                "{} cannot boot from the network: the inventory lacks the MAC address of {}",
                node.name,
                link.nic
            );
        }
        Ok(Seat {
            node: id,
            node_name: node.name.clone(),
            mac: mac.filter(|_| !node.is_simulated()),
            vlan: link.vlan,
            host: self.free_host()?,
            netboot: true,
            launch,
            attempt: 0,
            seed,
            public: Vec::new(),
            guard,
        })
    }

    /// Unique in the whole site although boot networks never meet, so that an address means one machine.
    fn free_host(&self) -> Result<u16> {
        let next = self.index.hosts.get_max().map(|host| host + 1);
        match next.into_iter().chain(HOSTS).find(|host| HOSTS.contains(host) && !self.index.hosts.contains(host)) {
            Some(host) => Ok(host),
            None => refuse!(DoesNotFit, "the boot networks have no address left"),
        }
    }

    fn begin_boot(&mut self, volume: &Disk, seat: Seat) {
        let (node, was_warm) = (seat.node, self.machines[seat.node].is_warm());
        let warm = was_warm && seat.launch != Launch::Ibft;
        // Its data volumes stay.
        let before = self.exports_on(node).into_iter().filter(|id| self.exports[*id].seat().is_some());
        before.collect::<Vec<_>>().into_iter().for_each(|id| self.retire_export(id, ExportState::Draining));
        let export = self.reserve_export(volume, ExportPlace::Node(seat));
        self.edit_machine(node, |machine| {
            machine.boot = Some(Boot { export, step: BootStep::Connecting, retried: false, warm });
            (machine.boot_failure, machine.upkeep.staged_in, machine.upkeep.cold_because) = (None, None, None);
            (machine.boot_device, machine.boot_once) = (BootDevice::Network, false);
            if !machine.power.is_off() && !was_warm {
                machine.power.command(PowerOrder::Switch(PowerAction::Shutdown));
            }
        });
        if self.machines[node].cut_off.is_some() {
            self.end_cut_off(node);
        }
        self.publish_addresses(node);
        self.wake_in(node, self.settings.boot_stall);
        self.log_for_holder(
            node,
            "node.boot",
            format!("from the volume {}{}", volume.name, if warm { ", warm" } else { "" }),
        );
        if was_warm && !warm {
            self.note_cold(node, "its volume starts only by its own boot loader");
        }
    }

    pub(super) fn advance_boot(&mut self, machine: &Machine) {
        let node = machine.id;
        if machine.power.is_off() && machine.cut_off == Some(CutOff::UntilOff) {
            self.edit_machine(node, |machine| machine.cut_off = None);
            return self.rewire(node, |_| {});
        }
        if machine.power.is_off() {
            let draining = |id: &ExportId| self.exports[*id].state == ExportState::Draining;
            for export in self.exports_on(node).into_iter().filter(draining).collect::<Vec<_>>() {
                self.retire_export(export, ExportState::Closing);
            }
        }
        self.exports_on(node).into_iter().for_each(|export| self.open_if_clear(export));
        let Some(boot) = machine.boot else { return };
        let export = self.exports[boot.export].clone();
        let volume = self.disks[export.volume].clone();
        match boot.step {
            BootStep::Connecting if volume.state == DiskState::Failed => {
                self.edit_machine(node, |machine| machine.boot = None);
                self.retire_export(export.id, ExportState::Closing);
                self.fail_boot(
                    node,
                    format!("its volume could not be made: {}", volume.failure.as_deref().unwrap_or_default()),
                );
            }
            BootStep::Connecting if machine.cut_off.is_none() => {
                let has_disks = self.exports_on(node).into_iter().all(|id| self.exports[id].state == ExportState::Open);
                match has_disks && machine.wiring.is_confirmed() && machine.power.order.is_none() {
                    true if boot.warm => self.reach(node, BootStep::Warm),
                    true => self.power_up(node, PowerAction::Cycle),
                    false => {}
                }
            }
            BootStep::PoweringOn if machine.power.order.is_none() => match machine.power.failure {
                Some(_) => {
                    self.stop_following_boot(node);
                    self.fail_boot(node, "its BMC did not power it on; a power cycle tries again".into());
                    self.node_failed(node, "its BMC did not power it on".into());
                }
                // Nothing runs on a simulated node, so there is nothing more to wait for.
                None if self.nodes[node].is_simulated() => self.reach(node, BootStep::Ready),
                None => self.reach(node, BootStep::Firmware),
            },
            _ => {}
        }
    }

    /// Starts a node that has its volume, and follows it afresh.
    pub(super) fn power_up(&mut self, node: NodeId, action: PowerAction) {
        self.edit_seat(node, |seat| seat.attempt += 1);
        self.edit_run(node, |run| *run = Run::default());
        self.edit_boot(node, |boot| boot.warm = false);
        self.stop_following_boot(node);
        self.edit_machine(node, |machine| machine.power.command(PowerOrder::Switch(action)));
        let is_installed = self.seat_of(node).is_some_and(|seat| seat.launch == Launch::Installed);
        if self.machines[node].boot_device == if is_installed { BootDevice::Disk } else { BootDevice::Network } {
            self.reach(node, BootStep::PoweringOn);
        }
    }

    pub(super) fn stop_following_boot(&mut self, node: NodeId) {
        self.reach(node, BootStep::Idle);
    }

    pub(super) fn reach(&mut self, node: NodeId, step: BootStep) {
        let is_kexec = self.machines[node].boot.is_some_and(|boot| boot.warm) && step < BootStep::Installing;
        let patience = self.settings.boot_stall.min(if is_kexec { KEXEC_PATIENCE } else { SignedDuration::MAX });
        let wake = step.is_under_way().then(|| self.now + patience);
        self.edit_boot(node, |boot| boot.step = step);
        self.edit_machine(node, |machine| (machine.wake, machine.boot_failure) = (wake, None));
        if step >= BootStep::Disk {
            self.edit_machine(node, |machine| machine.suspect = None);
        }
        if step == BootStep::Ready {
            self.log_for_holder(node, "node.ready", "");
        }
    }

    pub(super) fn boot_stalled(&mut self, node: NodeId) {
        let Some(boot) = self.machines[node].boot else { return };
        let last = format!("the last step was \"{}\" ({})", boot.step, boot.step.describe(false));
        if boot.step == BootStep::Connecting {
            self.fail_boot(node, format!("the boot has not begun, and is still being tried; {last}"));
        } else if boot.warm && boot.step < BootStep::Disk {
            self.boot_cold(node, &format!("its warm start stalled; {last}"));
        } else if boot.retried {
            self.fail_boot(node, format!("the boot stalled, and again after a power cycle; {last}. `rackshare node console --log` shows what the node printed"));
            // Once it has its disk, a stall is as likely the image's fault.
            if boot.step < BootStep::Disk {
                self.node_failed(node, format!("it did not boot from the network; {last}"));
            }
        } else {
            self.log_for_holder(
                node,
                "node.boot-retry",
                format!("the boot stalled, so the node is power-cycled; {last}"),
            );
            self.edit_boot(node, |boot| boot.retried = true);
            self.power_up(node, PowerAction::Cycle);
        }
    }

    pub(super) fn fail_boot(&mut self, node: NodeId, reason: String) {
        self.log_for_holder(node, "node.boot-failed", &reason);
        self.edit_machine(node, |machine| (machine.wake, machine.boot_failure) = (None, Some(reason)));
    }

    pub(super) fn edit_boot(&mut self, node: NodeId, change: impl FnOnce(&mut Boot)) {
        self.edit_machine(node, |machine| machine.boot.as_mut().map_or((), change));
    }

    pub(super) fn edit_seat(&mut self, node: NodeId, change: impl FnOnce(&mut Seat)) {
        if let Some(boot) = self.machines[node].boot {
            self.edit(boot.export, |export: &mut Export| {
                if let ExportPlace::Node(seat) = &mut export.place {
                    change(seat);
                }
            });
        }
    }
}
