//! Blocks, and the bitmaps that say which of them a layer holds.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

pub(super) const BLOCK_BYTES: usize = 4096;
pub(super) const BLOCK: u64 = BLOCK_BYTES as u64;

/// Maps are read and written in pages of 4 KiB, each of which covers 128 MiB.
pub(super) const PAGE_BYTES: usize = 4096;
pub(super) const PAGE_WORDS: usize = PAGE_BYTES / 8;
pub(super) const PAGE_BLOCKS: usize = PAGE_BYTES * 8;

pub(super) type MapPage = [u64; PAGE_WORDS];
pub(super) const EMPTY: MapPage = [0; PAGE_WORDS];

/// The map page that covers the byte at `offset`, and its block's place in that page.
pub(super) fn locate(offset: u64) -> (usize, usize) {
    let block = (offset / BLOCK) as usize;
    (block / PAGE_BLOCKS, block % PAGE_BLOCKS)
}

/// The inverse of [`locate`]. `place` may be one past the page's last.
pub(super) fn offset_of(page: usize, place: usize) -> u64 {
    (page * PAGE_BLOCKS + place) as u64 * BLOCK
}

/// `length`, or `most` if that is less.
pub(super) fn at_most(length: u64, most: usize) -> usize {
    usize::try_from(length).map_or(most, |length| length.min(most))
}

pub(super) fn read_page(file: &File, offset: u64) -> io::Result<MapPage> {
    let mut bytes = [[0; 8]; PAGE_WORDS];
    file.read_exact_at(bytes.as_flattened_mut(), offset)?;
    Ok(if bytes.as_flattened() == [0; PAGE_BYTES] { EMPTY } else { bytes.map(u64::from_le_bytes) })
}

/// The bit at `start`, and where the bits like it end, but no later than `limit`. `word` looks up the page's words.
pub(super) fn run(word: impl Fn(usize) -> u64, start: usize, limit: usize) -> (bool, usize) {
    let is_set = word(start / 64) >> (start % 64) & 1 == 1;
    let mut end = start;
    while end < limit {
        let unlike = (word(end / 64) ^ if is_set { u64::MAX } else { 0 }) >> (end % 64);
        if unlike != 0 {
            end += unlike.trailing_zeros() as usize;
            break;
        }
        end = end / 64 * 64 + 64;
    }
    (is_set, end.min(limit))
}

/// Sets in `taken` the bits of `offered`, and returns the runs of those that were not set before.
pub(super) fn take(taken: &mut MapPage, mut offered: MapPage) -> Vec<Range<usize>> {
    let (mut runs, mut start) = (Vec::new(), 0);
    if offered == EMPTY {
        return runs;
    }
    for (taken, offered) in taken.iter_mut().zip(&mut offered) {
        (*taken, *offered) = (*taken | *offered, *offered & !*taken);
    }
    while start < PAGE_BLOCKS {
        let (is_set, end) = run(|index| offered[index], start, PAGE_BLOCKS);
        runs.extend(is_set.then_some(start..end));
        start = end;
    }
    runs
}
