//! For a market that chooses its own buyers and prices: what it has to sell, and selling it.

use crate::calendar::{Fullness, LONGEST_DYNAMIC_S};
use crate::model::{Bound, Choice, Group, Lease, LeaseBoot, Limit, Market, MarketRule, Offer, Tariff};
use crate::refusal::{Result, refuse};
use crate::{Actor, Credits, MarketId, NodeId, OfferId, ProjectId, Span, State, Txn};
use jiff::Timestamp;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

/// One node under one offer.
#[derive(Clone, Debug)]
pub struct Stock {
    pub node: NodeId,
    pub offer: Arc<Offer>,
    /// In seconds, in order and apart. A lease must lie within one.
    pub free: Vec<Range<i64>>,
    /// For each of those, how far a lease's turnaround may reach.
    pub clear_until: Vec<i64>,
}

#[derive(Clone, Copy, Debug)]
pub struct Lot {
    pub node: NodeId,
    pub offer: OfferId,
    /// What its seller gets for all of the time.
    pub amount: Credits,
}

#[derive(Clone, Debug)]
pub struct Sale<'a> {
    pub project: ProjectId,
    /// For the lease. It is numbered if the project has one of that name.
    pub name: &'a str,
    pub start: Timestamp,
    pub end: Timestamp,
    pub turnaround_s: u32,
    /// What a node that stands in for one of these must match.
    pub filter: Option<String>,
    pub max_price: Credits,
    pub recallable: bool,
    pub attest: bool,
    pub boot: Option<LeaseBoot>,
    pub lots: Vec<Lot>,
}

impl State {
    /// What a new lease of any nodes that match keeps free after its end.
    pub fn turnaround_for(&self, project: ProjectId, filter: Option<&str>) -> u32 {
        self.cleaning_time(filter).max(self.limit(project, Limit::Turnaround).unwrap_or(0))
    }

    /// When nobody can have the node, in order of start.
    fn taken(&self, node: NodeId, time: Span) -> Vec<Span> {
        let Some(lane) = self.index.lanes.get(node.0) else { return Vec::new() };
        let claims = &lane.claims[lane.claims.partition_point(|claim| claim.span.end <= time.start)..];
        let claims = claims.iter().map(|claim| claim.span).take_while(|claim| claim.start < time.end);
        Span::merged(claims.chain(lane.closures.iter().copied().filter(|closure| closure.overlaps(time))))
    }

    /// When an open offer is of a node that it lists, whether or not somebody has it then.
    pub fn offered_times(&self, offer: &Offer, node: NodeId, within: Span) -> Vec<Span> {
        let titles = || self.titles_on(node);
        let keeps = match offer.sublet_of {
            Some(_) => {
                titles().filter(|it| it.offer == offer.id).filter_map(|it| it.time.shared_with(within)).collect()
            }
            None => within.without(&Span::merged(titles().map(|title| title.time))),
        };
        let from = |time: Span| Span { start: time.start.max(offer.back_from(node)), ..time };
        let times = keeps.into_iter().flat_map(|time| offer.schedule.within(from(time)));
        times.filter(|time| self.supplies(offer, &self.nodes[node], *time)).collect()
    }

    /// What a market could sell without moving any lease.
    pub fn stock(&self, market: MarketId, within: Range<Timestamp>) -> Vec<Stock> {
        let within = Span::between(within.start, within.end);
        let listed = self.offers_in(market).flat_map(|offer| offer.nodes.iter().map(move |node| (offer, *node)));
        let stock =
            listed.filter(|(offer, node)| offer.open && self.machines[*node].is_bookable()).map(|(offer, node)| {
                let taken = self.taken(node, within.onward());
                let free = self.offered_times(offer, node, within).into_iter().flat_map(|time| time.without(&taken));
                let next_use =
                    |time: Span| taken.get(taken.partition_point(|it| it.start < time.end)).map(|it| it.start);
                let (free, clear_until) =
                    free.map(|time| (time.start..time.end, next_use(time).unwrap_or(Span::NEVER))).unzip();
                Stock { node, offer: offer.clone(), free, clear_until }
            });
        stock.filter(|stock| !stock.free.is_empty()).collect()
    }

