//! Scans, their results and schedules, and the feeds of advisories: views, which are part of `view`, and routes.

use crate::client::Result;
use crate::request::{NewScanSchedule, NewScans};
use crate::view::views;
use crate::{Client, DiskKind, Follower, Since};
use jiff::Timestamp;
use rackshare_findings::{Check, FeedSummary, Report, Severity};
use reqwest::Method;
use reqwest::header::CONTENT_TYPE;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use utoipa::ToSchema;
use uuid::Uuid;

views! {
    pub struct ScannedDisk {
        pub id: Uuid,
        pub name: String,
        pub kind: DiskKind,
    }

    #[derive(Copy, Eq)]
    #[serde(rename_all = "snake_case")]
    pub enum ScanState {
        Waiting,
        Running,
        Failed,
        Done,
    }

    pub struct Scan {
        pub id: Uuid,
        pub disk: ScannedDisk,
        pub state: ScanState,
        /// Why it failed, or does not get on.
        pub problem: Option<String>,
    }

    pub struct CancelledScans {
        pub cancelled: usize,
    }

    /// A report in numbers. The site stores it, so a new field needs a default.
    pub struct ScanTally {
        #[schema(value_type = String, format = DateTime)]
        pub scanned_at: Timestamp,
        #[schema(value_type = Vec<String>)]
        pub checks: BTreeSet<Check>,
        /// This and the next two are of the last scan that read the packages.
        pub system: Option<String>,
        pub packages: usize,
        /// Null if the packages were not matched against advisories, so that any may apply.
        pub vulnerabilities: Option<usize>,
        pub findings: usize,
        /// Of the vulnerabilities and the findings.
        #[schema(value_type = Option<String>)]
        pub worst: Option<Severity>,
        /// How many things were not scanned.
        pub gaps: usize,
    }

    /// A project's latest for a disk.
    pub struct ScanResult {
        pub scan: Uuid,
        pub disk: ScannedDisk,
        #[serde(flatten)]
        pub tally: ScanTally,
    }

    pub struct ScanSchedule {
        pub id: Uuid,
        pub name: String,
        pub project: String,
        /// Null for all of the project's volumes.
        pub disk: Option<ScannedDisk>,
        pub every_s: u32,
        #[schema(value_type = String, format = DateTime)]
        pub next: Timestamp,
        #[schema(value_type = Vec<String>)]
        pub checks: BTreeSet<Check>,
        pub since: Since,
    }
}

impl Client {
    pub async fn request_scans(&self, request: &NewScans) -> Result<Vec<Scan>> {
        self.submit(Method::POST, &["scans"], request).await
    }

    /// Those that wait, run or have failed.
    pub async fn scans(&self) -> Result<Vec<Scan>> {
        self.list("scans", &(), usize::MAX).await
    }

    pub async fn cancel_scans(&self) -> Result<CancelledScans> {
        self.call(Method::DELETE, &["scans"]).await
    }

    pub fn follow_scan(&self, scan: Uuid) -> Follower<Scan> {
        self.follow("scans", &scan.to_string())
    }

    pub async fn scan_report(&self, scan: Uuid) -> Result<Report> {
        self.call(Method::GET, &["scans", &scan.to_string(), "report"]).await
    }

    /// With `advisory`, those that have it and those that were not matched.
    pub async fn scan_results(&self, advisory: Option<&str>) -> Result<Vec<ScanResult>> {
        self.list("scan-results", &[("advisory", advisory)], usize::MAX).await
    }

    pub async fn last_scan_report(&self, target: &str) -> Result<Report> {
        self.call(Method::GET, &["scan-results", target]).await
    }

    pub async fn scan_schedules(&self) -> Result<Vec<ScanSchedule>> {
        self.list("scan-schedules", &(), usize::MAX).await
    }

    pub async fn create_scan_schedule(&self, request: &NewScanSchedule) -> Result<ScanSchedule> {
        self.submit(Method::POST, &["scan-schedules"], request).await
    }

    pub async fn delete_scan_schedule(&self, schedule: &str) -> Result<()> {
        self.call(Method::DELETE, &["scan-schedules", schedule]).await
    }

    pub async fn feeds(&self) -> Result<Vec<FeedSummary>> {
        self.list("feeds", &(), usize::MAX).await
    }

    /// Replaces the feed of the same release. It may take any time, since a compiled feed is large.
    pub async fn put_feed(&self, compiled: Vec<u8>) -> Result<FeedSummary> {
        let request = self.request(Method::PUT, &["feeds", "content"])?;
        self.decode(self.send(request.header(CONTENT_TYPE, "application/octet-stream").body(compiled)).await?).await
    }
}
