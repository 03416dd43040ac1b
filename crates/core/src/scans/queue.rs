//! Scans wait in a queue for each project, and the projects take turns.

use crate::model::{Disk, DiskKind, DiskState, SCANS_AT_ONCE, Scan, ScanStep};
use crate::refusal::{Result, refuse};
use crate::request::NewScans;
use crate::rules::require_ready;
use crate::table::under;
use crate::{Actor, DiskId, PlanId, ProjectId, ProvisionerId, ScanId, State, Txn};
use jiff::SignedDuration;
use std::collections::BTreeSet;
use std::sync::Arc;

pub(super) const MOST_WAITING: usize = 5000;
/// Less than a provisioner takes, so that one project's slow disks never keep another waiting.
pub(super) const RUNNING_FOR_A_PROJECT: usize = SCANS_AT_ONCE - 2;
const LONGEST_RUN: SignedDuration = SignedDuration::from_hours(1);

/// A disk that is on its way to being ready is waited for.
pub(super) fn require_scannable(disk: &Disk) -> Result<()> {
    if matches!(disk.state, DiskState::Creating | DiskState::Changing) { Ok(()) } else { require_ready(disk) }
}

impl State {
    pub fn running_scans(&self) -> impl Iterator<Item = &Arc<Scan>> {
        self.index.scans.running.iter().map(|id| &self.scans[*id])
    }

    pub fn has_pending_scans(&self) -> bool {
        !self.index.scans.running.is_empty() || !self.index.scans.waiting.is_empty()
    }

    pub(super) fn scans_of(&self, disk: DiskId) -> impl Iterator<Item = &Arc<Scan>> {
        under(&self.index.scans.of_disk, disk).map(|id| &self.scans[id])
    }

    pub(super) fn waiting_scans(&self, project: ProjectId) -> usize {
        self.index.scans.waiting.get(&project).map_or(0, |queue| queue.len())
    }

    pub(super) fn volumes_to_scan(&self, project: ProjectId) -> Vec<DiskId> {
        let exists = |disk: &&Arc<Disk>| disk.kind == DiskKind::Volume && disk.state != DiskState::Failed;
        self.owned_by::<Disk>(project).filter(exists).map(|volume| volume.id).collect()
    }

    /// A project's scans go where its volumes are open.
    fn next_to_run(&self) -> Option<(ScanId, ProvisionerId)> {
        let running = |is_meant: &dyn Fn(&Scan) -> bool| self.running_scans().filter(|scan| is_meant(scan)).count();
        let can_run = |id: ScanId| {
            let Scan { project, disk, .. } = *self.scans[id];
            // Another project's scan of the same image is no reason to wait.
            matches!(self.disks[disk].state, DiskState::Ready | DiskState::Failed)
                && running(&|other| other.project == project && other.disk == disk) == 0
        };
        let heads = self.index.scans.waiting.iter().filter_map(|(&project, queue)| {
            let provisioner = self.provisioner_of(project)?;
            let has_room = running(&|scan| scan.project == project) < RUNNING_FOR_A_PROJECT
                && running(&|scan| scan.provisioner() == Some(provisioner)) < SCANS_AT_ONCE;
            Some((*has_room.then(|| queue.iter().find(|(_, id)| can_run(*id)))??, provisioner))
        });
        heads.min().map(|((_, id), provisioner)| (id, provisioner))
    }
}

