//! Making, changing and closing offers. Which nodes they list is in `listings`.

use crate::model::{
    Cancellation, Choice, DiskConsent, MarketRule, Offer, Outlet, Project, Role, Schedule, Terms, Weekly,
};
use crate::refusal::{Result, refuse};
use crate::request::{EmergencyTerms, NewMarket, NewOffer, OfferUpdate, PoolPrice};
use crate::table::under;
use crate::{Actor, Credits, OfferId, Owned, ProjectId, State, Txn};
use jiff::SignedDuration;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

const MOST_OFFERS: usize = 10_000;
/// The name of the market and of the site's offer that give the pool its price.
const POOL: &str = "pool";
const POOL_YEARS: i64 = 99;

fn terms(request: &NewOffer) -> Result<Terms> {
    let cancellation = match (request.cancel_fee, request.cancel_notice_s) {
        // Others have lost the nodes by then, whether or not they are used.
        (None, None) if request.emergency.is_some() => Some(Cancellation { percent: 100, notice_s: None }),
        (None | Some(0), None) => None,
        (Some(percent @ 1..=100), notice_s) => Some(Cancellation { percent, notice_s }),
        _ => refuse!(Invalid, "a cancellation fee is a percentage from 1 to 100, and a notice goes with one"),
    };
    Ok(Terms {
        recall_notice_s: request.recall_notice_s,
        disks: request.disks,
        cancellation,
        sublet: request.allow_sublet,
        attest: request.attest,
    })
}

impl State {
    pub fn offers_by(&self, project: ProjectId) -> impl Iterator<Item = &Arc<Offer>> {
        under(&self.index.exchange.project_offers, project).map(|id| &self.offers[id])
    }

    /// Whether it is open to a project, through a market that the project is in or as its right.
    pub fn is_offered_to(&self, offer: &Offer, project: ProjectId) -> bool {
        offer.lent_to(project) && offer.market().is_none_or(|market| self.markets[market].admits(project))
    }

    /// The caller's own, and those that are open to it.
    pub fn sees_offer(&self, actor: &Actor, offer: &Offer) -> bool {
        let mut projects = actor.scope.map_or_else(|| actor.projects(), |scope| vec![scope]).into_iter();
        actor.acts_in(offer.project) || projects.any(|project| self.is_offered_to(offer, project))
    }

    pub fn find_offer(&self, actor: &Actor, reference: &str) -> Result<Arc<Offer>> {
        self.resolve(actor, "offer", reference, |offer| self.sees_offer(actor, offer))
    }

    pub(super) fn own_offer(&self, actor: &Actor, reference: &str) -> Result<Arc<Offer>> {
        let offer = self.find_offer(actor, reference)?;
        actor.require(offer.project, Role::Admin)?;
        Ok(offer)
    }

    fn pool_offer(&self) -> Option<&Arc<Offer>> {
        self.offers_by(ProjectId::SITE).find(|offer| offer.name.as_str() == POOL)
    }

    pub fn pool_price(&self) -> Credits {
        self.pool_offer().filter(|offer| offer.open).map_or(Credits::ZERO, |offer| offer.price)
    }
}

