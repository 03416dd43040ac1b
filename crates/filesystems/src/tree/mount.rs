//! One file system in a tree.

use crate::formats::{Entry, FileSystem, Trouble};
use crate::{Fault, Format, Kind, Metadata, Subvolume, Volume};
use std::cell::OnceCell;
use std::fmt;
use std::rc::Rc;

pub(super) struct Mount {
    /// Empty for the root.
    pub(super) at: String,
    /// None for a folder.
    pub(super) volume: Option<Rc<Volume>>,
    pub(super) subvolume: Subvolume,
    /// Opened on first use, so that a damaged `/home` does not hide `/boot`.
    files: OnceCell<Result<Rc<dyn FileSystem>, Fault>>,
    root: OnceCell<Result<Rc<Node>, Fault>>,
}

pub(super) struct Node {
    pub(super) number: u128,
    pub(super) metadata: Metadata,
    /// Of a directory, sorted by name.
    pub(super) entries: OnceCell<Result<Vec<(String, Entry)>, Fault>>,
}

impl Mount {
    pub(super) fn of_volume(at: &str, volume: &Rc<Volume>, subvolume: Subvolume) -> Self {
        let subvolume = if volume.format == Some(Format::Btrfs) { subvolume } else { Subvolume::Default };
        Self {
            at: at.to_owned(),
            volume: Some(volume.clone()),
            subvolume,
            files: OnceCell::new(),
            root: OnceCell::new(),
        }
    }

    pub(super) fn of_folder(files: Rc<dyn FileSystem>) -> Self {
        Self {
            at: String::new(),
            volume: None,
            subvolume: Subvolume::Default,
            files: Ok(files).into(),
            root: OnceCell::new(),
        }
    }

    pub(super) fn is_above(&self, path: &str) -> bool {
        self.at.is_empty()
            || path.strip_prefix(&self.at).is_some_and(|inside| inside.is_empty() || inside.starts_with('/'))
    }

    /// Paths are the tree's. The file system is given the part that is its own.
    pub(super) fn ask<'a, T>(
        &'a self,
        path: &str,
        ask: impl FnOnce(&'a dyn FileSystem, &str) -> Result<T, Trouble>,
    ) -> Result<T, Fault> {
        let open = || self.volume.as_ref().expect("a folder is open from the start").open();
        let files = self.files.get_or_init(open).as_ref().map_err(Fault::clone)?;
        ask(files.as_ref(), &path[self.at.len()..]).map_err(|trouble| trouble.at(self, path))
    }

    pub(super) fn root(&self) -> Result<Rc<Node>, Fault> {
        let root = self.root.get_or_init(|| {
            let root = self.node(&self.at, &self.ask(&self.at, |files, _| files.root(&self.subvolume))?)?;
            match root.metadata.kind {
                Kind::Directory => Ok(Rc::new(root)),
                _ => Err(Fault::damaged(self, "its root is not a directory")),
            }
        });
        root.clone()
    }

    pub(super) fn node(&self, path: &str, entry: &Entry) -> Result<Node, Fault> {
        let metadata = self.ask(path, |files, _| match entry {
            Entry::Numbered(number) => files.metadata(*number),
            Entry::Described(metadata) => (**metadata).clone(),
        })?;
        Ok(Node { number: entry.number(), metadata, entries: OnceCell::new() })
    }

    pub(super) fn entries(&self, path: &str, number: u128) -> Result<Vec<(String, Entry)>, Fault> {
        self.ask(path, |files, inside| files.entries(inside, number)?.sorted())
    }

    pub(super) fn folds_case(&self) -> bool {
        self.opened().is_some_and(FileSystem::folds_case)
    }

    pub(super) fn caveat(&self) -> Option<&'static str> {
        self.opened()?.caveat()
    }

    fn opened(&self) -> Option<&dyn FileSystem> {
        self.files.get()?.as_deref().ok()
    }
}

impl fmt::Display for Mount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.volume {
            Some(volume) => volume.fmt(f),
            None => f.write_str("the folder"),
        }
    }
}
