//! Uploads: each is kept in a folder until it is whole, and then converted and added to the store.

use crate::disks::{Disks, UploadClaim};
use crate::inspections::Inspections;
use crate::{Locked, blocking};
use rackshare_api::content::{Upload, UploadStep};
use rackshare_api::provisioning::{StreamReply, UploadJob};
use rackshare_disk::MAX_DISK_SIZE;
use rackshare_image::sparse::{Decoder, Piece};
use rackshare_image::{BadChecksum, Checksum, Received, RunningHash, Spool, Step, Watcher};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};
use std::{fs, io};
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, mpsc};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

/// Each may take 2 GiB of memory. Further ones wait.
const MAX_CONVERSIONS: usize = 4;
/// A crash loses at most so much of a transfer.
const SAVE_EVERY: Duration = Duration::from_secs(5);
/// Zeros are hashed so many at a time, between looks at whether to go on.
const ZEROS_AT_ONCE: u64 = 64 << 20;
/// The site deletes an abandoned upload sooner. This is for those whose deletion another provisioner was sent.
const FORGOTTEN: Duration = Duration::from_secs(72 * 3600);
const SWEEP_EVERY: Duration = Duration::from_secs(3600);

#[derive(Debug, thiserror::Error)]
enum Stop {
    #[error("the upload ended before the file did; what arrived is kept")]
    Unfinished,
    #[error("another upload to this image has taken over")]
    Superseded,
    #[error("the upload was cancelled, because the image was deleted")]
    Deleted,
    #[error("the image was stored from another file, or with another checksum; import it again")]
    StoredOtherwise,
    #[error(transparent)]
    Checksum(#[from] BadChecksum),
    #[error(transparent)]
    Image(#[from] rackshare_image::Error),
    #[error(transparent)]
    Disk(#[from] rackshare_disk::Error),
}

pub(crate) struct Uploads {
    disks: Arc<Disks>,
    inspections: Arc<Inspections>,
    /// For each image, the attempt that has its turn, and the newest.
    running: Mutex<HashMap<Uuid, Weak<Attempt>>>,
    newest: Mutex<HashMap<Uuid, Weak<Attempt>>>,
    conversions: Semaphore,
    stop: CancellationToken,
}

/// One request's work on an upload.
pub(crate) struct Attempt {
    job: UploadJob,
    claim: UploadClaim,
    /// A sender that comes back must not wait for its dead connection to time out.
    superseded: AtomicBool,
    progress: Mutex<(UploadStep, Option<u8>)>,
}

impl Watcher for Attempt {
    fn progress(&self, step: Step, percent: u8) {
        let step = match step {
            Step::Verifying => UploadStep::Verifying,
            Step::Decompressing => UploadStep::Decompressing,
            Step::Converting => UploadStep::Converting,
        };
        *self.progress.locked() = (step, Some(percent));
    }

    fn is_cancelled(&self) -> bool {
        self.claim.cancel.is_cancelled()
    }
}

impl Attempt {
    fn begin(&self, step: UploadStep) {
        *self.progress.locked() = (step, None);
    }

    fn may_go_on(&self) -> Result<(), Stop> {
        match (self.is_cancelled(), self.superseded.load(Ordering::Relaxed)) {
            (true, _) => Err(Stop::Deleted),
            (_, true) => Err(Stop::Superseded),
            _ => Ok(()),
        }
    }

    /// Hands on each piece of the file to its end, and None whenever the sender pauses.
    fn read(
        &self,
        chunks: &mut mpsc::Receiver<Vec<u8>>,
        mut take: impl FnMut(Option<Piece>) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        let mut decoder = self.job.bytes.map_or_else(Decoder::default, Decoder::plain);
        while !decoder.is_done() {
            let chunk = Handle::current().block_on(self.claim.cancel.run_until_cancelled(chunks.recv()));
            self.may_go_on()?;
            let chunk = chunk.flatten().ok_or(Stop::Unfinished)?;
            if chunk.is_empty() {
                take(None)?;
            }
            let mut rest = &chunk[..];
            while let Some(piece) = decoder.next(&mut rest) {
                take(Some(piece))?;
            }
        }
        Ok(())
    }

    fn fill(&self, spool: &mut Spool, chunks: &mut mpsc::Receiver<Vec<u8>>) -> Result<(), Stop> {
        spool.expect(self.job.bytes.unwrap_or(0))?;
        let mut saved = Instant::now();
        let mut append = |spool: &mut Spool, piece: Piece| {
            spool.append(piece)?;
            if saved.elapsed() > SAVE_EVERY {
                spool.save()?;
                saved = Instant::now();
            }
            self.may_go_on()
        };
        let outcome = self.read(chunks, |piece| match piece {
            Some(Piece::Zeros(count)) => {
                spool.expect(count)?;
                let mut parts =
                    (0..count.div_ceil(ZEROS_AT_ONCE)).map(|n| ZEROS_AT_ONCE.min(count - n * ZEROS_AT_ONCE));
                parts.try_for_each(|part| append(spool, Piece::Zeros(part)))
            }
            Some(data) => append(spool, data),
            None => Ok(spool.save()?),
        });
        if !matches!(outcome, Err(Stop::Image(_))) {
            spool.save()?;
        }
        outcome
    }
}

impl Uploads {
    pub(crate) fn new(disks: Arc<Disks>, inspections: Arc<Inspections>, stop: CancellationToken) -> Self {
        let (running, newest) = Default::default();
        Self { disks, inspections, running, newest, conversions: Semaphore::new(MAX_CONVERSIONS), stop }
    }

    /// Claims the image now, ahead of any later `Delete`.
    pub(crate) fn attempt(&self, job: UploadJob) -> Arc<Attempt> {
        let (image, progress) = (job.image, Mutex::new((UploadStep::Receiving, None)));
        let claim = self.disks.claim_for_upload(image);
        let attempt = Arc::new(Attempt { job, claim, superseded: AtomicBool::new(false), progress });
        if let Some(earlier) = enter(&self.newest, &attempt) {
            earlier.superseded.store(true, Ordering::Relaxed);
        }
        attempt
    }

    pub(crate) async fn ask(self: &Arc<Self>, image: Uuid) -> StreamReply {
        let attempt = self.running.locked().get(&image).and_then(Weak::upgrade);
        let (step, percent) = attempt.map(|attempt| *attempt.progress.locked()).unzip();
        let disks = self.disks.clone();
        let received = blocking(move || {
            disks.store.info(image).map(|it| Received::read(&folder(&disks.uploads_dir, image), it.is_some()))
        });
        match received.await {
            Ok(received) => StreamReply::Upload(Upload {
                received: received.bytes,
                sha256: received.sha256(),
                source: received.source,
                step,
                percent: percent.flatten(),
            }),
            Err(error) => StreamReply::Later { reason: error.to_string() },
        }
    }

    /// `chunks` are the stream's bytes, and an empty one for each second without any.
    pub(crate) async fn import(
        self: &Arc<Self>,
        attempt: Arc<Attempt>,
        chunks: mpsc::Receiver<Vec<u8>>,
    ) -> StreamReply {
        let has_turn = attempt.claim.cancel.run_until_cancelled(attempt.claim.turn.wait()).await.is_some();
        let uploads = self.clone();
        let import = crate::on_own_thread(move || {
            // A few bytes can name terabytes to hash, and guests' disks come first. On Linux this is one thread's.
            _ = rustix::process::nice(10);
            let result = if has_turn { uploads.carry_out(&attempt, chunks) } else { Err(Stop::Deleted) };
            let reply = result.unwrap_or_else(|stop| uploads.reply_to(&attempt, stop));
            // In this order, so that whoever waits for the claim can open the store again.
            drop((uploads, attempt));
            Ok(reply)
        });
        import.await.unwrap_or_else(|error| StreamReply::Later { reason: error.to_string() })
    }

    fn reply_to(&self, attempt: &Attempt, stop: Stop) -> StreamReply {
        use rackshare_image::Error::{Cancelled, Misplaced};
        let reason = stop.to_string();
        match stop {
            // The provisioner's stop cancels the attempt too, so it is looked at second.
            _ if attempt.is_cancelled() => match self.stop.is_cancelled() {
                true => StreamReply::Later { reason: "the provisioner is stopping".into() },
                false => StreamReply::Failed { reason: Stop::Deleted.to_string() },
            },
            Stop::Unfinished | Stop::Image(Misplaced(_) | Cancelled) => StreamReply::Later { reason },
            Stop::Superseded | Stop::Checksum(_) => StreamReply::Refused { reason },
            Stop::Deleted | Stop::StoredOtherwise => StreamReply::Failed { reason },
            Stop::Image(_) | Stop::Disk(_) => {
                // Now, since a site whose database is on this full disk cannot order it. Its order retries a failure.
                _ = discard(&self.disks.uploads_dir, attempt.job.image);
                StreamReply::Failed { reason }
            }
        }
    }

    fn carry_out(&self, attempt: &Arc<Attempt>, mut chunks: mpsc::Receiver<Vec<u8>>) -> Result<StreamReply, Stop> {
        enter(&self.running, attempt);
        attempt.may_go_on()?;
        let UploadJob { image, max_size, options, .. } = attempt.job.clone();
        let checksum = options.checksum.as_deref().map(str::parse::<Checksum>).transpose()?;
        let (folder, stored) = (folder(&self.disks.uploads_dir, image), self.disks.store.info(image)?);
        let received = match options.offset {
            0 => Received {
                hash: (!options.unhashed).then(RunningHash::default),
                source: options.source,
                ..Received::default()
            },
            offset => {
                Received::read(&folder, stored.is_some()).resumed(offset, options.after.as_deref(), options.source)?
            }
        };
        // The answer to an earlier attempt was lost.
        if let Some(stored) = stored {
            if received.bytes == 0 || checksum.is_some_and(|it| Some(it.to_string()) != received.verified) {
                return Err(Stop::StoredOtherwise);
            }
            attempt.read(&mut chunks, |piece| piece.map_or(Ok(()), |_| Err(Stop::StoredOtherwise)))?;
            return self.stored(attempt, stored.size, received.sha256());
        }

        let mut spool = Spool::open(&folder, received, max_size.unwrap_or(MAX_DISK_SIZE).min(MAX_DISK_SIZE))?;
        attempt.fill(&mut spool, &mut chunks)?;
        drop(chunks);
        attempt.begin(UploadStep::Waiting);
        let place = attempt.claim.cancel.run_until_cancelled(self.conversions.acquire());
        let place = spool.needs_converting()?.then(|| Handle::current().block_on(place));
        let (raw, sha256) = spool.finish(checksum.as_ref(), &**attempt)?;
        drop(place);
        attempt.begin(UploadStep::Storing);
        let size = self.disks.store.add_image(image, &raw)?.size;
        Spool::keep_only_note(&folder)?;
        self.stored(attempt, size, sha256)
    }

    fn stored(&self, attempt: &Attempt, size: u64, sha256: Option<String>) -> Result<StreamReply, Stop> {
        let UploadJob { image, uninspected, .. } = attempt.job;
        let system = (!uninspected).then(|| self.inspections.system(&*self.disks.store, image, &attempt.claim.cancel));
        if attempt.is_cancelled() {
            return Err(Stop::Deleted);
        }
        Ok(StreamReply::Stored { size, sha256, system: system.unwrap_or_default() })
    }
}

/// Returns the attempt that had its place.
fn enter(attempts: &Mutex<HashMap<Uuid, Weak<Attempt>>>, attempt: &Arc<Attempt>) -> Option<Arc<Attempt>> {
    let mut attempts = attempts.locked();
    attempts.retain(|_, attempt| attempt.strong_count() > 0);
    attempts.insert(attempt.job.image, Arc::downgrade(attempt))?.upgrade()
}

fn folder(uploads_dir: &Path, image: Uuid) -> PathBuf {
    uploads_dir.join(image.to_string())
}

/// Drops what there is of an image's upload.
pub(crate) fn discard(uploads_dir: &Path, image: Uuid) -> io::Result<()> {
    match fs::remove_dir_all(folder(uploads_dir, image)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

/// Drops forgotten uploads, for ever. Each save of an upload renames a file in its folder, which dates the folder.
pub(crate) async fn sweep(uploads_dir: PathBuf) {
    loop {
        let uploads_dir = uploads_dir.clone();
        blocking(move || {
            for entry in fs::read_dir(uploads_dir).into_iter().flatten().flatten() {
                let age = entry.metadata().and_then(|folder| folder.modified()).ok().and_then(|at| at.elapsed().ok());
                if age.is_some_and(|age| age > FORGOTTEN)
                    && let Err(error) = fs::remove_dir_all(entry.path())
                {
                    tracing::warn!(upload = %entry.path().display(), %error, "cannot remove a forgotten upload");
                }
            }
        })
        .await;
        tokio::time::sleep(SWEEP_EVERY).await;
    }
}
