//! Scans, their results and their schedules. Each route is for the members of one project, in their own right.

use super::Routes;
use super::call::{Answer, Call, Caller, json};
use super::paging::Paging;
use crate::{Failure, views};
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use rackshare_api::request::{NewScanSchedule, NewScans};
use rackshare_api::view::{CancelledScans, Page, Scan, ScanResult, ScanSchedule, ScanState};
use rackshare_core::{DiskId, Ground, Refusal, ScanId};
use rackshare_findings::Gap;
use rackshare_store::Results;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;
use uuid::Uuid;

/// Rules grow when they are written as JSON.
const PLAN_MIB: usize = 8;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_scans, request_scans, cancel_scans))
        .routes(routes!(show_scan))
        .routes(routes!(scan_report))
        .routes(routes!(list_scan_results))
        .routes(routes!(last_scan_report))
        .routes(routes!(list_scan_schedules, create_scan_schedule))
        .routes(routes!(delete_scan_schedule))
}

fn no_such_scan(id: Uuid) -> Failure {
    let causes = "it may have been cancelled, lost its disk, or given way to a later scan of that disk";
    Refusal::new(Ground::NotFound, format!("there is no scan {id}; {causes}")).into()
}

/// Queues a scan of each disk.
#[utoipa::path(post, path = "/v1/scans", request_body = NewScans, responses((status = ACCEPTED, body = Vec<Scan>)))]
async fn request_scans(call: Call<NewScans, PLAN_MIB, PLAN_MIB>) -> Answer {
    let is_served = call.caller.site.link.is_connected();
    call.write(StatusCode::ACCEPTED, move |txn, actor, request| {
        let scans = txn.request_scans(actor, &request)?;
        Ok(scans.iter().map(|scan| views::scan(txn, scan, is_served)).collect::<Vec<_>>())
    })
    .await
}

/// The project's scans that wait, run or have failed.
#[utoipa::path(get, path = "/v1/scans", params(Paging), responses((status = OK, body = Page<Scan>)))]
async fn list_scans(Caller { site, state, actor, .. }: Caller, Query(paging): Query<Paging>) -> Answer {
    let (project, is_served) = (state.scanning_project(&actor)?, site.link.is_connected());
    let after = paging.cursor(|text| Uuid::try_parse(text).ok())?.unwrap_or_default();
    let own = state.scans.after(ScanId(after)).filter(|scan| scan.project == project);
    paging.page(own, |scan| scan.id.to_string(), |scan| views::scan(&state, scan, is_served))
}

/// Cancels all of the project's scans that wait or run.
#[utoipa::path(delete, path = "/v1/scans", responses((status = OK, body = CancelledScans)))]
async fn cancel_scans(call: Call) -> Answer {
    call.write(StatusCode::OK, |txn, actor, ()| Ok(CancelledScans { cancelled: txn.cancel_scans(actor)? })).await
}

/// One scan, until the next of its disk has ended. It can be followed.
#[utoipa::path(get, path = "/v1/scans/{scan}", responses((status = OK, body = Scan)))]
async fn show_scan(caller: Caller, Path(id): Path<Uuid>) -> Answer {
    let site = &caller.site.clone();
    caller
        .follow(|state, actor| async move {
            let project = state.scanning_project(&actor)?;
            if let Some(scan) = state.scans.get(ScanId(id)).filter(|scan| scan.project == project) {
                return Ok(views::scan(&state, scan, site.link.is_connected()));
            }
            let stored = site.store.scan_summaries(project, Results::OfScan(ScanId(id)), 1).await?;
            let result =
                stored.first().and_then(|it| views::scan_result(&state, it)).ok_or_else(|| no_such_scan(id))?;
            Ok(Scan { id, disk: result.disk, state: ScanState::Done, problem: None })
        })
        .await
}

