//! The values of a Berkeley DB hash file, which rpm wrote up to version 4.15.

use super::{Visit, array, little_endian};
use std::collections::HashSet;

const MAGIC: usize = 0x0006_1561;
const PAGE_HEADER_BYTES: usize = 26;
/// Unsorted, sorted, and a bucket that was never used.
const BUCKET_PAGES: [u8; 3] = [2, 13, 0];
const OVERFLOW_PAGE: u8 = 7;
const ITEM_ON_PAGE: u8 = 1;
const ITEM_OFF_PAGE: u8 = 3;

struct Pages<'a> {
    file: &'a [u8],
    size: usize,
    /// A page has one use, so a second visit is a loop.
    seen: HashSet<usize>,
}

pub(super) fn headers(file: &[u8], visit: Visit) -> Option<()> {
    let size = little_endian(file, 20).filter(|&size| size >= 512 && little_endian(file, 12) == Some(MAGIC))?;
    let mut pages = Pages { file, size, seen: HashSet::new() };
    for bucket in 0..=little_endian(file, 72)? {
        // Buckets are added in doublings, each of which has its own distance from bucket to page.
        let doubling = usize::try_from(usize::BITS - bucket.leading_zeros()).ok()?;
        let mut number = bucket + little_endian(file, 96 + 4 * doubling)?;
        loop {
            let page = pages.take(number).filter(|page| BUCKET_PAGES.contains(&page[25]))?;
            // Keys and values alternate, and fill the page from its end.
            let mut end = size;
            for pair in 0..half_word(page, 20)? / 2 {
                let at = PAGE_HEADER_BYTES + 4 * pair;
                let (key, value) = (half_word(page, at)?, half_word(page, at + 2)?);
                // Key 0 holds the next package's number.
                if page.get(key..end)? != [ITEM_ON_PAGE, 0, 0, 0, 0] {
                    visit(&pages.item(page.get(value..key)?)?)?;
                }
                end = value;
            }
            number = little_endian(page, 16)?;
            if number == 0 {
                break;
            }
        }
    }
    Some(())
}

impl<'a> Pages<'a> {
    fn take(&mut self, number: usize) -> Option<&'a [u8]> {
        self.file.get(number.checked_mul(self.size)?..)?.get(..self.size).filter(|_| self.seen.insert(number))
    }

    fn item(&mut self, item: &[u8]) -> Option<Vec<u8>> {
        match item {
            [ITEM_ON_PAGE, bytes @ ..] => Some(bytes.to_vec()),
            [ITEM_OFF_PAGE, ..] => {
                let (mut number, length, mut bytes) = (little_endian(item, 4)?, little_endian(item, 8)?, Vec::new());
                while bytes.len() < length {
                    let page = self.take(number).filter(|page| page[25] == OVERFLOW_PAGE)?;
                    bytes.extend_from_slice(page[PAGE_HEADER_BYTES..].get(..half_word(page, 22)?)?);
                    number = little_endian(page, 16)?;
                }
                Some(bytes)
            }
            _ => None,
        }
    }
}

fn half_word(page: &[u8], at: usize) -> Option<usize> {
    Some(u16::from_le_bytes(array(page, at)?).into())
}
