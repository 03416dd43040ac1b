use super::leases::hook_problem;
use jiff::Timestamp;
use rackshare_api::view::{self, CalendarClaim, ClaimKind};
use rackshare_core::model::{Limit, Maintenance, Node, Resource};
use rackshare_core::{Actor, PolicyId, ProjectId, State};
use std::ops::Range;

pub(crate) fn maintenance(state: &State, window: &Maintenance) -> view::Maintenance {
    let Maintenance { id, node, ref reason, start, end, begun } = *window;
    view::Maintenance {
        id: id.0,
        node: state.nodes[node].name.to_string(),
        reason: reason.clone(),
        start,
        end,
        started: begun,
    }
}

pub(crate) fn policy(state: &State, project: Option<ProjectId>) -> view::Policy {
    let id = project.map_or(PolicyId::SITE, |project| PolicyId(project.0));
    let all = Limit::WORDS.iter().filter_map(|word| word.parse().ok());
    view::Policy {
        project: project.map(|project| state.project_name(project).into()),
        limits: all.filter_map(|limit| Some((limit, state.limit(ProjectId(id.0), limit)?))).collect(),
        stated: state.policies.get(id).map(|policy| policy.limits.clone()).unwrap_or_default(),
    }
}

pub(crate) fn resource(state: &State, actor: &Actor, resource: &Resource) -> view::Resource {
    let lease = resource.lease.map(|lease| &state.leases[lease]).filter(|lease| actor.role_in(lease.project).is_some());
    let mapping = lease.and(resource.mapping.as_ref()).filter(|mapping| mapping.node.is_some());
    let to_real_node = mapping.and_then(|mapping| mapping.node).is_some_and(|node| !state.nodes[node].is_simulated());
    let unrouted = to_real_node && !state.provisioners.iter().any(|provisioner| provisioner.gateway);
    let unrouted = unrouted.then(|| "nothing reaches it until an operator gives the provisioner a gateway".into());
    view::Resource {
        id: resource.id.0,
        kind: resource.kind.to_string(),
        name: resource.name.to_string(),
        state: resource.step,
        lease: lease.map(|lease| lease.name.to_string()),
        project: lease.map(|lease| lease.project_name.to_string()),
        node: mapping.and_then(|mapping| Some(state.nodes[mapping.node?].name.to_string())),
        ports: mapping.map(|mapping| mapping.ports.words()).unwrap_or_default(),
        problem: lease.and_then(|_| hook_problem(actor, resource)).or(unrouted),
    }
}

/// Without its offers.
pub(crate) fn calendar_row(state: &State, actor: &Actor, node: &Node, shown: &Range<Timestamp>) -> view::CalendarRow {
    let mut claims: Vec<CalendarClaim> = Vec::new();
    let bare = |kind, start, end| CalendarClaim { kind, start, end: Some(end), label: None, project: None };
    for lease in state.claims_after(node.id, Timestamp::MIN) {
        let Some(place) = state.place_of(lease, node.id) else { continue };
        let (end, free_from) = (lease.time_of(place).ends(), lease.span_of(place).ends());
        if actor.acts_in(lease.project) {
            let (label, project) = (Some(lease.name.to_string()), Some(lease.project_name.to_string()));
            claims.push(CalendarClaim { label, project, ..bare(ClaimKind::Lease, lease.start, end) });
            claims.extend((end < free_from).then(|| bare(ClaimKind::Turnaround, end, free_from)));
        } else if let Some(last) =
            claims.last_mut().filter(|last| last.kind == ClaimKind::Busy && last.end == Some(lease.start))
        {
            last.end = Some(free_from);
        } else {
            claims.push(bare(ClaimKind::Busy, lease.start, free_from));
        }
    }
    // Sublet time is taken, for those who cannot buy it.
    let is_for_sale = |offer| state.offers.get(offer).is_some_and(|offer| offer.open && state.sees_offer(actor, offer));
    for title in state.titles_on(node.id).filter(|title| !is_for_sale(title.offer)) {
        let (start, end) = (title.time.starts(), title.time.ends());
        claims.retain(|claim| claim.kind != ClaimKind::Busy || claim.start < start || Some(end) < claim.end);
        claims.push(bare(ClaimKind::Busy, start, end));
    }
    claims.extend(state.maintenance_of(node.id).map(|window| CalendarClaim {
        end: window.end,
        label: Some(window.reason.clone()),
        ..bare(ClaimKind::Maintenance, window.start, window.start)
    }));
    claims.retain(|claim| claim.start < shown.end && claim.end.is_none_or(|end| shown.start < end));
    claims.sort_by_key(|claim| claim.start);
    let bookable = is_bookable_by(state, actor, node);
    view::CalendarRow {
        node: node.name.to_string(),
        state: state.machines[node.id].state(),
        bookable,
        claims,
        offers: Vec::new(),
    }
}

pub(crate) fn is_bookable_by(state: &State, actor: &Actor, node: &Node) -> bool {
    state.machines[node.id].is_bookable()
        && node.owner.map_or(node.is_open_to(rackshare_core::ProjectId::SITE), |owner| actor.acts_in(owner))
}
