//! Errors as RFC 9457 has them.

use crate::Failure;
use crate::engine::to_json;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use rackshare_api::view::Problem;
use rackshare_core::{Ground, Refusal};

pub(super) const PROBLEM_JSON: &str = "application/problem+json";

fn problem(status: StatusCode, kind: &str, detail: String, refusal: Option<Refusal>) -> Response {
    let title = status.canonical_reason().unwrap_or_default().into();
    let (problems, earliest) = refusal.map(|refusal| (refusal.problems, refusal.earliest)).unwrap_or_default();
    let body =
        Problem { kind: format!("urn:rackshare:{kind}"), title, status: status.as_u16(), detail, problems, earliest };
    let mut response = (status, [(CONTENT_TYPE, PROBLEM_JSON)], to_json(&body)).into_response();
    if status == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let (status, kind) = match &self {
            Self::Refused(refusal) => match refusal.ground {
                Ground::Invalid => (StatusCode::BAD_REQUEST, "invalid"),
                Ground::Unauthenticated => (StatusCode::UNAUTHORIZED, "unauthenticated"),
                Ground::Forbidden => (StatusCode::FORBIDDEN, "forbidden"),
                Ground::NotFound => (StatusCode::NOT_FOUND, "not-found"),
                Ground::NameTaken => (StatusCode::CONFLICT, "name-taken"),
                Ground::DoesNotFit => (StatusCode::CONFLICT, "does-not-fit"),
                Ground::Policy => (StatusCode::CONFLICT, "over-limit"),
                Ground::Conflict => (StatusCode::CONFLICT, "conflict"),
                Ground::TooOften => (StatusCode::TOO_MANY_REQUESTS, "too-often"),
            },
            Self::KeyReused => (StatusCode::CONFLICT, "key-reused"),
            Self::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, "too-large"),
            Self::Downstream(_) => (StatusCode::FAILED_DEPENDENCY, "downstream"),
            Self::Database(_) | Self::NoProvisioner | Self::Later(_) | Self::Stopping => {
                (StatusCode::SERVICE_UNAVAILABLE, "unavailable")
            }
            Self::Bug => (StatusCode::INTERNAL_SERVER_ERROR, "bug"),
        };
        let detail = self.to_string();
        problem(status, kind, detail, if let Self::Refused(refusal) = self { Some(refusal) } else { None })
    }
}

/// The router's own errors: an unknown path or method, or a query that does not parse.
pub(super) async fn for_bare_errors(response: Response) -> Response {
    if !response.status().is_client_error()
        || response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == PROBLEM_JSON)
    {
        return response;
    }
    let (mut parts, body) = response.into_parts();
    let (kind, detail) = match axum::body::to_bytes(body, 4096).await.unwrap_or_default() {
        text if text.is_empty() => ("no-route", "there is no such route; /openapi.json lists them".into()),
        text => ("invalid", String::from_utf8_lossy(&text).into_owned()),
    };
    parts.headers.remove(CONTENT_LENGTH);
    parts.headers.remove(CONTENT_TYPE);
    (parts.headers, problem(parts.status, kind, detail, None)).into_response()
}
