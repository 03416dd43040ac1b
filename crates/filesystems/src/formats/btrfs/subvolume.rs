//! One subvolume's files: its tree as of the last commit, under the log of what was synced since.

use super::packing::{self, Packing};
use super::trees::{ALL, Key, Trees, bad_tree, key_in, of_kind};
use crate::formats::fields::{index, little, part};
use crate::formats::mapped::{Extent, Mapped, Store, bad_map};
use crate::formats::{Kind, Metadata, Trouble, damaged};
use crate::name_of;
use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

const INODE: u8 = 1;
const NAMES: u8 = 12;
const MORE_NAMES: u8 = 13;
const ATTRIBUTE: u8 = 24;
/// A range of a directory's indexes, in which only the log's entries are left.
const LOGGED_RANGE: u8 = 72;
pub(super) const DIRECTORY_ITEM: u8 = 84;
const DIRECTORY_INDEX: u8 = 96;
const EXTENT: u8 = 108;
pub(super) const ROOT: u8 = 132;
const LOGS: u64 = u64::MAX - 5;

pub(super) struct Files {
    root: u64,
    log: BTreeMap<Key, Vec<u8>>,
    /// The names and inodes that the log has in each directory.
    logged_names: BTreeMap<u64, Vec<(Vec<u8>, u64)>>,
}

/// In an entry of a directory, or an attribute.
pub(super) fn name_in(item: &[u8]) -> Result<&[u8], Trouble> {
    part(item, 30, index(little(item, 27, 2))).ok_or_else(bad_tree)
}

/// Entries, or attributes, whose names have the same hash share an item.
fn each_in(mut items: &[u8], mut visit: impl FnMut(&[u8], Key)) -> Result<(), Trouble> {
    while !items.is_empty() {
        let name = name_in(items)?;
        visit(name, key_in(items));
        items = items.get(30 + name.len() + index(little(items, 25, 2))..).unwrap_or_default();
    }
    Ok(())
}

impl Files {
    pub(super) fn open(trees: &Trees, id: u64) -> Result<Option<Self>, Trouble> {
        let is_alive = |item: &Vec<u8>| little(item, 216, 4) > 0;
        let Some(item) = trees.last(trees.roots, of_kind(id, ROOT))?.filter(is_alive) else { return Ok(None) };
        let mut files = Self { root: little(&item, 176, 8), log: BTreeMap::new(), logged_names: BTreeMap::new() };
        if trees.logs != 0
            && let Some(log) = trees.last(trees.logs, (LOGS, ROOT, id)..=(LOGS, ROOT, id))?
        {
            let mut deleted = None;
            trees.visit(little(&log, 176, 8), ALL, &mut |key, item| {
                if key.1 == INODE && little(item, 40, 4) == 0 {
                    deleted = Some(key.0);
                }
                if deleted == Some(key.0) { Ok(()) } else { files.note(key, item) }
            })?;
        }
        Ok(Some(files))
    }

    fn note(&mut self, key: Key, item: &[u8]) -> Result<(), Trouble> {
        self.log.insert(key, item.to_vec());
        let mut rest = item;
        while matches!(key.1, NAMES | MORE_NAMES) && !rest.is_empty() {
            let (directory, at) = if key.1 == NAMES { (key.2, 10) } else { (little(rest, 0, 8), 18) };
            let name = part(rest, at, index(little(rest, at - 2, 2))).ok_or_else(bad_tree)?;
            self.logged_names.entry(directory).or_default().push((name.to_vec(), key.0));
            rest = &rest[at + name.len()..];
        }
        Ok(())
    }

    fn inode(&self, trees: &Trees, number: u64) -> Result<Option<Metadata>, Trouble> {
        let read = |item: &[u8]| {
            Metadata::new(little(item, 52, 4), little(item, 44, 4), little(item, 48, 4), little(item, 16, 8))
        };
        let committed = trees.last(self.root, of_kind(number, INODE))?.map(|item| read(&item));
        Ok(match (committed, self.log.get(&(number, INODE, 0))) {
            // With no generation, it was logged only to say that it exists.
            (Some(committed), Some(logged)) if little(logged, 0, 8) == 0 => match read(logged).size {
                0 => Some(committed),
                size => Some(Metadata { size, ..committed }),
            },
            (committed, logged) => logged.map(|item| read(item)).or(committed),
        })
    }

    fn existing(&self, trees: &Trees, number: u64) -> Result<Metadata, Trouble> {
        self.inode(trees, number)?.ok_or_else(|| damaged("a directory names an inode that does not exist"))
    }

    pub(super) fn metadata(&self, trees: &Trees, number: u64) -> Result<Metadata, Trouble> {
        let mut metadata = self.existing(trees, number)?;
        let mut consider =
            |_, items: &[u8]| each_in(items, |name, _| metadata.has_capabilities |= name == b"security.capability");
        match metadata.kind {
            Kind::Link => metadata.target = Some(name_of(&self.map(trees, number)?.into_target()?).into()),
            Kind::File if self.log.contains_key(&(number, INODE, 0)) => {
                self.log.range(of_kind(number, ATTRIBUTE)).try_for_each(|(key, item)| consider(*key, item))?;
            }
            Kind::File => trees.visit(self.root, of_kind(number, ATTRIBUTE), &mut consider)?,
            _ => {}
        }
        Ok(metadata)
    }

