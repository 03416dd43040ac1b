//! RBD images.

use super::{Client, Failure, Handle, Watcher, call, text};
use crate::OBJECT_SIZE;
use rustix::io::Errno;
use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;
use std::ptr::{null, null_mut};
use std::sync::Arc;
use std::time::Instant;

/// Layering, exclusive-lock, object-map, fast-diff and deep-flatten.
const FEATURES: u64 = 0b11_1101;
/// `RBD_IMAGE_OPTION_`: `FORMAT`, `FEATURES`, `ORDER`, `STRIPE_UNIT` and `STRIPE_COUNT`.
const OPTIONS: [(c_int, u64); 5] = [(0, 2), (1, FEATURES), (2, OBJECT_SIZE.ilog2() as u64), (3, OBJECT_SIZE), (4, 1)];
/// In version 2 a parent needs no protection, and can be removed before its clones.
const CLONE_FORMAT: (c_int, u64) = (12, 2);
const OBJECT_MAP_OR_FAST_DIFF_INVALID: u64 = 0b11;
const SKIP_QUIESCE: u32 = 1;
const LOCK_EXCLUSIVE: c_int = 0;

impl Client {
    pub(crate) fn has_namespace(&self, name: &str) -> Result<bool, Failure> {
        let mut exists = false;
        // SAFETY: the handle is live, and the arguments outlive the call.
        unsafe { call!(self.api, rbd_namespace_exists(self.pool, text(name)?.as_ptr(), &mut exists)) }.map(|_| exists)
    }

    pub(crate) fn create_image(&self, name: &str, size: u64) -> Result<(), Failure> {
        let name = text(name)?;
        // SAFETY: the handles are live, and the name outlives the call.
        self.with_options(None, |options| unsafe {
            call!(self.api, rbd_create4(self.pool, name.as_ptr(), size, options))
        })
    }

    pub(crate) fn clone_image(&self, name: &str, parent: &str, snapshot: &str) -> Result<(), Failure> {
        let (name, parent, snapshot) = (text(name)?, text(parent)?, text(snapshot)?);
        // SAFETY: the handles are live, and the names outlive the call.
        self.with_options(Some(CLONE_FORMAT), |options| unsafe {
            call!(
                self.api,
                rbd_clone3(self.pool, parent.as_ptr(), snapshot.as_ptr(), self.pool, name.as_ptr(), options)
            )
        })
    }

    fn with_options(
        &self,
        extra: Option<(c_int, u64)>,
        make: impl FnOnce(Handle) -> Result<usize, Failure>,
    ) -> Result<(), Failure> {
        let mut options = null_mut();
        // SAFETY: the options are used only between their creation and their destruction.
        unsafe {
            (self.api.rbd_image_options_create)(&mut options);
            let set = |(name, value)| call!(self.api, rbd_image_options_set_uint64(options, name, value)).map(drop);
            let result = OPTIONS.into_iter().chain(extra).try_for_each(set).and_then(|()| make(options));
            (self.api.rbd_image_options_destroy)(options);
            result.map(drop)
        }
    }

    pub(crate) fn remove_image(&self, name: &str) -> Result<(), Failure> {
        // SAFETY: the handle is live, and the name outlives the call.
        unsafe { call!(self.api, rbd_remove(self.pool, text(name)?.as_ptr())) }.map(drop)
    }
}

pub(crate) struct Image {
    client: Arc<Client>,
    handle: Handle,
}

// SAFETY: librbd locks its handles itself.
unsafe impl Send for Image {}
// SAFETY: likewise.
unsafe impl Sync for Image {}

impl Image {
    /// Watches the image, so it learns of changes and shows in [`watchers`](Self::watchers).
    pub(crate) fn open(client: &Arc<Client>, name: &str, snapshot: Option<&str>) -> Result<Self, Failure> {
        Self::open_as(client, name, snapshot, true)
    }

    /// Read-only, and unseen by others.
    pub(crate) fn peek(client: &Arc<Client>, name: &str, snapshot: Option<&str>) -> Result<Self, Failure> {
        Self::open_as(client, name, snapshot, false)
    }

