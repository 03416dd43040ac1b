//! Local disks are erased before a node passes to another project, and never otherwise. The calendar books the time.

use super::some_of;
use crate::model::{
    Berth, Choice, DiskConsent, DiskContent, Inspection, Lease, LeasePhase, Limit, Machine, Node, Phase,
};
use crate::refusal::{Result, refuse};
use crate::{Filter, NodeId, ProjectId, State, Txn};
use rackshare_facts::LocalDisk;
use std::sync::Arc;

/// What has to happen to a node's disks before a lease has them.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Passage {
    AsTheyAre,
    Erased,
    /// Nobody has agreed to what is on them being erased, or seen.
    Barred,
}

impl State {
    /// Without a stage, a node of the pool is taken at the inventory's word.
    pub(super) fn minds_disks_of(&self, node: &Node) -> bool {
        let is_unknown = || node.found.is_none() && (node.owner.is_some() || self.has_stage());
        !node.is_simulated() && (node.has_local_disks() || is_unknown())
    }

    fn passage(&self, node: &Node, lease: &Lease) -> Passage {
        match self.machines[node.id].upkeep.disks {
            _ if !self.minds_disks_of(node) => Passage::AsTheyAre,
            DiskContent::Left { by } if by != lease.project => Passage::Erased,
            // An exposed lease would leave it there for good, although its own lease's terms were to erase it.
            DiskContent::Left { .. } if self.disk_consent(lease, node.id) == Some(DiskConsent::Expose) => {
                Passage::Erased
            }
            DiskContent::Erased | DiskContent::Left { .. } => Passage::AsTheyAre,
            DiskContent::Kept if node.owner == Some(lease.project) => Passage::AsTheyAre,
            DiskContent::Kept if node.owner.is_some() => match self.disk_consent(lease, node.id) {
                Some(DiskConsent::Expose) => Passage::AsTheyAre,
                Some(DiskConsent::Erase) => Passage::Erased,
                None => Passage::Barred,
            },
            // They look empty, but only where it is usual to look.
            DiskContent::Kept if node.local_disks().iter().all(|disk| disk.blank) => Passage::Erased,
            DiskContent::Kept => Passage::Barred,
        }
    }

    /// What is kept is erased only once the lease that gets the node has started. What a tenant left is erased at once,
    /// unless that tenant is next.
    pub(super) fn erasure_is_due(&self, node: &Node) -> bool {
        match (self.claims_after(node.id, self.clock).next(), self.machines[node.id].upkeep.disks) {
            (Some(next), DiskContent::Kept) if next.phase != LeasePhase::Active => false,
            (Some(next), _) => self.passage(node, next) == Passage::Erased,
            (None, content) => matches!(content, DiskContent::Left { .. }) && self.minds_disks_of(node),
        }
    }

    /// Whether it must go through the stage before anything else.
    pub(super) fn needs_stage(&self, id: NodeId) -> bool {
        let (node, upkeep) = (&self.nodes[id], &self.machines[id].upkeep);
        if node.is_simulated() || upkeep.leaving {
            return false;
        }
        let next = self.claims_after(id, self.clock).next().filter(|lease| lease.phase == LeasePhase::Active);
        let is_wanted = || match node.home {
            // Between its owner's uses an adopted node is not kept from its work.
            Some(_) => {
                upkeep.user.is_some_and(|user| user != next.map_or(node.owner.unwrap_or(user), |next| next.project))
                    || (node.found.is_none() && next.is_some_and(|lease| lease.boot.is_some()))
            }
            None => upkeep.user.is_some() || node.found.is_none(),
        };
        let owes_proof = upkeep.owes_proof || next.is_some_and(|lease| self.awaits_airlock(lease, id));
        self.erasure_is_due(node) || upkeep.uncabled || owes_proof || (self.has_stage() && is_wanted())
    }

