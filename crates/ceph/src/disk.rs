//! An open image or volume. Writes go straight to the cluster, and what was never written is read from its [`Base`].

use crate::base::{Base, Bases};
use crate::catalog;
use crate::changes::{Changes, Content};
use crate::cluster::Cluster;
use crate::fence::Claim;
use crate::ffi::{Client, Failure, Image};
use crate::record::{Place, Record};
use crate::{Fault, OBJECT_SIZE, index};
use parking_lot::{Mutex, RwLock};
use rackshare_disk::{Disk, DiskKind, Error};
use rustix::io::Errno;
use std::fs::File;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use uuid::Uuid;

/// The most that one look at the maps covers, and one request to zero.
const STRIDE: u64 = 1024 * OBJECT_SIZE;

pub(crate) struct OpenDisk {
    cluster: Arc<Cluster>,
    pub(crate) id: Uuid,
    pub(crate) place: Place,
    /// None for a reader.
    pub(crate) claim: Option<Claim>,
    size: AtomicU64,
    /// Held shared during I/O. A reader's keeps `tidy` away. None after closing, or if it could not be opened again.
    image: RwLock<Option<Image>>,
    is_closed: AtomicBool,
    is_fenced: AtomicBool,
    changes: Mutex<Changes>,
    base: Option<Arc<Base>>,
}

/// Opens a place for reading. Checking the record afterwards means that `tidy` will see the watcher.
pub(crate) fn watch(client: &Arc<Client>, id: Uuid, place: Place) -> Result<Image, Fault> {
    let image = Image::open(client, &place.image_name(), place.snapshot_name().as_deref());
    match catalog::get::<Record>(client, id)? {
        Some(seen) if seen.value.place == place => Ok(image?),
        _ => Err(Error::Closed.into()),
    }
}

impl OpenDisk {
    pub(crate) fn new(
        cluster: &Arc<Cluster>,
        bases: &Bases,
        id: Uuid,
        claim: Option<Claim>,
        (record, image): (Record, Image),
    ) -> Result<Self, Failure> {
        let (changes, base) = match record.kind() {
            DiskKind::Image => (Changes::default(), Some(record.place)),
            // In this order: if it still has a parent, it was not flattened while the objects were listed.
            DiskKind::Volume => (Changes::of(&image, false)?, record.ancestors.last().copied()),
        };
        let has_base = record.kind() == DiskKind::Image || image.has_parent()?;
        let base = base.filter(|_| has_base).map(|place| bases.get(cluster, image.client(), place)).transpose()?;
        Ok(Self {
            cluster: cluster.clone(),
            id,
            place: record.place,
            claim,
            size: record.size.into(),
            image: RwLock::new(Some(image)),
            is_closed: false.into(),
            is_fenced: false.into(),
            changes: Mutex::new(changes),
            base,
        })
    }

    pub(crate) fn check_open(&self) -> Result<(), Error> {
        match (self.is_fenced(), self.is_closed.load(SeqCst)) {
            (true, _) => Err(Error::Fenced),
            (_, true) => Err(Error::Closed),
            _ => Ok(()),
        }
    }

    fn check(&self, offset: u64, length: u64) -> Result<Range<u64>, Error> {
        self.check_open()?;
        Error::check_range(offset, length, self.size())?;
        Ok(offset..offset + length)
    }

    fn check_write(&self, offset: u64, length: u64) -> Result<Range<u64>, Error> {
        if self.is_read_only() { Err(Error::ReadOnly) } else { self.check(offset, length) }
    }

    /// A blocklist entry stops all of a process's volumes, though it was meant for one. So a failure proves nothing:
    /// the volume is opened again if it is still ours, and the work repeated.
    fn with_image(&self, mut work: impl FnMut(&Image) -> Result<(), Failure>) -> Result<(), Error> {
        loop {
            let current = self.image.read();
            self.check_open()?;
            let failed = current.as_ref().map(|image| (work(image), image.client().clone()));
            drop(current);
            match failed {
                // librbd answers `ROFS` once it knows that its lock is gone. What it sent before may still
                // be on its way, so that connection is given up too, and blocklisted as the volume is opened again.
                Some((Err(failure), client)) if failure.is_blocklisted() || failure.errno == Errno::ROFS => {
                    self.cluster.replace(&client);
                }
                Some((result, _)) => return result.map_err(|failure| Fault::from(failure).into()),
                None => {}
            }
            self.reopen()?;
        }
    }

    /// Quicker than [`reopen`](Self::reopen), which finds this out too.
    pub(crate) fn notice_fence(&self, client: &Client) -> Result<(), Fault> {
        if let Some(claim) = self.claim
            && !claim.holds(client)?
            && !self.is_closed.load(SeqCst)
        {
            self.is_fenced.store(true, SeqCst);
        }
        Ok(())
    }

