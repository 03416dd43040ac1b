use std::collections::HashMap;
use std::io::Read;
use std::path::Path;
use std::sync::{Arc, Mutex};

use uuid::Uuid;

use crate::catalog::{Catalog, Record};
use crate::directory::{Directory, Shelf};
use crate::layer::{Layer, LayerSpec, Role};
use crate::locks::{IdLocks, Unpoison};
use crate::top::Top;
use crate::view::Views;
use crate::volume::WeakVolume;
use crate::{DiskInfo, DiskKind, Error, Image, MAX_DISK_SIZE, MAX_LAYERS, SECTOR_SIZE, Volume, import};

/// A directory of images and volumes. Share it between threads in an `Arc`.
///
/// Every change is durable when it returns. Repeating one with the same ids changes nothing and gives the same answer.
pub struct Store {
    id: Uuid,
    directory: Arc<Directory>,
    catalog: Catalog,
    locks: IdLocks,
    views: Views,
    writers: Mutex<HashMap<Uuid, WeakVolume>>,
}

impl Store {
    /// Opens or creates a store, and removes what a crash left unfinished. The directory stays locked until the store
    /// is dropped and its volumes are closed.
    pub fn open(directory: impl AsRef<Path>) -> Result<Self, Error> {
        let (directory, id) = Directory::open(directory.as_ref())?;
        let directory = Arc::new(directory);
        let catalog = Catalog::load(directory.clone())?;
        Ok(Self {
            id,
            directory,
            catalog,
            locks: IdLocks::default(),
            views: Views::default(),
            writers: Mutex::default(),
        })
    }

    /// Chosen at random when the store was created.
    pub fn id(&self) -> Uuid {
        self.id
    }

    pub fn info(&self, id: Uuid) -> Option<DiskInfo> {
        self.catalog.get(id).map(|record| record.info(id))
    }

    /// In no particular order.
    pub fn list(&self) -> Vec<DiskInfo> {
        self.catalog.list()
    }

    /// Imports `length` bytes, raw or qcow2, as the image `id`. If that was done before, `source` is not read.
    pub fn import_image(&self, id: Uuid, mut source: impl Read, length: u64) -> Result<DiskInfo, Error> {
        if let Some(info) = self.already_made(id, DiskKind::Image, None)? {
            return Ok(info);
        }
        // Without the lock, so that a stalled upload does not hold up its own repetition.
        let (staged, size) = import::stage(&self.directory, &mut source, length)?;
        let _guard = self.locks.lock(&[id]);
        if let Some(info) = self.already_made(id, DiskKind::Image, None)? {
            return Ok(info);
        }
        let base = Layer::create(&self.directory, staged, size, Role::Base)?;
        self.put_with_layer(id, Record { kind: DiskKind::Image, source: None, layers: Vec::new() }, base.spec)
    }

    /// Makes the volume `id` from an image, copying no data. `size`, rounded up to a sector, may exceed the image's;
    /// the rest reads as zeros.
    pub fn clone_volume(&self, id: Uuid, image: Uuid, size: Option<u64>) -> Result<DiskInfo, Error> {
        let size = match size {
            Some(size) if size > MAX_DISK_SIZE => return Err(Error::TooLarge(size)),
            size => size.map(|size| size.next_multiple_of(SECTOR_SIZE)),
        };
        let _guard = self.locks.lock(&[id, image]);
        if let Some(info) = self.already_made(id, DiskKind::Volume, Some(image))? {
            return if size.is_none_or(|size| size == info.size) { Ok(info) } else { Err(Error::Conflict(id)) };
        }
        let parent = self.record(image, DiskKind::Image)?;
        let image_size = parent.info(image).size;
        let size = size.unwrap_or(image_size);
        if size < image_size {
            return Err(Error::TooSmall { size, image_size });
        }
        let top = self.new_top(&parent.layers, size)?;
        self.put_with_layer(id, Record { kind: DiskKind::Volume, source: Some(image), layers: parent.layers }, top.spec)
    }

