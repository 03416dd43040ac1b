//! Offers and emergency rights, and the contracts that come of them.

use super::Routes;
use super::call::{Answer, Call, Caller, json};
use super::paging::Paging;
use crate::views;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use rackshare_api::request::{NewOffer, OfferUpdate, Recall, Withdrawal};
use rackshare_api::view::{Contract, Offer, Page};
use rackshare_core::{Actor, ContractId, Ground, Refusal, Txn, model};
use serde::Deserialize;
use std::collections::BTreeMap;
use std::sync::Arc;
use utoipa::IntoParams;
use utoipa_axum::routes;
use uuid::Uuid;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_offers, create_offer))
        .routes(routes!(show_offer, update_offer, delete_offer))
        .routes(routes!(recall_offer))
        .routes(routes!(withdraw_nodes))
        .routes(routes!(list_contracts))
        .routes(routes!(show_contract))
}

fn view(txn: &Txn, actor: &Actor, offer: &model::Offer) -> Offer {
    views::offer(txn, actor, offer, txn.now())
}

/// The caller's offers and emergency rights, and others' that are open to it.
#[utoipa::path(get, path = "/v1/offers", params(Paging), responses((status = OK, body = Page<Offer>)))]
async fn list_offers(Caller { site, state, actor, .. }: Caller, Query(paging): Query<Paging>) -> Answer {
    let now = site.engine.now();
    paging.by_name(
        &state.offers,
        |offer| state.sees_offer(&actor, offer),
        |offer| views::offer(&state, &actor, offer, now),
    )
}

/// Offers a project's nodes in a market, sublets borrowed ones, or grants an emergency right. For its admins.
#[utoipa::path(post, path = "/v1/offers", request_body = NewOffer, responses((status = CREATED, body = Offer)))]
async fn create_offer(call: Call<NewOffer>) -> Answer {
    call.write(StatusCode::CREATED, |txn, actor, body| {
        txn.create_offer(actor, &body).map(|offer| view(txn, actor, &offer))
    })
    .await
}

/// One offer.
#[utoipa::path(get, path = "/v1/offers/{offer}", responses((status = OK, body = Offer)))]
async fn show_offer(Caller { site, state, actor, .. }: Caller, Path(offer): Path<String>) -> Answer {
    json(&views::offer(&state, &actor, &*state.find_offer(&actor, &offer)?, site.engine.now()))
}

/// Changes an offer for what is sold from now on. For its project's admins.
#[utoipa::path(patch, path = "/v1/offers/{offer}", request_body = OfferUpdate, responses((status = OK, body = Offer)))]
async fn update_offer(Path(offer): Path<String>, call: Call<OfferUpdate>) -> Answer {
    call.write(StatusCode::OK, move |txn, actor, body| {
        txn.update_offer(actor, &offer, &body).map(|offer| view(txn, actor, &offer))
    })
    .await
}

/// Closes an offer. What it has sold stands. For its project's admins.
#[utoipa::path(delete, path = "/v1/offers/{offer}", responses((status = OK, body = Offer)))]
async fn delete_offer(Path(offer): Path<String>, call: Call) -> Answer {
    call.write(StatusCode::OK, move |txn, actor, ()| {
        txn.delete_offer(actor, &offer).map(|offer| view(txn, actor, &offer))
    })
    .await
}

/// Takes nodes back with the offer's notice. `withheld` says from when each can be booked. For its project's admins.
#[utoipa::path(post, path = "/v1/offers/{offer}/recall", request_body = Recall, responses((status = OK, body = Offer)))]
async fn recall_offer(Path(offer): Path<String>, call: Call<Recall>) -> Answer {
    call.write(StatusCode::OK, move |txn, actor, body| {
        txn.recall(actor, &offer, &body).map(|offer| view(txn, actor, &offer))
    })
    .await
}

/// Takes nodes out of all of a project's offers, and answers with those. What was sold stands. For its admins.
#[utoipa::path(post, path = "/v1/withdrawals", request_body = Withdrawal, responses((status = OK, body = Vec<Offer>)))]
async fn withdraw_nodes(call: Call<Withdrawal>) -> Answer {
    call.write(StatusCode::OK, |txn, actor, body| {
        let offers = txn.withdraw_nodes(actor, &body)?;
        Ok(offers.iter().map(|offer| view(txn, actor, offer)).collect::<Vec<_>>())
    })
    .await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct WithSettled {
    /// Settled contracts too.
    #[serde(default)]
    all: bool,
}

fn is_side(actor: &Actor, contract: &model::Contract) -> bool {
    actor.acts_in(contract.buyer) || actor.acts_in(contract.seller)
}

/// What the caller's projects have bought and sold, oldest first.
#[utoipa::path(get, path = "/v1/contracts", params(Paging, WithSettled), responses((status = OK, body = Page<Contract>)))]
async fn list_contracts(
    caller: Caller,
    Query(paging): Query<Paging>,
    Query(WithSettled { all }): Query<WithSettled>,
) -> Answer {
    let Caller { site, state, actor, .. } = &caller;
    let after = ContractId(paging.cursor(|text| Uuid::try_parse(text).ok())?.unwrap_or_default());
    let live = state.contracts.after(after).filter(|contract| is_side(actor, contract)).take(paging.to_fetch());
    let mut contracts: BTreeMap<_, _> = live.map(|contract| (contract.id, contract.clone())).collect();
    if all {
        let past = site.store.past_contracts(&caller.projects(), after, paging.to_fetch() + 1).await?;
        past.into_iter().filter(|it| it.id != after).for_each(|it| _ = contracts.entry(it.id).or_insert(it.into()));
    }
    paging.page(
        contracts.into_values(),
        |contract| contract.id.to_string(),
        |contract| views::contract(state, actor, &contract),
    )
}

/// One contract, by its id, for either side.
#[utoipa::path(get, path = "/v1/contracts/{contract}", responses((status = OK, body = Contract)))]
async fn show_contract(caller: Caller, Path(reference): Path<String>) -> Answer {
    let Caller { site, state, actor, .. } = &caller;
    let id = ContractId(Uuid::try_parse(&reference).unwrap_or_default());
    let contract = match state.contracts.get(id) {
        Some(contract) => Some(contract.clone()),
        None => site.store.past_contracts(&caller.projects(), id, 1).await?.pop().map(Arc::new),
    };
    let unknown =
        || Refusal::new(Ground::NotFound, "there is no such contract; `rackshare contract list --all` shows their ids");
    json(&views::contract(state, actor, &*contract.filter(|it| it.id == id && is_side(actor, it)).ok_or_else(unknown)?))
}
