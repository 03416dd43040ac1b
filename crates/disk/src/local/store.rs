use std::collections::HashMap;
use std::fs::{self, Permissions};
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::{Arc, Mutex, Weak};

use tempfile::TempPath;
use uuid::Uuid;

use super::catalog::{Catalog, Pin, Record};
use super::chain::Chain;
use super::changes;
use super::directory::{Directory, Shelf};
use super::handle::Handle;
use super::layer::{Layer, LayerSpec, Role};
use super::locks::{IdLocks, Unpoison};
use super::marks::Marks;
use super::tidy::Tidying;
use super::top::Top;
use super::view::Views;
use crate::{Disk, DiskInfo, DiskKind, Error, MAX_LAYERS, SECTOR_SIZE, Space, Store, checked_size};

/// A directory of images and volumes, for one process at a time.
pub struct LocalStore {
    pub(super) catalog: Arc<Catalog>,
    pub(super) locks: IdLocks,
    pub(super) views: Views,
    writers: Mutex<HashMap<Uuid, Weak<Handle>>>,
    marks: Mutex<HashMap<Uuid, Arc<Marks>>>,
    tidying: Mutex<Tidying>,
}

impl Store for LocalStore {
    fn id(&self) -> Uuid {
        self.directory().id
    }

    fn is_shared(&self) -> bool {
        false
    }

    fn info(&self, id: Uuid) -> Result<Option<DiskInfo>, Error> {
        Ok(self.catalog.index().records.get(&id).map(|record| record.info(id)))
    }

    fn list(&self) -> Result<Vec<DiskInfo>, Error> {
        Ok(self.catalog.index().records.iter().map(|(id, record)| record.info(*id)).collect())
    }

    fn add_image(&self, id: Uuid, raw: &Path) -> Result<DiskInfo, Error> {
        let mut consumed = TempPath::try_from_path(raw)?;
        let _guard = self.locks.lock(&[id]);
        if let Some(info) = self.already_made(id, DiskKind::Image, None)? {
            return Ok(info);
        }
        fs::set_permissions(raw, Permissions::from_mode(0o600))?;
        let base = LayerSpec { id: Uuid::new_v4(), size: checked_size(raw.metadata()?.len())? };
        let _pin = self.catalog.pin(&[base]);
        changes::rename(raw, &self.directory().path(Shelf::Layers, base.id))?;
        consumed.disable_cleanup(true);
        Layer::create(self.directory(), base, Role::Base)?;
        self.catalog.put(id, Record::new(DiskKind::Image, None, vec![base]))
    }

    fn blank_volume(&self, id: Uuid, size: u64) -> Result<DiskInfo, Error> {
        let size = checked_size(size)?;
        let _guard = self.locks.lock(&[id]);
        if let Some(info) = self.already_made(id, DiskKind::Volume, None)? {
            return if size <= info.size { Ok(info) } else { Err(Error::Conflict(id)) };
        }
        let (base, _pin) = self.make_layer(SECTOR_SIZE, Role::Base)?;
        self.put_with_top(id, Record::new(DiskKind::Volume, None, vec![base]), size)
    }

    fn clone_volume(&self, id: Uuid, image: Uuid, size: Option<u64>) -> Result<DiskInfo, Error> {
        let size = size.map(checked_size).transpose()?;
        // Not the image's lock, so that its clones are made side by side.
        let _guard = self.locks.lock(&[id]);
        if let Some(info) = self.already_made(id, DiskKind::Volume, Some(image))? {
            // It may have grown since.
            return if size.is_none_or(|size| size <= info.size) { Ok(info) } else { Err(Error::Conflict(id)) };
        }
        let (parent, _pin) = self.catalog.pin_image(image)?;
        let (image_size, size) = (parent.size(), size.unwrap_or(parent.size()));
        if size < image_size {
            return Err(Error::TooSmall { size, image_size });
        }
        self.put_with_top(id, Record::new(DiskKind::Volume, Some(image), parent.layers), size)
    }