    /// How many of those the caller sees free for all of a time: by their price, and whether they can be recalled.
    pub fn depth(&self, actor: &Actor, market: &Market, time: Span) -> Result<BTreeMap<(Credits, bool), usize>> {
        if !(1..=LONGEST_DYNAMIC_S.into()).contains(&time.length()) {
            refuse!(Invalid, "a market's depth is for a time of at least a second and at most a year");
        }
        let fullness = (market.rule == MarketRule::Dynamic).then(|| Fullness::of(self, market.id, time));
        let mut offers = BTreeMap::<_, usize>::new();
        for stock in self.stock(market.id, time.starts()..time.ends()) {
            if stock.free[0] == (time.start..time.end) && self.sees_offer(actor, &stock.offer) {
                *offers.entry((stock.offer.price, stock.offer.terms.recall_notice_s.is_some())).or_default() += 1;
            }
        }
        let mut levels = BTreeMap::new();
        for ((least, recallable), nodes) in offers {
            let price = fullness.as_ref().map_or(least, |fullness| fullness.tariff(market, least).highest());
            *levels.entry((price, recallable)).or_default() += nodes;
        }
        Ok(levels)
    }
}

impl Txn<'_> {
    /// Makes a lease of these very nodes at these amounts. A refusal has changed nothing, so the caller may go on.
    ///
    /// Funds, quotas and shares were judged when the bid was placed, and have been kept for it since.
    pub fn award(&mut self, sale: &Sale) -> Result<Arc<Lease>> {
        let Some(project) = self.projects.get(sale.project).cloned() else {
            refuse!(NotFound, "its project was deleted")
        };
        let name = self.numbered_name::<Lease>(project.id, crate::Name::parse(sale.name)?.as_str());
        let mut lease = self.blank_lease(&project, name, sale.start, self.end_time(sale.start, sale.end)?);
        (lease.max_price, lease.recallable) = (Some(sale.max_price), sale.recallable);
        (lease.turnaround_s, lease.attest) = (sale.turnaround_s, sale.attest.then_some(true));
        let nodes = sale.lots.iter().map(|lot| self.check_lot(&lease, lot)).collect::<Result<Vec<_>>>()?;
        if nodes.is_empty() || nodes.iter().map(|place| place.id).collect::<BTreeSet<_>>().len() < nodes.len() {
            refuse!(Invalid, "a sale is of at least one node, and of each once");
        }
        lease.groups.push(Group { choice: Choice::Filter { filter: sale.filter.clone() }, nodes, same: None });
        lease.boot.clone_from(&sale.boot);

        let mut deals = BTreeMap::new();
        for Lot { offer, amount, .. } in &sale.lots {
            let record = self.offers[*offer].clone();
            let tariff = Tariff::lump(lease.own_time(), *amount, Some(record.price));
            deals.entry((*offer, *amount)).or_insert_with(|| self.sign(&lease, &record, tariff));
        }
        lease
            .nodes_mut()
            .zip(&sale.lots)
            .for_each(|(place, lot)| place.deal = Some(deals[&(lot.offer, lot.amount)].into()));
        self.arm_reminder(&mut lease);
        self.as_site(|txn| txn.log_new_lease(&lease));
        let id = self.put(lease).id;
        if self.settle(id).start <= self.now {
            self.start_lease(id);
        }
        Ok(self.leases[id].clone())
    }

    fn check_lot(&self, lease: &Lease, lot: &Lot) -> Result<Bound> {
        let (seconds, span) = (lease.own_time().length(), lease.span());
        let sells = |offer: &Offer| {
            offer.market().is_some_and(|market| self.markets[market].admits(lease.project))
                && offer.sells_to(lease.project, lease.recallable, seconds)
                && offer.price.rent(seconds) <= lot.amount
        };
        match self.nodes.get(lot.node).zip(self.offers.get(lot.offer)) {
            Some((node, offer))
                if sells(offer)
                    && self.supplies(offer, node, lease.own_time())
                    && self.machines[node.id].is_bookable()
                    && self.is_attested_enough(lease, node)
                    && self.taken(node.id, span).is_empty() =>
            {
                Ok(Bound::new(node.id, node.name.clone()))
            }
            _ => refuse!(DoesNotFit, "one of its nodes is no longer for sale on those terms"),
        }
    }
}
