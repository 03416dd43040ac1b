//! The API. Each handler authenticates, parses, and then reads a snapshot or hands the writer a command.

mod access;
mod adoption;
mod attestation;
mod bids;
mod blazar;
mod calendar;
mod call;
mod certificates;
mod content;
mod credits;
mod disks;
mod feeds;
mod inventory;
mod leases;
mod maintenance;
mod markets;
mod networks;
mod nodes;
mod offers;
mod openapi;
mod paging;
mod policies;
mod problem;
mod provisioner;
mod redfish;
mod resources;
mod scans;
mod stage;
mod status;
mod storage;
mod streams;
mod subscriptions;
mod switches;

use crate::site::Services;
use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use std::sync::Arc;
use utoipa_axum::router::OpenApiRouter;

type Routes = OpenApiRouter<Arc<Services>>;

const FRONT_PAGE: &str = "This is a Rackshare site.\n\n\
    Run `rackshare login` with this address to use it. Its API is described at /openapi.json.\n";

pub(crate) fn router(services: Arc<Services>) -> Router {
    let parts = [
        access::routes,
        adoption::routes,
        attestation::routes,
        bids::routes,
        blazar::routes,
        calendar::routes,
        maintenance::routes,
        markets::routes,
        offers::routes,
        credits::routes,
        policies::routes,
        redfish::credential_routes,
        resources::routes,
        content::routes,
        disks::routes,
        feeds::routes,
        inventory::routes,
        leases::routes,
        networks::routes,
        nodes::routes,
        provisioner::routes,
        scans::routes,
        stage::routes,
        status::routes,
        storage::routes,
        subscriptions::routes,
        switches::routes,
    ];
    let (router, document) = parts.into_iter().fold(Routes::new(), |all, part| all.merge(part())).split_for_parts();
    let document = bytes::Bytes::from(openapi::complete(document));
    let router = router
        .route("/", get(FRONT_PAGE))
        .route("/openapi.json", get(([(CONTENT_TYPE, "application/json")], document)))
        .layer(axum::middleware::map_response(problem::for_bare_errors))
        .layer(axum::middleware::from_fn(blazar::dialect));
    // After the layers, since Redfish has errors of its own.
    redfish::mount(router).with_state(services)
}
