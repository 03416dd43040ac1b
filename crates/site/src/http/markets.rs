//! Markets, what they have and what it has cost, and the price of the site's pool.

use super::Routes;
use super::calendar::{DAY, Period, ordered};
use super::call::{Answer, Call, Caller, json};
use super::paging::Paging;
use crate::prices::PriceHistory;
use crate::{Failure, views};
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use jiff::Timestamp;
use rackshare_api::request::{MarketUpdate, NewMarket, PoolPrice};
use rackshare_api::view::{Depth, Market, Page, PriceLevel, PricePoint};
use rackshare_core::Span;
use serde::Deserialize;
use std::collections::BTreeSet;
use utoipa::IntoParams;
use utoipa_axum::routes;

const MOST_STEPS: i64 = 10_000;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_markets, create_market))
        .routes(routes!(show_market, update_market, delete_market))
        .routes(routes!(show_depth))
        .routes(routes!(show_prices))
        .routes(routes!(show_pool_price, set_pool_price))
}

/// The markets that the caller's projects are members of.
#[utoipa::path(get, path = "/v1/markets", params(Paging), responses((status = OK, body = Page<Market>)))]
async fn list_markets(Caller { state, actor, .. }: Caller, Query(paging): Query<Paging>) -> Answer {
    paging.by_name(
        &state.markets,
        |market| state.sees_market(&actor, market),
        |market| views::market(&state, &actor, market),
    )
}

/// Opens a market. For operators.
#[utoipa::path(post, path = "/v1/markets", request_body = NewMarket, responses((status = CREATED, body = Market)))]
async fn create_market(call: Call<NewMarket>) -> Answer {
    call.write(StatusCode::CREATED, |txn, actor, body| {
        txn.create_market(actor, &body).map(|market| views::market(txn, actor, &market))
    })
    .await
}

/// One market.
#[utoipa::path(get, path = "/v1/markets/{market}", responses((status = OK, body = Market)))]
async fn show_market(Caller { state, actor, .. }: Caller, Path(market): Path<String>) -> Answer {
    json(&views::market(&state, &actor, &*state.find_market(&actor, &market)?))
}

/// Changes a market's members or settings. For operators.
#[utoipa::path(patch, path = "/v1/markets/{market}", request_body = MarketUpdate, responses((status = OK, body = Market)))]
async fn update_market(Path(market): Path<String>, call: Call<MarketUpdate>) -> Answer {
    call.write(StatusCode::OK, move |txn, actor, body| {
        txn.update_market(actor, &market, &body).map(|market| views::market(txn, actor, &market))
    })
    .await
}

/// Deletes a market that has no offers. For operators.
#[utoipa::path(delete, path = "/v1/markets/{market}", responses((status = NO_CONTENT)))]
async fn delete_market(Path(market): Path<String>, call: Call) -> Answer {
    call.write(StatusCode::NO_CONTENT, move |txn, actor, ()| txn.delete_market(actor, &market)).await
}

/// How many nodes are free at each price for all of a time, which by default is the coming hour.
#[utoipa::path(get, path = "/v1/markets/{market}/depth", params(Period), responses((status = OK, body = Depth)))]
async fn show_depth(
    Caller { site, state, actor, .. }: Caller,
    Path(market): Path<String>,
    Query(period): Query<Period>,
) -> Answer {
    let (market, from) = (state.find_market(&actor, &market)?, period.from.unwrap_or(site.engine.now()));
    let time = ordered(from, period.to.unwrap_or(from.checked_add(DAY / 24).unwrap_or(Timestamp::MAX)))?;
    let time = Span::between(time.start, time.end);
    let levels = state.depth(&actor, &market, time)?.into_iter();
    let supply = levels.map(|((price, recallable), nodes)| PriceLevel { price, recallable, nodes }).collect();
    json(&Depth { market: market.name.to_string(), from: time.starts(), to: time.ends(), supply })
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Step {
    /// At least an hour. The default is a day. Steps are counted in UTC.
    step_s: Option<u32>,
}

/// What its time was sold for, from a week ago to a week ahead by default. Steps without a sale are left out.
#[utoipa::path(get, path = "/v1/markets/{market}/prices", params(Period, Step), responses((status = OK, body = Vec<PricePoint>)))]
async fn show_prices(
    caller: Caller,
    Path(market): Path<String>,
    Query(period): Query<Period>,
    Query(step): Query<Step>,
) -> Answer {
    let Caller { site, state, actor, .. } = &caller;
    let (market, now) = (state.find_market(actor, &market)?, site.engine.now());
    let time = ordered(period.from.unwrap_or(now - DAY * 7), period.to.unwrap_or(now + DAY * 7))?;
    let (time, step_s) = (Span::between(time.start, time.end), step.step_s.map_or(DAY.as_secs(), i64::from));
    if step_s < 3600 || time.length() / step_s > MOST_STEPS {
        return Err(Failure::invalid(format!("a step is at least an hour, and a history has at most {MOST_STEPS}")));
    }
    let mut history = PriceHistory::new(time, step_s);
    let live = state.offers_in(market.id).flat_map(|offer| state.contracts_under(offer.id));
    for lease in live.map(|contract| contract.lease).collect::<BTreeSet<_>>() {
        let contracts = views::nodes_by_contract(state, &state.leases[lease]).into_iter();
        let contracts = contracts.map(|(id, nodes)| (&state.contracts[id], nodes.len()));
        contracts.filter(|(it, _)| it.market == Some(market.id)).for_each(|(it, nodes)| history.add(it, nodes));
    }
    // One that was settled since the snapshot is counted already.
    let past = |contract: rackshare_core::model::Contract| {
        if state.contracts.get(contract.id).is_none() {
            history.add(&contract, contract.names.count);
        }
    };
    site.store.visit_past_contracts(market.id, time.starts(), past).await?;
    json(&history.points())
}

/// What a node of the site's pool costs for an hour.
#[utoipa::path(get, path = "/v1/pool", responses((status = OK, body = PoolPrice)))]
async fn show_pool_price(caller: Caller) -> Answer {
    json(&PoolPrice { price: caller.state.pool_price() })
}

/// Gives the site's pool a price, for what is booked from now on. For operators.
#[utoipa::path(put, path = "/v1/pool", request_body = PoolPrice, responses((status = OK, body = PoolPrice)))]
async fn set_pool_price(call: Call<PoolPrice>) -> Answer {
    call.write(StatusCode::OK, |txn, actor, body| txn.set_pool_price(actor, &body).map(|()| body)).await
}
