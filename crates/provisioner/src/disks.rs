//! Orders on the disk store.

use crate::outbox::Outbox;
use crate::retry::{LOCAL_DELAY, Retry};
use crate::turns::{Turn, Turns};
use crate::{Locked, blocking};
use rackshare_api::provisioning::{DiskOrder, Report};
use rackshare_disk::{DiskInfo, Error, Store};
use std::collections::{HashMap, HashSet};
use std::mem::{Discriminant, discriminant};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

/// Further ones wait. Uploads and downloads are counted apart, so that they hold up no clone.
const MAX_JOBS: usize = 32;

pub(crate) struct Disks {
    pub(crate) store: Arc<dyn Store>,
    /// For uploads under way.
    pub(crate) scratch: PathBuf,
    outbox: Outbox,
    turns: Turns,
    jobs: Semaphore,
    /// So that an order repeated on each new feed does not queue behind itself.
    under_way: Mutex<HashSet<(Discriminant<DiskOrder>, Uuid)>>,
    uploads: Mutex<HashMap<Uuid, Weak<CancellationToken>>>,
    stop: CancellationToken,
}

/// An upload's hold on its image. A `Delete` cancels it and then waits for it to be dropped.
pub(crate) struct UploadClaim {
    pub(crate) turn: Turn,
    pub(crate) cancel: Arc<CancellationToken>,
}

impl Disks {
    pub(crate) fn new(store: Arc<dyn Store>, scratch: PathBuf, outbox: Outbox, stop: CancellationToken) -> Self {
        let (turns, under_way, uploads) = Default::default();
        Self { store, scratch, outbox, turns, jobs: Semaphore::new(MAX_JOBS), under_way, uploads, stop }
    }

    /// Queues the order now. The future carries it out; there is none if it is already under way.
    pub(crate) fn take(self: &Arc<Self>, order: DiskOrder) -> Option<impl Future<Output = ()> + use<>> {
        let involved = match order {
            DiskOrder::Clone { volume, image, .. } => vec![volume, image],
            DiskOrder::Snapshot { image, volume } => vec![image, volume],
            DiskOrder::Delete { disk } => vec![disk],
        };
        let key = (discriminant(&order), involved[0]);
        if !self.under_way.locked().insert(key) {
            return None;
        }
        if let DiskOrder::Delete { disk } = order
            && let Some(upload) = self.uploads.locked().remove(&disk).and_then(|upload| upload.upgrade())
        {
            upload.cancel();
        }
        let (disks, turn) = (self.clone(), self.turns.queue(&involved));
        Some(async move {
            turn.wait().await;
            if let Some(report) = disks.carry_out(order).await {
                disks.outbox.push(report);
            }
            disks.under_way.locked().remove(&key);
        })
    }

    /// Gives up, with no report, if the provisioner is stopping: the site will send the order again.
    async fn carry_out(&self, order: DiskOrder) -> Option<Report> {
        let made = |disk, result: Result<DiskInfo, Error>| match result {
            Ok(info) => Report::DiskReady { disk, size: info.size },
            Err(error) => Report::DiskFailed { disk, reason: error.to_string() },
        };
        if self.stop.is_cancelled() {
            return None;
        }
        Some(match order {
            DiskOrder::Clone { volume, image, size } => {
                made(volume, self.run(move |store| store.clone_volume(volume, image, size)).await)
            }
            DiskOrder::Snapshot { image, volume } => {
                made(image, self.run(move |store| store.snapshot_volume(image, volume)).await)
            }
            DiskOrder::Delete { disk } => {
                let retry = Retry::new(format!("delete disk {disk}"), LOCAL_DELAY);
                let delete = || self.run(move |store| store.delete(disk));
                self.stop.run_until_cancelled(retry.until_done(delete)).await?;
                Report::DiskDeleted { disk }
            }
        })
    }

    pub(crate) fn claim_for_upload(&self, image: Uuid) -> UploadClaim {
        let mut uploads = self.uploads.locked();
        uploads.retain(|_, upload| upload.strong_count() > 0);
        let cancel = uploads.get(&image).and_then(Weak::upgrade).unwrap_or_else(|| Arc::new(self.stop.child_token()));
        uploads.insert(image, Arc::downgrade(&cancel));
        UploadClaim { turn: self.turns.queue(&[image]), cancel }
    }

    /// Opens a disk once the orders already given for it are done.
    pub(crate) async fn open<T: Send + 'static>(
        &self,
        disk: Uuid,
        open: fn(&dyn Store, Uuid) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let turn = self.turns.queue(&[disk]);
        turn.wait().await;
        self.run(move |store| open(store, disk)).await
    }

    /// Waits also for uploads whose streams are gone, but whose threads are still clearing up.
    pub(crate) async fn idle(&self) {
        self.turns.all_done().await;
    }

    async fn run<T: Send + 'static>(&self, job: impl FnOnce(&dyn Store) -> T + Send + 'static) -> T {
        let _permit = self.jobs.acquire().await;
        let store = self.store.clone();
        blocking(move || job(&*store)).await
    }
}
