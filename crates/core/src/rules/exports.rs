//! Who has a volume: one writer, or any number of readers. The next opens once the provisioner has closed the last.

use crate::model::{BootStep, Disk, DiskKind, DiskState, Export, ExportPlace, ExportState};
use crate::model::{LeaseEvent, PowerAction, PowerOrder, Role};
use crate::refusal::{Result, refuse};
use crate::table::under;
use crate::{Actor, DiskId, ExportId, NodeId, Txn};
use std::sync::Arc;

/// One whose holder is on its way out can be queued for.
fn require_none_stays<'a>(volume: &Disk, mut exports: impl Iterator<Item = &'a Arc<Export>>) -> Result<()> {
    let name = &volume.name;
    match exports.find(|export| !export.is_leaving()).map(|export| &export.place) {
        Some(ExportPlace::Node(seat)) => refuse!(
            Conflict,
            "{} runs from the volume {name}; end its lease, or `rackshare volume release {name}`",
            seat.node_name
        ),
        Some(ExportPlace::Bay(bay)) => refuse!(
            Conflict,
            "the volume {name} is attached to {}; `rackshare volume release {name}` detaches it everywhere",
            bay.node_name
        ),
        Some(ExportPlace::Portal) => {
            refuse!(Conflict, "the volume {name} is exported; `rackshare volume release {name}` ends that")
        }
        None => Ok(()),
    }
}

impl crate::State {
    /// What a provisioner says counts only while the export is still its own.
    pub(super) fn reported_export(&self, id: ExportId, epoch: u64) -> Option<Arc<Export>> {
        self.exports.get(id).filter(|export| export.epoch == epoch && export.state != ExportState::Reserved).cloned()
    }
}

