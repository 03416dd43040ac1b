//! Finding nodes, and working the ones that the caller holds.

use super::Routes;
use super::call::{Answer, Call, Caller};
use super::paging::Paging;
use crate::views;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use rackshare_api::request::{BootDeviceRequest, BootRequest, NewBond, PowerRequest};
use rackshare_api::view::{Node, Page};
use rackshare_core::{Actor, Filter, NodeId, Txn};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_nodes))
        .routes(routes!(show_node, delete_node))
        .routes(routes!(set_power))
        .routes(routes!(set_boot_device))
        .routes(routes!(boot_node))
        .routes(routes!(bond, unbond))
        .routes(routes!(clean_node))
        .merge(super::streams::routes())
}

/// Answers with the node once the order is stored, which is before the hardware has carried it out.
pub(super) async fn order<B: Send + 'static>(
    call: Call<B>,
    command: impl FnOnce(&mut Txn, &Actor, B) -> rackshare_core::Result<NodeId> + Send + 'static,
) -> Answer {
    let link = call.caller.site.link.clone();
    call.write(StatusCode::ACCEPTED, move |txn, actor, body| {
        command(txn, actor, body).map(|node| views::node(txn, &link, actor, &txn.nodes[node]))
    })
    .await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Matching {
    /// Like `cpus >= 32 and rack in ["r1", "r2"]`.
    pub filter: Option<String>,
}

/// All nodes. Who holds one, and how it is reached, is shown only to those whom it concerns.
#[utoipa::path(get, path = "/v1/nodes", params(Paging, Matching), responses((status = OK, body = Page<Node>)))]
async fn list_nodes(
    Caller { site, state, actor, .. }: Caller,
    Query(paging): Query<Paging>,
    Query(matching): Query<Matching>,
) -> Answer {
    let filter = Filter::new(matching.filter.as_deref(), &state)?;
    paging.by_name(
        &state.nodes,
        |node| filter.matches(node, &state),
        |node| views::node(&state, &site.link, &actor, node),
    )
}

/// One node. With `If-None-Match` and `Prefer: wait=SECONDS`, it answers when the node differs.
#[utoipa::path(get, path = "/v1/nodes/{node}", responses((status = OK, body = Node), (status = NOT_MODIFIED)))]
async fn show_node(caller: Caller, Path(node): Path<String>) -> Answer {
    let (link, node) = (&caller.site.link.clone(), &node);
    caller.follow(|state, actor| async move { Ok(views::node(&state, link, &actor, &*state.nodes.find(node)?)) }).await
}

/// Forgets a node that no lease needs. For operators.
#[utoipa::path(delete, path = "/v1/nodes/{node}", responses((status = NO_CONTENT)))]
async fn delete_node(Path(node): Path<String>, call: Call) -> Answer {
    call.write(StatusCode::NO_CONTENT, move |txn, actor, ()| txn.delete_node(actor, &node)).await
}

/// Switches a node's power.
#[utoipa::path(post, path = "/v1/nodes/{node}/power", request_body = PowerRequest, responses((status = ACCEPTED, body = Node)))]
async fn set_power(Path(node): Path<String>, call: Call<PowerRequest>) -> Answer {
    order(call, move |txn, actor, body| txn.set_power(actor, &node, body.action)).await
}

/// Sets what a node boots from, until its lease ends.
#[utoipa::path(put, path = "/v1/nodes/{node}/boot-device", request_body = BootDeviceRequest, responses((status = ACCEPTED, body = Node)))]
async fn set_boot_device(Path(node): Path<String>, call: Call<BootDeviceRequest>) -> Answer {
    order(call, move |txn, actor, body| txn.set_boot_device(actor, &node, body.device)).await
}

/// Shuts a node down and boots it from a volume, or from a new clone of an image.
#[utoipa::path(post, path = "/v1/nodes/{node}/boot", request_body = BootRequest, responses((status = ACCEPTED, body = Node)))]
async fn boot_node(Path(node): Path<String>, call: Call<BootRequest>) -> Answer {
    order(call, move |txn, actor, body| txn.boot_node(actor, &node, &body)).await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct CleaningOptions {
    /// For a node of the pool: what its local disks hold now may be erased.
    #[serde(default)]
    erase_disks: bool,
}

/// Tries a quarantined node's cleaning again at once, or cleans a free one. For operators.
#[utoipa::path(post, path = "/v1/nodes/{node}/clean", params(CleaningOptions), responses((status = ACCEPTED, body = Node)))]
async fn clean_node(Path(node): Path<String>, Query(options): Query<CleaningOptions>, call: Call) -> Answer {
    order(call, move |txn, actor, ()| txn.retry_cleaning(actor, &node, options.erase_disks)).await
}

/// Joins a held node's NICs in an LACP bond, whose first link also works alone.
#[utoipa::path(put, path = "/v1/nodes/{node}/bond", request_body = NewBond, responses((status = ACCEPTED, body = Node)))]
async fn bond(Path(node): Path<String>, call: Call<NewBond>) -> Answer {
    order(call, move |txn, actor, body| txn.set_bond(actor, &node, Some(&body.nics))).await
}

/// Takes the bond apart. Its first NIC keeps the networks.
#[utoipa::path(delete, path = "/v1/nodes/{node}/bond", responses((status = ACCEPTED, body = Node)))]
async fn unbond(Path(node): Path<String>, call: Call) -> Answer {
    order(call, move |txn, actor, ()| txn.set_bond(actor, &node, None)).await
}
