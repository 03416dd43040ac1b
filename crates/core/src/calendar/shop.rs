//! On what terms a project can have a node for a time: for nothing, under an offer, or not at all.
//!
//! The times here are a lease's own. Its turnaround need not be on offer, and is not paid for.

use super::Span;
use super::fullness::Fullness;
use crate::model::{Contract, MarketRule, Node, Offer, Outlet, Tariff, Terms, Title};
use crate::table::under;
use crate::{ContractId, Credits, MarketId, NodeId, OfferId, ProjectId, State};
use std::collections::BTreeMap;
use std::sync::Arc;

/// Each hour of it has a price of its own.
pub(crate) const LONGEST_DYNAMIC_S: u32 = 366 * 86_400;

/// What a lease accepts.
#[derive(Clone, Debug, Default)]
pub(crate) struct Wish {
    pub max_price: Option<Credits>,
    pub recallable: bool,
    /// The emergency right that it is made under. No other offer is used then.
    pub right: Option<OfferId>,
    /// For a node that takes another's place: that one's contract, if it has one. Nothing worse will do.
    pub instead_of: Option<Option<Arc<Contract>>>,
}

/// What one node of an offer costs for one time.
#[derive(Debug)]
pub(crate) struct Quote {
    pub offer: Arc<Offer>,
    pub tariff: Tariff,
    pub cost: Credits,
    /// A contract that the lease has already, and that covers it.
    pub contract: Option<ContractId>,
}

/// None for a node that is the project's own, or the pool's while that has no price.
pub(crate) type Source = Option<Arc<Quote>>;

/// The lowest is taken first: cheap before dear, then not borrowed, firm, and with disks that are not exposed.
pub(super) fn preference(source: &Source) -> Option<(Credits, bool, bool)> {
    let Quote { offer, cost, .. } = &**source.as_ref()?;
    Some((*cost, offer.terms.recall_notice_s.is_some(), offer.terms.exposes_disks()))
}

/// Why an offer gives no quote.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Bar {
    Closed,
    Time,
    Price(Credits),
    Length(u32),
}

/// Whose it is to give a node out during some time.
pub(crate) enum Keeper<'a> {
    Owner,
    Sublessor(&'a Title),
}

impl State {
    /// Until then, nothing here need be asked.
    pub fn has_offers(&self) -> bool {
        !self.offers.is_empty()
    }

    /// The open offers that list a node.
    pub fn offers_of(&self, node: NodeId) -> impl Iterator<Item = &Arc<Offer>> {
        under(&self.index.exchange.listed, node).map(|id| &self.offers[id])
    }

    pub fn titles_on(&self, node: NodeId) -> impl Iterator<Item = &Arc<Title>> {
        under(&self.index.exchange.node_titles, node).map(|id| &self.titles[id])
    }

