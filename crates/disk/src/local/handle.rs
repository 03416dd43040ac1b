//! An open image or volume, and who waits for whom in it.
//!
//! Reads and flushes wait for no other I/O. Writes take turns, as they do in the kernel for any one file. A snapshot
//! takes a write's turn just to swap a pointer.

use std::fs::File;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, RwLock};
use std::time::{Duration, Instant};

use super::catalog::Pin;
use super::chain::Chain;
use super::changes;
use super::locks::Unpoison;
use super::map::BLOCK;
use super::top::Top;
use super::view::{View, Wait};
use crate::{Disk, Error};

/// A long `zero` lets writes in after this many bytes.
const ZERO_STEP: u64 = 1 << 30;

/// Linux has no buffered write that refuses to wait. We avoid the waits that can be foreseen, but not a full journal
/// or throttling for too many dirty pages. So after a write this slow, which is longer than a scheduler's time slice,
/// the volume leaves the event loop alone for `PENALTY` times as long.
const SLOW_WRITE: Duration = Duration::from_millis(8);
const PENALTY: u32 = 50;
const LONGEST_PENALTY: Duration = Duration::from_secs(10);

pub(super) struct Handle {
    size: AtomicU64,
    is_read_only: bool,
    /// Nothing once closed. Never held while waiting for a device.
    chain: RwLock<Option<Arc<Chain>>>,
    /// The turn to write, and the time before which there are no fast writes.
    writing: Mutex<Instant>,
    /// The turn to close or to change layers. The pin keeps the store locked, and a reader's layers as they are.
    life: Mutex<Option<Pin>>,
}

impl Handle {
    pub(super) fn new(chain: Chain, size: u64, pin: Pin) -> Self {
        Self {
            size: size.into(),
            is_read_only: chain.tops.is_empty(),
            chain: RwLock::new(Some(Arc::new(chain))),
            writing: Mutex::new(Instant::now()),
            life: Mutex::new(Some(pin)),
        }
    }

    /// Waits for a `close` that is under way.
    pub(super) fn is_open(&self) -> bool {
        self.life.lock().unpoison().is_some()
    }

    /// Closes a volume without flushing it.
    pub(super) fn abandon(&self) {
        let mut life = self.life.lock().unpoison();
        self.swap(None);
        *life = None;
    }

    /// Sends writes to a new layer from now on, and saves the old ones while I/O goes on.
    pub(super) fn move_on(&self, next: Top) -> Result<(), Error> {
        let _life = self.life.lock().unpoison();
        let (old, size) = (self.chain()?, next.layer.spec.size);
        let mut new = Chain::clone(&old);
        new.tops.push(Arc::new(next));
        self.swap(Some(new));
        self.size.store(size, Ordering::Release);
        old.tops.iter().try_for_each(|top| top.seal())
    }

    /// Puts the same content under the last layer in another form. Every other layer must have been saved.
    pub(super) fn rebase(&self, view: Arc<View>) {
        let _life = self.life.lock().unpoison();
        if let Ok(old) = self.chain() {
            self.swap(Some(Chain { view, tops: old.tops.last().cloned().into_iter().collect() }));
        }
    }

    /// Whether only the last layer can have unsaved writes.
    pub(super) fn has_one_top(&self) -> bool {
        self.chain().is_ok_and(|chain| chain.tops.len() == 1)
    }

    /// Returns the old chain, because closing a deleted layer can take long and must not happen under a lock.
    fn swap(&self, new: Option<Chain>) -> Option<Arc<Chain>> {
        let _turn = self.writing.lock().unpoison();
        std::mem::replace(&mut self.chain.write().unpoison(), new.map(Arc::new))
    }

    fn chain(&self) -> Result<Arc<Chain>, Error> {
        self.chain.read().unpoison().clone().ok_or(Error::Closed)
    }

    fn check_range(&self, offset: u64, length: u64) -> Result<(), Error> {
        Error::check_range(offset, length, self.size())
    }
}

impl Disk for Handle {
    fn size(&self) -> u64 {
        self.size.load(Ordering::Acquire)
    }

    fn is_read_only(&self) -> bool {
        self.is_read_only
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<(), Error> {
        self.check_range(offset, buffer.len() as u64)?;
        self.chain()?.read(buffer, offset, Wait::Allowed)?;
        // Once the disk is closed, its layers may be merged with later ones.
        self.chain()?.check()
    }

    fn write_at(&self, data: &[u8], offset: u64) -> Result<(), Error> {
        self.check_range(offset, data.len() as u64)?;
        let _turn = self.writing.lock().unpoison();
        self.chain()?.write(data, offset)
    }

    fn zero(&self, mut offset: u64, length: u64) -> Result<(), Error> {
        self.check_range(offset, length)?;
        let end = offset + length;
        loop {
            let next = (offset + 1).next_multiple_of(ZERO_STEP).min(end);
            let _turn = self.writing.lock().unpoison();
            self.chain()?.zero(offset..next)?;
            if next == end {
                return Ok(());
            }
            offset = next;
        }
    }

    fn extent(&self, offset: u64) -> Result<(bool, u64), Error> {
        let size = self.size();
        Error::check_range(offset, 1, size)?;
        let (has_data, end) = self.chain()?.extent(offset, size)?;
        self.chain()?.check()?;
        Ok((has_data, end - offset))
    }

    fn flush(&self) -> Result<(), Error> {
        self.chain()?.flush()
    }

    fn close(&self) -> Result<(), Error> {
        let mut life = self.life.lock().unpoison();
        let _pin = life.take();
        self.swap(None).map_or(Ok(()), |chain| chain.close())
    }

    /// Leaves errors for the blocking call to meet and name.
    fn try_read_at(&self, buffer: &mut [u8], offset: u64) -> Option<Result<(), Error>> {
        self.check_range(offset, buffer.len() as u64).ok()?;
        let guard = self.chain.try_read().ok()?;
        let chain = guard.as_ref()?;
        chain.read(buffer, offset, Wait::Never).ok()?;
        chain.check().ok().map(Ok)
    }

    fn try_write_at(&self, data: &[u8], offset: u64) -> Option<Result<(), Error>> {
        // For part of a block, we or the kernel would have to read the rest.
        let length = data.len() as u64;
        if length == 0 || !(offset | length).is_multiple_of(BLOCK) || self.check_range(offset, length).is_err() {
            return None;
        }
        let mut not_before = self.writing.try_lock().ok()?;
        let chain = self.chain.try_read().ok()?;
        let (top, start) = (chain.as_ref()?.top().ok()?, Instant::now());
        // A sync can keep the very pages that we want locked until the device has them.
        if start < *not_before || top.is_syncing() {
            return None;
        }
        top.prepare(offset..offset + length, Wait::Never).ok()?;
        let result = changes::write(&top.layer.file, data, offset).and_then(|()| top.hold(offset..offset + length));
        let took = start.elapsed();
        if took > SLOW_WRITE {
            *not_before = start + took + (took * PENALTY).min(LONGEST_PENALTY);
        }
        Some(result.map_err(Error::from))
    }

    fn backing(&self, offset: u64, length: usize) -> Option<(Arc<File>, u64)> {
        if length == 0 || self.check_range(offset, length as u64).is_err() {
            return None;
        }
        Some((self.chain.try_read().ok()?.as_ref()?.backing(offset..offset + length as u64)?, offset))
    }
}
