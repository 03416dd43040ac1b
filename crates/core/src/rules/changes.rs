//! Changing a lease's times or size. A started lease keeps its nodes; pending ones move out of its way.

use super::booking::{Wanted, checked_labels};
use super::placement::{does_not_fit, explain, instant, parts_keeping};
use super::some_of;
use crate::calendar::{Part, Plan};
use crate::model::{Choice, Extra, Kit, Lease, LeasePhase, Role};
use crate::refusal::{Result, refuse};
use crate::request::LeaseUpdate;
use crate::{Actor, Credits, NodeId, Txn};
use std::collections::BTreeSet;
use std::sync::Arc;

impl Txn<'_> {
    pub(super) fn changeable_lease(&self, actor: &Actor, reference: &str) -> Result<Arc<Lease>> {
        let lease = self.find_lease(actor, reference)?;
        actor.require(lease.project, Role::Member)?;
        if lease.phase == LeasePhase::Ended {
            refuse!(Conflict, "the lease {} has ended; create another", lease.name);
        }
        Ok(lease)
    }

    pub fn update_lease(&mut self, actor: &Actor, reference: &str, update: &LeaseUpdate) -> Result<Arc<Lease>> {
        let before = self.changeable_lease(actor, reference)?;
        let mut lease = Lease::clone(&before);
        if let Some(name) = update.name.as_ref().filter(|name| *name != lease.name.as_str()) {
            lease.name = self.unused_name::<Lease>(lease.project, "lease", name, |_| true)?;
        }
        lease.snapshot = update.snapshot.unwrap_or(lease.snapshot);
        lease.labels = update.labels.as_ref().map_or(Ok(lease.labels), checked_labels)?;
        if update.start.is_some_and(|start| start != lease.start) {
            if lease.phase == LeasePhase::Active {
                refuse!(Conflict, "the lease {} has started, so its start cannot move", lease.name);
            }
            lease.start = self.start_time(update.start)?;
        }
        lease.end = self.end_time(lease.start, update.end.unwrap_or(lease.end))?;
        lease.max_price = update.max_price.map(Credits::checked_price).transpose()?.or(lease.max_price);
        lease.recallable |= update.recallable;
        self.set_allow_list(&lease, update.allow.as_deref())?;
        let (liable, cost_before) = (self.liable(&before), self.cost(&before));
        let growth = self.resize(&mut lease, update)?;
        self.check_terms(&lease, Some(&before))?;
        self.charge_cancellation(&liable, &before, Some(&lease));
        self.retime(&mut lease, &before)?;
        if growth.is_some() {
            // Further nodes are booked now, on today's terms.
            self.check_lead_time(&lease)?;
            self.check_duration(&lease, self.this_second().max(lease.start))?;
        }
        if before.end < lease.end {
            self.require_lasting_networks(&lease)?;
        }
        if growth.is_some() || lease.start < before.start || before.end < lease.end {
            self.replan(&mut lease, &before, growth)?;
        }
        if lease.start < before.start || before.end < lease.end {
            let mut volumes = self.volumes_of(&lease).filter_map(|volume| self.disks.get(volume));
            volumes.try_for_each(|volume| self.require_no_other_writer(&lease, volume))?;
        }
        if growth.is_some() || lease.start < before.start || before.end < lease.end {
            self.check_disks(&lease)?;
        }
        if (lease.start, lease.end) != (before.start, before.end) {
            self.arm_reminder(&mut lease);
        }
        let detail = format!("{} nodes from {} to {}", lease.nodes().count(), lease.start, lease.end);
        self.log(Some(lease.project), "lease.update", &lease.name, detail);
        let lease = self.put(lease);
        let has_grown = growth.is_some() || lease.start < before.start || before.end < lease.end;
        let lease = self.conclude(lease, cost_before, has_grown)?;
        if self.contracts_of(lease.id).next().is_some() {
            lease.nodes().for_each(|node| self.read_meters(node.id));
        }
        if lease.phase == LeasePhase::Active && growth.is_some() {
            lease.nodes().for_each(|node| self.advance(node.id));
        }
        self.start_if_due(&lease)
    }

    /// Sets one label, even of a lease that has ended. The caller brings the lease, since it may be history.
    pub fn label_lease(&mut self, actor: &Actor, known: &Lease, (key, value): (String, String)) -> Result<Arc<Lease>> {
        actor.require(known.project, Role::Member)?;
        let live = self.leases.get(known.id).cloned();
        if live.is_none() && known.phase != LeasePhase::Ended {
            refuse!(Conflict, "the lease {} ended just now; try again", known.name);
        }
        let mut lease = live.as_deref().unwrap_or(known).clone();
        self.log(Some(lease.project), "lease.label", &lease.name, &key);
        lease.labels.insert(key, value);
        checked_labels(&lease.labels)?;
        if live.is_some() {
            return Ok(self.put(lease));
        }
        let lease = Arc::new(lease);
        self.amend(lease.clone());
        Ok(lease)
    }

    /// Shrinks a group at once. For one that is to grow, it gives which, and by how many.
    fn resize(&mut self, lease: &mut Lease, update: &LeaseUpdate) -> Result<Option<(usize, Wanted)>> {
        if update.max.is_some_and(|max| update.nodes.is_none_or(|nodes| max < nodes)) {
            refuse!(Invalid, "max goes with a number of nodes, and is no less than that");
        }
        let Some(count) = update.nodes.map(|count| count as usize) else { return Ok(None) };
        lease.recalled.clear();
        let optional = update.max.map_or(0, |max| max as usize - count);
        let index = match (update.group, lease.groups.len()) {
            (None, 1) => 0,
            (Some(group), groups) if (1..=groups).contains(&(group as usize)) => group as usize - 1,
            (_, 0) => refuse!(Invalid, "the lease {} has no nodes; create another for those", lease.name),
            (_, groups) => {
                refuse!(Invalid, "the lease {} has {groups} groups of nodes; say which, from 1 to {groups}", lease.name)
            }
        };
        let group = &lease.groups[index];
        match count.checked_sub(group.nodes.len()) {
            Some(0) if optional == 0 => Ok(None),
            Some(_) if group.choice == Choice::Name => {
                refuse!(
                    Invalid,
                    "its nodes were chosen by name, so nothing says which to add; create another lease for more"
                )
            }
            Some(more) => Ok(Some((index, (more, more + optional)))),
            None => {
                // What it would miss least: nodes that it lacks anyway, then those that are off, the dearest, the last.
                let mut nodes: Vec<_> = group.nodes.iter().rev().collect();
                nodes.sort_by_key(|node| {
                    let machine = &self.machines[node.id];
                    let held = machine.holder() == Some(lease.id);
                    let price =
                        std::cmp::Reverse(node.deal.as_ref().map(|it| self.contracts[it.contract].tariff.highest()));
                    let is_on = held && !machine.power.is_off();
                    (node.leaving.is_none(), held, is_on, self.awaited_volume(lease, node).is_some(), price)
                });
                let spare: Vec<_> = nodes[..nodes.len() - count].iter().map(|node| node.id).collect();
                self.drop_nodes(lease, &spare).map(|()| None)
            }
        }
    }

    fn drop_nodes(&mut self, lease: &mut Lease, nodes: &[NodeId]) -> Result<()> {
        let leaving: BTreeSet<_> = nodes.iter().collect();
        self.snapshot_awaited(lease, |node| leaving.contains(&node));
        lease.groups.iter_mut().for_each(|group| group.nodes.retain(|node| !leaving.contains(&node.id)));
        if lease.units().next().is_none() {
            refuse!(Invalid, "that would leave the lease with nothing; `rackshare lease end {}` ends it", lease.name);
        }
        self.log(
            Some(lease.project),
            "lease.release",
            &lease.name,
            some_of(nodes.iter().map(|node| &self.nodes[*node].name)),
        );
        self.give_back(lease, nodes);
        Ok(())
    }

    /// Gives single nodes back early. Their volumes stay.
    pub fn release_nodes(&mut self, actor: &Actor, reference: &str, names: &[String]) -> Result<Arc<Lease>> {
        let before = self.changeable_lease(actor, reference)?;
        let mut lease = Lease::clone(&before);
        let nodes = names.iter().map(|name| self.node_of(&lease, name)).collect::<Result<Vec<_>>>()?;
        if nodes.is_empty() {
            refuse!(Invalid, "name the nodes to release");
        }
        let liable = self.liable(&before);
        self.drop_nodes(&mut lease, &nodes)?;
        self.charge_cancellation(&liable, &before, Some(&lease));
        self.put(lease);
        Ok(self.settle(before.id))
    }

    pub(super) fn node_of(&self, lease: &Lease, reference: &str) -> Result<NodeId> {
        let node = self.nodes.find(reference)?;
        if !self.claims_after(node.id, self.now).any(|claim| claim.id == lease.id) {
            refuse!(
                NotFound,
                "{} is not in the lease {}, which has {}",
                node.name,
                lease.name,
                some_of(lease.nodes().map(|node| &node.name))
            );
        }
        Ok(node.id)
    }

    fn replan(&mut self, lease: &mut Lease, before: &Lease, growth: Option<(usize, Wanted)>) -> Result<()> {
        let pending = lease.phase == LeasePhase::Pending;
        // Maintenance may lie in the turnaround, which an extension makes the lease's own time.
        let had_until = if before.end < lease.end { before.own_time().end } else { before.span().end };
        let mut parts = parts_keeping(lease, if pending { 0 } else { had_until });
        let mut kits: Vec<Vec<Option<Box<Kit>>>> = vec![Vec::new(); lease.groups.len()];
        if pending {
            // Whatever it did not name or buy is chosen afresh, the same again if that can be.
            let groups = lease.groups.iter_mut().zip(&mut kits).map(|(group, kits)| {
                let by_filter = group.choice != Choice::Name;
                let afresh =
                    group.nodes.extract_if(.., |node| by_filter && node.deal.is_none() && node.leaving.is_none());
                let (units, had): (BTreeSet<_>, Vec<_>) = afresh.map(|node| (node.id.0, node.kit)).unzip();
                *kits = group.nodes.iter().map(|node| node.kit.clone()).chain(had).collect();
                units
            });
            let extras = lease.extras.iter_mut().map(|Extra { units, named, .. }| {
                units.extract_if(.., |_| !*named).map(|unit| unit.id).collect::<BTreeSet<_>>()
            });
            for (part, afresh) in parts.iter_mut().zip(groups.chain(extras)) {
                part.fixed.retain(|unit| !afresh.contains(unit));
                (part.least, part.most, part.preferred) = (afresh.len(), afresh.len(), afresh);
            }
        }
        if let Some((group, (least, most))) = growth {
            (parts[group].least, parts[group].most) = (parts[group].least + least, parts[group].most + most);
        }
        self.apply_quotas(lease, &mut parts).map_err(|over| crate::Refusal {
            message: format!("{}; ask for less, or shorten another of its leases", over.message),
            ..over
        })?;
        let plan = self.refit(lease, before, &parts, growth.is_none())?;
        self.adopt(lease, plan);
        for (group, kits) in lease.groups.iter_mut().zip(kits) {
            group.nodes.iter_mut().zip(kits).for_each(|(node, kit)| node.kit = kit);
        }
        Ok(())
    }

    fn refit(&self, lease: &Lease, before: &Lease, parts: &[Part], same_size: bool) -> Result<Plan> {
        let (span, mut planner) = (self.remaining(lease), self.planner(lease, parts));
        planner.plan(span).map_err(|misfit| {
            let why = explain(lease, parts, &misfit);
            let why = self.what_would_sell(lease, parts).map_or(why.clone(), |terms| format!("{why}; {terms}"));
            if same_size && lease.start == before.start {
                let latest = instant(planner.latest_end(span, before.span().end) - i64::from(lease.turnaround_s));
                return does_not_fit(&why, &format!("the latest possible end is {latest}"));
            }
            let later = (lease.phase == LeasePhase::Pending)
                .then(|| planner.earliest(span, self.times_over_quota(lease, parts)?))
                .flatten();
            let earliest = later.map(|(start, _)| instant(start));
            let cure =
                earliest.map_or("ask for less".into(), |start| format!("the earliest start that fits is {start}"));
            crate::Refusal { earliest, ..does_not_fit(&why, &cure) }
        })
    }
}
