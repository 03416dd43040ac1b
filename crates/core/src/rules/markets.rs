//! Markets, their members, and how much of one a project may have.

use super::unique_name;
use crate::calendar::peak;
use crate::model::{Contract, EntryKind, Market, MarketRule, Offer};
use crate::refusal::{Result, refuse};
use crate::request::{MarketUpdate, NewMarket};
use crate::table::{not_found, under};
use crate::{Actor, Credits, MarketId, ProjectId, Span, State, Txn};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// A setting that is left out stays, and one of 0 goes.
fn change<T: Default + PartialEq>(setting: &mut Option<T>, update: Option<T>) {
    if let Some(value) = update {
        *setting = (value != T::default()).then_some(value);
    }
}

/// It is at least one.
fn share_of(nodes: usize, percent: u8) -> usize {
    (nodes * usize::from(percent) / 100).max(1)
}

impl State {
    pub fn sees_market(&self, actor: &Actor, market: &Market) -> bool {
        match actor.scope {
            Some(project) => market.admits(project),
            None => actor.is_operator() || actor.projects().into_iter().any(|project| market.admits(project)),
        }
    }

    /// One that the caller is no member of looks as if it did not exist.
    pub fn find_market(&self, actor: &Actor, reference: &str) -> Result<Arc<Market>> {
        let seen = |market: &&Arc<Market>| self.sees_market(actor, market);
        match self.markets.matching(reference).into_iter().find(seen) {
            Some(market) => Ok(market.clone()),
            None => not_found("market", reference, self.markets.iter().filter(seen).map(|market| market.name.as_str())),
        }
    }

    /// Also those that are closed, and wait for their contracts.
    pub fn offers_in(&self, market: MarketId) -> impl Iterator<Item = &Arc<Offer>> {
        under(&self.index.exchange.market_offers, market).map(|id| &self.offers[id])
    }

    /// The most nodes that a project has at once during a time, under some of its contracts.
    pub(super) fn most_bought(&self, project: ProjectId, time: Span, counts: impl Fn(&Contract) -> bool) -> usize {
        let leases = self.open_leases(project).filter(|lease| lease.own_time().overlaps(time));
        let places = leases.flat_map(|lease| lease.nodes().map(move |place| (lease, place)));
        let bought =
            places.filter(|(_, place)| place.deal.as_ref().is_some_and(|deal| counts(&self.contracts[deal.contract])));
        peak(bought.map(|(lease, place)| (lease.time_of(place), 1)), time)
    }

    /// The most nodes that one project may have at once during a time.
    pub(super) fn share_cap(&self, market: &Market, time: Span) -> Option<usize> {
        let percent = market.max_share?;
        let offers =
            self.offers_in(market.id).filter(|offer| offer.open && offer.schedule.within(time).next().is_some());
        let nodes = offers.flat_map(|offer| offer.nodes.iter().filter(|node| offer.back_from(**node) < time.end));
        Some(share_of(nodes.collect::<BTreeSet<_>>().len(), percent))
    }

    /// The smallest cap among the parts of a window in which something is on offer.
    pub(super) fn least_share_cap(&self, market: &Market, window: Span) -> Option<usize> {
        let percent = market.max_share?;
        let mut listings = BTreeMap::<_, Vec<_>>::new();
        for offer in self.offers_in(market.id).filter(|offer| offer.open) {
            for &node in &offer.nodes {
                listings.entry(node).or_default().push((offer.id, offer.back_from(node).max(window.start)));
            }
        }
        // A schedule can have thousands of stretches, so nodes that are listed alike go through it together.
        let mut alike = BTreeMap::<_, isize>::new();
        listings.into_values().for_each(|offers| *alike.entry(offers).or_default() += 1);
        let mut changes = BTreeMap::<_, isize>::new();
        for (offers, nodes) in alike {
            let offers = offers.into_iter().filter(|(_, start)| *start < window.end);
            let times = offers.flat_map(|(offer, start)| self.offers[offer].schedule.within(Span { start, ..window }));
            for time in Span::merged(times) {
                *changes.entry(time.start).or_default() += nodes;
                *changes.entry(time.end).or_default() -= nodes;
            }
        }
        let offered = changes.into_values().scan(0, |nodes: &mut isize, change| {
            *nodes += change;
            Some(nodes.unsigned_abs())
        });
        Some(share_of(offered.filter(|nodes| *nodes > 0).min().unwrap_or(0), percent))
    }
}