    /// The image also has the unflushed writes that returned before this call, which waits until they are saved.
    fn snapshot_volume(&self, id: Uuid, volume: Uuid) -> Result<DiskInfo, Error> {
        let _guard = self.locks.lock(&[id, volume]);
        if let Some(info) = self.already_made(id, DiskKind::Image, Some(volume))? {
            return Ok(info);
        }
        let record = self.volume(volume)?;
        self.move_on(volume, &record, record.size())?;
        // The volume moved on first, so no image ever lists a layer that can still change.
        self.catalog.put(id, Record::new(DiskKind::Image, Some(volume), record.layers))
    }

    fn resize_volume(&self, id: Uuid, size: u64) -> Result<DiskInfo, Error> {
        let size = checked_size(size)?;
        let _guard = self.locks.lock(&[id]);
        let record = self.volume(id)?;
        match record.size() {
            image_size if size < image_size => return Err(Error::TooSmall { size, image_size }),
            same if size == same => self.directory().sync(Shelf::Disks)?,
            _ => self.move_on(id, &record, size)?,
        }
        Ok(DiskInfo { size, ..record.info(id) })
    }

    fn roll_back(&self, id: Uuid, image: Uuid, order: Uuid) -> Result<DiskInfo, Error> {
        let _guard = self.locks.lock(&[id]);
        let record = self.volume(id)?;
        if record.rollbacks.last().is_some_and(|last| order.as_u128() <= last.as_u128()) {
            self.directory().sync(Shelf::Disks)?;
            return Ok(record.info(id));
        }
        if self.writer(id).is_some() {
            return Err(Error::InUse(id));
        }
        let (parent, _pin) = self.catalog.pin_image(image)?;
        let size = record.size().max(parent.size());
        self.put_with_top(id, Record { layers: parent.layers, rollbacks: vec![order], ..record }, size)
    }

    fn delete(&self, id: Uuid) -> Result<(), Error> {
        let _guard = self.locks.lock(&[id]);
        self.writer(id).inspect(|writer| writer.abandon());
        self.writers.lock().unpoison().remove(&id);
        self.catalog.remove(id)?;
        let marks = self.marks.lock().unpoison().remove(&id);
        Ok(marks.map_or(Ok(()), |marks| marks.discard())?)
    }

    /// The reader goes on working if its disk is deleted.
    fn open_reader(&self, id: Uuid) -> Result<Arc<dyn Disk>, Error> {
        let _guard = self.locks.lock(&[id]);
        let record = self.catalog.get(id).ok_or(Error::NoSuchImage(id))?;
        let view = match record.kind {
            DiskKind::Image => self.views.open(self.directory(), &record.layers)?,
            DiskKind::Volume => {
                match self.writer(id).map(|writer| writer.flush()) {
                    None | Some(Err(Error::Closed)) => self.recover(id, &record.layers)?,
                    Some(flushed) => flushed?,
                }
                Arc::new(self.views.open_unshared(self.directory(), &record.layers)?)
            }
        };
        Ok(Arc::new(Handle::new(Chain { view, tops: Vec::new() }, record.size(), self.catalog.pin(&record.layers))))
    }

    fn open_writer(&self, id: Uuid, epoch: u64) -> Result<Arc<dyn Disk>, Error> {
        let _guard = self.locks.lock(&[id]);
        if self.writer(id).is_some() {
            return Err(Error::InUse(id));
        }
        let record = self.volume(id)?;
        self.recover(id, record.frozen())?;
        let view = self.views.open(self.directory(), record.frozen())?;
        let top = Top::open(self.directory(), record.layers[record.frozen().len()], &self.marks(id))?;
        // This also makes the record durable, without which a flush is worth nothing.
        top.marks.admit(epoch)?;
        let writer = Handle::new(Chain { view, tops: vec![Arc::new(top)] }, record.size(), self.catalog.pin(&[]));
        let writer = Arc::new(writer);
        self.writers.lock().unpoison().insert(id, Arc::downgrade(&writer));
        Ok(writer)
    }

    fn differences(&self, image: Uuid, disk: Uuid) -> Result<Vec<Range<u64>>, Error> {
        super::compare::differences(&self.catalog, image, disk)
    }

    fn space(&self) -> Result<Space, Error> {
        Ok(self.directory().space()?)
    }

    fn tidy(&self) -> Result<bool, Error> {
        self.tidying.lock().unpoison().step(self)
    }
}

