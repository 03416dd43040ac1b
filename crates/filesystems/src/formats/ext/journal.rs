//! Replays an ext3 or ext4 journal in memory, so that a system that lost power reads as it will when it is next mounted.
//!
//! `ext4-view` has a replay of its own, which is kept from running: it stops where the log wraps around, applies blocks
//! that a later transaction revoked, and leaves out the superblock and the group descriptors.

use super::Trouble;
use crate::Device;
use std::collections::BTreeMap;

const SUPERBLOCK_AT: u64 = 1024;
const INCOMPAT_AT: usize = 0x60;
const NEEDS_RECOVERY: u8 = 0x4;
const SUPERBLOCK_CHECKSUM_AT: usize = 0x3fc;

const MAGIC: [u8; 4] = [0xc0, 0x3b, 0x39, 0x98];
const DESCRIPTOR: u64 = 1;
const COMMIT: u64 = 2;
const REVOKE: u64 = 5;

const HAS_REVOKE: u64 = 0x1;
const HAS_64_BITS: u64 = 0x2;
const HAS_CHECKSUM_2: u64 = 0x8;
const HAS_CHECKSUM_3: u64 = 0x10;

const TAG_ESCAPED: u64 = 0x1;
const TAG_SAME_UUID: u64 = 0x2;
const TAG_LAST: u64 = 0x8;

/// The newest version of a block.
#[derive(Clone, Copy)]
struct Logged {
    offset: u64,
    /// It began with the journal's magic number, which the log has as zeros.
    escaped: bool,
}

pub(super) fn replayed(device: Device) -> Result<Device, Trouble> {
    let mut superblock = [0; 1024];
    device.read_at(&mut superblock, SUPERBLOCK_AT)?;
    if superblock[INCOMPAT_AT] & NEEDS_RECOVERY == 0 {
        return Ok(device);
    }
    let journal = Journal::locate(&device, &superblock)?;
    let (block_bytes, logged) = (journal.block_bytes, journal.committed()?);
    let replayed = Device::new(device.size(), move |buffer, offset| {
        device.read_at(buffer, offset)?;
        let blocks = offset / block_bytes..(offset + buffer.len() as u64).div_ceil(block_bytes);
        for (number, newest) in logged.range(blocks) {
            let mut block = read(&device, newest.offset, block_bytes)?;
            if newest.escaped {
                block[..4].copy_from_slice(&MAGIC);
            }
            overlay(buffer, offset, &block, number * block_bytes);
        }
        Ok(())
    });

    replayed.read_at(&mut superblock, SUPERBLOCK_AT)?;
    superblock[INCOMPAT_AT] &= !NEEDS_RECOVERY;
    let checksum = !crc32c::crc32c(&superblock[..SUPERBLOCK_CHECKSUM_AT]);
    superblock[SUPERBLOCK_CHECKSUM_AT..].copy_from_slice(&checksum.to_le_bytes());
    Ok(Device::new(replayed.size(), move |buffer, offset| {
        replayed.read_at(buffer, offset).map(|()| overlay(buffer, offset, &superblock, SUPERBLOCK_AT))
    }))
}

/// Copies as much of `patch` as lies within the buffer.
fn overlay(buffer: &mut [u8], buffer_at: u64, patch: &[u8], patch_at: u64) {
    let past = |a: u64, b| usize::try_from(a.saturating_sub(b)).unwrap_or(usize::MAX);
    if let (Some(to), Some(from)) =
        (buffer.get_mut(past(patch_at, buffer_at)..), patch.get(past(buffer_at, patch_at)..))
    {
        let count = to.len().min(from.len());
        to[..count].copy_from_slice(&from[..count]);
    }
}

fn read(device: &Device, offset: u64, length: u64) -> std::io::Result<Vec<u8>> {
    let mut bytes = vec![0; usize::try_from(length).map_err(std::io::Error::other)?];
    device.read_at(&mut bytes, offset).map(|()| bytes)
}

/// The journal's numbers are big-endian.
fn big(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// The file system's are not.
fn little(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte))
}

fn damaged() -> Trouble {
    Trouble::Damaged("its journal makes no sense".into())
}

struct Journal<'d> {
    device: &'d Device,
    block_bytes: u64,
    inode: Vec<u8>,
}

impl<'d> Journal<'d> {
    fn locate(device: &'d Device, superblock: &[u8; 1024]) -> Result<Self, Trouble> {
        let field = |at: usize, bytes| little(&superblock[at..][..bytes]);
        let block_bytes = Some(field(0x18, 4)).filter(|&log| log <= 6).map(|log| 1024 << log).ok_or_else(damaged)?;
        let index = field(0xe0, 4).checked_sub(1).ok_or(Trouble::Unsupported("a journal on another device".into()))?;
        let group = read(device, (SUPERBLOCK_AT / block_bytes + 1) * block_bytes, 64)?;
        let high = if field(0xfe, 2) >= 64 { little(&group[0x28..0x2c]) } else { 0 };
        let table = (high << 32 | little(&group[8..12])).saturating_mul(block_bytes);
        Ok(Self { device, block_bytes, inode: read(device, table.saturating_add(index * field(0x58, 2)), 128)? })
    }

