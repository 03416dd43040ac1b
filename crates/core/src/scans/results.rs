//! How a scan ends, and how long its result and the feeds are kept. What a result holds is judged by the site.

use crate::model::{Feed, FiledResult, Filing, LeaseEvent, Scan, ScanSchedule, ScanStep};
use crate::refusal::Result;
use crate::{Actor, DiskId, ProjectId, ProvisionerId, ScanId, State, Txn};
use rackshare_findings::FeedSummary;
use std::sync::Arc;

impl State {
    pub fn feed_of(&self, release: &str) -> Option<&Arc<Feed>> {
        self.feeds.iter().find(|feed| feed.summary.release == release)
    }

    /// The project's latest of that disk to have ended, with the reason, if it failed.
    pub fn failed_scan(&self, project: ProjectId, disk: DiskId) -> Option<(ScanId, &str)> {
        self.scans_of(disk).find_map(|scan| match &scan.step {
            ScanStep::Failed { reason } if scan.project == project => Some((scan.id, reason.as_str())),
            _ => None,
        })
    }

    fn is_scan_at(&self, id: ScanId, provisioner: ProvisionerId) -> bool {
        self.scans.get(id).is_some_and(|scan| scan.provisioner() == Some(provisioner))
    }
}

impl Txn<'_> {
    /// With what is new in it, to be told to the project. False if the scan is that provisioner's no more.
    pub fn scan_done(&mut self, from: ProvisionerId, result: FiledResult, news: &[(LeaseEvent, String)]) -> bool {
        let is_taken = self.is_scan_at(result.scan, from);
        if is_taken {
            self.drop_failed_scans(result.project, result.disk);
            self.drop_scan(result.scan);
            self.file_result(result, news);
        }
        is_taken
    }

    pub fn scan_failed(&mut self, from: ProvisionerId, id: ScanId, reason: String) {
        if self.is_scan_at(id, from) {
            self.fail_scan(id, reason);
        }
    }

    /// Also for a stored result that was matched against another feed.
    pub fn file_result(&mut self, result: FiledResult, news: &[(LeaseEvent, String)]) {
        if self.may_scan(result.project, result.disk) {
            news.iter().for_each(|(event, detail)| self.announce_scan(result.project, result.disk, *event, detail));
            self.filings.push(Filing::Result(result.into()));
        }
    }

    /// Only the first of a run of failures is told.
    pub(super) fn fail_scan(&mut self, id: ScanId, reason: String) {
        let Scan { project, disk, plan, .. } = *self.scans[id];
        if !self.drop_failed_scans(project, disk) {
            self.announce_scan(project, disk, LeaseEvent::NotScanned, &format!("the scan failed: {reason}"));
        }
        self.edit(id, |scan: &mut Scan| scan.step = ScanStep::Failed { reason });
        self.drop_plan_if_unused(project, plan);
    }

    /// Whether there was one.
    fn drop_failed_scans(&mut self, project: ProjectId, disk: DiskId) -> bool {
        let failed = self.failed_scan(project, disk).map(|(id, _)| id);
        failed.map(|id| self.remove::<Scan>(id)).is_some()
    }

    pub(super) fn drop_scan(&mut self, id: ScanId) {
        let Scan { project, plan, .. } = *self.scans[id];
        self.remove::<Scan>(id);
        self.drop_plan_if_unused(project, plan);
    }

    /// Once a disk is gone or closed to some projects, so are their scans, schedules and results of it.
    pub(crate) fn restrict_scans_of(&mut self, id: DiskId) {
        let disk = self.disks[id].clone();
        if disk.public && !disk.is_gone() {
            return;
        }
        let mut kept_for: Vec<_> = disk.shared_with.iter().copied().chain([disk.project]).collect();
        kept_for.retain(|project| self.may_scan(*project, id));
        let scans = self.scans_of(id).filter(|scan| !kept_for.contains(&scan.project)).map(|scan| scan.id).collect();
        self.drop_scanning(scans, |schedule| schedule.disk == Some(id) && !kept_for.contains(&schedule.project));
        self.filings.push(Filing::DropResultsOfDisk { disk: id, kept_for });
    }

    pub(crate) fn drop_scanning_of(&mut self, project: ProjectId) {
        let scans = self.scans.iter().filter(|scan| scan.project == project).map(|scan| scan.id).collect();
        self.drop_scanning(scans, |schedule| schedule.project == project);
        self.filings.push(Filing::DropResultsOfProject(project));
    }

    fn drop_scanning(&mut self, scans: Vec<ScanId>, goes: impl Fn(&ScanSchedule) -> bool) {
        scans.into_iter().for_each(|id| self.drop_scan(id));
        let schedules: Vec<_> = self.scan_schedules.iter().filter(|it| goes(it)).map(|it| it.id).collect();
        schedules.into_iter().for_each(|id| self.drop_scan_schedule(id));
    }

    /// Replaces the feed of its release. The caller has checked that `compiled` is a feed with this summary.
    pub fn put_feed(&mut self, actor: &Actor, summary: FeedSummary, compiled: Vec<u8>) -> Result<FeedSummary> {
        actor.require_operator()?;
        if let Some(old) = self.feed_of(&summary.release).map(|feed| feed.id) {
            self.remove::<Feed>(old);
            self.filings.push(Filing::Feed(old, None));
        }
        let detail = format!("{} advisories, the newest of {:.0}", summary.advisories, summary.newest);
        self.log(None, "advisories.update", &summary.release, detail);
        let id = self.fresh();
        self.filings.push(Filing::Feed(id, Some(compiled)));
        Ok(self.put(Feed { id, summary }).summary.clone())
    }
}
