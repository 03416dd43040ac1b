//! The conditions on files: that they exist, their permissions and their lines.

use super::judge::{Breach, Judge};
use super::language::{File, Line, Location};
use crate::formats::keys;
use crate::inquiry::Place;
use crate::paths::Glob;
use crate::{Entry, Kind};

impl<'a> Judge<'a> {
    /// `wanted` is asked before a path is matched, which costs more.
    pub(super) fn locate(&mut self, locations: &[Location], wanted: &dyn Fn(&Entry) -> bool) -> Vec<Entry<'a>> {
        let (mut entries, mut trees) = (Vec::new(), Vec::<(&str, &Glob)>::new());
        for location in locations {
            match location {
                Location::Tree(glob) => {
                    trees.extend(glob.as_str().split(['*', '?', '[']).next().map(|top| (top, glob)))
                }
                Location::Pattern(glob) => {
                    for pattern in self.accounts.in_homes(glob.as_str()) {
                        entries.extend(self.inquiry.matching(&pattern));
                    }
                }
                Location::AuthorizedKeys => {
                    let files = keys::files(&mut self.inquiry, &self.accounts, &self.sshd);
                    entries.extend(files.into_iter().map(|(_, file)| file));
                }
            }
        }
        entries.retain(wanted);
        if !trees.is_empty() {
            let named = entries.len();
            self.inquiry.system.each(&mut |entry| {
                if wanted(&entry)
                    && trees.iter().any(|(top, glob)| entry.path.starts_with(top) && glob.matches_path(entry.path))
                {
                    entries.push(entry);
                }
            });
            entries[named..].sort_unstable_by_key(|entry| entry.path);
        }
        entries
    }

    pub(super) fn files(&mut self, file: &File) -> Vec<Breach<'a>> {
        let entries = self.locate(&file.paths, &|entry| {
            // A link's own mode means nothing.
            file.mode_has.is_none_or(|bits| entry.mode & bits.0 != 0 && entry.kind != Kind::Link)
                && file.mode_lacks.is_none_or(|bits| entry.mode & bits.0 == 0)
                && file.owner_not.is_none_or(|uid| entry.uid != uid)
                && file.group_not.is_none_or(|gid| entry.gid != gid)
                && file.kind.map_or(entry.kind != Kind::Other, |kind| entry.kind == kind)
        });
        let entries = entries.into_iter().filter(|entry| !file.except.iter().any(|glob| glob.matches_path(entry.path)));
        let breaches = entries.map(|Entry { path, mode, uid, gid, .. }| Breach {
            subject: path.to_owned(),
            path: Some(path),
            detail: format!("{path} has mode {mode:04o} and owner {uid}:{gid}"),
        });
        breaches.collect()
    }

    pub(super) fn missing(&mut self, locations: &[Location]) -> Vec<Breach<'a>> {
        let absent = locations.iter().filter(|it| self.locate(std::slice::from_ref(it), &|_| true).is_empty());
        let breaches = absent.map(|location| {
            let name = match location {
                Location::AuthorizedKeys => "a file of authorized keys",
                Location::Tree(glob) | Location::Pattern(glob) => glob.as_str(),
            };
            Breach { subject: name.to_owned(), path: None, detail: format!("{name} does not exist") }
        });
        breaches.collect()
    }

    /// The files that have a matching line, or that have none. The line may hold a secret, and is not quoted.
    pub(super) fn lines(&mut self, line: &Line, present: bool) -> Vec<Breach<'a>> {
        let files = self.locate(&line.paths, &|entry| entry.kind == Kind::File);
        let breaches = files.into_iter().filter_map(|file| {
            let (path, text) = (file.path, self.inquiry.read(file)?);
            let detail = match text.content.lines().position(|text| line.matches.0.is_match(text.as_bytes())) {
                Some(index) if present => format!("see {}", Place { path, line: index + 1 }),
                None if !present => format!("{path} has no such line"),
                _ => return None,
            };
            Some(Breach { subject: path.to_owned(), path: Some(path), detail })
        });
        breaches.collect()
    }
}
