use std::fmt;
use std::sync::{Arc, RwLock, Weak};

use uuid::Uuid;

use crate::Error;
use crate::directory::Directory;
use crate::locks::Unpoison;
use crate::top::Top;

/// An open volume. Clones of the handle are the same writer, and may be used from many threads at once.
///
/// Dropping the last one without [`close`](Self::close) is like cutting the power: unflushed writes may be lost.
#[derive(Clone)]
pub struct Volume(Arc<Inner>);

struct Inner {
    id: Uuid,
    size: u64,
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
        Self(Arc::new(Inner { id, size, open: RwLock::new(Some(Open { top, _lock: directory })) }))
    }

    pub fn id(&self) -> Uuid {
        self.0.id
    }

    /// In bytes.
    pub fn size(&self) -> u64 {
        self.0.size
    }

    /// Fills the whole buffer. Neither offset nor length need be aligned.
    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<(), Error> {
        Error::check_range(offset, buffer.len(), self.size())?;
        self.with_top(|top| Ok(top.read_at(buffer, offset)?))
    }

    /// Writes all the data. It is durable after the next [`flush`](Self::flush).
    pub fn write_at(&self, data: &[u8], offset: u64) -> Result<(), Error> {
        Error::check_range(offset, data.len(), self.size())?;
        self.with_top(|top| Ok(top.write_at(data, offset)?))
    }

    /// Makes durable every write that returned before this call.
    pub fn flush(&self) -> Result<(), Error> {
        self.with_top(Top::flush)
    }

    /// Waits for I/O in flight, flushes, and closes every clone of the handle. No write lands afterwards, even if the
    /// flush fails. Closing twice is fine.
    pub fn close(&self) -> Result<(), Error> {
        let mut open = self.0.open.write().unpoison();
        open.take().map_or(Ok(()), |open| open.top.flush())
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
        switch(top)
    }

    fn with_top(&self, action: impl FnOnce(&Top) -> Result<(), Error>) -> Result<(), Error> {
        action(&self.0.open.read().unpoison().as_ref().ok_or(Error::Closed)?.top)
    }
}

impl fmt::Debug for Volume {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Volume({})", self.id())
    }
}
