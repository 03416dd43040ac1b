//! Keeps of each record only what the wanted releases' feeds need.

use crate::osv::{Package, Record, Text, short};
use crate::ranges::{End, Span};
use crate::release::{Family, Release};
use jiff::Timestamp;
use rackshare_findings::Severity;
use serde::de::Error as _;
use serde_json::value::RawValue;
use serde_json::{Error, Result};
use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

#[derive(Default)]
pub(crate) struct Advisory {
    pub(crate) id: String,
    pub(crate) modified: Timestamp,
    pub(crate) is_withdrawn: bool,
    pub(crate) families: BTreeSet<Family>,
    /// All that it names, wanted or not.
    pub(crate) releases: BTreeSet<Release>,
    pub(crate) aliases: Vec<String>,
    pub(crate) summary: String,
    pub(crate) entries: Vec<Entry>,
}

pub(crate) struct Entry {
    pub(crate) release: Release,
    pub(crate) package: Arc<str>,
    pub(crate) span: Span<Arc<str>>,
    pub(crate) severity: Severity,
    is_pro: bool,
}

pub(crate) struct Parser<'a> {
    /// Empty for all.
    wanted: &'a [Release],
    /// Names and versions recur in thousands of records.
    texts: HashSet<Arc<str>>,
}

impl<'a> Parser<'a> {
    pub(crate) fn new(wanted: &'a [Release]) -> Self {
        Self { wanted, texts: HashSet::new() }
    }

    /// One record, or an array of them.
    pub(crate) fn parse(&mut self, bytes: &[u8]) -> Result<Vec<Advisory>> {
        let json = encoding_rs::UTF_8.decode(bytes).0;
        if json.trim_start().starts_with('[') {
            let records: Vec<&RawValue> = serde_json::from_str(&json)?;
            let parse = |(record, number): (&RawValue, usize)| {
                self.digest(record.get()).map_err(|error| Error::custom(format!("in item {number}, {error} of it")))
            };
            return records.into_iter().zip(1..).map(parse).collect();
        }
        Ok(vec![self.digest(&json)?])
    }

    fn digest(&mut self, json: &str) -> Result<Advisory> {
        let record: Record = serde_json::from_str(json)?;
        let mut advisory = Advisory {
            id: short(&record.id.0)?.into(),
            modified: record.modified.or(record.published).unwrap_or_default(),
            is_withdrawn: record.withdrawn.as_ref().is_some_and(|time| !time.0.is_empty()),
            ..Advisory::default()
        };
        let mut overall = None;
        for affected in record.affected.iter().flatten() {
            let (ecosystem, name) = match &affected.package {
                Some(Package { ecosystem: Some(Text(ecosystem)), name: Some(name) }) => (ecosystem, name),
                // It is of a Git repository.
                None | Some(Package { ecosystem: None, name: None }) => continue,
                Some(_) => return Err(Error::custom("a package lacks its name or its ecosystem")),
            };
            advisory.families.extend(Family::of(ecosystem));
            let Some(release) = Release::of_ecosystem(ecosystem) else { continue };
            advisory.releases.insert(release);
            if !self.wanted.is_empty() && !self.wanted.iter().any(|wanted| release.covers(*wanted)) {
                continue;
            }
            let overall = match overall {
                Some(rating) => rating,
                None => *overall.insert(record.rating()?),
            };
            let severity = affected.severity(overall)?;
            let (package, is_pro) = (self.share(short(&name.0)?), ecosystem.contains(":Pro:"));
            for span in affected.spans(release.family.manager())? {
                let span = span.map(|text| self.share(text));
                advisory.entries.push(Entry { release, package: package.clone(), span, severity, is_pro });
            }
        }
        if !advisory.entries.is_empty() {
            (advisory.aliases, advisory.summary) = (record.aliases()?, record.summary()?);
            choose_archive(&mut advisory.entries);
        }
        Ok(advisory)
    }

    fn share(&mut self, text: &str) -> Arc<str> {
        self.texts.get(text).cloned().unwrap_or_else(|| {
            let shared = Arc::<str>::from(text);
            self.texts.insert(shared.clone());
            shared
        })
    }
}

/// Ubuntu may list a package both for its open archive and for Pro. The one that has a fix decides, the open one first.
fn choose_archive(entries: &mut Vec<Entry>) {
    if entries.iter().any(|entry| entry.is_pro) {
        let mut best = HashMap::new();
        for entry in entries.iter() {
            let rank = best.entry((entry.release, entry.package.clone())).or_insert((false, false));
            *rank = (entry.span.end == End::Fixed, !entry.is_pro).max(*rank);
        }
        entries.retain(|entry| best[&(entry.release, entry.package.clone())].1 != entry.is_pro);
    }
}
