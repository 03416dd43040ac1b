//! Giving a lease another node in place of one that it has lost or cannot use. Its volume, networks and addresses go
//! with it.

use super::placement::parts_keeping;
use super::purchases::replacement_parts;
use crate::filter::lookup;
use crate::index::Due;
use crate::model::{
    Bound, Choice, Kit, Lease, LeaseEvent, LeasePhase, Link, Machine, NetworkKind, Node, NodeState, Phase,
};
use crate::refusal::{Result, refuse};
use crate::{Actor, Filter, LeaseId, NodeId, State, Txn};
use jiff::SignedDuration;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

const RETRY: SignedDuration = SignedDuration::from_secs(60);
/// Others wait for their own alarm, so that no command holds the writer for long.
const HEALED_AT_ONCE: usize = 4;
/// Each try looks at every node, and one command can free thousands. It stops trying after this many looks.
const MOST_LOOKS: usize = 10_000;
/// How many leases an operator's command heals before it answers, and the time between the turns of the others.
pub(super) const HEALED_FOR_AN_OPERATOR: usize = 128;
const TURN: SignedDuration = SignedDuration::from_millis(20);
const MOST_SHUNNED: usize = 32;
/// With this many nodes under suspicion, or a tenth of all, the fault is more likely the site's own.
const SUSPECTS_THAT_PAUSE: usize = 3;

/// Its switch has failed its hand-over.
fn is_cut_off(machine: &Machine) -> bool {
    machine.phase == Phase::Preparing && machine.wiring.failure.is_some()
}

impl State {
    /// Whether the lease will have to do without this node, as things stand.
    pub fn is_lost_to(&self, lease: &Lease, node: NodeId) -> bool {
        let machine = &self.machines[node];
        let is_closed = || machine.holder() != Some(lease.id) && !self.may_pass_to(lease, node);
        match lease.phase {
            LeasePhase::Pending | LeasePhase::Active if is_closed() => true,
            LeasePhase::Pending => !machine.is_bookable() || self.maintenance_during(lease, node).is_some(),
            LeasePhase::Active if machine.holder() == Some(lease.id) => {
                is_cut_off(machine) || (machine.suspect.is_some() && machine.boot_failure.is_some())
            }
            LeasePhase::Active => {
                matches!(machine.state(), NodeState::Unmanaged | NodeState::Quarantined | NodeState::Maintenance)
            }
            LeasePhase::Ended => false,
        }
    }

    /// A pending lease's nodes that the inventory now describes as other than it asked for.
    pub fn mismatched<'a>(&self, lease: &'a Lease) -> Vec<&'a Bound> {
        let mut nodes = Vec::new();
        for group in lease.groups.iter().filter(|_| lease.phase == LeasePhase::Pending) {
            let Choice::Filter { filter } = &group.choice else { continue };
            let filter = Filter::new(filter.as_deref(), self);
            let suits = |node: &Node| {
                self.may_pass_to(lease, node.id)
                    && filter.as_ref().is_ok_and(|filter| filter.matches(node, self))
                    && group.same.iter().all(|same| lookup(node, &same.property) == same.value.as_ref())
            };
            nodes.extend(group.nodes.iter().filter(|place| !suits(&self.nodes[place.id])));
        }
        nodes
    }

    pub fn healing_is_paused(&self) -> bool {
        self.index.suspects.len() >= SUSPECTS_THAT_PAUSE.max(self.fleet().ranks.len() / 10)
    }
}

