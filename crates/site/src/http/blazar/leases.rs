//! Blazar's leases. Each write is one command, however many of the core's it takes.

use super::notes::{Notes, free_name};
use super::reservation::{Granted, Reservation, granted};
use super::{date, invalid};
use crate::http::Routes;
use crate::http::call::{Answer, Call, Caller, json};
use crate::{Failure, views};
use axum::extract::Path;
use axum::http::StatusCode;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use rackshare_core::model::{Lease, LeasePhase, LeaseState};
use rackshare_core::request::{LeaseUpdate, NewLease};
use rackshare_core::{Actor, Ground, Refusal, Result, State, Txn};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use std::collections::BTreeMap;
use std::sync::Arc;
use utoipa::ToSchema;
use utoipa_axum::routes;

/// The list has no pages, so it cannot hold all of history.
const LISTED_AFTER_END: SignedDuration = SignedDuration::from_hours(90 * 24);
/// No lease has more parts. Checked here too, since each is translated while other requests wait.
const MOST_RESERVATIONS: usize = 32;
const DATE_SENT: &str = "%Y-%m-%d %H:%M";

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(blazar_list_leases, blazar_create_lease)).routes(routes!(
        blazar_show_lease,
        blazar_update_lease,
        blazar_delete_lease
    ))
}

/// A new lease needs `name`, `end_date` and `reservations`. An update has only what is to change.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct BlazarLeaseRequest {
    name: Option<String>,
    /// `YYYY-MM-DD HH:MM` in UTC, or `now`.
    start_date: Option<String>,
    end_date: Option<String>,
    /// In an update, each has its `id`.
    #[serde(default)]
    #[schema(value_type = Vec<Object>)]
    reservations: Vec<Map<String, Value>>,
    /// Must be empty.
    #[schema(value_type = Option<Vec<Object>>)]
    events: Option<Vec<Value>>,
    /// Must be null.
    before_end_date: Option<String>,
}

impl BlazarLeaseRequest {
    /// The start and the end, if all else is within what we support.
    fn checked_dates(&self, now: Timestamp) -> Result<[Option<Timestamp>; 2]> {
        if self.before_end_date.is_some() || self.events.as_ref().is_some_and(|events| !events.is_empty()) {
            return Err(invalid(
                "Rackshare does not support a lease's own events or before_end_date; leave them out, and the \
                 project's policy says when it is reminded of the end",
            ));
        }
        if self.reservations.len() > MOST_RESERVATIONS {
            return Err(invalid(format!("a lease has at most {MOST_RESERVATIONS} reservations")));
        }
        let parse = |text: &str| match text {
            "now" => Ok(now),
            _ => DateTime::strptime(DATE_SENT, text)
                .and_then(|time| Offset::UTC.to_timestamp(time))
                .map_err(|_| invalid(format!("{text:.40} is not a date; write YYYY-MM-DD HH:MM, in UTC"))),
        };
        Ok([self.start_date.as_deref().map(parse).transpose()?, self.end_date.as_deref().map(parse).transpose()?])
    }
}

fn view(state: &State, actor: &Actor, lease: &Lease) -> Value {
    let notes = Notes::of(lease);
    let (status, of_reservations) = match lease.phase {
        LeasePhase::Pending => ("PENDING", "pending"),
        LeasePhase::Active => ("ACTIVE", "active"),
        LeasePhase::Ended => ("TERMINATED", "deleted"),
    };
    let degraded = views::lease(state, actor, lease).state == LeaseState::Degraded;
    let reservation = |granted: &Granted| {
        let mut fields = granted.fields();
        fields["id"] = json!(granted.id);
        fields["resource_id"] = json!(granted.id);
        fields["lease_id"] = json!(lease.id);
        fields["status"] = of_reservations.into();
        fields["missing_resources"] = degraded.into();
        fields
    };
    let event = |kind: &str, time, done| {
        let status = if done { "DONE" } else { "UNDONE" };
        json!({"event_type": kind, "time": date(time), "status": status, "lease_id": lease.id})
    };
    json!({
        "id": lease.id,
        "name": notes.name(lease),
        "start_date": date(lease.start),
        "end_date": date(lease.end),
        "status": status,
        "degraded": degraded,
        "project_id": lease.project,
        "user_id": null,
        "trust_id": null,
        "created_at": lease.created.strftime("%Y-%m-%d %H:%M:%S").to_string(),
        "updated_at": null,
        "reservations": granted(lease, notes.reservations.clone()).iter().map(reservation).collect::<Value>(),
        "events": [
            event("start_lease", lease.start, lease.phase != LeasePhase::Pending),
            event("end_lease", lease.end, lease.phase == LeasePhase::Ended),
        ],
    })
}

