//! From a strategy's counts to particular nodes.

use crate::census::{Census, Held};
use crate::holdings::Place;
use crate::names;
use crate::step::{Deed, Purchase, Step};
use rackshare_api::Credits;
use rackshare_strategy::Action;
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Range;

/// What a cluster will pay for nodes that it can have for at least some time.
struct Wish<'a> {
    need: Option<&'a str>,
    least: Range<i64>,
    end: i64,
    max_price: Credits,
    recallable: bool,
}

pub(crate) struct Chooser<'a> {
    census: &'a Census<'a>,
    /// The nodes that this round has a use for already, in any cluster.
    spoken_for: &'a mut BTreeSet<String>,
    names: BTreeSet<String>,
    price: Option<Credits>,
    steps: Vec<Step>,
}

impl<'a> Chooser<'a> {
    pub(crate) fn new(census: &'a Census<'a>, spoken_for: &'a mut BTreeSet<String>) -> Self {
        Self { census, spoken_for, names: census.holdings.purchases.clone(), price: census.price, steps: Vec::new() }
    }

    pub(crate) fn follow(&mut self, action: &Action) {
        let (census, reason) = (self.census, format!("to {action}"));
        let (nodes, choices): (_, Vec<(String, Deed)>) = match *action {
            Action::Offer { price } => return self.price = Some(price),
            // The move would be called off at once.
            Action::Lend { .. } if census.survey.waiting > 0 => return,
            Action::Lend { nodes } => (nodes, self.leavers(|held| held.seat.is_own && !held.is_pinned())),
            Action::GiveBack { nodes } => {
                let bids = census.holdings.bids.iter();
                let withdrawals = bids.map(|bid| (bid.name.clone(), Deed::Withdraw { bid: bid.id.to_string() }));
                (nodes, withdrawals.chain(self.leavers(|held| !held.seat.is_own)).collect())
            }
            Action::TakeBack { nodes } => (nodes, self.own_unsold(nodes)),
            Action::Recall { nodes, until } => {
                let lent = census.holdings.seats.iter().filter(|seat| matches!(seat.place, Place::Lent));
                (nodes, lent.map(|seat| (seat.node.clone(), Deed::Recall { until })).collect())
            }
            Action::Borrow { nodes, max_price } => {
                let (least, end) = (census.shortest_stay(), census.now + census.settings.strategy.term.get());
                (nodes, self.purchases(nodes, &Wish { need: None, least, end, max_price, recallable: true }))
            }
            Action::BookAhead { ref need, nodes, start, end, max_price, recallable } => (
                nodes,
                self.purchases(nodes, &Wish { need: Some(need), least: start..end, end, max_price, recallable }),
            ),
        };
        for (node, deed) in choices.into_iter().take(nodes as usize) {
            self.steps.push(deed.on(&node, &reason));
            self.spoken_for.insert(node);
        }
    }

    /// The least busy first, then the dearest, then the last by name.
    fn leavers(&self, may_go: impl Fn(&Held) -> bool) -> Vec<(String, Deed)> {
        let mut held: Vec<_> = self.census.staying().filter(may_go).collect();
        held.sort_by_key(|held| {
            let rates = held.tenure.lease.iter().flat_map(|lease| &lease.contracts).flat_map(|it| &it.rates);
            (
                held.is_pinned(),
                held.work(),
                Reverse((rates.map(|rate| rate.price).max(), held.seat.node.len(), &held.seat.node)),
            )
        });
        held.into_iter().map(|held| (held.seat.node.clone(), Deed::Drain)).collect()
    }

    fn own_unsold(&mut self, nodes: u32) -> Vec<(String, Deed)> {
        let Census { settings, now, .. } = *self.census;
        let unsold = self.census.unsold().filter(|(seat, _)| !self.spoken_for.contains(&seat.node));
        let deeds = unsold.take(nodes as usize).map(|(seat, until)| {
            if settings.at_home {
                return (seat.node.clone(), Deed::CloseOffer);
            }
            let name = names::of_purchase(&settings.name, None, &mut self.names);
            (seat.node.clone(), Deed::Buy(Purchase::new(name, now..until.min(now + settings.own_term.get()), now)))
        });
        deeds.collect()
    }

    fn purchases(&mut self, nodes: u32, wish: &Wish) -> Vec<(String, Deed)> {
        let Wish { need, ref least, end, max_price, recallable } = *wish;
        let lots = self.census.lots(least, recallable).into_iter();
        let lots = lots.filter(|lot| lot.price <= max_price && !self.spoken_for.contains(&lot.node));
        let deeds = lots.take(nodes as usize).map(|lot| {
            let name = names::of_purchase(&self.census.settings.name, need, &mut self.names);
            let purchase = Purchase::new(name, least.start..end.min(lot.until), self.census.now);
            (lot.node, Deed::Buy(Purchase { max_price: Some(max_price), recallable, auction: lot.auction, ..purchase }))
        });
        deeds.collect()
    }

    /// With the offers that make all of its spare nodes cost the price, which it gives too.
    pub(crate) fn finish(mut self) -> (Vec<Step>, Option<Credits>) {
        let Some(price) = self.price else { return (self.steps, None) };
        let spare = self.census.unsold().map(|(seat, _)| seat).filter(|seat| seat.price.is_none());
        let offers = spare.map(|seat| Deed::Offer { price }.on(&seat.node, "no lease has it"));
        let stale = self.census.holdings.seats.iter().filter(|seat| seat.price.is_some_and(|old| old != price));
        let stale = stale.filter(|seat| matches!(seat.place, Place::Unsold { .. } | Place::Lent | Place::Returning));
        let changes = stale.map(|seat| Deed::Reprice { price }.on(&seat.node, "the price has changed"));
        self.steps.extend(offers.chain(changes).filter(|step| !self.spoken_for.contains(&step.node)));
        (self.steps, self.price)
    }
}
