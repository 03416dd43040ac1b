//! What can be reserved, to read only: hosts with their properties and allocations, and floating IPs.

use super::date;
use super::filter::{NAMES, SIZES, spelled};
use super::notes::Notes;
use super::reservation::{PUBLIC_NETWORK, granted};
use crate::http::Routes;
use crate::http::call::{Answer, Caller, json};
use crate::views;
use axum::extract::{Path, Query};
use jiff::Timestamp;
use rackshare_api::view::ClaimKind;
use rackshare_core::model::{LeasePhase, Node, Resource};
use rackshare_core::{Ground, NodeId, Refusal, Result, State};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use utoipa::IntoParams;
use utoipa_axum::routes;
use uuid::Uuid;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(blazar_list_hosts))
        .routes(routes!(blazar_show_host))
        .routes(routes!(blazar_list_properties))
        .routes(routes!(blazar_list_allocations))
        .routes(routes!(blazar_show_allocation))
        .routes(routes!(blazar_list_floatingips))
        .routes(routes!(blazar_show_floatingip))
}

fn listing<T: Serialize>(key: &str, items: impl Iterator<Item = T>) -> Answer {
    json(&BTreeMap::from([(key, items.collect::<Vec<_>>())]))
}

/// The client takes only digits for an id. These are random bits of ours, few enough for a double to hold.
fn host_id(node: &Node) -> String {
    (node.id.0.as_u128() % (1 << 53)).to_string()
}

fn find_host(state: &State, reference: &str) -> Result<Arc<Node>> {
    let by_id = state.nodes.iter().find(|node| host_id(node) == reference);
    by_id.cloned().map_or_else(|| state.nodes.find(reference), Ok)
}

fn flatten(path: String, value: &Value, flat: &mut BTreeMap<String, String>) {
    match value.as_object() {
        Some(inner) => inner.iter().for_each(|(key, value)| flatten(format!("{path}.{key}"), value, flat)),
        None => flat.extend(spelled(value).map(|text| (path, text))),
    }
}

/// What a filter can name, as text. Lists are left out, since none can look into them.
fn properties(node: &Node) -> BTreeMap<String, String> {
    let mut flat = BTreeMap::from(NAMES.map(|field| (field.into(), node.name.to_string())));
    node.properties.iter().for_each(|(key, value)| flatten(key.clone(), value, &mut flat));
    flat
}

/// Blazar's requests name no price, so they get only nodes that cost nothing.
fn is_reservable(Caller { site, state, actor, .. }: &Caller, node: &Node) -> bool {
    match actor.scope.filter(|_| state.has_offers()) {
        Some(project) => {
            state.machines[node.id].is_bookable() && state.is_free_to(project, node, site.engine.now().as_second())
        }
        None => views::is_bookable_by(state, actor, node),
    }
}

fn host(caller: &Caller, node: &Node) -> Value {
    let properties = properties(node);
    let number = |key: &str| properties.get(key)?.parse::<f64>().ok();
    let mut host = json!(properties);
    for (field, ours, scale) in SIZES {
        let size = number(field).or_else(|| Some(number(ours)? * f64::from(scale))).unwrap_or_default();
        host[field] = format!("{size:.0}").parse::<u64>().unwrap_or_default().into();
    }
    host["id"] = host_id(node).into();
    host["hypervisor_type"] = "ironic".into();
    host["reservable"] = is_reservable(caller, node).into();
    host
}

/// Every node.
#[utoipa::path(get, path = "/blazar/v1/os-hosts", responses((status = OK, body = Object)))]
async fn blazar_list_hosts(caller: Caller) -> Answer {
    listing("hosts", caller.state.nodes.by_name(None).map(|node| host(&caller, node)))
}

