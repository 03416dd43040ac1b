use rackshare_api::view::{self, ScanState};
use rackshare_core::model::{Disk, Scan, ScanSchedule, ScanStep};
use rackshare_core::{DiskId, State};
use rackshare_store::ResultText;

fn scanned(disk: &Disk) -> view::ScannedDisk {
    view::ScannedDisk { id: disk.id.0, name: disk.name.to_string(), kind: disk.kind }
}

pub(crate) fn scan(state: &State, scan: &Scan, has_provisioner: bool) -> view::Scan {
    let away = || (!has_provisioner).then(|| "no provisioner is connected".into());
    let (step, problem) = match &scan.step {
        ScanStep::Waiting { .. } => (ScanState::Waiting, away()),
        ScanStep::Running { .. } if !has_provisioner => (ScanState::Waiting, away()),
        ScanStep::Running { .. } => (ScanState::Running, None),
        ScanStep::Failed { reason } => (ScanState::Failed, Some(reason.clone())),
    };
    view::Scan { id: scan.id.0, disk: scanned(&state.disks[scan.disk]), state: step, problem }
}

/// None if its disk is not in this snapshot.
pub(crate) fn scan_result(state: &State, summary: &ResultText) -> Option<view::ScanResult> {
    let disk = scanned(state.disks.get(summary.disk)?);
    Some(view::ScanResult { scan: summary.scan.0, disk, tally: serde_json::from_str(&summary.json).ok()? })
}

pub(crate) fn scan_schedule(state: &State, schedule: &ScanSchedule) -> view::ScanSchedule {
    view::ScanSchedule {
        id: schedule.id.0,
        name: schedule.name.to_string(),
        project: state.project_name(schedule.project).into(),
        disk: schedule.disk.map(|disk: DiskId| scanned(&state.disks[disk])),
        every_s: schedule.every_s,
        next: schedule.next,
        checks: schedule.checks.clone(),
        since: schedule.since,
    }
}