impl Txn<'_> {
    /// An operator who names no project means the owner of the nodes.
    fn seller(&self, actor: &Actor, request: &NewOffer) -> Result<Arc<Project>> {
        let is_unsaid = actor.is_operator() && actor.scope.is_none() && request.project.is_none();
        match request
            .nodes
            .first()
            .filter(|_| is_unsaid)
            .map(|node| self.nodes.find(node))
            .transpose()?
            .and_then(|it| it.owner)
        {
            Some(owner) => Ok(self.projects[owner].clone()),
            None => self.home(actor, request.project.as_deref(), Role::Admin),
        }
    }

    fn audience(&self, names: &[String], outlet: Outlet, seller: ProjectId) -> Result<Option<BTreeSet<ProjectId>>> {
        let audience: BTreeSet<_> = names.iter().map(|name| Ok(self.other_project(name)?.id)).collect::<Result<_>>()?;
        if audience.contains(&seller) {
            refuse!(Invalid, "{} needs no offer of its own; name other projects", self.project_name(seller));
        }
        if matches!(outlet, Outlet::Emergency { .. }) && audience.len() != 1 {
            refuse!(Invalid, "an emergency right is one project's; name that");
        }
        Ok((!audience.is_empty()).then_some(audience))
    }

    fn outlet(&self, actor: &Actor, request: &NewOffer) -> Result<Outlet> {
        match (&request.market, request.emergency) {
            (Some(market), None) => Ok(Outlet::Market(self.find_market(actor, market)?.id)),
            (None, Some(_)) if request.recall_notice_s.is_some() || request.allow_sublet => {
                refuse!(Invalid, "nodes that are taken in an emergency are neither recalled nor sublet")
            }
            (None, Some(EmergencyTerms { share: share @ 1..=100, notice_s })) => {
                Ok(Outlet::Emergency { share, notice_s })
            }
            (None, Some(_)) => refuse!(Invalid, "a share is a percentage, from 1 to 100"),
            _ => refuse!(Invalid, "an offer is either in a market or an emergency right"),
        }
    }

    pub fn create_offer(&mut self, actor: &Actor, request: &NewOffer) -> Result<Arc<Offer>> {
        let seller = self.seller(actor, request)?;
        let outlet = self.outlet(&actor.scoped_to(seller.id), request)?;
        if self.offers_by(seller.id).nth(MOST_OFFERS - 1).is_some() {
            refuse!(Conflict, "a project has at most {MOST_OFFERS} offers; one offer can list many nodes");
        }
        if seller.id == ProjectId::SITE && request.disks == Some(DiskConsent::Expose) {
            refuse!(Invalid, "the pool's disks are never exposed; leave that choice out");
        }
        if request.zone.is_some() && request.every.is_empty() {
            refuse!(Invalid, "a time zone goes with weekly hours");
        }
        // Time that is past cannot be sold, so an offer may as well have begun.
        let start = self.start_time(request.start.filter(|start| *start > self.now))?;
        let zone = request.zone.clone().unwrap_or("UTC".into());
        let mut offer = Offer {
            name: self.unused_name::<Offer>(seller.id, "offer", &request.name, |_| true)?,
            id: self.fresh(),
            project: seller.id,
            outlet,
            choice: if request.nodes.is_empty() {
                Choice::Filter { filter: request.filter.clone() }
            } else {
                Choice::Name
            },
            nodes: BTreeSet::new(),
            withheld: BTreeMap::new(),
            schedule: Schedule {
                start,
                end: self.end_time(start, request.end)?,
                weekly: (!request.every.is_empty()).then(|| Weekly { hours: request.every.clone(), zone }),
                except: Vec::new(),
                stretches: Vec::new(),
            },
            price: request.price.checked_price()?,
            audience: self.audience(&request.to, outlet, seller.id)?,
            longest_s: request.longest_s.filter(|longest| *longest > 0),
            terms: terms(request)?,
            sublet_of: None,
            open: true,
            created: self.this_second(),
        };
        self.choose_nodes(&mut offer, request)?;
        self.work_out_schedule(&mut offer, &request.except)?;
        self.require_lendable(&offer)?;
        self.require_no_overlap(&offer)?;
        let Schedule { start, end, .. } = offer.schedule;
        let detail = format!("{} nodes from {start} to {end}, at {}", offer.nodes.len(), offer.price);
        self.log_offer(&offer, "create", &detail);
        let offer = self.put(offer);
        if let Some(lease) = offer.sublet_of {
            self.sublet(&offer, lease);
        }
        self.heal_waiting();
        Ok(offer)
    }

    /// An emergency right is in its holder's trail too.
    pub(super) fn log_offer(&mut self, offer: &Offer, verb: &str, detail: &str) {
        let action = format!("{}.{verb}", if offer.market().is_some() { "offer" } else { "emergency" });
        self.log(Some(offer.project), &action, &offer.name, detail);
        for &holder in offer.audience.iter().flatten().filter(|_| offer.market().is_none()) {
            self.as_site(|txn| txn.log(Some(holder), &action, &offer.name, detail));
        }
    }

    pub fn update_offer(&mut self, actor: &Actor, reference: &str, update: &OfferUpdate) -> Result<Arc<Offer>> {
        let mut offer = Offer::clone(&*self.own_offer(actor, reference)?);
        if !offer.open {
            refuse!(Conflict, "the offer {} is closed; create another", offer.name);
        }
        if offer.sublet_of.is_some() && (update.end.is_some() || update.to.is_some()) {
            refuse!(Conflict, "a sublet keeps its end and its audience; it can get further exceptions");
        }
        offer.price = update.price.map_or(Ok(offer.price), Credits::checked_price)?;
        offer.longest_s = update.longest_s.or(offer.longest_s).filter(|longest| *longest > 0);
        if let Some(names) = &update.to {
            offer.audience = self.audience(names, offer.outlet, offer.project)?;
        }
        for name in &update.restore {
            if offer.withheld.remove(&self.nodes.find(name)?.id).is_none() {
                refuse!(Conflict, "{name} was not recalled or withdrawn from {}", offer.name);
            }
        }
        if update.end.is_some() || !update.except.is_empty() {
            let before = offer.schedule.end;
            offer.schedule.end = self.end_time(offer.schedule.start, update.end.unwrap_or(before))?;
            // What was taken out for good stays out.
            let for_good = offer.withheld.values_mut().filter(|until| **until >= before);
            for_good.for_each(|until| *until = offer.schedule.end.max(*until));
            self.work_out_schedule(&mut offer, &update.except)?;
        }
        self.require_no_overlap(&offer)?;
        self.log_offer(&offer, "update", &format!("to {}, at {}", offer.schedule.end, offer.price));
        let offer = self.put(offer);
        self.heal_waiting();
        Ok(offer)
    }

    /// Nothing more is sold under it. It can still be recalled, while it has contracts.
    pub fn delete_offer(&mut self, actor: &Actor, reference: &str) -> Result<Arc<Offer>> {
        let offer = self.own_offer(actor, reference)?;
        self.log_offer(&offer, "delete", "");
        self.close_offer(offer.id);
        Ok(Arc::new(Offer { open: false, ..Offer::clone(&offer) }))
    }

    pub(crate) fn close_offer(&mut self, id: OfferId) {
        let offer = self.edit(id, |offer: &mut Offer| offer.open = false);
        if let Some(lease) = offer.sublet_of.filter(|lease| self.leases.get(*lease).is_some()) {
            self.end_sublet(&offer, lease);
            self.settle(lease);
            self.retire_if_done(Some(lease));
        }
        self.drop_offer_if_done(id);
    }

    pub(super) fn drop_offer_if_done(&mut self, id: OfferId) {
        if self.offers.get(id).is_some_and(|offer| !offer.open) && self.contracts_under(id).next().is_none() {
            self.remove::<Offer>(id);
        }
    }

    /// It is an ordinary offer, of all the nodes that have no owner, in a posted market.
    pub fn set_pool_price(&mut self, actor: &Actor, request: &PoolPrice) -> Result<()> {
        actor.require_operator()?;
        let (actor, price) = (&actor.scoped_to(ProjectId::SITE), request.price.checked_price()?);
        self.log(None, "pool.price", POOL, price);
        match self.pool_offer().map(|offer| offer.id) {
            Some(offer) if price == Credits::ZERO => self.close_offer(offer),
            Some(offer) => {
                self.edit(offer, |offer: &mut Offer| (offer.price, offer.open) = (price, true));
                self.relist();
            }
            None if price == Credits::ZERO => {}
            None => {
                if self.markets.matching(POOL).is_empty() {
                    let market =
                        NewMarket { name: POOL.into(), rule: MarketRule::Posted, settings: Default::default() };
                    self.create_market(actor, &market)?;
                }
                let end = self.now + SignedDuration::from_hours(POOL_YEARS * 8766);
                let offer =
                    NewOffer { name: POOL.into(), market: Some(POOL.into()), end, price, ..NewOffer::default() };
                self.create_offer(actor, &offer)?;
            }
        }
        Ok(())
    }
}
