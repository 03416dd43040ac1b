//! A file system that keeps only what POSIX promises: a file's changes once it is synced, and a directory's likewise.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rand::RngExt;
use rand::rngs::StdRng;
use tempfile::TempDir;
use uuid::Uuid;

use super::super::changes::Change;
use super::super::map::BLOCK_BYTES;
use super::scratch;

pub(super) const SECTOR: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Crash {
    /// Of the process alone.
    Kill,
    /// Of the host, which keeps no unsynced change.
    LoseAll,
    /// Of the host, which keeps any of the unsynced sectors, lengths and directory entries.
    LoseSome,
}

#[derive(Clone)]
pub(super) enum Edit {
    Write(usize, Vec<u8>),
    SetLength(usize),
}

pub(super) enum Event {
    Create(PathBuf),
    /// With the content, in case the file was made outside the store.
    Rename(PathBuf, PathBuf, Vec<u8>),
    Remove(PathBuf),
    Edit(PathBuf, Edit),
    Sync(PathBuf),
    FailedSync(PathBuf),
    Nothing,
}

impl Event {
    pub(super) fn new(change: &Change, fails: bool) -> Self {
        let path = |file: &File| fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).unwrap();
        let small = |number: u64| usize::try_from(number).unwrap();
        match *change {
            Change::Sync(file) if fails => Self::FailedSync(path(file)),
            _ if fails => Self::Nothing,
            Change::Sync(file) => Self::Sync(path(file)),
            Change::Create(path) => Self::Create(path.into()),
            Change::Rename(from, to) => Self::Rename(from.into(), to.into(), fs::read(from).unwrap()),
            Change::Remove(path) => Self::Remove(path.into()),
            Change::Write(file, data, offset) => Self::Edit(path(file), Edit::Write(small(offset), data.into())),
            Change::Punch(file, offset, length) => {
                Self::Edit(path(file), Edit::Write(small(offset), vec![0; small(length)]))
            }
            Change::SetLength(file, length) => Self::Edit(path(file), Edit::SetLength(small(length))),
        }
    }
}

#[derive(Default)]
struct Inode {
    durable: Vec<u8>,
    unsynced: Vec<Edit>,
}

impl Inode {
    fn content(&self, keep: &mut impl FnMut() -> bool) -> Vec<u8> {
        let (mut bytes, mut cached) = (self.durable.clone(), self.durable.clone());
        for edit in &self.unsynced {
            match edit {
                Edit::SetLength(length) => {
                    cached.resize(*length, 0);
                    bytes.resize(if keep() { *length } else { bytes.len() }, 0);
                }
                Edit::Write(offset, data) => {
                    cached.resize(cached.len().max(offset + data.len()), 0);
                    cached[*offset..][..data.len()].copy_from_slice(data);
                    // A sector reaches the device whole, as the cache has it then.
                    for start in (offset / SECTOR * SECTOR..offset + data.len()).step_by(SECTOR).filter(|_| keep()) {
                        let end = (start + SECTOR).min(cached.len());
                        bytes.resize(bytes.len().max(end), 0);
                        bytes[start..end].copy_from_slice(&cached[start..end]);
                    }
                }
            }
        }
        bytes
    }
}

#[derive(Default)]
pub(super) struct Device {
    root: PathBuf,
    inodes: Vec<Inode>,
    visible: BTreeMap<PathBuf, Option<usize>>,
    durable: BTreeMap<PathBuf, Option<usize>>,
    unsynced: Vec<(PathBuf, Option<usize>)>,
}

impl Device {
    pub(super) fn new(root: &Path) -> Self {
        Self { root: root.into(), ..Self::default() }
    }

    fn find(&self, path: &Path) -> Option<usize> {
        *self.visible.get(path)?
    }

    fn find_or_add(&mut self, path: &Path, durable: &[u8]) -> usize {
        self.find(path).unwrap_or_else(|| {
            self.inodes.push(Inode { durable: durable.into(), unsynced: Vec::new() });
            self.inodes.len() - 1
        })
    }

    fn link(&mut self, path: &Path, inode: Option<usize>) {
        self.visible.insert(path.into(), inode);
        self.unsynced.push((path.into(), inode));
    }

    pub(super) fn apply(&mut self, event: &Event) {
        match event {
            Event::Create(path) => {
                let inode = self.find_or_add(path, &[]);
                self.link(path, Some(inode));
            }
            Event::Rename(from, to, content) => {
                let inode = self.find_or_add(from, content);
                self.link(to, Some(inode));
                self.link(from, None);
            }
            Event::Remove(path) => self.link(path, None),
            Event::Edit(path, edit) => _ = self.find(path).map(|inode| self.inodes[inode].unsynced.push(edit.clone())),
            Event::Sync(path) => match self.find(path) {
                Some(inode) => {
                    self.inodes[inode] =
                        Inode { durable: self.inodes[inode].content(&mut || true), unsynced: Vec::new() }
                }
                None => self.durable.extend(self.unsynced.extract_if(.., |(name, _)| name.parent() == Some(path))),
            },
            // As in Linux, no later sync saves these.
            Event::FailedSync(path) => _ = self.find(path).map(|inode| self.inodes[inode].unsynced.clear()),
            Event::Nothing => {}
        }
    }

    /// The files as they could be after a crash now.
    pub(super) fn crash(&self, crash: Crash, random: &mut StdRng) -> TempDir {
        let mut keep = || crash == Crash::Kill || (crash == Crash::LoseSome && random.random());
        let mut names = self.durable.clone();
        names.extend(self.unsynced.iter().filter(|_| keep()).cloned());
        let copy = scratch();
        for (name, inode) in names {
            let (Ok(name), Some(inode)) = (name.strip_prefix(&self.root), inode) else { continue };
            let mut path = copy.path().join(name);
            if crash != Crash::Kill && name != Path::new("store.json") && name.extension().is_some() {
                // A draft or a mark, from what is now an earlier boot.
                path.set_extension(Uuid::nil().to_string());
            }
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            let (file, bytes) = (File::create(path).unwrap(), self.inodes[inode].content(&mut keep));
            file.set_len(bytes.len() as u64).unwrap();
            for (number, block) in
                bytes.chunks(BLOCK_BYTES).enumerate().filter(|(_, block)| **block != [0; BLOCK_BYTES])
            {
                file.write_all_at(block, (number * BLOCK_BYTES) as u64).unwrap();
            }
        }
        copy
    }
}
