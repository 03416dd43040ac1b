//! Between leases and the calendar's planner: what a lease asks of it, and what its answer means.

use crate::calendar::{Misfit, Needs, Part, Plan, Planner, Span};
use crate::model::{ADDRESS, Bound, Choice, Extra, Group, Lease, Pool, Unit};
use crate::{Ground, Refusal, Txn};
use jiff::Timestamp;

pub(super) fn instant(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap_or(Timestamp::MAX)
}

/// Keeps the units that a part has, all of them and no more.
fn kept(pool: Pool, units: impl Iterator<Item = uuid::Uuid>, fixed_from: i64) -> Part {
    Part { fixed: units.collect(), fixed_from, ..Part::empty(pool) }
}

/// One part for each of the lease's groups and then its extras, each keeping what it has.
pub(super) fn parts_keeping(lease: &Lease, fixed_from: i64) -> Vec<Part> {
    let group = |group: &Group| Part {
        needs: Needs::of(lease, group).unwrap_or_default(),
        same: group.same.as_ref().filter(|same| same.value.is_none()).map(|same| same.property.clone()),
        wish: lease.wish(),
        ..kept(Pool::Nodes, group.nodes.iter().filter(|node| node.leaving.is_none()).map(|node| node.id.0), fixed_from)
    };
    let extra = |extra: &Extra| kept(extra.pool.clone(), extra.units.iter().map(|unit| unit.id), fixed_from);
    lease.groups.iter().map(group).chain(lease.extras.iter().map(extra)).collect()
}

pub(super) fn bound(unit: Unit) -> Bound {
    Bound::new(unit.id.into(), unit.name)
}

fn describe(lease: &Lease, part: usize) -> String {
    let what = match (
        lease.groups.get(part),
        lease.extras.get(part.wrapping_sub(lease.groups.len())).map(|extra| &extra.pool),
    ) {
        (Some(Group { choice, same, .. }), _) => {
            let filter = if let Choice::Filter { filter: Some(filter) } = choice {
                format!(" matching `{filter:.200}`")
            } else {
                String::new()
            };
            let nics = match lease.nics_needed() {
                0 | 1 => String::new(),
                count => format!(" that have {count} cabled NICs, for their native networks"),
            };
            let bios = if lease.bios.is_empty() { "" } else { " with those BIOS settings" };
            let kind = if lease.attest == Some(true) { "attestable " } else { "" };
            format!(
                "{kind}nodes{filter}{}{nics}{bios}",
                same.as_ref().map(|same| format!(" with the same {}", same.property)).unwrap_or_default()
            )
        }
        (_, Some(Pool::Resources { kind })) if kind.as_str() == ADDRESS => "addresses".into(),
        (_, Some(Pool::Resources { kind })) => format!("resources of the kind {kind}"),
        _ => "VLANs".into(),
    };
    if lease.groups.len() + lease.extras.len() > 1 { format!("{what} (part {} of the lease)", part + 1) } else { what }
}

/// Says which part did not fit. The caller adds the cure.
pub(super) fn explain(lease: &Lease, parts: &[Part], misfit: &Misfit) -> String {
    match misfit {
        Misfit::Taken { part, unit, during, maintenance } => {
            let noun = if parts[*part].pool == Pool::Vlans { "VLAN " } else { "" };
            let until = if during.end < Span::NEVER {
                format!("to {}", instant(during.end))
            } else {
                "until further notice".into()
            };
            format!(
                "{noun}{} is {} from {} {until}",
                unit.name,
                if *maintenance { "in maintenance" } else { "taken" },
                instant(during.start)
            )
        }
        Misfit::NotOffered(unit) => format!(
            "{} is not offered to {} from {} to {} on terms that the lease accepts",
            unit.name, lease.project_name, lease.start, lease.end
        ),
        Misfit::TooFew { part, suitable, free } => format!(
            "not enough {}: {} wanted from {} to {}, and {free} free, of {suitable} that are in service and open to {}",
            describe(lease, *part),
            parts[*part].least,
            lease.start,
            lease.end,
            lease.project_name
        ),
    }
}

pub(super) fn does_not_fit(why: &str, cure: &str) -> Refusal {
    Refusal::new(Ground::DoesNotFit, format!("{why}; {cure}"))
}

impl Txn<'_> {
    pub(super) fn planner<'a>(&'a self, lease: &Lease, parts: &'a [Part]) -> Planner<'a> {
        Planner::new(self, lease, parts, self.now.as_second())
    }

    /// What is left of the lease's time.
    pub(super) fn remaining(&self, lease: &Lease) -> Span {
        Span { start: lease.span().start.max(self.now.as_second()), ..lease.span() }
    }

    /// Moves the leases that make way, and gives this one its further units, bought if need be. The caller stores it.
    pub(super) fn adopt(&mut self, lease: &mut Lease, plan: Plan) {
        let mut added = plan.added.into_iter();
        for (group, units) in lease.groups.iter_mut().zip(&mut added) {
            group.nodes.extend(units.into_iter().map(bound));
            if let Some((same, first)) =
                group.same.as_mut().filter(|same| same.value.is_none()).zip(group.nodes.first())
            {
                same.value = crate::filter::lookup(&self.nodes[first.id], &same.property).cloned();
            }
        }
        lease.extras.iter_mut().zip(added).for_each(|(extra, units)| extra.units.extend(units));
        self.buy(lease, &plan.quotes);
        for (id, mut moves) in plan.moves {
            self.edit(id, |other: &mut Lease| {
                let mut slots = (0..).map(|slot| moves.remove(&slot));
                for (node, unit) in other.nodes_mut().zip(&mut slots).filter_map(|(node, unit)| Some((node, unit?))) {
                    (node.id, node.name) = (unit.id.into(), unit.name);
                }
                for (held, unit) in other.extras.iter_mut().flat_map(|extra| &mut extra.units).zip(slots) {
                    *held = unit.unwrap_or(held.clone());
                }
            });
        }
    }
}