    /// Each name, with the key of an inode or of another subvolume.
    pub(super) fn entries(&self, trees: &Trees, directory: u64) -> Result<BTreeMap<Vec<u8>, Key>, Trouble> {
        let logged_names = self.logged_names.get(&directory).map_or(&[][..], Vec::as_slice);
        let renamed: HashSet<_> = logged_names.iter().map(|(_, inode)| (*inode, INODE, 0)).collect();
        let (mut entries, mut gone) = (BTreeMap::new(), HashSet::new());
        trees.visit(self.root, of_kind(directory, DIRECTORY_INDEX), &mut |key, item| {
            let range = self.log.range((directory, LOGGED_RANGE, 0)..=(directory, LOGGED_RANGE, key.2)).next_back();
            let is_removed = range.is_some_and(|(_, end)| key.2 <= little(end, 0, 8)) && !self.log.contains_key(&key);
            if !is_removed && !renamed.contains(&key_in(item)) {
                entries.insert(name_in(item)?.to_vec(), key_in(item));
            } else {
                gone.insert(name_in(item)?.to_vec());
            }
            Ok(())
        })?;
        // Linux lists a directory by its index, but opens a name by these items. A file can hide in the difference.
        trees.visit(self.root, of_kind(directory, DIRECTORY_ITEM), &mut |_, items| {
            each_in(items, |name, key| {
                if entries.get(name) != Some(&key) && !gone.contains(name) {
                    entries.insert(name.to_vec(), key);
                }
            })
        })?;
        for (_, item) in self.log.range(of_kind(directory, DIRECTORY_INDEX)) {
            let key = key_in(item);
            if key.1 == INODE && !renamed.contains(&key) && self.inode(trees, key.0)?.is_some() {
                entries.insert(name_in(item)?.to_vec(), key);
            }
        }
        entries.extend(logged_names.iter().map(|(name, inode)| (name.clone(), (*inode, INODE, 0))));
        Ok(entries)
    }

    pub(super) fn map(&self, trees: &Trees, number: u64) -> Result<Mapped, Trouble> {
        let mut map = Mapped::new(&trees.device, self.existing(trees, number)?.size);
        let logged = self.log.range(of_kind(number, EXTENT)).map(|(key, item)| extent(trees, key.2, item));
        let mut logged = logged.collect::<Result<Vec<_>, _>>()?.into_iter().peekable();
        // The end of the last logged extent, which hides all committed data before it that is not yet mapped.
        let mut hidden = 0;
        trees.visit(self.root, of_kind(number, EXTENT), &mut |key, item| {
            let (range, committed) = extent(trees, key.2, item)?;
            loop {
                let newer = logged.next_if(|(newer, _)| newer.start < range.end);
                let shown = range.start.max(hidden)..newer.as_ref().map_or(range.end, |(newer, _)| newer.start);
                if let Some(Extent { store, skip, .. }) = committed.clone() {
                    map.push(Extent { store, skip: skip.saturating_add(shown.start - range.start), range: shown })?;
                }
                let Some((covered, newer)) = newer else { return Ok(()) };
                hidden = covered.end;
                newer.map_or(Ok(()), |newer| map.push(newer))?;
            }
        })?;
        logged.filter_map(|(_, newer)| newer).try_for_each(|newer| map.push(newer)).map(|()| map)
    }
}

/// What it covers of its file, and the data unless that is zeros.
fn extent(trees: &Trees, at: u64, item: &[u8]) -> Result<(Range<u64>, Option<Extent>), Trouble> {
    let field = |at| little(item, at, 8);
    let packing = Packing { method: little(item, 16, 1), sector_bytes: trees.sector_bytes };
    let (length, skip, store) = match little(item, 20, 1) {
        _ if little(item, 17, 1) != 0 => return Err(Trouble::Encrypted),
        0 => {
            let stored = item.get(21..).ok_or_else(bad_map)?;
            let mut bytes = if packing.method == 0 { stored.to_vec() } else { packing.unpack(stored)? };
            bytes.truncate(index(field(8)));
            (
                field(8).min(packing::MAX_BYTES).next_multiple_of(trees.sector_bytes),
                0,
                Some(Store::Inline(bytes.into())),
            )
        }
        1 if field(21) != 0 => {
            let (offset, length) = (trees.place_of(field(21), field(29))?, field(29));
            let store = match packing.method {
                0 => Store::Plain { offset },
                _ if length <= packing::MAX_BYTES => Store::Packed { offset, length, packing },
                _ => return Err(bad_map()),
            };
            (field(45), field(37), Some(store))
        }
        1 | 2 => (field(45), 0, None),
        _ => return Err(bad_map()),
    };
    let range = at..at.saturating_add(length);
    Ok((range.clone(), store.map(|store| Extent { range, store, skip })))
}
