//! Reading the calendar: node by node, as iCalendar, and added up.

use super::Routes;
use super::call::{Answer, Caller, json};
use super::nodes::Matching;
use super::paging::Paging;
use crate::site::Services;
use crate::usage::Tally;
use crate::{Failure, Keys, icalendar, views};
use axum::extract::{Path, Query, State};
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::IntoResponse;
use jiff::{SignedDuration, Timestamp};
use rackshare_api::view::{CalendarFeed, CalendarRow, Page, UsageReport};
use rackshare_core::{Actor, Filter, Ground, Refusal, Secret, TokenId};
use serde::Deserialize;
use std::ops::Range;
use std::sync::Arc;
use utoipa::IntoParams;
use utoipa_axum::routes;
use uuid::Uuid;

pub(super) const DAY: SignedDuration = SignedDuration::from_hours(24);

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(show_calendar))
        .routes(routes!(show_icalendar))
        .routes(routes!(feed_address))
        .routes(routes!(read_feed))
        .routes(routes!(report_usage))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Period {
    #[param(value_type = Option<String>, format = DateTime)]
    pub from: Option<Timestamp>,
    #[param(value_type = Option<String>, format = DateTime)]
    pub to: Option<Timestamp>,
}

pub(super) fn ordered(from: Timestamp, to: Timestamp) -> Result<Range<Timestamp>, Failure> {
    if from < to {
        Ok(from..to)
    } else {
        Err(Failure::invalid(format!("the period's end, {to:.0}, is not after its start, {from:.0}")))
    }
}

/// Each node's present and coming claims, from now for a week by default. Other projects' leases show as busy.
#[utoipa::path(get, path = "/v1/calendar", params(Paging, Matching, Period), responses((status = OK, body = Page<CalendarRow>)))]
async fn show_calendar(
    Caller { site, state, actor, .. }: Caller,
    Query(paging): Query<Paging>,
    Query(matching): Query<Matching>,
    Query(period): Query<Period>,
) -> Answer {
    let filter = Filter::new(matching.filter.as_deref(), &state)?;
    let from = period.from.unwrap_or(site.engine.now());
    let shown = ordered(from, period.to.unwrap_or(from.checked_add(DAY * 7).unwrap_or(Timestamp::MAX)))?;
    paging.by_name(
        &state.nodes,
        |node| filter.matches(node, &state),
        |node| CalendarRow {
            offers: views::offers_on(&state, &actor, node, rackshare_core::Span::between(shown.start, shown.end)),
            ..views::calendar_row(&state, &actor, node, &shown)
        },
    )
}

fn ics(site: &Services, state: &rackshare_core::State, actor: &Actor) -> Answer {
    let headers = [(CONTENT_TYPE, "text/calendar; charset=utf-8"), (CACHE_CONTROL, "no-store")];
    Ok((headers, icalendar::feed(state, actor, site.engine.now())).into_response())
}

/// The caller's pending and active leases, and maintenance, as iCalendar.
#[utoipa::path(get, path = "/v1/calendar.ics", responses((status = OK, content_type = "text/calendar")))]
async fn show_icalendar(Caller { site, state, actor, .. }: Caller) -> Answer {
    ics(&site, &state, &actor)
}

/// Where a calendar program can subscribe to the same, without the token.
#[utoipa::path(get, path = "/v1/calendar/feed", responses((status = OK, body = CalendarFeed)))]
async fn feed_address(Caller { site, actor, .. }: Caller) -> Answer {
    let id = actor.token.id;
    json(&CalendarFeed { path: Secret(format!("/v1/calendar/feeds/{id}.{}.ics", site.engine.world.keys.feed_key(id))) })
}

/// A feed. Its address is its only key.
#[utoipa::path(get, path = "/v1/calendar/feeds/{feed}", security(()), responses((status = OK, content_type = "text/calendar")))]
async fn read_feed(State(site): State<Arc<Services>>, Path(feed): Path<String>) -> Answer {
    let state = site.engine.snapshot();
    let actor = feed.strip_suffix(".ics").and_then(|feed| feed.split_once('.')).and_then(|(id, key)| {
        let token = state.tokens.get(TokenId(Uuid::try_parse(id).ok()?))?;
        // Hashes are compared, so that the time taken says nothing of the key.
        let [given, right] =
            [key.into(), site.engine.world.keys.feed_key(token.id)].map(|key| Keys::digest(&Secret(key)));
        state.authenticate(&token.digest, None, site.engine.now()).ok().filter(|_| given == right)
    });
    let unknown = || {
        Refusal::new(
            Ground::NotFound,
            "there is no such feed, or its token has ended; `rackshare calendar --feed` gives a new one",
        )
    };
    ics(&site, &state, &actor.ok_or_else(unknown)?)
}

/// Leased and used time, and lead times, for the caller's projects. The default is the last 30 days.
#[utoipa::path(get, path = "/v1/usage", params(Period), responses((status = OK, body = UsageReport)))]
async fn report_usage(caller: Caller, Query(period): Query<Period>) -> Answer {
    let Caller { site, state, actor, .. } = &caller;
    let now = site.engine.now();
    let to = period.to.unwrap_or(now);
    let period = ordered(period.from.unwrap_or(to.checked_sub(DAY * 30).unwrap_or(Timestamp::MIN)), to)?;
    let mut tally = Tally::new(period.clone(), now);
    state
        .leases
        .iter()
        .filter(|lease| actor.acts_in(lease.project))
        .for_each(|lease| tally.add(lease, state.usage(lease, now)));
    // One that has become history since the snapshot is counted already.
    let past = |lease: rackshare_core::model::Lease| {
        if state.leases.get(lease.id).is_none() {
            tally.add(&lease, lease.usage)
        }
    };
    site.store.visit_past_leases(&caller.projects(), period.start, past).await?;
    json(
        &tally
            .report(actor.is_operator().then(|| state.machines.iter().filter(|machine| machine.is_managed()).count())),
    )
}
