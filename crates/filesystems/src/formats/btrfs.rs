//! Btrfs on one device. An inode's number has its subvolume in the upper half.

mod packing;
mod subvolume;
mod trees;

pub(super) use packing::Packing;

use super::fields::{index, little, part};
use super::{Contents, Entry, FileSystem, Listing, Metadata, Subvolume, Trouble, damaged};
use crate::Device;
use crate::names::bytes_of;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use subvolume::{DIRECTORY_ITEM, Files, ROOT, name_in};
use trees::{Trees, key_in, of_kind};

const TOP_LEVEL: u64 = 5;
/// The directory, in the tree of roots, that names the default subvolume.
const SETTINGS: u64 = 6;
const ROOT_DIRECTORY: u64 = 256;
const CHILD_SUBVOLUME: u8 = 156;

struct Btrfs {
    trees: Trees,
    subvolumes: RefCell<BTreeMap<u64, Rc<Files>>>,
}

pub(super) fn open(device: Device) -> Result<Rc<dyn FileSystem>, Trouble> {
    Ok(Rc::new(Btrfs { trees: Trees::open(device)?, subvolumes: RefCell::default() }))
}

fn joined(subvolume: u64, inode: u64) -> u128 {
    u128::from(subvolume) << 64 | u128::from(inode)
}

fn split(number: u128) -> (u64, u64) {
    (little(&number.to_le_bytes(), 8, 8), little(&number.to_le_bytes(), 0, 8))
}

impl Subvolume {
    /// If that entry of a Btrfs is the root of one.
    pub(crate) fn with_root(number: u128) -> Option<Self> {
        let (id, inode) = split(number);
        (inode == ROOT_DIRECTORY).then_some(Self::Id(id))
    }
}

fn no_subvolume() -> Trouble {
    damaged("it has no such subvolume")
}

impl Btrfs {
    fn files(&self, number: u128) -> Result<(Rc<Files>, u64), Trouble> {
        let ((id, inode), mut subvolumes) = (split(number), self.subvolumes.borrow_mut());
        if let Some(files) = subvolumes.get(&id) {
            return Ok((files.clone(), inode));
        }
        let files = Files::open(&self.trees, id)?.ok_or_else(no_subvolume)?;
        Ok((subvolumes.entry(id).or_insert(Rc::new(files)).clone(), inode))
    }

    fn at_path(&self, path: &str) -> Result<u64, Trouble> {
        let mut here = (TOP_LEVEL, ROOT_DIRECTORY);
        for name in path.split('/').filter(|name| !name.is_empty()) {
            let entries = self.files(joined(here.0, here.1))?.0.entries(&self.trees, here.1)?;
            here = match *entries.get(&bytes_of(name)).ok_or_else(no_subvolume)? {
                (id, ROOT, _) => (id, ROOT_DIRECTORY),
                (inode, ..) => (here.0, inode),
            };
        }
        if here.1 == ROOT_DIRECTORY { Ok(here.0) } else { Err(no_subvolume()) }
    }

    /// A snapshot keeps the entries of the subvolumes that were in its original, and shows them as empty directories.
    fn holds(&self, directory: u128, name: &[u8], child: u64) -> Result<bool, Trouble> {
        let (id, inode) = split(directory);
        let key = (id, CHILD_SUBVOLUME, child);
        Ok(self.trees.last(self.trees.roots, key..=key)?.is_some_and(|item| {
            little(&item, 0, 8) == inode && part(&item, 18, index(little(&item, 16, 2))) == Some(name)
        }))
    }
}

impl FileSystem for Btrfs {
    fn root(&self, subvolume: &Subvolume) -> Result<Entry, Trouble> {
        let id = match subvolume {
            Subvolume::Id(id) => *id,
            Subvolume::Path(path) => self.at_path(path)?,
            Subvolume::Default => match self.trees.last(self.trees.roots, of_kind(SETTINGS, DIRECTORY_ITEM))? {
                Some(item) if name_in(&item)? == b"default" => key_in(&item).0,
                _ => TOP_LEVEL,
            },
        };
        Ok(Entry::Numbered(joined(id, ROOT_DIRECTORY)))
    }

    fn metadata(&self, number: u128) -> Result<Metadata, Trouble> {
        let (files, inode) = self.files(number)?;
        files.metadata(&self.trees, inode)
    }

    fn entries(&self, _: &str, number: u128) -> Result<Listing, Trouble> {
        let mut entries = Listing::default();
        if number == Entry::UNNUMBERED {
            return Ok(entries);
        }
        let (files, directory) = self.files(number)?;
        for (name, (object, kind, _)) in files.entries(&self.trees, directory)? {
            let entry = match kind {
                ROOT if self.holds(number, &name, object)? => Entry::Numbered(joined(object, ROOT_DIRECTORY)),
                ROOT => Entry::directory(),
                _ => Entry::Numbered(joined(split(number).0, object)),
            };
            entries.add(&name, entry)?;
        }
        Ok(entries)
    }

    fn open(&self, _: &str, number: u128) -> Result<Box<dyn Contents + '_>, Trouble> {
        let (files, inode) = self.files(number)?;
        Ok(Box::new(files.map(&self.trees, inode)?))
    }
}
