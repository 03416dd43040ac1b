use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use uuid::Uuid;

use super::catalog::{Catalog, Record};
use super::directory::{Directory, Shelf, Staged};
use super::layer::{Layer, LayerSpec, Role};
use super::locks::{IdLocks, Unpoison};
use super::reader::Reader;
use super::top::Top;
use super::view::Views;
use super::volume::{Volume, WeakVolume};
use crate::{Disk, DiskInfo, DiskKind, Error, MAX_LAYERS, Space, Store, checked_size};

/// A directory of images and volumes. Share it between threads in an `Arc`.
///
/// Every change is durable when it returns. Repeating one with the same ids changes nothing and gives the same answer.
pub struct LocalStore {
    id: Uuid,
    directory: Arc<Directory>,
    catalog: Catalog,
    locks: IdLocks,
    views: Views,
    writers: Mutex<HashMap<Uuid, WeakVolume>>,
}

impl LocalStore {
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
}

impl Store for LocalStore {
    fn id(&self) -> Uuid {
        self.id
    }

    fn is_shared(&self) -> bool {
        false
    }

    fn info(&self, id: Uuid) -> Result<Option<DiskInfo>, Error> {
        Ok(self.catalog.get(id).map(|record| record.info(id)))
    }

    fn list(&self) -> Result<Vec<DiskInfo>, Error> {
        Ok(self.catalog.list())
    }

    fn add_image(&self, id: Uuid, raw: &Path) -> Result<DiskInfo, Error> {
        let path = tempfile::TempPath::try_from_path(raw)?;
        let _guard = self.locks.lock(&[id]);
        if let Some(info) = self.already_made(id, DiskKind::Image, None)? {
            return Ok(info);
        }
        fs::set_permissions(raw, Permissions::from_mode(0o600))?;
        let file = File::options().read(true).write(true).open(raw)?;
        let spec = LayerSpec { id: Uuid::new_v4(), size: checked_size(file.metadata()?.len())? };
        Layer::create(&self.directory, Staged { file, path }, spec, Role::Base)?;
        self.put_with_layer(id, Record { kind: DiskKind::Image, source: None, layers: Vec::new() }, spec)
    }

    fn blank_volume(&self, id: Uuid, size: u64) -> Result<DiskInfo, Error> {
        let size = checked_size(size)?;
        let _guard = self.locks.lock(&[id]);
        if let Some(info) = self.already_made(id, DiskKind::Volume, None)? {
            return if size <= info.size { Ok(info) } else { Err(Error::Conflict(id)) };
        }
        let base = LayerSpec { id: Uuid::new_v4(), size };
        Layer::create(&self.directory, self.directory.stage()?, base, Role::Base)?;
        let top = self.new_top(&[base], Uuid::new_v4(), size)?;
        self.put_with_layer(id, Record { kind: DiskKind::Volume, source: None, layers: vec![base] }, top.spec)
    }

    fn resize_volume(&self, id: Uuid, size: u64) -> Result<DiskInfo, Error> {
        let size = checked_size(size)?;
        let _guard = self.locks.lock(&[id]);
        let record = self.record(id, DiskKind::Volume)?;
        let info = record.info(id);
        if size < info.size {
            return Err(Error::TooSmall { size, image_size: info.size });
        }
        if size > info.size {
            self.advance(id, &record, size)?;
        }
        Ok(DiskInfo { size, ..info })
    }

    fn roll_back(&self, id: Uuid, image: Uuid, order: Uuid) -> Result<DiskInfo, Error> {
        let _guard = self.locks.lock(&[id, image]);
        let record = self.record(id, DiskKind::Volume)?;
        if record.layers.iter().any(|layer| layer.id == order) {
            return Ok(record.info(id));
        }
        if self.writer(id).is_some_and(|writer| writer.is_open()) {
            return Err(Error::InUse(id));
        }
        let parent = self.record(image, DiskKind::Image)?;
        let top = self.new_top(&parent.layers, order, record.info(id).size.max(parent.info(image).size))?;
        self.put_with_layer(id, Record { layers: parent.layers, ..record }, top.spec)
    }

    fn space(&self) -> Result<Space, Error> {
        Ok(self.directory.space()?)
    }

    fn tidy(&self) -> Result<bool, Error> {
        Ok(false)
    }

    fn clone_volume(&self, id: Uuid, image: Uuid, size: Option<u64>) -> Result<DiskInfo, Error> {
        let size = size.map(checked_size).transpose()?;
        let _guard = self.locks.lock(&[id, image]);
        if let Some(info) = self.already_made(id, DiskKind::Volume, Some(image))? {
            return if size.is_none_or(|size| size <= info.size) { Ok(info) } else { Err(Error::Conflict(id)) };
        }
        let parent = self.record(image, DiskKind::Image)?;
        let image_size = parent.info(image).size;
        let size = size.unwrap_or(image_size);
        if size < image_size {
            return Err(Error::TooSmall { size, image_size });
        }
        let top = self.new_top(&parent.layers, Uuid::new_v4(), size)?;
        self.put_with_layer(id, Record { kind: DiskKind::Volume, source: Some(image), layers: parent.layers }, top.spec)
    }

