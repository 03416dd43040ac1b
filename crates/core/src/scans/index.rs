use crate::index::{Due, Indexes, count, mark};
use crate::model::{Scan, ScanSchedule, ScanStep};
use crate::{DiskId, PlanId, ProjectId, ScanId};
use imbl::{OrdMap, OrdSet};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ScanIndex {
    /// Each project's, by turn. No set is empty.
    pub(super) waiting: OrdMap<ProjectId, OrdSet<(u64, ScanId)>>,
    pub(super) running: OrdSet<ScanId>,
    pub(super) of_disk: OrdSet<(DiskId, ScanId)>,
    /// How many scans and schedules need each plan.
    pub(super) plans: OrdMap<(ProjectId, PlanId), u32>,
}

impl Indexes {
    pub(crate) fn note_scan(&mut self, scan: &Scan, present: bool) {
        let (id, index) = (scan.id, &mut self.scans);
        mark(&mut index.of_disk, [(scan.disk, id)], present);
        count(&mut index.plans, (!scan.has_failed()).then_some((scan.project, scan.plan)), present);
        match scan.step {
            ScanStep::Waiting { turn } => {
                let mut queue = index.waiting.remove(&scan.project).unwrap_or_default();
                mark(&mut queue, [(turn, id)], present);
                index.waiting.extend((!queue.is_empty()).then_some((scan.project, queue)));
            }
            ScanStep::Running { deadline, .. } => {
                mark(&mut index.running, [id], present);
                mark(&mut self.due, [(deadline, Due::ScanDeadline(id))], present);
            }
            ScanStep::Failed { .. } => {}
        }
    }

    pub(crate) fn note_scan_schedule(&mut self, schedule: &ScanSchedule, present: bool) {
        count(&mut self.scans.plans, [(schedule.project, schedule.plan)], present);
        mark(&mut self.due, [(schedule.next, Due::ScanSchedule(schedule.id))], present);
    }
}