impl Txn<'_> {
    /// Replaces what it can of the nodes that a lease has lost, and tries again later for the rest.
    pub(crate) fn heal(&mut self, id: LeaseId) {
        let lease = self.leases[id].clone();
        let by_filter = lease.groups.iter().filter(|group| group.choice != Choice::Name).flat_map(|group| &group.nodes);
        let lost = by_filter.filter(|node| self.is_lost_to(&lease, node.id)).chain(self.mismatched(&lease));
        let lost: BTreeSet<_> = lost.map(|node| node.id).filter(|_| self.now < lease.end).collect();
        if !lost.is_empty() && self.is_catching_up() {
            return self.heal_soon(id);
        }
        let replaced = if lost.is_empty() { 0 } else { self.replace(&lease, &lost, false) };
        let again = (replaced < lost.len()).then(|| self.now + RETRY);
        self.edit(id, |lease: &mut Lease| lease.alarms.heal = again);
    }

    /// Leases that are over are then still on the calendar.
    pub(super) fn is_catching_up(&self) -> bool {
        self.index.due.iter().take_while(|(at, _)| *at <= self.now).any(|(_, due)| matches!(due, Due::LeaseEnd(_)))
    }

    /// The soonest to start come first.
    pub(super) fn heal_in_turn(&mut self, leases: impl Iterator<Item = LeaseId>, at_once: usize) {
        let leases: BTreeSet<_> = leases.collect();
        let mut leases = Vec::from_iter(leases);
        leases.sort_by_cached_key(|id| self.leases[*id].start);
        let (mut leases, mut turn) = (leases.into_iter(), self.now);
        leases.by_ref().take(at_once).for_each(|id| self.heal(id));
        for id in leases {
            turn += TURN;
            self.edit(id, |lease: &mut Lease| lease.alarms.heal = Some(turn));
        }
    }

    /// Pending leases move now, while others have not yet booked the spares.
    pub(super) fn node_quarantined(&mut self, node: NodeId) {
        let pending = self.claims_after(node, self.now).filter(|lease| lease.phase == LeasePhase::Pending);
        let (named, movable): (Vec<_>, Vec<_>) = pending.cloned().partition(|lease| lease.has_named(node));
        self.heal_in_turn(movable.iter().map(|lease| lease.id), 0);
        let detail = format!("{} is quarantined, and may not be back by the start", self.nodes[node].name);
        named.iter().for_each(|lease| self.announce(lease, LeaseEvent::Degraded, &detail));
        if let Some(lease) = self.waiting_lease(node) {
            self.heal_soon(lease.id);
        }
    }

    /// Pending leases leave those that they no longer match, and other leases may have spares now.
    pub(super) fn nodes_changed(&mut self, nodes: &BTreeSet<NodeId>) {
        self.relist();
        let claims = nodes.iter().flat_map(|node| self.claims_after(*node, self.now));
        let leases: BTreeSet<_> = claims.map(|lease| lease.id).collect();
        let misfits = |txn: &Self, id: &LeaseId| -> Vec<_> {
            let places = txn.mismatched(&txn.leases[*id]).into_iter();
            places.filter(|place| nodes.contains(&place.id)).map(|place| place.name.clone()).collect()
        };
        // One that a lease waits for may have lost the link that kept it back.
        nodes.iter().for_each(|node| self.advance(*node));
        let harmed: Vec<_> = leases.into_iter().filter(|id| !misfits(self, id).is_empty()).collect();
        self.heal_waiting();
        self.heal_in_turn(harmed.iter().copied(), HEALED_FOR_AN_OPERATOR);
        for id in harmed {
            if let names @ [_, ..] = misfits(self, &id).as_slice() {
                let detail = format!("what it asked for no longer describes {}", super::some_of(names));
                self.announce(&self.leases[id].clone(), LeaseEvent::Degraded, &detail);
            }
        }
    }

    /// Once for all the nodes that fail together.
    pub(super) fn heal_soon(&mut self, id: LeaseId) {
        let now = self.now;
        if self.leases[id].alarms.heal != Some(now) {
            self.edit(id, |lease: &mut Lease| lease.alarms.heal = Some(now));
        }
    }

    /// Called when there may be more room than before.
    pub(super) fn heal_waiting(&mut self) {
        let waiting: Vec<_> = self.index.unhealed.iter().take(HEALED_AT_ONCE).copied().collect();
        let soon = self.now + TURN;
        for (alarm, id) in waiting {
            if self.heals_tried * self.fleet().ranks.len() < MOST_LOOKS {
                self.heals_tried += 1;
                self.heal(id);
            } else if soon < alarm {
                self.edit(id, |lease: &mut Lease| lease.alarms.heal = Some(soon));
            }
        }
    }

    /// How many of `nodes` were replaced, each on terms that are no worse.
    pub(super) fn replace(&mut self, before: &Lease, nodes: &BTreeSet<NodeId>, by_choice: bool) -> usize {
        let cut_off = nodes.iter().map(|node| &self.machines[*node]).filter(|machine| is_cut_off(machine));
        let failing: BTreeSet<_> = cut_off.flat_map(|machine| &machine.wiring.unconfirmed).collect();
        // Taking one stops what runs on it, so only its owner's own request does.
        let homes = self.fleet().homes.iter().copied();
        let avoid: Vec<_> = failing
            .into_iter()
            .flat_map(|switch| self.cabled_to(switch))
            .chain(homes)
            .chain(nodes.iter().copied())
            .collect();
        let mut parts = parts_keeping(before, i64::MAX);
        let (wanted, leaving): (Vec<_>, Vec<_>) = replacement_parts(self, before, &parts, nodes).into_iter().unzip();
        let kept = parts.len();
        parts.extend(wanted);
        parts[kept..].iter_mut().for_each(|part| part.needs.shunned.extend(&avoid));
        let planned = self.planner(before, &parts).plan(self.remaining(before));
        let Ok(mut plan) = planned else { return 0 };
        let found = leaving.into_iter().zip(plan.added.split_off(kept));
        let mut spares: BTreeMap<_, _> = found.flat_map(|(nodes, spares)| nodes.into_iter().zip(spares)).collect();
        let (mut lease, mut swaps) = (before.clone(), Vec::new());
        for (place, spare) in lease.nodes_mut().filter_map(|place| spares.remove(&place.id).map(|spare| (place, spare)))
        {
            let kit = self.pack(before, place);
            swaps.push((std::mem::replace(place, Bound { kit, ..super::placement::bound(spare) }), place.clone()));
        }
        self.adopt(&mut lease, plan);
        if by_choice {
            self.charge_cancellation(&self.liable(before), before, Some(&lease));
        }
        swaps.iter().for_each(|(old, _)| self.take_from(&mut lease, old.id));
        self.put(lease);
        let lease = self.settle(before.id);
        for (old, new) in &swaps {
            let detail = format!("{} takes the place of {}", new.name, old.name);
            match lease.phase {
                LeasePhase::Pending => {
                    self.as_site(|txn| txn.log(Some(lease.project), "lease.move", &lease.name, detail))
                }
                _ => self.announce(&lease, LeaseEvent::Healed, &detail),
            }
            self.advance(new.id);
        }
        swaps.len()
    }

    /// What the next node in this place needs, to carry on where this one stops.
    fn pack(&self, lease: &Lease, place: &Bound) -> Option<Box<Kit>> {
        let machine = &self.machines[place.id];
        if machine.holder() != Some(lease.id) {
            return place.kit.clone();
        }
        let export = machine.boot.map(|boot| &self.exports[boot.export]);
        // NIC by NIC, so that the next node's firmware boots on the same network.
        let chosen = self.nodes[place.id]
            .cabled()
            .flat_map(|(nic, _)| machine.attachments.iter().filter(|link| link.nic == nic.name))
            .filter(|link| self.networks[link.network].kind != NetworkKind::Boot);
        Some(Box::new(Kit {
            volume: export.map(|export| export.volume),
            seed: export.and_then(|export| export.seat()).map(|seat| seat.seed.clone()),
            links: Some(chosen.map(|link| Link { network: link.network, tagged: link.tagged }).collect()),
            data: Some(self.data_disks_on(place.id)),
            bonded: machine.bond.is_some(),
            addresses: self.addresses_of(place.id).map(|address| address.id).collect(),
        }))
    }

    /// Takes nodes from their holder, who keeps their places and gets them back unless spares are found first.
    pub(super) fn evict(&mut self, holder: LeaseId, nodes: &BTreeSet<NodeId>, why: &str) {
        let before = self.leases[holder].clone();
        let mut lease = Lease::clone(&before);
        for place in lease.nodes_mut().filter(|place| nodes.contains(&place.id)) {
            place.kit = self.pack(&before, place);
        }
        nodes.iter().for_each(|node| self.take_from(&mut lease, *node));
        let lease = self.put(lease);
        self.announce(&lease, LeaseEvent::Degraded, why);
    }

    /// A held node's hardware has failed to start it. Its holder keeps it until there is a spare; either way it is
    /// set aside after the lease, unless it boots before then.
    pub(super) fn node_failed(&mut self, node: NodeId, reason: String) {
        let Some(lease) = self.machines[node].holder().map(|lease| self.leases[lease].clone()) else { return };
        let name = self.nodes[node].name.clone();
        self.announce(&lease, LeaseEvent::Degraded, &format!("{name} failed: {reason}"));
        if self.healing_is_paused() && self.machines[node].suspect.is_none() {
            return self.log(
                None,
                "site.healing-paused",
                name,
                "too many nodes have failed; `rackshare doctor` lists them",
            );
        }
        self.edit_machine(node, |machine| machine.suspect = Some(reason));
        self.heal(lease.id);
    }

    pub(super) fn switch_failed(&mut self, node: NodeId) {
        let lease = self.machines[node].holder().map(|lease| self.leases[lease].clone());
        if let Some(lease) = lease.filter(|lease| lease.alarms.heal != Some(self.now)) {
            self.announce(
                &lease,
                LeaseEvent::Degraded,
                &format!("the switch of {} does not confirm its ports", self.nodes[node].name),
            );
            self.heal_soon(lease.id);
        }
    }

    /// For a holder who finds a node bad. Its volume boots on the new one, and the lease is not given the old again.
    pub fn replace_node(&mut self, actor: &Actor, reference: &str, node: &str) -> Result<Arc<Lease>> {
        let lease = self.changeable_lease(actor, reference)?;
        let node = self.node_of(&lease, node)?;
        let name = self.nodes[node].name.clone();
        if lease.has_named(node) {
            refuse!(
                Conflict,
                "{name} was chosen by name, so nothing says which node would do instead; lease another, and boot the volume there"
            );
        }
        if lease.shunned.len() >= MOST_SHUNNED {
            refuse!(
                Conflict,
                "a lease can have {MOST_SHUNNED} nodes replaced; release {name}, or create another lease"
            );
        }
        self.log(Some(lease.project), "lease.replace", &lease.name, &name);
        let cost_before = self.cost(&lease);
        if self.replace(&lease, &[node].into(), true) == 0 {
            refuse!(
                DoesNotFit,
                "no node that matches is free until {} to take the place of {name}; try again later",
                lease.end
            );
        }
        self.require_funds(lease.project, self.cost(&self.leases[lease.id]) - cost_before)?;
        Ok(self.edit(lease.id, |lease: &mut Lease| lease.shunned.push(node)))
    }
}