impl Txn<'_> {
    /// Refuses a volume that is in use, unless it is only that `except` runs from it.
    pub(super) fn require_unclaimed(&self, volume: &Disk, except: Option<NodeId>) -> Result<()> {
        let is_other = |export: &&Arc<Export>| export.seat().is_none_or(|seat| Some(seat.node) != except);
        require_none_stays(volume, self.exports_of(volume.id).filter(is_other))
    }

    pub(super) fn require_unwritten(&self, volume: &Disk) -> Result<()> {
        require_none_stays(volume, under(&self.index.writers, volume.id).map(|id| &self.exports[id]))
    }

    pub(super) fn reserve_export(&mut self, volume: &Disk, place: ExportPlace) -> ExportId {
        let id = self.fresh();
        self.put(Export {
            id,
            volume: volume.id,
            project: volume.project,
            state: ExportState::Reserved,
            failure: None,
            place,
            snapshot: false,
            provisioner: None,
            epoch: 0,
            interrupted: false,
        });
        id
    }

    pub(super) fn open_if_clear(&mut self, id: ExportId) {
        let export = &self.exports[id];
        let alone = || match export.writes() {
            true => self.exports_of(export.volume).nth(1).is_none(),
            false => under(&self.index.writers, export.volume).next().is_none(),
        };
        // A node's LUNs are one target's, so those of its last holder must be gone.
        let node_is_clear = |node| {
            !self.exports_on(node).into_iter().any(|other| self.exports[other].is_leaving())
                && (!export.interrupted || self.machines[node].power.is_off())
        };
        if export.state == ExportState::Reserved
            && self.disks[export.volume].state == DiskState::Ready
            && alone()
            && export.node().is_none_or(node_is_clear)
        {
            self.edit(id, |export: &mut Export| (export.state, export.interrupted) = (ExportState::Opening, false));
            self.post(id);
        }
    }

    /// Moves an export toward its end, never back. One that the provisioner has not heard of just goes.
    pub(super) fn retire_export(&mut self, id: ExportId, state: ExportState) {
        if self.exports[id].state == ExportState::Reserved {
            self.forget_export(id);
        } else {
            self.edit(id, |export: &mut Export| export.state = export.state.max(state));
        }
    }

    fn forget_export(&mut self, id: ExportId) {
        let export = self.exports[id].clone();
        self.remove::<Export>(id);
        export.watched_by().into_iter().chain([export.volume]).for_each(|disk| self.delete_if_unused(disk));
    }

    pub(super) fn retire_exports_on(&mut self, node: NodeId, state: ExportState) {
        self.exports_on(node).into_iter().for_each(|export| self.retire_export(export, state));
    }

    /// A node that runs from the volume is shut down first.
    pub(super) fn retire_exports_of(&mut self, volume: DiskId) {
        for export in self.exports_of(volume).filter(|export| !export.is_leaving()).cloned().collect::<Vec<_>>() {
            let Some(node) = export.seat().map(|seat| seat.node) else {
                self.retire_export(export.id, ExportState::Closing);
                export.node().into_iter().for_each(|node| self.advance(node));
                continue;
            };
            self.stop_following_boot(node);
            self.edit_machine(node, |machine| {
                machine.boot = None;
                machine.power.command(PowerOrder::Switch(PowerAction::Shutdown));
            });
            self.retire_export(export.id, ExportState::Draining);
        }
    }

    pub(super) fn snapshot_on_close(&mut self, node: NodeId) {
        match self.machines[node].boot.map(|boot| self.exports[boot.export].clone()) {
            // It will never open, but the one before it may still be closing.
            Some(export) if export.state == ExportState::Reserved => self.snapshot_when_closed(export.volume),
            Some(export) => drop(self.edit(export.id, |export: &mut Export| export.snapshot = true)),
            None => {}
        }
    }

    /// For a volume that no node of its lease runs from, though the last may still be shutting down.
    pub(super) fn snapshot_when_closed(&mut self, volume: DiskId) {
        let closing = self.exports_of(volume).find(|export| export.is_leaving()).map(|export| export.id);
        match closing {
            Some(export) => drop(self.edit(export, |export: &mut Export| export.snapshot = true)),
            None => self.final_snapshot(volume),
        }
    }

    fn final_snapshot(&mut self, volume: DiskId) {
        let has_content = |volume: &&Arc<Disk>| matches!(volume.state, DiskState::Ready | DiskState::Changing);
        if let Some(volume) = self.disks.get(volume).filter(has_content).cloned() {
            if self.is_over_storage_quota(volume.project) {
                let why = "its final snapshot was not made, since the project is over its max_storage_gb";
                return self.as_site(|txn| txn.log(Some(volume.project), "volume.failed", &volume.name, why));
            }
            let name = self.numbered_name::<Disk>(volume.project, &format!("{}-final", volume.name));
            self.as_site(|txn| txn.derive_disk(name, volume.project, &volume, volume.size));
        }
    }

    /// Lets whatever waits for this volume go on.
    pub(super) fn advance_users_of(&mut self, volume: DiskId) {
        let waiting: Vec<_> = under(&self.index.reserved, volume).map(|id| self.exports[id].clone()).collect();
        for export in waiting {
            match export.node() {
                Some(node) => self.advance(node),
                None => self.open_if_clear(export.id),
            }
        }
    }

    /// Serves a volume at the provisioner's portal. Asking again gives the same export.
    pub fn export_volume(&mut self, actor: &Actor, volume: &str) -> Result<Arc<Export>> {
        let volume = self.own_disk(actor, DiskKind::Volume, volume, Role::Member)?;
        if let Some(export) = self.exports_of(volume.id).find(|export| !export.is_leaving() && export.node().is_none())
        {
            return Ok(export.clone());
        }
        self.require_unclaimed(&volume, None)?;
        super::disks::require_ready(&volume)?;
        let id = self.reserve_export(&volume, ExportPlace::Portal);
        self.open_if_clear(id);
        self.log(Some(volume.project), "volume.export", &volume.name, "");
        Ok(self.exports[id].clone())
    }

    pub fn release_volume(&mut self, actor: &Actor, volume: &str) -> Result<Arc<Disk>> {
        let volume = self.own_disk(actor, DiskKind::Volume, volume, Role::Member)?;
        // An earlier shutdown may have failed, or been overtaken by a power-on.
        let draining = self.exports_of(volume.id).find(|export| export.state == ExportState::Draining);
        if let Some(node) = draining.and_then(|export| export.seat()).map(|seat| seat.node) {
            self.edit_machine(node, |machine| {
                if machine.holder().is_some() && machine.power.order.is_none() {
                    machine.power.command(PowerOrder::Switch(PowerAction::Shutdown));
                }
            });
        }
        self.retire_exports_of(volume.id);
        self.log(Some(volume.project), "volume.release", &volume.name, "");
        Ok(volume)
    }

    /// From the provisioner, which keeps trying after a failure.
    pub fn export_opened(&mut self, id: ExportId, epoch: u64, result: std::result::Result<(), String>) {
        if self.reported_export(id, epoch).is_some_and(|export| !export.is_leaving()) {
            let export = self.edit(id, |export: &mut Export| {
                export.state = if result.is_ok() { ExportState::Open } else { export.state };
                export.failure = result.err();
            });
            export.node().into_iter().for_each(|node| self.advance(node));
        }
    }

    /// From the provisioner, whose host went down with writes that the holder had not flushed. The holder believes
    /// them done, and would damage its file system if it went on. So it loses its power too, as with a local disk.
    pub fn export_interrupted(&mut self, id: ExportId, epoch: u64) {
        let Some(export) = self.reported_export(id, epoch) else { return };
        let name = self.disks[export.volume].name.clone();
        let why = format!("the provisioner lost writes to {name} that were not flushed");
        self.log(Some(export.project), "volume.interrupted", &name, &why);
        let Some(node) = export.node().filter(|_| !export.is_leaving()) else {
            return self.retire_export(id, ExportState::Closing);
        };
        self.edit(id, |export: &mut Export| {
            (export.state, export.provisioner, export.interrupted) = (ExportState::Reserved, None, true)
        });
        let machine = self.machines[node].clone();
        if let Some(lease) = machine.holder().filter(|_| !machine.power.is_off()) {
            self.edit_machine(node, |machine| machine.power.command(PowerOrder::Switch(PowerAction::Off)));
            self.edit_run(node, |run| run.stopping = true);
            let fate = if self.awaits_tenants_start(node) {
                self.stop_following_boot(node);
                "powered off, and stays so after its alarm"
            } else {
                self.edit_boot(node, |boot| {
                    (boot.step, boot.retried, boot.warm) = (BootStep::Connecting, false, false)
                });
                self.wake_in(node, self.settings.boot_stall);
                "started afresh"
            };
            let detail = format!("{} is {fate}, because {why}", self.nodes[node].name);
            self.announce(&self.leases[lease].clone(), LeaseEvent::Degraded, &detail);
        }
        self.advance(node);
    }

    /// From the provisioner: nothing can write through this export any more.
    pub fn export_closed(&mut self, id: ExportId, epoch: u64) {
        let Some(export) = self.reported_export(id, epoch).filter(|export| export.state == ExportState::Closing) else {
            return;
        };
        let name = self.disks[export.volume].name.clone();
        self.as_site(|txn| txn.log(Some(export.project), "volume.close", name, ""));
        if export.snapshot {
            self.final_snapshot(export.volume);
        }
        self.forget_export(id);
        self.advance_users_of(export.volume);
        self.vlans_released(export.seat().map(|seat| seat.vlan));
        export.node().into_iter().for_each(|node| self.advance(node));
    }
}
