//! Paths as text, and patterns over them.

use crate::{Entry, Kind, System};
use glob::{MatchOptions, Pattern};
use serde::Deserialize;

pub(crate) fn name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

pub(crate) fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(parent, _)| parent)
}

/// `path`, taken from `directory` if it is relative.
pub(crate) fn from(directory: &str, path: &str) -> String {
    if path.starts_with('/') { path.to_owned() } else { format!("{}/{path}", directory.trim_end_matches('/')) }
}

/// Whether the path is one of these or lies beneath one.
pub(crate) fn is_within(path: &str, places: &[&str]) -> bool {
    places.iter().any(|place| path.strip_prefix(place).is_some_and(|rest| rest.is_empty() || rest.starts_with('/')))
}

/// Other systems' files, which this one's packages cannot account for.
pub(crate) fn is_in_container(path: &str) -> bool {
    const STORES: &[&str] = &[
        "/snap",
        "/var/lib/containerd",
        "/var/lib/containers",
        "/var/lib/docker",
        "/var/lib/incus",
        "/var/lib/lxc",
        "/var/lib/lxd",
        "/var/lib/machines",
        "/var/lib/rancher",
        "/var/lib/snapd/snap",
        "/var/snap/lxd",
    ];
    is_within(path, STORES) || path.contains("/.local/share/containers/")
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Glob(Pattern);

impl TryFrom<String> for Glob {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Pattern::new(&text).map(Self).map_err(|error| format!("`{text}` is not a pattern: {}", error.msg))
    }
}

impl Glob {
    pub(crate) fn as_str(&self) -> &str {
        self.0.as_str()
    }

    /// `*` matches anything.
    pub(crate) fn matches(&self, text: &str) -> bool {
        self.0.matches(text)
    }

    /// `*` stays within a name, and `**` crosses directories.
    pub(crate) fn matches_path(&self, path: &str) -> bool {
        self.0.matches_with(path, MatchOptions { require_literal_separator: true, ..MatchOptions::new() })
    }
}

/// Links to parent directories can make a pattern match without end.
pub(crate) const EXPANSION_LIMIT: usize = 100_000;

/// The paths that a shell would give for an absolute pattern, sorted, each with what it leads to.
/// None if it takes more than [`EXPANSION_LIMIT`] names.
pub(crate) fn expand<'a>(system: &'a dyn System, pattern: &str) -> Option<Vec<(String, Option<Entry<'a>>)>> {
    let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
    let (mut matches, mut seen) = (vec![(String::new(), None::<Entry>)], 0);
    for part in pattern.split('/').filter(|part| !part.is_empty()) {
        let wildcard = wildcard(part);
        for (directory, listed) in std::mem::take(&mut matches) {
            match &wildcard {
                _ if listed.is_some_and(|entry| entry.kind == Kind::File) => {}
                None => matches.push((format!("{directory}/{part}"), None)),
                Some(wildcard) => {
                    let children = system.list(if directory.is_empty() { "/" } else { &directory });
                    seen += children.len();
                    if seen > EXPANSION_LIMIT {
                        return None;
                    }
                    let children = children.into_iter().filter(|child| wildcard.matches_with(child.name(), options));
                    matches.extend(children.map(|child| ([&directory, "/", child.name()].concat(), Some(child))));
                }
            }
        }
    }
    for (path, entry) in &mut matches {
        *entry = entry.filter(|entry| entry.kind != Kind::Link).or_else(|| system.find(&from("/", path)));
    }
    matches.sort_by(|a, b| a.0.cmp(&b.0));
    Some(matches)
}

fn wildcard(part: &str) -> Option<Pattern> {
    if !part.contains(['*', '?', '[']) {
        return None;
    }
    let mut characters: Vec<char> = part.chars().collect();
    characters.dedup_by(|a, b| *a == '*' && *b == '*');
    Pattern::new(&String::from_iter(characters)).ok()
}
