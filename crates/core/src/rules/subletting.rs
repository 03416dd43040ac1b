//! Offering the rest of a lease again. The borrower gives the nodes up, goes on paying their owner, and sells that time.

use crate::model::{Bound, Lease, LeasePhase, Leaving, Node, Offer, Title};
use crate::refusal::{Result, refuse};
use crate::{LeaseId, Span, Txn};
use jiff::SignedDuration;
use std::collections::BTreeMap;
use std::sync::Arc;

impl Txn<'_> {
    /// For an offer of nodes that are not the seller's own. Nobody gets more under it than the owner agreed to.
    pub(super) fn draft_sublet(&self, offer: &mut Offer, nodes: &[Arc<Node>]) -> Result<()> {
        let (start, seller) = (offer.schedule.start, self.project_name(offer.project));
        let mut bought = BTreeMap::new();
        for node in nodes {
            let lease =
                self.claims_after(node.id, start).next().filter(|it| it.project == offer.project && it.start <= start);
            let staying =
                lease.filter(|lease| self.place_of(lease, node.id).is_some_and(|place| place.leaving.is_none()));
            let Some(contract) = staying.and_then(|lease| self.contract_of(lease, node.id)) else {
                refuse!(
                    Forbidden,
                    "{seller} neither owns {} nor has borrowed it for that start; an offer is of its own nodes, or of borrowed ones",
                    node.name
                );
            };
            if !contract.terms.sublet {
                refuse!(Forbidden, "the offer that {} was lent under does not allow subletting", node.name);
            }
            bought.insert((contract.lease, contract.offer), contract);
        }
        let (Some((_, contract)), None) = (bought.pop_first(), bought.pop_first()) else {
            refuse!(Invalid, "those nodes are of several leases or lenders' offers; make an offer for each");
        };
        let (lease, original) = (&self.leases[contract.lease], &self.offers[contract.offer]);
        if offer.schedule.end < lease.end {
            refuse!(Invalid, "a sublet is of all the rest of the lease {}, so it ends at {}", lease.name, lease.end);
        }
        if offer.market().is_none() || offer.terms.sublet {
            refuse!(Forbidden, "borrowed nodes are offered only in a market, and only once more");
        }
        if let Some(notice) =
            contract.terms.recall_notice_s.filter(|notice| offer.terms.recall_notice_s.is_none_or(|own| own > *notice))
        {
            let notice = SignedDuration::from_secs(notice.into());
            refuse!(
                Conflict,
                "the lender can recall those nodes in {notice:#}; give a recall notice that is no longer"
            );
        }
        if offer.terms.disks.is_some_and(|own| Some(own) != contract.terms.disks) {
            refuse!(Forbidden, "what happens to their disks is the owner's choice; leave it out");
        }
        let is_in_reach = match (&original.audience, &offer.audience) {
            (Some(allowed), Some(own)) => own.is_subset(allowed),
            (allowed, _) => allowed.is_none(),
        };
        let is_closed_market = original.market().is_some_and(|market| self.markets[market].members.is_some());
        if !is_in_reach || (is_closed_market && offer.market() != original.market()) {
            refuse!(
                Forbidden,
                "the lender offered them only to some projects; sublet them in its market, to those alone"
            );
        }
        (offer.schedule.end, offer.terms.disks, offer.sublet_of) = (lease.end, contract.terms.disks, Some(lease.id));
        offer.terms.attest |= contract.terms.attest;
        Ok(())
    }

    pub(super) fn sublet(&mut self, offer: &Offer, id: LeaseId) {
        let at = offer.schedule.start;
        let mut lease = Lease::clone(&self.leases[id]);
        for place in lease.nodes_mut().filter(|place| offer.nodes.contains(&place.id)) {
            let Some(contract) = place.deal.as_ref().map(|deal| deal.contract) else { continue };
            place.leaving = Some(Leaving { at, sublet: true }.into());
            let (id, time) = (self.fresh(), Span::between(at, offer.schedule.end));
            let since = self.machines[place.id].is_in_service().then_some(time.start);
            self.put(Title { id, node: place.id, time, contract, offer: offer.id, since });
        }
        self.log(
            Some(lease.project),
            "lease.sublet",
            &lease.name,
            format!("from {at}, under the offer {}", offer.name),
        );
        self.put(lease);
        self.vacate_places(id);
    }

    /// A node that the lease still has, and that nobody has bought, is its own again. Other time that is not sold goes
    /// back to the owner, as if it were cancelled. The caller settles the lease.
    pub(super) fn end_sublet(&mut self, offer: &Offer, id: LeaseId) {
        let now = self.now.as_second();
        let mut lease = Lease::clone(&self.leases[id]);
        let (is_open, time, span) = (lease.phase != LeasePhase::Ended, lease.own_time(), lease.span());
        let titles: Vec<_> = self.titles_of(id).filter(|title| title.offer == offer.id).cloned().collect();
        let mut places: BTreeMap<_, _> = lease.nodes_mut().map(|place| (place.id, place)).collect();
        for title in titles {
            let claims = self.index.lanes.get(title.node.0).into_iter().flat_map(|lane| &lane.claims);
            let others: Vec<_> = claims.filter(|claim| claim.lease != id).map(|claim| claim.span).collect();
            let is_whole =
                title.time.end == time.end && now <= title.time.start && !others.iter().any(|it| it.overlaps(span));
            let is_for_this =
                |place: &Bound| place.leaving.as_deref() == Some(&Leaving { at: title.time.starts(), sublet: true });
            if let Some(place) = places.get_mut(&title.node).filter(|place| is_open && is_whole && is_for_this(place)) {
                place.leaving = None;
                self.remove::<Title>(title.id);
                continue;
            }
            let sold = others.iter().filter(|other| other.overlaps(title.time)).map(|other| other.end);
            let end = sold.fold(now.max(title.time.start), i64::max).min(title.time.end);
            let fee = self.contracts[title.contract].fee_for(Span { start: end, ..title.time }, now);
            self.charge_fee(title.contract, fee);
            self.shorten_title(&title, end);
        }
        if is_open {
            lease.arm_leaving();
        }
        self.put(lease);
    }

    /// For a lease that was stored as ended. What it has sold on stands, and it pays for that until it is over.
    pub(super) fn close_contracts(&mut self, lease: Arc<Lease>) -> Arc<Lease> {
        if self.contracts_of(lease.id).next().is_none() {
            return lease;
        }
        self.call_off_emergency(&lease);
        let sublets: Vec<_> =
            self.offers_by(lease.project).filter(|it| it.open && it.sublet_of == Some(lease.id)).cloned().collect();
        for offer in sublets {
            self.edit(offer.id, |offer: &mut Offer| offer.open = false);
            self.end_sublet(&offer, lease.id);
            self.drop_offer_if_done(offer.id);
        }
        self.settle(lease.id)
    }
}
