//! What is derived from the exchange's records.

use crate::index::{Due, Indexes, mark};
use crate::{ContractId, Credits, LeaseId, MarketId, NodeId, OfferId, ProjectId, Row, TitleId};
use imbl::{OrdMap, OrdSet};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ExchangeIndex {
    /// Of open offers only.
    pub(crate) listed: OrdSet<(NodeId, OfferId)>,
    pub(crate) market_offers: OrdSet<(MarketId, OfferId)>,
    pub(crate) project_offers: OrdSet<(ProjectId, OfferId)>,
    pub(crate) lease_contracts: OrdSet<(LeaseId, ContractId)>,
    pub(crate) offer_contracts: OrdSet<(OfferId, ContractId)>,
    pub(crate) meters: OrdSet<(ContractId, NodeId)>,
    pub(crate) node_titles: OrdSet<(NodeId, TitleId)>,
    pub(crate) contract_titles: OrdSet<(ContractId, TitleId)>,
    /// Millionths of a credit. Wide, so that taking out again what was too much to grant is exact.
    pub(crate) holds: OrdMap<ProjectId, i128>,
}

impl Indexes {
    pub(crate) fn note_hold(&mut self, project: ProjectId, amount: Credits, present: bool) {
        let change = if present { i128::from(amount.0) } else { -i128::from(amount.0) };
        let after = self.exchange.holds.remove(&project).unwrap_or(0) + change;
        self.exchange.holds.extend((after != 0).then_some((project, after)));
    }

    pub(crate) fn note_exchange(&mut self, row: &Row, present: bool) {
        let index = &mut self.exchange;
        match row {
            Row::Account(account) => {
                let next = account.allowance.and_then(|allowance| allowance.next());
                mark(&mut self.due, next.map(|at| (at, Due::Allowance(account.id))), present);
            }
            Row::Offer(offer) => {
                mark(&mut index.market_offers, offer.market().map(|market| (market, offer.id)), present);
                mark(&mut index.project_offers, [(offer.project, offer.id)], present);
                if offer.open {
                    mark(&mut index.listed, offer.nodes.iter().map(|node| (*node, offer.id)), present);
                    mark(&mut self.due, [(offer.schedule.end, Due::OfferEnd(offer.id))], present);
                }
            }
            Row::Contract(contract) => {
                mark(&mut index.lease_contracts, [(contract.lease, contract.id)], present);
                mark(&mut index.offer_contracts, [(contract.offer, contract.id)], present);
                mark(&mut self.due, contract.next_payment.map(|at| (at, Due::Payment(contract.id))), present);
                self.note_hold(contract.buyer, contract.held, present);
            }
            Row::Meter(meter) => mark(&mut index.meters, [(meter.contract, meter.id)], present),
            Row::Bid(bid) => self.note_bid(bid, present),
            Row::Auction(auction) => self.note_auction(auction, present),
            Row::Title(title) => {
                mark(&mut index.node_titles, [(title.node, title.id)], present);
                mark(&mut index.contract_titles, [(title.contract, title.id)], present);
            }
            _ => {}
        }
    }
}
