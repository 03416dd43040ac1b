//! File systems joined at their mount points. Symbolic links are followed as under `chroot`: none leads out.

mod file;
mod fstab;
mod mount;
mod snapshots;
mod walk;

pub use file::File;
pub use fstab::FstabLine;
pub use walk::{Found, Handle, Unread};

use crate::formats::{Entry, FileSystem};
use crate::{Fault, Kind, Metadata, Subvolume, Volume};
use mount::{Mount, Node};
use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

/// Linux's own.
const MAX_LINKS: u32 = 40;
const MAX_PATH_BYTES: usize = 4096;

/// Paths are written as [`crate::name_of`] writes them.
pub struct Tree {
    /// The root's comes first.
    mounts: Vec<Mount>,
    /// Directories that a walk leaves out, since another tree has them.
    pub(crate) elsewhere: Vec<u128>,
    /// By their paths without links.
    nodes: RefCell<HashMap<String, Option<Rc<Node>>>>,
}

impl Tree {
    pub fn new(root: &Rc<Volume>, subvolume: Subvolume) -> Self {
        Self::on(Mount::of_volume("", root, subvolume))
    }

    pub(crate) fn of_folder(files: Rc<dyn FileSystem>) -> Self {
        Self::on(Mount::of_folder(files))
    }

    fn on(root: Mount) -> Self {
        Self { mounts: vec![root], elsewhere: Vec::new(), nodes: RefCell::default() }
    }

    /// # Panics
    /// For a folder.
    pub fn root(&self) -> (&Rc<Volume>, &Subvolume) {
        (self.mounts[0].volume.as_ref().expect("a tree on a disk"), &self.mounts[0].subvolume)
    }

    /// Of its root, in words.
    pub fn place(&self) -> String {
        self.mounts[0].to_string()
    }

    /// Why what has been read may be out of date.
    pub fn caveats(&self) -> Vec<Fault> {
        let by_place: BTreeMap<_, _> =
            self.mounts.iter().filter_map(|mount| Some((mount.to_string(), mount.caveat()?))).collect();
        by_place.into_iter().map(|(place, caveat)| Fault::unsupported(place, caveat)).collect()
    }

    /// Each volume, and the directory of it that is mounted if that can be told.
    pub(crate) fn mounted(&self) -> impl Iterator<Item = (&Rc<Volume>, impl Fn() -> Option<u128>)> {
        self.mounts.iter().filter_map(|mount| Some((mount.volume.as_ref()?, || Some(mount.root().ok()?.number))))
    }

    /// Of a link itself, if the path ends in one.
    pub fn metadata(&self, path: &str) -> Result<Option<Metadata>, Fault> {
        Ok(self.find(path, false)?.map(|(_, node)| node.metadata.clone()))
    }

    /// The path without links, and what is there.
    pub fn resolve(&self, path: &str) -> Result<Option<(String, Metadata)>, Fault> {
        Ok(self
            .find(path, true)?
            .map(|(path, node)| (if path.is_empty() { "/".into() } else { path }, node.metadata.clone())))
    }

    pub fn is_directory(&self, path: &str) -> Result<bool, Fault> {
        Ok(self.find_kind(path, Kind::Directory)?.is_some())
    }

    pub fn is_file(&self, path: &str) -> Result<bool, Fault> {
        Ok(self.find_kind(path, Kind::File)?.is_some())
    }

    /// The names in a directory, sorted. None if there is no such directory.
    pub fn list(&self, path: &str) -> Result<Vec<String>, Fault> {
        let Some((path, directory)) = self.find_kind(path, Kind::Directory)? else { return Ok(Vec::new()) };
        Ok(self.entries(&path, &directory)?.iter().map(|(name, _)| name.clone()).collect())
    }

