//! Leases: the live ones from the snapshot, and ended ones from the database.

use super::Routes;
use super::call::{Answer, Call, Caller, json};
use super::paging::Paging;
use crate::{Failure, views};
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use rackshare_api::request::{LeaseUpdate, NewLease, NodeGroup, NodeRelease, NodeReplacement, NodeTurnDown};
use rackshare_api::view::{Lease, Page};
use rackshare_attest::ima::AllowList;
use rackshare_core::model::{self, LeasePhase, Role};
use rackshare_core::{Actor, Ground, LeaseId, State, Txn};
use rackshare_store::{Projects, Store};
use serde::Deserialize;
use std::collections::BTreeMap;
use std::sync::Arc;
use utoipa::IntoParams;
use utoipa_axum::routes;
use uuid::Uuid;

/// It has room for the largest, in JSON.
type WithAllowList<B> = Call<B, 2, 2>;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_leases, create_lease))
        .routes(routes!(show_lease, update_lease, end_lease))
        .routes(routes!(release_nodes))
        .routes(routes!(replace_node))
        .routes(routes!(turn_down_node))
}

fn check_allow_list(text: Option<&str>) -> Result<(), Failure> {
    text.map(AllowList::parse).transpose().map(drop).map_err(Failure::invalid)
}

/// A name that no present lease has means the last that had it.
pub(super) async fn find(
    store: &Store,
    projects: &Projects,
    state: &State,
    actor: &Actor,
    reference: &str,
) -> Result<Arc<model::Lease>, Failure> {
    let unknown = match state.find_lease(actor, reference) {
        Err(refusal) if refusal.ground == Ground::NotFound => refusal,
        found => return Ok(found?),
    };
    let being_cleaned =
        state.leases.iter().filter(|lease| lease.name.as_str() == reference && actor.acts_in(lease.project));
    let past = store.past_lease(projects, reference).await?.map(Arc::new);
    being_cleaned.cloned().chain(past).max_by_key(|lease| lease.id).ok_or(unknown.into())
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct WithEnded {
    /// Ended leases too.
    #[serde(default)]
    all: bool,
}

/// The caller's leases, oldest first. Operators see every project's.
#[utoipa::path(get, path = "/v1/leases", params(Paging, WithEnded), responses((status = OK, body = Page<Lease>)))]
async fn list_leases(
    caller: Caller,
    Query(paging): Query<Paging>,
    Query(WithEnded { all }): Query<WithEnded>,
) -> Answer {
    let Caller { state, actor, .. } = &caller;
    let after = LeaseId(paging.cursor(|text| Uuid::try_parse(text).ok())?.unwrap_or_default());
    let shown = |lease: &&Arc<model::Lease>| actor.acts_in(lease.project) && (all || lease.phase != LeasePhase::Ended);
    let mut leases: BTreeMap<_, _> = state
        .leases
        .after(after)
        .filter(shown)
        .take(paging.to_fetch())
        .map(|lease| (lease.id, lease.clone()))
        .collect();
    if all {
        // Read after the snapshot, so a lease that became history in between is in both, and never in neither.
        for lease in caller.site.store.past_leases(&caller.projects(), after, paging.to_fetch()).await? {
            leases.entry(lease.id).or_insert(lease.into());
        }
    }
    paging.page(leases.into_values(), |lease| lease.id.to_string(), |lease| views::lease(state, actor, &lease))
}

/// Books nodes, VLANs and resources, all or none. The answer is 409 when they do not fit.
#[utoipa::path(post, path = "/v1/leases", request_body = NewLease, responses((status = CREATED, body = Lease), (status = OK, description = "A quote.", body = Lease)))]
async fn create_lease(mut call: WithAllowList<NewLease>) -> Answer {
    check_allow_list(call.body.allow.as_deref())?;
    // The earlier lease may be history, which the core does not have. No lease has more parts than this.
    let Caller { site, state, actor, .. } = &call.caller;
    for group in call.body.nodes.iter_mut().take(32) {
        if let Some(earlier) = group.like.take_if(|_| group.count.is_none() && group.names.is_empty()) {
            let earlier = find(&site.store, &call.caller.projects(), state, actor, &earlier).await?;
            if earlier.nodes().next().is_none() {
                return Err(Failure::invalid(format!("the lease {} has no nodes; name another", earlier.name)));
            }
            *group = NodeGroup { names: earlier.nodes().map(|node| node.name.to_string()).collect(), ..group.clone() };
        }
    }
    let create = |txn: &mut Txn, actor: &Actor, body: NewLease| {
        txn.create_lease(actor, &body).map(|lease| views::lease(txn, actor, &lease))
    };
    if call.body.dry_run {
        call.write_or_preview(true, create).await
    } else {
        call.write(StatusCode::CREATED, create).await
    }
}

/// One lease. With `If-None-Match` and `Prefer: wait=SECONDS`, it answers when the lease differs.
#[utoipa::path(get, path = "/v1/leases/{lease}", responses((status = OK, body = Lease), (status = NOT_MODIFIED)))]
async fn show_lease(caller: Caller, Path(lease): Path<String>) -> Answer {
    let (store, projects, lease) = (&caller.site.store.clone(), &caller.projects(), &lease);
    caller
        .follow(|state, actor| async move {
            Ok(views::lease(&state, &actor, &*find(store, projects, &state, &actor, lease).await?))
        })
        .await
}

/// Changes a lease's times or size. One that has started keeps its nodes, and pending ones move out of its way.
#[utoipa::path(patch, path = "/v1/leases/{lease}", request_body = LeaseUpdate, responses((status = OK, body = Lease)))]
async fn update_lease(Path(lease): Path<String>, call: WithAllowList<LeaseUpdate>) -> Answer {
    check_allow_list(call.body.allow.as_deref())?;
    let dry_run = call.body.dry_run;
    call.write_or_preview(dry_run, move |txn, actor, body| {
        txn.update_lease(actor, &lease, &body).map(|lease| views::lease(txn, actor, &lease))
    })
    .await
}

/// Gives single nodes back early. Their volumes stay.
#[utoipa::path(post, path = "/v1/leases/{lease}/release", request_body = NodeRelease, responses((status = OK, body = Lease)))]
async fn release_nodes(Path(lease): Path<String>, call: Call<NodeRelease>) -> Answer {
    call.write(StatusCode::OK, move |txn, actor, body| {
        txn.release_nodes(actor, &lease, &body.nodes).map(|lease| views::lease(txn, actor, &lease))
    })
    .await
}

/// Exchanges a node for another that matches, on which its volume boots.
#[utoipa::path(post, path = "/v1/leases/{lease}/replace", request_body = NodeReplacement, responses((status = OK, body = Lease)))]
async fn replace_node(Path(lease): Path<String>, call: Call<NodeReplacement>) -> Answer {
    call.write(StatusCode::OK, move |txn, actor, body| {
        txn.replace_node(actor, &lease, &body.node).map(|lease| views::lease(txn, actor, &lease))
    })
    .await
}

/// For a tenant whose own verifier rejects a node. The lease gets another if there is one, and otherwise releases it.
#[utoipa::path(post, path = "/v1/leases/{lease}/turn-down", request_body = NodeTurnDown, responses((status = OK, body = Lease)))]
async fn turn_down_node(Path(lease): Path<String>, call: Call<NodeTurnDown>) -> Answer {
    call.write(StatusCode::OK, move |txn, actor, body| {
        txn.turn_down_node(actor, &lease, &body).map(|lease| views::lease(txn, actor, &lease))
    })
    .await
}

/// Ends or cancels a lease. Its volumes stay. Ending one that has ended is no error.
#[utoipa::path(delete, path = "/v1/leases/{lease}", responses((status = OK, body = Lease)))]
async fn end_lease(Path(reference): Path<String>, call: Call) -> Answer {
    let (site, projects, actor) = (call.caller.site.clone(), call.caller.projects(), call.caller.actor.clone());
    let named = reference.clone();
    match call
        .write(StatusCode::OK, move |txn, actor, ()| {
            txn.end_lease(actor, &named).map(|lease| views::lease(txn, actor, &lease))
        })
        .await
    {
        Err(Failure::Refused(refusal)) if refusal.ground == Ground::NotFound => {
            let state = site.engine.snapshot();
            let lease = find(&site.store, &projects, &state, &actor, &reference).await?;
            actor.require(lease.project, Role::Member)?;
            if lease.phase == LeasePhase::Ended {
                json(&views::lease(&state, &actor, &lease))
            } else {
                Err(refusal.into())
            }
        }
        answer => answer,
    }
}
