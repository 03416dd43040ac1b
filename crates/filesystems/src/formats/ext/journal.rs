//! Replays an ext3 or ext4 journal in memory, so that a system that lost power reads as it will when it is next mounted.
//!
//! `ext4-view` has a replay of its own, which is kept from running: it stops where the log wraps around, applies blocks
//! that a later transaction revoked, and leaves out the superblock and the group descriptors.

use super::Trouble;
use super::inode::{Inode, SUPERBLOCK_AT, little, read};
use crate::Device;
use std::collections::BTreeMap;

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
    let (block_bytes, logged) = (journal.0.block_bytes, journal.committed()?);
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

/// The journal's numbers are big-endian.
fn big(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

fn damaged() -> Trouble {
    Trouble::Damaged("its journal makes no sense".into())
}

struct Journal(Inode);

impl Journal {
    fn locate(device: &Device, superblock: &[u8; 1024]) -> Result<Self, Trouble> {
        match little(&superblock[0xe0..0xe4]) {
            0 => Err(Trouble::Unsupported("a journal on another device".into())),
            number => Inode::numbered(device, number).map(Self),
        }
    }

    /// By block number. A commit block is written only once its transaction is on the disk, so no checksum is needed.
    fn committed(&self) -> Result<BTreeMap<u64, Logged>, Trouble> {
        let header = self.0.block(self.place_of(0)?)?;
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
            let block = self.0.block(place?)?;
            if !block.starts_with(&MAGIC) || big(&block[8..12]) != sequence {
                break;
            }
            match big(&block[4..8]) {
                DESCRIPTOR => {
                    for ((number, escaped), place) in tags(&block, features).into_iter().zip(&mut log) {
                        written.push((number, Logged { offset: place?.saturating_mul(self.0.block_bytes), escaped }));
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

    /// The file system's number for a block of the journal.
    fn place_of(&self, index: u64) -> Result<u64, Trouble> {
        self.0.run(index)?.start.ok_or_else(damaged)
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
