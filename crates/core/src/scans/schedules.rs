//! Scans that repeat.

use super::queue::{MOST_WAITING, require_scannable};
use crate::model::ScanSchedule;
use crate::refusal::{Result, refuse};
use crate::request::NewScanSchedule;
use crate::{Actor, ScheduleId, Txn};
use jiff::SignedDuration;
use std::sync::Arc;

const MOST_SCHEDULES: usize = 100;
const HOUR_S: u32 = 3600;

impl Txn<'_> {
    pub fn schedule_scans(&mut self, actor: &Actor, request: &NewScanSchedule) -> Result<Arc<ScanSchedule>> {
        let project = self.scanning_project(actor)?;
        let NewScanSchedule { name, target, every_s, options } = request;
        let name = self.unused_name::<ScanSchedule>(project, "scan schedule", name, |_| true)?;
        if !(HOUR_S..=366 * 24 * HOUR_S).contains(every_s) {
            refuse!(Invalid, "scans repeat at least an hour and at most a year apart");
        }
        if self.owned_by::<ScanSchedule>(project).count() >= MOST_SCHEDULES {
            refuse!(Conflict, "a project has at most {MOST_SCHEDULES} scan schedules; one can cover all its volumes");
        }
        let disk = target.as_ref().map(|target| self.scan_target(actor, target)).transpose()?;
        disk.as_deref().map_or(Ok(()), require_scannable)?;
        let (id, plan): (ScheduleId, _) = (self.fresh(), self.file_plan(project, options)?);
        // Anywhere in the coming hour, so that schedules that were made together do not fall due together.
        let delay_s = (id.0.as_u64_pair().1 % u64::from(HOUR_S)).cast_signed() + 1;
        self.log(Some(project), "scan.schedule", &name, "");
        Ok(self.put(ScanSchedule {
            id,
            name,
            project,
            disk: disk.map(|disk| disk.id),
            every_s: *every_s,
            next: self.this_second() + SignedDuration::from_secs(delay_s),
            plan,
            checks: options.plan.checks.clone(),
            since: options.since,
        }))
    }

    pub fn unschedule_scans(&mut self, actor: &Actor, reference: &str) -> Result<()> {
        let project = self.scanning_project(actor)?;
        let schedule = self.resolve::<ScanSchedule>(&actor.scoped_to(project), "scan schedule", reference, |_| true)?;
        self.log(Some(project), "scan.unschedule", &schedule.name, "");
        self.drop_scan_schedule(schedule.id);
        Ok(())
    }

    pub(super) fn drop_scan_schedule(&mut self, id: ScheduleId) {
        let ScanSchedule { project, plan, .. } = *self.scan_schedules[id];
        self.remove::<ScanSchedule>(id);
        self.drop_plan_if_unused(project, plan);
    }

    /// Once, however many of its times have passed while the site was down.
    pub(crate) fn run_scan_schedule(&mut self, id: ScheduleId) {
        let schedule = self.scan_schedules[id].clone();
        let (project, every_s) = (schedule.project, i64::from(schedule.every_s));
        let passed = self.now.duration_since(schedule.next).as_secs() / every_s + 1;
        self.edit(id, |schedule: &mut ScanSchedule| schedule.next += SignedDuration::from_secs(passed * every_s));
        let disks = schedule.disk.map_or_else(|| self.volumes_to_scan(project), |disk| vec![disk]);
        for (done, disk) in disks.iter().enumerate() {
            if self.waiting_scans(project) >= MOST_WAITING {
                let detail = format!("{} disks are left out, since {MOST_WAITING} scans wait", disks.len() - done);
                return self.as_site(|txn| txn.log(Some(project), "scan.skipped", &schedule.name, detail));
            }
            self.enqueue(project, *disk, schedule.plan);
        }
    }
}
