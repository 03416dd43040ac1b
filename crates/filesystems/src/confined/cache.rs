//! Turns a file system's many small reads into few large ones, since each may cost a trip to a Ceph cluster.

use super::MAX_FRAME_BYTES;
use crate::formats::index;
use std::collections::HashMap;
use std::io;

const PAGE: usize = 16 << 10;
const SLOTS: usize = 512;
/// A read of this much is of a file's data, which is read once.
const DIRECT_BYTES: usize = 64 << 10;

/// A ring of pages, in which the oldest make room. A missing page is fetched with as many after it as there are just
/// before it, so each run of reads doubles its stride, even among others.
pub(super) struct Cache<F> {
    fetch: F,
    disk_bytes: u64,
    ring: Vec<u8>,
    /// The page in each slot.
    pages: Vec<Option<u64>>,
    slots: HashMap<u64, usize>,
    next: usize,
}

impl<F: FnMut(&mut [u8], u64) -> io::Result<()>> Cache<F> {
    pub(super) fn new(disk_bytes: u64, fetch: F) -> Self {
        Self {
            fetch,
            disk_bytes,
            ring: vec![0; SLOTS * PAGE],
            pages: vec![None; SLOTS],
            slots: HashMap::new(),
            next: 0,
        }
    }

    /// The range lies within the disk.
    pub(super) fn read_at(&mut self, mut buffer: &mut [u8], mut offset: u64) -> io::Result<()> {
        while !buffer.is_empty() {
            let (page, within) = (offset / PAGE as u64, index(offset % PAGE as u64));
            let count = match self.slots.get(&page) {
                Some(&slot) => io::Read::read(&mut &self.ring[slot * PAGE..][within..PAGE], buffer)?,
                None if buffer.len() >= DIRECT_BYTES => {
                    let count = buffer.len().min(MAX_FRAME_BYTES);
                    (self.fetch)(&mut buffer[..count], offset).map(|()| count)?
                }
                None => self.load(page, (within + buffer.len()).div_ceil(PAGE)).map(|()| 0)?,
            };
            buffer = &mut buffer[count..];
            offset += count as u64;
        }
        Ok(())
    }

    fn load(&mut self, first: u64, wanted: usize) -> io::Result<()> {
        let is_held = |page: &u64| self.slots.contains_key(page);
        let before = (0..first).rev().take(MAX_FRAME_BYTES / PAGE).take_while(is_held).count();
        let pages = first..self.disk_bytes.div_ceil(PAGE as u64);
        let count = pages.take(wanted.max(before)).take_while(|page| !is_held(page)).count();
        let start = if self.next + count > SLOTS { 0 } else { self.next };
        self.next = start + count;
        for page in self.pages[start..self.next].iter_mut().filter_map(Option::take) {
            self.slots.remove(&page);
        }
        let offset = first * PAGE as u64;
        (self.fetch)(&mut self.ring[start * PAGE..][..index(self.disk_bytes - offset).min(count * PAGE)], offset)?;
        for (page, slot) in (first..).zip(start..self.next) {
            self.pages[slot] = Some(page);
            self.slots.insert(page, slot);
        }
        Ok(())
    }
}
