//! Working out a round from a snapshot. It can take seconds, so it is no command, and runs off the writer.

use crate::model::{Bid, Defeat, LeaseBoot, Offer};
use crate::{BidId, Credits, Filter, Lot, MarketId, NodeId, Span, State};
use jiff::Timestamp;
use rackshare_clearing::{self as clearing, Effort, Loss, Round, Stretch, Verdict};
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Clone, Debug)]
pub(crate) struct Prize {
    pub time: Span,
    pub turnaround_s: u32,
    pub lots: Vec<Lot>,
}

/// What [`crate::Txn::commit_round`] takes.
#[derive(Clone, Debug)]
pub struct Cleared {
    pub(crate) market: MarketId,
    pub(crate) number: u64,
    pub(crate) results: Vec<(BidId, Result<Prize, Defeat>)>,
}

/// What a market has to sell, numbered.
#[derive(Default)]
struct Shelf {
    nodes: Vec<NodeId>,
    offers: Vec<Arc<Offer>>,
    stretches: Vec<Vec<Stretch>>,
}

impl Shelf {
    fn of(state: &State, market: MarketId, within: Span) -> Self {
        let (mut shelf, mut by_node) = (Self::default(), BTreeMap::<_, Vec<_>>::new());
        let stock = state.stock(market, within.starts()..within.ends());
        for (offer, stock) in (0..).zip(stock.chunk_by(|a, b| a.offer.id == b.offer.id)) {
            shelf.offers.push(stock[0].offer.clone());
            let least_price = stock[0].offer.price.0;
            for stock in stock {
                let times = stock.free.iter().zip(&stock.clear_until);
                let free = times.map(|(time, &clear_until)| Stretch {
                    start: time.start,
                    end: time.end,
                    clear_until,
                    least_price,
                    offer,
                });
                by_node.entry(stock.node).or_default().extend(free);
            }
        }
        by_node.values_mut().for_each(|stretches| stretches.sort_by_key(|stretch| stretch.start));
        (shelf.nodes, shelf.stretches) = by_node.into_iter().unzip();
        shelf
    }

    fn result(&self, verdict: Verdict, demand: &clearing::Bid) -> Result<Prize, Defeat> {
        match verdict {
            Verdict::Won(award) => {
                let lot = |share: &clearing::Share| Lot {
                    node: self.nodes[share.node as usize],
                    offer: self.offers[share.offer as usize].id,
                    amount: Credits(share.amount),
                };
                let time = Span { start: award.start, end: award.start + demand.duration };
                let turnaround_s = demand.turnaround.try_into().expect("it was made from one");
                Ok(Prize { time, turnaround_s, lots: award.shares.iter().map(lot).collect() })
            }
            Verdict::Lost(Loss::TooFewNodes { offered }) => Err(Defeat::TooFewNodes { offered }),
            Verdict::Lost(Loss::Outbid { winning_price }) => {
                Err(Defeat::Outbid { winning_price: Credits(winning_price) })
            }
            Verdict::Lost(Loss::BelowLeastPrice { .. }) => Err(Defeat::BelowLeastPrice { winning_price: None }),
        }
    }
}

/// Each distinct set, with its number.
#[derive(Default)]
struct Sets(BTreeMap<Vec<u32>, usize>);

impl Sets {
    fn of<T>(&mut self, all: &[T], is_in: impl Fn(&T) -> bool) -> usize {
        let (members, next) = ((0..).zip(all).filter(|(_, one)| is_in(one)).map(|(number, _)| number), self.0.len());
        *self.0.entry(members.collect()).or_insert(next)
    }

    fn in_order(self) -> Vec<Vec<u32>> {
        let by_number: BTreeMap<_, _> = self.0.into_iter().map(|(set, number)| (number, set)).collect();
        by_number.into_values().collect()
    }
}

impl State {
    /// None unless a round of the market has begun.
    pub fn clear_round(&self, market: MarketId, now: Timestamp, threads: usize) -> Option<Cleared> {
        let (auction, now) = (self.auction(market), now.max(self.clock));
        let (frozen, members) = (auction.frozen?, &self.markets[market]);
        let (bids, expired): (Vec<_>, Vec<_>) =
            self.open_bids_in(market).filter(|bid| self.is_being_cleared(bid)).partition(|bid| now < bid.deadline());
        let mut shelf = Shelf::of(self, market, frozen);

        let (mut sets, mut by_filter, mut by_terms) = (Sets::default(), BTreeMap::new(), BTreeMap::new());
        let demand = |bid: &&Arc<Bid>| {
            let (window, duration) = bid.left_at(now.as_second());
            let boots = bid.boot.as_ref().and_then(LeaseBoot::boots);
            let nodes = *by_filter.entry((bid.filter.clone(), boots, bid.attest)).or_insert_with(|| {
                // A property that it names may have left the inventory since.
                let filter = Filter::new(bid.filter.as_deref(), self);
                let matches = |node: &NodeId| {
                    let node = &self.nodes[*node];
                    filter.as_ref().is_ok_and(|it| it.matches(node, self))
                        && boots.is_none_or(|boots| self.can_boot(node, boots))
                        && (!bid.attest || self.is_attestable(node))
                };
                sets.of(&shelf.nodes, matches)
            });
            let offers = *by_terms.entry((bid.project, bid.recallable, duration)).or_insert_with(|| {
                let is_member = members.admits(bid.project);
                sets.of(&shelf.offers, |offer| is_member && offer.sells_to(bid.project, bid.recallable, duration))
            });
            let (Span { start, end }, turnaround) =
                (window, self.turnaround_for(bid.project, bid.filter.as_deref()).into());
            clearing::Bid { count: bid.count, nodes, offers, start, end, duration, turnaround }
        };
        let demands = bids.iter().map(demand).collect();
        let round = Round { nodes: std::mem::take(&mut shelf.stretches), sets: sets.in_order(), bids: demands };
        let prices: Vec<_> = bids.iter().map(|bid| bid.price.0).collect();

        let verdicts = round.clear(&prices, Effort { threads, ..Effort::default() }).into_iter().zip(&round.bids);
        let results = verdicts.map(|(verdict, demand)| shelf.result(verdict, demand));
        let expired = expired.iter().map(|bid| (bid.id, Err(Defeat::Expired)));
        let results = bids.iter().map(|bid| bid.id).zip(results).chain(expired).collect();
        Some(Cleared { market, number: auction.rounds, results })
    }
}
