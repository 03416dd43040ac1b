//! What the readers have found so far.

use crate::tools::Unlinked;
use rackshare_api::request::NodeSpec;
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    /// A table in our own columns. Its author can mend it, so a slip in it is an error.
    Table,
    /// Our own JSON, which says all there is to say of a node's NICs.
    Export,
    /// Another tool's file. What is allowed there and not here is adapted, with a remark.
    Tool,
}

/// A node as one file describes it.
#[derive(Debug)]
pub(crate) struct Draft {
    pub(crate) node: NodeSpec,
    pub(crate) origin: Origin,
    pub(crate) file: String,
}

/// Where a record was read.
#[derive(Clone, Debug)]
pub(crate) struct Place {
    pub(crate) file: String,
    /// Like `line 7` or `node 3`. Empty if the record is the whole file.
    pub(crate) row: String,
}

impl Place {
    pub(crate) fn new(file: &str, unit: &str, number: impl std::fmt::Display) -> Self {
        Self { file: file.into(), row: format!("{unit} {number}") }
    }

    pub(crate) fn whole(file: &str) -> Self {
        Self { file: file.into(), row: String::new() }
    }
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{}{}", self.file, if self.row.is_empty() { "" } else { " " }, self.row)
    }
}

/// A remark that holds for hundreds of nodes is made once.
#[derive(Debug, Default)]
pub(crate) struct Remarks(BTreeMap<String, Mentions>);

#[derive(Debug)]
struct Mentions {
    rank: usize,
    first: String,
    last: String,
    more: usize,
}

impl Remarks {
    pub(crate) fn add(&mut self, place: impl ToString, text: impl Into<String>) {
        let (rank, place) = (self.0.len(), place.to_string());
        let first = || Mentions { rank, first: place.clone(), last: place.clone(), more: 0 };
        let mentions = self.0.entry(text.into()).or_insert_with(first);
        mentions.more += usize::from(mentions.last != place);
        mentions.last = place;
    }

    pub(crate) fn into_lines(self) -> Vec<String> {
        let mut remarks: Vec<_> = self.0.into_iter().collect();
        remarks.sort_by_key(|(_, mentions)| mentions.rank);
        let line = |(text, Mentions { first, last, more, .. })| match more {
            0 => format!("{first}: {text}."),
            1 => format!("{first} and {}: {text}.", last.trim_start_matches(SKIPPED)),
            _ => format!("{first} and {more} more: {text}."),
        };
        remarks.into_iter().map(line).collect()
    }
}

const SKIPPED: &str = "Skipped ";

#[derive(Debug, Default)]
pub(crate) struct Findings {
    pub(crate) drafts: Vec<Draft>,
    pub(crate) unlinked: Unlinked,
    pub(crate) problems: Vec<String>,
    pub(crate) remarks: Remarks,
    /// The first place that was skipped, and why.
    first_skip: Option<(String, String)>,
    skips: usize,
}

impl Findings {
    pub(crate) fn add(&mut self, place: &Place, origin: Origin, node: NodeSpec) {
        if node.name.is_empty() {
            return self.problem(place, "it has no name");
        }
        let node = NodeSpec { source: Some(place.to_string()), ..node };
        self.drafts.push(Draft { node, origin, file: place.file.clone() });
    }

    pub(crate) fn problem(&mut self, place: impl std::fmt::Display, what: impl std::fmt::Display) {
        self.problems.push(format!("{place}: {what}"));
    }

    pub(crate) fn skip(&mut self, place: impl std::fmt::Display, why: impl Into<String>) {
        let why = why.into();
        self.skips += 1;
        self.first_skip.get_or_insert_with(|| (place.to_string(), why.clone()));
        self.remarks.add(format_args!("{SKIPPED}{place}"), why);
    }

    pub(crate) fn why_empty(self) -> String {
        match (self.first_skip, self.skips) {
            (None, _) => "there is no table with a `name` column in it, and no device or host of another tool".into(),
            (Some((_, why)), 1) => why,
            (Some((place, why)), count) => format!("all {count} parts were skipped, such as {place}, where {why}"),
        }
    }
}