async fn find(caller: &Caller, reference: &str) -> std::result::Result<Arc<Lease>, Failure> {
    let Caller { site, state, actor, .. } = caller;
    crate::http::leases::find(&site.store, &caller.projects(), state, actor, reference).await
}

/// As it is in `state`, which for the writer is later than when it was found.
fn unless_deleted(state: &State, found: Arc<Lease>) -> Result<Arc<Lease>> {
    let lease = state.leases.get(found.id).cloned().unwrap_or(found);
    if Notes::of(&lease).hide(&lease) {
        return Err(Refusal::new(Ground::NotFound, format!("there is no lease {}; it was deleted", lease.id)));
    }
    Ok(lease)
}

/// The caller's leases, with those that ended in the last 90 days and were not deleted.
#[utoipa::path(get, path = "/blazar/v1/leases", responses((status = OK, body = Object)))]
async fn blazar_list_leases(caller: Caller) -> Answer {
    let Caller { site, state, actor, .. } = &caller;
    let mut leases = BTreeMap::new();
    let mut add = |lease: &Lease| {
        leases.insert(lease.id, (!Notes::of(lease).hide(lease)).then(|| view(state, actor, lease)));
    };
    state.leases.iter().filter(|lease| actor.acts_in(lease.project)).for_each(|lease| add(lease));
    site.store.visit_past_leases(&caller.projects(), site.engine.now() - LISTED_AFTER_END, |lease| add(&lease)).await?;
    json(&BTreeMap::from([("leases", leases.into_values().flatten().collect::<Vec<_>>())]))
}

/// Books hosts, networks and floating IPs, all or none.
#[utoipa::path(post, path = "/blazar/v1/leases", request_body = BlazarLeaseRequest, responses((status = CREATED, body = Object)))]
async fn blazar_create_lease(call: Call<BlazarLeaseRequest>) -> Answer {
    let [start, end] = call.body.checked_dates(call.caller.site.engine.now())?;
    call.write(StatusCode::CREATED, move |txn, actor, body| {
        let (Some(name), Some(_), [_, ..]) = (body.name, end, &body.reservations[..]) else {
            return Err(invalid("a lease needs a name, an end_date and at least one reservation"));
        };
        let mut request = NewLease { name: free_name(txn, actor, &name)?, start, end, ..NewLease::default() };
        let mut notes = Notes::default();
        notes.set_name(name, &request.name)?;
        notes.reservations = body.reservations.into_iter().map(Reservation::parse).collect::<Result<_>>()?;
        notes.reservations.iter().try_for_each(|reservation| reservation.add_to(&mut request, txn))?;
        request.labels = [notes.label()].into();
        txn.create_lease(actor, &request).map(|lease| json!({"lease": view(txn, actor, &lease)}))
    })
    .await
}

/// One lease.
#[utoipa::path(get, path = "/blazar/v1/leases/{lease}", responses((status = OK, body = Object)))]
async fn blazar_show_lease(caller: Caller, Path(lease): Path<String>) -> Answer {
    let lease = unless_deleted(&caller.state, find(&caller, &lease).await?)?;
    json(&json!({"lease": view(&caller.state, &caller.actor, &lease)}))
}

