//! Where an inode's blocks are.
//!
//! `ext4-view` does not tell, and takes the mark of an unwritten extent (`fallocate`) for a part of its length. So it
//! would give such a file other files' bytes.

use super::Trouble;
use crate::Device;

pub(super) const SUPERBLOCK_AT: u64 = 1024;
pub(super) const ROOT: u64 = 2;
const IS_64_BIT: u64 = 0x80;
const HAS_CHECKSUM_SEED: u64 = 0x2000;
const HAS_CHECKSUMS: u64 = 0x400;

const IS_ENCRYPTED: u64 = 0x800;
const USES_EXTENTS: u64 = 0x8_0000;
const EXTENT_MAGIC: [u8; 2] = [0x0a, 0xf3];
const MAX_DEPTH: u32 = 5;
/// A greater length is that of an unwritten extent, plus this.
const MAX_WRITTEN_BLOCKS: u64 = 1 << 15;

pub(super) fn read(device: &Device, offset: u64, length: u64) -> std::io::Result<Vec<u8>> {
    let mut bytes = vec![0; usize::try_from(length).map_err(std::io::Error::other)?];
    device.read_at(&mut bytes, offset).map(|()| bytes)
}

pub(super) fn little(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte))
}

fn damaged() -> Trouble {
    Trouble::Damaged("the map of a file's blocks makes no sense".into())
}

pub(super) struct Inode {
    device: Device,
    pub(super) block_bytes: u64,
    fields: Vec<u8>,
    /// What the checksums of its extent blocks start from.
    seed: Option<u32>,
}

/// Blocks that follow each other both in the file and on the disk.
pub(super) struct Run {
    /// None if they read as zeros.
    pub(super) start: Option<u64>,
    blocks: u64,
}

const HOLE: Run = Run { start: None, blocks: 1 };

impl Inode {
    pub(super) fn numbered(device: &Device, number: u64) -> Result<Self, Trouble> {
        let superblock = read(device, SUPERBLOCK_AT, 1024)?;
        let field = |at: usize, bytes| little(&superblock[at..][..bytes]);
        let block_bytes = Some(field(0x18, 4)).filter(|&log| log <= 6).map(|log| 1024 << log).ok_or_else(damaged)?;
        let (index, per_group) = (number.checked_sub(1).ok_or_else(damaged)?, field(0x28, 4).max(1));
        let group_bytes = if field(0x60, 4) & IS_64_BIT == 0 { 32 } else { field(0xfe, 2) };
        let groups_at = (SUPERBLOCK_AT / block_bytes + 1) * block_bytes;
        let group = read(device, groups_at + index / per_group * group_bytes, 64)?;
        let high = if group_bytes >= 64 { little(&group[0x28..0x2c]) } else { 0 };
        let table = (high << 32 | little(&group[8..12])).saturating_mul(block_bytes);
        let fields = read(device, table.saturating_add(index % per_group * field(0x58, 2).max(128)), 128)?;

        let seed = (field(0x64, 4) & HAS_CHECKSUMS != 0).then(|| {
            let seed = match field(0x60, 4) & HAS_CHECKSUM_SEED {
                0 => crc32c::crc32c(&superblock[0x68..0x78]),
                _ => !u32::from_le_bytes(std::array::from_fn(|at| superblock[0x270 + at])),
            };
            crc32c::crc32c_append(seed, &[&number.to_le_bytes()[..4], &fields[0x64..0x68]].concat())
        });
        Ok(Self { device: device.clone(), block_bytes, fields, seed })
    }

    /// The path has no links, and is known to exist.
    pub(super) fn at(device: &Device, path: &str) -> Result<Self, Trouble> {
        let mut names = path.split('/').filter(|name| !name.is_empty());
        names.try_fold(Self::numbered(device, ROOT)?, |directory, name| Self::numbered(device, directory.find(name)?))
    }

    /// Some of the bytes from `offset` on, and none at the end.
    pub(super) fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<usize, Trouble> {
        if offset >= self.size() {
            return Ok(0);
        }
        let (run, within) = (self.run(offset / self.block_bytes)?, offset % self.block_bytes);
        let most = (run.blocks * self.block_bytes - within).min(self.size() - offset);
        let count = buffer.len().min(usize::try_from(most).unwrap_or(usize::MAX));
        let buffer = &mut buffer[..count];
        match run.start {
            Some(start) => {
                self.device.read_at(buffer, start.saturating_mul(self.block_bytes).saturating_add(within))?
            }
            None => buffer.fill(0),
        }
        Ok(count)
    }

    /// From this block of the file on.
    pub(super) fn run(&self, index: u64) -> Result<Run, Trouble> {
        let map = &self.fields[0x28..0x64];
        if little(&self.fields[0x20..0x24]) & USES_EXTENTS != 0 {
            return self.by_extents(map, index);
        }
        Ok(Run { start: Some(self.by_pointers(map, index)?).filter(|&start| start != 0), blocks: 1 })
    }

