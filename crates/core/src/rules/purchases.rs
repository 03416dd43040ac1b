//! Buying a lease's places under offers: when it is booked, and for time that is added to it.

use super::placement::does_not_fit;
use super::some_of;
use crate::calendar::{Bar, Part, Quote, Shop, Wish};
use crate::model::{Bound, Choice, Contract, ContractNames, Deal, Lease, LeasePhase, Offer, Outlet, Pool, Tariff};
use crate::refusal::{Result, refuse};
use crate::table::under;
use crate::{ContractId, Credits, LeaseId, NodeId, OfferId, Refusal, Span, State, Txn};
use jiff::SignedDuration;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use uuid::Uuid;

impl Lease {
    pub(super) fn wish(&self) -> Wish {
        Wish { max_price: self.max_price, recallable: self.recallable, ..Wish::default() }
    }
}

impl State {
    pub fn contracts_of(&self, lease: LeaseId) -> impl Iterator<Item = &Arc<Contract>> {
        under(&self.index.exchange.lease_contracts, lease).map(|id| &self.contracts[id])
    }

    pub fn contracts_under(&self, offer: OfferId) -> impl Iterator<Item = &Arc<Contract>> {
        under(&self.index.exchange.offer_contracts, offer).map(|id| &self.contracts[id])
    }

    /// What a place in the lease was bought under.
    pub fn contract_of(&self, lease: &Lease, node: NodeId) -> Option<&Arc<Contract>> {
        self.contracts_of(lease.id).next()?;
        self.contracts.get(self.place_of(lease, node)?.deal.as_ref()?.contract)
    }

    /// All that a lease has paid, and what it is still to pay if it runs as booked.
    pub fn cost(&self, lease: &Lease) -> Credits {
        lease.spent + self.contracts_of(lease.id).map(|contract| contract.cost()).sum()
    }
}

