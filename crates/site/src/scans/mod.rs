//! The site's half of a scan: it takes what a provisioner observed, matches it against the feeds, and tells what is new.
//!
//! All of that happens off the writer, which gets only the finished texts to commit.

mod feeds;
mod known;
mod news;
mod orders;
mod record;
mod upkeep;
mod vetting;

pub(crate) use orders::calls;

use crate::Failure;
use crate::engine::Engine;
use rackshare_api::provisioning::{ScanAnswer, ScanOutcome};
use rackshare_core::model::Scan;
use rackshare_core::{DiskId, ProjectId, ProvisionerId, ScanId};
use rackshare_findings::{Observed, Report};
use rackshare_store::{ResultText, Results, Store};
use record::Record;
use std::sync::Arc;
use tokio::sync::{Mutex, MutexGuard, Notify};

const LOCKS: usize = 16;

pub(crate) struct Scans {
    engine: Engine,
    store: Arc<Store>,
    feeds: feeds::Feeds,
    /// A disk's is held from reading its result to committing the next.
    locks: [Mutex<()>; LOCKS],
    /// A result was stored that a newer feed may have missed.
    behind: Notify,
}

async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Failure> {
    tokio::task::spawn_blocking(work).await.map_err(|_| Failure::Bug)
}

impl Scans {
    pub(crate) fn new(engine: Engine, store: Arc<Store>) -> Self {
        let feeds = feeds::Feeds::new(engine.clone(), store.clone());
        Self { engine, store, feeds, locks: Default::default(), behind: Notify::new() }
    }

    async fn lock(&self, disk: DiskId) -> MutexGuard<'_, ()> {
        self.locks[usize::from(disk.0.as_bytes()[15]) % LOCKS].lock().await
    }

    async fn record(
        &self,
        project: ProjectId,
        which: Results<'_>,
    ) -> Result<Option<(DiskId, ScanId, Record)>, Failure> {
        let Some(ResultText { disk, scan, json }) = self.store.scan_record(project, which).await? else {
            return Ok(None);
        };
        // The parser's words could quote the result, and operators read the log.
        let record = off_thread(move || serde_json::from_str(&json).ok()).await?;
        if record.is_none() {
            tracing::error!("the stored result of the scan {scan} is damaged, and counts as none");
        }
        Ok(record.map(|record| (disk, scan, record)))
    }

    /// A stored result, matched against today's advisories.
    pub(crate) async fn report(&self, project: ProjectId, which: Results<'_>) -> Result<Option<Report>, Failure> {
        let Some((disk, _, record)) = self.record(project, which).await? else { return Ok(None) };
        let Some(name) = self.engine.snapshot().disks.get(disk).map(|disk| disk.name.to_string()) else {
            return Ok(None);
        };
        let feed = self.feeds.current(record.release().as_deref()).await?;
        off_thread(move || Some(record.into_report(name, feed.opened.as_deref()))).await
    }

    pub(crate) async fn take(self: Arc<Self>, ScanAnswer { call, outcome }: ScanAnswer) -> Result<(), Failure> {
        let (scan, from) = self.called(&call)?;
        match outcome {
            ScanOutcome::Failed { mut reason } => {
                vetting::plain(&mut reason, vetting::SENTENCE);
                let fail = move |txn: &mut rackshare_core::Txn| {
                    txn.scan_failed(from, scan.id, reason);
                    Ok(())
                };
                self.engine.write(fail).await
            }
            // In a task, so that the lock is held up to the commit even if the provisioner hangs up.
            ScanOutcome::Scanned { observed } => {
                tokio::spawn(async move { self.keep(&scan, from, *observed).await }).await.map_err(|_| Failure::Bug)?
            }
        }
    }

    async fn keep(&self, scan: &Scan, from: ProvisionerId, observed: Observed) -> Result<(), Failure> {
        let Scan { id, project, disk, .. } = *scan;
        let (_lock, instructions) = (self.lock(disk).await, self.instructions(scan).await?);
        let earlier = self.record(project, Results::OfDisk(disk)).await?.map(|(.., record)| record);
        let (is_first, now) = (earlier.is_none(), self.engine.now());
        let at = jiff::Timestamp::from_second(now.as_second()).unwrap_or(now);
        let mut record = off_thread(move || vetting::vet(observed).map(|it| Record::new(at, it, earlier))).await??;
        let feed = self.feeds.current(record.release().as_deref()).await?;
        let (result, news) = off_thread(move || {
            let matched = record.matched(feed.opened.as_deref());
            let mut news = record.learn(&matched, &instructions);
            if is_first {
                news = vec![news::first_scan(&record.tally(&matched))];
            }
            (record.filed((project, disk, id), feed.id, &matched), news)
        })
        .await?;
        let (release, feed) = (result.release.clone(), result.feed);
        let is_taken = self.engine.write(move |txn| Ok(txn.scan_done(from, result, &news))).await;
        if release.and_then(|release| Some(self.engine.snapshot().feed_of(&release)?.id)) != feed {
            self.behind.notify_one();
        }
        // Or the provisioner would take it for the volume's last scan, and its changes would never be told.
        is_taken?.then_some(()).ok_or_else(orders::withdrawn)
    }

    async fn rematch(&self, project: ProjectId, disk: DiskId) -> Result<(), Failure> {
        let _lock = self.lock(disk).await;
        let Some((_, scan, mut record)) = self.record(project, Results::OfDisk(disk)).await? else { return Ok(()) };
        let feed = self.feeds.current(record.release().as_deref()).await?;
        let (result, news) = off_thread(move || {
            let matched = record.matched(feed.opened.as_deref());
            let news = record.learn_vulnerabilities(&matched);
            (record.filed((project, disk, scan), feed.id, &matched), news)
        })
        .await?;
        let written = self.engine.write(move |txn| {
            txn.file_result(result, &news);
            Ok(())
        });
        written.await
    }
}
