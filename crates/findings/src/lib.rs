//! What a scan is asked to do, and what it finds.
//!
//! The scanner, the provisioner, the site and the command line all carry these, and the database holds their JSON: a new
//! field needs a default. The texts come from tenants' disks, so whoever stores one limits its size.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Check {
    /// The installed packages, and their vulnerabilities.
    Packages,
    /// Files that differ from their package's checksums.
    Integrity,
    /// What differs from an earlier state of the disk.
    Changes,
    /// Persistence places, replaced system programs, YARA and ClamAV.
    Malware,
    Configuration,
}

impl Check {
    pub const ALL: [Self; 5] = [Self::Packages, Self::Integrity, Self::Changes, Self::Malware, Self::Configuration];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// An advisory that gives none.
    Unknown,
    Low,
    Medium,
    High,
    Critical,
}

/// A file of the user's, with the name by which errors and findings speak of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Document {
    pub name: String,
    pub text: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Plan {
    pub checks: BTreeSet<Check>,
    /// Configuration rules and allow-lists, beside the built-in ones.
    pub rules: Vec<Document>,
    pub yara: Vec<Document>,
}

impl Default for Plan {
    fn default() -> Self {
        Self { checks: Check::ALL.into(), rules: Vec::new(), yara: Vec::new() }
    }
}

impl Plan {
    /// Whether changes are asked for by name. Among all the checks, they are told only where there is an earlier state.
    pub fn names_changes(&self) -> bool {
        self.checks.contains(&Check::Changes) && self.checks.len() < Check::ALL.len()
    }
}

/// From `os-release`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Distribution {
    /// `ID`
    pub id: String,
    /// `VERSION_ID`, which a rolling release lacks.
    pub version: String,
    /// `PRETTY_NAME`
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Manager {
    Dpkg,
    Rpm,
    Apk,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Package {
    pub name: String,
    /// Whole, as its manager prints it: `1:2.3-4`. An rpm has an epoch here only if its header has one.
    pub version: String,
    pub architecture: String,
    pub manager: Manager,
    /// What it was built from, which is its own name and version if the database says nothing.
    pub source: String,
    /// A source rpm's name tells no epoch, so this has none.
    pub source_version: String,
    /// An rpm's module and stream, as `nodejs:18`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub module: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inventory {
    pub distribution: Option<Distribution>,
    /// Sorted.
    pub packages: Vec<Package>,
}

/// Two with the same check, rule and subject are the same finding, whichever scan made them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Finding {
    pub check: Check,
    /// As `user-added`.
    pub rule: String,
    /// A path, or the name of a user, a key or a service.
    pub subject: String,
    /// The file that shows it.
    pub path: Option<String>,
    pub severity: Severity,
    /// A whole sentence, which holds no secret of the disk's.
    pub message: String,
}

/// Something that was asked for and not done. A report that has one is not clean.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Gap {
    /// None if it affects every check.
    pub check: Option<Check>,
    pub reason: String,
}

/// All that comes from the disk itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Observed {
    /// Those that were asked for and apply.
    pub checks: BTreeSet<Check>,
    #[serde(flatten)]
    pub inventory: Inventory,
    pub findings: Vec<Finding>,
    /// How many findings an allow-list took out.
    pub allowed: u64,
    pub not_scanned: Vec<Gap>,
    pub files: u64,
    pub read_bytes: u64,
}

/// Two with the same id and package are the same vulnerability.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Vulnerability {
    pub id: String,
    /// The package that the advisory names, which in most distributions is a source package, and its version here.
    pub package: String,
    pub installed: String,
    /// The installed packages that it stands for.
    #[serde(default)]
    pub binaries: Vec<String>,
    pub fixed: Option<String>,
    pub severity: Severity,
    pub aliases: Vec<String>,
    pub summary: String,
}

/// The advisories of one release of one distribution.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FeedSummary {
    /// As `Debian:12`.
    pub release: String,
    pub advisories: u64,
    /// When the newest of them was changed, from which the feed's age is counted.
    pub newest: Timestamp,
}

/// What was observed, matched against the advisories.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    /// The node, volume, image, file or folder.
    pub target: String,
    pub scanned_at: Timestamp,
    /// Its gaps include a missing feed.
    #[serde(flatten)]
    pub observed: Observed,
    pub vulnerabilities: Vec<Vulnerability>,
    pub feed: Option<FeedSummary>,
}
