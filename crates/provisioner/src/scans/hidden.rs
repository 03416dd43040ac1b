//! The snapshots that scans take, of which the site knows nothing.
//!
//! An id tells that it is one, whose, and how old, so whatever a crash leaves can be found in the store's list. It is a
//! UUID of version 8: `scan`, the day in 16 bits, 16 random bits, 32 of the provisioner's id, and 32 random ones.

use super::baselines::Baselines;
use crate::Locked;
use rackshare_disk::{Error, Store};
use std::collections::HashSet;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};
use uuid::Uuid;

const MARK: u32 = u32::from_be_bytes(*b"scan");
const DAY: Duration = Duration::from_hours(24);
/// A monthly scan still finds its snapshot.
const DISUSE: Duration = DAY.saturating_mul(35);
/// Another provisioner's are deleted at this age, since it may be gone for good.
const ABANDONED: Duration = DISUSE.saturating_mul(2);
/// Space is short while less than one such part of the store is free.
const SHORT_PARTS: u64 = 20;

type Unlisted = Arc<Mutex<HashSet<Uuid>>>;

pub(super) struct Hidden {
    store: Arc<dyn Store>,
    owner: [u8; 8],
    /// Those of scans under way, which no baseline names yet.
    unlisted: Unlisted,
}

/// Deleted when it is dropped, unless it is kept.
pub(super) struct Snapshot {
    pub(super) id: Uuid,
    store: Option<Arc<dyn Store>>,
    unlisted: Unlisted,
}

impl Snapshot {
    /// For once a baseline names it.
    pub(super) fn keep(mut self) {
        self.store = None;
    }
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.store.as_ref().map(|store| store.delete(self.id)) {
            tracing::warn!("a scan's snapshot waits for the next sweep: {error}");
        }
        self.unlisted.locked().remove(&self.id);
    }
}

fn is_hidden(id: Uuid) -> bool {
    id.get_version_num() == 8 && id.as_fields().0 == MARK
}

fn is_older(time: SystemTime, age: Duration, now: SystemTime) -> bool {
    now.duration_since(time).is_ok_and(|passed| passed > age)
}

impl Hidden {
    pub(super) fn new(store: Arc<dyn Store>, provisioner: Uuid) -> Self {
        Self { store, owner: *provisioner.as_fields().3, unlisted: Unlisted::default() }
    }

    fn new_id(&self) -> Uuid {
        let days = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() / DAY.as_secs();
        let mut tail: [u8; 8] = rand::random();
        tail[..4].copy_from_slice(&self.owner[..4]);
        let id = Uuid::from_fields(MARK, days.try_into().unwrap_or(u16::MAX), rand::random(), &tail);
        uuid::Builder::from_custom_bytes(id.into_bytes()).into_uuid()
    }

    pub(super) fn snapshot(&self, volume: Uuid) -> Result<Snapshot, Error> {
        let snapshot = Snapshot { id: self.new_id(), store: Some(self.store.clone()), unlisted: self.unlisted.clone() };
        self.unlisted.locked().insert(snapshot.id);
        self.store.snapshot_volume(snapshot.id, volume)?;
        Ok(snapshot)
    }

    /// Leaves alone those that are tenants' images.
    pub(super) fn delete(&self, images: Vec<Uuid>) -> io::Result<()> {
        Ok(images.into_iter().filter(|id| is_hidden(*id)).try_for_each(|id| self.store.delete(id))?)
    }

    pub(super) fn is_space_short(&self) -> io::Result<bool> {
        Ok(self.store.space().map(|space| space.free < space.total / SHORT_PARTS)?)
    }

    /// A volume's baseline outlasts its snapshot, since it is small and still tells what has changed.
    pub(super) fn sweep(&self, baselines: &Baselines, now: SystemTime) -> io::Result<()> {
        self.sweep_with(baselines, now, self.is_space_short()?)
    }

    fn sweep_with(&self, baselines: &Baselines, now: SystemTime, is_space_short: bool) -> io::Result<()> {
        // In this order: a snapshot is unlisted from before it is made until after its baseline is written.
        let scanned = baselines.disks()?;
        let disks: HashSet<_> = self.store.list()?.iter().map(|disk| disk.id).collect();
        let mut wanted = self.unlisted.locked().clone();
        for disk in scanned.into_iter().filter(|disk| !disks.contains(disk)) {
            baselines.forget(disk)?;
        }
        for disk in baselines.disks()? {
            for stored in baselines.of(disk)? {
                match is_older(stored.used, DISUSE, now) {
                    true if stored.label.image == disk => stored.remove()?,
                    false if !is_space_short => _ = wanted.insert(stored.label.image),
                    _ => {}
                }
            }
        }
        let is_due = |id: &Uuid| {
            let (_, day, _, tail) = id.as_fields();
            if !self.store.is_shared() || tail[..4] == self.owner[..4] {
                !wanted.contains(id)
            } else {
                is_older(SystemTime::UNIX_EPOCH + DAY * day.into(), ABANDONED, now)
            }
        };
        self.delete(disks.into_iter().filter(is_due).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::super::baselines::Label;
    use super::*;
    use rackshare_disk::LocalStore;

    #[test]
    fn a_sweep_takes_what_is_left_over_unused_or_in_the_way() {
        let directory = tempfile::tempdir().unwrap();
        let store = Arc::new(LocalStore::open(directory.path().join("disks")).unwrap());
        let (hidden, baselines) =
            (Hidden::new(store.clone(), store.id()), Baselines::at(directory.path().join("scans")));
        let [volume, image, gone] = [(); 3].map(|()| Uuid::new_v4());
        store.blank_volume(volume, 4096).unwrap();
        store.snapshot_volume(image, volume).unwrap();
        let name =
            |disk, image| baselines.write(disk, Label { series: 0, edition: 0, image }, b"").map(|_| image).unwrap();
        let leave = || hidden.snapshot(volume).map(|snapshot| (snapshot.id, snapshot.keep()).0).unwrap();
        let sweep = |now, is_space_short| {
            hidden.sweep_with(&baselines, now, is_space_short).unwrap();
            store.list().unwrap().iter().map(|disk| disk.id).collect::<HashSet<_>>()
        };

        let (under_way, kept) = (hidden.snapshot(volume).unwrap(), name(volume, leave()));
        _ = (leave(), name(gone, leave()), name(image, image));
        let now = SystemTime::now();
        assert_eq!(sweep(now, false), [volume, image, under_way.id, kept].into());
        assert_eq!(sweep(now, true), [volume, image, under_way.id].into());
        drop(under_way);
        let kept = name(volume, leave());
        assert_eq!(sweep(now + DISUSE - DAY, false), [volume, image, kept].into());
        assert_eq!(sweep(now + DISUSE + DAY, false), [volume, image].into());
        assert_eq!([volume, image, gone].map(|disk| baselines.of(disk).unwrap().len()), [2, 0, 0]);
    }
}