    /// None if it is not one party's throughout.
    pub(crate) fn keeper(&self, node: NodeId, span: Span) -> Option<Keeper<'_>> {
        match self.titles_on(node).find(|title| title.time.overlaps(span)) {
            None => Some(Keeper::Owner),
            Some(title) => (title.time.shared_with(span) == Some(span)).then_some(Keeper::Sublessor(title)),
        }
    }

    /// Whether it is neither sublet nor frozen for a round.
    fn is_owners(&self, node: NodeId, span: Span) -> bool {
        matches!(self.keeper(node, span), Some(Keeper::Owner)) && self.frozen_by(node, span).is_none()
    }

    /// Whether those that a node is open to have it without an offer. A node of the pool that is on offer is not free.
    pub(crate) fn is_unencumbered(&self, node: &Node, span: Span) -> bool {
        let is_priced = |offer: &Arc<Offer>| offer.market().is_some() && offer.schedule.within(span).next().is_some();
        self.is_owners(node.id, span) && (node.owner.is_some() || !self.offers_of(node.id).any(is_priced))
    }

    /// Whether the project could have the node at this second without paying, were it not busy.
    pub fn is_free_to(&self, project: ProjectId, node: &Node, second: i64) -> bool {
        Shop::new(self, project, Wish::default()).source(node, Span { start: second, end: second + 1 }).is_some()
    }

    /// Whether a node that the offer lists is the seller's to give for that time.
    fn is_sellers(&self, offer: &Offer, node: &Node, span: Span) -> bool {
        let is_kept = match self.keeper(node.id, span) {
            Some(Keeper::Owner) => offer.sublet_of.is_none() && node.owner.unwrap_or(ProjectId::SITE) == offer.project,
            Some(Keeper::Sublessor(title)) => title.offer == offer.id,
            None => false,
        };
        // An emergency does not wait for a round.
        let is_frozen = |own| self.frozen_by(node.id, span).is_some_and(|market| market != own);
        is_kept && !offer.market().is_some_and(is_frozen) && offer.terms.obstacle(node, self).is_none()
    }

    /// Whether the offer is of this node for all of that time, to whomever and however busy the node is.
    pub(crate) fn supplies(&self, offer: &Offer, node: &Node, span: Span) -> bool {
        offer.open
            && offer.nodes.contains(&node.id)
            && offer.back_from(node.id) <= span.start
            && offer.schedule.covers(span)
            && self.is_sellers(offer, node, span)
    }
}

/// One project's view of the offers. It remembers what it has worked out for the span that it was last asked about.
pub(crate) struct Shop<'a> {
    state: &'a State,
    project: ProjectId,
    wish: Wish,
    span: Span,
    quotes: BTreeMap<OfferId, Result<Arc<Quote>, Bar>>,
    fullness: BTreeMap<MarketId, Fullness>,
}

impl<'a> Shop<'a> {
    pub(crate) fn new(state: &'a State, project: ProjectId, wish: Wish) -> Self {
        let span = Span { start: 0, end: 0 };
        Self { state, project, wish, span, quotes: BTreeMap::new(), fullness: BTreeMap::new() }
    }

    /// A sublessor uses its own time for nothing, until somebody buys it.
    fn is_own_sublet(&self, offer: &Offer) -> bool {
        offer.project == self.project && offer.sublet_of.is_some()
    }

    /// The contract of the place that is being filled, if it is under this very offer.
    fn renewed(&self, offer: &Offer) -> Option<&Arc<Contract>> {
        self.wish.instead_of.as_ref()?.as_ref().filter(|contract| contract.offer == offer.id)
    }

    /// Whether the offer could do, at some time and whatever it costs.
    fn is_acceptable(&self, offer: &Offer) -> bool {
        let Wish { recallable, right, instead_of, .. } = &self.wish;
        let Outlet::Market(market) = offer.outlet else { return *right == Some(offer.id) };
        let market = &self.state.markets[market];
        let agreed = instead_of.as_ref().and_then(Option::as_ref);
        let is_its_market = agreed.is_some_and(|contract| contract.market == Some(market.id));
        let is_as_good = || {
            offer.terms.are_as_good_as(&agreed.map_or(Terms::default(), |contract| contract.terms))
                && (is_its_market || market.max_share.is_none())
        };
        let is_for_sale = market.admits(self.project)
            && offer.project != self.project
            && offer.admits(self.project)
            && (market.rule != MarketRule::Auction || is_its_market);
        right.is_none()
            && (*recallable || offer.terms.recall_notice_s.is_none())
            && (instead_of.is_none() || is_as_good())
            && (is_for_sale || self.is_own_sublet(offer))
    }

