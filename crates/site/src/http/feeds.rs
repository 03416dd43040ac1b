//! The advisories that scans are matched against: one compiled feed for each release.

use super::Routes;
use super::call::{Answer, Caller, json, json_text, linger, read_body};
use crate::Failure;
use axum::body::Body;
use axum::http::StatusCode;
use rackshare_advisories::Feed;
use rackshare_api::view::Page;
use std::time::Duration;
use utoipa_axum::routes;

const UPLOAD_TIMEOUT: Duration = Duration::from_secs(600);

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(list_feeds)).routes(routes!(put_feed))
}

/// One page, whose `items` have a `release`, its number of `advisories`, and when the `newest` was changed.
#[utoipa::path(get, path = "/v1/feeds", responses((status = OK, body = Object)))]
async fn list_feeds(Caller { state, .. }: Caller) -> Answer {
    let mut items: Vec<_> = state.feeds.iter().map(|feed| &feed.summary).collect();
    items.sort_by_key(|summary| &summary.release);
    json(&Page { items, next: None })
}

/// Replaces a release's feed with one that `rackshare advisories update` has compiled. For operators.
#[utoipa::path(put, path = "/v1/feeds/content", request_body(content = String, content_type = "application/octet-stream"), responses((status = OK, body = Object)))]
async fn put_feed(Caller { site, actor, credentials, .. }: Caller, body: Body) -> Answer {
    if let Err(refusal) = actor.require_operator() {
        linger(body.into_data_stream());
        return Err(refusal.into());
    }
    let compiled = tokio::time::timeout(UPLOAD_TIMEOUT, read_body(body, Feed::MAX_BYTES >> 20)).await;
    let compiled = compiled.map_err(|_| Failure::invalid("the feed did not arrive within ten minutes"))??;
    let open = move || Feed::open(compiled.clone()).map(|feed| (feed.summary(), compiled));
    let opened = tokio::task::spawn_blocking(open).await.map_err(|_| Failure::Bug)?;
    let (summary, compiled) = opened.map_err(|error| Failure::invalid(error.to_string()))?;
    let stored = site.engine.write_json(None, move |txn| {
        let actor = credentials.sign_in(txn)?;
        txn.put_feed(&actor, summary, compiled)
    });
    Ok(json_text(StatusCode::OK, stored.await?))
}
