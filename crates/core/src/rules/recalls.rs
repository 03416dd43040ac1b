//! Taking nodes back before their leases end. A borrower moves to another node if one matches, and pays for no more.

use super::some_of;
use crate::model::{Bound, Choice, Contract, Lease, LeaseEvent, Leaving, Offer, Title};
use crate::refusal::{Result, refuse};
use crate::request::Recall;
use crate::{Actor, LeaseId, NodeId, ProjectId, Span, State, Txn};
use jiff::{SignedDuration, Timestamp};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// Which nodes each lease loses, and when.
pub(super) type Cuts = BTreeMap<LeaseId, BTreeMap<NodeId, Timestamp>>;

impl Contract {
    /// None if it is firm, or another seller's.
    pub(super) fn notice_by(&self, seller: ProjectId) -> Option<SignedDuration> {
        let notice = self.terms.recall_notice_s.filter(|_| self.seller == seller)?;
        Some(SignedDuration::from_secs(notice.into()))
    }
}

impl State {
    /// The notice with which a seller can take a node back from a lease. None if it is firm, or not the seller's to take.
    pub(super) fn notice_for(&self, seller: ProjectId, lease: &Lease, node: NodeId) -> Option<SignedDuration> {
        let direct = self.contract_of(lease, node)?;
        let title = self.titles_on(node).find(|title| title.offer == direct.offer);
        let contract =
            title.filter(|_| direct.seller != seller).map_or(direct, |title| &self.contracts[title.contract]);
        contract.notice_by(seller)
    }

    /// From when no borrower has the node, up to some time.
    pub fn returned_at(&self, node: NodeId, seller: ProjectId, time: Span) -> Timestamp {
        let lent =
            self.claims_after(node, time.starts()).filter(|lease| lease.project != seller && lease.start < time.ends());
        let ends = lent.filter_map(|lease| Some(lease.span_of(self.place_of(lease, node)?).end));
        let titles =
            self.titles_on(node).filter(|it| self.contracts[it.contract].seller == seller && it.time.overlaps(time));
        super::placement::instant(ends.chain(titles.map(|title| title.time.end)).fold(time.start, i64::max))
    }
}