impl Txn<'_> {
    /// One for each disk, in the order given.
    pub fn request_scans(&mut self, actor: &Actor, request: &NewScans) -> Result<Vec<Arc<Scan>>> {
        let project = self.scanning_project(actor)?;
        if request.all != request.targets.is_empty() || request.targets.len() > MOST_WAITING {
            refuse!(Invalid, "name from 1 to {MOST_WAITING} nodes, volumes or images, or else ask for all volumes");
        }
        let mut disks = if request.all { self.volumes_to_scan(project) } else { Vec::new() };
        let mut seen = BTreeSet::new();
        for target in &request.targets {
            let disk = self.scan_target(actor, target)?;
            require_scannable(&disk)?;
            disks.extend(seen.insert(disk.id).then_some(disk.id));
        }
        let subject = match disks[..] {
            [] => refuse!(Conflict, "{} has no volume to scan", self.project_name(project)),
            [disk] => self.disks[disk].name.to_string(),
            _ => format!("{} disks", disks.len()),
        };
        let plan = self.file_plan(project, &request.options)?;
        let scans: Vec<_> = disks.into_iter().map(|disk| self.enqueue(project, disk, plan)).collect();
        if self.waiting_scans(project) > MOST_WAITING {
            refuse!(Conflict, "a project has at most {MOST_WAITING} waiting scans; wait for some, or ask for fewer");
        }
        self.log(Some(project), "scan.request", subject, "");
        Ok(scans)
    }

    /// Those that wait or run. Returns how many they were.
    pub fn cancel_scans(&mut self, actor: &Actor) -> Result<usize> {
        let project = self.scanning_project(actor)?;
        let pending = self.scans.iter().filter(|scan| scan.project == project && !scan.has_failed());
        let pending: Vec<_> = pending.map(|scan| scan.id).collect();
        pending.iter().for_each(|id| self.drop_scan(*id));
        if !pending.is_empty() {
            self.log(Some(project), "scan.cancel", format!("{} scans", pending.len()), "");
        }
        Ok(pending.len())
    }

    /// The same scan is not queued twice, since one that has not begun sees all that was written before now.
    pub(super) fn enqueue(&mut self, project: ProjectId, disk: DiskId, plan: PlanId) -> Arc<Scan> {
        let is_same = |scan: &&Arc<Scan>| scan.plan == plan && matches!(scan.step, ScanStep::Waiting { .. });
        if let Some(same) = self.scans_of(disk).find(is_same) {
            return same.clone();
        }
        // A project's scans have a turn each, from the one that is being served now.
        let waiting = &self.index.scans.waiting;
        let turn = match waiting.get(&project).and_then(|queue| queue.get_max()) {
            Some((last, _)) => last + 1,
            None => waiting.values().filter_map(|queue| queue.get_min()).min().map_or(0, |(first, _)| *first),
        };
        let (id, requested) = (self.fresh(), self.this_second());
        self.put(Scan { id, project, disk, plan, requested, step: ScanStep::Waiting { turn } })
    }

    /// Ends every command that changed something.
    pub(crate) fn tend_scans(&mut self) {
        let is_stray = |scan: &&Arc<Scan>| {
            scan.provisioner().and_then(|id| self.provisioners.get(id)).is_none_or(|provisioner| provisioner.lost)
        };
        for id in self.running_scans().filter(is_stray).map(|scan| scan.id).collect::<Vec<_>>() {
            self.edit(id, |scan: &mut Scan| scan.step = ScanStep::Waiting { turn: 0 });
        }
        while let Some((id, provisioner)) = self.next_to_run() {
            match require_ready(&self.disks[self.scans[id].disk]) {
                Ok(()) => self.run_scan_at(id, provisioner),
                Err(refusal) => self.fail_scan(id, refusal.message),
            }
        }
    }

    fn run_scan_at(&mut self, id: ScanId, provisioner: ProvisionerId) {
        let deadline = self.now + LONGEST_RUN;
        self.edit(id, |scan: &mut Scan| scan.step = ScanStep::Running { provisioner, deadline });
    }

    /// Time during which the site was down, or that the clock skipped, is not the provisioner's.
    pub(crate) fn renew_scan_deadlines(&mut self) {
        let running: Vec<_> = self.running_scans().filter_map(|scan| Some((scan.id, scan.provisioner()?))).collect();
        running.into_iter().for_each(|(id, provisioner)| self.run_scan_at(id, provisioner));
    }

    pub(crate) fn scan_overdue(&mut self, id: ScanId) {
        self.fail_scan(id, format!("the provisioner did not finish it within {LONGEST_RUN:#}"));
    }

    /// From the site, which has had no provisioner for as long as scans wait for one.
    pub fn give_up_scans(&mut self, reason: &str) {
        let pending: Vec<_> = self.scans.iter().filter(|scan| !scan.has_failed()).map(|scan| scan.id).collect();
        pending.into_iter().for_each(|id| self.fail_scan(id, reason.into()));
    }
}
