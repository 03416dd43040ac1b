//! Public addresses, and the further kinds of resource that an operator defines.

use super::Routes;
use super::call::{Answer, Call, Caller, json};
use super::paging::Paging;
use crate::{hooks, views};
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use rackshare_api::request::{AddressMapping, NewResources};
use rackshare_api::view::{Page, Resource};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_resources, add_resources))
        .routes(routes!(show_resource, delete_resource))
        .routes(routes!(map_address, unmap_address))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct OfKind {
    kind: Option<String>,
}

/// All resources. Who holds one is shown only to its holder.
#[utoipa::path(get, path = "/v1/resources", params(Paging, OfKind), responses((status = OK, body = Page<Resource>)))]
async fn list_resources(
    Caller { state, actor, .. }: Caller,
    Query(paging): Query<Paging>,
    Query(OfKind { kind }): Query<OfKind>,
) -> Answer {
    paging.by_name(
        &state.resources,
        |resource| kind.as_ref().is_none_or(|kind| resource.kind.as_str() == kind),
        |resource| views::resource(&state, &actor, resource),
    )
}

/// Adds resources of one kind, all or none. For operators.
#[utoipa::path(post, path = "/v1/resources", request_body = NewResources, responses((status = CREATED, body = Vec<Resource>)))]
async fn add_resources(call: Call<NewResources>) -> Answer {
    let world = call.caller.site.engine.world.clone();
    call.write(StatusCode::CREATED, move |txn, actor, body| {
        let added = txn.add_resources(actor, &body)?;
        hooks::require_kind(&world.config, &body.kind)?;
        Ok(added.iter().map(|resource| views::resource(txn, actor, resource)).collect::<Vec<_>>())
    })
    .await
}

/// One resource.
#[utoipa::path(get, path = "/v1/resources/{resource}", responses((status = OK, body = Resource)))]
async fn show_resource(Caller { state, actor, .. }: Caller, Path(resource): Path<String>) -> Answer {
    json(&views::resource(&state, &actor, &*state.resources.find(&resource)?))
}

/// Forgets a resource that no lease needs. For operators.
#[utoipa::path(delete, path = "/v1/resources/{resource}", responses((status = NO_CONTENT)))]
async fn delete_resource(Path(resource): Path<String>, call: Call) -> Answer {
    call.write(StatusCode::NO_CONTENT, move |txn, actor, ()| txn.delete_resource(actor, &resource)).await
}

/// Leads a leased address to a held node, with these ports open and no others.
#[utoipa::path(put, path = "/v1/resources/{resource}/mapping", request_body = AddressMapping, responses((status = OK, body = Resource)))]
async fn map_address(Path(address): Path<String>, call: Call<AddressMapping>) -> Answer {
    call.write(StatusCode::OK, move |txn, actor, body| {
        txn.map_address(actor, &address, Some(&body)).map(|address| views::resource(txn, actor, &address))
    })
    .await
}

/// Leads a leased address nowhere.
#[utoipa::path(delete, path = "/v1/resources/{resource}/mapping", responses((status = OK, body = Resource)))]
async fn unmap_address(Path(address): Path<String>, call: Call) -> Answer {
    call.write(StatusCode::OK, move |txn, actor, ()| {
        txn.map_address(actor, &address, None).map(|address| views::resource(txn, actor, &address))
    })
    .await
}
