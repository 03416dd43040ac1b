//! Reports on their way to whoever gives the orders.

use crate::retry::{Retry, SITE_DELAY};
use rackshare_api::Client;
use rackshare_api::provisioning::Report;
use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use tokio::sync::watch;
use uuid::Uuid;

const MAX_BATCH: usize = 200;
/// No more are added past this. A node's hardware can take a quarter MiB, and the site refuses a large request.
const FULL_BATCH_BYTES: usize = 256 << 10;
/// Past this many, no more orders are read. Those already taken add at most a report or two each.
const MAX_WAITING: usize = 50_000;

/// Keeps reports in order. A newer one supersedes a waiting one on the same subject, so an outage of any length holds
/// only a few reports for each disk, export and berth.
#[derive(Clone, Default)]
pub(crate) struct Outbox(watch::Sender<Queue>);

#[derive(Default)]
struct Queue {
    reports: BTreeMap<u64, Report>,
    positions: HashMap<Subject, u64>,
    next_position: u64,
}

#[derive(PartialEq, Eq, Hash)]
enum Subject {
    Pulse,
    Disk(Uuid),
    Change(Uuid),
    Export(Uuid),
    Progress(Uuid),
    Launch(Uuid),
    Admission(Uuid, bool),
    Refusal(Uuid),
    Standing(Uuid, bool),
    Berth(Uuid, std::mem::Discriminant<rackshare_api::provisioning::BerthNews>),
}

impl Subject {
    fn of(report: &Report) -> Self {
        match *report {
            Report::DiskReady { disk, .. } | Report::DiskFailed { disk, .. } | Report::DiskDeleted { disk } => {
                Self::Disk(disk)
            }
            Report::DiskChanged { disk, .. } | Report::DiskUnchanged { disk, .. } => Self::Change(disk),
            Report::ExportOpen { export, .. }
            | Report::ExportFailed { export, .. }
            | Report::ExportInterrupted { export, .. }
            | Report::ExportClosed { export, .. } => Self::Export(export),
            Report::Alive { .. } => Self::Pulse,
            Report::Progress { export, .. } => Self::Progress(export),
            Report::KexecFailed { export, .. }
            | Report::LaunchFailed { export, .. }
            | Report::Installing { export, .. } => Self::Launch(export),
            // An alarm is not superseded by good news.
            Report::Admitted { export, ref admission, .. } => Self::Admission(export, admission.unexpected),
            Report::StartRefused { export, .. } => Self::Refusal(export),
            Report::Watched { export, ref standing, .. } => Self::Standing(export, standing.is_alarm()),
            Report::Berth { berth, ref news } => Self::Berth(berth, std::mem::discriminant(news)),
        }
    }
}

impl Queue {
    fn push(&mut self, report: Report) {
        if let Some(superseded) = self.positions.insert(Subject::of(&report), self.next_position) {
            self.reports.remove(&superseded);
        }
        self.reports.insert(self.next_position, report);
        self.next_position += 1;
    }

    fn batch(&self) -> (Vec<u64>, Vec<Report>) {
        let mut bytes = 0;
        let fitting = self.reports.iter().take(MAX_BATCH).take_while(|(_, report)| {
            let has_room = bytes < FULL_BATCH_BYTES;
            bytes += serde_json::to_vec(report).map_or(0, |json| json.len());
            has_room
        });
        fitting.map(|(position, report)| (*position, report.clone())).unzip()
    }

    fn forget(&mut self, positions: &[u64]) {
        for report in positions.iter().filter_map(|position| self.reports.remove(position)) {
            self.positions.remove(&Subject::of(&report));
        }
    }
}

impl Outbox {
    pub(crate) fn push(&self, report: Report) {
        self.0.send_modify(|queue| queue.push(report));
    }

    pub(crate) async fn room(&self) {
        self.wait_for(|queue| queue.reports.len() < MAX_WAITING).await;
    }

    /// Takes all that wait, once there is one.
    pub(crate) async fn collect(&self) -> Vec<Report> {
        self.wait_for(|queue| !queue.reports.is_empty()).await;
        self.0.send_replace(Queue::default()).reports.into_values().collect()
    }

    /// Sends at once. What is pushed meanwhile shares the next request.
    pub(crate) async fn deliver(&self, client: &Client) -> Infallible {
        let mut retry = Retry::new("report to the site", SITE_DELAY);
        loop {
            self.wait_for(|queue| !queue.reports.is_empty()).await;
            let (positions, reports) = self.0.borrow().batch();
            match client.report(&reports).await {
                Ok(()) => {
                    retry.succeeded();
                    self.0.send_modify(|queue| queue.forget(&positions));
                }
                Err(error) => {
                    retry.failed(&error);
                    retry.pause().await;
                }
            }
        }
    }

    async fn wait_for(&self, condition: impl FnMut(&Queue) -> bool) {
        // Fails only without a sender, and `self` is one.
        _ = self.0.subscribe().wait_for(condition).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_superseded_in_flight_is_still_followed_by_its_successor() {
        let (export, disk) = (Uuid::from_u128(1), Uuid::from_u128(2));
        let mut queue = Queue::default();
        queue.push(Report::ExportFailed { export, epoch: 1, reason: "not yet".into() });
        queue.push(Report::DiskDeleted { disk });
        queue.push(Report::ExportOpen { export, epoch: 1 });
        let (in_flight, reports) = queue.batch();
        assert_eq!(reports, [Report::DiskDeleted { disk }, Report::ExportOpen { export, epoch: 1 }]);

        queue.push(Report::ExportClosed { export, epoch: 1 });
        queue.forget(&in_flight);
        assert_eq!(queue.batch().1, [Report::ExportClosed { export, epoch: 1 }]);
        assert_eq!(queue.positions.len(), 1);
    }

    #[test]
    fn large_reports_go_a_few_at_a_time() {
        let mut queue = Queue::default();
        (0..5).for_each(|_| queue.push(Report::DiskFailed { disk: Uuid::new_v4(), reason: "x".repeat(200 << 10) }));
        assert_eq!(queue.batch().1.len(), 2);
    }
}
