//! One check's reading of a system, within limits, and what it finds.

use crate::paths::{self, EXPANSION_LIMIT};
use crate::{Entry, Kind, System};
use rackshare_findings::{Check, Finding, Gap, Severity};
use std::collections::{BTreeMap, BTreeSet};

const FILE_LIMIT: u64 = 8 << 20;
const TOTAL_LIMIT: u64 = 64 << 20;
const READS_LIMIT: u32 = 20_000;
const FINDINGS_LIMIT: usize = 1000;
const GAPS_LIMIT: usize = 100;
const MESSAGE_LIMIT: usize = 600;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    pub findings: Vec<Finding>,
    pub gaps: Vec<Gap>,
}

/// A line of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place<'a> {
    pub(crate) path: &'a str,
    pub(crate) line: usize,
}

impl std::fmt::Display for Place<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}, line {}", self.path, self.line)
    }
}

/// The real path of a file, and its content.
pub(crate) struct Text<'a> {
    pub(crate) path: &'a str,
    pub(crate) content: String,
}

impl<'a> Text<'a> {
    /// Trimmed, without those that are blank or start with `#`.
    pub(crate) fn lines(&self) -> impl Iterator<Item = (Place<'a>, &str)> {
        self.all_lines().filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
    }

    fn all_lines(&self) -> impl Iterator<Item = (Place<'a>, &str)> {
        self.content.lines().zip(1..).map(|(text, line)| (Place { path: self.path, line }, text.trim()))
    }

    /// A line that ends in a backslash is joined to the next, unless it is a comment. Comments are kept.
    pub(crate) fn joined_lines(&self) -> Vec<(Place<'a>, String)> {
        let mut lines: Vec<(Place, String)> = Vec::new();
        for (place, text) in self.all_lines() {
            match lines.last_mut() {
                Some((_, last)) if last.ends_with('\\') && !last.starts_with('#') => {
                    last.pop();
                    last.extend([" ", text]);
                }
                _ => lines.push((place, text.to_owned())),
            }
        }
        lines
    }
}

pub(crate) struct Inquiry<'a> {
    pub(crate) system: &'a dyn System,
    check: Check,
    /// By rule, then subject.
    findings: BTreeMap<String, BTreeMap<String, Finding>>,
    gaps: BTreeSet<String>,
    reads: u32,
    read_bytes: u64,
}

impl<'a> Inquiry<'a> {
    pub(crate) fn new(system: &'a dyn System, check: Check) -> Self {
        Self { system, check, findings: BTreeMap::new(), gaps: BTreeSet::new(), reads: 0, read_bytes: 0 }
    }

    /// None if there is no such regular file, or with a gap if it cannot be read.
    pub(crate) fn text(&mut self, path: &str) -> Option<Text<'a>> {
        self.read(self.system.find(path)?)
    }

    pub(crate) fn read(&mut self, file: Entry<'a>) -> Option<Text<'a>> {
        if file.kind != Kind::File {
            return None;
        }
        if file.size > FILE_LIMIT {
            self.gap(format!("{} was not read: it is larger than {} MiB", file.path, FILE_LIMIT >> 20));
            return None;
        }
        if self.reads >= READS_LIMIT || self.read_bytes >= TOTAL_LIMIT {
            self.gap(format!("files were left unread after {READS_LIMIT} of them or {} MiB", TOTAL_LIMIT >> 20));
            return None;
        }
        self.reads += 1;
        self.read_bytes += file.size;
        match self.system.read(file.path, FILE_LIMIT) {
            Ok(bytes) => Some(Text { path: file.path, content: String::from_utf8_lossy(&bytes).into_owned() }),
            Err(cause) => {
                self.gap(format!("{} was not read: {cause}", file.path));
                None
            }
        }
    }

    /// What the pattern leads to, with links followed, in the order of the names that matched.
    pub(crate) fn matching(&mut self, pattern: &str) -> Vec<Entry<'a>> {
        self.expand(pattern).into_iter().filter_map(|(_, entry)| entry).collect()
    }

    pub(crate) fn expand(&mut self, pattern: &str) -> Vec<(String, Option<Entry<'a>>)> {
        paths::expand(self.system, pattern).unwrap_or_else(|| {
            self.gap(format!("{pattern} was not looked at: it takes more than {EXPANSION_LIMIT} names"));
            Vec::new()
        })
    }

    pub(crate) fn gap(&mut self, reason: String) {
        let full = self.gaps.len() >= GAPS_LIMIT;
        self.gaps.insert(if full { "yet more could not be read or understood".to_owned() } else { plain(&reason) });
    }

    /// Of several with one rule and subject, the gravest is kept.
    pub(crate) fn found(&mut self, rule: &str, severity: Severity, subject: &str, path: Option<&str>, message: &str) {
        let known = self.findings.entry(rule.to_owned()).or_default();
        if known.len() >= FINDINGS_LIMIT {
            self.gap(format!("the rule {rule} was stopped after {FINDINGS_LIMIT} findings"));
        } else if known.get(subject).is_none_or(|earlier| earlier.severity < severity) {
            known.insert(subject.to_owned(), finding(self.check, rule, severity, subject, path, message));
        }
    }

    pub(crate) fn finish(self) -> Outcome {
        Outcome {
            findings: self.findings.into_values().flat_map(BTreeMap::into_values).collect(),
            gaps: self.gaps.into_iter().map(|reason| Gap { check: Some(self.check), reason }).collect(),
        }
    }
}

pub(crate) fn finding(
    check: Check,
    rule: &str,
    severity: Severity,
    subject: &str,
    path: Option<&str>,
    message: &str,
) -> Finding {
    let (rule, subject, path) = (rule.to_owned(), subject.to_owned(), path.map(str::to_owned));
    Finding { check, rule, subject, path, severity, message: plain(message) }
}

/// One line of bounded length, whatever a disk put in it.
pub(crate) fn plain(text: &str) -> String {
    let mut characters = text.chars().map(|c| if c.is_control() { char::REPLACEMENT_CHARACTER } else { c });
    let mut line: String = characters.by_ref().take(MESSAGE_LIMIT).collect();
    line.extend(characters.next().map(|_| '…'));
    line
}
