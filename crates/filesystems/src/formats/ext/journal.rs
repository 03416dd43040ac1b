//! Replays an ext3 or ext4 journal in memory, so that a system that lost power reads as it will when it is next mounted.

use super::inode::Inode;
use super::superblock::Superblock;
use crate::Device;
use crate::formats::Trouble;
use crate::formats::fields::{big, index, little};
use crate::formats::mapped::Mapped;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

const MAGIC: [u8; 4] = [0xc0, 0x3b, 0x39, 0x98];
const DESCRIPTOR: u64 = 1;
const COMMIT: u64 = 2;
const REVOKE: u64 = 5;

const HAS_REVOKE: u64 = 0x1;
const HAS_64_BITS: u64 = 0x2;
const HAS_CHECKSUM_2: u64 = 0x8;
const HAS_CHECKSUM_3: u64 = 0x10;
const HAS_FAST_COMMITS: u64 = 0x20;

const DEFAULT_FAST_BLOCKS: u64 = 256;
const FAST_HEAD: u64 = 9;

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

/// And whether there are fast commits, which are not replayed.
pub(super) fn replayed(superblock: &Superblock) -> Result<(Device, bool), Trouble> {
    let (device, block_bytes) = (superblock.device.clone(), superblock.block_bytes);
    let map = match superblock.dirty_journal() {
        None => return Ok((device, false)),
        Some(0) => return Err(Trouble::Unsupported("a journal on another device".into())),
        Some(number) => Inode::numbered(superblock, number.into())?.map()?,
    };
    let (logged, has_fast_commits) = Journal { superblock, map }.committed()?;
    let blocks = move |offset: u64, length: u64| offset / block_bytes..(offset + length).div_ceil(block_bytes);
    let logged = Rc::new(logged);
    let (below, traced) = (device.clone(), logged.clone());
    let read = move |buffer: &mut [u8], offset| {
        device.read_at(buffer, offset)?;
        for (number, newest) in logged.range(blocks(offset, buffer.len() as u64)) {
            overlay(buffer, offset, &device, newest, number * block_bytes..(number + 1) * block_bytes)?;
        }
        Ok(())
    };
    let replayed = Device::layer(below.size(), read, move |offset, length, trace| {
        below.trace(offset, length, trace)?;
        traced.range(blocks(offset, length)).try_for_each(|(number, newest)| {
            trace.note(b'j', &[offset, *number, newest.escaped.into()]);
            below.trace(newest.offset, block_bytes, trace)
        })
    });
    Ok((replayed, has_fast_commits))
}

/// Reads as much of a logged block as lies within the buffer.
fn overlay(buffer: &mut [u8], at: u64, device: &Device, newest: &Logged, block: Range<u64>) -> std::io::Result<()> {
    let (start, end) = (block.start.max(at), block.end.min(at + buffer.len() as u64));
    let (shared, skipped) = (&mut buffer[index(start - at)..index(end - at)], start - block.start);
    device.read_at(shared, newest.offset.saturating_add(skipped))?;
    if newest.escaped {
        shared.iter_mut().zip(MAGIC.iter().skip(index(skipped))).for_each(|(byte, magic)| *byte = *magic);
    }
    Ok(())
}

fn damaged() -> Trouble {
    Trouble::Damaged("its journal makes no sense".into())
}

struct Journal<'a> {
    superblock: &'a Superblock,
    map: Mapped,
}

impl Journal<'_> {
    /// By block number. A commit block is written only once its transaction is on the disk, so no checksum is needed.
    fn committed(&self) -> Result<(BTreeMap<u64, Logged>, bool), Trouble> {
        let header = self.block_at(self.place_of(0)?)?;
        let field = |at: usize| big(&header, at, 4);
        let (start, features) = (field(0x1c), field(0x28));
        // Fast commits have the end of the journal to themselves.
        let fast_blocks = match (features & HAS_FAST_COMMITS, field(0x54)) {
            (0, _) => 0,
            (_, 0) => DEFAULT_FAST_BLOCKS,
            (_, blocks) => blocks,
        };
        let ring = field(0x14)..field(0x10).saturating_sub(fast_blocks);
        let mut committed = BTreeMap::new();
        if !header.starts_with(&MAGIC) || start != 0 && !ring.contains(&start) {
            return Err(damaged());
        } else if start == 0 {
            return Ok((committed, false));
        } else if features & !(HAS_REVOKE | HAS_64_BITS | HAS_CHECKSUM_2 | HAS_CHECKSUM_3 | HAS_FAST_COMMITS) != 0 {
            return Err(Trouble::Unsupported("unfinished asynchronous commits in its journal".into()));
        }
        let mut log = (start..ring.end).chain(ring.start..start).map(|index| self.place_of(index));
        let (mut sequence, mut written, mut revoked) = (field(0x18), Vec::new(), Vec::new());
        while let Some(place) = log.next() {
            let block = self.block_at(place?)?;
            if !block.starts_with(&MAGIC) || big(&block, 8, 4) != sequence {
                break;
            }
            match big(&block, 4, 4) {
                DESCRIPTOR => {
                    for ((number, escaped), place) in tags(&block, features).into_iter().zip(&mut log) {
                        written.push((number, Logged { offset: place?, escaped }));
                    }
                }
                REVOKE => {
                    let records = block.get(16..index(big(&block, 12, 4)));
                    let width = if features & HAS_64_BITS == 0 { 4 } else { 8 };
                    revoked
                        .extend(records.ok_or_else(damaged)?.chunks_exact(width).map(|record| big(record, 0, width)));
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
        let has_fast_commits = fast_blocks > 1 && {
            let first = self.block_at(self.place_of(ring.end + 1)?)?;
            little(&first, 0, 2) == FAST_HEAD && little(&first, 8, 4) == sequence
        };
        Ok((committed, has_fast_commits))
    }

    /// Where a block of the journal is on the device.
    fn place_of(&self, index: u64) -> Result<u64, Trouble> {
        self.map.place_of(self.superblock.offset_of(index)).ok_or_else(damaged)
    }

    fn block_at(&self, place: u64) -> Result<Vec<u8>, Trouble> {
        Ok(self.superblock.device.read(place, self.superblock.block_bytes)?)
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
        let flags = big(tag, 6, 2);
        let high = if high_bytes == 0 { 0 } else { big(tag, 8, 4) };
        tags.push((high << 32 | big(tag, 0, 4), flags & TAG_ESCAPED != 0));
        if flags & TAG_LAST != 0 {
            break;
        }
        rest = if flags & TAG_SAME_UUID == 0 { after.get(16..).unwrap_or_default() } else { after };
    }
    tags
}
