//! The boot stage: its builds, the warm pools, and hardware that it found changed.

use super::Routes;
use super::call::{Answer, Call, Caller, json};
use crate::views;
use axum::extract::Path;
use axum::http::StatusCode;
use rackshare_api::request::{NodeSelection, WarmPoolSetting};
use rackshare_api::view::{AdoptedNode, AdoptionReport, Stage, WarmPool};
use rackshare_core::hardware_differences;
use utoipa_axum::routes;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(show_stage))
        .routes(routes!(set_warm_pool, delete_warm_pool))
        .routes(routes!(accept_hardware))
}

/// The hashes of the boot stages that nodes run, and how many nodes wait warm.
#[utoipa::path(get, path = "/v1/stage", responses((status = OK, body = Stage)))]
async fn show_stage(caller: Caller) -> Answer {
    json(&views::stage(&caller.state))
}

/// Keeps so many free nodes that match in the boot stage. For operators.
#[utoipa::path(put, path = "/v1/stage/pools/{pool}", request_body = WarmPoolSetting, responses((status = OK, body = WarmPool)))]
async fn set_warm_pool(Path(pool): Path<String>, call: Call<WarmPoolSetting>) -> Answer {
    call.write(StatusCode::OK, move |txn, actor, body| {
        txn.set_warm_pool(actor, &pool, &body).map(|pool| views::warm_pool(txn, &pool))
    })
    .await
}

/// Its nodes are powered off, unless they are wanted otherwise. For operators.
#[utoipa::path(delete, path = "/v1/stage/pools/{pool}", responses((status = NO_CONTENT)))]
async fn delete_warm_pool(Path(pool): Path<String>, call: Call) -> Answer {
    call.write(StatusCode::NO_CONTENT, move |txn, actor, ()| txn.delete_warm_pool(actor, &pool)).await
}

/// Takes nodes whose hardware has changed as they now are. For operators.
#[utoipa::path(post, path = "/v1/inventory/accept-hardware", request_body = NodeSelection, responses((status = OK, body = AdoptionReport)))]
async fn accept_hardware(call: Call<NodeSelection>) -> Answer {
    let dry_run = call.body.dry_run;
    call.write_or_preview(dry_run, move |txn, actor, body| {
        let nodes = txn.accept_hardware(actor, &body)?.into_iter().map(|before| {
            let findings = before.found.as_ref().zip(txn.nodes[before.id].found.as_ref());
            let actions = findings.map(|(was, is)| hardware_differences(was, is)).unwrap_or_default();
            AdoptedNode { name: before.name.to_string(), actions }
        });
        Ok(AdoptionReport { dry_run, nodes: nodes.collect() })
    })
    .await
}
