//! Every entry of a tree, at a cost that does not grow with the size of its directory.

use super::{File, Mount, Node, Tree};
use crate::formats::{Entry, MAX_ENTRIES};
use crate::{Fault, Format, Kind, Metadata};
use std::collections::HashSet;
use std::rc::Rc;

const MAX_DEPTH: usize = 256;

pub struct Found<'a> {
    pub path: &'a str,
    pub metadata: Metadata,
    /// The same for a file's hard links. None where they cannot be told.
    pub identity: Option<(usize, u128)>,
    /// It lies under a mount point, so the running system does not see it, and another entry may have its path.
    pub is_covered: bool,
    pub handle: Handle,
    tree: &'a Tree,
}

/// Opens what a walk found, later and with no lookup. It is good only for the same tree.
#[derive(Clone, Copy, Debug)]
pub struct Handle {
    mount: usize,
    number: u128,
    /// Of a regular file.
    size: Option<u64>,
}

/// An entry, or what is in a directory, that a walk had to leave out.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{path} was not read: {fault}")]
pub struct Unread {
    pub path: String,
    pub fault: Fault,
}

impl<'a> Found<'a> {
    pub fn open(&self) -> Result<File<'a>, Fault> {
        self.tree.open_found(self.handle, self.path)
    }
}

type Visit<'a, E> = &'a mut dyn FnMut(Result<Found<'_>, Unread>) -> Result<(), E>;

struct Walk<'a, E> {
    tree: &'a Tree,
    visit: Visit<'a, E>,
    entries: usize,
}

impl Tree {
    /// `path` is the one that it was found at.
    pub fn open_found(&self, handle: Handle, path: &str) -> Result<File<'_>, Fault> {
        let size = handle.size.ok_or_else(|| Fault::damaged(path, "it is not a file"))?;
        File::open(&self.mounts[handle.mount], path, handle.number, size)
    }

    /// A directory comes before what is in it. No link is followed, and a file system is visited only at its first
    /// mount point that no other covers. Only the visitor's own error ends the walk.
    pub fn walk<E>(&self, mut visit: impl FnMut(Result<Found<'_>, Unread>) -> Result<(), E>) -> Result<(), E> {
        let (mut walk, mut walked) = (Walk { tree: self, visit: &mut visit, entries: 0 }, HashSet::new());
        // A volume that has no files to read is a gap in the disk's survey.
        let has_files = |(_, mount): &(_, &Mount)| mount.volume.as_ref().is_none_or(|volume| volume.has_files());
        let mut mounts: Vec<_> = self.mounts.iter().enumerate().filter(has_files).collect();
        mounts.sort_by_key(|(_, mount)| self.is_covered(mount, &mount.at));
        for (index, mount) in mounts {
            match mount.root() {
                Ok(root) if walked.insert((mount.volume.as_ref().map(Rc::as_ptr), root.number)) => {
                    walk.mount(index, &root)?
                }
                Ok(_) => {}
                Err(fault) => walk.unread(&mount.at, fault)?,
            }
        }
        Ok(())
    }

    fn is_covered(&self, mount: &Mount, path: &str) -> bool {
        !std::ptr::eq(self.mount_of(path), mount)
    }
}

impl<E> Walk<'_, E> {
    fn mount(&mut self, index: usize, root: &Node) -> Result<(), E> {
        let mount = &self.tree.mounts[index];
        let left_out = self.left_out(index);
        self.found(index, &mount.at, root.number, root.metadata.clone())?;
        let (mut ahead, mut directories) = (vec![(mount.at.clone(), root.number, 0)], HashSet::from([root.number]));
        while let Some((mut path, number, depth)) = ahead.pop() {
            if depth > MAX_DEPTH {
                self.unread(&path, Fault::unsupported(mount, format!("directories more than {MAX_DEPTH} deep")))?;
                // FAT's directories have no numbers, so this is how their loops show.
                if mount.volume.as_ref().is_some_and(|volume| volume.format == Some(Format::Fat)) {
                    return self.unread(&mount.at, Fault::damaged(mount, "its directories seem to form a loop"));
                }
                continue;
            }
            let mut entries =
                mount.entries(&path, number).or_else(|fault| self.unread(&path, fault).map(|()| Vec::new()))?;
            self.entries += entries.len();
            if self.entries > MAX_ENTRIES {
                return self.unread(&mount.at, Fault::unsupported(mount, format!("more than {MAX_ENTRIES} files")));
            }
            // Files mostly lie on the disk in the order of their inodes.
            entries.sort_by_key(|(_, entry)| entry.number());
            let (later, own_bytes) = (ahead.len(), path.len());
            for (name, entry) in entries.iter().filter(|(_, entry)| !left_out.contains(&entry.number())) {
                path.truncate(own_bytes);
                path.extend(["/", name]);
                match mount.node(&path, entry) {
                    Err(fault) => self.unread(&path, fault)?,
                    Ok(Node { number, metadata, .. }) if metadata.kind != Kind::Directory => {
                        self.found(index, &path, number, metadata)?
                    }
                    Ok(Node { number, metadata, .. }) if number == Entry::UNNUMBERED || directories.insert(number) => {
                        self.found(index, &path, number, metadata)?;
                        ahead.push((path.clone(), number, depth + 1));
                    }
                    Ok(_) => {
                        self.unread(&path, Fault::damaged(mount, "a directory is inside itself, or in two places"))?
                    }
                }
            }
            ahead[later..].reverse();
        }
        Ok(())
    }

    /// Numbers mean something only on the root's volume. A Btrfs's top level, if it is mounted, holds the root again.
    fn left_out(&self, index: usize) -> Vec<u128> {
        let [first, mount] = [0, index].map(|index| &self.tree.mounts[index]);
        if first.volume.as_ref().map(Rc::as_ptr) != mount.volume.as_ref().map(Rc::as_ptr) {
            return Vec::new();
        }
        let again = first.root().ok().map(|root| root.number).filter(|_| index > 0);
        self.tree.elsewhere.iter().copied().chain(again).collect()
    }

    fn found(&mut self, index: usize, path: &str, number: u128, metadata: Metadata) -> Result<(), E> {
        let mount = &self.tree.mounts[index];
        let is_covered = self.tree.is_covered(mount, path);
        let identity = (number != Entry::UNNUMBERED).then_some((index, number));
        let handle = Handle { mount: index, number, size: (metadata.kind == Kind::File).then_some(metadata.size) };
        (self.visit)(Ok(Found { path: absolute(path), metadata, identity, is_covered, handle, tree: self.tree }))
    }

    fn unread(&mut self, path: &str, fault: Fault) -> Result<(), E> {
        (self.visit)(Err(Unread { path: absolute(path).to_owned(), fault }))
    }
}

fn absolute(path: &str) -> &str {
    if path.is_empty() { "/" } else { path }
}