/// One node.
#[utoipa::path(get, path = "/blazar/v1/os-hosts/{host}", responses((status = OK, body = Object)))]
async fn blazar_show_host(caller: Caller, Path(reference): Path<String>) -> Answer {
    json(&json!({"host": host(&caller, &*find_host(&caller.state, &reference)?)}))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Detail {
    /// `True` adds each property's values.
    detail: Option<String>,
}

/// The properties that nodes have.
#[utoipa::path(get, path = "/blazar/v1/os-hosts/properties", params(Detail), responses((status = OK, body = Object)))]
async fn blazar_list_properties(caller: Caller, Query(Detail { detail }): Query<Detail>) -> Answer {
    let mut all = BTreeMap::<_, BTreeSet<_>>::new();
    for (key, value) in caller.state.nodes.iter().flat_map(|node| properties(node)) {
        all.entry(key).or_default().insert(value);
    }
    let detail = detail.is_some_and(|detail| detail.eq_ignore_ascii_case("true"));
    let row = |(property, values)| match detail {
        true => json!({"property": property, "private": false, "values": values}),
        false => json!({"property": property}),
    };
    listing("resource_properties", all.into_iter().map(row))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Only {
    #[param(value_type = Option<String>)]
    lease_id: Option<Uuid>,
    #[param(value_type = Option<String>)]
    reservation_id: Option<Uuid>,
}

/// It has no ids unless it is the caller's.
#[derive(Serialize)]
struct Claim {
    id: Option<Uuid>,
    lease_id: Option<Uuid>,
    start_date: String,
    end_date: String,
}

fn own_claims(Caller { state, actor, .. }: &Caller) -> BTreeMap<NodeId, Vec<Claim>> {
    let mut claims = BTreeMap::<_, Vec<_>>::new();
    for lease in state.leases.iter().filter(|lease| lease.phase != LeasePhase::Ended && actor.acts_in(lease.project)) {
        for reservation in granted(lease, Notes::of(lease).reservations) {
            for node in reservation.group.iter().flat_map(|(_, group)| &group.nodes) {
                claims.entry(node.id).or_default().push(Claim {
                    id: Some(reservation.id),
                    lease_id: Some(lease.id.0),
                    start_date: date(lease.start),
                    end_date: date(lease.time_of(node).ends()),
                });
            }
        }
    }
    claims
}

fn allocation(caller: &Caller, node: &Node, own: &mut BTreeMap<NodeId, Vec<Claim>>, only: &Only) -> Value {
    let row = views::calendar_row(&caller.state, &caller.actor, node, &(caller.site.engine.now()..Timestamp::MAX));
    let others = row.claims.into_iter().filter(|claim| claim.kind != ClaimKind::Lease).map(|claim| Claim {
        id: None,
        lease_id: None,
        start_date: date(claim.start),
        end_date: date(claim.end.unwrap_or(Timestamp::MAX)),
    });
    let mut claims = own.remove(&node.id).unwrap_or_default();
    claims.extend(others);
    let fits = |asked: Option<Uuid>, id| asked.is_none() || asked == id;
    claims.retain(|claim| fits(only.lease_id, claim.lease_id) && fits(only.reservation_id, claim.id));
    claims.sort_by(|a, b| a.start_date.cmp(&b.start_date));
    json!({"resource_id": host_id(node), "reservations": claims})
}

/// When each node is taken. Other projects' leases, turnaround and maintenance have times and no ids.
#[utoipa::path(get, path = "/blazar/v1/os-hosts/allocations", params(Only), responses((status = OK, body = Object)))]
async fn blazar_list_allocations(caller: Caller, Query(only): Query<Only>) -> Answer {
    let mut own = own_claims(&caller);
    listing("allocations", caller.state.nodes.by_name(None).map(|node| allocation(&caller, node, &mut own, &only)))
}

/// When one node is taken.
#[utoipa::path(get, path = "/blazar/v1/os-hosts/{host}/allocation", params(Only), responses((status = OK, body = Object)))]
async fn blazar_show_allocation(caller: Caller, Path(reference): Path<String>, Query(only): Query<Only>) -> Answer {
    let node = find_host(&caller.state, &reference)?;
    json(&json!({"allocation": allocation(&caller, &node, &mut own_claims(&caller), &only)}))
}

fn floatingip(address: &Resource) -> Value {
    json!({"id": address.id, "floating_ip_address": address.name, "floating_network_id": PUBLIC_NETWORK})
}

/// The site's public addresses.
#[utoipa::path(get, path = "/blazar/v1/floatingips", responses((status = OK, body = Object)))]
async fn blazar_list_floatingips(Caller { state, .. }: Caller) -> Answer {
    let addresses = state.resources.by_name(None).filter(|resource| resource.is_address());
    listing("floatingips", addresses.map(|address| floatingip(address)))
}

/// One public address.
#[utoipa::path(get, path = "/blazar/v1/floatingips/{floatingip}", responses((status = OK, body = Object)))]
async fn blazar_show_floatingip(Caller { state, .. }: Caller, Path(reference): Path<String>) -> Answer {
    let resource = state.resources.find(&reference)?;
    if !resource.is_address() {
        return Err(Refusal::new(Ground::NotFound, format!("{} is not a public address", resource.name)).into());
    }
    json(&json!({"floatingip": floatingip(&resource)}))
}