impl Txn<'_> {
    pub fn create_market(&mut self, actor: &Actor, request: &NewMarket) -> Result<Arc<Market>> {
        actor.require_operator()?;
        let market = Market {
            name: unique_name(&self.markets, &request.name)?,
            id: self.fresh(),
            rule: request.rule,
            members: None,
            every_s: None,
            min_price: None,
            max_price: None,
            max_share: None,
            starting_grant: None,
            granted: BTreeSet::new(),
            created: self.this_second(),
        };
        self.log(None, "market.create", &market.name, market.rule);
        self.set_up_market(market, &request.settings)
    }

    /// What was sold stays as it was agreed.
    pub fn update_market(&mut self, actor: &Actor, market: &str, update: &MarketUpdate) -> Result<Arc<Market>> {
        actor.require_operator()?;
        let market = Market::clone(&*self.markets.find(market)?);
        self.log(None, "market.update", &market.name, serde_json::to_string(update).unwrap_or_default());
        self.set_up_market(market, update)
    }

    fn set_up_market(&mut self, mut market: Market, update: &MarketUpdate) -> Result<Arc<Market>> {
        if let Some(members) = &update.members {
            let members: BTreeSet<_> =
                members.iter().map(|name| Ok(self.projects.find(name)?.id)).collect::<Result<_>>()?;
            market.members = (!members.is_empty()).then_some(members);
        }
        change(&mut market.every_s, update.every_s);
        change(&mut market.min_price, update.min_price.map(Credits::checked_price).transpose()?);
        change(&mut market.max_price, update.max_price.map(Credits::checked_price).transpose()?);
        change(&mut market.max_share, update.max_share);
        change(&mut market.starting_grant, update.starting_grant);
        market.starting_grant.map(Credits::checked_amount).transpose()?;
        if market.every_s.is_some() && market.rule != MarketRule::Auction {
            refuse!(Invalid, "only an auction has rounds; a {} market sells at once", market.rule);
        }
        if market.min_price.or(market.max_price).is_some() && market.rule != MarketRule::Dynamic {
            refuse!(Invalid, "only a dynamic market has bounds on its price; otherwise each offer has its own");
        }
        if market.min_price.zip(market.max_price).is_some_and(|(min, max)| max < min) {
            refuse!(Invalid, "the highest price is below the lowest");
        }
        if market.max_share > Some(100) {
            refuse!(Invalid, "a share is a percentage, from 1 to 100");
        }
        self.schedule_round(&market);
        // The pool would be free without the site's own offers.
        let is_expelled = |it: &&Arc<Offer>| it.open && it.project != ProjectId::SITE && !market.admits(it.project);
        let expelled: Vec<_> = self.offers_in(market.id).filter(is_expelled).cloned().collect();
        let id = self.put(market).id;
        for offer in expelled {
            self.as_site(|txn| txn.log_offer(&offer, "delete", "its project is no longer a member of the market"));
            self.close_offer(offer.id);
        }
        self.welcome(id);
        Ok(self.markets[id].clone())
    }

    /// Gives the starting grant to each member that has not had it.
    fn welcome(&mut self, id: MarketId) {
        let market = self.markets[id].clone();
        let Some(amount) = market.starting_grant else { return };
        let is_new = |id: &ProjectId| *id != ProjectId::SITE && market.admits(*id) && !market.granted.contains(id);
        let newcomers: Vec<_> = self.projects.iter().map(|project| project.id).filter(is_new).collect();
        for &project in &newcomers {
            self.issue(project, amount, EntryKind::Grant, &format!("the starting grant of {}", market.name));
        }
        self.edit(id, |market: &mut Market| market.granted.extend(newcomers));
    }

    pub(super) fn welcome_new_project(&mut self) {
        let markets: Vec<_> = self.markets.iter().map(|market| market.id).collect();
        markets.into_iter().for_each(|market| self.welcome(market));
    }

    pub fn delete_market(&mut self, actor: &Actor, market: &str) -> Result<()> {
        actor.require_operator()?;
        let market = self.markets.find(market)?;
        if let offers @ 1.. = self.offers_in(market.id).count() {
            refuse!(
                Conflict,
                "{} has {offers} offers that are open or have contracts; delete those first",
                market.name
            );
        }
        self.close_auction(&market)?;
        self.remove::<Market>(market.id);
        self.log(None, "market.delete", &market.name, "");
        Ok(())
    }

    /// For a project that is being deleted, once its leases have ended.
    pub(super) fn close_exchange_of(&mut self, project: ProjectId) -> Result<()> {
        self.forget_bids_of(project);
        let offers: Vec<_> = self.offers_by(project).map(|offer| offer.id).collect();
        offers.into_iter().for_each(|offer| self.close_offer(offer));
        if let Some(contract) = self.contracts.iter().find(|it| it.buyer == project || it.seller == project) {
            let names = &contract.names;
            refuse!(
                Conflict,
                "{} has sold time that is not over yet, under the offer {}; delete it once those leases have ended",
                self.project_name(project),
                names.offer
            );
        }
        self.close_account(project);
        Ok(())
    }
}
