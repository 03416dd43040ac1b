//! Making, growing, renaming and rolling back volumes.

use super::disks::require_ready;
use crate::model::{Disk, DiskChange, DiskKind, DiskState, Role};
use crate::refusal::{Result, refuse};
use crate::request::{NewVolume, Rollback, VolumeUpdate};
use crate::table::under;
use crate::{Actor, DiskId, Name, Txn};
use std::sync::Arc;

const LARGEST_VOLUME: u64 = 8 << 40;

fn checked_size(size: u64, least: u64, whose: &str) -> Result<u64> {
    if !(least..=LARGEST_VOLUME).contains(&size) {
        refuse!(Invalid, "a volume's size is between {whose}{least} bytes, and {} TiB", LARGEST_VOLUME >> 40);
    }
    Ok(size.next_multiple_of(512))
}

impl Txn<'_> {
    pub fn create_volume(&mut self, actor: &Actor, request: &NewVolume) -> Result<Arc<Disk>> {
        let project = self.home(actor, request.project.as_deref(), Role::Member)?.id;
        let name = self.claim_disk_name(project, DiskKind::Volume, &request.name)?;
        let image = request.image.as_ref().map(|image| self.usable_image(actor, project, image)).transpose()?;
        let size = match (&image, request.size) {
            (Some(image), size) => checked_size(size.unwrap_or(image.size), image.size, "its image's, ")?,
            (None, Some(size)) => checked_size(size, 1, "")?,
            (None, None) => refuse!(Invalid, "give an image to clone, or the size of a blank volume"),
        };
        self.require_storage(project, size)?;
        let Some(image) = image else {
            self.log(Some(project), "volume.create", &name, "blank");
            let blank = self.new_disk(name, project, DiskKind::Volume, Name::joined("root", ""));
            return Ok(self.put(Disk { size, ..blank }));
        };
        Ok(self.derive_disk(name, project, &image, size))
    }

    pub fn update_volume(&mut self, actor: &Actor, volume: &str, update: &VolumeUpdate) -> Result<Arc<Disk>> {
        let volume = self.own_disk(actor, DiskKind::Volume, volume, Role::Member)?;
        if let Some(size) = update.size.filter(|size| size.checked_next_multiple_of(512) != Some(volume.size)) {
            let size = checked_size(size, volume.size, "what it has, since it cannot shrink, ")?;
            if self.exports_of(volume.id).any(|export| !export.writes()) {
                refuse!(
                    Conflict,
                    "nodes are reading the volume {0}; `rackshare volume release {0}` first",
                    volume.name
                );
            }
            self.begin_change(&volume, size, None)?;
            self.log(Some(volume.project), "volume.resize", &volume.name, format!("to {size} bytes"));
        }
        self.edit(volume.id, |volume: &mut Disk| volume.boot = update.boot.unwrap_or(volume.boot));
        update.name.iter().try_for_each(|name| self.rename_disk(volume.id, name))?;
        Ok(self.disks[volume.id].clone())
    }

    /// What was written since is lost, so it takes only a snapshot of this very volume, or the image that it began as.
    pub fn roll_back_volume(&mut self, actor: &Actor, volume: &str, request: &Rollback) -> Result<Arc<Disk>> {
        let volume = self.own_disk(actor, DiskKind::Volume, volume, Role::Member)?;
        let image = self.usable_image(actor, volume.project, &request.image)?;
        let name = &volume.name;
        if image.source != Some(volume.id) && volume.source != Some(image.id) {
            refuse!(
                Invalid,
                "{} is neither a snapshot of {name} nor its image; `rackshare volume create` makes a volume of it",
                image.name
            );
        }
        self.require_unclaimed(&volume, None)?;
        if self.exports_of(volume.id).next().is_some() {
            refuse!(
                Conflict,
                "the volume {name} is still being closed; `rackshare volume release {name}` waits for that"
            );
        }
        self.begin_change(&volume, volume.size.max(image.size), Some(image.id))?;
        self.log(Some(volume.project), "volume.rollback", name, format!("to {}", image.name));
        Ok(self.disks[volume.id].clone())
    }

    fn begin_change(&mut self, volume: &Disk, size: u64, back_to: Option<DiskId>) -> Result<()> {
        require_ready(volume)?;
        if under(&self.index.offspring, volume.id).next().is_some() {
            refuse!(Conflict, "a snapshot of {} is being made; try again when it is ready", volume.name);
        }
        self.require_storage(volume.project, size - volume.size)?;
        let change = Some(DiskChange { order: self.next_epoch(volume.id), size, back_to });
        self.edit(volume.id, |volume: &mut Disk| {
            (volume.state, volume.change, volume.failure) = (DiskState::Changing, change, None)
        });
        Ok(())
    }

    /// From the provisioner: the volume's size, or why it is as it was.
    pub fn disk_changed(&mut self, id: DiskId, order: u64, result: std::result::Result<u64, String>) {
        let Some(volume) = self.disks.get(id).filter(|volume| volume.state == DiskState::Changing).cloned() else {
            return;
        };
        let Some(change) = volume.change.filter(|change| change.order == order) else { return };
        let what = if change.back_to.is_some() { "rolled back" } else { "grown" };
        let failure = result.as_ref().err().map(|reason| format!("it could not be {what}: {reason}"));
        if let Some(failure) = &failure {
            self.log(Some(volume.project), "volume.failed", &volume.name, failure);
        }
        let size = result.unwrap_or(volume.size);
        self.put(Disk { state: DiskState::Ready, change: None, failure, size, ..Disk::clone(&volume) });
        self.advance_users_of(id);
        change.back_to.into_iter().for_each(|image| self.delete_if_unused(image));
    }
}