    fn open_as(client: &Arc<Client>, name: &str, snapshot: Option<&str>, watch: bool) -> Result<Self, Failure> {
        let (name, snapshot, mut handle) = (text(name)?, snapshot.map(text).transpose()?, null_mut());
        let snapshot = snapshot.as_deref().map_or(null(), CStr::as_ptr);
        // SAFETY: the pool's handle is live, and the names outlive the call.
        unsafe {
            if watch {
                call!(client.api, rbd_open(client.pool, name.as_ptr(), &mut handle, snapshot))
            } else {
                call!(client.api, rbd_open_read_only(client.pool, name.as_ptr(), &mut handle, snapshot))
            }
        }?;
        Ok(Self { client: client.clone(), handle })
    }

    pub(crate) fn client(&self) -> &Arc<Client> {
        &self.client
    }

    pub(crate) fn read(&self, buffer: &mut [u8], offset: u64) -> Result<(), Failure> {
        let (length, bytes) = (buffer.len(), buffer.as_mut_ptr().cast());
        // SAFETY: the handle is live, and the buffer has that length.
        whole(length, unsafe { call!(self.client.api, rbd_read(self.handle, offset, length, bytes)) }?)
    }

    pub(crate) fn write(&self, data: &[u8], offset: u64) -> Result<(), Failure> {
        let (length, bytes) = (data.len(), data.as_ptr().cast());
        // SAFETY: the handle is live, and the data has that length.
        whole(length, unsafe { call!(self.client.api, rbd_write(self.handle, offset, length, bytes)) }?)
    }

    /// Unlike a discard, this never skips the parts of a range that are too small to free.
    pub(crate) fn zero(&self, offset: u64, length: usize) -> Result<(), Failure> {
        // SAFETY: the handle is live.
        unsafe { call!(self.client.api, rbd_write_zeroes(self.handle, offset, length, 0, 0)) }.map(drop)
    }

    pub(crate) fn flush(&self) -> Result<(), Failure> {
        // SAFETY: the handle is live.
        unsafe { call!(self.client.api, rbd_flush(self.handle)) }.map(drop)
    }

    pub(crate) fn size(&self) -> Result<u64, Failure> {
        let mut size = 0;
        // SAFETY: the handle is live.
        unsafe { call!(self.client.api, rbd_get_size(self.handle, &mut size)) }.map(|_| size)
    }

    pub(crate) fn has_parent(&self) -> Result<bool, Failure> {
        let mut overlap = 0;
        // SAFETY: the handle is live.
        unsafe { call!(self.client.api, rbd_get_overlap(self.handle, &mut overlap)) }.map(|_| overlap > 0)
    }

    pub(crate) fn is_object_map_valid(&self) -> Result<bool, Failure> {
        let mut flags = 0;
        // SAFETY: the handle is live.
        unsafe { call!(self.client.api, rbd_get_flags(self.handle, &mut flags)) }?;
        Ok(flags & OBJECT_MAP_OR_FAST_DIFF_INVALID == 0)
    }

    pub(crate) fn set_metadata(&self, key: &CStr, value: &CStr) -> Result<(), Failure> {
        // SAFETY: the handle is live.
        unsafe { call!(self.client.api, rbd_metadata_set(self.handle, key.as_ptr(), value.as_ptr())) }.map(drop)
    }

    /// Never shrinks it.
    pub(crate) fn grow(&self, size: u64) -> Result<(), Failure> {
        if self.size()? >= size {
            return Ok(());
        }
        // SAFETY: the handle is live, and `until` takes a null context.
        match unsafe { call!(self.client.api, rbd_resize2(self.handle, size, false, until, null_mut())) } {
            Err(failure) if failure.errno == Errno::INVAL && self.size()? >= size => Ok(()),
            result => result.map(drop),
        }
    }

    pub(crate) fn create_snapshot(&self, name: &str) -> Result<(), Failure> {
        let name = text(name)?;
        // SAFETY: the handle is live, and `until` takes a null context.
        unsafe { call!(self.client.api, rbd_snap_create2(self.handle, name.as_ptr(), SKIP_QUIESCE, until, null_mut())) }
            .map(drop)
    }

