//! The provisioners and the space in their store, for operators.

use super::Routes;
use super::call::{Answer, Call, Caller, json};
use crate::views;
use axum::extract::Path;
use axum::http::StatusCode;
use rackshare_api::view::Storage;
use utoipa_axum::routes;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(show_storage)).routes(routes!(forget_provisioner))
}

/// The provisioners, and the space that each sees. For operators.
#[utoipa::path(get, path = "/v1/storage", responses((status = OK, body = Storage)))]
async fn show_storage(caller: Caller) -> Answer {
    caller.actor.require_operator()?;
    json(&views::storage(&caller.state, &caller.site.link))
}

/// Forgets a provisioner whose exports others have taken over. For operators.
#[utoipa::path(delete, path = "/v1/storage/provisioners/{provisioner}", responses((status = NO_CONTENT)))]
async fn forget_provisioner(Path(provisioner): Path<String>, call: Call) -> Answer {
    call.write(StatusCode::NO_CONTENT, move |txn, actor, ()| txn.forget_provisioner(actor, &provisioner)).await
}
