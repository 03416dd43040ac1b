//! Starting and ending leases, and what comes due between.

use crate::model::{Bound, Lease, LeaseEvent, LeasePhase, LeaseUsage, Limit, Machine, Role};
use crate::refusal::{Result, refuse};
use crate::table::under;
use crate::{Actor, DiskId, LeaseId, NodeId, ProjectId, State, Txn};
use jiff::{SignedDuration, Timestamp};
use std::sync::Arc;

fn seconds(count: u32) -> SignedDuration {
    SignedDuration::from_secs(count.into())
}

impl State {
    /// By name only while it has not ended.
    pub fn find_lease(&self, actor: &Actor, reference: &str) -> Result<Arc<Lease>> {
        self.resolve(actor, "lease", reference, |_| true)
    }

    /// A project's pending and active leases.
    pub fn open_leases(&self, project: ProjectId) -> impl Iterator<Item = &Arc<Lease>> {
        under(&self.index.open_leases, project).map(|id| &self.leases[id])
    }

    pub(super) fn held_by(&self, lease: LeaseId) -> impl Iterator<Item = &Arc<Machine>> {
        under(&self.index.held, lease)
            .map(|node| &self.machines[node])
            .filter(move |machine| machine.holder() == Some(lease))
    }

    /// The volume that this place in the lease will boot, if it has not been handed its node yet.
    pub(super) fn awaited_volume(&self, lease: &Lease, node: &Bound) -> Option<DiskId> {
        node.kit.as_ref()?.volume.filter(|_| self.machines[node.id].holder() != Some(lease.id))
    }

    /// Those that its nodes run from, and those that wait for one.
    pub(super) fn volumes_of(&self, lease: &Lease) -> impl Iterator<Item = DiskId> {
        let running = self.held_by(lease.id).filter_map(|machine| Some(self.exports[machine.boot?.export].volume));
        running.chain(lease.nodes().filter_map(|node| self.awaited_volume(lease, node)))
    }

    /// All that a lease has used so far.
    pub fn usage(&self, lease: &Lease, now: Timestamp) -> LeaseUsage {
        self.held_by(lease.id).fold(lease.usage, |sum, machine| sum + machine.usage.until(now.min(lease.end)))
    }
}

impl std::ops::Add for LeaseUsage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { held_s: self.held_s + other.held_s, powered_s: self.powered_s + other.powered_s }
    }
}

