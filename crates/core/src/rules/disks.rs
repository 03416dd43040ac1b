//! Images and volumes: their names and states. The provisioner does the work and reports it.

use crate::model::{Disk, DiskKind, DiskState, LeasePhase, Limit, Role};
use crate::refusal::{Result, refuse};
use crate::request::{ImageUpdate, NewImage, NewSnapshot};
use crate::table::under;
use crate::{Actor, DiskId, Name, ProjectId, State, Txn};
use std::sync::Arc;

pub(crate) fn require_ready(disk: &Disk) -> Result<()> {
    match (disk.state, &disk.failure) {
        (DiskState::Ready, _) => Ok(()),
        (_, Some(failure)) => refuse!(Conflict, "the {} {} could not be made: {failure}", disk.kind, disk.name),
        (state, None) => {
            refuse!(Conflict, "the {} {} is still {state}; try again when it is ready", disk.kind, disk.name)
        }
    }
}

/// A boot waits for a volume that is still being made or changed.
pub(super) fn require_not_failed(volume: &Disk) -> Result<()> {
    if volume.state == DiskState::Failed { require_ready(volume) } else { Ok(()) }
}

impl State {
    pub fn find_disk(&self, actor: &Actor, kind: DiskKind, reference: &str) -> Result<Arc<Disk>> {
        self.resolve(actor, &kind.to_string(), reference, |disk: &Disk| disk.kind == kind && !disk.is_gone())
    }

    /// Not one that the caller merely may use.
    pub fn own_disk(&self, actor: &Actor, kind: DiskKind, reference: &str, needed: Role) -> Result<Arc<Disk>> {
        let disk = self.find_disk(actor, kind, reference)?;
        actor.require(disk.project, needed)?;
        Ok(disk)
    }

    /// A viewer sees that an image exists, but not what is on it.
    pub fn readable_image(&self, actor: &Actor, reference: &str) -> Result<Arc<Disk>> {
        let image = self.find_disk(actor, DiskKind::Image, reference)?;
        let borrows = image.shared_with.iter().any(|project| actor.role_in(*project) >= Some(Role::Member));
        if !image.public && !borrows {
            actor.require(image.project, Role::Member)?;
        }
        require_ready(&image)?;
        Ok(image)
    }

    pub(super) fn usable_image(&self, actor: &Actor, project: ProjectId, reference: &str) -> Result<Arc<Disk>> {
        let image = self.find_disk(&actor.scoped_to(project), DiskKind::Image, reference)?;
        require_ready(&image)?;
        Ok(image)
    }

    /// How many bytes of images and volumes a project has.
    pub fn storage_used(&self, project: ProjectId) -> u64 {
        self.index.stored.get(&project).map_or(0, |bytes| u64::try_from(*bytes).unwrap_or(u64::MAX))
    }

    /// How many more it may have, if there is a limit.
    pub fn storage_room(&self, project: ProjectId) -> Option<u64> {
        Some((u64::from(self.limit(project, Limit::MaxStorageGb)?) << 30).saturating_sub(self.storage_used(project)))
    }

    pub(super) fn is_over_storage_quota(&self, project: ProjectId) -> bool {
        self.limit(project, Limit::MaxStorageGb).is_some_and(|most| self.storage_used(project) > u64::from(most) << 30)
    }

    pub(super) fn require_storage(&self, project: ProjectId, bytes: u64) -> Result<()> {
        match self.storage_room(project) {
            Some(room) if bytes > room => refuse!(
                Policy,
                "this takes {} MiB, and {} has {} MiB left of its max_storage_gb; delete images or volumes first",
                bytes.div_ceil(1 << 20),
                self.project_name(project),
                room >> 20
            ),
            _ => Ok(()),
        }
    }