    /// None if it is not a regular file. One of more than `limit` bytes is a fault.
    pub fn open(&self, path: &str, limit: u64) -> Result<Option<File<'_>>, Fault> {
        let Some((path, node)) = self.find_kind(path, Kind::File)? else { return Ok(None) };
        if node.metadata.size > limit {
            return Err(Fault::TooLarge { what: path, limit });
        }
        File::open(self.mount_of(&path), &path, node.number, node.metadata.size).map(Some)
    }

    pub fn text(&self, path: &str, limit: u64) -> Result<Option<String>, Fault> {
        let bytes = self.open(path, limit)?.map(File::into_bytes).transpose()?;
        let lossy = |error: std::string::FromUtf8Error| String::from_utf8_lossy(error.as_bytes()).into_owned();
        Ok(bytes.map(|bytes| String::from_utf8(bytes).unwrap_or_else(lossy)))
    }

    fn find_kind(&self, path: &str, kind: Kind) -> Result<Option<(String, Rc<Node>)>, Fault> {
        Ok(self.find(path, true)?.filter(|(_, node)| node.metadata.kind == kind))
    }

    /// The root's path is empty.
    fn find(&self, path: &str, follows_last: bool) -> Result<Option<(String, Rc<Node>)>, Fault> {
        let (mut ahead, mut done, mut links) = (path.to_owned(), 0, 0);
        let (mut here, mut above) = (String::new(), vec![self.mounts[0].root()?]);
        while let Some(name) = ahead.get(done..).and_then(|rest| rest.split('/').next()) {
            done += name.len() + 1;
            let (directory, parent_bytes) = (&above[above.len() - 1], here.len());
            if directory.metadata.kind != Kind::Directory || here.len() + name.len() >= MAX_PATH_BYTES {
                return Ok(None);
            } else if name == ".." && above.len() > 1 {
                here.truncate(here.rfind('/').unwrap_or(0));
                above.pop();
                continue;
            } else if matches!(name, "" | "." | "..") {
                continue;
            }
            here.extend(["/", name]);
            let Some(node) = self.node(&here, parent_bytes, directory)? else { return Ok(None) };
            match node.metadata.target.as_ref().filter(|_| follows_last || done <= ahead.len()) {
                None => above.push(node),
                Some(_) if links == MAX_LINKS => return Err(Fault::LinkLoop { path: path.to_owned() }),
                Some(target) => {
                    here.truncate(parent_bytes);
                    if target.starts_with('/') {
                        here.clear();
                        above.truncate(1);
                    }
                    (ahead, done, links) = (target.clone() + &ahead[done - 1..], 0, links + 1);
                }
            }
        }
        Ok(above.pop().map(|node| (here, node)))
    }

    /// The start of the path is that of its directory.
    fn node(&self, path: &str, parent_bytes: usize, directory: &Node) -> Result<Option<Rc<Node>>, Fault> {
        if let Some(node) = self.nodes.borrow().get(path) {
            return Ok(node.clone());
        }
        let (mount, name) = (self.mount_of(path), &path[parent_bytes + 1..]);
        let node = if mount.at == path {
            Some(mount.root()?)
        } else {
            let entries = self.entries(&path[..parent_bytes], directory)?;
            let found = match entries.binary_search_by(|(own, _)| own.as_str().cmp(name)) {
                Err(_) if mount.folds_case() => entries.iter().position(|(own, _)| own.eq_ignore_ascii_case(name)),
                found => found.ok(),
            };
            found.map(|at| mount.node(path, &entries[at].1).map(Rc::new)).transpose()?
        };
        self.nodes.borrow_mut().insert(path.to_owned(), node.clone());
        Ok(node)
    }

    fn entries<'n>(&self, path: &str, directory: &'n Node) -> Result<&'n [(String, Entry)], Fault> {
        let entries = directory.entries.get_or_init(|| self.mount_of(path).entries(path, directory.number));
        entries.as_deref().map_err(Fault::clone)
    }

    fn mount_of(&self, path: &str) -> &Mount {
        self.mounts
            .iter()
            .filter(|mount| mount.is_above(path))
            .max_by_key(|mount| mount.at.len())
            .unwrap_or(&self.mounts[0])
    }
}
