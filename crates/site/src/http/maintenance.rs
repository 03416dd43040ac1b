//! Maintenance windows.

use super::Routes;
use super::call::{Answer, Call, Caller};
use super::paging::Paging;
use crate::views;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use rackshare_api::request::NewMaintenance;
use rackshare_api::view::{AffectedLease, Maintenance, MaintenanceReport, Page};
use utoipa_axum::routes;
use uuid::Uuid;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(list_maintenance, plan_maintenance)).routes(routes!(end_maintenance))
}

/// Every present and coming window, in the order that they were made.
#[utoipa::path(get, path = "/v1/maintenance", params(Paging), responses((status = OK, body = Page<Maintenance>)))]
async fn list_maintenance(Caller { state, .. }: Caller, Query(paging): Query<Paging>) -> Answer {
    let after = paging.cursor(|text| Uuid::try_parse(text).ok())?.unwrap_or_default();
    paging.page(
        state.maintenance.after(after.into()),
        |window| window.id.to_string(),
        |window| views::maintenance(&state, window),
    )
}

/// Claims nodes for maintenance, and says what that does to each lease in the way. For operators.
#[utoipa::path(post, path = "/v1/maintenance", request_body = NewMaintenance, responses((status = OK, body = MaintenanceReport)))]
async fn plan_maintenance(call: Call<NewMaintenance>) -> Answer {
    let dry_run = call.body.dry_run;
    call.write_or_preview(dry_run, move |txn, actor, body| {
        let (windows, affected) = txn.plan_maintenance(actor, &body)?;
        let affected = affected.into_iter().map(|affected| AffectedLease {
            lease: affected.lease.name.to_string(),
            project: affected.lease.project_name.to_string(),
            node: affected.node.to_string(),
            effect: affected.effect.into(),
        });
        Ok(MaintenanceReport {
            dry_run,
            windows: windows.iter().map(|window| views::maintenance(txn, window)).collect(),
            affected: affected.collect(),
        })
    })
    .await
}

/// Ends or cancels a window, given by its id or by its node. The node is cleaned before it is used. For operators.
#[utoipa::path(delete, path = "/v1/maintenance/{window}", responses((status = NO_CONTENT)))]
async fn end_maintenance(Path(window): Path<String>, call: Call) -> Answer {
    call.write(StatusCode::NO_CONTENT, move |txn, actor, ()| txn.end_maintenance(actor, &window)).await
}