    /// A lease needs its image and volumes until all of its nodes have been handed over.
    pub(super) fn require_unbooked(&self, disk: DiskId) -> Result<()> {
        self.require_no_bid_boots(disk)?;
        let image = &self.disks[disk];
        let waits = |lease: &&Arc<crate::model::Lease>| {
            let boots_it = lease.boot.as_ref().is_some_and(|boot| boot.image == Some(disk));
            let awaits = |node: &crate::model::Bound| {
                self.machines[node.id].holder() != Some(lease.id)
                    && (self.awaited_volume(lease, node).map_or(boots_it, |volume| volume == disk)
                        || lease.data_of(node).iter().any(|data| data.volume == disk))
            };
            // The owner of a shared image keeps the last word on it.
            lease.phase != LeasePhase::Ended
                && ((boots_it && image.public) || lease.project == image.project)
                && lease.nodes().any(awaits)
        };
        match self.leases.iter().find(waits) {
            Some(lease) if lease.project == image.project => {
                refuse!(
                    Conflict,
                    "the lease {} is going to use {}; end it, or wait until it has",
                    lease.name,
                    image.name
                )
            }
            Some(_) => refuse!(
                Conflict,
                "another project's lease is going to boot the image {}; an operator can end it",
                image.name
            ),
            None => Ok(()),
        }
    }
}

