//! Orders on the disk store.

use crate::outbox::Outbox;
use crate::retry::{LOCAL_DELAY, Retry};
use crate::turns::{Turn, Turns};
use crate::{Locked, blocking};
use rackshare_api::provisioning::{DiskOrder, PULSE, Report, Space};
use rackshare_disk::{DiskInfo, Error, Store};
use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};
use tokio::sync::{Notify, Semaphore};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

/// Further ones wait. Uploads and downloads are counted apart, so that they hold up no clone.
const MAX_JOBS: usize = 32;
const TIDY_DELAY: std::time::Duration = std::time::Duration::from_secs(60);

pub(crate) struct Disks {
    pub(crate) store: Arc<dyn Store>,
    /// For uploads under way.
    pub(crate) uploads_dir: PathBuf,
    outbox: Outbox,
    turns: Turns,
    jobs: Semaphore,
    /// So that an order repeated on each new feed does not queue behind itself.
    under_way: Mutex<HashSet<DiskOrder>>,
    uploads: Mutex<HashMap<Uuid, Weak<CancellationToken>>>,
    untidy: Notify,
    stop: CancellationToken,
}

/// An upload's hold on its image. A `Delete` cancels it and then waits for it to be dropped.
pub(crate) struct UploadClaim {
    pub(crate) turn: Turn,
    pub(crate) cancel: Arc<CancellationToken>,
}

impl Disks {
    pub(crate) fn new(store: Arc<dyn Store>, uploads_dir: PathBuf, outbox: Outbox, stop: CancellationToken) -> Self {
        let (turns, under_way, uploads, untidy) = Default::default();
        Self { store, uploads_dir, outbox, turns, jobs: Semaphore::new(MAX_JOBS), under_way, uploads, untidy, stop }
    }

    /// Queues the order now. The future carries it out; there is none if it is already under way.
    pub(crate) fn take(self: &Arc<Self>, order: DiskOrder) -> Option<impl Future<Output = ()> + use<>> {
        let involved = match order {
            DiskOrder::Clone { volume, image, .. } => vec![volume, image],
            DiskOrder::Snapshot { image, volume } => vec![image, volume],
            DiskOrder::Change { volume, back_to, .. } => back_to.into_iter().chain([volume]).collect(),
            DiskOrder::Blank { volume: disk, .. } | DiskOrder::Delete { disk } => vec![disk],
        };
        if !self.under_way.locked().insert(order) {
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
            disks.under_way.locked().remove(&order);
            disks.tidy_soon();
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
            DiskOrder::Blank { volume, size } => {
                made(volume, self.run(move |store| store.blank_volume(volume, size)).await)
            }
            DiskOrder::Change { volume: disk, order, size, back_to } => {
                let change = self.run(move |store| match back_to {
                    Some(image) => store.roll_back(disk, image, Uuid::from_u128(order.into())),
                    None => store.resize_volume(disk, size),
                });
                match change.await {
                    Ok(info) => Report::DiskChanged { disk, order, size: info.size },
                    Err(error) => Report::DiskUnchanged { disk, order, reason: error.to_string() },
                }
            }
            DiskOrder::Clone { volume, image, size } => {
                made(volume, self.run(move |store| store.clone_volume(volume, image, size)).await)
            }
            DiskOrder::Snapshot { image, volume } => {
                made(image, self.run(move |store| store.snapshot_volume(image, volume)).await)
            }
            DiskOrder::Delete { disk } => {
                let retry = Retry::new(format!("delete disk {disk}"), LOCAL_DELAY);
                let delete = || {
                    let uploads_dir = self.uploads_dir.clone();
                    self.run(move |store| {
                        crate::uploads::discard(&uploads_dir, disk)
                            .map_err(Error::from)
                            .and_then(|()| store.delete(disk))
                    })
                };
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
        open: impl FnOnce(&dyn Store, Uuid) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let turn = self.turns.queue(&[disk]);
        turn.wait().await;
        self.run(move |store| open(store, disk)).await
    }

    pub(crate) fn tidy_soon(&self) {
        self.untidy.notify_one();
    }

    /// Merges chains in the background, a step at a time, until the stop.
    pub(crate) async fn keep_tidy(&self) {
        let mut retry = Retry::new("merge snapshots", TIDY_DELAY);
        while !self.stop.is_cancelled() {
            match self.run(|store| store.tidy()).await {
                Ok(true) => retry.succeeded(),
                // A store may also have put work off, until a reader has closed or a leftover is old enough.
                Ok(false) => _ = self.stop.run_until_cancelled(timeout(TIDY_DELAY, self.untidy.notified())).await,
                Err(error) => {
                    retry.failed(&error);
                    self.stop.run_until_cancelled(retry.pause()).await;
                }
            }
        }
    }

    /// Tells the site how much space there is. A provisioner whose store does not answer is as good as gone.
    pub(crate) async fn pulse(&self, provisioner: Uuid) -> Infallible {
        let mut retry = Retry::new("measure the disk store", LOCAL_DELAY);
        loop {
            let store = self.store.clone();
            match blocking(move || store.space()).await {
                Ok(space) => {
                    retry.succeeded();
                    self.outbox
                        .push(Report::Alive { provisioner, space: Space { free: space.free, total: space.total } });
                }
                Err(error) => _ = retry.failed(&error),
            }
            tokio::time::sleep(PULSE).await;
        }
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
