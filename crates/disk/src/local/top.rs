//! A volume's writable layer.
//!
//! A write goes to the file and sets map bits in memory. A flush copies the changed map pages, syncs the data, writes
//! those copies and syncs again. After a crash, a block whose bit was not saved shows the layer below, as it did
//! before the write.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use super::layer::{BLOCK, BLOCK_BYTES, Layer, LayerSpec, MapPage, PAGE_WORDS, bytes_before, locate};
use super::locks::Unpoison;
use super::view::View;
use crate::Error;

type LivePage = [AtomicU64; PAGE_WORDS];

pub(crate) struct Top {
    layer: Layer,
    below: Arc<View>,
    /// Loaded on first use, and read without a lock.
    pages: Vec<OnceLock<Box<LivePage>>>,
    /// Pages with unsaved bits. Held while blocks are taken over, so that two writes cannot both copy one up.
    unsaved: Mutex<BTreeSet<usize>>,
    /// Whether a sync has failed. Held during a flush, so that an older copy of a page cannot land on a newer one.
    sync_failed: Mutex<bool>,
}

impl Top {
    pub(crate) fn new(layer: Layer, below: Arc<View>) -> Self {
        let pages = (0..layer.spec.pages()).map(|_| OnceLock::new()).collect();
        Self { layer, below, pages, unsaved: Mutex::default(), sync_failed: Mutex::default() }
    }

    pub(crate) fn size(&self) -> u64 {
        self.layer.spec.size
    }

    pub(crate) fn chain(&self) -> Vec<LayerSpec> {
        let mut chain = self.below.specs();
        chain.push(self.layer.spec);
        chain
    }

    pub(crate) fn read_at(&self, mut buffer: &mut [u8], mut offset: u64) -> io::Result<()> {
        while !buffer.is_empty() {
            let (held, length) = self.run(offset, buffer.len())?;
            let (piece, rest) = buffer.split_at_mut(length);
            if held {
                self.layer.file.read_exact_at(piece, offset)?;
            } else {
                self.below.read_at(piece, offset)?;
            }
            (buffer, offset) = (rest, offset + length as u64);
        }
        Ok(())
    }

    pub(crate) fn write_at(&self, data: &[u8], offset: u64) -> io::Result<()> {
        if data.is_empty() || self.run(offset, data.len())? == (true, data.len()) {
            return self.layer.file.write_all_at(data, offset);
        }
        let end = offset + data.len() as u64;
        let (first, last) = (offset / BLOCK, (end - 1) / BLOCK);

        let mut unsaved = self.unsaved.lock().unpoison();
        for page in locate(first).0..=locate(last).0 {
            if !unsaved.contains(&page) && self.page(page)?.iter().all(|word| word.load(Ordering::Acquire) == 0) {
                // Claims the page's space now, so that a full disk fails this write and not a later flush.
                self.layer.write_map(page, &[0; PAGE_WORDS])?;
            }
            unsaved.insert(page);
        }
        let ragged_start = !offset.is_multiple_of(BLOCK);
        if ragged_start {
            self.copy_up(first)?;
        }
        if !end.is_multiple_of(BLOCK) && (last != first || !ragged_start) {
            self.copy_up(last)?;
        }
        self.layer.file.write_all_at(data, offset)?;
        for block in first..=last {
            let (word, bit) = self.bit(block)?;
            word.fetch_or(bit, Ordering::Release);
        }
        Ok(())
    }

    pub(crate) fn flush(&self) -> Result<(), Error> {
        let mut sync_failed = self.sync_failed.lock().unpoison();
        if *sync_failed {
            // Linux drops the pages that it could not write and reports that once: a second try would lie.
            return Err(Error::WritesLost);
        }
        let mut sync = || self.layer.file.sync_data().inspect_err(|_| *sync_failed = true);

        let copies = self.take_unsaved()?;
        sync()?;
        if copies.is_empty() {
            return Ok(());
        }
        if let Err(error) = copies.iter().try_for_each(|(page, words)| self.layer.write_map(*page, words)) {
            self.unsaved.lock().unpoison().extend(copies.iter().map(|(page, _)| page));
            return Err(error.into());
        }
        Ok(sync()?)
    }

    fn take_unsaved(&self) -> io::Result<Vec<(usize, MapPage)>> {
        let mut unsaved = self.unsaved.lock().unpoison();
        let copy = |&page: &usize| Ok((page, self.page(page)?.each_ref().map(|word| word.load(Ordering::Acquire))));
        let copies = unsaved.iter().map(copy).collect::<io::Result<_>>()?;
        unsaved.clear();
        Ok(copies)
    }

    /// Fills a block from below before part of it is written.
    fn copy_up(&self, block: u64) -> io::Result<()> {
        if self.holds(block)? {
            return Ok(());
        }
        let mut bytes = [0; BLOCK_BYTES];
        self.below.read_at(&mut bytes, block * BLOCK)?;
        self.layer.file.write_all_at(&bytes, block * BLOCK)
    }

    /// Whether this layer holds the byte at `offset`, and for how many of `length` bytes the answer is the same.
    fn run(&self, offset: u64, length: usize) -> io::Result<(bool, usize)> {
        let held = self.holds(offset / BLOCK)?;
        let mut next = offset / BLOCK + 1;
        while next * BLOCK < offset + length as u64 && self.holds(next)? == held {
            next += 1;
        }
        Ok((held, bytes_before(next, offset, length)))
    }

    fn holds(&self, block: u64) -> io::Result<bool> {
        let (word, bit) = self.bit(block)?;
        Ok(word.load(Ordering::Acquire) & bit != 0)
    }

    fn bit(&self, block: u64) -> io::Result<(&AtomicU64, u64)> {
        let (page, place) = locate(block);
        Ok((&self.page(page)?[place / 64], 1 << (place % 64)))
    }

    fn page(&self, page: usize) -> io::Result<&LivePage> {
        if let Some(words) = self.pages[page].get() {
            return Ok(words);
        }
        let words = self.layer.read_map(page)?;
        Ok(self.pages[page].get_or_init(|| Box::new(words.map(AtomicU64::new))))
    }
}
