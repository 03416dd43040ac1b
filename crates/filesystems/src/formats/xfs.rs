//! XFS.

mod inode;
mod log;

use super::fields::{big, index, little, narrow, part};
use super::{Contents, Entry, FileSystem, Listing, Metadata, Subvolume, Trouble, damaged};
use crate::Device;
use crc32c::crc32c_append;
use inode::Inode;
use std::rc::Rc;

const FOLDS_CASE: u64 = 0x4000;
/// A directory's indexes lie beyond this.
const NAMES_END: u64 = 32 << 30;

struct Xfs {
    layout: Layout,
    /// With the log replayed. No file's data is ever logged.
    replayed: Device,
    raw: Device,
}

/// The parts of the superblock that never change. The library has checked them.
#[derive(Clone, Copy)]
struct Layout {
    block_bytes: u64,
    directory_block_bytes: u64,
    inode_bytes: u64,
    group_blocks: u64,
    /// A block's number is its group's, then this many bits.
    group_bits: u64,
    /// An inode's number is its block's, then this many bits.
    inode_bits: u64,
    root: u64,
    log_start: u64,
    has_checksums: bool,
    /// 1 if a directory's entries tell their kind.
    kind_bytes: usize,
    folds_case: bool,
}

pub(super) fn open(raw: Device) -> Result<Rc<dyn FileSystem>, Trouble> {
    let superblock = raw.read(0, 512)?;
    let field = |at, width| big(&superblock, at, width);
    let has_checksums = field(100, 2) & 0xf == 5;
    let layout = Layout {
        block_bytes: field(4, 4),
        directory_block_bytes: field(4, 4) << field(192, 1).min(16),
        inode_bytes: field(104, 2),
        group_blocks: field(84, 4),
        group_bits: field(124, 1),
        inode_bits: field(123, 1),
        root: field(56, 8),
        log_start: field(48, 8),
        has_checksums,
        kind_bytes: usize::from(if has_checksums { field(216, 4) & 1 } else { field(200, 4) & 0x200 } != 0),
        folds_case: field(100, 2) & FOLDS_CASE != 0,
    };
    let sizes = [layout.block_bytes, layout.directory_block_bytes, layout.inode_bytes];
    if !sizes.iter().all(|bytes| (256..=1 << 16).contains(bytes))
        || layout.group_blocks == 0
        || layout.group_bits.max(layout.inode_bits) > 31
    {
        return Err(damaged("its superblock makes no sense"));
    }
    Ok(Rc::new(Xfs { layout, replayed: log::replayed(raw.clone(), layout)?, raw }))
}

impl Layout {
    fn offset_of(&self, block: u64) -> u64 {
        let before = (block >> self.group_bits).saturating_mul(self.group_blocks);
        before.saturating_add(block % (1 << self.group_bits)).saturating_mul(self.block_bytes)
    }
}

impl Xfs {
    /// Of bytes that lie in one piece.
    fn check(&self, bytes: &[u8], offset: u64, checksum_at: usize) -> Result<(), Trouble> {
        self.check_unless_replayed(bytes, checksum_at, |stored| Ok(self.raw.read_at(stored, offset)?))
    }

    /// The log holds no checksums, so what it has changed is not checked.
    fn check_unless_replayed(
        &self,
        bytes: &[u8],
        checksum_at: usize,
        read_raw: impl FnOnce(&mut [u8]) -> Result<(), Trouble>,
    ) -> Result<(), Trouble> {
        let parts = [&bytes[..checksum_at], &[0; 4], &bytes[checksum_at + 4..]];
        let is_whole = || parts.into_iter().fold(0, crc32c_append) == narrow(little(bytes, checksum_at, 4));
        if !self.layout.has_checksums || is_whole() {
            return Ok(());
        }
        let mut stored = vec![0; bytes.len()];
        read_raw(&mut stored)?;
        let is_replayed = stored != bytes;
        if is_replayed { Ok(()) } else { Err(damaged("an inode, a directory or a map does not match its checksum")) }
    }

    fn entries_within(&self, fork: &[u8], entries: &mut Listing) -> Result<(), Trouble> {
        let width = if big(fork, 1, 1) == 0 { 4 } else { 8 };
        let mut at = 2 + width;
        for _ in 0..big(fork, 0, 1) {
            let length = index(big(fork, at, 1));
            let entry = part(fork, at + 3, length + self.layout.kind_bytes + width).ok_or_else(bad_directory)?;
            entries.add(&entry[..length], Entry::Numbered(big(entry, entry.len() - width, width).into()))?;
            at += 3 + entry.len();
        }
        Ok(())
    }

    fn entries_in_block(&self, block: &[u8], entries: &mut Listing) -> Result<(), Trouble> {
        // A directory of one block ends in its index.
        let index_bytes = match &block[..4] {
            b"XD2B" | b"XDB3" => 8 + 8 * index(big(block, block.len() - 8, 4)),
            b"XD2D" | b"XDD3" => 0,
            _ => return Err(bad_directory()),
        };
        let start = if self.layout.has_checksums { 64 } else { 16 };
        let mut rest = block.get(start..block.len().saturating_sub(index_bytes)).ok_or_else(bad_directory)?;
        while !rest.is_empty() {
            let mut length = index(big(rest, 2, 2));
            if big(rest, 0, 2) != 0xffff {
                let name = part(rest, 9, index(big(rest, 8, 1))).ok_or_else(bad_directory)?;
                entries.add(name, Entry::Numbered(big(rest, 0, 8).into()))?;
                length = (11 + name.len() + self.layout.kind_bytes).next_multiple_of(8);
            }
            rest = rest.get(length..).filter(|_| length > 0).ok_or_else(bad_directory)?;
        }
        Ok(())
    }
}

fn bad_directory() -> Trouble {
    damaged("a directory makes no sense")
}

impl FileSystem for Xfs {
    fn root(&self, _: &Subvolume) -> Result<Entry, Trouble> {
        Ok(Entry::Numbered(self.layout.root.into()))
    }

    fn metadata(&self, number: u128) -> Result<Metadata, Trouble> {
        Inode::numbered(self, number)?.metadata()
    }

    fn entries(&self, _: &str, number: u128) -> Result<Listing, Trouble> {
        let (directory, mut entries) = (Inode::numbered(self, number)?, Listing::default());
        if let Some(fork) = directory.within() {
            return self.entries_within(fork, &mut entries).map(|()| entries);
        }
        let map = directory.map(&self.replayed, NAMES_END)?.unshared()?;
        // A directory's block may be larger than the file system's, and lie in pieces.
        let mut raw = map.clone().on(&self.raw);
        map.blocks(self.layout.directory_block_bytes, |at, block| {
            self.check_unless_replayed(block, 4, |stored| raw.fill(stored, at))?;
            self.entries_in_block(block, &mut entries)
        })?;
        Ok(entries)
    }

    fn open(&self, _: &str, number: u128) -> Result<Box<dyn Contents + '_>, Trouble> {
        let inode = Inode::numbered(self, number)?;
        Ok(Box::new(inode.map(&self.raw, inode.size())?))
    }

    fn folds_case(&self) -> bool {
        self.layout.folds_case
    }
}
