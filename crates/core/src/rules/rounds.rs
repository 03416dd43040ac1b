//! A round begins by freezing what its market has on offer, is worked out elsewhere, and is committed whole.

use super::Sale;
use super::placement::instant;
use crate::exchange::clearing::{Cleared, Prize};
use crate::model::{Auction, Bid, Defeat, Fate, Market, MarketRule, RoundReport};
use crate::refusal::{Result, refuse};
use crate::{Actor, Credits, MarketId, NodeId, Span, State, Txn};
use jiff::Timestamp;

impl Market {
    /// The first regular round after an instant.
    pub fn round_after(&self, now: Timestamp) -> Option<Timestamp> {
        let (every, now) = (i64::from(self.every_s?), now.as_second());
        Some(instant(now + every - (now - self.created.as_second()).rem_euclid(every)))
    }
}

impl State {
    pub fn auction(&self, id: MarketId) -> Auction {
        let unused = || Auction { id, rounds: 0, due: None, frozen: None, last: None };
        self.auctions.get(id).map_or_else(unused, |auction| Auction::clone(auction))
    }

    /// The round to clear next, and from when. One that a crash broke off comes first.
    ///
    /// Rounds run one at a time, since two markets can offer the same node.
    pub fn next_round(&self) -> Option<(Timestamp, MarketId)> {
        let due = |auction: &Auction| auction.frozen.map(|_| Timestamp::UNIX_EPOCH).or(auction.due);
        let waiting = self.auctions.iter().filter_map(|it| Some((it.frozen.is_none(), due(it)?, it.id)));
        waiting.min().map(|(_, due, market)| (due, market))
    }

    /// The market whose round keeps others from booking a node for some of that time.
    pub(crate) fn frozen_by(&self, node: NodeId, span: Span) -> Option<MarketId> {
        let (market, frozen) = self.index.auctions.frozen?;
        let span = frozen.shared_with(span)?;
        let mut offers = self.offers_of(node).filter(|offer| offer.market() == Some(market));
        offers.any(|offer| offer.schedule.within(span).next().is_some()).then_some(market)
    }

    /// For a booking that was refused.
    pub(super) fn freeze_during(&self, span: Span) -> Option<String> {
        let frozen = self.index.auctions.frozen.filter(|(_, frozen)| frozen.overlaps(span));
        frozen.map(|_| "an auction that is being cleared holds some nodes, so try again in a few seconds".into())
    }
}