    pub(crate) fn remove_snapshot(&self, name: &str) -> Result<(), Failure> {
        // SAFETY: the handle is live, and the name outlives the call.
        unsafe { call!(self.client.api, rbd_snap_remove(self.handle, text(name)?.as_ptr())) }.map(drop)
    }

    /// Fails with `INTR` at the deadline. The next call skips what has been copied.
    pub(crate) fn flatten(&self, mut deadline: Instant) -> Result<(), Failure> {
        // SAFETY: the handle is live, and the deadline outlives the call.
        unsafe { call!(self.client.api, rbd_flatten_with_progress(self.handle, until, (&raw mut deadline).cast())) }
            .map(drop)
    }

    /// Takes the exclusive lock, breaking it if its owner is gone, and keeps it against any request until closed.
    pub(crate) fn lock(&self) -> Result<(), Failure> {
        // SAFETY: the handle is live.
        unsafe { call!(self.client.api, rbd_lock_acquire(self.handle, LOCK_EXCLUSIVE)) }.map(drop)
    }

    /// Tells `found` of the ranges that objects cover: the image's own, and maybe its ancestors' too. With `since`,
    /// an earlier snapshot, only of those that were written or removed after it.
    pub(crate) fn objects(
        &self,
        since: Option<&str>,
        ancestors: bool,
        mut found: &mut dyn FnMut(Range<u64>),
    ) -> Result<(), Failure> {
        unsafe extern "C" fn report(offset: u64, length: usize, _exists: c_int, found: *mut c_void) -> c_int {
            // SAFETY: it is the pointer below, and librbd calls from the calling thread.
            let found = unsafe { &mut *found.cast::<&mut dyn FnMut(Range<u64>)>() };
            found(offset..offset + length as u64);
            0
        }
        let (size, found) = (self.size()?, (&raw mut found).cast());
        let since = since.map(text).transpose()?;
        let since = since.as_deref().map_or(null(), CStr::as_ptr);
        // SAFETY: the handle is live, and the name and the closure outlive the call.
        unsafe {
            call!(self.client.api, rbd_diff_iterate2(self.handle, since, 0, size, ancestors.into(), 1, report, found))
        }
        .map(drop)
    }

    /// The address of each handle that watches it, anywhere.
    pub(crate) fn watchers(&self) -> Result<Vec<String>, Failure> {
        let (api, mut count) = (self.client.api, 8);
        loop {
            let mut watchers = Vec::<Watcher>::with_capacity(count);
            // SAFETY: there is room for `count`. On success that many are filled in; on `RANGE` it is the room needed.
            unsafe {
                match call!(api, rbd_watchers_list(self.handle, watchers.as_mut_ptr(), &mut count)) {
                    Err(failure) if failure.errno == Errno::RANGE => continue,
                    result => result?,
                };
                watchers.set_len(count);
                let addresses = watchers.iter().map(|it| CStr::from_ptr(it.address).to_string_lossy().into()).collect();
                (api.rbd_watchers_list_cleanup)(watchers.as_mut_ptr(), count);
                return Ok(addresses);
            }
        }
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        // SAFETY: this is the handle's last use. It is freed even if the call fails, and nothing is left to flush.
        unsafe { (self.client.api.rbd_close)(self.handle) };
    }
}

/// # Safety
/// `deadline` is null, or points to an `Instant`.
unsafe extern "C" fn until(_done: u64, _total: u64, deadline: *mut c_void) -> c_int {
    // SAFETY: as the caller promises.
    let deadline = unsafe { deadline.cast::<Instant>().as_ref() };
    if deadline.is_some_and(|deadline| Instant::now() > *deadline) { -Errno::INTR.raw_os_error() } else { 0 }
}

fn whole(wanted: usize, moved: usize) -> Result<(), Failure> {
    if moved == wanted { Ok(()) } else { Err(Failure { call: "a short transfer", errno: Errno::IO }) }
}