    /// For the notice before a lease ends.
    pub fn disks_to_erase(&self, lease: &Lease) -> Option<String> {
        let is_doomed = |node: &&Arc<Node>| {
            let next = self.claims_after(node.id, lease.end).next();
            self.machines[node.id].upkeep.disks == DiskContent::Left { by: lease.project }
                && next.is_none_or(|next| next.project != lease.project)
        };
        let nodes = self.held_by(lease.id).map(|machine| &self.nodes[machine.id]).filter(is_doomed);
        let disks = nodes.filter(|node| !node.local_disks().is_empty()).map(|node| {
            let disks =
                node.local_disks().iter().map(|disk| format!("{} of {} GB", disk.id, disk.bytes / 1_000_000_000));
            format!("{} ({})", node.name, some_of(disks))
        });
        Some(some_of(disks)).filter(|disks| !disks.is_empty())
    }

    /// The longest that any node with these properties has taken.
    pub(crate) fn cleaning_time(&self, filter: Option<&str>) -> u32 {
        if !self.has_stage() {
            return 0;
        }
        let slowest = &self.fleet().slow_to_clean;
        let filter = slowest.first().and_then(|_| Filter::new(filter, self).ok()).unwrap_or_default();
        let mut nodes = slowest.iter().map(|node| &self.nodes[*node]);
        nodes.find(|node| filter.matches(node, self)).map_or(0, |node| node.cleaning_s)
    }

    /// Enough for any node that the lease may get. Once it has started, that is those that it has.
    pub(super) fn turnaround(&self, lease: &Lease) -> u32 {
        let times = lease.groups.iter().map(|group| match &group.choice {
            Choice::Filter { filter } if lease.phase == LeasePhase::Pending => self.cleaning_time(filter.as_deref()),
            _ => group.nodes.iter().map(|node| self.nodes[node.id].cleaning_s).max().unwrap_or(0),
        });
        times.chain(self.limit(lease.project, Limit::Turnaround)).max().unwrap_or(0)
    }
}

