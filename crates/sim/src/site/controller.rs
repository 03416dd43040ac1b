//! Shows the strategies their clusters, and turns what they decide into the core's commands.

use super::{MARKET, Site, node_name};
use crate::{Policy, Scenario, count};
use jiff::Timestamp;
use rackshare_core::model::{DiskConsent, LeasePhase, MarketRule};
use rackshare_core::request::{LeaseUpdate, NewBid, NewLease, NewOffer, NodeGroup, OfferUpdate, Recall};
use rackshare_core::{Credits, Ground, LeaseId, Name, Result};
use rackshare_strategy::{Action, Cluster, Memory, Observation, Rule, Rung, Strategy, decide};
use std::collections::{BTreeMap, BTreeSet};

/// What a controller keeps for one cluster.
struct Account {
    strategy: Strategy,
    price: Option<Credits>,
    /// The start of the budget's period, and all that was spent before it.
    period: (i64, Credits),
}

/// Others' nodes, to be leased or bid for.
struct Purchase {
    nodes: u32,
    start: Option<Timestamp>,
    end: Timestamp,
    max_price: Credits,
    recallable: bool,
    need: Option<String>,
}

/// Its name, and the need that it is for.
type Bid = (Name, Option<String>);

pub(crate) struct Controller<'a> {
    scenario: &'a Scenario,
    pub site: Site,
    accounts: Vec<Account>,
    memory: Memory,
    leases_named: u64,
    /// When to look again at each borrowed lease, which is near its end by then.
    renewals: BTreeSet<(i64, LeaseId)>,
    /// The need of each lease that was booked for one.
    needs: BTreeMap<LeaseId, String>,
}

fn offer_name(cluster: usize) -> String {
    format!("spare{cluster}")
}

/// That somebody else was first is part of trading. Any other refusal is a fault.
fn unless_taken<T>(answer: Result<T>) -> Result<Option<T>> {
    match answer {
        Err(refusal) if matches!(refusal.ground, Ground::DoesNotFit | Ground::Conflict) => Ok(None),
        other => other.map(Some),
    }
}

impl<'a> Controller<'a> {
    pub(crate) fn new(scenario: &'a Scenario, policy: Policy, site: Site) -> Self {
        let account = |strategy| Account { strategy, price: None, period: (i64::MIN, Credits::ZERO) };
        let accounts = scenario.clusters.iter().map(|cluster| account(cluster.strategy_under(policy))).collect();
        let (renewals, needs) = Default::default();
        Self { scenario, site, accounts, memory: Memory::default(), leases_named: 0, renewals, needs }
    }

    fn budget_left(&self, cluster: usize) -> Credits {
        let (account, project, state) = (&self.accounts[cluster], self.site.projects[cluster], self.site.state());
        let used = self.site.books[cluster].spent - account.period.1 + state.held(project);
        account.strategy.budget.map_or(Credits::MOST, |budget| budget - used).min(state.available(project))
    }

    fn booked(&self, cluster: usize) -> BTreeMap<String, u32> {
        let mut booked = BTreeMap::new();
        for (lease, nodes) in &self.site.pending {
            let is_ours = self.site.state().leases[*lease].project == self.site.projects[cluster];
            if let Some(need) = self.needs.get(lease).filter(|_| is_ours) {
                *booked.entry(need.clone()).or_default() += count(nodes.len());
            }
        }
        booked
    }

    /// One observation, and all that follows from it.
    pub(crate) fn step(&mut self) -> Result<()> {
        let now = self.site.at(self.site.now).as_second();
        for (account, books) in self.accounts.iter_mut().zip(&self.site.books) {
            let start = account.strategy.period_at(now).start;
            if start != account.period.0 {
                account.period = (start, books.spent);
            }
        }
        self.stop_lending_after_logs();
        self.renew()?;
        self.release_empty(self.site.fleet.leaving())?;
        let nodes: Vec<_> = (0..self.accounts.len()).map(|cluster| self.site.fleet.nodes(cluster)).collect();
        let rung = |(owner, account): (usize, &Account)| {
            Some((Rung { price: account.price?, nodes: self.site.fleet.for_sale[owner] }, owner))
                .filter(|(rung, _)| rung.nodes > 0)
        };
        let mut depth: Vec<_> = self.accounts.iter().enumerate().filter_map(rung).collect();
        depth.sort_by_key(|(rung, _)| rung.price);
        let mut memory = std::mem::take(&mut self.memory);
        let clusters = self.scenario.clusters.iter().enumerate().map(|(index, cluster)| Cluster {
            name: &cluster.name,
            kind: cluster.kind,
            strategy: &self.accounts[index].strategy,
            nodes: nodes[index],
            offer_price: self.accounts[index].price,
            on_offer: depth.iter().filter(|(_, owner)| *owner != index).map(|(rung, _)| *rung).collect(),
            budget_left: self.budget_left(index),
            booked: self.booked(index),
        });
        let Scenario { interval, move_time, goal, .. } = *self.scenario;
        let decisions =
            decide(&Observation { now, interval, move_time, goal, clusters: clusters.collect() }, &mut memory);
        self.memory = memory;
        let mut bids = Vec::new();
        for decision in decisions {
            bids.extend(self.carry_out(decision.cluster, decision.action)?);
        }
        self.clear(bids)
    }

