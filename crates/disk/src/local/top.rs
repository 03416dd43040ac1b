//! The map of a layer that is being written.
//!
//! A flush copies the changed map pages, syncs the data, writes those copies and syncs again. After a power cut, a
//! block whose bit was not saved shows the layer below, as it did before the write.
//!
//! A guest outlives this process, and does not repeat a write that was acknowledged. So new bits go at once to a
//! draft: a second map in a file that is never synced. Like the data, it stays in the page cache when the process
//! dies. Its name holds the kernel's boot id, so it is believed only for as long as that cache has lasted.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use rustix::fs::{Advice, fadvise};

use super::changes;
use super::directory::Directory;
use super::layer::{Layer, LayerSpec, Role, next_page};
use super::locks::Unpoison;
use super::map::{EMPTY, MapPage, PAGE_BLOCKS, PAGE_BYTES, PAGE_WORDS, locate, offset_of, read_page, run};
use super::marks::Marks;
use super::view::{Wait, load};
use crate::Error;

struct LivePage {
    /// Whether the file system has set space aside for this page.
    is_claimed: AtomicBool,
    is_unsaved: AtomicBool,
    words: [AtomicU64; PAGE_WORDS],
}

/// Lookups and flushes may run at any time, but callers let only one thread change it at once.
pub(super) struct Top {
    pub(super) layer: Layer,
    pub(super) marks: Arc<Marks>,
    draft: File,
    draft_path: PathBuf,
    /// Loaded on first use, and read without a lock.
    pages: Vec<OnceLock<Box<LivePage>>>,
    /// So that an older copy of a page cannot land on a newer one.
    flushing: Mutex<()>,
    is_syncing: AtomicBool,
    /// Linux drops the pages that it could not write and reports that once: a second sync would lie.
    has_lost_writes: AtomicBool,
}

impl Top {
    /// Takes over what the last writer left in the draft.
    pub(super) fn open(directory: &Directory, spec: LayerSpec, marks: &Arc<Marks>) -> Result<Self, Error> {
        let layer = Layer::open(directory, spec, Role::Writable)?;
        let draft_path = directory.draft_path(spec.id);
        let draft = directory.reserve.create(&draft_path)?;
        changes::set_length(&draft, (spec.pages() * PAGE_BYTES) as u64)?;
        let pages = (0..spec.pages()).map(|_| OnceLock::new()).collect();
        let (flushing, is_syncing, has_lost_writes) = Default::default();
        let top = Self { layer, marks: marks.clone(), draft, draft_path, pages, flushing, is_syncing, has_lost_writes };
        let mut next = 0;
        while let Some(number) = next_page(&top.draft, 0, next)? {
            let page = top.page(number, Wait::Allowed)?;
            for (word, drafted) in page.words.iter().zip(read_page(&top.draft, (number * PAGE_BYTES) as u64)?) {
                word.fetch_or(drafted, Ordering::Relaxed);
            }
            page.is_claimed.store(true, Ordering::Relaxed);
            page.is_unsaved.store(true, Ordering::Relaxed);
            next = number + 1;
        }
        Ok(top)
    }

    /// Saves what a writer that was not closed left of a layer, if one did.
    pub(super) fn recover(directory: &Directory, spec: LayerSpec, marks: &Arc<Marks>) -> Result<(), Error> {
        if directory.draft_path(spec.id).try_exists()? { Self::open(directory, spec, marks)?.seal() } else { Ok(()) }
    }

    /// Whether this layer holds the byte at `offset`, and up to where, no later than `limit`, the answer is the same.
    pub(super) fn holds(&self, offset: u64, limit: u64, wait: Wait) -> io::Result<(bool, u64)> {
        let (number, places) = places(offset, limit);
        if number >= self.pages.len() {
            return Ok((false, limit));
        }
        let words = &self.page(number, wait)?.words;
        let (is_held, end) = run(|index| words[index].load(Ordering::Acquire), places.start, places.end);
        Ok((is_held, offset_of(number, end).min(limit)))
    }

    /// Gets ready to hold a range. Claiming the map's space now lets a full disk fail a write and not a later flush.
    pub(super) fn prepare(&self, bytes: Range<u64>, wait: Wait) -> io::Result<()> {
        for number in locate(bytes.start).0..=locate(bytes.end - 1).0 {
            let page = self.page(number, wait)?;
            if !page.is_claimed.load(Ordering::Relaxed) {
                if wait == Wait::Never {
                    return Err(io::ErrorKind::WouldBlock.into());
                }
                self.layer.write_map(number, &EMPTY)?;
                page.is_claimed.store(true, Ordering::Relaxed);
            }
        }
        Ok(())
    }

