//! Emergency rights: taking a share of an owner's nodes at short notice, from the owner and from those it can recall.

use super::recalls::Cuts;
use super::some_of;
use crate::model::{Bound, Contract, Lease, LeaseEvent, Leaving, Node, Offer, Outlet, Role, Title};
use crate::refusal::{Result, refuse};
use crate::request::{NewLease, NodeGroup};
use crate::{Actor, Filter, Span, Txn};
use jiff::SignedDuration;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// How many of a right's nodes can be taken at once. It is at least one.
pub(super) fn cap(right: &Offer, share: u8) -> usize {
    (right.nodes.len() * usize::from(share) / 100).max(1)
}

/// Who would lose a node.
struct Displaced {
    leases: Vec<Arc<Lease>>,
    titles: Vec<Arc<Title>>,
}

impl Txn<'_> {
    /// None if the node cannot be had for that time.
    fn displaced(&self, right: &Offer, node: &Node, time: Span, turnaround_s: u32) -> Option<Displaced> {
        let span = Span { end: time.end + i64::from(turnaround_s), ..time };
        let lane = self.index.lanes.get(node.id.0);
        let claims = || lane.into_iter().flat_map(|lane| &lane.claims).filter(|claim| span.start < claim.span.end);
        // As in a recall, sublet time is lost whole, with its sublessor's own and with all that was sold of it.
        let is_lost = |title: &&Arc<Title>| {
            let sublessor = self.contracts[title.contract].lease;
            title.time.overlaps(span) || claims().any(|claim| claim.lease == sublessor && claim.span.overlaps(span))
        };
        let titles: Vec<_> = self.titles_on(node.id).filter(is_lost).cloned().collect();
        let reach = titles.iter().map(|title| title.time.end).fold(span.end, i64::max);
        let in_the_way = claims().filter(|claim| claim.span.start < reach);
        let leases: Vec<_> = in_the_way.map(|claim| self.leases[claim.lease].clone()).collect();

        let is_in_time = |notice| self.after_notice(notice) <= span.starts();
        let yields = |lease: &Lease| {
            lease.project == right.project || self.notice_for(right.project, lease, node.id).is_some_and(is_in_time)
        };
        // A turnaround cannot be cut short.
        let all_yield = leases.iter().all(|lease| yields(lease) && span.starts() < lease.end)
            && titles.iter().all(|it| self.contracts[it.contract].notice_by(right.project).is_some_and(is_in_time));
        let is_sound = self.machines[node.id].is_bookable()
            && !lane.is_some_and(|lane| lane.closures.iter().any(|it| it.overlaps(span)));
        let is_in_right = right.schedule.covers(time) && right.terms.obstacle(node, self).is_none();
        (all_yield && is_sound && is_in_right).then_some(Displaced { leases, titles })
    }

    /// An emergency lease that has ended before its start leaves the owner's leases the nodes that they still have.
    /// A borrower's may have been recalled meanwhile, so it leaves as it was told.
    pub(super) fn call_off_emergency(&mut self, ended: &Lease) {
        let is_ahead = |contract: &&Arc<Contract>| contract.market.is_none() && self.now < ended.start;
        let Some(owner) = self.contracts_of(ended.id).find(is_ahead).map(|contract| contract.seller) else { return };
        let mut kept = BTreeMap::<_, BTreeSet<_>>::new();
        for node in ended.nodes().map(|place| &self.nodes[place.id]) {
            for lease in self.claims_after(node.id, self.now).filter(|lease| lease.project == owner) {
                let mark = Leaving { at: ended.start, sublet: false };
                let is_taken = |place: &Bound| place.deal.is_none() && place.leaving.as_deref() == Some(&mark);
                let rest = Span { start: ended.start.as_second(), ..lease.span() };
                if self.place_of(lease, node.id).is_some_and(is_taken)
                    && self.is_unencumbered(node, rest)
                    && self.claims_after(node.id, ended.start).all(|other| rest.ends() <= other.start)
                {
                    kept.entry(lease.id).or_default().insert(node.id);
                }
            }
        }
        for (id, nodes) in kept {
            let lease = self.edit(id, |lease: &mut Lease| {
                lease.nodes_mut().filter(|place| nodes.contains(&place.id)).for_each(|place| place.leaving = None);
                lease.arm_leaving();
            });
            let names = some_of(nodes.iter().map(|node| &self.nodes[*node].name));
            self.announce(&lease, LeaseEvent::Healed, &format!("it keeps {names}, since the emergency was called off"));
        }
    }

    pub(super) fn create_emergency_lease(
        &mut self,
        actor: &Actor,
        right: &str,
        request: &NewLease,
    ) -> Result<Arc<Lease>> {
        let project = self.home(actor, request.project.as_deref(), Role::Admin)?;
        let right = self.find_offer(&actor.scoped_to(project.id), right)?;
        let Outlet::Emergency { share, notice_s } = right.outlet else {
            refuse!(Invalid, "{} is an offer in a market; `rackshare emergency list` shows your rights", right.name);
        };
        if !self.is_offered_to(&right, project.id) {
            refuse!(Forbidden, "{} does not hold the right {}", project.name, right.name);
        }
        let ([NodeGroup { count: Some(count @ 1..), max: None, filter, same: None, names, like: None }], false) =
            (&request.nodes[..], request.earliest)
        else {
            refuse!(
                Invalid,
                "an emergency lease has one number of nodes, perhaps a filter, and starts after the notice"
            );
        };
        let (count, filter) = (*count as usize, Filter::new(filter.as_deref(), self)?);
        if !names.is_empty() || count > cap(&right, share) {
            refuse!(
                Policy,
                "{} is for at most {} nodes at once, which the site chooses",
                right.name,
                cap(&right, share)
            );
        }
        let start = self.start_time(request.start)?.max(self.after_notice(SignedDuration::from_secs(notice_s.into())));
        let end = self.end_time(start, super::booking::asked_end(request, start)?)?;
        let (time, turnaround) =
            (Span::between(start, end), self.turnaround_for(project.id, request.nodes[0].filter.as_deref()));

        let suits = |node: &Node| filter.matches(node, self) && (!request.is_attested() || self.is_attestable(node));
        let matching = right.nodes.iter().map(|node| &self.nodes[*node]).filter(|node| suits(node));
        let mut nodes: Vec<_> =
            matching.filter_map(|node| Some((node, self.displaced(&right, node, time, turnaround)?))).collect();
        if nodes.len() < count {
            refuse!(
                DoesNotFit,
                "{} of the nodes of {} can be taken from {start} to {end}; the others do not match, are out of service, \
                 are not in the right then, or are lent with a longer notice or none",
                nodes.len(),
                right.name
            );
        }
        // Idle ones first, then those that are only booked, and the owner's own before a borrower's.
        nodes.sort_by_cached_key(|(node, Displaced { leases, titles })| {
            let is_held = leases.iter().any(|lease| self.machines[node.id].holder() == Some(lease.id));
            (
                is_held,
                leases.len() + titles.len(),
                leases.iter().any(|it| it.project != right.project),
                node.home.is_some(),
                node.name.clone(),
            )
        });
        nodes.truncate(count);
        let (mut cuts, mut sublet) = (Cuts::new(), Vec::new());
        for (node, Displaced { leases, titles }) in &nodes {
            sublet.extend(titles.iter().map(|title| (title.clone(), start)));
            leases.iter().for_each(|lease| _ = cuts.entry(lease.id).or_default().insert(node.id, start));
        }
        let names: Vec<_> = nodes.iter().map(|(node, _)| node.name.to_string()).collect();
        let detail = format!("{} takes {} from {start} to {end}", project.name, some_of(&names));
        self.log(Some(project.id), "emergency.take", &right.name, &detail);
        self.as_site(|txn| txn.log(Some(right.project), "emergency.take", &right.name, &detail));

        let sublessors = self.cut_titles(sublet, "taken in an emergency");
        let cut = self.cut_places(cuts, "taken in an emergency");
        let request = NewLease {
            start: Some(start),
            end: Some(end),
            duration_s: None,
            nodes: vec![NodeGroup { names, ..NodeGroup::default() }],
            max_price: request.max_price.or(Some(right.price)),
            ..request.clone()
        };
        let lease = self.book(actor, &request, Some(right.id))?;
        cut.into_iter().for_each(|lease| self.vacate_places(lease));
        sublessors.into_iter().for_each(|lease| self.settle_sublessor(lease));
        Ok(self.leases[lease.id].clone())
    }
}
