//! The routes that a provisioner calls, with a token of its own kind.

use super::Routes;
use super::call::{Answer, Call, Caller, json};
use super::streams::{switching, upgrade};
use crate::provisioning;
use axum::body::Body;
use axum::extract::{Path, Request};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use rackshare_api::provisioning::{Hello, MOST_OBSERVED_BYTES, Report, ScanAnswer, ScanCall, ScanOrder, Work};
use rackshare_core::model::{Provisioner, Room};
use rackshare_core::{Ground, ProvisionerId, Refusal, Vlan};
use std::convert::Infallible;
use utoipa_axum::routes;
use uuid::Uuid;

const REPORTS_MIB: usize = 16;
const ANSWER_MIB: usize = (MOST_OBSERVED_BYTES >> 20) + 1;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(open_feed))
        .routes(routes!(report))
        .routes(routes!(dial))
        .routes(routes!(order_scan))
        .routes(routes!(answer_scan))
}

/// The provisioner's orders, a line of JSON at a time.
#[utoipa::path(post, path = "/v1/provisioner/work", request_body = Hello, responses((status = OK, body = Work, content_type = "application/x-ndjson")))]
async fn open_feed(call: Call<Hello>) -> Answer {
    let (site, revoked) = (call.caller.site.clone(), call.caller.until_denied(|_, _| true));
    let id = ProvisionerId(call.body.id);
    call.caller.actor.require_provisioner()?;
    site.link.expect(id);
    call.write(StatusCode::OK, move |txn, actor, hello| {
        let Hello { pool, name, legs, portal, gateway, uplink_vlan, stages, .. } = hello;
        let (uplink, room) = (uplink_vlan.map(Vlan), Room::default());
        let stages = stages.into_iter().map(|build| (build.architecture, build.sha256)).collect();
        txn.admit_provisioner(
            actor,
            Provisioner { id, name, pool, portal, legs, gateway, uplink, lost: false, room, stages },
        )
    })
    .await?;
    let (sender, mut lines) = tokio::sync::mpsc::channel(4);
    tokio::spawn(async move {
        tokio::select! { biased; () = revoked => {}, () = site.link.feed(&site.engine, id, sender) => {} }
    });
    let lines = futures_util::stream::poll_fn(move |context| {
        lines.poll_recv(context).map(|line| line.map(Ok::<_, Infallible>))
    });
    Ok(([(CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)).into_response())
}

/// What the provisioner has done and seen. Reports about things that are gone are dropped.
#[utoipa::path(post, path = "/v1/provisioner/reports", request_body = Vec<Report>, responses((status = NO_CONTENT)))]
async fn report(call: Call<Vec<Report>, REPORTS_MIB>) -> Answer {
    let Caller { site, state, actor, .. } = &call.caller;
    actor.require_provisioner()?;
    let (patience, mut silent) = (site.engine.world.config.failover_after.unsigned_abs(), Vec::new());
    for report in &call.body {
        if let Report::Alive { provisioner, space } = *report {
            silent = site.link.hear(state, ProvisionerId(provisioner), space, patience);
        }
    }
    call.write(StatusCode::NO_CONTENT, move |txn, actor, reports| {
        actor.require_provisioner()?;
        if !silent.is_empty() {
            txn.provisioners_lost(&silent);
        }
        reports.into_iter().for_each(|report| provisioning::apply(txn, report));
        Ok(())
    })
    .await
}

/// The provisioner's end of a stream that the feed asked for.
#[utoipa::path(get, path = "/v1/provisioner/streams/{stream}", responses((status = SWITCHING_PROTOCOLS)))]
async fn dial(caller: Caller, Path(stream): Path<Uuid>, request: Request) -> Answer {
    caller.actor.require_provisioner()?;
    match caller.site.link.dialled(stream, upgrade(request)?) {
        true => Ok(switching()),
        false => Err(Refusal::new(Ground::NotFound, "nobody waits for that stream any more").into()),
    }
}

/// The order for a scan that the feed called for.
#[utoipa::path(post, path = "/v1/provisioner/scan-orders", request_body = ScanCall, responses((status = OK, body = ScanOrder)))]
async fn order_scan(Call { caller, body, .. }: Call<ScanCall>) -> Answer {
    caller.actor.require_provisioner()?;
    json(&caller.site.scans.order(&body).await?)
}

/// How a scan ended. Only the provisioner that it was given to may say, and only once.
#[utoipa::path(post, path = "/v1/provisioner/scan-answers", request_body = ScanAnswer, responses((status = NO_CONTENT)))]
async fn answer_scan(Call { caller, body, .. }: Call<ScanAnswer, ANSWER_MIB>) -> Answer {
    caller.actor.require_provisioner()?;
    caller.site.scans.clone().take(body).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}