impl Txn<'_> {
    /// A notice is given in full, so it counts from the next whole second.
    pub(super) fn after_notice(&self, notice: SignedDuration) -> Timestamp {
        let is_between = self.this_second() < self.now && notice.is_positive();
        self.this_second() + notice + SignedDuration::from_secs(is_between.into())
    }

    /// Those that it harms least first: idle ones, then those that are only booked. Firmly sold ones come last.
    fn recallable_nodes(&self, offer: &Offer, until: Timestamp) -> Vec<NodeId> {
        let mut nodes = offer.nodes.clone();
        for lease in self.contracts_under(offer.id).map(|contract| &self.leases[contract.lease]) {
            let places = lease.nodes().filter(|place| place.deal.as_ref().is_some_and(|deal| deal.offer == offer.id));
            nodes.extend(places.map(|place| place.id).filter(|node| self.nodes.get(*node).is_some()));
        }
        let mut nodes = Vec::from_iter(nodes);
        nodes.sort_by_cached_key(|&node| {
            let leases = || self.claims_after(node, self.now).filter(|lease| lease.start < until);
            let stays = leases().any(|lease| self.notice_for(offer.project, lease, node).is_none());
            let machine = &self.machines[node];
            let is_out = self.now.as_second() < offer.back_from(node);
            (
                is_out,
                !machine.is_in_service(),
                stays,
                machine.holder().is_some(),
                leases().count(),
                self.nodes[node].name.clone(),
            )
        });
        nodes
    }

    /// The nodes leave all of the seller's offers until the time that it says.
    pub fn recall(&mut self, actor: &Actor, reference: &str, request: &Recall) -> Result<Arc<Offer>> {
        let offer = self.own_offer(actor, reference)?;
        if offer.terms.recall_notice_s.is_none() {
            refuse!(
                Conflict,
                "the offer {} is firm, so what it has sold stands; `rackshare offer withdraw NODE` stops further sales",
                offer.name
            );
        }
        let sold_until = self.contracts_under(offer.id).filter_map(|contract| Some(contract.tariff.time()?.ends()));
        let until = request.until.map(|until| self.end_time(self.this_second(), until)).transpose()?;
        let until = until.unwrap_or_else(|| sold_until.fold(offer.schedule.end, Timestamp::max));
        let mut nodes = self.recallable_nodes(&offer, until);
        match (request.count.map(|count| count as usize), &request.nodes[..]) {
            (None, []) => {}
            (Some(count), []) if (1..=nodes.len()).contains(&count) => nodes.truncate(count),
            (Some(_), []) => {
                refuse!(Invalid, "the offer {} has {} nodes; recall from 1 to that", offer.name, nodes.len())
            }
            (None, names) => {
                let named: BTreeSet<_> =
                    names.iter().map(|name| Ok(self.nodes.find(name)?.id)).collect::<Result<_>>()?;
                nodes.retain(|node| named.contains(node));
                if nodes.len() < named.len() {
                    refuse!(
                        NotFound,
                        "not all of those are in the offer {0}; `rackshare offer show {0}` lists its own",
                        offer.name
                    );
                }
            }
            (Some(_), _) => refuse!(Invalid, "give either a number of nodes or their names"),
        }
        self.withhold(offer.project, &nodes, Some(until));
        let (mut cuts, mut titles) = (Cuts::new(), Vec::new());
        for &node in &nodes {
            // Sublet time is lost whole, with its sublessor's own and with all that was sold of it.
            let mut reach = until;
            for title in
                self.titles_on(node).filter(|title| self.leases[self.contracts[title.contract].lease].start < until)
            {
                if let Some(notice) = self.contracts[title.contract].notice_by(offer.project) {
                    reach = reach.max(title.time.ends());
                    titles.push((title.clone(), self.after_notice(notice)));
                }
            }
            for lease in self.claims_after(node, self.now).filter(|lease| lease.start < reach) {
                if let Some(notice) = self.notice_for(offer.project, lease, node) {
                    cuts.entry(lease.id).or_default().insert(node, self.after_notice(notice));
                }
            }
        }
        let sublessors = self.cut_titles(titles, "recalled by the lender");
        self.log_offer(&offer, "recall", &some_of(nodes.iter().map(|node| &self.nodes[*node].name)));
        let cut = self.cut_places(cuts, "recalled by the lender");
        cut.into_iter().for_each(|lease| self.vacate_places(lease));
        sublessors.into_iter().for_each(|lease| self.settle_sublessor(lease));
        // One that was closed goes with its last contract.
        Ok(self.offers.get(offer.id).cloned().unwrap_or(offer))
    }

    /// Ends each one's sublet time at the time beside it. Each lease that it gives must be settled next.
    pub(super) fn cut_titles(&mut self, titles: Vec<(Arc<Title>, Timestamp)>, why: &str) -> BTreeSet<LeaseId> {
        let mut lost = BTreeMap::<_, Vec<_>>::new();
        for (title, at) in titles.into_iter().filter(|(title, at)| *at < title.time.ends()) {
            let lease = self.contracts[title.contract].lease;
            lost.entry((lease, at)).or_default().push(self.nodes[title.node].name.clone());
            self.shorten_title(&title, at.as_second());
        }
        for ((lease, at), names) in &lost {
            let detail = format!("{}, which it sublets: {why}, from {at}", some_of(names));
            self.announce(&self.leases[*lease].clone(), LeaseEvent::Recalled, &detail);
        }
        lost.into_keys().map(|(lease, _)| lease).collect()
    }

    pub(super) fn shorten_title(&mut self, title: &Title, end: i64) {
        if end <= title.time.start {
            self.remove::<Title>(title.id);
        } else {
            self.put(Title { time: Span { end, ..title.time }, ..title.clone() });
        }
    }

    pub(super) fn settle_sublessor(&mut self, lease: LeaseId) {
        if self.leases.get(lease).is_some() {
            self.settle(lease);
            self.retire_if_done(Some(lease));
        }
    }

    /// Tells the leases, and frees the calendar from those times on. Each that it gives must be vacated next.
    /// The caller has cut what they sublet of those nodes.
    pub(super) fn cut_places(&mut self, cuts: Cuts, why: &str) -> Vec<LeaseId> {
        let mut cut = Vec::new();
        for (id, nodes) in cuts {
            let mut lease = Lease::clone(&self.leases[id]);
            let (mut losses, end) = (BTreeMap::<_, Vec<_>>::new(), lease.end);
            for place in lease.nodes_mut() {
                let has_until = place.leaving.as_ref().map_or(end, |leaving| leaving.at);
                if let Some(&at) = nodes.get(&place.id).filter(|at| **at < has_until) {
                    place.leaving = Some(Leaving { at, sublet: false }.into());
                    losses.entry(at).or_default().push(place.name.clone());
                }
            }
            let lease = self.put(lease);
            for (at, names) in &losses {
                self.announce(&lease, LeaseEvent::Recalled, &format!("{}: {why}, from {at}", some_of(names)));
            }
            cut.extend((!losses.is_empty()).then_some(id));
        }
        cut
    }

    /// Moves or drops the places whose nodes leave now. One that is not in use yet moves as soon as it can.
    pub(crate) fn vacate_places(&mut self, id: LeaseId) {
        let Some(lease) = self.leases.get(id).filter(|lease| lease.phase != crate::model::LeasePhase::Ended).cloned()
        else {
            return;
        };
        let from = self.now.max(lease.start);
        let is_due = |place: &Bound| place.leaving.as_ref().is_some_and(|leaving| leaving.at <= from);
        let by_filter = lease.groups.iter().filter(|group| group.choice != Choice::Name).flat_map(|group| &group.nodes);
        let recalled = by_filter.filter(|place| place.is_recalled());
        let moving = recalled.filter(|place| is_due(place) || self.machines[place.id].holder() != Some(id));
        let moving: BTreeSet<_> = moving.map(|place| place.id).filter(|_| self.now < lease.end).collect();
        if !moving.is_empty() {
            if self.is_catching_up() {
                let now = self.now;
                return drop(self.edit(id, |lease: &mut Lease| lease.alarms.leave = Some(now)));
            }
            self.replace(&lease, &moving, false);
        }
        let mut lease = Lease::clone(&self.leases[id]);
        let gone: Vec<_> = lease.nodes().filter(|place| is_due(place)).cloned().collect();
        if gone.len() == lease.units().count() && self.titles_of(id).next().is_none() {
            return drop(self.as_site(|txn| txn.finish_lease(id, "its nodes were recalled")));
        }
        let nodes: BTreeSet<_> = gone.iter().map(|place| place.id).collect();
        let lost: Vec<_> = gone.iter().filter(|place| place.is_recalled()).map(|place| place.name.clone()).collect();
        self.snapshot_awaited(&lease, |node| nodes.contains(&node));
        self.give_back(&mut lease, &Vec::from_iter(nodes.iter().copied()));
        lease.groups.iter_mut().for_each(|group| group.nodes.retain(|place| !nodes.contains(&place.id)));
        lease.arm_leaving();
        lease.recalled.extend(lost.iter().cloned());
        self.put(lease);
        let lease = self.settle(id);
        if !lost.is_empty() {
            let detail = format!("it has lost {} to a recall, and no other node could stand in", some_of(lost));
            self.announce(&lease, LeaseEvent::Degraded, &detail);
        }
    }
}