impl LocalStore {
    /// Opens or creates a store, and removes what a crash left unfinished. The directory stays locked until the store
    /// is dropped and its disks are closed.
    pub fn open(directory: impl AsRef<Path>) -> Result<Self, Error> {
        let catalog = Arc::new(Catalog::load(Directory::open(directory.as_ref())?)?);
        let (locks, views, writers, tidying) = Default::default();
        let marks = Mutex::new(Marks::load(&catalog)?);
        Ok(Self { catalog, locks, views, writers, marks, tidying })
    }

    pub(super) fn directory(&self) -> &Directory {
        &self.catalog.directory
    }

    pub(super) fn volume(&self, id: Uuid) -> Result<Record, Error> {
        self.catalog.get(id).filter(|record| record.kind == DiskKind::Volume).ok_or(Error::NoSuchVolume(id))
    }

    pub(super) fn writer(&self, id: Uuid) -> Option<Arc<Handle>> {
        let writer = self.writers.lock().unpoison().get(&id).and_then(Weak::upgrade);
        writer.filter(|writer| writer.is_open())
    }

    fn marks(&self, volume: Uuid) -> Arc<Marks> {
        self.marks.lock().unpoison().entry(volume).or_insert_with(|| Marks::new(&self.catalog, volume)).clone()
    }

    /// Saves what an earlier writer left in these layers. The volume has no open writer.
    fn recover(&self, volume: Uuid, layers: &[LayerSpec]) -> Result<(), Error> {
        // Asking waits for one that is closing.
        self.writer(volume);
        let marks = self.marks(volume);
        layers.iter().skip(1).try_for_each(|layer| Top::recover(self.directory(), *layer, &marks))
    }

    /// Gives a volume a new last layer, and saves those below. The caller holds its lock.
    pub(super) fn move_on(&self, id: Uuid, record: &Record, size: u64) -> Result<(), Error> {
        let (next, _pin) = self.new_top(record, size)?;
        let writer = self.writer(id);
        let top = writer.as_ref().map(|_| Top::open(self.directory(), next, &self.marks(id))).transpose()?;
        // The writer goes on in the old layer meanwhile, which is right whether or not an empty one lies on it.
        let layers = [&record.layers[..], &[next]].concat();
        if let Err(error) = self.catalog.put(id, Record { layers, ..record.clone() }) {
            if self.volume(id)?.layers.contains(&next) {
                // A power cut could leave either record, so there is no layer that is safe to write.
                writer.inspect(|writer| _ = writer.close());
            }
            return Err(error);
        }
        match writer.as_ref().zip(top).map(|(writer, top)| (writer, writer.move_on(top))) {
            None | Some((_, Err(Error::Closed))) => self.recover(id, &record.layers),
            Some((writer, moved)) => {
                moved?;
                writer.rebase(self.views.open(self.directory(), &record.layers)?);
                Ok(())
            }
        }
    }

    fn put_with_top(&self, id: Uuid, mut record: Record, size: u64) -> Result<DiskInfo, Error> {
        let (top, _pin) = self.new_top(&record, size)?;
        record.layers.push(top);
        self.catalog.put(id, record)
    }

    fn new_top(&self, below: &Record, size: u64) -> Result<(LayerSpec, Pin), Error> {
        if below.layers.len() >= MAX_LAYERS {
            return Err(Error::TooDeep);
        }
        self.make_layer(size, Role::Writable)
    }

    /// The layer goes with its pin, unless a record lists it by then.
    pub(super) fn make_layer(&self, size: u64, role: Role) -> Result<(LayerSpec, Pin), Error> {
        let spec = LayerSpec { id: Uuid::new_v4(), size };
        let pin = self.catalog.pin(&[spec]);
        Layer::create(self.directory(), spec, role)?;
        Ok((spec, pin))
    }

    fn already_made(&self, id: Uuid, kind: DiskKind, source: Option<Uuid>) -> Result<Option<DiskInfo>, Error> {
        let Some(record) = self.catalog.get(id) else { return Ok(None) };
        if (record.kind, record.source) != (kind, source) {
            return Err(Error::Conflict(id));
        }
        // The first attempt may have failed at its last step.
        self.directory().sync(Shelf::Disks)?;
        Ok(Some(record.info(id)))
    }
}
