//! An OSV record, and what its fields mean.

use crate::feed::{MAX_NAME_BYTES, MAX_TEXT_BYTES};
use crate::ranges::{BEGINNING, End, Span, spans};
use crate::severity;
use crate::version::compare;
use jiff::Timestamp;
use rackshare_findings::{Manager, Severity};
use serde::Deserialize;
use serde::de::Error as _;
use serde_json::value::RawValue;
use serde_json::{Error, Result};
use std::borrow::Cow;
use std::collections::BTreeSet;

const SUMMARY_CHARS: usize = 200;
const MAX_SPANS: usize = 1000;

/// Borrowed even within an option or a list.
#[derive(Deserialize)]
pub(crate) struct Text<'a>(#[serde(borrow)] pub(crate) Cow<'a, str>);

type List<T> = Option<Vec<T>>;

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"), expecting = "an object with an id")]
pub(crate) struct Record<'a> {
    pub(crate) id: Text<'a>,
    pub(crate) modified: Option<Timestamp>,
    pub(crate) published: Option<Timestamp>,
    pub(crate) withdrawn: Option<Text<'a>>,
    summary: Option<Text<'a>>,
    pub(crate) affected: List<Affected<'a>>,
    // These are parsed only if the record names a wanted release.
    aliases: Option<&'a RawValue>,
    upstream: Option<&'a RawValue>,
    related: Option<&'a RawValue>,
    details: Option<&'a RawValue>,
    severity: Option<&'a RawValue>,
    references: Option<&'a RawValue>,
    database_specific: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub(crate) struct Affected<'a> {
    pub(crate) package: Option<Package<'a>>,
    ranges: Option<&'a RawValue>,
    versions: Option<&'a RawValue>,
    severity: Option<&'a RawValue>,
    ecosystem_specific: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub(crate) struct Package<'a> {
    pub(crate) ecosystem: Option<Text<'a>>,
    pub(crate) name: Option<Text<'a>>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
struct Range<'a> {
    #[serde(rename = "type")]
    kind: Option<Text<'a>>,
    events: Vec<Event<'a>>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"), deny_unknown_fields)]
struct Event<'a> {
    introduced: Option<Text<'a>>,
    fixed: Option<Text<'a>>,
    last_affected: Option<Text<'a>>,
    limit: Option<Text<'a>>,
}

#[derive(Deserialize)]
struct Score {
    score: String,
}

/// Where databases put their own ratings.
#[derive(Deserialize)]
struct Specific {
    urgency: Option<String>,
    ubuntu_priority: Option<String>,
    severity: Option<String>,
}

fn list<'a, T: Deserialize<'a>>(json: Option<&'a RawValue>, field: &str) -> Result<Vec<T>> {
    let parse = |json: &'a RawValue| serde_json::from_str(json.get());
    json.map_or(Ok(Vec::new()), parse).map_err(|error| Error::custom(format!("in \"{field}\", {error} of that field")))
}