impl Txn<'_> {
    /// A lease that starts at once is granted only if its nodes can boot.
    pub(super) fn start_if_due(&mut self, lease: &Lease) -> Result<Arc<Lease>> {
        if lease.phase == LeasePhase::Pending && lease.start <= self.now {
            self.start_lease(lease.id);
            if let Some(failure) = self.held_by(lease.id).find_map(|machine| machine.boot_failure.as_ref()) {
                refuse!(DoesNotFit, "{failure}");
            }
        }
        Ok(self.leases[lease.id].clone())
    }

    /// Also cancels a pending one. The lease may be history by the time that this returns.
    pub fn end_lease(&mut self, actor: &Actor, reference: &str) -> Result<Arc<Lease>> {
        let lease = self.find_lease(actor, reference)?;
        actor.require(lease.project, Role::Member)?;
        Ok(match lease.phase {
            LeasePhase::Ended => lease,
            LeasePhase::Pending => self.give_up_lease(lease.id, "cancelled"),
            LeasePhase::Active => self.give_up_lease(lease.id, "released"),
        })
    }

    /// Before its time, and on its contracts' terms for that.
    pub(super) fn give_up_lease(&mut self, id: LeaseId, why: &str) -> Arc<Lease> {
        let lease = self.leases[id].clone();
        self.charge_cancellation(&self.liable(&lease), &lease, None);
        self.finish_lease(id, why)
    }

    pub(crate) fn start_lease(&mut self, id: LeaseId) {
        let first_look = self.limit(self.leases[id].project, Limit::IdleWarning).map(|idle| self.now + seconds(idle));
        let lease =
            self.edit(id, |lease: &mut Lease| (lease.phase, lease.alarms.idle) = (LeasePhase::Active, first_look));
        self.trim_turnaround(&lease);
        // Its whole time may have passed while the site was down.
        if lease.end <= self.now {
            return;
        }
        self.announce(&lease, LeaseEvent::Start, "");
        self.open_vlans(id);
        lease.resources().for_each(|(_, unit)| self.advance_resource(unit.id.into()));
        lease.nodes().for_each(|node| self.advance(node.id));
        self.heal(id);
    }

    /// Every way that a lease can end comes through here.
    pub(crate) fn finish_lease(&mut self, id: LeaseId, why: &str) -> Arc<Lease> {
        let mut lease = Lease::clone(&self.leases[id]);
        self.snapshot_awaited(&lease, |_| true);
        (lease.phase, lease.end) = (LeasePhase::Ended, self.this_second().clamp(lease.start, lease.end));
        lease.alarms = Default::default();
        // History keeps no keys.
        lease.safeguards.iter_mut().map(Arc::make_mut).for_each(|it| (it.payload, it.disk_key) = (None, None));
        let held: Vec<_> = self.held_by(id).map(|machine| machine.id).collect();
        self.give_back(&mut lease, &held);
        lease.nodes().for_each(|node| self.abandon_bios(id, node.id));
        let lease = self.put(lease);
        let lease = self.close_contracts(lease);
        self.log(Some(lease.project), "lease.end", &lease.name, why);
        self.notify(&lease, LeaseEvent::End, why);
        self.close_vlans(&lease);
        self.take_back_resources(id);
        self.retire_if_done(Some(id));
        self.heal_waiting();
        lease
    }

    /// Nodes whose time in the lease is over, with the snapshots that it asked for. The caller stores the lease.
    pub(super) fn give_back(&mut self, lease: &mut Lease, nodes: &[NodeId]) {
        for &node in nodes {
            if lease.snapshot && self.machines[node].holder() == Some(lease.id) {
                self.snapshot_on_close(node);
            }
            self.take_from(lease, node);
        }
    }

    /// A place that has lost its node and waits for another has a volume all the same.
    pub(super) fn snapshot_awaited(&mut self, lease: &Lease, leaving: impl Fn(NodeId) -> bool) {
        let places =
            lease.nodes().filter(|node| lease.snapshot && lease.phase == LeasePhase::Active && leaving(node.id));
        for volume in places.filter_map(|node| self.awaited_volume(lease, node)).collect::<Vec<_>>() {
            self.snapshot_when_closed(volume);
        }
    }

    /// Sends a node to be cleaned, if the lease holds it. The caller stores the lease.
    pub(super) fn take_from(&mut self, lease: &mut Lease, node: NodeId) {
        self.abandon_bios(lease.id, node);
        if self.machines[node].holder() == Some(lease.id) {
            let used = self.machines[node].usage.until(self.now.min(lease.end));
            lease.usage = lease.usage + used;
            self.edit_machine(node, |machine| machine.usage = machine.usage.closed(used));
            self.unmap_node(node);
            self.begin_cleaning(node);
        }
    }

    /// An ended lease becomes history once nothing of it is being cleaned or paid for.
    pub(super) fn retire_if_done(&mut self, lease: Option<LeaseId>) {
        let done = |id: &LeaseId| {
            self.leases.get(*id).is_some_and(|lease| lease.phase == LeasePhase::Ended)
                && under(&self.index.held, *id).next().is_none()
                && under(&self.index.held_resources, *id).next().is_none()
                && self.contracts_of(*id).next().is_none()
        };
        if let Some(id) = lease.filter(done) {
            self.remove::<Lease>(id);
            if self.allow_lists.get(id).is_some() {
                self.remove::<crate::model::AllowList>(id);
            }
        }
    }

    pub(super) fn arm_reminder(&self, lease: &mut Lease) {
        let usual = (lease.end.duration_since(lease.start) / 4).min(SignedDuration::from_hours(24));
        let notice = self.limit(lease.project, Limit::Reminder).map_or(usual, seconds);
        lease.alarms.remind = Some((lease.end - notice).max(lease.start));
        self.arm_warming(lease);
    }

    pub(crate) fn remind(&mut self, id: LeaseId) {
        let lease = self.edit(id, |lease: &mut Lease| lease.alarms.remind = None);
        if self.now < lease.end {
            self.announce(
                &lease,
                LeaseEvent::BeforeEnd,
                &format!(
                    "it ends at {}{}",
                    lease.end,
                    self.disks_to_erase(&lease)
                        .map(|disks| format!("; these local disks are then erased: {disks}"))
                        .unwrap_or_default()
                ),
            );
        }
    }

    /// A lease is unused while all the nodes that it holds are off. It is never ended without a warning first.
    pub(crate) fn check_idle(&mut self, id: LeaseId) {
        let lease = self.leases[id].clone();
        let warning = self
            .limit(lease.project, Limit::IdleWarning)
            .map(seconds)
            .filter(|_| !lease.groups.is_empty() && self.now < lease.end);
        let last_use = self.held_by(id).map(|machine| machine.usage.last_use(self.now)).max().unwrap_or(self.now);
        let (next, warned) = match warning {
            None => (None, false),
            Some(warning) if self.now < last_use + warning => (Some(last_use + warning), false),
            Some(_)
                if lease.alarms.warned_idle
                    && last_use < lease.alarms.idle.unwrap_or(self.now) - self.idle_grace(&lease) =>
            {
                return drop(self.as_site(|txn| txn.finish_lease(id, "reclaimed, since it was left unused")));
            }
            Some(_) => {
                let end = self.now + self.idle_grace(&lease);
                let detail = format!(
                    "its nodes have been off since {last_use:.0}; power one on, or the lease is ended at {end:.0}"
                );
                self.announce(&lease, LeaseEvent::Idle, &detail);
                (Some(end), true)
            }
        };
        self.edit(id, |lease: &mut Lease| (lease.alarms.idle, lease.alarms.warned_idle) = (next, warned));
    }

    fn idle_grace(&self, lease: &Lease) -> SignedDuration {
        seconds(
            self.limit(lease.project, Limit::IdleGrace).or(self.limit(lease.project, Limit::IdleWarning)).unwrap_or(1),
        )
    }
}
