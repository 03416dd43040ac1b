//! OSV advisories: reads them into a feed for each release, and matches packages against a feed. It reads no disk.

use jiff::Timestamp;
use rackshare_findings::{Check, Distribution, FeedSummary, Gap, Observed, Report};
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("advisories cannot be read yet")]
    Unfinished,
}

pub struct Feed(Vec<u8>, FeedSummary);

impl Feed {
    pub const MAX_BYTES: usize = 256 << 20;

    pub fn open(_bytes: Vec<u8>) -> Result<Self, Error> {
        Err(Error::Unfinished)
    }

    /// Compiles one release's advisories out of JSON: an OSV record, or an array of them.
    pub fn from_json(_release: &str, _json: &[u8]) -> Result<Self, Error> {
        Err(Error::Unfinished)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn summary(&self) -> FeedSummary {
        self.1.clone()
    }
}

pub fn release_of(_distribution: &Distribution) -> Option<String> {
    None
}

pub fn report(target: String, scanned_at: Timestamp, mut observed: Observed, _feed: Option<&Feed>) -> Report {
    observed.not_scanned.push(Gap { check: Some(Check::Packages), reason: Error::Unfinished.to_string() });
    Report { target, scanned_at, observed, vulnerabilities: Vec::new(), feed: None }
}

pub struct Shelf(pub PathBuf);

impl Shelf {
    pub fn at(folder: &Path) -> Self {
        Self(folder.into())
    }

    pub fn get(&self, _release: &str) -> Result<Option<Feed>, Error> {
        Err(Error::Unfinished)
    }

    pub fn put(&self, _feed: &Feed) -> Result<(), Error> {
        Err(Error::Unfinished)
    }

    pub fn list(&self) -> Result<Vec<FeedSummary>, Error> {
        Err(Error::Unfinished)
    }
}
