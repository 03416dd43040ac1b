//! What a tree asks of a file system.

use super::Subvolume;
use crate::fingerprint::Trace;
use crate::{Fault, Metadata, name_of};
use std::ops::Range;

/// Of one directory, and of one walk.
pub(crate) const MAX_ENTRIES: usize = 5_000_000;

/// A file is given both by its path without links, which is empty for the root, and by its entry's number.
pub(crate) trait FileSystem {
    fn root(&self, subvolume: &Subvolume) -> Result<Entry, Trouble>;
    fn entries(&self, path: &str, number: u128) -> Result<Listing, Trouble>;
    fn open(&self, path: &str, number: u128) -> Result<Box<dyn Contents + '_>, Trouble>;

    /// For those whose entries have numbers.
    fn metadata(&self, _number: u128) -> Result<Metadata, Trouble> {
        Err(damaged("it has no inodes"))
    }

    fn folds_case(&self) -> bool {
        false
    }

    /// Something that it holds and that is not read.
    fn caveat(&self) -> Option<&'static str> {
        None
    }
}

pub(crate) trait Contents {
    /// Reads some of the file, and says how much.
    fn read(&mut self, buffer: &mut [u8], offset: u64) -> Result<usize, Trouble>;
    /// What is not a hole.
    fn data(&self) -> Vec<Range<u64>>;
    /// False if it is not on a disk.
    fn trace(&mut self, trace: &mut Trace) -> Result<bool, Trouble>;

    fn fill(&mut self, buffer: &mut [u8], offset: u64) -> Result<(), Trouble> {
        let mut done = 0;
        while done < buffer.len() {
            match self.read(&mut buffer[done..], offset + done as u64)? {
                0 => return Err(damaged("a file ends too soon")),
                count => done += count,
            }
        }
        Ok(())
    }
}

pub(crate) enum Entry {
    Numbered(u128),
    Described(Box<Result<Metadata, Trouble>>),
}

impl Entry {
    pub(crate) const UNNUMBERED: u128 = u128::MAX;

    /// One of which nothing more is stored.
    pub(super) fn directory() -> Self {
        Self::Described(Box::new(Ok(Metadata::new(0o040_755, 0, 0, 0))))
    }

    pub(crate) fn number(&self) -> u128 {
        match self {
            Self::Numbered(number) => *number,
            Self::Described(_) => Self::UNNUMBERED,
        }
    }
}

/// A directory's entries.
#[derive(Default)]
pub(crate) struct Listing(Vec<(String, Entry)>);

impl Listing {
    pub(crate) fn add(&mut self, name: &[u8], entry: Entry) -> Result<(), Trouble> {
        if name.is_empty() || name.contains(&b'/') || name.contains(&0) {
            return Err(damaged("a directory has a name that no file can have"));
        } else if self.0.len() == MAX_ENTRIES {
            return Err(Trouble::Unsupported(format!("more than {MAX_ENTRIES} files")));
        } else if !matches!(name, b"." | b"..") {
            self.0.push((name_of(name).into(), entry));
        }
        Ok(())
    }

    pub(crate) fn sorted(mut self) -> Result<Vec<(String, Entry)>, Trouble> {
        self.0.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let is_ambiguous = self.0.windows(2).any(|pair| pair[0].0 == pair[1].0);
        if is_ambiguous { Err(damaged("a directory has the same name twice")) } else { Ok(self.0) }
    }
}

/// A format's complaint, which the caller gives a place.
#[derive(Clone)]
pub(crate) enum Trouble {
    Damaged(String),
    Unsupported(String),
    Encrypted,
    Refused(String),
}

pub(super) fn damaged(detail: &str) -> Trouble {
    Trouble::Damaged(detail.to_owned())
}

impl Trouble {
    pub(crate) fn at(self, volume: impl ToString, path: &str) -> Fault {
        match self {
            Self::Damaged(detail) => Fault::damaged(volume, detail),
            Self::Unsupported(detail) => Fault::unsupported(volume, detail),
            Self::Encrypted => Fault::Encrypted { what: path.to_owned(), detail: "fscrypt has its key".into() },
            Self::Refused(detail) => {
                Fault::Refused { path: if path.is_empty() { "/" } else { path }.to_owned(), detail }
            }
        }
    }
}

impl From<std::io::Error> for Trouble {
    fn from(error: std::io::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}
