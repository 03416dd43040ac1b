use super::disk_name;
use jiff::Timestamp;
use rackshare_api::view;
use rackshare_core::model::{Bid, Fate};
use rackshare_core::{Actor, State};

pub(crate) fn bid(state: &State, actor: &Actor, bid: &Bid, now: Timestamp) -> view::Bid {
    let market = state.markets.get(bid.market);
    let (won, lost) = match &bid.closed {
        Some((_, Fate::Won { lease, lease_name, cost })) => (Some((lease, lease_name, cost)), None),
        Some((_, Fate::Lost(defeat))) => (None, Some(defeat)),
        _ => (None, None),
    };
    view::Bid {
        id: bid.id.0,
        name: bid.name.to_string(),
        project: state.project_name(bid.project).into(),
        market: market.map(|market| market.name.to_string()),
        state: bid.state(),
        count: bid.count,
        filter: bid.filter.clone(),
        start: bid.start,
        end: bid.end,
        duration_s: bid.duration_s,
        price: bid.price,
        recallable: bid.recallable,
        attest: bid.attest,
        image: bid.boot.as_ref().and_then(|boot| disk_name(state, actor, boot.image?)),
        held: bid.held(),
        next_round: market.filter(|_| bid.closed.is_none()).and_then(|market| market.round_after(now)),
        clearing: state.is_being_cleared(bid),
        // A lease can be renamed.
        lease: won.map(|(id, name, _)| state.leases.get(*id).map_or(name, |lease| &lease.name).to_string()),
        lease_id: won.map(|(id, ..)| id.0),
        cost: won.map(|(.., cost)| *cost),
        reason: lost.map(ToString::to_string),
        winning_price: lost.and_then(|defeat| defeat.winning_price()),
        created: bid.created,
    }
}
