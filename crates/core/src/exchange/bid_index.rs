//! What is derived from bids and rounds.

use crate::index::{Due, Indexes, count, mark};
use crate::model::{Auction, Bid};
use crate::{BidId, MarketId, ProjectId, Span};
use imbl::{OrdMap, OrdSet};
use uuid::Uuid;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct AuctionIndex {
    /// Of open bids only.
    pub(crate) market_bids: OrdSet<(MarketId, BidId)>,
    pub(crate) project_bids: OrdSet<(ProjectId, BidId)>,
    /// How many each market and each project has.
    pub(crate) open: OrdMap<Uuid, u32>,
    /// The one round that is being cleared.
    pub(crate) frozen: Option<(MarketId, Span)>,
}

impl Indexes {
    pub(super) fn note_bid(&mut self, bid: &Bid, present: bool) {
        mark(&mut self.due, [(bid.deadline(), Due::Bid(bid.id))], present);
        if bid.closed.is_none() {
            mark(&mut self.auctions.market_bids, [(bid.market, bid.id)], present);
            mark(&mut self.auctions.project_bids, [(bid.project, bid.id)], present);
            count(&mut self.auctions.open, [bid.market.0, bid.project.0], present);
            self.note_hold(bid.project, bid.value(), present);
        }
    }

    pub(super) fn note_auction(&mut self, auction: &Auction, present: bool) {
        if let Some(span) = auction.frozen {
            self.auctions.frozen = present.then_some((auction.id, span));
        }
    }
}
