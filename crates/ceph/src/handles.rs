//! The disks that are open in this process, and the watch that is kept on their connection.

use crate::catalog;
use crate::cluster::Cluster;
use crate::disk::OpenDisk;
use crate::ffi::Client;
use parking_lot::Mutex;
use std::sync::{Arc, Weak};
use std::time::Duration;
use uuid::Uuid;

const HEARTBEAT: Duration = Duration::from_millis(500);
/// The watch itself waits for ever if the cluster is away.
const LEAVE_PATIENCE: Duration = Duration::from_secs(5);

/// A disk is closed when its last reference goes, so one is taken here only when there is work on that very disk.
struct Entry {
    id: Uuid,
    disk: Weak<OpenDisk>,
    /// The connection that it was last seen to use.
    client: Weak<Client>,
}

#[derive(Default)]
pub(crate) struct Handles {
    entries: Mutex<Vec<Entry>>,
    /// Locked while the watch uses the cluster.
    is_store_gone: Mutex<bool>,
}

impl Handles {
    /// The watch lasts as long as the store or any of its disks.
    pub(crate) fn watched(cluster: &Arc<Cluster>) -> Arc<Self> {
        let (handles, cluster) = (Arc::<Self>::default(), Arc::downgrade(cluster));
        let watched = handles.clone();
        std::thread::spawn(move || {
            while watched.beat(&cluster) {
                std::thread::sleep(HEARTBEAT);
            }
        });
        handles
    }

    fn beat(&self, cluster: &Weak<Cluster>) -> bool {
        let is_store_gone = self.is_store_gone.lock();
        let is_needed = !*is_store_gone || self.entries.lock().iter().any(|entry| entry.disk.strong_count() > 0);
        is_needed && cluster.upgrade().map(|cluster| self.check(&cluster)).is_some()
    }

    /// Waits for the watch to let go of the cluster: Ceph's libraries can crash if they are at work as a process exits.
    pub(crate) fn leave(&self) {
        if let Some(mut is_store_gone) = self.is_store_gone.try_lock_for(LEAVE_PATIENCE) {
            *is_store_gone = true;
        }
    }

    pub(crate) fn add(&self, client: &Arc<Client>, disk: OpenDisk) -> Arc<OpenDisk> {
        let (disk, mut entries) = (Arc::new(disk), self.entries.lock());
        entries.retain(|entry| entry.disk.strong_count() > 0);
        entries.push(Entry { id: disk.id, disk: Arc::downgrade(&disk), client: Arc::downgrade(client) });
        disk
    }

    fn find(&self, is_wanted: impl Fn(&Entry) -> bool) -> Vec<Arc<OpenDisk>> {
        let mut disks: Vec<_> =
            self.entries.lock().iter().filter(|it| is_wanted(it)).filter_map(|it| it.disk.upgrade()).collect();
        disks.retain(|disk| disk.check_open().is_ok());
        disks
    }

    pub(crate) fn of(&self, id: Uuid) -> Vec<Arc<OpenDisk>> {
        self.find(|entry| entry.id == id)
    }

    pub(crate) fn writer(&self, id: Uuid) -> Option<Arc<OpenDisk>> {
        self.of(id).into_iter().find(|disk| disk.claim.is_some())
    }

    /// Notices a blocklisting without any I/O, finds out which volumes it was meant for, and then revives the rest.
    fn check(&self, cluster: &Cluster) {
        let stale = cluster.run(|client| {
            catalog::revision(client)?;
            let current = Arc::downgrade(client);
            let stale = self.find(|entry| !entry.client.ptr_eq(&current));
            stale.iter().try_for_each(|disk| disk.notice_fence(client))?;
            Ok((current, stale))
        });
        let Ok((current, stale)) = stale else { return };
        for disk in stale {
            if let Err(error) = disk.reopen() {
                tracing::warn!("cannot go on with disk {}: {error}", disk.id);
            } else if let Some(entry) = self.entries.lock().iter_mut().find(|it| it.disk.as_ptr() == Arc::as_ptr(&disk))
            {
                entry.client = current.clone();
            }
        }
    }
}
