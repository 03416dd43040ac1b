//! Paying for time as it is delivered, and holding what may still be.
//!
//! A meter runs while a borrower has the use of a node. Settling a lease pays what its meters have counted and holds
//! the rest. It looks only at the state, so settling again is harmless.

use crate::model::{Bound, Contract, ContractNames, EntryKind, Lease, LeasePhase, Machine, Meter, Phase, Title};
use crate::table::under;
use crate::{ContractId, Credits, LeaseId, NodeId, Span, State, Txn};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

const HOUR: i64 = 3600;
/// Time counts in whole seconds, so a hand-over that takes a moment can seem to be this late.
const ON_TIME_S: i64 = 2;

impl Machine {
    /// The lease that has the use of it: handed over, and not failed.
    fn user(&self) -> Option<LeaseId> {
        self.lease.filter(|_| self.phase == Phase::Leased && !self.has_failed())
    }

    fn has_failed(&self) -> bool {
        self.suspect.is_some() && self.boot_failure.is_some()
    }

    pub(super) fn is_in_service(&self) -> bool {
        self.is_bookable() && !self.maintenance
    }

    /// All that its meters depend on.
    pub(crate) fn service(&self) -> (Option<LeaseId>, bool) {
        (self.user(), self.is_in_service())
    }
}

impl Contract {
    /// What giving up one node for a time costs. An auction's premium stays owed, or it would pay to pad a bid with
    /// time that nobody else wants, and then give that up.
    pub(super) fn fee_for(&self, time: Span, now: i64) -> Credits {
        let ahead = time.shared_with(Span { start: now, end: Span::NEVER });
        ahead.map_or(Credits::ZERO, |ahead| self.tariff.premium(ahead)) + self.offers_fee_for(time, now)
    }

    fn offers_fee_for(&self, time: Span, now: i64) -> Credits {
        let Some(terms) = self.terms.cancellation else { return Credits::ZERO };
        let near = Span { start: now, end: terms.notice_s.map_or(Span::NEVER, |notice| now + i64::from(notice)) };
        let refund = |time| self.tariff.cost(time) - self.tariff.premium(time);
        time.shared_with(near).map_or(Credits::ZERO, |time| refund(time).share(terms.percent.into(), 100))
    }

    /// From when a node that is handed over now is paid for.
    fn owed_from(&self, now: i64) -> i64 {
        let start = self.tariff.time().map_or(now, |time| time.start);
        if now <= start + ON_TIME_S && self.delivered == Credits::ZERO { start.min(now) } else { now }
    }
}

impl Title {
    fn owed(&self, now: i64) -> Option<Span> {
        self.time.shared_with(Span { start: self.since?, end: now })
    }
}

impl State {
    pub fn titles_of(&self, lease: LeaseId) -> impl Iterator<Item = &Arc<Title>> {
        self.contracts_of(lease).flat_map(|contract| self.titles_under(contract.id))
    }

    fn titles_under(&self, contract: ContractId) -> impl Iterator<Item = &Arc<Title>> {
        under(&self.index.exchange.contract_titles, contract).map(|id| &self.titles[id])
    }

    /// The contract whose meter should be running on the node.
    pub(crate) fn contract_in_use(&self, node: NodeId) -> Option<&Arc<Contract>> {
        self.contract_of(self.leases.get(self.machines.get(node)?.user()?)?, node)
    }

    /// A lease that was over while the site was down had its nodes for longer, and does not pay for that.
    fn counted(&self, meter: &Meter, now: i64) -> Credits {
        let contract = &self.contracts[meter.contract];
        let lease = &self.leases[contract.lease];
        let end = self.place_of(lease, meter.id).map_or(lease.own_time(), |place| lease.time_of(place)).end;
        contract.tariff.cost(Span { start: meter.since, end: now.min(end) })
    }
}

