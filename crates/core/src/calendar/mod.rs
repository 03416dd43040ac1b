//! The one calendar: who claims each node, VLAN and resource for when, and the search for room on it.
//!
//! A pending lease's claims can move to any unit that meets its needs. Times here are whole seconds.

mod board;
mod capacity;
mod fill;
mod fleet;
mod fullness;
mod moves;
mod openings;
mod plan;
mod shop;
mod sketch;
mod verdicts;

pub use capacity::Span;
pub(crate) use capacity::{overfull, peak};
pub(crate) use fleet::{FleetCache, is_set};
pub(crate) use fullness::Fullness;
pub(crate) use plan::{Misfit, Part, Plan, Planner};
pub(crate) use shop::{Bar, LONGEST_DYNAMIC_S, Quote, Shop, Wish};

use crate::model::{Bound, Choice, Group, Lease, LeasePhase, Maintenance};
use crate::{LeaseId, NodeId, OfferId, ProjectId, State};
use imbl::OrdMap;
use jiff::Timestamp;
use std::sync::Arc;
use uuid::Uuid;

/// By what right a claim is on a node. A move never changes that, so it changes no price, terms or seller.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Access {
    /// It is the project's own, or the pool's.
    #[default]
    Free,
    /// The end of its span is a turnaround of so many seconds, which need not be on offer.
    Under(OfferId, u32),
    /// For a lease that has yet to choose.
    Undecided,
}

/// What a unit must be like to take a claim.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Needs {
    pub filter: Option<String>,
    /// A property, and its value as JSON.
    pub alike: Option<(String, String)>,
    pub cabled_nics: usize,
    /// The names of BIOS settings.
    pub bios: Vec<String>,
    /// A disk that it must be able to boot, and whether from a local copy.
    pub boots: Option<(crate::DiskId, bool)>,
    pub attestable: bool,
    pub shunned: std::collections::BTreeSet<NodeId>,
    pub access: Access,
}