    /// By the file system's number for it.
    pub(super) fn block(&self, number: u64) -> Result<Vec<u8>, Trouble> {
        Ok(read(&self.device, number.saturating_mul(self.block_bytes), self.block_bytes)?)
    }

    pub(super) fn mode(&self) -> u32 {
        u16::from_le_bytes([self.fields[0], self.fields[1]]).into()
    }

    pub(super) fn is_encrypted(&self) -> bool {
        little(&self.fields[0x20..0x24]) & IS_ENCRYPTED != 0
    }

    pub(super) fn size(&self) -> u64 {
        little(&self.fields[0x6c..0x70]) << 32 | little(&self.fields[4..8])
    }

    /// The inode of a name in this directory.
    fn find(&self, name: &str) -> Result<u64, Trouble> {
        let found = self.scan(|own, inode| (own == name.as_bytes()).then_some(inode))?;
        found.ok_or_else(|| Trouble::Damaged("a directory and its index disagree".into()))
    }

    /// This directory's names, and their inodes.
    pub(super) fn entries(&self) -> Result<Vec<(Vec<u8>, u64)>, Trouble> {
        let mut entries = Vec::new();
        self.scan(|name, inode| {
            entries.push((name.to_vec(), inode));
            None
        })?;
        Ok(entries)
    }

    /// Stops at the first entry that is chosen. A hashed directory's index is laid out to look like unused entries.
    fn scan(&self, mut choose: impl FnMut(&[u8], u64) -> Option<u64>) -> Result<Option<u64>, Trouble> {
        for index in 0..self.size() / self.block_bytes {
            let Some(number) = self.run(index)?.start else { continue };
            let block = self.block(number)?;
            let mut rest = &block[..];
            while let Some((head, tail)) = rest.split_first_chunk::<8>() {
                let inode = little(&head[..4]);
                let name = tail.get(..head[6].into()).filter(|_| inode != 0);
                if let Some(chosen) = name.and_then(|name| choose(name, inode)) {
                    return Ok(Some(chosen));
                }
                // An entry that fills a block of 64 KiB has the length 0 or 65535.
                let length = usize::from(u16::from_le_bytes([head[4], head[5]]));
                rest = rest.get(length..).filter(|_| length > 0).unwrap_or_default();
            }
        }
        Ok(None)
    }

    fn by_extents(&self, root: &[u8], index: u64) -> Result<Run, Trouble> {
        let mut node = root.to_vec();
        for _ in 0..=MAX_DEPTH {
            if !node.starts_with(&EXTENT_MAGIC) {
                break;
            }
            let entries = node[12..].chunks_exact(12).take(usize::from(u16::from_le_bytes([node[2], node[3]])));
            let Some(entry) = entries.take_while(|entry| little(&entry[..4]) <= index).last() else { return Ok(HOLE) };
            if node[6..8] == [0, 0] {
                let (length, skipped) = (little(&entry[4..6]), index - little(&entry[..4]));
                let (start, blocks) = match length {
                    ..=MAX_WRITTEN_BLOCKS => (Some(little(&entry[6..8]) << 32 | little(&entry[8..])), length),
                    _ => (None, length - MAX_WRITTEN_BLOCKS),
                };
                let start = start.map(|start| start + skipped);
                return Ok(if skipped < blocks { Run { start, blocks: blocks - skipped } } else { HOLE });
            }
            node = self.extent_block(little(&entry[4..10]))?;
        }
        Err(damaged())
    }

    /// Its checksum follows the room for its entries.
    fn extent_block(&self, number: u64) -> Result<Vec<u8>, Trouble> {
        let block = self.block(number)?;
        let room = 12 + 12 * usize::from(u16::from_le_bytes([block[4], block[5]]));
        let (entries, tail) = block.split_at_checked(room).ok_or_else(damaged)?;
        let is_whole = |seed| tail.starts_with(&(!crc32c::crc32c_append(seed, entries)).to_le_bytes());
        if self.seed.is_none_or(is_whole) { Ok(block) } else { Err(damaged()) }
    }

    /// Twelve pointers to blocks, then one each through one, two and three levels of pointers. Zero is a hole.
    fn by_pointers(&self, pointers: &[u8], index: u64) -> Result<u64, Trouble> {
        let pointer = |pointers: &[u8], at: u64| pointers.chunks(4).nth(usize::try_from(at).ok()?).map(little);
        let Some(mut index) = index.checked_sub(12) else { return pointer(pointers, index).ok_or_else(damaged) };
        let fan = self.block_bytes / 4;
        for levels in 1..=3 {
            if index < fan.pow(levels) {
                let top = pointer(pointers, 11 + u64::from(levels)).ok_or_else(damaged)?;
                return (0..levels).rev().try_fold(top, |number, level| match number {
                    0 => Ok(0),
                    _ => pointer(&self.block(number)?, index / fan.pow(level) % fan).ok_or_else(damaged),
                });
            }
            index -= fan.pow(levels);
        }
        Err(damaged())
    }
}