impl Txn<'_> {
    /// What never came to be gives way, so that a failed command can simply be run again.
    pub(super) fn claim_disk_name(&mut self, project: ProjectId, kind: DiskKind, name: &str) -> Result<Name> {
        let stillborn = |disk: &&Arc<Disk>| {
            disk.project == project
                && disk.kind == kind
                && matches!(disk.state, DiskState::Uploading | DiskState::Failed)
        };
        let found = self.disks.named(&Name::parse(name)?).find(stillborn).map(|disk| disk.id);
        if let Some(disk) = found {
            self.discard_disk(disk);
        }
        self.unused_name(project, &kind.to_string(), name, |disk: &Disk| disk.kind == kind)
    }

    pub fn create_image(&mut self, actor: &Actor, request: &NewImage) -> Result<Arc<Disk>> {
        let project = self.home(actor, request.project.as_deref(), Role::Member)?.id;
        if request.public {
            actor.require_operator()?;
        }
        let name = self.claim_disk_name(project, DiskKind::Image, &request.name)?;
        let user = Name::parse(request.user.as_deref().unwrap_or("root"))?;
        self.log(Some(project), "image.import", &name, if request.public { "public" } else { "" });
        let image = self.new_disk(name, project, DiskKind::Image, user);
        Ok(self.put(Disk { state: DiskState::Uploading, public: request.public, boot: request.boot, ..image }))
    }

    pub fn update_image(&mut self, actor: &Actor, image: &str, update: &ImageUpdate) -> Result<Arc<Disk>> {
        let image = self.own_disk(actor, DiskKind::Image, image, Role::Member)?;
        // Other projects rely on a public image.
        if update.public == Some(true) || image.public {
            actor.require_operator()?;
        }
        update.name.iter().try_for_each(|name| self.rename_disk(image.id, name))?;
        let mut image = Disk::clone(&self.disks[image.id]);
        image.public = update.public.unwrap_or(image.public);
        image.boot = update.boot.unwrap_or(image.boot);
        image.user = update.user.as_deref().map_or(Ok(image.user), Name::parse)?;
        let detail = format!("{}, user {}", if image.public { "public" } else { "private" }, image.user);
        self.log(Some(image.project), "image.update", &image.name, detail);
        let image = self.put(image);
        self.restrict_scans_of(image.id);
        Ok(image)
    }

    pub(super) fn rename_disk(&mut self, id: DiskId, name: &str) -> Result<()> {
        let disk = self.disks[id].clone();
        if disk.name.as_str() != name {
            let name = self.claim_disk_name(disk.project, disk.kind, name)?;
            self.log(Some(disk.project), &format!("{}.rename", disk.kind), &name, format!("from {}", disk.name));
            self.edit(id, |disk: &mut Disk| disk.name = name);
        }
        Ok(())
    }

    /// Clones that the other project has made stay its own when the share ends.
    pub fn share_image(&mut self, actor: &Actor, image: &str, project: &str, shared: bool) -> Result<Arc<Disk>> {
        let image = self.own_disk(actor, DiskKind::Image, image, Role::Admin)?;
        let other = self.borrower(project, &*image)?;
        if image.shared_with.contains(&other.id) == shared {
            return Ok(image);
        }
        require_ready(&image)?;
        self.log_share(if shared { "image.share" } else { "image.unshare" }, &*image, &other);
        let image = self.edit(image.id, |image: &mut Disk| {
            _ = if shared { image.shared_with.insert(other.id) } else { image.shared_with.remove(&other.id) }
        });
        self.restrict_scans_of(image.id);
        Ok(image)
    }

    pub fn snapshot_volume(&mut self, actor: &Actor, volume: &str, request: &NewSnapshot) -> Result<Arc<Disk>> {
        let volume = self.own_disk(actor, DiskKind::Volume, volume, Role::Member)?;
        require_ready(&volume)?;
        let name = self.claim_disk_name(volume.project, DiskKind::Image, &request.name)?;
        self.require_storage(volume.project, volume.size)?;
        Ok(self.derive_disk(name, volume.project, &volume, volume.size))
    }

    /// A volume from an image, or an image from a volume.
    pub(super) fn derive_disk(&mut self, name: Name, project: ProjectId, source: &Disk, size: u64) -> Arc<Disk> {
        let (kind, action) = match source.kind {
            DiskKind::Image => (DiskKind::Volume, "volume.create"),
            DiskKind::Volume => (DiskKind::Image, "volume.snapshot"),
        };
        self.log(Some(project), action, &name, format!("from {}", source.name));
        let disk = self.new_disk(name, project, kind, source.user.clone());
        let system = source.system.as_deref().map(super::launch::once_written);
        self.put(Disk { source: Some(source.id), size, boot: source.boot, system, ..disk })
    }

    /// The caller stores it.
    pub(super) fn new_disk(&mut self, name: Name, project: ProjectId, kind: DiskKind, user: Name) -> Disk {
        Disk {
            id: self.fresh(),
            name,
            project,
            kind,
            state: DiskState::Creating,
            failure: None,
            source: None,
            size: 0,
            public: false,
            user,
            created: self.this_second(),
            sha256: None,
            upload_touched: None,
            shared_with: Default::default(),
            change: None,
            epoch: 0,
            boot: Default::default(),
            system: None,
        }
    }

    pub fn delete_disk(&mut self, actor: &Actor, kind: DiskKind, reference: &str) -> Result<()> {
        let disk = self.own_disk(actor, kind, reference, Role::Member)?;
        if disk.public && disk.state == DiskState::Ready {
            actor.require_operator()?;
        }
        self.require_unclaimed(&disk, None)?;
        self.require_unbooked(disk.id)?;
        self.require_no_watch_by(&disk)?;
        self.log(Some(disk.project), &format!("{kind}.delete"), &disk.name, "");
        self.discard_disk(disk.id);
        Ok(())
    }

    pub(super) fn discard_disk(&mut self, id: DiskId) {
        let needed = self.disks[id].needs();
        self.edit(id, |disk: &mut Disk| disk.state = DiskState::Discarded);
        self.restrict_scans_of(id);
        needed.into_iter().chain([id]).for_each(|disk| self.delete_if_unused(disk));
    }

    pub(super) fn delete_if_unused(&mut self, id: DiskId) {
        if self.disks.get(id).is_some_and(|disk| disk.state == DiskState::Discarded)
            && self.exports_of(id).next().is_none()
            && !self.is_watched_by(id)
            && under(&self.index.offspring, id).next().is_none()
        {
            self.edit(id, |disk: &mut Disk| disk.state = DiskState::Deleting);
        }
    }

    /// From the provisioner: the disk's size, or why there is none. A failed upload leaves nothing behind.
    pub fn disk_made(&mut self, id: DiskId, result: std::result::Result<u64, String>) {
        let unfinished = |disk: &&Arc<Disk>| matches!(disk.state, DiskState::Uploading | DiskState::Creating);
        let Some(disk) = self.disks.get(id).filter(unfinished).cloned() else { return };
        match result {
            Ok(size) => drop(self.edit(id, |disk: &mut Disk| (disk.state, disk.size) = (DiskState::Ready, size))),
            Err(reason) => {
                self.as_site(|txn| txn.log(Some(disk.project), &format!("{}.failed", disk.kind), &disk.name, &reason));
                self.edit(id, |disk: &mut Disk| (disk.state, disk.failure) = (DiskState::Failed, Some(reason)));
                if disk.state == DiskState::Uploading {
                    self.discard_disk(id);
                }
            }
        }
        self.advance_users_of(id);
        disk.source.into_iter().for_each(|source| self.delete_if_unused(source));
    }

    pub fn disk_deleted(&mut self, id: DiskId) {
        if self.disks.get(id).is_some_and(|disk| disk.state == DiskState::Deleting) {
            self.remove::<Disk>(id);
        }
    }
}