    /// Makes the image `id` from a volume, copying no data. If the volume is open, the image has every write that
    /// returned before this call, and none that started after it returned.
    pub fn snapshot_volume(&self, id: Uuid, volume: Uuid) -> Result<DiskInfo, Error> {
        let _guard = self.locks.lock(&[id, volume]);
        if let Some(info) = self.already_made(id, DiskKind::Image, Some(volume))? {
            return Ok(info);
        }
        let record = self.record(volume, DiskKind::Volume)?;
        let layers = match self.writer(volume).map(|writer| self.freeze(&writer, &record)) {
            None | Some(Err(Error::Closed)) => self.freeze(&self.load_volume(volume, &record)?, &record)?,
            Some(frozen) => frozen?,
        };
        // The volume moved on first, so no image ever lists a layer that can still change.
        self.catalog.put(id, Record { kind: DiskKind::Image, source: Some(volume), layers })
    }

    /// Deletes an image or a volume, if there is one; an open volume is closed first. Clones and snapshots of it keep
    /// working, and its space is freed when the last of them goes.
    pub fn delete(&self, id: Uuid) -> Result<(), Error> {
        let _guard = self.locks.lock(&[id]);
        if let Some(writer) = self.writer(id) {
            writer.abandon();
        }
        self.writers.lock().unpoison().remove(&id);
        self.catalog.remove(id)
    }

    pub fn open_image(&self, id: Uuid) -> Result<Image, Error> {
        let _guard = self.locks.lock(&[id]);
        let record = self.record(id, DiskKind::Image)?;
        Ok(Image::new(self.views.open(&self.directory, &record.layers)?, record.info(id).size))
    }

    /// Fails with [`Error::InUse`] until the previous handle is closed, or all its clones are dropped.
    pub fn open_volume(&self, id: Uuid) -> Result<Volume, Error> {
        let _guard = self.locks.lock(&[id]);
        if self.writer(id).is_some_and(|writer| writer.is_open()) {
            return Err(Error::InUse(id));
        }
        let volume = self.load_volume(id, &self.record(id, DiskKind::Volume)?)?;
        self.writers.lock().unpoison().insert(id, volume.downgrade());
        Ok(volume)
    }

    fn writer(&self, id: Uuid) -> Option<Volume> {
        self.writers.lock().unpoison().get(&id).and_then(WeakVolume::upgrade)
    }

    fn load_volume(&self, id: Uuid, record: &Record) -> Result<Volume, Error> {
        let (top, below) = record.layers.split_last().expect("a record lists at least one layer");
        let layer = Layer::open(&self.directory, *top, Role::Writable)?;
        let below = self.views.open(&self.directory, below)?;
        Ok(Volume::new(id, top.size, Top::new(layer, below), self.directory.clone()))
    }

    /// Moves a volume on to a new layer, and returns the chain that it left behind.
    fn freeze(&self, volume: &Volume, record: &Record) -> Result<Vec<LayerSpec>, Error> {
        let next = self.new_top(&record.layers, volume.size())?;
        let next_spec = next.spec;
        let frozen = volume.pause(|top| {
            let layers = top.chain();
            let below = self.views.open(&self.directory, &layers)?;
            // If this fails we go on writing the old layer, which is right whether or not an empty one lies on it.
            self.put_with_layer(volume.id(), Record { layers: layers.clone(), ..*record }, next_spec)?;
            *top = Top::new(next, below);
            Ok(layers)
        });
        frozen.inspect_err(|_| self.catalog.discard_if_unused(next_spec.id))
    }

    fn new_top(&self, below: &[LayerSpec], size: u64) -> Result<Layer, Error> {
        if below.len() >= MAX_LAYERS {
            return Err(Error::TooDeep);
        }
        Ok(Layer::create(&self.directory, self.directory.stage()?, size, Role::Writable)?)
    }

    fn put_with_layer(&self, id: Uuid, mut record: Record, new: LayerSpec) -> Result<DiskInfo, Error> {
        record.layers.push(new);
        self.catalog.put(id, record).inspect_err(|_| self.catalog.discard_if_unused(new.id))
    }

    fn record(&self, id: Uuid, kind: DiskKind) -> Result<Record, Error> {
        self.catalog.get(id).filter(|record| record.kind == kind).ok_or(match kind {
            DiskKind::Image => Error::NoSuchImage(id),
            DiskKind::Volume => Error::NoSuchVolume(id),
        })
    }

    fn already_made(&self, id: Uuid, kind: DiskKind, source: Option<Uuid>) -> Result<Option<DiskInfo>, Error> {
        let Some(record) = self.catalog.get(id) else { return Ok(None) };
        if (record.kind, record.source) != (kind, source) {
            return Err(Error::Conflict(id));
        }
        // The first attempt may have failed at its last step.
        self.directory.sync(Shelf::Disks)?;
        Ok(Some(record.info(id)))
    }
}
