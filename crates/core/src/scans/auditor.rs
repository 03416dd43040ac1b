//! What always holds of scans. Operators read the findings, so they name nothing that a scan found.

use super::queue::RUNNING_FOR_A_PROJECT;
use crate::model::{Filing, SCANS_AT_ONCE};
use crate::{DiskId, FeedId, PlanId, ProjectId, State};
use std::collections::BTreeSet;

pub(crate) fn audit_scans(state: &State, findings: &mut Vec<String>) {
    let barred = state.scans.iter().filter(|scan| !state.may_scan(scan.project, scan.disk));
    findings.extend(barred.map(|scan| format!("the scan {} is of a disk that its project may not read", scan.id)));
    for schedule in state.scan_schedules.iter() {
        let has_project = state.projects.get(schedule.project).is_some();
        if !has_project || schedule.disk.is_some_and(|disk| !state.may_scan(schedule.project, disk)) {
            findings.push(format!("the scan schedule {} has outlived its project or its disk", schedule.id));
        }
    }
    for scan in state.running_scans() {
        let running = || state.running_scans();
        let provisioner = scan.provisioner().and_then(|id| state.provisioners.get(id));
        if provisioner.is_none_or(|provisioner| provisioner.lost) {
            findings.push(format!("the scan {} is at a provisioner that is gone", scan.id));
        }
        if running().filter(|other| other.project == scan.project && other.disk == scan.disk).count() > 1
            || running().filter(|other| other.project == scan.project).count() > RUNNING_FOR_A_PROJECT
            || running().filter(|other| other.provisioner() == scan.provisioner()).count() > SCANS_AT_ONCE
        {
            findings.push(format!("the scan {} runs beside too many others", scan.id));
        }
    }
}

/// What the database has filed, by its keys.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filed {
    pub plans: BTreeSet<PlanId>,
    pub feeds: BTreeSet<FeedId>,
    pub results: BTreeSet<(ProjectId, DiskId)>,
}

impl Filed {
    /// Does to the keys what a database does to its rows.
    pub fn apply(&mut self, filing: &Filing) {
        match filing {
            Filing::Plan(id, Some(_)) => _ = self.plans.insert(*id),
            Filing::Plan(id, None) => _ = self.plans.remove(id),
            Filing::Feed(id, Some(_)) => _ = self.feeds.insert(*id),
            Filing::Feed(id, None) => _ = self.feeds.remove(id),
            Filing::Result(result) => _ = self.results.insert((result.project, result.disk)),
            Filing::DropResultsOfDisk { disk, kept_for } => {
                self.results.retain(|(project, of)| of != disk || kept_for.contains(project))
            }
            Filing::DropResultsOfProject(gone) => self.results.retain(|(project, _)| project != gone),
        }
    }
}

/// Both must be of one moment.
pub fn audit_filed(state: &State, filed: &Filed) -> Vec<String> {
    let needed: BTreeSet<_> = state.index.scans.plans.keys().map(|(_, plan)| *plan).collect();
    let feeds: BTreeSet<_> = state.feeds.iter().map(|feed| feed.id).collect();
    let plans = needed.symmetric_difference(&filed.plans).map(|id| format!("the scan plan {id} is missing or unused"));
    let feeds = feeds.symmetric_difference(&filed.feeds).map(|id| format!("the feed {id} is missing or unused"));
    let barred = filed.results.iter().filter(|(project, disk)| !state.may_scan(*project, *disk));
    let results =
        barred.map(|(_, disk)| format!("a scan's result for the disk {disk} is kept for one that may not read it"));
    plans.chain(feeds).chain(results).collect()
}