    /// A cluster whose log has ended only seems idle, so it takes its nodes back.
    fn stop_lending_after_logs(&mut self) {
        let clusters = self.scenario.clusters.iter().zip(&self.site.fleet.clusters);
        for (account, (cluster, model)) in self.accounts.iter_mut().zip(clusters) {
            if cluster.trace.is_some() && !cluster.idle_after_trace && model.finished_at().is_some() {
                account.strategy.lend = false;
            }
        }
    }

    fn fresh_name(&mut self) -> String {
        self.leases_named += 1;
        format!("l{}", self.leases_named)
    }

    /// Gives the bid, if it placed one.
    fn carry_out(&mut self, cluster: usize, action: Action) -> Result<Option<Bid>> {
        let (offer, end, now) = (offer_name(cluster), self.site.for_good(), self.site.now);
        let at = |second: i64| Timestamp::from_second(second).unwrap_or(Timestamp::MAX);
        match action {
            Action::Offer { price } if self.accounts[cluster].price.replace(price).is_some() => {
                let update = OfferUpdate { price: Some(price), ..OfferUpdate::default() };
                self.site.command(cluster, |txn, actor| txn.update_offer(actor, &offer, &update))?;
            }
            Action::Offer { price } => {
                let (market, disks) = (Some(MARKET.into()), Some(DiskConsent::Expose));
                let recall_notice_s = Some(self.accounts[cluster].strategy.notice.0);
                let offer = NewOffer { name: offer, market, end, price, recall_notice_s, disks, ..NewOffer::default() };
                self.site.command(cluster, |txn, actor| txn.create_offer(actor, &offer))?;
            }
            Action::Lend { nodes } => self.give_up(self.site.fleet.choose(cluster, false, nodes))?,
            Action::GiveBack { nodes } => self.give_up(self.site.fleet.choose(cluster, true, nodes))?,
            Action::TakeBack { nodes } => {
                let names: Vec<_> = self.site.fleet.unsold(cluster).take(nodes as usize).map(node_name).collect();
                if names.is_empty() {
                    return Ok(None);
                }
                let nodes = vec![NodeGroup { names, ..NodeGroup::default() }];
                let lease = NewLease { name: self.fresh_name(), end: Some(end), nodes, ..NewLease::default() };
                unless_taken(self.site.command(cluster, |txn, actor| txn.create_lease(actor, &lease)))?;
            }
            Action::Recall { nodes, until } => {
                let recall = Recall { count: Some(nodes), until: Some(at(until)), ..Recall::default() };
                let offer = self.site.command(cluster, |txn, actor| txn.recall(actor, &offer, &recall))?;
                for (node, _) in offer.withheld.iter().filter(|(_, back)| **back == at(until)) {
                    self.site.fleet.withhold(self.site.numbers[node], self.site.second(at(until)));
                }
            }
            Action::Borrow { nodes, max_price } => {
                let end = self.site.at(now + self.accounts[cluster].strategy.term.get());
                return self
                    .buy(cluster, Purchase { nodes, start: None, end, max_price, recallable: true, need: None });
            }
            Action::BookAhead { need, nodes, start, end, max_price, recallable } => {
                let (start, end, need) = (Some(at(start)), at(end), Some(need));
                return self.buy(cluster, Purchase { nodes, start, end, max_price, recallable, need });
            }
        }
        Ok(None)
    }

