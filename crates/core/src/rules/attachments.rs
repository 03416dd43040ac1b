//! Data volumes: further disks of a leased node, with one writer or many readers.

use crate::model::{Bay, Bound, DataDisk, Disk, DiskKind, Export, ExportPlace, ExportState, Lease, Role};
use crate::refusal::{Result, refuse};
use crate::request::VolumeAttachment;
use crate::{Actor, NodeId, State, Txn};
use std::sync::Arc;

/// The root volume and the seed come first.
const FIRST_LUN: u8 = 2;
const MOST_PER_NODE: usize = 32;
const MOST_NODES: usize = 5000;

impl State {
    /// Those that are not on their way out, in the order of their LUNs.
    pub fn attachments_on(&self, node: NodeId) -> Vec<&Arc<Export>> {
        let exports = self.exports_on(node).into_iter().map(|id| &self.exports[id]);
        let mut attached: Vec<_> = exports.filter(|export| export.bay().is_some() && !export.is_leaving()).collect();
        attached.sort_by_key(|export| export.bay().map(|bay| bay.lun));
        attached
    }

    pub(super) fn data_disks_on(&self, node: NodeId) -> Vec<DataDisk> {
        let attached = self.attachments_on(node).into_iter();
        let disk = |export: &Arc<Export>| {
            export.bay().map(|bay| DataDisk { volume: export.volume, read_only: bay.read_only, lun: Some(bay.lun) })
        };
        attached.filter_map(disk).collect()
    }

    /// For all nodes of a lease, so only to read.
    pub(super) fn booked_data(&self, actor: &Actor, references: &[String]) -> Result<Vec<DataDisk>> {
        if references.len() > MOST_PER_NODE {
            refuse!(Invalid, "a node takes at most {MOST_PER_NODE} data volumes");
        }
        let mut data = Vec::new();
        for reference in references {
            let volume = self.own_disk(actor, DiskKind::Volume, reference, Role::Member)?;
            super::disks::require_ready(&volume)?;
            let disk = DataDisk { volume: volume.id, read_only: true, lun: None };
            if data.contains(&disk) {
                refuse!(Invalid, "the volume {} is named twice", volume.name);
            }
            data.push(disk);
        }
        Ok(data)
    }
}

impl Txn<'_> {
    /// To all the nodes or to none. Asking again changes nothing.
    pub fn attach_volume(&mut self, actor: &Actor, volume: &str, request: &VolumeAttachment) -> Result<Arc<Disk>> {
        let volume = self.own_disk(actor, DiskKind::Volume, volume, Role::Member)?;
        super::disks::require_ready(&volume)?;
        match request.nodes.len() {
            2.. if !request.read_only => {
                refuse!(Invalid, "only one node can write a volume; attach it to several with --read-only")
            }
            1..=MOST_NODES => {}
            _ => refuse!(Invalid, "name from 1 to {MOST_NODES} nodes"),
        }
        let disk = DataDisk { volume: volume.id, read_only: request.read_only, lun: None };
        for node in &request.nodes {
            let node = self.nodes.find(node)?;
            let lease = self.tenancy(&actor.scoped_to(volume.project), &node, Role::Member)?;
            if !self.data_disks_on(node.id).into_iter().any(|has| DataDisk { lun: None, ..has } == disk) {
                self.attach_disk(node.id, &lease, disk)?;
                self.advance(node.id);
            }
        }
        Ok(self.disks[volume.id].clone())
    }

    pub(super) fn attach_disk(&mut self, node: NodeId, lease: &Lease, disk: DataDisk) -> Result<()> {
        self.require_boot_service(node)?;
        if self.seat_of(node).is_some_and(|seat| seat.seed.install) {
            refuse!(
                Conflict,
                "{} runs from a local disk, so it has no session for data volumes",
                self.nodes[node].name
            );
        }
        let volume = self.booked_disk(disk.volume, lease.project)?;
        match disk.read_only {
            true => self.require_unwritten(&volume)?,
            false => self.require_unclaimed(&volume, None)?,
        }
        let node_name = self.nodes[node].name.clone();
        let taken: Vec<_> = self.attachments_on(node).iter().filter_map(|export| Some(export.bay()?.lun)).collect();
        // In turn, since a guest that still has a detached disk mounted would write to the next at that number.
        let last = self.machines[node].last_lun;
        let mut in_turn =
            disk.lun.into_iter().chain((FIRST_LUN..=u8::MAX).skip_while(|lun| *lun <= last)).chain(FIRST_LUN..=last);
        let Some(lun) = in_turn.find(|lun| !taken.contains(lun)).filter(|_| taken.len() < MOST_PER_NODE) else {
            refuse!(Conflict, "{node_name} has {MOST_PER_NODE} data volumes, and takes no more; detach one");
        };
        self.edit_machine(node, |machine| machine.last_lun = lun);
        self.reserve_export(&volume, ExportPlace::Bay(Bay { node, node_name, lun, read_only: disk.read_only }));
        let how = if disk.read_only { ", read-only" } else { "" };
        self.log_for_holder(node, "volume.attach", format!("{} at LUN {lun}{how}", volume.name));
        Ok(())
    }

    /// At once, as if a cable were pulled.
    pub fn detach_volume(&mut self, actor: &Actor, volume: &str, node: &str) -> Result<Arc<Disk>> {
        let volume = self.own_disk(actor, DiskKind::Volume, volume, Role::Member)?;
        let node = self.nodes.find(node)?;
        let attached = self.attachments_on(node.id).into_iter().find(|export| export.volume == volume.id);
        let Some(export) = attached.map(|export| export.id) else {
            refuse!(NotFound, "the volume {} is not attached to {}", volume.name, node.name);
        };
        self.retire_export(export, ExportState::Closing);
        self.log(Some(volume.project), "volume.detach", &node.name, &volume.name);
        self.advance(node.id);
        Ok(volume)
    }

    /// Whether the lease could have its data volumes, and room for its clones and snapshots, as things stand.
    pub(super) fn check_disks(&self, lease: &Lease) -> Result<()> {
        for volume in lease.data.iter().filter_map(|disk| self.disks.get(disk.volume)) {
            if self.volumes_of(lease).any(|root| root == volume.id) {
                refuse!(Invalid, "a node runs from the volume {}, so the others cannot read it", volume.name);
            }
            self.require_no_other_writer(lease, volume)?;
        }
        let image = lease.boot.as_ref().and_then(|boot| self.disks.get(boot.image?));
        let needs_clone = |place: &&Bound| {
            self.machines[place.id].holder() != Some(lease.id) && self.awaited_volume(lease, place).is_none()
        };
        let clones = image.map_or(0, |image| image.size) * lease.nodes().filter(needs_clone).count() as u64;
        let volumes = self.volumes_of(lease).filter_map(|volume| self.disks.get(volume)).map(|volume| volume.size);
        let snapshots = if lease.snapshot { clones + volumes.sum::<u64>() } else { 0 };
        self.require_storage(lease.project, clones + snapshots)
    }
}
