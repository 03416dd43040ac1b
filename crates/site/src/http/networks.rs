//! Networks, sharing them, and attaching nodes.

use super::Routes;
use super::call::{Answer, Call, Caller, json};
use super::nodes::order;
use super::paging::Paging;
use crate::views;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use rackshare_api::NetworkKind;
use rackshare_api::request::{Attach, NewNetwork};
use rackshare_api::view::{Network, Node, Page};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_networks, create_network))
        .routes(routes!(show_network, delete_network))
        .routes(routes!(share_network, unshare_network))
        .routes(routes!(attach, detach))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct WithBoot {
    /// Boot networks too.
    #[serde(default)]
    all: bool,
}

/// The caller's networks, those shared with it, and provider networks.
#[utoipa::path(get, path = "/v1/networks", params(Paging, WithBoot), responses((status = OK, body = Page<Network>)))]
async fn list_networks(
    Caller { state, actor, .. }: Caller,
    Query(paging): Query<Paging>,
    Query(WithBoot { all }): Query<WithBoot>,
) -> Answer {
    paging.by_name(
        &state.networks,
        |network| actor.sees(network) && (all || network.kind != NetworkKind::Boot),
        |network| views::network(&state, &actor, network),
    )
}

/// Creates a network on a free VLAN.
#[utoipa::path(post, path = "/v1/networks", request_body = NewNetwork, responses((status = CREATED, body = Network)))]
async fn create_network(call: Call<NewNetwork>) -> Answer {
    call.write(StatusCode::CREATED, |txn, actor, body| {
        txn.create_network(actor, &body).map(|network| views::network(txn, actor, &network))
    })
    .await
}

/// One network.
#[utoipa::path(get, path = "/v1/networks/{network}", responses((status = OK, body = Network)))]
async fn show_network(Caller { state, actor, .. }: Caller, Path(network): Path<String>) -> Answer {
    json(&views::network(&state, &actor, &*state.find_network(&actor, &network)?))
}

/// Deletes a network that has no leased nodes.
#[utoipa::path(delete, path = "/v1/networks/{network}", responses((status = NO_CONTENT)))]
async fn delete_network(Path(network): Path<String>, call: Call) -> Answer {
    call.write(StatusCode::NO_CONTENT, move |txn, actor, ()| txn.delete_network(actor, &network)).await
}

async fn set_share((network, project): (String, String), call: Call, shared: bool) -> Answer {
    call.write(StatusCode::OK, move |txn, actor, ()| {
        txn.share_network(actor, &network, &project, shared).map(|network| views::network(txn, actor, &network))
    })
    .await
}

/// Lets another project attach its nodes. For the owning project's admins.
#[utoipa::path(put, path = "/v1/networks/{network}/shares/{project}", responses((status = OK, body = Network)))]
async fn share_network(Path(names): Path<(String, String)>, call: Call) -> Answer {
    set_share(names, call, true).await
}

/// Ends a share, which detaches that project's nodes. For the owning project's admins.
#[utoipa::path(delete, path = "/v1/networks/{network}/shares/{project}", responses((status = OK, body = Network)))]
async fn unshare_network(Path(names): Path<(String, String)>, call: Call) -> Answer {
    set_share(names, call, false).await
}

/// Attaches a held node.
#[utoipa::path(put, path = "/v1/networks/{network}/nodes/{node}", request_body = Option<Attach>, responses((status = ACCEPTED, body = Node)))]
async fn attach(Path((network, node)): Path<(String, String)>, call: Call<Option<Attach>>) -> Answer {
    order(call, move |txn, actor, body| txn.attach(actor, &network, &node, &body.unwrap_or_default())).await
}

/// Detaches a held node. A port that is left with no network is shut.
#[utoipa::path(delete, path = "/v1/networks/{network}/nodes/{node}", responses((status = ACCEPTED, body = Node)))]
async fn detach(Path((network, node)): Path<(String, String)>, call: Call) -> Answer {
    order(call, move |txn, actor, ()| txn.detach(actor, &network, &node)).await
}