    /// By block number. A commit block is written only once its transaction is on the disk, so no checksum is needed.
    fn committed(&self) -> Result<BTreeMap<u64, Logged>, Trouble> {
        let header = self.block(self.place_of(0)?)?;
        let field = |at: usize| big(&header[at..][..4]);
        let (ring, start, features) = (field(0x14)..field(0x10), field(0x1c), field(0x28));
        let mut committed = BTreeMap::new();
        if !header.starts_with(&MAGIC) || start != 0 && !ring.contains(&start) {
            return Err(damaged());
        } else if start == 0 {
            return Ok(committed);
        } else if features & !(HAS_REVOKE | HAS_64_BITS | HAS_CHECKSUM_2 | HAS_CHECKSUM_3) != 0 {
            return Err(Trouble::Unsupported("unfinished fast or asynchronous commits in its journal".into()));
        }
        let mut log = (start..ring.end).chain(ring.start..start).map(|index| self.place_of(index));
        let (mut sequence, mut written, mut revoked) = (field(0x18), Vec::new(), Vec::new());
        while let Some(place) = log.next() {
            let block = self.block(place?)?;
            if !block.starts_with(&MAGIC) || big(&block[8..12]) != sequence {
                break;
            }
            match big(&block[4..8]) {
                DESCRIPTOR => {
                    for ((number, escaped), place) in tags(&block, features).into_iter().zip(&mut log) {
                        written.push((number, Logged { offset: place?.saturating_mul(self.block_bytes), escaped }));
                    }
                }
                REVOKE => {
                    let records = usize::try_from(big(&block[12..16])).ok().and_then(|end| block.get(16..end));
                    let width = if features & HAS_64_BITS == 0 { 4 } else { 8 };
                    revoked.extend(records.ok_or_else(damaged)?.chunks_exact(width).map(big));
                }
                COMMIT => {
                    committed.extend(written.drain(..));
                    for number in revoked.drain(..) {
                        committed.remove(&number);
                    }
                    sequence = (sequence + 1) & u64::from(u32::MAX);
                }
                _ => break,
            }
        }
        Ok(committed)
    }

    fn block(&self, number: u64) -> Result<Vec<u8>, Trouble> {
        Ok(read(self.device, number.saturating_mul(self.block_bytes), self.block_bytes)?)
    }

    /// The file system's number for a block of the journal.
    fn place_of(&self, index: u64) -> Result<u64, Trouble> {
        const USES_EXTENTS: u64 = 0x8_0000;
        let map = &self.inode[0x28..0x64];
        if little(&self.inode[0x20..0x24]) & USES_EXTENTS == 0 {
            self.by_pointers(map, index)
        } else {
            self.by_extents(map, index)
        }
    }

    fn by_extents(&self, root: &[u8], index: u64) -> Result<u64, Trouble> {
        const MAX_DEPTH: u32 = 5;
        let mut node = root.to_vec();
        for _ in 0..=MAX_DEPTH {
            let entries = node[12..].chunks_exact(12).take(usize::from(u16::from_le_bytes([node[2], node[3]])));
            let entry = entries.take_while(|entry| little(&entry[..4]) <= index).last().ok_or_else(damaged)?;
            if node[6..8] == [0, 0] {
                return Ok((little(&entry[6..8]) << 32 | little(&entry[8..])) + index - little(&entry[..4]));
            }
            node = self.block(little(&entry[4..10]))?;
        }
        Err(damaged())
    }

    /// Twelve pointers to blocks, then one each through one, two and three levels of pointers.
    fn by_pointers(&self, pointers: &[u8], index: u64) -> Result<u64, Trouble> {
        let pointer = |pointers: &[u8], at: u64| pointers.chunks(4).nth(usize::try_from(at).ok()?).map(little);
        let Some(mut index) = index.checked_sub(12) else { return pointer(pointers, index).ok_or_else(damaged) };
        let fan = self.block_bytes / 4;
        for levels in 1..=3 {
            if index < fan.pow(levels) {
                let top = pointer(pointers, 11 + u64::from(levels)).ok_or_else(damaged)?;
                return (0..levels).rev().try_fold(top, |number, level| {
                    pointer(&self.block(number)?, index / fan.pow(level) % fan).ok_or_else(damaged)
                });
            }
            index -= fan.pow(levels);
        }
        Err(damaged())
    }
}

/// The number of each block that follows a descriptor, and whether it is escaped.
fn tags(descriptor: &[u8], features: u64) -> Vec<(u64, bool)> {
    let if_has = |feature: u64, bytes: usize| if features & feature == 0 { 0 } else { bytes };
    let high_bytes = if_has(HAS_64_BITS, 4);
    let tag_bytes = if features & HAS_CHECKSUM_3 == 0 { 8 + high_bytes + if_has(HAS_CHECKSUM_2, 2) } else { 16 };
    let mut rest = &descriptor[12..descriptor.len() - if_has(HAS_CHECKSUM_2 | HAS_CHECKSUM_3, 4)];
    let mut tags = Vec::new();
    while let Some((tag, after)) = rest.split_at_checked(tag_bytes) {
        let flags = big(&tag[6..8]);
        tags.push((big(&tag[8..8 + high_bytes]) << 32 | big(&tag[..4]), flags & TAG_ESCAPED != 0));
        if flags & TAG_LAST != 0 {
            break;
        }
        rest = if flags & TAG_SAME_UUID == 0 { after.get(16..).unwrap_or_default() } else { after };
    }
    tags
}
