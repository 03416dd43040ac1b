//! OpenStack Blazar's v1 API, as a translation. It decides nothing: every rule is the core's.

mod filter;
mod hosts;
mod leases;
mod notes;
mod reservation;

use super::Routes;
use axum::Json;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::{AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use rackshare_api::view::Problem;
use rackshare_core::{Ground, Refusal};
use serde::Serialize;
use utoipa::ToSchema;

pub(super) const PREFIX: &str = "/blazar/";

const NO_TOKEN: &str = "send a Rackshare token in the header X-Auth-Token; \
    the blazar client does with OS_AUTH_TYPE=admin_token and OS_TOKEN";
const NO_ROUTE: &str = "Rackshare does not support this part of Blazar's API. Under /blazar/v1 it serves leases, and \
    lists os-hosts and floatingips; operators change those with `rackshare node` and `rackshare resource`";

pub(super) fn routes() -> Routes {
    leases::routes().merge(hosts::routes())
}

#[derive(Serialize, ToSchema)]
pub(super) struct BlazarError {
    error_code: u16,
    error_name: String,
    error_message: String,
}

/// Takes the token from where Blazar's clients put it, and gives every error, the router's too, Blazar's shape.
pub(super) async fn dialect(mut request: Request, next: Next) -> Response {
    if !request.uri().path().starts_with(PREFIX) {
        return next.run(request).await;
    }
    let headers = request.headers_mut();
    let bearer = headers.get("x-auth-token").and_then(|token| [b"Bearer ", token.as_bytes()].concat().try_into().ok());
    if let Some(bearer) = bearer {
        headers.insert(AUTHORIZATION, bearer);
    }
    let has_token = headers.contains_key(AUTHORIZATION);
    let response = next.run(request).await;
    if response.status().is_success() {
        return response;
    }
    let (mut parts, body) = response.into_parts();
    let body = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
    let error_name = parts.status.canonical_reason().unwrap_or_default().to_owned();
    let error_message = match serde_json::from_slice::<Problem>(&body) {
        _ if parts.status == StatusCode::UNAUTHORIZED && !has_token => NO_TOKEN.into(),
        Ok(problem) if problem.kind.ends_with(":no-route") => NO_ROUTE.into(),
        Ok(problem) => problem.detail,
        Err(_) => error_name.clone(),
    };
    parts.headers.remove(CONTENT_LENGTH);
    parts.headers.remove(CONTENT_TYPE);
    let error = BlazarError { error_code: parts.status.as_u16(), error_name, error_message };
    (parts, Json(error)).into_response()
}

fn invalid(message: impl Into<String>) -> Refusal {
    Refusal::new(Ground::Invalid, message)
}

/// The client parses a date that it is to move, and fails on any other form.
fn date(instant: Timestamp) -> String {
    instant.strftime("%Y-%m-%dT%H:%M:%S.000000").to_string()
}
