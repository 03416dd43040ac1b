//! Replies and errors, as Redfish has them.

use crate::Failure;
use axum::Json;
use axum::http::header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use rackshare_core::Refusal;
use serde_json::{Value, json};

/// The registry's other messages have fixed words, which would not give the cure.
const MESSAGE_ID: &str = "Base.1.8.GeneralError";

pub(super) type Answer = Result<Response, Fault>;

pub(super) struct Fault {
    status: StatusCode,
    message: String,
}

impl Fault {
    pub(super) fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    pub(super) fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub(super) fn no_resource() -> Self {
        Self::new(StatusCode::NOT_FOUND, "there is no such resource; /redfish/v1/ links to all that there are")
    }

    /// The same whatever is wrong, so that it tells nothing of which leases exist.
    pub(super) fn unauthenticated() -> Self {
        let message = "the user, password or session is unknown, or its lease has ended; \
            `rackshare lease bmc` shows a lease's credentials";
        Self::new(StatusCode::UNAUTHORIZED, message)
    }
}

impl From<Failure> for Fault {
    fn from(failure: Failure) -> Self {
        Self { message: failure.to_string(), status: failure.into_response().status() }
    }
}

impl From<Refusal> for Fault {
    fn from(refusal: Refusal) -> Self {
        Failure::from(refusal).into()
    }
}

pub(super) fn document(value: Value) -> Answer {
    Ok(Json(value).into_response())
}

pub(super) fn xml(text: String) -> Answer {
    Ok(([(CONTENT_TYPE, "application/xml")], text).into_response())
}

pub(super) fn done() -> Answer {
    Ok(StatusCode::NO_CONTENT.into_response())
}

pub(super) fn finish(answer: Answer, allowed: &'static str) -> Response {
    let mut response = answer.unwrap_or_else(|Fault { status, message }| {
        let details = json!([{"MessageId": MESSAGE_ID, "Message": message}]);
        let error = json!({"code": MESSAGE_ID, "message": message, "@Message.ExtendedInfo": details});
        (status, Json(json!({"error": error}))).into_response()
    });
    if response.status() == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"Rackshare\""));
    }
    ([("odata-version", "4.0")], [(ALLOW, allowed), (CACHE_CONTROL, "no-store")], response).into_response()
}
