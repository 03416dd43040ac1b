//! Placing and withdrawing bids.
//!
//! A bid is admitted as if it had won: its whole value is held, and it counts against quotas and the market's share cap
//! for all of its window. So a round need not know of balances or limits, and any outcome of it can be committed.

use super::booking::FILTER_BYTES;
use super::placement::instant;
use crate::calendar::{Part, peak};
use crate::model::{Bid, Defeat, Fate, Lease, Market, MarketRule, Offer, Pool, Project, Role};
use crate::refusal::{Result, refuse};
use crate::request::{NewBid, NewLease, NodeGroup};
use crate::table::under;
use crate::{Actor, BidId, DiskId, Filter, MarketId, Name, ProjectId, Span, State, Txn};
use std::sync::Arc;

/// A round's time grows with the square of its bids.
const MOST_IN_A_MARKET: u32 = 20_000;
/// So that one project cannot shut the others out with bids that cost nothing.
const MOST_OF_A_PROJECT: u32 = MOST_IN_A_MARKET / 2;

impl State {
    pub fn find_bid(&self, actor: &Actor, reference: &str) -> Result<Arc<Bid>> {
        self.resolve(actor, "bid", reference, |_| true)
    }

    /// In the order that they were placed.
    pub fn open_bids_in(&self, market: MarketId) -> impl Iterator<Item = &Arc<Bid>> {
        under(&self.index.auctions.market_bids, market).map(|id| &self.bids[id])
    }

    pub(super) fn open_bids_of(&self, project: ProjectId) -> impl Iterator<Item = &Arc<Bid>> {
        under(&self.index.auctions.project_bids, project).map(|id| &self.bids[id])
    }

    /// Whether a round has it now.
    pub fn is_being_cleared(&self, bid: &Bid) -> bool {
        let auction = self.auctions.get(bid.market);
        bid.closed.is_none() && auction.is_some_and(|auction| auction.frozen.is_some() && bid.round <= auction.rounds)
    }

    /// The owner of a shared image keeps the last word on it, as with leases.
    pub(super) fn require_no_bid_boots(&self, disk: DiskId) -> Result<()> {
        let image = &self.disks[disk];
        let boots_it = |bid: &Arc<Bid>| {
            bid.closed.is_none()
                && bid.boot.as_ref().is_some_and(|boot| boot.image == Some(disk))
                && (image.public || bid.project == image.project)
        };
        if self.bids.iter().any(boots_it) {
            refuse!(Conflict, "an open bid is going to boot {} if it wins; wait until it is decided", image.name);
        }
        Ok(())
    }

    /// A project's own offers are never sold to it. This tells one that can have meant nothing else.
    fn require_another_seller(&self, bid: &Bid, market: &Market, filter: &Filter) -> Result<()> {
        let could_serve = |offer: &&Arc<Offer>| {
            offer.open
                && offer.schedule.within(bid.window()).next().is_some()
                && offer.nodes.iter().any(|node| filter.matches(&self.nodes[*node], self))
        };
        let own = self.offers_by(bid.project).filter(|offer| offer.market() == Some(market.id)).find(could_serve);
        let others = || self.offers_in(market.id).filter(|it| it.project != bid.project && it.admits(bid.project));
        if let Some(own) = own.filter(|_| !others().any(|offer| could_serve(&offer))) {
            refuse!(
                Policy,
                "a project cannot bid on its own offer, and no other than {} matches; lease its nodes instead",
                own.name
            );
        }
        Ok(())
    }

    fn require_share(&self, bid: &Bid, market: &Market) -> Result<()> {
        let window = bid.window();
        let cap = if bid.is_fixed() { self.share_cap(market, window) } else { self.least_share_cap(market, window) };
        let Some(cap) = cap else { return Ok(()) };
        let won = self.most_bought(bid.project, window, |contract| contract.market == Some(market.id));
        let others = self.open_bids_of(bid.project).filter(|other| other.market == market.id);
        let left = cap.saturating_sub(won + peak(others.map(|it| (it.window(), it.count as usize)), window));
        if left < bid.count as usize {
            refuse!(
                Policy,
                "{} may bid for {left} more nodes at that time, which is its share of {} less what it has won or \
                 bids for; ask for less",
                self.project_name(bid.project),
                market.name
            );
        }
        Ok(())
    }

    fn require_room_for_a_bid(&self, project: &Project, market: &Market) -> Result<()> {
        let open = |key| self.index.auctions.open.get(&key).copied().unwrap_or(0);
        if open(project.id.0) >= MOST_OF_A_PROJECT {
            refuse!(Policy, "a project has at most {MOST_OF_A_PROJECT} open bids; withdraw one, or wait for a round");
        }
        if open(market.id.0) >= MOST_IN_A_MARKET {
            refuse!(
                Conflict,
                "{} has {MOST_IN_A_MARKET} open bids, and takes no more until its next round",
                market.name
            );
        }
        Ok(())
    }
}