    fn buy(&mut self, cluster: usize, purchase: Purchase) -> Result<Option<Bid>> {
        let Purchase { nodes, start, end, max_price, recallable, need } = purchase;
        let (name, end) = (self.fresh_name(), Some(end));
        if self.scenario.market == MarketRule::Auction {
            let (market, price) = (MARKET.into(), max_price);
            let bid = NewBid { name, market, count: nodes, start, end, price, recallable, ..NewBid::default() };
            let placed = unless_taken(self.site.command(cluster, |txn, actor| txn.create_bid(actor, &bid)))?;
            return Ok(placed.map(|bid| (bid.name.clone(), need)));
        }
        let is_for_now = start.is_none() && self.scenario.market == MarketRule::Posted;
        let group = match is_for_now.then(|| self.on_offer_now(cluster, nodes, max_price)) {
            Some(None) => return Ok(None),
            Some(Some(group)) => group,
            None => NodeGroup { count: Some(1), max: Some(nodes), ..NodeGroup::default() },
        };
        let (nodes, max_price) = (vec![group], Some(max_price));
        let lease = NewLease { name, start, end, nodes, max_price, recallable, ..NewLease::default() };
        if let Some(lease) = unless_taken(self.site.command(cluster, |txn, actor| txn.create_lease(actor, &lease)))? {
            self.note(lease.id, need);
        }
        Ok(None)
    }

    /// Asking for just what is there saves the planner a second search. Under watermarks it need not search at all: one
    /// controller made all of the offers, and they are alike.
    fn on_offer_now(&self, cluster: usize, most: u32, max_price: Credits) -> Option<NodeGroup> {
        let is_affordable = |owner: &usize| self.accounts[*owner].price.is_some_and(|price| price <= max_price);
        let sellers = (0..self.accounts.len()).filter(|owner| *owner != cluster).filter(is_affordable);
        let nodes = sellers.flat_map(|owner| self.site.fleet.on_offer(owner)).take(most as usize);
        let names: Vec<_> = nodes.map(node_name).collect();
        (!names.is_empty()).then(|| match self.accounts[cluster].strategy.rule {
            Rule::Watermark => NodeGroup { names, ..NodeGroup::default() },
            Rule::Trader => NodeGroup { count: Some(count(names.len())), ..NodeGroup::default() },
        })
    }

    /// A round follows each observation at which somebody bid.
    fn clear(&mut self, bids: Vec<Bid>) -> Result<()> {
        if bids.is_empty() {
            return Ok(());
        }
        let now = self.site.at(self.site.now);
        self.site.core.command(now, None, |txn, actor| {
            let (market, _) = txn.ask_for_round(actor, MARKET)?;
            txn.begin_round(market);
            txn.clear_round(market, now, 1).map_or(Ok(()), |cleared| txn.commit_round(&cleared, true))
        })?;
        self.site.follow();
        for (name, need) in bids {
            let won = self.site.state().leases.named(&name).next().map(|lease| lease.id);
            won.into_iter().for_each(|lease| self.note(lease, need.clone()));
        }
        Ok(())
    }

    fn note(&mut self, lease: LeaseId, need: Option<String>) {
        self.renewals.insert((self.site.now, lease));
        self.needs.extend(need.map(|need| (lease, need)));
    }

    /// Extends the borrowed leases that are due. One that cannot be is drained within a notice of its end.
    fn renew(&mut self) -> Result<()> {
        let now = self.site.now;
        while let Some(&(_, id)) = self.renewals.first().filter(|(at, _)| *at <= now) {
            self.renewals.pop_first();
            let Some(lease) = self.site.state().leases.get(id).filter(|it| it.phase != LeasePhase::Ended).cloned()
            else {
                continue;
            };
            let (cluster, end) = (self.site.cluster_of(lease.project), self.site.second(lease.end));
            let Strategy { term, notice, max_price, .. } = self.accounts[cluster].strategy;
            let cost = max_price.unwrap_or_default().rent(term.get()).times(lease.nodes().count());
            let can_last = self.scenario.market != MarketRule::Auction && !self.needs.contains_key(&id);
            let (from, until) = (end - term.get() / 2, end - notice.get().min(term.get() / 4));
            if can_last && from <= now && cost <= self.budget_left(cluster) {
                let update =
                    LeaseUpdate { end: Some(self.site.at(end + term.get())), max_price, ..LeaseUpdate::default() };
                let extend = self.site.command(cluster, |txn, actor| txn.update_lease(actor, &id.to_string(), &update));
                if unless_taken(extend)?.is_some() {
                    self.renewals.insert((from + term.get(), id));
                    continue;
                }
            }
            if now < until {
                self.renewals.insert((from.max(now + term.get() / 16 + 1).min(until), id));
            } else {
                lease.nodes().for_each(|place| self.site.fleet.drain(self.site.numbers[&place.id], false));
            }
        }
        Ok(())
    }

    fn give_up(&mut self, nodes: Vec<u32>) -> Result<()> {
        nodes.iter().for_each(|node| self.site.fleet.drain(*node, false));
        self.release_empty(nodes)
    }

    fn release_empty(&mut self, mut nodes: Vec<u32>) -> Result<()> {
        nodes.retain(|node| self.site.fleet.is_empty(*node));
        self.site.release(nodes)
    }
}
