//! dpkg's status file, with the journal of a dpkg that was still running.

use super::dpkg_files::Layout;
use super::{Databases, Depth, Installed, MAX_PACKAGES, State, paragraphs, too_many};
use rackshare_filesystems::{Fault, Tree};
use rackshare_findings::{Check, Gap, Manager, Package};
use std::collections::BTreeMap;

pub(super) const HOME: &str = "/var/lib/dpkg";

pub(super) struct Stanza {
    pub(super) package: Package,
    /// None if nothing of it is on the system.
    state: Option<State>,
    /// `Multi-Arch: same`
    is_coinstallable: bool,
    /// The lines of `Conffiles`.
    pub(super) conffiles: Vec<String>,
    /// The path of its `.list` and `.md5sums`, up to that dot.
    pub(super) info: String,
}

/// By name and architecture.
#[derive(Default)]
struct Status(BTreeMap<String, BTreeMap<String, Stanza>>);

pub(super) fn read(tree: &Tree, depth: Depth, databases: &mut Databases) -> Result<(), Fault> {
    let mut status = Status::default();
    let outcome = status.load(tree);
    let layout = (depth == Depth::Files && !status.0.is_empty()).then(|| Layout::read(tree));
    if let Some(Err(fault)) = &layout {
        let reason = format!("the files of dpkg's packages were not verified: {fault}");
        databases.gaps.push(Gap { check: Some(Check::Integrity), reason });
    }
    for stanza in status.0.into_values().flat_map(BTreeMap::into_values) {
        let Some(state) = stanza.state else { continue };
        let mut installed =
            Installed { package: stanza.package.clone(), state, files: Vec::new(), lacks_checksums: false };
        if let Some(Ok(layout)) = &layout {
            if state == State::HalfInstalled {
                databases.cannot_verify(&stanza.package.name, "it is half installed");
            } else if let Err(fault) = layout.add_files(tree, &stanza, &mut installed) {
                databases.cannot_verify(&stanza.package.name, fault);
            }
        }
        databases.add(installed)?;
    }
    outcome
}

impl Status {
    /// Goes on past a fault, and gives the first.
    fn load(&mut self, tree: &Tree) -> Result<(), Fault> {
        let mut outcome = self.apply(tree, &format!("{HOME}/status"), false);
        for name in tree.list(&format!("{HOME}/updates"))? {
            if name.bytes().all(|c| c.is_ascii_digit()) {
                outcome = outcome.and(self.apply(tree, &format!("{HOME}/updates/{name}"), false));
            }
        }
        // Images that were built without dpkg have a file for each package.
        for name in tree.list(&format!("{HOME}/status.d"))? {
            if !name.ends_with(".md5sums") {
                outcome = outcome.and(self.apply(tree, &format!("{HOME}/status.d/{name}"), true));
            }
        }
        outcome
    }

    fn apply(&mut self, tree: &Tree, path: &str, is_apart: bool) -> Result<(), Fault> {
        let text = super::text(tree, path)?.unwrap_or_default();
        let mut outcome = Ok(());
        for (index, lines) in paragraphs(&text).enumerate() {
            if index == MAX_PACKAGES {
                return Err(too_many());
            }
            match Stanza::parse(&lines) {
                Ok(stanza) if is_apart => self.put(Stanza { info: path.to_owned(), ..stanza }),
                Ok(stanza) => self.put(stanza),
                Err(lack) => outcome = outcome.and(Err(Fault::damaged(path, format!("entry {} {lack}", index + 1)))),
            }
        }
        outcome
    }

    fn put(&mut self, stanza: Stanza) {
        let instances = self.0.entry(stanza.package.name.clone()).or_default();
        // An upgrade may change a package's architecture.
        if stanza.state.is_some_and(|state| state != State::Removed) {
            instances.retain(|_, other| stanza.is_coinstallable && other.is_coinstallable);
        }
        instances.insert(stanza.package.architecture.clone(), stanza);
    }
}

impl Stanza {
    fn parse(lines: &[&str]) -> Result<Self, &'static str> {
        let find = |name: &str| {
            lines.iter().position(|line| {
                line.as_bytes().get(name.len()) == Some(&b':') && line[..name.len()].eq_ignore_ascii_case(name)
            })
        };
        let field = |name: &str| find(name).map(|at| lines[at][name.len() + 1..].trim()).filter(|v| !v.is_empty());
        let name = field("Package").ok_or("names no package")?.to_ascii_lowercase();
        let state = match field("Status").and_then(|status| status.split_whitespace().nth(2)) {
            Some("not-installed") => None,
            Some("config-files") => Some(State::Removed),
            Some("half-installed") => Some(State::HalfInstalled),
            _ => Some(State::Present),
        };
        let version = match (field("Version"), state) {
            (None, Some(State::Present)) => return Err("has no version"),
            (version, _) => version.unwrap_or_default(),
        };
        let source = field("Source").unwrap_or(&name);
        let (source, source_version) = source.split_once('(').unwrap_or((source, version));
        let architecture = field("Architecture").unwrap_or_default();
        let is_coinstallable = field("Multi-Arch") == Some("same");
        let conffiles = find("Conffiles").map_or(&[][..], |at| &lines[at + 1..]);
        Ok(Self {
            info: if is_coinstallable {
                format!("{HOME}/info/{name}:{architecture}")
            } else {
                format!("{HOME}/info/{name}")
            },
            conffiles: conffiles.iter().map_while(|line| line.strip_prefix(' ')).map(str::to_owned).collect(),
            package: Package {
                version: version.to_owned(),
                architecture: architecture.to_owned(),
                manager: Manager::Dpkg,
                source: source.trim().to_owned(),
                source_version: source_version.trim_end_matches(')').trim().to_owned(),
                module: None,
                name,
            },
            // A first installation that has only begun has no version yet.
            state: state.filter(|_| !version.is_empty()),
            is_coinstallable,
        })
    }
}
