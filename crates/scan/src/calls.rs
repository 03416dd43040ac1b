//! What the child asks of its parent, beyond blocks: the earlier baselines, and ClamAV's verdicts. A call's first byte
//! says which.

use crate::Job;
use rackshare_checks::{Clamd, ClamdError};
use rackshare_filesystems::confined::{MAX_FRAME_BYTES, Outbox};
use rackshare_findings::{Check, Finding, Gap};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::ops::Range;
use std::path::Path;

const SINCE: u8 = b's';
const REUSED: u8 = b'r';
const CHANGED: u8 = b'c';
/// More of a file follows.
const PIECE: u8 = b'p';
/// The path follows of the file whose pieces were sent.
const VERDICT: u8 = b'v';

/// What the parent has for the child.
#[derive(Serialize, Deserialize)]
pub(crate) struct Offer {
    pub(crate) has_since: bool,
    pub(crate) has_reuse: bool,
    pub(crate) reuses_since: bool,
    /// The version of ClamAV's signatures, if its daemon answers.
    pub(crate) signatures: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Verdict {
    Clean,
    Found(Finding),
    TooLarge,
    /// The parent reports why.
    DaemonFailed,
}

/// The parent's half. The calls are not trusted.
pub(crate) struct Desk<'a> {
    job: Job<'a>,
    clamd: Option<Result<Clamd, ClamdError>>,
    content: Vec<u8>,
}

impl<'a> Desk<'a> {
    pub(crate) fn new(job: &Job<'a>, clamd: Option<&Path>) -> Self {
        Self { job: *job, clamd: clamd.map(Clamd::connect), content: Vec::new() }
    }

    pub(crate) fn offer(&self) -> Offer {
        Offer {
            has_since: self.job.since.is_some(),
            has_reuse: self.job.reuse.is_some(),
            reuses_since: self.job.reuse.is_some_and(|reuse| Some(reuse.baseline) == self.job.since),
            signatures: self.clamd.iter().flatten().next().map(|clamd| clamd.signatures().to_owned()),
        }
    }

    pub(crate) fn answer(&mut self, call: &[u8]) -> Cow<'a, [u8]> {
        match (call, self.job.reuse) {
            ([SINCE], _) => self.job.since.unwrap_or_default().into(),
            ([REUSED], Some(reuse)) => reuse.baseline.into(),
            ([CHANGED], Some(reuse)) => json(&reuse.changed),
            ([PIECE, piece @ ..], _) if self.content.len() as u64 <= Clamd::FILE_LIMIT => {
                self.content.extend_from_slice(piece);
                Cow::default()
            }
            ([VERDICT, path @ ..], _) => {
                let verdict = self.verdict(&String::from_utf8_lossy(path));
                self.content.clear();
                json(&verdict)
            }
            _ => Cow::default(),
        }
    }

    fn verdict(&mut self, path: &str) -> Verdict {
        let Some(Ok(clamd)) = &mut self.clamd else { return Verdict::DaemonFailed };
        match clamd.scan(path, &self.content) {
            Ok(finding) => finding.map_or(Verdict::Clean, Verdict::Found),
            Err(ClamdError::TooLarge) => Verdict::TooLarge,
            Err(error) => {
                self.clamd = Some(Err(error));
                Verdict::DaemonFailed
            }
        }
    }

    pub(crate) fn gap(self) -> Option<Gap> {
        let reason = format!("not every file was shown to ClamAV: {}", self.clamd?.err()?);
        Some(Gap { check: Some(Check::Malware), reason })
    }
}

fn json(value: &impl Serialize) -> Cow<'static, [u8]> {
    serde_json::to_vec(value).expect("it has no map").into()
}

/// The child's half.
#[derive(Clone, Copy)]
pub(crate) struct Parent(pub(crate) Outbox);

impl Parent {
    pub(crate) fn since(self) -> Vec<u8> {
        self.0.call(&[SINCE])
    }

    pub(crate) fn reused(self) -> Vec<u8> {
        self.0.call(&[REUSED])
    }

    pub(crate) fn changed(self) -> Option<Vec<Range<u64>>> {
        serde_json::from_slice(&self.0.call(&[CHANGED])).ok()
    }

    pub(crate) fn verdict(self, path: &str, content: &[u8]) -> Verdict {
        for piece in content.chunks(MAX_FRAME_BYTES - 1) {
            self.0.call(&[&[PIECE], piece].concat());
        }
        serde_json::from_slice(&self.0.call(&[&[VERDICT], path.as_bytes()].concat())).expect("the parent's verdict")
    }
}