    /// Takes over the blocks of a prepared range, which the file now has.
    pub(super) fn hold(&self, mut bytes: Range<u64>) -> io::Result<()> {
        // Small, because it is cleared for every write.
        const WORDS: usize = 32;
        while !bytes.is_empty() {
            let (number, places) = places(bytes.start, bytes.end);
            let page = self.page(number, Wait::Allowed)?;
            let (first, end) = (places.start / 64, places.end.min((places.start / 64 + WORDS) * 64));
            let (words, mut drafted, mut is_new) = (&page.words[first..end.div_ceil(64)], [[0; 8]; WORDS], false);
            for (index, word) in words.iter().enumerate() {
                let (start, old) = ((first + index) * 64, word.load(Ordering::Relaxed));
                let bits =
                    (u64::MAX << places.start.saturating_sub(start)) & (u64::MAX >> (start + 64).saturating_sub(end));
                is_new |= bits & !old != 0;
                drafted[index] = (old | bits).to_le_bytes();
            }
            if is_new {
                let position = (number * PAGE_BYTES + first * 8) as u64;
                changes::write(&self.draft, drafted[..words.len()].as_flattened(), position)?;
                words
                    .iter()
                    .zip(drafted)
                    .for_each(|(word, new)| word.store(u64::from_le_bytes(new), Ordering::Release));
                page.is_unsaved.store(true, Ordering::Release);
            }
            bytes.start = offset_of(number, end);
        }
        Ok(())
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        if self.has_lost_writes.load(Ordering::SeqCst) { Err(Error::WritesLost) } else { Ok(()) }
    }

    pub(super) fn is_syncing(&self) -> bool {
        self.is_syncing.load(Ordering::Relaxed)
    }

    pub(super) fn flush(&self) -> Result<(), Error> {
        let _turn = self.flushing.lock().unpoison();
        self.check()?;
        let loaded = self.pages.iter().enumerate().filter_map(|(number, cell)| Some((number, cell.get()?)));
        let unsaved = loaded.filter(|(_, page)| page.is_unsaved.swap(false, Ordering::AcqRel));
        let copy = |page: &LivePage| -> MapPage { page.words.each_ref().map(|word| word.load(Ordering::Acquire)) };
        let copies: Vec<_> = unsaved.map(|(number, page)| (number, page, copy(page))).collect();
        self.sync()?;
        if copies.is_empty() {
            return Ok(());
        }
        if let Err(error) = copies.iter().try_for_each(|(number, _, words)| self.layer.write_map(*number, words)) {
            copies.iter().for_each(|(_, page, _)| page.is_unsaved.store(true, Ordering::Release));
            return Err(error.into());
        }
        self.sync()
    }

    /// The last flush, after which the layer's own map says everything.
    pub(super) fn seal(&self) -> Result<(), Error> {
        self.flush()?;
        Ok(changes::remove(&self.draft_path)?)
    }

    fn sync(&self) -> Result<(), Error> {
        self.is_syncing.store(true, Ordering::Relaxed);
        let result = changes::sync_data(&self.layer.file);
        self.is_syncing.store(false, Ordering::Relaxed);
        Ok(result.inspect_err(|_| {
            self.has_lost_writes.store(true, Ordering::SeqCst);
            self.marks.note_loss();
            // The next writer must see what the device has, and no bits for data that is gone.
            _ = fadvise(&self.layer.file, 0, None, Advice::DontNeed);
            _ = changes::remove(&self.draft_path);
        })?)
    }

    fn page(&self, number: usize, wait: Wait) -> io::Result<&LivePage> {
        let read = || {
            let words = self.layer.read_map(number)?;
            let is_claimed = (words != EMPTY).into();
            Ok(Box::new(LivePage { is_claimed, is_unsaved: false.into(), words: words.map(AtomicU64::new) }))
        };
        Ok(load(&self.pages[number], wait, read)?)
    }
}

/// The page in which a range of bytes starts, and the places of its blocks in that page.
fn places(start: u64, end: u64) -> (usize, Range<usize>) {
    let ((page, first), (last_page, last)) = (locate(start), locate(end - 1));
    (page, first..if last_page == page { last + 1 } else { PAGE_BLOCKS })
}
