//! Scans of volumes and images, which read only what differs from a disk that was scanned before.
//!
//! A baseline says what one image held, and is stored under that image's id: a tenant's image, or a hidden snapshot
//! of a volume. Ids are never reused, so the two cannot be mismatched, and either may be lost at any time.

mod baselines;
mod calls;
mod hidden;
mod idle;
mod seal;
mod visit;

pub(crate) use calls::Calls;

use crate::disks::Disks;
use crate::retry::Retry;
use crate::{Shared, blocking};
use baselines::Baselines;
use hidden::Hidden;
use rackshare_api::provisioning::{SCANS_AT_ONCE, ScanDisk, ScanOrder};
use rackshare_findings::Observed;
use rackshare_scan::Scanner;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};
use tokio::sync::{Mutex, Semaphore};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;
use visit::Visit;

const SPACE_CHECK: Duration = Duration::from_secs(30);
/// While space is not short, only one in so many checks is followed by a sweep.
const CHECKS_PER_SWEEP: u32 = 20;
/// How many scans of one tenant run at once: one more than there are processors, since a scan also waits for its snapshot.
static SHARE: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(2, |cores| cores.get() + 1).min(SCANS_AT_ONCE - 1));

struct Share(Semaphore);

impl Default for Share {
    fn default() -> Self {
        Self(Semaphore::new(*SHARE))
    }
}

/// The texts are for the disk's owner.
#[derive(Debug, thiserror::Error)]
pub enum ScanError {
    #[error(transparent)]
    Store(#[from] rackshare_disk::Error),
    #[error(transparent)]
    Scanner(#[from] rackshare_scan::Error),
    #[error("the scan was called off")]
    Cancelled,
}

pub(crate) struct Scans {
    disks: Arc<Disks>,
    scanner: Scanner,
    /// Results are not recalled across a restart, which may have brought other built-in rules.
    run: Uuid,
    baselines: Baselines,
    hidden: Hidden,
    /// More than a share, so that one tenant's slow scans do not use up the time that the site gives another's.
    places: Semaphore,
    tenants: Shared<Uuid, Share>,
    /// Each is held from the start of a volume's scan until its baseline is kept.
    volumes: Shared<Uuid, Mutex<()>>,
    /// Each is held while an image's baseline is made, so that its other clones wait for that one.
    images: Shared<(Uuid, u64), Mutex<()>>,
}

impl Scans {
    pub(crate) fn new(disks: Arc<Disks>, data_dir: &Path, provisioner: Uuid, clamd: Option<PathBuf>) -> Self {
        Self {
            hidden: Hidden::new(disks.store.clone(), provisioner),
            disks,
            scanner: Scanner::new(crate::OWN_PROGRAM.into(), clamd),
            run: Uuid::new_v4(),
            baselines: Baselines::at(data_dir.join("scans")),
            places: Semaphore::new(*SHARE + 1),
            tenants: Shared::default(),
            volumes: Shared::default(),
            images: Shared::default(),
        }
    }

    /// `deliver` says whether the result has arrived. Only then does it count as the volume's last scan, so that no
    /// change goes untold.
    pub(crate) async fn scan<F: Future<Output = bool>>(
        self: Arc<Self>,
        order: ScanOrder,
        cancel: CancellationToken,
        deliver: impl FnOnce(Result<Observed, ScanError>) -> F,
    ) {
        let (disk, lock) = match order.disk {
            ScanDisk::Volume { volume, .. } => (volume, self.volumes.of(volume)),
            ScanDisk::Image { image } => (image, Arc::default()),
        };
        let (_turn, share) = (lock.lock().await, self.tenants.of(order.tenant));
        let visit = async {
            let ready = async {
                self.disks.open(disk, |_, _| Ok(())).await?;
                Ok::<_, ScanError>([share.0.acquire().await, self.places.acquire().await])
            };
            let _places = cancel.run_until_cancelled(ready).await.ok_or(ScanError::Cancelled)??;
            let (scans, cancel) = (self.clone(), cancel.clone());
            blocking(move || Visit::new(&scans, &order, cancel).run()).await
        };
        let (outcome, unkept) = match visit.await {
            Ok((observed, unkept)) => (Ok(observed), unkept),
            Err(error) => (Err(error), None),
        };
        let has_arrived = deliver(outcome).await;
        let scans = self.clone();
        // Dropping it may delete a snapshot, which blocks.
        let kept = blocking(move || unkept.filter(|_| has_arrived).map_or(Ok(()), |unkept| unkept.keep(&scans)));
        if let Err(error) = kept.await {
            tracing::warn!(%disk, "cannot keep a scan's baseline, so the next scan reads more: {error}");
        }
        self.disks.tidy_soon();
    }

    /// For a disk that was deleted.
    pub(crate) async fn forget(self: Arc<Self>, disk: Uuid) {
        let (lock, scans) = (self.volumes.of(disk), self.clone());
        let _turn = lock.lock().await;
        if let Err(error) = blocking(move || scans.hidden.delete(scans.baselines.forget(disk)?)).await {
            tracing::warn!(%disk, "what its scans left waits for the next sweep: {error}");
        }
        self.disks.tidy_soon();
    }

    /// Begins with what a crash may have left.
    pub(crate) async fn keep_swept(self: Arc<Self>, stop: CancellationToken) {
        let mut retry = Retry::new("clear up after scans", SPACE_CHECK);
        for check in (0..CHECKS_PER_SWEEP).cycle() {
            let scans = self.clone();
            let sweep = move || -> io::Result<()> {
                if check == 0 || scans.hidden.is_space_short()? {
                    scans.hidden.sweep(&scans.baselines, SystemTime::now())?;
                    scans.disks.tidy_soon();
                }
                Ok(())
            };
            match blocking(sweep).await {
                Ok(()) => retry.succeeded(),
                Err(error) => _ = retry.failed(&error),
            }
            if stop.run_until_cancelled(tokio::time::sleep(SPACE_CHECK)).await.is_none() {
                return;
            }
        }
    }
}