impl Needs {
    /// None for nodes that were named.
    pub(crate) fn of(lease: &Lease, group: &Group) -> Option<Self> {
        let Choice::Filter { filter } = &group.choice else { return None };
        Some(Self {
            filter: filter.clone(),
            alike: group.same.as_ref().and_then(|same| Some((same.property.clone(), same.value.as_ref()?.to_string()))),
            cabled_nics: lease.nics_needed(),
            bios: lease.bios.keys().cloned().collect(),
            boots: lease.boots(),
            attestable: lease.attest == Some(true),
            shunned: lease.shunned.iter().copied().collect(),
            access: Access::Free,
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Claim {
    /// With the turnaround after the lease.
    pub span: Span,
    pub lease: LeaseId,
    pub project: ProjectId,
    /// Its place among the lease's nodes and then its other units.
    pub slot: usize,
    /// None if it cannot move.
    pub needs: Option<Arc<Needs>>,
}

/// One unit's calendar.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Lane {
    /// In order, and apart.
    pub claims: Vec<Claim>,
    /// Maintenance. A claim that was there first can overlap one, and then loses the node for that time.
    pub closures: Vec<Span>,
    /// The claims' seconds together.
    pub booked: i64,
}

/// In order of slot, each with its unit.
fn claims_of(lease: &Lease) -> Vec<(Uuid, Claim)> {
    if lease.phase == LeasePhase::Ended {
        return Vec::new();
    }
    let movable = |needs: Option<Needs>| needs.filter(|_| lease.phase == LeasePhase::Pending).map(Arc::new);
    let nodes = lease.groups.iter().flat_map(|group| {
        let needs = movable(Needs::of(lease, group));
        let mut of_offers = std::collections::BTreeMap::new();
        group.nodes.iter().map(move |place| {
            let needs = needs.as_ref().filter(|_| place.leaving.is_none()).map(|needs| match &place.deal {
                None => needs.clone(),
                Some(deal) => {
                    let under = || {
                        Arc::new(Needs { access: Access::Under(deal.offer, lease.turnaround_s), ..Needs::clone(needs) })
                    };
                    of_offers.entry(deal.offer).or_insert_with(under).clone()
                }
            });
            (place.id.0, lease.span_of(place), needs)
        })
    });
    let others = lease.extras.iter().flat_map(|extra| {
        let needs = movable((!extra.named).then(Needs::default));
        extra.units.iter().map(move |unit| (unit.id, lease.span(), needs.clone()))
    });
    let claim =
        |(slot, (unit, span, needs))| (unit, Claim { span, lease: lease.id, project: lease.project, slot, needs });
    nodes.chain(others).enumerate().map(claim).collect()
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Lanes(OrdMap<Uuid, Arc<Lane>>);

impl Lanes {
    pub(crate) fn get(&self, unit: Uuid) -> Option<&Lane> {
        self.0.get(&unit).map(|lane| &**lane)
    }

    fn edit(&mut self, unit: Uuid, change: impl FnOnce(&mut Lane)) {
        let lane = Arc::make_mut(self.0.entry(unit).or_default());
        change(lane);
        if *lane == Lane::default() {
            self.0.remove(&unit);
        }
    }

    /// Touches only the lanes on which the two differ, since a move changes few of a large lease's nodes.
    pub(crate) fn replace_lease(&mut self, old: Option<&Lease>, new: Option<&Lease>) {
        let [old, new] = [old, new].map(|lease| lease.map(claims_of).unwrap_or_default());
        for (these, others, present) in [(&old, &new, false), (&new, &old, true)] {
            // A place that leaves before it has begun claims nothing.
            let claiming = these.iter().filter(|(_, claim)| claim.span.length() > 0);
            for (unit, claim) in claiming.filter(|entry| others.get(entry.1.slot) != Some(entry)) {
                self.edit(*unit, |Lane { claims, booked, .. }| {
                    *booked += if present { claim.span.length() } else { -claim.span.length() };
                    let place = claims.partition_point(|other| (other.span, other.lease) < (claim.span, claim.lease));
                    if present { claims.insert(place, claim.clone()) } else { _ = claims.remove(place) }
                });
            }
        }
    }

    pub(crate) fn note_maintenance(&mut self, window: &Maintenance, present: bool) {
        let span = window.span();
        self.edit(window.node.0, |Lane { closures, .. }| {
            let place = closures.partition_point(|closure| *closure < span);
            if present { closures.insert(place, span) } else { _ = closures.remove(place) }
        });
    }
}

impl Lease {
    pub(crate) fn span(&self) -> Span {
        Span { start: self.start.as_second(), end: self.end.as_second() + i64::from(self.turnaround_s) }
    }

    /// What one of its places claims.
    pub fn span_of(&self, place: &Bound) -> Span {
        if place.leaving.is_some() { self.time_of(place) } else { self.span() }
    }

    /// The same, without the turnaround.
    pub fn time_of(&self, place: &Bound) -> Span {
        Span::between(self.start, place.leaving.as_ref().map_or(self.end, |leaving| leaving.at.min(self.end)))
    }

    /// Without the turnaround.
    pub(crate) fn own_time(&self) -> Span {
        Span { start: self.start.as_second(), end: self.end.as_second() }
    }
}

impl Maintenance {
    pub(crate) fn span(&self) -> Span {
        Span { start: self.start.as_second(), end: self.end.map_or(Span::NEVER, Timestamp::as_second) }
    }
}

impl State {
    /// The leases that claim a node, VLAN or resource at any time after `instant`, in order.
    pub fn claims_after<U: Into<Uuid>>(
        &self,
        unit: U,
        instant: Timestamp,
    ) -> impl Iterator<Item = &Arc<Lease>> + use<'_, U> {
        let claims = self.index.lanes.get(unit.into()).into_iter().flat_map(|lane| &lane.claims);
        let later = claims.filter(move |claim| instant.as_second() < claim.span.end);
        later.map(|claim| &self.leases[claim.lease]).filter(move |lease| instant < lease.end)
    }

    /// A node's maintenance windows, in the order that they were made.
    pub fn maintenance_of(&self, node: NodeId) -> impl Iterator<Item = &Arc<Maintenance>> {
        crate::table::under(&self.index.windows, node).map(|id| &self.maintenance[id])
    }

    /// A window that takes the node from the lease, now or later.
    pub fn maintenance_during(&self, lease: &Lease, node: NodeId) -> Option<&Arc<Maintenance>> {
        self.maintenance_of(node)
            .filter(|window| window.span().overlaps(lease.own_time()))
            .min_by_key(|window| window.start)
    }
}
