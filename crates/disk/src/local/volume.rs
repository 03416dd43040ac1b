use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, RwLock, Weak};

use uuid::Uuid;

use super::directory::Directory;
use super::locks::Unpoison;
use super::top::Top;
use crate::{Disk, Error};

/// An open volume. Clones of the handle are the same writer, and may be used from many threads at once.
///
/// Dropping the last one without [`close`](Self::close) is like cutting the power: unflushed writes may be lost.
#[derive(Clone)]
pub(crate) struct Volume(Arc<Inner>);

struct Inner {
    id: Uuid,
    size: AtomicU64,
    /// I/O shares this lock. Closing and snapshotting take it alone, and so wait for I/O in flight.
    open: RwLock<Option<Open>>,
}

struct Open {
    top: Top,
    /// No other process may have the store while this volume can write.
    _lock: Arc<Directory>,
}

/// Finds a volume again without keeping it open.
pub(crate) struct WeakVolume(Weak<Inner>);

impl WeakVolume {
    pub(crate) fn upgrade(&self) -> Option<Volume> {
        self.0.upgrade().map(Volume)
    }
}

impl Volume {
    pub(crate) fn new(id: Uuid, size: u64, top: Top, directory: Arc<Directory>) -> Self {
        Self(Arc::new(Inner { id, size: size.into(), open: RwLock::new(Some(Open { top, _lock: directory })) }))
    }

    pub(crate) fn id(&self) -> Uuid {
        self.0.id
    }

    /// Closes a volume whose content is no longer wanted.
    pub(crate) fn abandon(&self) {
        *self.0.open.write().unpoison() = None;
    }

    pub(crate) fn is_open(&self) -> bool {
        self.0.open.read().unpoison().is_some()
    }

    pub(crate) fn downgrade(&self) -> WeakVolume {
        WeakVolume(Arc::downgrade(&self.0))
    }

    /// Pauses I/O at a point where everything is flushed, and lets `switch` replace the writable layer.
    pub(crate) fn pause<T>(&self, switch: impl FnOnce(&mut Top) -> Result<T, Error>) -> Result<T, Error> {
        // Most of the backlog goes out while the guest is still running.
        self.flush()?;
        let mut open = self.0.open.write().unpoison();
        let top = &mut open.as_mut().ok_or(Error::Closed)?.top;
        top.flush()?;
        let result = switch(top)?;
        self.0.size.store(top.size(), Ordering::Release);
        Ok(result)
    }

    fn with_top(&self, action: impl FnOnce(&Top) -> Result<(), Error>) -> Result<(), Error> {
        action(&self.0.open.read().unpoison().as_ref().ok_or(Error::Closed)?.top)
    }
}

impl Disk for Volume {
    fn size(&self) -> u64 {
        self.0.size.load(Ordering::Acquire)
    }

    fn is_read_only(&self) -> bool {
        false
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<(), Error> {
        Error::check_range(offset, buffer.len() as u64, self.size())?;
        self.with_top(|top| Ok(top.read_at(buffer, offset)?))
    }

    fn write_at(&self, data: &[u8], offset: u64) -> Result<(), Error> {
        Error::check_range(offset, data.len() as u64, self.size())?;
        self.with_top(|top| Ok(top.write_at(data, offset)?))
    }

    fn zero(&self, offset: u64, length: u64) -> Result<(), Error> {
        const CHUNK: usize = 1 << 20;
        Error::check_range(offset, length, self.size())?;
        let zeros = vec![0; CHUNK];
        (0..length).step_by(CHUNK).try_for_each(|done| {
            self.write_at(&zeros[..usize::try_from(length - done).unwrap_or(CHUNK).min(CHUNK)], offset + done)
        })
    }

    fn extent(&self, offset: u64) -> Result<(bool, u64), Error> {
        Error::check_range(offset, 1, self.size())?;
        Ok((true, self.size() - offset))
    }

    fn flush(&self) -> Result<(), Error> {
        self.with_top(Top::flush)
    }

    fn close(&self) -> Result<(), Error> {
        let mut open = self.0.open.write().unpoison();
        open.take().map_or(Ok(()), |open| open.top.flush())
    }
}