    /// Moves it to the current connection.
    pub(crate) fn reopen(&self) -> Result<(), Error> {
        let mut image = self.image.write();
        let result = self.cluster.run(|client| {
            if image.as_ref().is_none_or(|image| !Arc::ptr_eq(image.client(), client)) {
                *image = None;
                self.check_open()?;
                *image = Some(match self.claim {
                    Some(claim) => claim.renew(&self.cluster, client)?,
                    None => watch(client, self.id, self.place)?,
                });
            }
            Ok(())
        });
        match result {
            Err(Error::Fenced) => self.is_fenced.store(true, SeqCst),
            Err(Error::Closed) => self.is_closed.store(true, SeqCst),
            _ => {}
        }
        result
    }

    /// For after the RBD image has grown. Asking for its size makes this handle learn of that.
    pub(crate) fn grown(&self, size: u64) -> Result<(), Error> {
        self.with_image(|image| image.grow(size))?;
        self.size.fetch_max(size, SeqCst);
        Ok(())
    }

    fn is_inherited(&self, offset: u64, length: usize) -> bool {
        self.check(offset, length as u64).is_ok_and(|range| !self.changes.lock().touch(&range))
    }
}

impl Disk for OpenDisk {
    fn size(&self) -> u64 {
        self.size.load(SeqCst)
    }

    fn is_read_only(&self) -> bool {
        self.claim.is_none()
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<(), Error> {
        let range = self.check(offset, buffer.len() as u64)?;
        if self.changes.lock().touch(&range) {
            return self.with_image(|image| image.read(buffer, offset));
        }
        match &self.base {
            Some(base) => base.read(buffer, offset)?,
            None => buffer.fill(0),
        }
        self.check_open()
    }

    fn write_at(&self, data: &[u8], offset: u64) -> Result<(), Error> {
        let range = self.check_write(offset, data.len() as u64)?;
        self.changes.lock().begin_write(&range);
        let result = self.with_image(|image| if data.is_empty() { Ok(()) } else { image.write(data, offset) });
        self.changes.lock().writes_ended += 1;
        result
    }

    fn zero(&self, offset: u64, length: u64) -> Result<(), Error> {
        let mut rest = self.check_write(offset, length)?;
        while !rest.is_empty() {
            // Zeroing what is zero already would make an empty object for each of a clone's.
            let (has_data, alike) = self.extent(rest.start)?;
            let part = rest.start..rest.end.min(rest.start + alike);
            if has_data {
                let writes_ended = self.changes.lock().writes_ended;
                self.changes.lock().note(&part);
                self.with_image(|image| image.zero(part.start, index(part.end - part.start)))?;
                self.changes.lock().note_zeros(&part, writes_ended);
            }
            rest.start = part.end;
        }
        Ok(())
    }

    fn extent(&self, offset: u64) -> Result<(bool, u64), Error> {
        self.check(offset, 1)?;
        let limit = self.size().min((offset / STRIDE + 1) * STRIDE);
        let own = self.changes.lock().run(&(offset..limit));
        let (content, end) = match (own, &self.base) {
            ((Content::Inherited, end), Some(base)) => base.run(&(offset..end))?,
            _ => own,
        };
        Ok((content == Content::Data, end - offset))
    }

    fn flush(&self) -> Result<(), Error> {
        self.with_image(|image| if self.is_read_only() { Ok(()) } else { image.flush() })
    }

    fn close(&self) -> Result<(), Error> {
        let mut image = self.image.write();
        let was_closed = self.is_closed.swap(true, SeqCst);
        // Every write that returned is in the cluster, so there is nothing to flush.
        *image = None;
        match self.claim {
            Some(claim) if !was_closed && !self.is_fenced() => self.cluster.run(|client| claim.release(client)),
            _ => Ok(()),
        }
    }

    fn is_fenced(&self) -> bool {
        self.is_fenced.load(SeqCst)
    }

    fn try_read_at(&self, buffer: &mut [u8], offset: u64) -> Option<Result<(), Error>> {
        self.is_inherited(offset, buffer.len()).then_some(())?;
        match &self.base {
            Some(base) => base.try_read(buffer, offset)?,
            None => buffer.fill(0),
        }
        Some(Ok(()))
    }

    fn backing(&self, offset: u64, length: usize) -> Option<(Arc<File>, u64)> {
        self.base.as_ref().filter(|_| self.is_inherited(offset, length))?.backing(offset, length)
    }
}

impl Drop for OpenDisk {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            tracing::warn!("cannot release volume {}: {error}", self.id);
        }
    }
}
