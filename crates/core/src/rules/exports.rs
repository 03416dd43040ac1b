//! Who writes a volume. One export closes, confirmed by the provisioner, before the next opens.

use crate::model::{Disk, DiskKind, DiskState, Export, ExportPlace, ExportState, PowerAction, PowerOrder, Role};
use crate::refusal::{Result, refuse};
use crate::{Actor, DiskId, ExportId, NodeId, Txn};
use std::sync::Arc;

impl Txn<'_> {
    /// Refuses a volume that is in use by anything but `except`. One whose holder is on its way out can be queued for.
    pub(super) fn require_unclaimed(&self, volume: &Disk, except: Option<NodeId>) -> Result<()> {
        let name = &volume.name;
        match self.exports_of(volume.id).find(|export| !export.is_leaving()).map(|export| export.seat()) {
            Some(Some(seat)) if Some(seat.node) != except => {
                refuse!(
                    Conflict,
                    "{} runs from the volume {name}; end its lease, or `rackshare volume release {name}`",
                    seat.node_name
                )
            }
            Some(None) => {
                refuse!(Conflict, "the volume {name} is exported; `rackshare volume release {name}` ends that")
            }
            _ => Ok(()),
        }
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
        });
        id
    }

    pub(super) fn open_if_clear(&mut self, id: ExportId) {
        let export = &self.exports[id];
        if export.state == ExportState::Reserved
            && self.disks[export.volume].state == DiskState::Ready
            && self.exports_of(export.volume).count() == 1
            && export.seat().is_none_or(|seat| self.exports_on(seat.node).len() == 1)
        {
            self.edit(id, |export: &mut Export| export.state = ExportState::Opening);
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
        let volume = self.exports[id].volume;
        self.remove::<Export>(id);
        self.delete_if_unused(volume);
    }

    pub(super) fn retire_exports_on(&mut self, node: NodeId, state: ExportState) {
        self.exports_on(node).into_iter().for_each(|export| self.retire_export(export, state));
    }

    /// A node that runs from the volume is shut down first.
    pub(super) fn retire_exports_of(&mut self, volume: DiskId) {
        let Some(export) = self.exports_of(volume).find(|export| !export.is_leaving()).cloned() else { return };
        let Some(node) = export.seat().map(|seat| seat.node) else {
            return self.retire_export(export.id, ExportState::Closing);
        };
        self.stop_following_boot(node);
        self.edit_machine(node, |machine| {
            machine.boot = None;
            machine.power.command(PowerOrder::Switch(PowerAction::Shutdown));
        });
        self.retire_export(export.id, ExportState::Draining);
    }

    pub(super) fn snapshot_on_close(&mut self, node: NodeId) {
        if let Some(boot) = self.machines[node].boot {
            self.edit(boot.export, |export: &mut Export| export.snapshot = true);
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
        if let Some(volume) = self.disks.get(volume).filter(|volume| volume.state == DiskState::Ready).cloned() {
            let name = self.numbered_name::<Disk>(volume.project, &format!("{}-final", volume.name));
            self.as_site(|txn| txn.derive_disk(name, volume.project, &volume, volume.size));
        }
    }

    /// Lets whatever waits for this volume go on.
    pub(super) fn advance_users_of(&mut self, volume: DiskId) {
        for export in self.exports_of(volume).cloned().collect::<Vec<_>>() {
            match export.seat() {
                Some(seat) => self.advance(seat.node),
                None => self.open_if_clear(export.id),
            }
        }
    }

    /// Serves a volume at the provisioner's portal. Asking again gives the same export.
    pub fn export_volume(&mut self, actor: &Actor, volume: &str) -> Result<Arc<Export>> {
        let volume = self.own_disk(actor, DiskKind::Volume, volume, Role::Member)?;
        if let Some(export) = self.exports_of(volume.id).find(|export| !export.is_leaving() && export.seat().is_none())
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
    pub fn export_opened(&mut self, id: ExportId, result: std::result::Result<(), String>) {
        if self.exports.get(id).is_some_and(|export| matches!(export.state, ExportState::Opening | ExportState::Open)) {
            let export = self.edit(id, |export: &mut Export| {
                export.state = if result.is_ok() { ExportState::Open } else { export.state };
                export.failure = result.err();
            });
            self.advance_users_of(export.volume);
        }
    }

    /// From the provisioner: nothing can write through this export any more.
    pub fn export_closed(&mut self, id: ExportId) {
        let Some(export) = self.exports.get(id).filter(|export| export.state == ExportState::Closing).cloned() else {
            return;
        };
        let name = self.disks[export.volume].name.clone();
        self.as_site(|txn| txn.log(Some(export.project), "volume.close", name, ""));
        if export.snapshot {
            self.final_snapshot(export.volume);
        }
        self.forget_export(id);
        self.advance_users_of(export.volume);
        if let Some(seat) = export.seat() {
            self.vlans_released([seat.vlan]);
            self.advance(seat.node);
        }
    }
}
