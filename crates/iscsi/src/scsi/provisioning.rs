//! Thin provisioning: UNMAP's list, GET LBA STATUS, and the pages that advertise them.

use std::io;

use super::{Sense, byte_range, length_field, number};
use crate::BLOCK_SIZE;
use crate::unit::Unit;

/// Hosts keep disks in pages of 4 KiB. Guests that are told so align their writes.
const PAGE_BLOCKS: u8 = 8;
const MAX_UNMAP_BLOCKS: u32 = 1 << 20;
const MAX_UNMAP_RANGES: u32 = 256;
const MAX_STATUS_RANGES: u64 = 256;
const HEADER_BYTES: u64 = 8;
const DESCRIPTOR_BYTES: u64 = 16;

/// The body of the block limits page. Zeros say that no transfer and no WRITE SAME is too long.
pub(super) fn limits() -> Vec<u8> {
    const ALIGNMENT_IS_VALID: u8 = 0x80;
    const WRITE_SAME_NEEDS_A_COUNT: u8 = 0x01;
    const MAX_COMPARE_AND_WRITE_BLOCKS: u8 = u8::MAX;
    let transfers = [WRITE_SAME_NEEDS_A_COUNT, MAX_COMPARE_AND_WRITE_BLOCKS, 0, PAGE_BLOCKS];
    let unmap = [MAX_UNMAP_BLOCKS, MAX_UNMAP_RANGES, PAGE_BLOCKS.into()].map(u32::to_be_bytes);
    [&transfers[..], &[0; 12], unmap.as_flattened(), &[ALIGNMENT_IS_VALID], &[0; 31]].concat()
}

/// The body of the provisioning page.
pub(super) fn abilities() -> Vec<u8> {
    const UNMAP_AND_BOTH_WRITE_SAMES: u8 = 0xe0;
    const READS_ZEROS: u8 = 0x04;
    const THIN: u8 = 2;
    vec![0, UNMAP_AND_BOTH_WRITE_SAMES | READS_ZEROS, THIN, 0]
}

/// Offsets and lengths in bytes. One bad range refuses them all.
pub(super) fn unmap_ranges(unit: &Unit, list: &[u8]) -> Result<Vec<(u64, u64)>, Sense> {
    if list.is_empty() {
        return Ok(Vec::new());
    }
    let (header, rest) = list.split_first_chunk::<8>().ok_or(Sense::PARAMETER_LIST_LENGTH)?;
    let declared = usize::from(u16::from_be_bytes([header[2], header[3]]));
    let (descriptors, _) = rest[..declared.min(rest.len())].as_chunks::<16>();
    let ranges = descriptors.iter().map(|range| byte_range(unit, number(&range[..8]), number(&range[8..12])));
    let ranges: Vec<_> = ranges.collect::<Result<_, _>>()?;
    let blocks: u64 = ranges.iter().map(|(_, length)| length / BLOCK_SIZE).sum();
    if blocks > MAX_UNMAP_BLOCKS.into() || ranges.len() > MAX_UNMAP_RANGES as usize {
        return Err(Sense::INVALID_PARAMETER);
    }
    Ok(ranges)
}

/// The answer to GET LBA STATUS: as many ranges from `block` on as the initiator has room for.
pub(super) fn status(unit: &Unit, mut block: u64, allocation: u64) -> io::Result<Vec<u8>> {
    let room = (allocation.saturating_sub(HEADER_BYTES) / DESCRIPTOR_BYTES).clamp(1, MAX_STATUS_RANGES);
    let (mut list, end) = (Vec::new(), unit.blocks());
    for _ in 0..room {
        if block >= end {
            break;
        }
        let (has_data, bytes) = unit.device.extent(block * BLOCK_SIZE)?;
        // A block that is only partly zeros holds data.
        let is_free = !has_data && bytes >= BLOCK_SIZE;
        let count = if is_free { bytes / BLOCK_SIZE } else { bytes.div_ceil(BLOCK_SIZE) };
        let count = u32::try_from(count.min(end - block)).unwrap_or(1 << 31);
        list.extend([&block.to_be_bytes()[..], &count.to_be_bytes(), &[is_free.into(), 0, 0, 0]].concat());
        block += u64::from(count);
    }
    let mut answer = [&length_field::<4>(list.len() + 4), &[0; 4], &list[..]].concat();
    answer.truncate(usize::try_from(allocation).unwrap_or(usize::MAX));
    Ok(answer)
}