/// The report of a scan that is done, matched against today's advisories.
#[utoipa::path(get, path = "/v1/scans/{scan}/report", responses((status = OK, body = Object)))]
async fn scan_report(Caller { site, state, actor, .. }: Caller, Path(id): Path<Uuid>) -> Answer {
    let project = state.scanning_project(&actor)?;
    if state.scans.get(ScanId(id)).is_some_and(|scan| scan.project == project) {
        return Err(Failure::conflict(format!("the scan {id} has failed or is not done yet, so it has no report")));
    }
    json(&site.scans.report(project, Results::OfScan(ScanId(id))).await?.ok_or_else(|| no_such_scan(id))?)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Having {
    /// An advisory's id or alias. Only disks that have it are listed, and those whose packages were not all matched.
    advisory: Option<String>,
}

/// The project's latest result for each disk, in numbers.
#[utoipa::path(get, path = "/v1/scan-results", params(Paging, Having), responses((status = OK, body = Page<ScanResult>)))]
async fn list_scan_results(caller: Caller, Query(paging): Query<Paging>, Query(having): Query<Having>) -> Answer {
    let Caller { site, state, actor, .. } = caller;
    let (project, advisory) = (state.scanning_project(&actor)?, having.advisory.as_deref().map(str::trim));
    if advisory.is_some_and(|id| !(1..=200).contains(&id.len()) || !id.chars().all(|c| c.is_ascii_graphic())) {
        return Err(Failure::invalid("an advisory is named by one word, like CVE-2024-3094"));
    }
    let disk = DiskId(paging.cursor(|text| Uuid::try_parse(text).ok())?.unwrap_or_default());
    let stored = site.store.scan_summaries(project, Results::After { disk, advisory }, paging.to_fetch()).await?;
    let state = site.engine.snapshot();
    paging.sparse_page(stored, |it| it.disk.to_string(), |it| views::scan_result(&state, &it))
}

/// The report of a node's, a volume's or an image's last scan, matched against today's advisories. No disk is read.
#[utoipa::path(get, path = "/v1/scan-results/{target}", responses((status = OK, body = Object)))]
async fn last_scan_report(Caller { site, state, actor, .. }: Caller, Path(target): Path<String>) -> Answer {
    let (project, disk) = (state.scanning_project(&actor)?, state.scan_target(&actor, &target)?);
    let (kind, name) = (disk.kind, &disk.name);
    let never = format!("the {kind} {name} has not been scanned; run `rackshare scan {kind}:{name}`");
    let report = site.scans.report(project, Results::OfDisk(disk.id)).await?;
    let mut report = report.ok_or(Refusal::new(Ground::NotFound, never))?;
    if let Some((_, reason)) = state.failed_scan(project, disk.id) {
        report.observed.not_scanned.push(Gap { check: None, reason: format!("a later scan failed: {reason}") });
    }
    json(&report)
}

/// The project's schedules.
#[utoipa::path(get, path = "/v1/scan-schedules", params(Paging), responses((status = OK, body = Page<ScanSchedule>)))]
async fn list_scan_schedules(Caller { state, actor, .. }: Caller, Query(paging): Query<Paging>) -> Answer {
    let project = state.scanning_project(&actor)?;
    paging.by_name(&state.scan_schedules, |it| it.project == project, |it| views::scan_schedule(&state, it))
}

/// Has a disk, or all of the project's volumes, scanned again and again. The first time is within an hour.
#[utoipa::path(post, path = "/v1/scan-schedules", request_body = NewScanSchedule, responses((status = CREATED, body = ScanSchedule)))]
async fn create_scan_schedule(call: Call<NewScanSchedule, PLAN_MIB, PLAN_MIB>) -> Answer {
    call.write(StatusCode::CREATED, |txn, actor, request| {
        let schedule = txn.schedule_scans(actor, &request)?;
        Ok(views::scan_schedule(txn, &schedule))
    })
    .await
}

/// Deletes a schedule. Scans that it has queued still run.
#[utoipa::path(delete, path = "/v1/scan-schedules/{schedule}", responses((status = NO_CONTENT)))]
async fn delete_scan_schedule(Path(schedule): Path<String>, call: Call) -> Answer {
    call.write(StatusCode::NO_CONTENT, move |txn, actor, ()| txn.unschedule_scans(actor, &schedule)).await
}
