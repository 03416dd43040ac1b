//! Switches. All of it is for operators.

use super::Routes;
use super::call::{Answer, Call, Caller, json};
use super::inventory::set_faults;
use super::paging::Paging;
use crate::doctor::read_ports;
use crate::{Failure, switch_check, views};
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use rackshare_api::request::{HostKeyQuery, NewSwitch, SparePort, SwitchUpdate};
use rackshare_api::view::{Faults, HostKey, Page, Switch, SwitchCheck};
use rackshare_core::model::SwitchAddress;
use rackshare_hardware::Device;
use utoipa_axum::routes;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_switches, add_switch))
        .routes(routes!(show_switch, update_switch, delete_switch))
        .routes(routes!(set_switch_faults))
        .routes(routes!(check_switch))
        .routes(routes!(look_at_host_key))
}

/// All switches, without reading them.
#[utoipa::path(get, path = "/v1/switches", params(Paging), responses((status = OK, body = Page<Switch>)))]
async fn list_switches(Caller { state, actor, .. }: Caller, Query(paging): Query<Paging>) -> Answer {
    actor.require_operator()?;
    paging.by_name(&state.switches, |_| true, |switch| views::switch(&state, switch, None))
}

/// Adds a switch, without contacting it.
#[utoipa::path(post, path = "/v1/switches", request_body = NewSwitch, responses((status = CREATED, body = Switch)))]
async fn add_switch(call: Call<NewSwitch>) -> Answer {
    call.write(StatusCode::CREATED, |txn, actor, body| {
        txn.add_switch(actor, &body).map(|switch| views::switch(txn, &switch, None))
    })
    .await
}

/// One switch, with its ports as read from the device.
#[utoipa::path(get, path = "/v1/switches/{switch}", responses((status = OK, body = Switch)))]
async fn show_switch(Caller { site, state, actor, .. }: Caller, Path(switch): Path<String>) -> Answer {
    actor.require_operator()?;
    let switch = state.switches.find(&switch)?;
    json(&views::switch(&state, &switch, Some(&read_ports(&site, &state, &switch).await?)))
}

/// Changes a switch's settings.
#[utoipa::path(patch, path = "/v1/switches/{switch}", request_body = SwitchUpdate, responses((status = OK, body = Switch)))]
async fn update_switch(Path(switch): Path<String>, call: Call<SwitchUpdate>) -> Answer {
    call.write(StatusCode::OK, move |txn, actor, body| {
        txn.update_switch(actor, &switch, &body).map(|switch| views::switch(txn, &switch, None))
    })
    .await
}

/// Forgets a switch that has no enabled nodes.
#[utoipa::path(delete, path = "/v1/switches/{switch}", responses((status = NO_CONTENT)))]
async fn delete_switch(Path(switch): Path<String>, call: Call) -> Answer {
    call.write(StatusCode::NO_CONTENT, move |txn, actor, ()| txn.delete_switch(actor, &switch)).await
}

/// Tells a simulated switch to misbehave, or to stop.
#[utoipa::path(put, path = "/v1/switches/{switch}/faults", request_body = Faults, responses((status = OK, body = Faults)))]
async fn set_switch_faults(Path(switch): Path<String>, call: Call<Faults>) -> Answer {
    call.caller.actor.require_operator()?;
    let switch = call.caller.state.switches.find(&switch)?;
    set_faults(call, switch.name.to_string(), switch.is_simulated().then_some(Device::Switch(switch.id))).await
}

/// The SSH host key that a switch presents to the site, for an operator to confirm. Nothing is stored.
#[utoipa::path(post, path = "/v1/host-keys", request_body = HostKeyQuery, responses((status = OK, body = HostKey)))]
async fn look_at_host_key(call: Call<HostKeyQuery>) -> Answer {
    call.caller.actor.require_operator()?;
    let SwitchAddress::Ssh { host, port, .. } = SwitchAddress::parse(&call.body.url)? else {
        return json(&HostKey { fingerprint: None });
    };
    let fingerprint = rackshare_hardware::host_key(&host, port).await;
    let fingerprint =
        fingerprint.map_err(|error| Failure::Downstream(format!("the site cannot reach {host}: {error}")))?;
    json(&HostKey { fingerprint: Some(fingerprint) })
}

/// Tries the driver on one spare port, and puts the port back.
#[utoipa::path(post, path = "/v1/switches/{switch}/check", request_body = SparePort, responses((status = OK, body = SwitchCheck)))]
async fn check_switch(Path(switch): Path<String>, call: Call<SparePort>) -> Answer {
    call.caller.actor.require_operator()?;
    let engine = call.caller.site.engine.clone();
    engine.require_active()?;
    let (switch, port, vlans) =
        call.decide(move |txn, actor, body| txn.begin_switch_check(actor, &switch, &body.port)).await?;
    // On its own, so that the port is put back even if the caller goes away.
    let checking = tokio::spawn(async move { switch_check::run(&engine, &switch, port, vlans).await });
    json(&checking.await.map_err(|_| Failure::Bug)??)
}