impl Txn<'_> {
    /// It holds nothing until its lease is settled.
    pub(super) fn sign(&mut self, lease: &Lease, offer: &Offer, tariff: Tariff) -> Deal {
        let names = ContractNames {
            buyer: lease.project_name.clone(),
            buyer_is_known: offer.audience.is_some(),
            seller: self.projects[offer.project].name.clone(),
            lease: lease.name.clone(),
            offer: offer.name.clone(),
            market: offer.market().map(|market| self.markets[market].name.clone()),
            nodes: Vec::new(),
            count: 0,
        };
        let id = self.fresh();
        let time = tariff.time().unwrap_or(lease.own_time());
        let detail = format!("{id} from {} to {}, at up to {}", time.starts(), time.ends(), tariff.highest());
        self.as_site(|txn| txn.log(Some(offer.project), "offer.sold", &offer.name, detail));
        self.put(Contract {
            id,
            lease: lease.id,
            offer: offer.id,
            market: offer.market(),
            buyer: lease.project,
            seller: offer.project,
            names: names.into(),
            terms: offer.terms,
            tariff,
            delivered: Credits::ZERO,
            paid: Credits::ZERO,
            fees: Credits::ZERO,
            held: Credits::ZERO,
            next_payment: None,
            created: self.this_second(),
        });
        Deal { contract: id, offer: offer.id }
    }

    /// Gives each node that has a quote its deal: one contract for all that have the same. The caller stores the lease.
    pub(super) fn buy(&mut self, lease: &mut Lease, quotes: &BTreeMap<Uuid, Arc<Quote>>) {
        if quotes.is_empty() {
            return;
        }
        let mut deals = BTreeMap::new();
        for quote in quotes.values() {
            deals.entry((quote.offer.id, quote.contract)).or_insert_with(|| match quote.contract {
                Some(contract) => Deal { contract, offer: quote.offer.id },
                None => self.sign(lease, &quote.offer, quote.tariff.clone()),
            });
        }
        let mut exposed = Vec::new();
        for (place, quote) in lease.nodes_mut().filter_map(|place| quotes.get(&place.id.0).map(|quote| (place, quote)))
        {
            place.deal = Some(deals[&(quote.offer.id, quote.contract)].into());
            exposed.extend(quote.offer.terms.exposes_disks().then(|| place.name.clone()));
        }
        if !exposed.is_empty() {
            let detail = format!("the local disks of {} are not erased, before or after", some_of(exposed));
            self.as_site(|txn| txn.log(Some(lease.project), "lease.exposed-disks", &lease.name, detail));
        }
    }

    /// Once a lease that has bought more is stored: holds the price, and refuses what its project cannot have.
    pub(super) fn conclude(&mut self, lease: Arc<Lease>, cost_before: Credits, has_grown: bool) -> Result<Arc<Lease>> {
        if self.contracts_of(lease.id).next().is_none() {
            return Ok(lease);
        }
        let lease = self.settle(lease.id);
        if has_grown {
            self.check_shares(&lease)?;
        }
        self.require_funds(lease.project, self.cost(&lease) - cost_before)?;
        Ok(lease)
    }

    fn check_shares(&self, lease: &Lease) -> Result<()> {
        let time = Span { end: lease.end.as_second(), ..self.remaining(lease) };
        let outlets: BTreeMap<_, _> =
            self.contracts_of(lease.id).map(|it| ((it.market, it.market.is_none().then_some(it.offer)), it)).collect();
        for (outlet, contract) in outlets {
            let offer = &self.offers[contract.offer];
            let (cap, name) = match offer.outlet {
                Outlet::Market(market) => (self.share_cap(&self.markets[market], time), &self.markets[market].name),
                Outlet::Emergency { share, .. } => (Some(super::emergencies::cap(offer, share)), &offer.name),
            };
            let Some(cap) = cap else { continue };
            let is_same =
                |other: &Contract| other.market == outlet.0 && outlet.1.is_none_or(|right| other.offer == right);
            let most = self.most_bought(lease.project, time, is_same);
            if most > cap {
                let project = &lease.project_name;
                refuse!(
                    Policy,
                    "{project} would have {most} nodes at once through {name}, and its share is {cap}; ask for less"
                );
            }
        }
        Ok(())
    }

    /// For a lease that does not fit: what it would have to accept, if that would help.
    pub(super) fn what_would_sell(&self, lease: &Lease, parts: &[Part]) -> Option<String> {
        if !self.has_offers() || parts.iter().any(|part| part.wish.right.is_some()) {
            return None;
        }
        if let Some(frozen) = self.freeze_during(lease.span()) {
            return Some(frozen);
        }
        [lease.recallable, true][..=usize::from(!lease.recallable)].iter().find_map(|&recallable| {
            let wish = Wish { max_price: Some(Credits(i64::MAX)), recallable, ..lease.wish() };
            let parts: Vec<_> =
                parts.iter().map(|part| Part { wish: wish.clone(), most: part.least, ..part.clone() }).collect();
            let plan = self.planner(lease, &parts).plan(self.remaining(lease)).ok()?;
            let price = plan.quotes.values().map(|quote| quote.tariff.highest()).max()?;
            let flags = [
                (price > lease.max_price.unwrap_or_default()).then(|| format!("--max-price {price}")),
                (recallable != lease.recallable).then(|| "--recallable".into()),
            ];
            let flags: Vec<_> = flags.into_iter().flatten().collect();
            (!flags.is_empty()).then(|| format!("it would fit with {}", flags.join(" ")))
        })
    }

    /// After a lease's times have changed: its contracts lose the time that it gave up, and the nodes that it keeps are
    /// bought for the time that it gains, at today's prices. The caller stores the lease.
    pub(super) fn retime(&mut self, lease: &mut Lease, before: &Lease) -> Result<()> {
        let (time, old) = (lease.own_time(), before.own_time());
        if time == old || !self.has_offers() && lease.nodes().all(|place| place.leaving.is_none()) {
            return Ok(());
        }
        let is_sublet = self.titles_of(lease.id).next().is_some();
        if is_sublet || (time.start != old.start && lease.nodes().any(|it| it.leaving.is_some())) {
            refuse!(Conflict, "some of its nodes are sublet or recalled, which fixes those times; book another lease");
        }
        if time.start < old.start && self.contracts_of(lease.id).any(|contract| contract.market.is_none()) {
            refuse!(Conflict, "an emergency lease cannot start earlier, since the owner was given that much notice");
        }
        let end = lease.end;
        lease
            .nodes_mut()
            .filter_map(|place| place.leaving.as_mut())
            .for_each(|leaving| leaving.at = leaving.at.min(end));
        lease.arm_leaving();
        let contracts: Vec<_> = self.contracts_of(lease.id).map(|contract| contract.id).collect();
        for id in contracts {
            self.edit(id, |contract: &mut Contract| contract.tariff = contract.tariff.cut_to(time));
        }
        time.without(&[old]).into_iter().try_for_each(|added| self.buy_time(lease, added))
    }

    fn buy_time(&mut self, lease: &mut Lease, added: Span) -> Result<()> {
        let right =
            self.contracts_of(lease.id).find(|contract| contract.market.is_none()).map(|contract| contract.offer);
        let mut shop = Shop::new(self, lease.project, Wish { right, ..lease.wish() });
        let (mut longer, mut fresh) = (BTreeMap::<ContractId, _>::new(), BTreeMap::new());
        for (group, place) in lease.groups.iter().flat_map(|group| group.nodes.iter().map(move |place| (group, place)))
        {
            let node = &self.nodes[place.id];
            match &place.deal {
                _ if place.leaving.is_some() => {}
                Some(deal) => {
                    let (offer, bought) = (&self.offers[deal.offer], self.contracts[deal.contract].tariff.time());
                    let length = added.length() + bought.map_or(0, Span::length);
                    let quote = match offer.longest_s.filter(|longest| length > (*longest).into()) {
                        Some(longest) => Err(Bar::Length(longest)),
                        None if offer.nodes.contains(&node.id) => shop.quote(deal.offer, node, added),
                        None => Err(Bar::Closed),
                    };
                    longer.insert(deal.contract, quote.map_err(|bar| self.not_for_longer(lease, place, added, bar))?);
                }
                // It is chosen afresh.
                None if lease.phase == LeasePhase::Pending && group.choice != Choice::Name => {}
                None if self.is_unencumbered(node, added) => {}
                None => match shop.source(node, added) {
                    Some(source) => fresh.extend(source.map(|quote| (node.id.0, quote))),
                    None => {
                        let least = self
                            .offers_of(node.id)
                            .filter(|it| self.is_offered_to(it, lease.project))
                            .map(|it| it.price)
                            .min();
                        let bar = least.filter(|least| Some(*least) > lease.max_price).map_or(Bar::Closed, Bar::Price);
                        return Err(self.not_for_longer(lease, place, added, bar));
                    }
                },
            }
        }
        for (id, quote) in longer {
            self.edit(id, |contract: &mut Contract| {
                contract.tariff = Tariff::of(contract.tariff.rates().iter().chain(quote.tariff.rates()).copied());
            });
        }
        self.buy(lease, &fresh);
        Ok(())
    }

    fn not_for_longer(&self, lease: &Lease, place: &Bound, added: Span, bar: Bar) -> Refusal {
        let name = &place.name;
        let time = format!("from {} to {}", added.starts(), added.ends());
        let offer = place.deal.as_ref().map(|deal| &self.offers[deal.offer]);
        let offered = offer
            .filter(|offer| offer.back_from(place.id) <= added.start)
            .and_then(|it| it.schedule.within(added).next());
        let latest = offered.filter(|it| it.start == added.start && it.end < added.end);
        match (bar, latest.map(Span::ends)) {
            (Bar::Price(price), _) => does_not_fit(
                &format!("{name} costs up to {price} an hour {time}"),
                &format!("--max-price {price} accepts that"),
            ),
            (Bar::Length(longest), _) => {
                let longest = SignedDuration::from_secs(longest.into());
                does_not_fit(&format!("{name} is lent for at most {longest:#} at a time"), "book another lease")
            }
            (Bar::Time, Some(latest)) if added.end == lease.end.as_second() => does_not_fit(
                &format!("{name} is not offered for all the time {time}"),
                &format!("the latest possible end is {latest}"),
            ),
            _ => does_not_fit(&format!("{name} is not for sale {time}"), "release it, or book another lease"),
        }
    }
}

/// The parts that find a node for each of `nodes`, on terms no worse than it has. Each comes with its nodes.
pub(super) fn replacement_parts(
    state: &State,
    lease: &Lease,
    kept: &[Part],
    nodes: &BTreeSet<NodeId>,
) -> Vec<(Part, Vec<NodeId>)> {
    let mut parts = Vec::new();
    for (kept, group) in kept.iter().zip(&lease.groups).filter(|(_, group)| group.choice != Choice::Name) {
        let mut by_contract = BTreeMap::<_, Vec<_>>::new();
        for place in group.nodes.iter().filter(|place| nodes.contains(&place.id) && !place.is_sublet()) {
            by_contract.entry(place.deal.as_ref().map(|deal| deal.contract)).or_default().push(place.id);
        }
        parts.extend(by_contract.into_iter().map(|(contract, nodes)| {
            let wish = Wish { instead_of: Some(contract.map(|id| state.contracts[id].clone())), ..lease.wish() };
            (Part { most: nodes.len(), needs: kept.needs.clone(), wish, ..Part::empty(Pool::Nodes) }, nodes)
        }));
    }
    parts
}
