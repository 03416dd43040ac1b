//! Where projects want to hear of their leases.

use super::Routes;
use super::call::{Answer, Call, Caller, json};
use super::paging::Paging;
use crate::{notices, views};
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use rackshare_api::request::NewSubscription;
use rackshare_api::view::{Page, Subscription};
use utoipa_axum::routes;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_subscriptions, create_subscription))
        .routes(routes!(show_subscription, delete_subscription))
}

/// The subscriptions of the caller's projects.
#[utoipa::path(get, path = "/v1/subscriptions", params(Paging), responses((status = OK, body = Page<Subscription>)))]
async fn list_subscriptions(Caller { state, actor, .. }: Caller, Query(paging): Query<Paging>) -> Answer {
    paging.by_name(
        &state.subscriptions,
        |subscription| actor.sees(subscription),
        |subscription| views::subscription(&state, subscription),
    )
}

/// Sends a project's lease events to an address or a webhook. Only this answer has a webhook's secret. For its admins.
#[utoipa::path(post, path = "/v1/subscriptions", request_body = NewSubscription, responses((status = CREATED, body = Subscription)))]
async fn create_subscription(call: Call<NewSubscription>) -> Answer {
    let site = call.caller.site.clone();
    // No name is looked up for a request that the core refuses. That refusal is left to the writer, which knows a
    // retry by its key.
    if let Ok(wanted) = site.engine.preview(|txn| txn.subscribe(&call.caller.actor, &call.body)) {
        site.notices.check(&wanted).await?;
    }
    call.write(StatusCode::CREATED, move |txn, actor, body| {
        let subscription = txn.subscribe(actor, &body)?;
        let secret = body.webhook.map(|_| notices::webhook_secret(&site.engine.world.keys, subscription.id));
        Ok(Subscription { secret, ..views::subscription(txn, &subscription) })
    })
    .await
}

/// One subscription.
#[utoipa::path(get, path = "/v1/subscriptions/{subscription}", responses((status = OK, body = Subscription)))]
async fn show_subscription(Caller { state, actor, .. }: Caller, Path(subscription): Path<String>) -> Answer {
    json(&views::subscription(&state, &*state.find_subscription(&actor, &subscription)?))
}

/// Deletes a subscription and its undelivered messages. For the project's admins.
#[utoipa::path(delete, path = "/v1/subscriptions/{subscription}", responses((status = NO_CONTENT)))]
async fn delete_subscription(Path(subscription): Path<String>, call: Call) -> Answer {
    call.write(StatusCode::NO_CONTENT, move |txn, actor, ()| txn.unsubscribe(actor, &subscription)).await
}
