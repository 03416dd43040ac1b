//! What happens with nobody asking: matching stored inventories anew, and giving up scans that no provisioner takes.

use super::Scans;
use crate::link::Link;
use crate::{Failure, errands};
use jiff::SignedDuration;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, sleep};

const STALE_AFTER: SignedDuration = SignedDuration::from_hours(14 * 24);
const MOST_WARNINGS: usize = 20;

impl Scans {
    /// Each result names the feed that it was matched against, so after a crash this goes on where it was.
    pub(crate) async fn follow_feeds(self: Arc<Self>) {
        let (mut snapshots, mut failures) = (self.engine.watch(), 0);
        loop {
            let seen = self.engine.snapshot().feeds.clone();
            if let Err(failure) = self.catch_up().await {
                tracing::warn!("stored inventories could not be matched against new advisories: {failure}");
                sleep(errands::backoff(failures, Duration::from_secs(60))).await;
                failures += 1;
                continue;
            }
            failures = 0;
            let has_news = |state: &Arc<rackshare_core::State>| state.feeds.changed_since(&seen).next().is_some();
            tokio::select! {
                () = self.behind.notified() => {}
                ended = async { snapshots.wait_for(has_news).await.is_err() } => if ended { return },
            }
        }
    }

    async fn catch_up(&self) -> Result<(), Failure> {
        let feeds: Vec<_> = self.engine.snapshot().feeds.iter().cloned().collect();
        for feed in feeds {
            for (project, disk) in self.store.results_behind(&feed.summary.release, feed.id).await? {
                match self.rematch(project, disk).await {
                    // One disk must not keep the others from their news.
                    Err(Failure::Bug) => tracing::error!("the inventory of the disk {disk} could not be matched"),
                    other => other?,
                }
            }
        }
        Ok(())
    }

    /// While any provisioner is connected, the core moves scans away from one that is lost.
    pub(crate) async fn give_up_without_provisioner(self: Arc<Self>, link: Arc<Link>) {
        let (mut snapshots, patience) = (self.engine.watch(), self.engine.world.config.scan_patience);
        while snapshots.wait_for(|state| state.has_pending_scans()).await.is_ok() {
            let deadline = Instant::now() + patience.unsigned_abs();
            let is_stranded = || !link.is_connected() && self.engine.snapshot().has_pending_scans();
            while is_stranded() && Instant::now() < deadline {
                sleep(Duration::from_millis(250)).await;
            }
            if is_stranded() {
                let reason = format!("no provisioner was connected for {patience:#}; tell an operator");
                self.engine.report(move |txn| txn.give_up_scans(&reason)).await;
            }
            sleep(Duration::from_secs(1)).await;
        }
    }

    /// About the releases that scanned disks have.
    pub(crate) async fn warnings(&self) -> Vec<String> {
        let releases = self.store.scanned_releases().await.unwrap_or_default();
        let (state, now) = (self.engine.snapshot(), self.engine.now());
        let warning = |release: &String| {
            let problem = match state.feed_of(release).map(|feed| now.duration_since(feed.summary.newest)) {
                None => "of which the site has no advisories".into(),
                Some(age) if age > STALE_AFTER => format!("whose newest advisory is {} days old", age.as_hours() / 24),
                Some(_) => return None,
            };
            Some(format!("scanned disks have {release}, {problem}; run `rackshare advisories update`"))
        };
        releases.iter().filter_map(warning).take(MOST_WARNINGS).collect()
    }
}
