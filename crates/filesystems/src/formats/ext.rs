//! ext2, ext3 and ext4.

mod inode;
mod journal;
mod superblock;

use super::fields::{index, little, part};
use super::{Contents, Entry, FileSystem, Listing, Metadata, Subvolume, Trouble, damaged};
use crate::Device;
use inode::Inode;
use std::rc::Rc;
use superblock::Superblock;

const ROOT: u128 = 2;
/// An unused entry that ends a directory's block, and holds its checksum.
const TAIL: [u8; 8] = [0, 0, 0, 0, 12, 0, 0, 0xde];

struct Ext {
    superblock: Superblock,
    has_fast_commits: bool,
}

pub(super) fn open(device: Device) -> Result<Rc<dyn FileSystem>, Trouble> {
    let (device, has_fast_commits) = journal::replayed(&Superblock::read(device)?)?;
    Ok(Rc::new(Ext { superblock: Superblock::read(device)?, has_fast_commits }))
}

impl FileSystem for Ext {
    fn root(&self, _: &Subvolume) -> Result<Entry, Trouble> {
        Ok(Entry::Numbered(ROOT))
    }

    fn metadata(&self, number: u128) -> Result<Metadata, Trouble> {
        Inode::numbered(&self.superblock, number)?.metadata()
    }

    /// A hashed directory's index is laid out to look like unused entries.
    fn entries(&self, _: &str, number: u128) -> Result<Listing, Trouble> {
        let (directory, mut entries) = (Inode::numbered(&self.superblock, number)?, Listing::default());
        directory.map()?.blocks(self.superblock.block_bytes, |at, block| {
            let (body, tail) = block.split_at(block.len() - 12);
            let is_index =
                directory.is_hashed() && (at == 0 || little(block, 0, 4) == 0 && length(block) == block.len());
            if !is_index && !directory.vouches_for(body, tail.strip_prefix(&TAIL).unwrap_or_default()) {
                return Err(damaged("a directory does not match its checksum"));
            }
            let mut rest = block;
            while !rest.is_empty() {
                let entry = rest.get(..length(rest));
                let name = entry.and_then(|entry| part(entry, 8, index(little(entry, 6, 1))));
                let name = name.ok_or_else(|| damaged("a directory makes no sense"))?;
                match little(rest, 0, 4) {
                    0 => {}
                    inode => entries.add(name, Entry::Numbered(inode.into()))?,
                }
                rest = &rest[length(rest)..];
            }
            Ok(())
        })?;
        Ok(entries)
    }

    fn open(&self, _: &str, number: u128) -> Result<Box<dyn Contents + '_>, Trouble> {
        Ok(Box::new(Inode::numbered(&self.superblock, number)?.map()?))
    }

    fn caveat(&self) -> Option<&'static str> {
        self.has_fast_commits.then_some("fast commits in its journal, so its last few seconds of changes are missing")
    }
}

/// Of the first entry. One that fills a block of 64 KiB says 0 or 65535.
fn length(entries: &[u8]) -> usize {
    match little(entries, 4, 2) {
        0 | 0xffff => 1 << 16,
        length => index(length),
    }
}
