//! Makes a record of every entry of a disk's trees.

use crate::baseline::{Baseline, Content, Head, Record, record};
use crate::claims::Claims;
use crate::contents::{Examiner, Wanted};
use rackshare_checks::{Origin, is_watched};
use rackshare_filesystems::{Fault, Found, Kind, Metadata, Tree};
use rackshare_findings::Gap;
use std::collections::HashMap;
use std::convert::Infallible;
use std::ops::Range;

/// An earlier scan's knowledge, and where the disk may differ from that scan's.
pub(crate) struct Earlier<'a> {
    pub(crate) baseline: &'a Baseline,
    pub(crate) changed: Vec<Range<u64>>,
}

pub(crate) struct Walker<'a> {
    pub(crate) examiner: Examiner<'a>,
    pub(crate) earlier: Option<Earlier<'a>>,
    pub(crate) head: Head,
    pub(crate) records: Vec<Record>,
}

impl Walker<'_> {
    /// A tree without claims is not the system's. Its paths start with its place, as do those that a mount covers.
    pub(crate) fn walk(&mut self, tree: &Tree, claims: Option<&Claims>) {
        let place = if claims.is_some() { "under a mount".into() } else { tree.place() };
        let mut first_links = HashMap::new();
        let Ok(()) = tree.walk(|found| {
            let found = match found {
                Ok(found) => found,
                Err(unread) => {
                    let path = if claims.is_some() { unread.path } else { format!("[{place}]{}", unread.path) };
                    self.unread(path, &unread.fault);
                    return Ok::<_, Infallible>(());
                }
            };
            let claims = claims.filter(|_| !found.is_covered);
            let path = if claims.is_some() { found.path.to_owned() } else { format!("[{place}]{}", found.path) };
            let mut content = Content::default();
            if found.metadata.kind == Kind::File {
                let first = found.identity.map(|identity| *first_links.entry(identity).or_insert(self.records.len()));
                let linked = first.and_then(|first| self.records.get(first)).map(|first| first.content.clone());
                match self.content(&path, &found, wanted(&path, claims), linked) {
                    Ok(known) => content = known,
                    Err(fault) => self.unread(path.clone(), &fault),
                }
            }
            let Metadata { kind, mode, uid, gid, size, target: link, has_capabilities } = found.metadata;
            let (origin, promise) = (Origin::Unknown, None);
            let record = Record { path, kind, mode, uid, gid, size, link, has_capabilities, origin, promise, content };
            self.records.push(record);
            Ok(())
        });
    }

    fn content(
        &mut self,
        path: &str,
        found: &Found,
        wanted: Wanted,
        linked: Option<Content>,
    ) -> Result<Content, Fault> {
        let mut file = found.open()?;
        let mut known = match linked {
            Some(linked) => linked,
            None => {
                let fingerprint = file.fingerprint(self.earlier.as_ref().map_or(&[], |earlier| &earlier.changed))?;
                let token = fingerprint.as_ref().map(|fingerprint| fingerprint.token);
                let untouched = fingerprint.filter(|fingerprint| !fingerprint.is_touched);
                let recalled = untouched.and_then(|fingerprint| self.recall(path, fingerprint.token));
                recalled.unwrap_or(Content { token, ..Content::default() })
            }
        };
        self.examiner.examine(path, &mut file, wanted, &mut known)?;
        Ok(known)
    }

    fn recall(&self, path: &str, token: [u8; 16]) -> Option<Content> {
        let then = self.earlier.as_ref()?.baseline;
        let known = &record(&then.records, path).filter(|record| record.content.token == Some(token))?.content;
        Some(Content {
            passed_yara: known.passed_yara && then.head.yara_digest == self.head.yara_digest,
            passed_clamav: known.passed_clamav && then.head.signatures == self.head.signatures,
            ..known.clone()
        })
    }

    fn unread(&mut self, path: String, fault: &Fault) {
        self.examiner.outcome.gaps.push(Gap { check: None, reason: format!("{path} was not read: {fault}") });
        self.head.unread.push(path);
    }
}

fn wanted(path: &str, claims: Option<&Claims>) -> Wanted {
    let mut algorithms = Vec::new();
    for checksum in claims.and_then(|claims| claims.get(path)).into_iter().flat_map(|claimed| claimed.checksums()) {
        if !algorithms.contains(&checksum.algorithm) {
            algorithms.push(checksum.algorithm);
        }
    }
    Wanted { sha256: !algorithms.is_empty() || claims.is_some() && is_watched(path), algorithms }
}
