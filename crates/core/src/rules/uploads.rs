//! Images whose content is still arriving. They wait for their sender to come back, but not for ever.

use crate::model::{Disk, DiskKind, DiskState, Role};
use crate::refusal::{Result, refuse};
use crate::request::NewImage;
use crate::{Actor, DiskId, Name, State, Txn};
use jiff::{SignedDuration, Timestamp};
use std::sync::Arc;

const UPLOAD_LIFETIME: SignedDuration = SignedDuration::from_hours(24);
/// In one project. Each may take up as much space as an image.
const MAX_UNFINISHED: usize = 16;

impl Disk {
    pub(crate) fn upload_expiry(&self) -> Option<Timestamp> {
        (self.state == DiskState::Uploading).then(|| self.upload_touched.unwrap_or(self.created) + UPLOAD_LIFETIME)
    }
}

impl State {
    /// An image whose content the caller may give.
    pub fn uploaded_by(&self, actor: &Actor, reference: &str) -> Result<Arc<Disk>> {
        let image = self.own_disk(actor, DiskKind::Image, reference, Role::Member)?;
        if image.public {
            actor.require_operator()?;
        }
        Ok(image)
    }
}

impl Txn<'_> {
    /// Like [`Self::create_image`], but keeps an unfinished image that was asked for in the same way.
    pub fn begin_upload(&mut self, actor: &Actor, request: &NewImage) -> Result<Arc<Disk>> {
        let project = self.home(actor, request.project.as_deref(), Role::Member)?.id;
        let is_same = |disk: &&Arc<Disk>| {
            (disk.project, disk.state, disk.public, disk.boot)
                == (project, DiskState::Uploading, request.public, request.boot)
                && disk.user.as_str() == request.user.as_deref().unwrap_or("root")
        };
        let unfinished = self.disks.named(&Name::parse(&request.name)?).find(is_same).cloned();
        let image = unfinished.map_or_else(|| self.create_image(actor, request), Ok)?;
        self.accept_content(actor, &image.id.to_string())
    }

    /// Lets bytes come for an image.
    pub fn accept_content(&mut self, actor: &Actor, reference: &str) -> Result<Arc<Disk>> {
        let image = self.uploaded_by(actor, reference)?;
        if image.state != DiskState::Uploading {
            refuse!(Conflict, "the image {} has its content, and never changes; import another", image.name);
        }
        if image.upload_touched.is_none() {
            let is_unfinished = |disk: &&Arc<Disk>| {
                disk.project == image.project && disk.state == DiskState::Uploading && disk.upload_touched.is_some()
            };
            let others: Vec<_> = self.disks.iter().filter(is_unfinished).map(|disk| &disk.name).collect();
            if others.len() >= MAX_UNFINISHED {
                refuse!(
                    Policy,
                    "the project has {MAX_UNFINISHED} unfinished uploads ({}); finish one, or delete its image",
                    super::some_of(others)
                );
            }
        }
        self.touch_upload(image.id);
        Ok(self.disks[image.id].clone())
    }

    /// Puts off its expiry.
    pub fn touch_upload(&mut self, id: DiskId) {
        if self.is_uploading(id) {
            let now = self.this_second();
            self.edit(id, |disk: &mut Disk| disk.upload_touched = Some(now));
        }
    }

    /// From the provisioner: the upload has become a disk of `size` bytes. The error is why the image was deleted instead.
    pub fn upload_stored(
        &mut self,
        id: DiskId,
        size: u64,
        sha256: Option<String>,
        system: rackshare_facts::System,
    ) -> std::result::Result<(), String> {
        if !self.is_uploading(id) {
            return Ok(());
        }
        // Other disks may have taken the room since the upload began.
        let room = self.require_storage(self.disks[id].project, size).map_err(|refusal| refusal.message);
        self.edit(id, |disk: &mut Disk| {
            (disk.sha256, disk.upload_touched, disk.system) = (sha256, None, super::launch::worth_keeping(system))
        });
        self.disk_made(id, room.clone().map(|()| size));
        room
    }

    pub(crate) fn expire_upload(&mut self, id: DiskId) {
        self.disk_made(id, Err(format!("its upload was left unfinished for {UPLOAD_LIFETIME:#}")));
    }

    fn is_uploading(&self, id: DiskId) -> bool {
        self.disks.get(id).is_some_and(|disk| disk.state == DiskState::Uploading)
    }
}
