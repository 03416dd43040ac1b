//! Which disks exist, and which layers they use.

use std::collections::HashMap;
use std::fs;
use std::sync::{Arc, Mutex, MutexGuard};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::directory::{Directory, Shelf};
use super::layer::LayerSpec;
use super::locks::Unpoison;
use crate::{DiskInfo, DiskKind, Error, MAX_DISK_SIZE, MAX_LAYERS};

/// The content of `disks/UUID`. It lists the whole chain, so that no disk depends on another's record.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Record {
    pub(crate) kind: DiskKind,
    /// The disk that this one was cloned or snapshotted from, which tells a repeated order from a conflicting one.
    pub(crate) source: Option<Uuid>,
    /// Oldest first. The last gives the disk its size.
    pub(crate) layers: Vec<LayerSpec>,
}

impl Record {
    pub(crate) fn info(&self, id: Uuid) -> DiskInfo {
        DiskInfo { id, kind: self.kind, size: self.layers.last().map_or(0, |layer| layer.size) }
    }

    fn is_sound(&self) -> bool {
        let fewest = if self.kind == DiskKind::Volume { 2 } else { 1 };
        (fewest..=MAX_LAYERS).contains(&self.layers.len()) && self.layers.iter().all(|it| it.size <= MAX_DISK_SIZE)
    }
}

/// Callers hold a disk's id lock while they change its record, so files are written outside the catalog's own lock.
pub(crate) struct Catalog {
    directory: Arc<Directory>,
    index: Mutex<Index>,
}

#[derive(Default)]
struct Index {
    records: HashMap<Uuid, Record>,
    /// How many records list each layer.
    users: HashMap<Uuid, usize>,
}

impl Index {
    /// Returns the record that this one replaces, whose layers are still counted.
    fn insert(&mut self, id: Uuid, record: Record) -> Option<Record> {
        for layer in &record.layers {
            *self.users.entry(layer.id).or_default() += 1;
        }
        self.records.insert(id, record)
    }

    /// Returns the layers that lost their last user.
    fn release(&mut self, record: Record) -> Vec<Uuid> {
        let mut unused = Vec::new();
        for layer in record.layers {
            match self.users.get_mut(&layer.id) {
                Some(users) if *users > 1 => *users -= 1,
                _ => unused.extend(self.users.remove(&layer.id).map(|_| layer.id)),
            }
        }
        unused
    }
}

impl Catalog {
    pub(crate) fn load(directory: Arc<Directory>) -> Result<Self, Error> {
        let mut index = Index::default();
        for id in directory.list(Shelf::Disks)? {
            // Skipping a bad record would make its layers look unused, and lose them.
            let record = serde_json::from_slice(&fs::read(directory.path(Shelf::Disks, id))?).ok();
            let record =
                record.filter(Record::is_sound).ok_or_else(|| Error::Damaged(format!("the record of {id}")))?;
            index.insert(id, record);
        }
        for id in directory.list(Shelf::Layers)? {
            if !index.users.contains_key(&id) {
                fs::remove_file(directory.path(Shelf::Layers, id))?;
            }
        }
        Ok(Self { directory, index: Mutex::new(index) })
    }

    fn index(&self) -> MutexGuard<'_, Index> {
        self.index.lock().unpoison()
    }

    pub(crate) fn get(&self, id: Uuid) -> Option<Record> {
        self.index().records.get(&id).cloned()
    }

    pub(crate) fn list(&self) -> Vec<DiskInfo> {
        self.index().records.iter().map(|(id, record)| record.info(*id)).collect()
    }

    /// Adds or replaces a record, durably.
    pub(crate) fn put(&self, id: Uuid, record: Record) -> Result<DiskInfo, Error> {
        let info = record.info(id);
        self.directory.stage_json(&record)?.place(&self.directory.path(Shelf::Disks, id))?;
        // The index follows what can be seen, even if the sync then fails.
        let replaced = self.index().insert(id, record);
        self.sync_and_release(replaced)?;
        Ok(info)
    }

    pub(crate) fn remove(&self, id: Uuid) -> Result<(), Error> {
        if self.get(id).is_some() {
            fs::remove_file(self.directory.path(Shelf::Disks, id))?;
        }
        let removed = self.index().records.remove(&id);
        self.sync_and_release(removed)
    }

    /// Removes a new layer whose record could not be written.
    pub(crate) fn discard_if_unused(&self, layer: Uuid) {
        if !self.index().users.contains_key(&layer) {
            // The caller has a better error to report, and the next opening tries again.
            let _ = fs::remove_file(self.directory.path(Shelf::Layers, layer));
        }
    }

    fn sync_and_release(&self, old: Option<Record>) -> Result<(), Error> {
        self.directory.sync(Shelf::Disks)?;
        let unused = old.map(|record| self.index().release(record)).unwrap_or_default();
        for layer in unused {
            match fs::remove_file(self.directory.path(Shelf::Layers, layer)) {
                Err(error) if error.kind() != std::io::ErrorKind::NotFound => return Err(error.into()),
                _ => {}
            }
        }
        Ok(())
    }
}