pub(crate) fn short(name: &str) -> Result<&str> {
    match name.trim() {
        "" => Err(Error::custom("an id, a name or a version is empty")),
        name if name.len() > MAX_NAME_BYTES => Err(Error::custom("an id, a name or a version is too long")),
        name => Ok(name),
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Rating {
    /// By the distribution.
    stated: Option<Severity>,
    scored: Option<Severity>,
}

impl Rating {
    fn of(scores: Option<&RawValue>, specific: Option<&RawValue>) -> Result<Self> {
        let scores: Vec<Score> = list(scores, "severity")?;
        // Its shape is each database's own, so another one is no fault.
        let specific = specific.and_then(|json| serde_json::from_str::<Specific>(json.get()).ok());
        let words = specific.into_iter().flat_map(|it| [it.urgency, it.ubuntu_priority, it.severity]).flatten();
        let stated = words.chain(scores.iter().map(|it| it.score.clone())).find_map(|word| severity::of_word(&word));
        let highest = |version| {
            let vectors = scores.iter().filter(|it| it.score.starts_with(version));
            vectors.filter_map(|it| severity::of_vector(&it.score)).max()
        };
        Ok(Self { stated, scored: ["CVSS:3", "CVSS:4", ""].into_iter().find_map(highest) })
    }
}

impl Record<'_> {
    pub(crate) fn rating(&self) -> Result<Rating> {
        let rating = Rating::of(self.severity, self.database_specific)?;
        let stated = rating.stated.or_else(|| severity::of_summary(&self.summary.as_ref()?.0));
        Ok(Rating { stated: stated.or_else(|| severity::of_references(self.references?.get())), ..rating })
    }

    pub(crate) fn aliases(&self) -> Result<Vec<String>> {
        let mut ids: Vec<Text> = list(self.upstream, "upstream")?;
        // Before OSV had `upstream`, an erratum listed its CVEs here.
        if ids.is_empty() && !self.id.0.starts_with("CVE-") {
            ids = list(self.related, "related")?;
            ids.retain(|id| id.0.starts_with("CVE-"));
        }
        ids.extend(list(self.aliases, "aliases")?);
        let ids: BTreeSet<&str> = ids.iter().flat_map(|id| id.0.split_whitespace()).collect();
        if ids.iter().map(|id| id.len() + 1).sum::<usize>() > MAX_TEXT_BYTES {
            return Err(Error::custom("it has too many aliases"));
        }
        Ok(ids.into_iter().filter(|id| *id != self.id.0).map(Into::into).collect())
    }

    /// One line, which is the start of the details if there is no summary.
    pub(crate) fn summary(&self) -> Result<String> {
        let text = match (self.summary.as_ref().filter(|summary| !summary.0.is_empty()), self.details) {
            (None, Some(details)) => serde_json::from_str::<Text>(details.get())?.0,
            (summary, _) => summary.map_or("", |summary| &summary.0).into(),
        };
        let mut letters = text.split_whitespace().flat_map(|word| [" ", word]).flat_map(str::chars).skip(1);
        let mut line: String = letters.by_ref().take(SUMMARY_CHARS).collect();
        line.extend(letters.next().map(|_| '…'));
        Ok(line)
    }
}

impl Affected<'_> {
    /// A distribution's own rating comes before any score, and a package's before its record's.
    pub(crate) fn severity(&self, overall: Rating) -> Result<Severity> {
        let own = Rating::of(self.severity, self.ecosystem_specific)?;
        Ok(own.stated.or(overall.stated).or(own.scored).or(overall.scored).unwrap_or(Severity::Unknown))
    }

    pub(crate) fn spans(&self, manager: Manager) -> Result<Vec<Span<String>>> {
        let ranges: Vec<Range> = list(self.ranges, "ranges")?;
        let mut all = Vec::new();
        for range in ranges.iter().filter(|range| range.kind.as_ref().is_none_or(|kind| kind.0 != "GIT")) {
            let mut events = Vec::new();
            for Event { introduced, fixed, last_affected, limit } in &range.events {
                let ends = [None, Some(End::Fixed), Some(End::LastAffected), Some(End::Limit)];
                for (version, end) in [introduced, fixed, last_affected, limit].into_iter().zip(ends) {
                    events.extend(version.as_ref().map(|it| short(&it.0)).transpose()?.map(|version| (version, end)));
                }
            }
            all.extend(spans(manager, events));
        }
        let holds_all = all.iter().any(|span| span.introduced == BEGINNING && span.end == End::Open);
        let listed: Vec<Text> = list(self.versions.filter(|_| !holds_all), "versions")?;
        let of_ranges = all.len();
        if of_ranges > MAX_SPANS {
            return Err(Error::custom("a package has more than 1,000 ranges"));
        }
        for version in &listed {
            let version = short(&version.0)?;
            if !all[..of_ranges].iter().any(|span| span.holds(|bound| compare(manager, version, bound))) {
                all.push(Span { introduced: version, end: End::LastAffected, until: version });
            }
        }
        Ok(all.iter().map(|span| span.map(|text| (*text).to_owned())).collect())
    }
}