impl Txn<'_> {
    /// Starts and stops a node's meters, after what it is doing has changed.
    pub(crate) fn read_meters(&mut self, node: NodeId) {
        let now = self.now.as_second();
        let (wanted, meter) = (self.contract_in_use(node).cloned(), self.meters.get(node).cloned());
        if wanted.as_ref().map(|contract| contract.id) != meter.as_ref().map(|meter| meter.contract) {
            if let Some(meter) = meter {
                // It takes two stalled boots to find out that a node never worked.
                let is_first_boot = now - meter.since <= 3 * self.settings.boot_stall.as_secs();
                let is_void = is_first_boot && self.machines[node].has_failed();
                let amount = if is_void { Credits::ZERO } else { self.counted(&meter, now) };
                self.edit(meter.contract, |contract: &mut Contract| contract.delivered += amount);
                self.remove::<Meter>(node);
            }
            if let Some(contract) = wanted {
                self.put(Meter { id: node, contract: contract.id, since: contract.owed_from(now) });
            }
        }
        let since = self.machines[node].is_in_service().then_some(now);
        let titles: Vec<_> = self.titles_on(node).filter(|it| it.since.is_some() != since.is_some()).cloned().collect();
        for title in titles {
            self.count_title(&title);
            self.put(Title { since, ..Title::clone(&title) });
        }
    }

    /// The caller removes the title, or starts it afresh.
    pub(super) fn count_title(&mut self, title: &Title) {
        if let Some(owed) = title.owed(self.now.as_second()) {
            self.edit(title.contract, |contract: &mut Contract| contract.delivered += contract.tariff.cost(owed));
        }
    }

    /// The places that it would cost a fee to give up. One that is lost or recalled is given up for nothing.
    pub(super) fn liable(&self, lease: &Lease) -> BTreeSet<NodeId> {
        if self.contracts_of(lease.id).all(|it| it.terms.cancellation.is_none() && it.tariff.least_price().is_none()) {
            return BTreeSet::new();
        }
        let bought = lease.nodes().filter(|place| place.deal.is_some() && !place.is_recalled());
        bought.map(|place| place.id).filter(|node| !self.is_lost_to(lease, *node)).collect()
    }

    /// For the booked time that a lease gives up by its holder's choice. It comes before its tariffs change.
    pub(super) fn charge_cancellation(&mut self, liable: &BTreeSet<NodeId>, before: &Lease, after: Option<&Lease>) {
        if liable.is_empty() {
            return;
        }
        let contract = |place: &Bound| Some(place.deal.as_ref()?.contract);
        let later = || after.into_iter().flat_map(Lease::nodes);
        let [had, staying]: [BTreeSet<_>; 2] =
            [before.nodes().map(|it| it.id).collect(), later().map(|it| it.id).collect()];
        // A node that was exchanged for another under the same contract is not given up.
        let mut arrivals: Vec<_> = later().filter(|place| !had.contains(&place.id)).filter_map(contract).collect();
        // One that is replaced under another offer in the auction takes its premium along, and does not owe it twice.
        let keeps_premium = arrivals.iter().any(|id| self.contracts[*id].tariff.least_price().is_some());
        let fee_for = if keeps_premium { Contract::offers_fee_for } else { Contract::fee_for };
        let (mut fees, now) = (BTreeMap::<_, Credits>::new(), self.now.as_second());
        for (place, id) in
            before.nodes().filter(|it| liable.contains(&it.id)).filter_map(|it| Some((it, contract(it)?)))
        {
            let stays = staying.contains(&place.id)
                || arrivals.iter().position(|other| *other == id).map(|at| arrivals.swap_remove(at)).is_some();
            let given_up = before.time_of(place).without(after.filter(|_| stays).map(Lease::own_time).as_slice());
            *fees.entry(id).or_default() +=
                given_up.into_iter().map(|time| fee_for(&self.contracts[id], time, now)).sum();
        }
        fees.into_iter().for_each(|(contract, fee)| self.charge_fee(contract, fee));
    }

    pub(super) fn charge_fee(&mut self, id: ContractId, fee: Credits) {
        let contract = self.edit(id, |contract: &mut Contract| contract.fees += fee);
        self.pay(&contract, EntryKind::Fee, fee);
    }

    /// On each hour of the clock, and when sublet time is over.
    pub(crate) fn payment_due(&mut self, contract: ContractId) {
        let lease = self.settle(self.contracts[contract].lease);
        self.retire_if_done(Some(lease.id));
    }

    /// Call it whenever a lease that may have contracts was stored with other places or times.
    pub(super) fn settle(&mut self, id: LeaseId) -> Arc<Lease> {
        let lease = self.leases[id].clone();
        let contracts: Vec<_> = self.contracts_of(id).map(|contract| contract.id).collect();
        if contracts.is_empty() {
            return lease;
        }
        let mut places = BTreeMap::<_, Vec<_>>::new();
        for place in lease.nodes().filter(|_| lease.phase != LeasePhase::Ended) {
            place.deal.iter().for_each(|deal| places.entry(deal.contract).or_default().push(place));
        }
        let settled = |id| self.settle_contract(id, &lease, places.get(&id).map_or(&[], Vec::as_slice));
        let spent: Credits = contracts.into_iter().filter_map(settled).sum();
        self.edit(id, |lease: &mut Lease| lease.spent += spent)
    }

    /// Gives what it came to, if it is history now.
    fn settle_contract(&mut self, id: ContractId, lease: &Lease, places: &[&Bound]) -> Option<Credits> {
        let now = self.now.as_second();
        let (over, titles): (Vec<_>, Vec<_>) = self.titles_under(id).cloned().partition(|title| title.time.end <= now);
        for title in &over {
            self.count_title(title);
            self.remove::<Title>(title.id);
        }
        let mut contract = Contract::clone(&self.contracts[id]);
        let metered = under(&self.index.exchange.meters, id).map(|node| self.counted(&self.meters[node], now));
        let of_titles = titles.iter().filter_map(|title| title.owed(now)).map(|time| contract.tariff.cost(time));
        // The seller may have spent what a meter that turned out void had counted, so that goes toward later time.
        let delivered = (contract.delivered + metered.chain(of_titles).sum()).max(contract.paid);
        let ahead = |place: &&Bound| {
            let is_metered = self.meters.get(place.id).is_some_and(|meter| meter.contract == id);
            // A recalled place stays paid for, since another node may fill it.
            let end = place.leaving.as_ref().filter(|it| it.sublet).map_or(lease.end, |it| it.at.min(lease.end));
            Span { start: if is_metered { now } else { contract.owed_from(now) }, end: end.as_second() }
        };
        let sublet = titles.iter().map(|title| Span { start: title.time.start.max(now), ..title.time });
        contract.held = places.iter().map(ahead).chain(sublet).map(|time| contract.tariff.cost(time)).sum();
        contract.names = self.named(&contract, lease, places, &[&over[..], &titles].concat());
        self.pay(&contract, EntryKind::Rent, delivered - contract.paid);
        contract.paid = delivered;
        if places.is_empty() && titles.is_empty() {
            return Some(self.close_contract(contract));
        }
        let from = now.max(lease.start.as_second());
        let next = titles.iter().map(|title| title.time.end).fold(from - from.rem_euclid(HOUR) + HOUR, i64::min);
        contract.next_payment = Some(super::placement::instant(next));
        self.put(contract);
        None
    }

    fn named(
        &self,
        contract: &Contract,
        lease: &Lease,
        places: &[&Bound],
        titles: &[Arc<Title>],
    ) -> Arc<ContractNames> {
        let mut names = ContractNames { lease: lease.name.clone(), ..ContractNames::clone(&contract.names) };
        if lease.start <= self.now {
            let sublet = titles.iter().map(|title| &self.nodes[title.node].name);
            let nodes: BTreeSet<_> = places.iter().map(|place| &place.name).chain(sublet).collect();
            names.count = names.count.max(nodes.len());
            names.nodes.extend(nodes.into_iter().cloned());
            names.nodes.sort();
            names.nodes.dedup();
        }
        if names == *contract.names { contract.names.clone() } else { names.into() }
    }

    fn close_contract(&mut self, contract: Contract) -> Credits {
        let tariff = contract.tariff.cut_to(Span { start: 0, end: self.now.as_second() });
        let contract = self.put(Contract { tariff, next_payment: None, ..contract });
        self.remove::<Contract>(contract.id);
        self.drop_offer_if_done(contract.offer);
        contract.cost()
    }
}