impl Txn<'_> {
    pub fn create_bid(&mut self, actor: &Actor, request: &NewBid) -> Result<Arc<Bid>> {
        let project = self.home(actor, request.project.as_deref(), Role::Member)?;
        let actor = &actor.scoped_to(project.id);
        let market = self.find_market(actor, &request.market)?;
        if market.rule != MarketRule::Auction {
            refuse!(Invalid, "{} is no auction; `rackshare lease create --max-price` buys in it", market.name);
        }
        if request.count == 0 {
            refuse!(Invalid, "a bid is for at least 1 node");
        }
        if request.filter.as_ref().is_some_and(|filter| filter.len() > FILTER_BYTES) {
            refuse!(Invalid, "a bid's filter is at most {FILTER_BYTES} bytes");
        }
        let filter = Filter::new(request.filter.as_deref(), self)?;
        let (window, duration_s) = self.bid_time(request)?;
        let as_lease = NewLease {
            nodes: vec![NodeGroup::default()],
            image: request.image.clone(),
            ssh_keys: request.ssh_keys.clone(),
            user_data: request.user_data.clone(),
            ..NewLease::default()
        };
        let bid = Bid {
            name: self.unused_name::<Bid>(project.id, "open bid", &request.name, |bid| bid.closed.is_none())?,
            id: self.fresh(),
            project: project.id,
            market: market.id,
            round: self.auction(market.id).rounds + 1,
            count: request.count,
            filter: request.filter.clone(),
            start: window.starts(),
            end: window.ends(),
            duration_s,
            price: request.price.checked_price()?,
            recallable: request.recallable,
            attest: request.attest,
            boot: self.lease_boot(actor, project.id, &as_lease)?,
            created: self.this_second(),
            closed: None,
        };
        if bid.attest {
            self.require_attestable_nodes()?;
        }
        self.require_room_for_a_bid(&project, &market)?;
        self.require_another_seller(&bid, &market, &filter)?;
        self.require_share(&bid, &market)?;
        self.require_within_policy(&bid, &project)?;
        self.require_available(project.id, bid.value())?;

        self.forget_bid_named(project.id, &bid.name);
        let detail =
            format!("{} nodes in {} at {}, from {} to {}", bid.count, market.name, bid.price, bid.start, bid.end);
        self.log(Some(project.id), "bid.create", &bid.name, detail);
        let bid = self.put(bid);
        self.schedule_round(&market);
        Ok(bid)
    }

    fn bid_time(&self, request: &NewBid) -> Result<(Span, u32)> {
        let start = self.start_time(request.start)?;
        let end = match (request.end, request.duration_s) {
            (_, Some(0)) => refuse!(Invalid, "a bid's duration is at least a second"),
            (Some(end), _) => end,
            (None, Some(seconds)) => instant(start.as_second() + i64::from(seconds)),
            (None, None) => refuse!(Invalid, "give an end, a duration, or both for a duration anywhere before the end"),
        };
        let window = Span::between(start, self.end_time(start, end)?);
        let length = u32::try_from(window.length()).unwrap_or(u32::MAX);
        match request.duration_s {
            Some(seconds) if seconds > length => {
                refuse!(Invalid, "the duration is longer than the time from {start} to {}", window.ends())
            }
            asked => Ok((window, asked.unwrap_or(length))),
        }
    }

    /// Judges the latest lease that it could win, and the nodes that it could have at any time of its window.
    fn require_within_policy(&mut self, bid: &Bid, project: &Project) -> Result<()> {
        let (last, count) = (bid.last_chance(), bid.count as usize);
        let lease = self.blank_lease(project, bid.name.clone(), last.starts(), last.ends());
        self.check_terms(&lease, None)?;
        self.apply_quotas(&lease, &mut [Part { least: count, most: count, ..Part::empty(Pool::Nodes) }])?;
        self.require_node_quota(&Lease { start: bid.start, ..lease }, count)?;
        let image = bid.boot.as_ref().and_then(|boot| self.disks.get(boot.image?));
        image.map_or(Ok(()), |image| self.require_storage(project.id, image.size.saturating_mul(bid.count.into())))
    }

    /// A new bid takes the name of one that is closed.
    fn forget_bid_named(&mut self, project: ProjectId, name: &Name) {
        let old = self.bids.named(name).find(|bid| bid.project == project).map(|bid| bid.id);
        old.into_iter().for_each(|old| self.remove::<Bid>(old));
    }

    pub fn withdraw_bid(&mut self, actor: &Actor, reference: &str) -> Result<Arc<Bid>> {
        let bid = self.find_bid(actor, reference)?;
        actor.require(bid.project, Role::Member)?;
        match &bid.closed {
            Some((_, Fate::Withdrawn)) => Ok(bid),
            Some((_, Fate::Lost(_))) => refuse!(Conflict, "{} has lost already, and holds nothing", bid.name),
            Some((_, Fate::Won { lease_name, .. })) => {
                refuse!(Conflict, "{} has won already; `rackshare lease end {lease_name}` gives its nodes up", bid.name)
            }
            None if self.is_being_cleared(&bid) => {
                refuse!(Conflict, "{} is in a round that is being cleared; if it wins, end its lease", bid.name)
            }
            None => Ok(self.close_bid(bid.id, Fate::Withdrawn)),
        }
    }

    /// Releases what it held.
    pub(super) fn close_bid(&mut self, id: BidId, fate: Fate) -> Arc<Bid> {
        let (action, detail) = match &fate {
            Fate::Won { lease_name, cost, .. } => ("bid.won", format!("the lease {lease_name}, for {cost}")),
            Fate::Lost(defeat) => ("bid.lost", defeat.to_string()),
            Fate::Withdrawn => ("bid.withdraw", String::new()),
        };
        let now = self.this_second();
        let bid = self.edit(id, |bid: &mut Bid| bid.closed = Some((now, fate)));
        self.log(Some(bid.project), action, &bid.name, detail);
        bid
    }

    pub(crate) fn bid_due(&mut self, id: BidId) {
        match self.bids[id].closed {
            None => drop(self.close_bid(id, Fate::Lost(Defeat::Expired))),
            Some(_) => self.remove::<Bid>(id),
        }
    }

    /// For a project that is being deleted.
    pub(super) fn forget_bids_of(&mut self, project: ProjectId) {
        let bids: Vec<_> = self.bids.iter().filter(|bid| bid.project == project).map(|bid| bid.id).collect();
        bids.into_iter().for_each(|bid| self.remove::<Bid>(bid));
    }
}