impl Txn<'_> {
    /// Gives the market, and the number of the round that will have all bids placed so far.
    pub fn ask_for_round(&mut self, actor: &Actor, market: &str) -> Result<(MarketId, u64)> {
        actor.require_operator()?;
        let market = self.markets.find(market)?;
        if market.rule != MarketRule::Auction {
            refuse!(Invalid, "only an auction has rounds; a {} market sells at once", market.rule);
        }
        self.log(None, "market.clear", &market.name, "");
        // In the past, so that setting the clock back does not put it off.
        let auction = self.put(Auction { due: Some(Timestamp::UNIX_EPOCH), ..self.auction(market.id) });
        Ok((market.id, auction.rounds + 1))
    }

    /// After a market's bids or its interval have changed. A round that is due stays so.
    pub(super) fn schedule_round(&mut self, market: &Market) {
        let auction = self.auction(market.id);
        let regular = market.round_after(self.now).filter(|_| self.open_bids_in(market.id).next().is_some());
        let due = auction.due.filter(|due| *due <= self.now).or(regular);
        if due != auction.due {
            self.put(Auction { due, ..auction });
        }
    }

    /// Its bids cannot be withdrawn until it ends. It does nothing unless that round is the next, and due.
    pub fn begin_round(&mut self, market: MarketId) {
        let auction = self.auction(market);
        if auction.frozen.is_some() || self.next_round().is_none_or(|(due, next)| next != market || self.now < due) {
            return;
        }
        let mut frozen = Span { start: self.now.as_second(), end: self.now.as_second() };
        frozen.start = self.open_bids_in(market).map(|bid| bid.start.as_second()).min().unwrap_or(frozen.start);
        for bid in self.open_bids_in(market) {
            frozen.end = frozen.end.max(bid.end.as_second() + i64::from(self.turnaround_for(bid.project, None)));
        }
        self.put(Auction { rounds: auction.rounds + 1, due: None, frozen: Some(frozen), ..auction });
    }

    /// Settles every bid of the round. If a winner can no longer have its nodes it is refused, and the round is to be
    /// worked out again, unless this is the `last_try`: then that bid loses.
    pub fn commit_round(&mut self, cleared: &Cleared, last_try: bool) -> Result<()> {
        let auction = self.auction(cleared.market);
        if auction.frozen.is_none() || auction.rounds != cleared.number {
            // It is committed already, and only the answer was lost.
            return Ok(());
        }
        let mut report = self.blank_report(&auction);
        for (id, result) in &cleared.results {
            let bid = self.bids.get(*id).filter(|bid| bid.closed.is_none()).cloned();
            let fate = match (&bid, result) {
                (_, Err(defeat)) => Some(Fate::Lost(defeat.clone())),
                (Some(bid), Ok(prize)) => self.hand_out(bid, prize),
                (None, Ok(_)) => None,
            };
            if fate.is_none() && !last_try {
                refuse!(Conflict, "what was on offer or bid for has changed since the round was worked out");
            }
            let Some(bid) = bid else { continue };
            match &fate {
                Some(Fate::Won { cost, .. }) => (report.won, report.paid) = (report.won + 1, report.paid + *cost),
                _ => report.lost += 1,
            }
            self.close_bid(bid.id, fate.unwrap_or(Fate::Lost(Defeat::Unavailable)));
        }
        self.end_round(auction, report);
        Ok(())
    }

    /// The caller closes the bid, whose hold has covered the lease until then.
    fn hand_out(&mut self, bid: &Bid, prize: &Prize) -> Option<Fate> {
        let sale = Sale {
            project: bid.project,
            name: bid.name.as_str(),
            start: prize.time.starts(),
            end: prize.time.ends(),
            turnaround_s: prize.turnaround_s,
            filter: bid.filter.clone(),
            max_price: bid.price,
            recallable: bid.recallable,
            attest: bid.attest,
            boot: bid.boot.clone(),
            lots: prize.lots.clone(),
        };
        let lease = self.award(&sale).ok()?;
        let cost = prize.lots.iter().map(|lot| lot.amount).sum();
        Some(Fate::Won { lease: lease.id, lease_name: lease.name.clone(), cost })
    }

    /// For a round that could not be worked out. Its bids stay open.
    pub fn abandon_round(&mut self, market: MarketId) {
        let auction = self.auction(market);
        if auction.frozen.is_some() {
            let report = RoundReport { failed: true, ..self.blank_report(&auction) };
            self.end_round(auction, report);
        }
    }

    fn blank_report(&self, auction: &Auction) -> RoundReport {
        RoundReport {
            number: auction.rounds,
            at: self.this_second(),
            won: 0,
            lost: 0,
            paid: Credits::ZERO,
            failed: false,
        }
    }

    fn end_round(&mut self, auction: Auction, report: RoundReport) {
        let market = self.markets[auction.id].clone();
        let outcome = match report {
            RoundReport { failed: true, .. } => "failed, and its bids stay open".into(),
            RoundReport { won, lost, paid, .. } => format!("had {won} winners, who pay {paid}, and {lost} losers"),
        };
        self.log(None, "market.round", &market.name, format!("round {} {outcome}", report.number));
        self.put(Auction { frozen: None, last: Some(report), ..auction });
        self.schedule_round(&market);
    }

    /// For a market that is being deleted.
    pub(super) fn close_auction(&mut self, market: &Market) -> Result<()> {
        if let open @ 1.. = self.open_bids_in(market.id).count() {
            refuse!(Conflict, "{0} has {open} open bids; `rackshare market clear {0}` settles them", market.name);
        }
        if self.auctions.get(market.id).is_some() {
            self.remove::<Auction>(market.id);
        }
        Ok(())
    }
}