    /// The offers under which the node might be had at some time.
    pub(super) fn candidates(&self, node: &Node) -> impl Iterator<Item = &'a Arc<Offer>> {
        self.state.offers_of(node.id).filter(|offer| {
            let is_affordable = offer.price <= self.wish.max_price.unwrap_or_default();
            (is_affordable || self.is_own_sublet(offer) || self.renewed(offer).is_some()) && self.is_acceptable(offer)
        })
    }

    /// The cheapest way to have the node, if there is any.
    pub(crate) fn source(&mut self, node: &Node, span: Span) -> Option<Source> {
        let state = self.state;
        let is_sites_own = || self.project == ProjectId::SITE && state.is_owners(node.id, span);
        if self.wish.right.is_none()
            && node.is_open_to(self.project)
            && (state.is_unencumbered(node, span) || is_sites_own())
        {
            return Some(None);
        }
        let offers = under(&state.index.exchange.listed, node.id);
        offers.filter_map(|offer| self.quote(offer, node, span).ok()).map(Some).min_by_key(preference)
    }

    /// For a node that the offer lists.
    pub(crate) fn quote(&mut self, offer: OfferId, node: &Node, span: Span) -> Result<Arc<Quote>, Bar> {
        if self.span != span {
            (self.span, self.quotes, self.fullness) = (span, BTreeMap::new(), BTreeMap::new());
        }
        let quote = match self.quotes.get(&offer) {
            Some(known) => known.clone(),
            None => {
                let fresh = self.work_out(&self.state.offers[offer]).map(Arc::new);
                self.quotes.entry(offer).or_insert(fresh).clone()
            }
        }?;
        let is_withheld = span.start < quote.offer.back_from(node.id) && !self.is_own_sublet(&quote.offer);
        if is_withheld || !self.state.is_sellers(&quote.offer, node, span) {
            return Err(Bar::Time);
        }
        Ok(quote)
    }

    fn work_out(&mut self, offer: &Arc<Offer>) -> Result<Quote, Bar> {
        let time = self.span;
        let quote =
            |tariff: Tariff, contract| Quote { offer: offer.clone(), cost: tariff.cost(time), tariff, contract };
        if !offer.open || !self.is_acceptable(offer) {
            return Err(Bar::Closed);
        }
        if self.is_own_sublet(offer) {
            return Ok(quote(Tariff::flat(time, Credits::ZERO), None));
        }
        if !offer.schedule.covers(time) {
            return Err(Bar::Time);
        }
        if let Some(contract) = self.renewed(offer).filter(|it| it.tariff.time().is_some_and(|all| time.end <= all.end))
        {
            return Ok(quote(contract.tariff.clone(), Some(contract.id)));
        }
        if let Some(longest) = offer.longest_s.filter(|longest| time.length() > (*longest).into()) {
            return Err(Bar::Length(longest));
        }
        let agreed =
            self.wish.instead_of.as_ref().map(|it| it.as_ref().map_or(Credits::ZERO, |it| it.tariff.cost(time)));
        let tariff = match offer.market().map(|market| &self.state.markets[market]) {
            Some(market) if market.rule == MarketRule::Dynamic => {
                if time.length() > LONGEST_DYNAMIC_S.into() {
                    return Err(Bar::Length(LONGEST_DYNAMIC_S));
                }
                let fullness =
                    self.fullness.entry(market.id).or_insert_with(|| Fullness::of(self.state, market.id, time));
                fullness.tariff(market, offer.price)
            }
            // The round has set the price, and the new seller gets what the old one would have.
            Some(market) if market.rule == MarketRule::Auction => {
                let least_price = self.wish.instead_of.as_ref().and_then(|it| it.as_ref()?.tariff.least_price());
                Tariff::lump(time, agreed.unwrap_or_default().max(offer.price.rent(time.length())), least_price)
            }
            _ => Tariff::flat(time, offer.price),
        };
        let quote = quote(tariff, None);
        if quote.tariff.highest() > self.wish.max_price.unwrap_or_default()
            || agreed.is_some_and(|most| quote.cost > most)
        {
            return Err(Bar::Price(quote.tariff.highest()));
        }
        Ok(quote)
    }
}
