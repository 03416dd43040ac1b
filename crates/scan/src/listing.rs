//! A system as the rules see it.

use crate::baseline::{Record, record};
use rackshare_checks::{Entry, Kind, System};
use rackshare_filesystems::{self as filesystems, Tree};

pub(crate) struct Listing<'a> {
    pub(crate) tree: &'a Tree,
    /// Sorted.
    pub(crate) records: &'a [Record],
}

impl Listing<'_> {
    fn real(&self, path: &str) -> Option<String> {
        // The walk has reported what cannot be read.
        self.tree.resolve(path).ok().flatten().map(|(real, _)| real)
    }
}

impl System for Listing<'_> {
    fn find(&self, path: &str) -> Option<Entry<'_>> {
        record(self.records, &self.real(path)?).map(Record::entry)
    }

    fn list(&self, directory: &str) -> Vec<Entry<'_>> {
        let Some(directory) = self.real(directory) else { return Vec::new() };
        let prefix = format!("{}/", directory.trim_end_matches('/'));
        let mut ahead = &self.records[self.records.partition_point(|record| record.path <= prefix)..];
        let mut entries = Vec::new();
        while let Some((first, name)) = ahead.first().and_then(|first| Some((first, first.path.strip_prefix(&prefix)?)))
        {
            let passed = match name.find('/') {
                Some(slash) => {
                    let below = &first.path[..=prefix.len() + slash];
                    ahead.partition_point(|record| record.path.starts_with(below))
                }
                None => {
                    entries.push(first.entry());
                    1
                }
            };
            ahead = &ahead[passed..];
        }
        entries
    }

    fn each<'a>(&'a self, visit: &mut dyn FnMut(Entry<'a>)) {
        of_system(self.records).iter().map(Record::entry).for_each(visit);
    }

    fn read(&self, path: &str, limit: u64) -> Result<Vec<u8>, String> {
        let file = self.tree.open(path, limit).map_err(|fault| fault.to_string())?;
        file.ok_or("it is no regular file")?.into_bytes().map_err(|fault| fault.to_string())
    }
}

/// A slash sorts before a bracket.
pub(crate) fn of_system(sorted: &[Record]) -> &[Record] {
    &sorted[..sorted.partition_point(|record| record.path.starts_with('/'))]
}

impl Record {
    pub(crate) fn entry(&self) -> Entry<'_> {
        Entry {
            path: &self.path,
            kind: match self.kind {
                filesystems::Kind::File => Kind::File,
                filesystems::Kind::Directory => Kind::Directory,
                filesystems::Kind::Link => Kind::Link,
                filesystems::Kind::Special => Kind::Other,
            },
            mode: self.mode,
            uid: self.uid,
            gid: self.gid,
            size: self.size,
            link: self.link.as_deref(),
            has_capabilities: self.has_capabilities,
            digest: self.content.sha256.as_ref().map(|digest| &digest[..]),
            origin: self.origin,
        }
    }
}
