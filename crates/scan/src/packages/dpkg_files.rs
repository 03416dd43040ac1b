//! The files of a dpkg package, where dpkg has put them.

use super::dpkg::{HOME, Stanza};
use super::{Installed, Shipped, State};
use crate::checksum::{Algorithm, Checksum};
use glob::Pattern;
use rackshare_filesystems::{Fault, Tree};
use std::collections::HashMap;

pub(super) struct Layout {
    /// From a path to the one that it is diverted to, and the one package that is exempt.
    diversions: HashMap<String, (String, String)>,
    /// `path-exclude` (true) and `path-include`. The last that matches decides.
    filters: Vec<(Pattern, bool)>,
}

impl Layout {
    pub(super) fn read(tree: &Tree) -> Result<Self, Fault> {
        let text = super::text(tree, &format!("{HOME}/diversions"))?.unwrap_or_default();
        let lines: Vec<_> = text.lines().collect();
        let diversions = lines.as_chunks().0.iter().map(|&[from, to, by]| (from.into(), (to.into(), by.into())));

        let parts = tree.list("/etc/dpkg/dpkg.cfg.d")?.into_iter().map(|name| format!("dpkg.cfg.d/{name}"));
        let mut filters = Vec::new();
        for name in parts.chain(["dpkg.cfg".into()]) {
            for line in super::text(tree, &format!("/etc/dpkg/{name}"))?.unwrap_or_default().lines() {
                if let Some((option @ ("path-exclude" | "path-include"), glob)) = line.split_once(['=', ' ']) {
                    let glob = glob.trim_matches([' ', '=', '"', '\'']);
                    filters.extend(Pattern::new(glob).map(|glob| (glob, option == "path-exclude")));
                }
            }
        }
        Ok(Self { diversions: diversions.collect(), filters })
    }

    pub(super) fn add_files(&self, tree: &Tree, stanza: &Stanza, into: &mut Installed) -> Result<(), Fault> {
        let md5sums = super::text(tree, &format!("{}.md5sums", stanza.info))?;
        let list = super::text(tree, &format!("{}.list", stanza.info))?;
        let sums = md5sums.as_deref().unwrap_or_default().lines().filter_map(|line| {
            let (sum, path) = line.split_once(' ')?;
            Some((relative(path.trim_start_matches([' ', '*'])), sum))
        });
        let mut known: HashMap<_, _> = sums.map(|(path, sum)| (path, (sum, false))).collect();
        for line in &stanza.conffiles {
            let line = line.trim_end_matches(" remove-on-upgrade").trim_end_matches(" obsolete");
            known.extend(line.rsplit_once(' ').map(|(path, sum)| (relative(path), (sum, true))));
        }
        // A file that another package has taken over leaves the list, and stays among the checksums.
        let paths: Vec<_> = match &list {
            Some(list) => list.lines().filter(|line| *line != "/.").map(relative).collect(),
            None => known.keys().copied().collect(),
        };
        into.lacks_checksums = md5sums.is_none() && into.state == State::Present;
        for path in paths {
            let (sum, is_configuration) = known.get(path).copied().unwrap_or_default();
            let path = ["/", path].concat();
            let filter = self.filters.iter().rev().find(|(glob, _)| glob.matches(&path));
            let diversion = self.diversions.get(&path).filter(|(_, by)| *by != stanza.package.name);
            into.files.push(Shipped {
                path: diversion.map_or(path, |(to, _)| to.clone()),
                checksum: Checksum::from_hex(Algorithm::Md5, sum.as_bytes()),
                is_configuration,
                may_be_absent: filter.is_some_and(|&(_, excludes)| excludes),
            });
        }
        Ok(())
    }
}

fn relative(path: &str) -> &str {
    path.trim_start_matches("./").trim_start_matches('/')
}
