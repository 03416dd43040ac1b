//! Sealed bids, and the rounds that clear them.

use super::Routes;
use super::call::{Answer, Call, Caller, json};
use super::paging::Paging;
use crate::{Failure, views};
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use rackshare_api::request::NewBid;
use rackshare_api::view::{Bid, Page, Round};
use rackshare_core::State;
use std::sync::Arc;
use utoipa_axum::routes;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_bids, create_bid))
        .routes(routes!(show_bid, withdraw_bid))
        .routes(routes!(clear_market))
}

/// The caller's open bids, and those that were closed in the last seven days.
#[utoipa::path(get, path = "/v1/bids", params(Paging), responses((status = OK, body = Page<Bid>)))]
async fn list_bids(Caller { site, state, actor, .. }: Caller, Query(paging): Query<Paging>) -> Answer {
    let now = site.engine.now();
    paging.by_name(&state.bids, |bid| actor.sees(bid), |bid| views::bid(&state, &actor, bid, now))
}

/// Places a bid in an auction, and holds its whole value. No other project can see it.
#[utoipa::path(post, path = "/v1/bids", request_body = NewBid, responses((status = CREATED, body = Bid)))]
async fn create_bid(call: Call<NewBid>) -> Answer {
    call.write(StatusCode::CREATED, |txn, actor, body| {
        let bid = txn.create_bid(actor, &body)?;
        Ok(views::bid(txn, actor, &bid, bid.created))
    })
    .await
}

/// A bid, with what it won or why it lost.
#[utoipa::path(get, path = "/v1/bids/{bid}", responses((status = OK, body = Bid)))]
async fn show_bid(Path(bid): Path<String>, caller: Caller) -> Answer {
    let (site, bid) = (&caller.site.clone(), &bid);
    let view = |state: Arc<State>, actor| async move {
        Ok(views::bid(&state, &actor, &*state.find_bid(&actor, bid)?, site.engine.now()))
    };
    caller.follow(view).await
}

/// Withdraws an open bid, unless its round is being cleared.
#[utoipa::path(delete, path = "/v1/bids/{bid}", responses((status = OK, body = Bid)))]
async fn withdraw_bid(Path(bid): Path<String>, call: Call) -> Answer {
    let now = call.caller.site.engine.now();
    call.write(StatusCode::OK, move |txn, actor, ()| {
        let bid = txn.withdraw_bid(actor, &bid)?;
        Ok(views::bid(txn, actor, &bid, now))
    })
    .await
}

/// Runs a round of an auction now, and answers when it is committed. It goes on if the caller leaves. For operators.
#[utoipa::path(post, path = "/v1/markets/{market}/clear", responses((status = OK, body = Round)))]
async fn clear_market(Path(market): Path<String>, call: Call) -> Answer {
    let mut snapshots = call.caller.site.engine.watch();
    let (market, number) = call.decide(move |txn, actor, ()| txn.ask_for_round(actor, &market)).await?;
    let report = |state: &State| state.auction(market).last.filter(|report| report.number >= number);
    let is_over = |state: &Arc<State>| report(state).is_some() || state.markets.get(market).is_none();
    let state = snapshots.wait_for(is_over).await.map_err(|_| Failure::Stopping)?.clone();
    match report(&state) {
        None => Err(Failure::conflict("the market was deleted meanwhile")),
        Some(report) if report.failed => Err(Failure::Bug),
        Some(report) => json(&Round {
            market: state.markets[market].name.to_string(),
            number: report.number,
            at: report.at,
            won: report.won,
            lost: report.lost,
            paid: report.paid,
        }),
    }
}
