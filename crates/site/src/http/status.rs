//! The site as a whole: its health, its audit trail and its invariants.

use super::Routes;
use super::call::{Answer, Caller, json};
use super::paging::Paging;
use crate::site::Services;
use crate::{doctor, views};
use axum::extract::{Query, State};
use rackshare_api::view::{Diagnosis, Event, Health, Page};
use serde::Deserialize;
use std::sync::Arc;
use utoipa::IntoParams;
use utoipa_axum::routes;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(health)).routes(routes!(list_events)).routes(routes!(diagnose))
}

/// Whether the database and the provisioner work. It needs no token.
#[utoipa::path(get, path = "/v1/health", security(()), responses((status = OK, body = Health)))]
async fn health(State(site): State<Arc<Services>>) -> Answer {
    let version = env!("CARGO_PKG_VERSION").into();
    let rooms = views::storage(&site.engine.snapshot(), &site.link).provisioners.into_iter().filter(|it| !it.lost);
    let storage = rooms.map(|provisioner| provisioner.room).max().unwrap_or_default();
    json(&Health { version, database: site.engine.is_healthy(), provisioner: site.link.is_connected(), storage })
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct About {
    /// Only events about the thing with this name.
    subject: Option<String>,
}

/// The audit trail of the caller's projects, newest first. Operators see all of it, but for others' scans.
#[utoipa::path(get, path = "/v1/events", params(Paging, About), responses((status = OK, body = Page<Event>)))]
async fn list_events(caller: Caller, Query(paging): Query<Paging>, Query(about): Query<About>) -> Answer {
    let before = paging.cursor(|text| text.parse().ok())?.unwrap_or(i64::MAX);
    let (projects, scanning) = (caller.projects(), caller.actor.scanning_projects());
    let events =
        caller.site.store.events(&projects, &scanning, about.subject.as_deref(), before, paging.to_fetch()).await?;
    paging.page(events, |event| event.id.to_string(), |event| views::event(&caller.state, event))
}

/// Checks the invariants against the database and the switches. For operators.
#[utoipa::path(get, path = "/v1/doctor", responses((status = OK, body = Diagnosis)))]
async fn diagnose(caller: Caller) -> Answer {
    caller.actor.require_operator()?;
    json(&doctor::diagnose(&caller.site).await)
}
