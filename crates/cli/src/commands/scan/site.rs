//! Having a site scan nodes, volumes and images.

use super::{OutputArgs, PlanArgs};
use crate::Global;
use crate::local_disk::read_passphrase;
use crate::output::note;
use crate::wait::{self, patiently};
use anyhow::{Context, Result};
use rackshare_api::request::{NewScans, ScanOptions};
use rackshare_api::view::{Scan, ScanState};
use rackshare_api::{Client, ClientError, Secret, Since};
use rackshare_findings::{Gap, Observed, Report};
use std::path::Path;

const HEADING: &str = "At a site";

#[derive(clap::Args, Debug)]
pub(super) struct SiteArgs {
    /// Nodes, volumes or images; write node:NAME, volume:NAME or image:NAME where a name is not enough
    #[arg(value_name = "TARGET", conflicts_with = "advisories")]
    targets: Vec<String>,
    /// Scan all of the project's volumes
    #[arg(long, conflicts_with = "advisories", help_heading = HEADING)]
    all: bool,
    /// Queue the scans, and do not wait for their reports
    #[arg(long, conflicts_with_all = ["disk", "root", "fail_on", "format"], help_heading = HEADING)]
    no_wait: bool,
    /// Read no disk: show the last scan, matched against today's advisories
    #[arg(long, help_heading = HEADING)]
    #[arg(conflicts_with_all = ["disk", "root", "all", "no_wait", "only", "rules", "yara", "since", "key_file"])]
    last: bool,
}

pub(super) fn options(plan: &PlanArgs, since: Since, key_file: Option<&Path>) -> Result<ScanOptions> {
    Ok(ScanOptions { plan: plan.plan()?, since, disk_key: key_file.map(read_passphrase).transpose()?.map(Secret) })
}

impl SiteArgs {
    pub(super) fn is_asked(&self) -> bool {
        self.all || !self.targets.is_empty()
    }

    pub(super) async fn run(self, global: &Global, options: ScanOptions, output: &OutputArgs) -> Result<()> {
        let (client, is_one) = (global.client()?, self.targets.len() == 1);
        let mut reports = Vec::new();
        if self.last {
            for target in &self.targets {
                reports.push(client.last_scan_report(target).await?);
            }
        } else {
            let scans = client.request_scans(&NewScans { targets: self.targets, all: self.all, options }).await?;
            if self.no_wait {
                return global.output().list(&scans, "");
            }
            reports = reports_of(&client, scans).await?;
        }
        match is_one {
            true => output.present(global, reports.pop().context("the site gave no report")?),
            false => output.present_all(global, reports),
        }
    }
}

/// A scan that gives no report is one in which nothing was scanned.
async fn reports_of(client: &Client, scans: Vec<Scan>) -> Result<Vec<Report>> {
    let (mut reports, mut told) = (Vec::new(), None);
    let bar = indicatif::ProgressBar::new(scans.len() as u64).with_finish(indicatif::ProgressFinish::AndClear);
    for scan in scans {
        let (id, target) = (scan.id, scan.disk.name.clone());
        let has_ended = |scan: &Scan| {
            let has_ended = matches!(scan.state, ScanState::Done | ScanState::Failed);
            if let Some(problem) = scan.problem.as_ref().filter(|it| !has_ended && told.as_ref() != Some(*it)) {
                bar.suspend(|| note(format_args!("waiting: {problem}")));
                told = Some(problem.clone());
            }
            Ok(has_ended)
        };
        let report = match wait::until(scan, || client.follow_scan(id), has_ended).await {
            Ok(Scan { state: ScanState::Failed, problem, .. }) => Ok(unscanned(&target, problem.unwrap_or_default())),
            Ok(_) => patiently(async || client.scan_report(id).await).await.map_err(Into::into),
            Err(error) => Err(error),
        };
        reports.push(report.or_else(|error: anyhow::Error| match error.downcast_ref() {
            Some(ClientError::Refused(problem)) if problem.status == 404 => Ok(unscanned(&target, error.to_string())),
            _ => Err(error),
        })?);
        bar.inc(1);
    }
    Ok(reports)
}

fn unscanned(target: &str, reason: String) -> Report {
    let observed = Observed { not_scanned: vec![Gap { check: None, reason }], ..Observed::default() };
    Report {
        target: target.into(),
        scanned_at: jiff::Timestamp::now(),
        observed,
        vulnerabilities: Vec::new(),
        feed: None,
    }
}
