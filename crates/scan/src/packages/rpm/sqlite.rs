//! The rows of one table of an SQLite file, after <https://www.sqlite.org/fileformat2.html>.
//!
//! SQLite itself applies a write-ahead log only through files and locks, which the confined child does not have.

use super::{Visit, array, big_endian};
use std::collections::{HashMap, HashSet};

const MAGIC: &[u8] = b"SQLite format 3\0";
const FILE_HEADER_BYTES: usize = 100;
const INTERIOR_PAGE: u8 = 5;
const LEAF_PAGE: u8 = 13;
/// Its lowest bit is set if the checksums read words as big-endian.
const LOG_MAGIC: usize = 0x377f_0682;
const LOG_HEADER_BYTES: usize = 32;
const FRAME_HEADER_BYTES: usize = 24;

struct Pages<'a> {
    file: &'a [u8],
    logged: HashMap<usize, &'a [u8]>,
    size: usize,
    usable: usize,
    /// A page has one use, so a second visit is a loop.
    seen: HashSet<usize>,
}

pub(super) fn headers(file: &[u8], log: &[u8], visit: Visit) -> Option<()> {
    let [high, low, _, _, reserved] = array(file, 16).filter(|_| file.starts_with(MAGIC))?;
    let size = match u16::from_be_bytes([high, low]) {
        1 => 1 << 16,
        size @ 512.. => usize::from(size),
        _ => return None,
    };
    let usable = size - usize::from(reserved);
    let mut pages = Pages { file, logged: committed(log, size), size, usable, seen: HashSet::new() };
    let mut root = None;
    pages.rows(1, &mut |row| {
        if let [b"table", b"Packages", _, page, ..] = columns(row)?[..] {
            root = Some(page.iter().fold(0, |number, &byte| number << 8 | usize::from(byte)));
        }
        Some(())
    })?;
    pages.rows(root?, &mut |row| visit(columns(row)?.get(1)?))
}

impl<'a> Pages<'a> {
    fn take(&mut self, number: usize) -> Option<&'a [u8]> {
        let stored = || self.file.get(number.checked_sub(1)?.checked_mul(self.size)?..);
        let page = self.logged.get(&number).copied().or_else(stored)?;
        page.get(..self.usable).filter(|_| self.seen.insert(number))
    }

    fn rows(&mut self, root: usize, visit: Visit) -> Option<()> {
        let (mut ahead, mut row) = (vec![root], Vec::new());
        while let Some(number) = ahead.pop() {
            let page = self.take(number)?;
            let head = &page[if number == 1 { FILE_HEADER_BYTES } else { 0 }..];
            let count = usize::from(u16::from_be_bytes(array(head, 3)?));
            let pointers = match head[0] {
                INTERIOR_PAGE => {
                    ahead.push(big_endian(head, 8)?);
                    &head[12..]
                }
                LEAF_PAGE => &head[8..],
                _ => return None,
            };
            for &pointer in pointers.as_chunks().0.get(..count)? {
                let cell = page.get(usize::from(u16::from_be_bytes(pointer))..)?;
                if head[0] == INTERIOR_PAGE {
                    ahead.push(big_endian(cell, 0)?);
                } else {
                    self.payload(cell, &mut row)?;
                    visit(&row)?;
                }
            }
        }
        Some(())
    }

    fn payload(&mut self, mut cell: &[u8], row: &mut Vec<u8>) -> Option<()> {
        let length = varint(&mut cell)?;
        let _row_id = varint(&mut cell)?;
        let (most, least) = (self.usable - 35, (self.usable - 12) * 32 / 255 - 23);
        let in_cell = if length <= most {
            length
        } else {
            Some(least + (length - least) % (self.usable - 4)).filter(|&fitting| fitting <= most).unwrap_or(least)
        };
        let (start, mut link) = cell.split_at_checked(in_cell)?;
        row.clear();
        row.extend_from_slice(start);
        while row.len() < length {
            link = self.take(big_endian(link, 0)?)?;
            row.extend_from_slice(&link[4..][..(length - row.len()).min(self.usable - 4)]);
        }
        Some(())
    }
}

fn varint(bytes: &mut &[u8]) -> Option<usize> {
    let mut value = 0;
    for _ in 0..8 {
        let byte = *bytes.split_off_first()?;
        value = value << 7 | usize::from(byte & 0x7f);
        if byte < 0x80 {
            return Some(value);
        }
    }
    Some(value << 8 | usize::from(*bytes.split_off_first()?))
}

fn columns(row: &[u8]) -> Option<Vec<&[u8]>> {
    let (mut types, mut values) = row.split_at_checked(varint(&mut &*row)?)?;
    varint(&mut types)?;
    let mut columns = Vec::new();
    while !types.is_empty() {
        let length = match varint(&mut types)? {
            small @ 0..=4 => small,
            5 => 6,
            6 | 7 => 8,
            8..=11 => 0,
            text_or_blob => (text_or_blob - 12) / 2,
        };
        columns.push(values.split_off(..length)?);
    }
    Some(columns)
}

/// The pages of the log's whole transactions. A log ends where its salt or its running checksum no longer fits.
fn committed(log: &[u8], page_size: usize) -> HashMap<usize, &[u8]> {
    let (mut pages, mut pending) = (HashMap::new(), Vec::new());
    let Some((head, frames)) = log.split_at_checked(LOG_HEADER_BYTES) else { return pages };
    let word = if head[3] & 1 == 1 { u32::from_be_bytes } else { u32::from_le_bytes };
    let mut sums = [0_u32; 2];
    let mut fits = |parts: &[&[u8]], stored: &[u8]| {
        for &[first, second] in parts.iter().flat_map(|part| part.as_chunks::<4>().0.as_chunks().0) {
            sums[0] = sums[0].wrapping_add(word(first)).wrapping_add(sums[1]);
            sums[1] = sums[1].wrapping_add(word(second)).wrapping_add(sums[0]);
        }
        sums.map(u32::to_be_bytes).as_flattened() == stored
    };
    if big_endian(head, 0).map(|magic| magic & !1) != Some(LOG_MAGIC) || !fits(&[&head[..24]], &head[24..]) {
        return pages;
    }
    for frame in frames.chunks_exact(FRAME_HEADER_BYTES + page_size) {
        let page = &frame[FRAME_HEADER_BYTES..];
        if frame[8..16] != head[16..24] || !fits(&[&frame[..8], page], &frame[16..24]) {
            break;
        }
        pending.extend(big_endian(frame, 0).map(|number| (number, page)));
        let is_commit = frame[4..8] != [0; 4];
        if is_commit {
            pages.extend(pending.drain(..));
        }
    }
    pages
}