    /// Makes the image `id` from a volume, copying no data. If the volume is open, the image has every write that
    /// returned before this call, and none that started after it returned.
    fn snapshot_volume(&self, id: Uuid, volume: Uuid) -> Result<DiskInfo, Error> {
        let _guard = self.locks.lock(&[id, volume]);
        if let Some(info) = self.already_made(id, DiskKind::Image, Some(volume))? {
            return Ok(info);
        }
        let record = self.record(volume, DiskKind::Volume)?;
        let layers = self.advance(volume, &record, record.info(volume).size)?;
        // The volume moved on first, so no image ever lists a layer that can still change.
        self.catalog.put(id, Record { kind: DiskKind::Image, source: Some(volume), layers })
    }

    /// Deletes an image or a volume, if there is one; an open volume is closed first. Clones and snapshots of it keep
    /// working, and its space is freed when the last of them goes.
    fn delete(&self, id: Uuid) -> Result<(), Error> {
        let _guard = self.locks.lock(&[id]);
        if let Some(writer) = self.writer(id) {
            writer.abandon();
        }
        self.writers.lock().unpoison().remove(&id);
        self.catalog.remove(id)
    }

    fn open_reader(&self, id: Uuid) -> Result<Arc<dyn Disk>, Error> {
        let _guard = self.locks.lock(&[id]);
        let record = self.catalog.get(id).ok_or(Error::NoSuchImage(id))?;
        Ok(Arc::new(Reader {
            view: self.views.open(&self.directory, &record.layers, record.kind == DiskKind::Image)?,
            size: record.info(id).size,
        }))
    }

    /// Fails with [`Error::InUse`] until the previous handle is closed, or all its clones are dropped.
    fn open_writer(&self, id: Uuid, _epoch: u64) -> Result<Arc<dyn Disk>, Error> {
        let _guard = self.locks.lock(&[id]);
        if self.writer(id).is_some_and(|writer| writer.is_open()) {
            return Err(Error::InUse(id));
        }
        let volume = self.load_volume(id, &self.record(id, DiskKind::Volume)?)?;
        self.writers.lock().unpoison().insert(id, volume.downgrade());
        Ok(Arc::new(volume))
    }
}

impl LocalStore {
    fn advance(&self, id: Uuid, record: &Record, size: u64) -> Result<Vec<LayerSpec>, Error> {
        match self.writer(id).map(|writer| self.freeze(&writer, record, size)) {
            None | Some(Err(Error::Closed)) => self.freeze(&self.load_volume(id, record)?, record, size),
            Some(frozen) => frozen,
        }
    }

    fn writer(&self, id: Uuid) -> Option<Volume> {
        self.writers.lock().unpoison().get(&id).and_then(WeakVolume::upgrade)
    }

    fn load_volume(&self, id: Uuid, record: &Record) -> Result<Volume, Error> {
        let (top, below) = record.layers.split_last().expect("a record lists at least one layer");
        let layer = Layer::open(&self.directory, *top, Role::Writable)?;
        let below = self.views.open(&self.directory, below, true)?;
        Ok(Volume::new(id, top.size, Top::new(layer, below), self.directory.clone()))
    }

    /// Moves a volume on to a new layer, and returns the chain that it left behind.
    fn freeze(&self, volume: &Volume, record: &Record, size: u64) -> Result<Vec<LayerSpec>, Error> {
        let next = self.new_top(&record.layers, Uuid::new_v4(), size)?;
        let next_spec = next.spec;
        let frozen = volume.pause(|top| {
            let layers = top.chain();
            let below = self.views.open(&self.directory, &layers, true)?;
            // If this fails we go on writing the old layer, which is right whether or not an empty one lies on it.
            self.put_with_layer(volume.id(), Record { layers: layers.clone(), ..*record }, next_spec)?;
            *top = Top::new(next, below);
            Ok(layers)
        });
        frozen.inspect_err(|_| self.catalog.discard_if_unused(next_spec.id))
    }

    fn new_top(&self, below: &[LayerSpec], id: Uuid, size: u64) -> Result<Layer, Error> {
        if below.len() >= MAX_LAYERS {
            return Err(Error::TooDeep);
        }
        Ok(Layer::create(&self.directory, self.directory.stage()?, LayerSpec { id, size }, Role::Writable)?)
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