impl Txn<'_> {
    /// A lease that has started keeps its nodes, so it need not allow for slower ones.
    pub(super) fn trim_turnaround(&mut self, lease: &Lease) {
        if lease.turnaround_s > 0 && self.has_stage() {
            let needed = self.turnaround(lease).min(lease.turnaround_s);
            self.edit(lease.id, |lease: &mut Lease| lease.turnaround_s = needed);
        }
    }

    /// A free node goes to the lease if it can as it is, and otherwise to be cleaned.
    pub(super) fn prepare_or_clean_for(&mut self, node: NodeId, lease: &Lease) {
        if self.passage(&self.nodes[node], lease) == Passage::Barred {
            let why = "its local disks hold data that nobody has agreed to erase or expose";
            self.edit_machine(node, |machine| machine.upkeep.hold = Some(why.into()));
        } else if !self.needs_stage(node) {
            return self.prepare_for(node, lease);
        }
        self.begin_cleaning(node);
    }

    /// The project may write anywhere on the node from now on.
    pub(super) fn note_user(&mut self, id: NodeId, project: ProjectId, exposed: bool) {
        let node = self.nodes[id].clone();
        if !node.is_simulated() {
            let is_kept = exposed || node.owner == Some(project);
            if is_kept && node.local_disks().iter().any(|disk| disk.blank) {
                self.edit(id, |node: &mut Node| {
                    let disks = node.found.iter_mut().flat_map(|found| &mut Arc::make_mut(found).disks);
                    disks.for_each(|disk| disk.blank = false);
                });
            }
            self.edit_machine(id, |machine| {
                (machine.upkeep.user, machine.upkeep.cleared_for) = (Some(project), None);
                machine.upkeep.lent |= node.owner != Some(project);
                machine.upkeep.inspection = machine.upkeep.lent.then_some(Inspection::BeforeStage);
                machine.upkeep.disks = if is_kept { DiskContent::Kept } else { DiskContent::Left { by: project } };
            });
        }
    }

    /// A node of the pool has no owner to ask.
    pub(super) fn hold_unclaimed_data(&mut self, id: NodeId) {
        let node = &self.nodes[id];
        let used = some_of(node.local_disks().iter().filter(|disk| !disk.blank).map(|disk| &disk.id));
        if node.owner.is_none() && self.machines[id].upkeep.disks == DiskContent::Kept && !used.is_empty() {
            let name = &node.name;
            let why = format!(
                "its local disks hold data ({used}); use `rackshare node clean {name} --erase-disks`, or give it an owner and leave out the flag"
            );
            self.edit_machine(id, |machine| _ = machine.upkeep.hold.get_or_insert(why));
        }
    }

    /// Its disks go with it as they are.
    pub(super) fn change_owner_of_disks(&mut self, node: NodeId, owner: Option<ProjectId>) -> Result<()> {
        if self.berth_of(node).is_some_and(|berth| berth.erase && berth.step != crate::model::BerthStep::Warm) {
            refuse!(Conflict, "its disks are being erased; change its owner once it is clean");
        }
        if owner.is_some_and(|by| self.machines[node].upkeep.disks == DiskContent::Left { by }) {
            self.edit_machine(node, |machine| machine.upkeep.disks = DiskContent::Kept);
        }
        Ok(())
    }

    /// A disk that was put in holds nothing of a tenant's, and may hold anything of somebody else's.
    pub(super) fn admit_disks(&mut self, node: &Node, found: &[LocalDisk]) -> Result<()> {
        let is_new = |disk: &&LocalDisk| node.local_disks().iter().all(|known| known.id != disk.id);
        let new: Vec<_> = found.iter().filter(is_new).collect();
        let holds_tenants_data =
            matches!(self.machines[node.id].upkeep.disks, DiskContent::Left { .. }) && new.len() < found.len();
        match new.iter().find(|disk| !disk.blank) {
            Some(disk) if holds_tenants_data => refuse!(
                Conflict,
                "the disks of {} are yet to be erased, and the new one, {}, holds data; take that out until the node is clean",
                node.name,
                disk.id
            ),
            _ if holds_tenants_data || new.is_empty() => {}
            _ => self.edit_machine(node.id, |machine| machine.upkeep.disks = DiskContent::Kept),
        }
        Ok(())
    }

    /// An operator's word for a node of the pool.
    pub(super) fn release_disks(&mut self, node: &Node) -> Result<()> {
        if node.owner.is_some() {
            refuse!(Conflict, "the disks of {} are its owner's, who can have them erased in an offer", node.name);
        }
        self.log(None, "node.erase-disks", &node.name, "");
        self.edit_machine(node.id, |machine| machine.upkeep.disks = DiskContent::Left { by: ProjectId::SITE });
        Ok(())
    }

    /// A lease that ends or starts only by the new time may not be due at all.
    pub(super) fn spare_disks_after_jump(&mut self) {
        let is_at_risk = |machine: &&Arc<Machine>| {
            let node = &self.nodes[machine.id];
            let starting = self
                .claims_after(node.id, self.now)
                .next()
                .filter(|lease| lease.phase == LeasePhase::Pending && lease.start <= self.now);
            match machine.upkeep.disks {
                _ if node.local_disks().is_empty() || self.berth_of(node.id).is_some_and(|berth| berth.erase) => false,
                DiskContent::Left { .. } => machine.lease.is_some_and(|lease| self.leases[lease].end <= self.now),
                _ => node.owner.is_some() && starting.is_some_and(|lease| self.passage(node, lease) == Passage::Erased),
            }
        };
        for node in self.machines.iter().filter(is_at_risk).map(|machine| machine.id).collect::<Vec<_>>() {
            let why = "a lease ended or started as the clock jumped, so its local disks are not erased yet";
            self.edit_machine(node, |machine| machine.upkeep.hold = Some(why.into()));
        }
    }

    /// From the shutdown to the stage's last chore, without the queue, in whole minutes. It falls only after an erasure
    /// that took under half as long, so that the calendar does not change with every lease.
    pub(super) fn note_cleaning_time(&mut self, berth: &Berth) {
        let Phase::Cleaning(cleaning) = &self.machines[berth.node].phase else { return };
        let Some(started) = berth.started else { return };
        let stay = self.now.duration_since(started).as_secs().unsigned_abs();
        let taken = u32::try_from(stay + u64::from(cleaning.teardown_s)).unwrap_or(u32::MAX).div_ceil(60).max(1);
        let (taken, node) = (taken.saturating_mul(60), &self.nodes[berth.node]);
        let is_whole = berth.erase || node.local_disks().is_empty();
        if cleaning.quarantine.is_none() && (taken > node.cleaning_s || (is_whole && taken <= node.cleaning_s / 2)) {
            self.edit(berth.node, |node: &mut Node| node.cleaning_s = taken);
        }
    }
}
