//! Booking, changing, starting and ending leases.

use super::placement::Slot;
use super::some_of;
use crate::model::{Lease, LeaseBoot, LeasePhase, Role};
use crate::refusal::{Result, refuse};
use crate::request::{LeaseUpdate, NewLease};
use crate::table::under;
use crate::txn::whole_second;
use crate::{Actor, LeaseId, State, Txn};
use jiff::{SignedDuration, Timestamp};
use std::sync::Arc;

/// A start this far back still means now: clocks differ, and people type whole minutes.
const LATE_START: SignedDuration = SignedDuration::from_mins(5);
const HORIZON_YEARS: i64 = 100;

impl State {
    /// By name only while it has not ended.
    pub fn find_lease(&self, actor: &Actor, reference: &str) -> Result<Arc<Lease>> {
        self.resolve(actor, "lease", reference, |_| true)
    }
}

impl Txn<'_> {
    fn start_time(&self, asked: Option<Timestamp>) -> Result<Timestamp> {
        let now = self.this_second();
        let start = asked.map_or(now, whole_second);
        if start < now - LATE_START {
            refuse!(Invalid, "the start, {start}, is in the past; it is {now}");
        }
        Ok(start.max(now))
    }

    fn end_time(&self, start: Timestamp, end: Timestamp) -> Result<Timestamp> {
        let end = whole_second(end);
        if end <= start {
            refuse!(Invalid, "the end, {end}, is not after the start, {start}");
        }
        if end <= self.now {
            refuse!(Invalid, "the end, {end}, is in the past; `rackshare lease end` ends a lease now");
        }
        if end > self.now + SignedDuration::from_hours(HORIZON_YEARS * 8766) {
            refuse!(Invalid, "the end, {end}, is more than {HORIZON_YEARS} years away");
        }
        Ok(end)
    }

    pub fn create_lease(&mut self, actor: &Actor, request: &NewLease) -> Result<Arc<Lease>> {
        let project = self.home(actor, request.project.as_deref(), Role::Member)?;
        let name = self.unused_name::<Lease>(project.id, "lease", &request.name, |_| true)?;
        let start = self.start_time(request.start)?;
        let end = match (request.end, request.duration_s) {
            (Some(end), None) => end,
            (None, Some(seconds)) => {
                start.checked_add(SignedDuration::from_secs(seconds.into())).unwrap_or(Timestamp::MAX)
            }
            _ => refuse!(Invalid, "give either an end or a duration"),
        };
        let end = self.end_time(start, end)?;
        let boot = match &request.image {
            Some(image) => Some(LeaseBoot {
                image: self.usable_image(actor, project.id, image)?.id,
                seed: self.seed(project.id, &request.ssh_keys, request.user_data.as_ref())?,
            }),
            None if request.ssh_keys.is_empty() && request.user_data.is_none() => None,
            None => {
                refuse!(Invalid, "SSH keys and user data go to an image; name one, or give them to `node boot` later")
            }
        };
        let id = self.fresh();
        let groups = self.place(&request.nodes, Slot { lease: id, project: project.id, start, end })?;
        let lease = self.put(Lease {
            id,
            name,
            project: project.id,
            project_name: project.name.clone(),
            start,
            end,
            phase: LeasePhase::Pending,
            groups,
            boot,
            created: self.this_second(),
        });
        let detail = format!("{} from {start} to {end}", some_of(lease.nodes().map(|node| &node.name)));
        self.log(Some(project.id), "lease.create", &lease.name, detail);
        self.start_if_due(&lease)
    }

    /// A lease that starts at once is granted only if its nodes can boot.
    fn start_if_due(&mut self, lease: &Lease) -> Result<Arc<Lease>> {
        if lease.phase == LeasePhase::Pending && lease.start <= self.now {
            self.start_lease(lease.id);
            if let Some(failure) =
                under(&self.index.held, lease.id).find_map(|node| self.machines[node].boot_failure.as_ref())
            {
                refuse!(DoesNotFit, "{failure}");
            }
        }
        Ok(self.leases[lease.id].clone())
    }

    /// Moves a lease in time, on the nodes that it has.
    pub fn update_lease(&mut self, actor: &Actor, reference: &str, update: &LeaseUpdate) -> Result<Arc<Lease>> {
        let mut lease = Lease::clone(&*self.find_lease(actor, reference)?);
        actor.require(lease.project, Role::Member)?;
        if lease.phase == LeasePhase::Ended {
            refuse!(Conflict, "the lease {} has ended; create another", lease.name);
        }
        if update.start.is_some_and(|start| start != lease.start) {
            if lease.phase == LeasePhase::Active {
                refuse!(Conflict, "the lease {} has started, so only its end can move", lease.name);
            }
            lease.start = self.start_time(update.start)?;
        }
        lease.end = self.end_time(lease.start, update.end.unwrap_or(lease.end))?;
        let slot = Slot { lease: lease.id, project: lease.project, start: lease.start, end: lease.end };
        let obstacles = lease.nodes().filter_map(|node| Some((node, self.obstacle(node.id, slot)?)));
        if let Some((node, other)) = obstacles.min_by_key(|(_, other)| other.start) {
            let cure = match other.start > lease.start {
                true => format!("the latest possible end is {}", other.start),
                false => "choose a later start".into(),
            };
            refuse!(DoesNotFit, "{} is taken from {} to {}; {cure}", node.name, other.start, other.end);
        }
        self.log(Some(lease.project), "lease.update", &lease.name, format!("from {} to {}", lease.start, lease.end));
        let lease = self.put(lease);
        self.start_if_due(&lease)
    }

    /// Also cancels a pending one. The lease may be history by the time that this returns.
    pub fn end_lease(&mut self, actor: &Actor, reference: &str) -> Result<Arc<Lease>> {
        let lease = self.find_lease(actor, reference)?;
        actor.require(lease.project, Role::Member)?;
        Ok(match lease.phase {
            LeasePhase::Ended => lease,
            LeasePhase::Pending => self.finish_lease(lease.id, "cancelled"),
            LeasePhase::Active => self.finish_lease(lease.id, "released"),
        })
    }

    pub(crate) fn start_lease(&mut self, id: LeaseId) {
        let lease = self.edit(id, |lease: &mut Lease| lease.phase = LeasePhase::Active);
        // Its whole time may have passed while the site was down.
        if lease.end <= self.now {
            return;
        }
        self.as_site(|txn| txn.log(Some(lease.project), "lease.start", &lease.name, ""));
        for node in lease.nodes() {
            if self.is_in_service(node.id) {
                self.advance(node.id);
            } else {
                self.move_lease_off(id, node.id);
            }
        }
    }

    /// Every way that a lease can end comes through here.
    pub(crate) fn finish_lease(&mut self, id: LeaseId, why: &str) -> Arc<Lease> {
        let now = self.this_second();
        let lease = self.edit(id, |lease: &mut Lease| {
            lease.phase = LeasePhase::Ended;
            lease.end = now.clamp(lease.start, lease.end);
        });
        self.log(Some(lease.project), "lease.end", &lease.name, why);
        for node in under(&self.index.held, id).collect::<Vec<_>>() {
            self.begin_cleaning(node);
        }
        self.retire_if_done(Some(id));
        lease
    }

    /// An ended lease becomes history once none of its nodes is being cleaned.
    pub(super) fn retire_if_done(&mut self, lease: Option<LeaseId>) {
        let done = |id: &LeaseId| {
            self.leases.get(*id).is_some_and(|lease| lease.phase == LeasePhase::Ended)
                && under(&self.index.held, *id).next().is_none()
        };
        if let Some(id) = lease.filter(done) {
            self.remove::<Lease>(id);
        }
    }
}