/// Changes a lease's name, dates, and least and most hosts, all or none. One that has ended can only be renamed.
#[utoipa::path(put, path = "/blazar/v1/leases/{lease}", request_body = BlazarLeaseRequest, responses((status = OK, body = Object)))]
async fn blazar_update_lease(Path(lease): Path<String>, call: Call<BlazarLeaseRequest>) -> Answer {
    let found = find(&call.caller, &lease).await?;
    let dates = call.body.checked_dates(call.caller.site.engine.now())?;
    call.write(StatusCode::OK, move |txn, actor, body| {
        let lease = unless_deleted(txn, found)?;
        let lease = match (lease.phase, body.name) {
            (LeasePhase::Ended, Some(name)) if dates == [None; 2] && body.reservations.is_empty() => {
                let mut notes = Notes::of(&lease);
                notes.set_name(name, lease.name.as_str())?;
                txn.label_lease(actor, &lease, notes.label())?
            }
            (LeasePhase::Ended, _) => {
                return Err(Refusal::new(Ground::Conflict, "the lease has ended, so only its name can change"));
            }
            (_, name) => update(txn, actor, &lease, name, dates, body.reservations)?,
        };
        Ok(json!({"lease": view(txn, actor, &lease)}))
    })
    .await
}

fn update(
    txn: &mut Txn,
    actor: &Actor,
    lease: &Lease,
    name: Option<String>,
    [start, end]: [Option<Timestamp>; 2],
    changes: Vec<Map<String, Value>>,
) -> Result<Arc<Lease>> {
    let mut notes = Notes::of(lease);
    // A client can only say the minute, and a lease that started at once has seconds too.
    let start = start.filter(|start| !(0..60).contains(&lease.start.duration_since(*start).as_secs()));
    let mut whole = LeaseUpdate { start, end, ..LeaseUpdate::default() };
    if let Some(name) = name.filter(|name| name != notes.name(lease)) {
        notes.set_name(name.clone(), whole.name.insert(free_name(txn, actor, &name)?))?;
    }
    let mut reservations = granted(lease, notes.reservations);
    let mut sizes = BTreeMap::new();
    for mut change in changes {
        let id = change.remove("id").unwrap_or_default();
        let Some(reservation) = reservations.iter_mut().find(|reservation| json!(reservation.id) == id) else {
            return Err(invalid(format!("the lease has no reservation with the id {:.60}", id.to_string())));
        };
        reservation.asked = reservation.asked.changed(change)?;
        if let (Reservation::Hosts { min, max, .. }, Some((place, group))) = (&reservation.asked, reservation.group) {
            sizes.insert(place, (u32::try_from(group.nodes.len()).unwrap_or(*max), *min, *max));
        }
    }
    notes.reservations = reservations.into_iter().map(|reservation| reservation.asked).collect();
    whole.labels = Some(lease.labels.clone().into_iter().chain([notes.label()]).collect());

    // What shrinks goes first and what grows last, so that no step needs more than the result does.
    let (shrinking, growing): (Vec<_>, Vec<_>) = sizes.into_iter().partition(|(_, (has, _, max))| max <= has);
    let resize = |(group, (has, min, max)): (u32, (u32, u32, u32))| LeaseUpdate {
        group: Some(group),
        nodes: Some(has.clamp(min, max)),
        max: Some(max),
        ..LeaseUpdate::default()
    };
    for step in shrinking.into_iter().map(resize).chain([whole]).chain(growing.into_iter().map(resize)) {
        txn.update_lease(actor, &lease.id.to_string(), &step)?;
    }
    Ok(txn.leases[lease.id].clone())
}

/// Ends or cancels a lease, and hides it from this API. Our own keeps it as history.
#[utoipa::path(delete, path = "/blazar/v1/leases/{lease}", responses((status = NO_CONTENT)))]
async fn blazar_delete_lease(Path(lease): Path<String>, call: Call) -> Answer {
    let found = find(&call.caller, &lease).await?;
    call.write(StatusCode::NO_CONTENT, move |txn, actor, ()| {
        let lease = unless_deleted(txn, found)?;
        let mut notes = Notes::of(&lease);
        notes.deleted = true;
        if txn.label_lease(actor, &lease, notes.label())?.phase != LeasePhase::Ended {
            txn.end_lease(actor, &lease.id.to_string())?;
        }
        Ok(())
    })
    .await
}
