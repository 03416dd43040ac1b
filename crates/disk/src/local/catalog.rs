//! Which disks exist, and which layers they use.

use std::collections::HashMap;
use std::fs;
use std::sync::{Arc, Mutex, MutexGuard};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::changes;
use super::directory::{Directory, Shelf};
use super::layer::LayerSpec;
use super::locks::Unpoison;
use crate::{DiskInfo, DiskKind, Error, MAX_DISK_SIZE, MAX_LAYERS};

/// The content of `disks/UUID`. It lists the whole chain, so that no disk depends on another's record.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Record {
    pub(super) kind: DiskKind,
    /// The disk that this one was cloned or snapshotted from, which tells a repeated order from a conflicting one.
    pub(super) source: Option<Uuid>,
    /// Oldest first. The last gives the disk its size.
    pub(super) layers: Vec<LayerSpec>,
    /// Orders to roll back that were carried out. Only the last counts, and only it is written.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) rollbacks: Vec<Uuid>,
}

impl Record {
    pub(super) fn new(kind: DiskKind, source: Option<Uuid>, layers: Vec<LayerSpec>) -> Self {
        Self { kind, source, layers, rollbacks: Vec::new() }
    }

    pub(super) fn size(&self) -> u64 {
        self.layers.last().map_or(0, |layer| layer.size)
    }

    pub(super) fn info(&self, id: Uuid) -> DiskInfo {
        DiskInfo { id, kind: self.kind, size: self.size() }
    }

    /// The layers that nobody will write.
    pub(super) fn frozen(&self) -> &[LayerSpec] {
        &self.layers[..self.layers.len() - usize::from(self.kind == DiskKind::Volume)]
    }

    fn is_sound(&self) -> bool {
        let fewest = if self.kind == DiskKind::Volume { 2 } else { 1 };
        (fewest..=MAX_LAYERS).contains(&self.layers.len())
            && self.layers.iter().all(|layer| (1..=MAX_DISK_SIZE).contains(&layer.size))
            && self.layers.is_sorted_by_key(|layer| layer.size)
    }
}

/// Callers hold a disk's id lock while they change its record, so files are written outside the catalog's own lock.
pub(super) struct Catalog {
    pub(super) directory: Directory,
    index: Mutex<Index>,
}

#[derive(Default)]
pub(super) struct Index {
    pub(super) records: HashMap<Uuid, Record>,
    /// For each layer, how many list it: records, pins, and old records that a power cut could still bring back.
    pub(super) users: HashMap<Uuid, usize>,
}

impl Index {
    fn count(&mut self, layers: &[LayerSpec]) {
        layers.iter().for_each(|layer| *self.users.entry(layer.id).or_default() += 1);
    }

    /// Returns the record that this one replaces, whose layers are still counted.
    fn insert(&mut self, id: Uuid, record: Record) -> Option<Record> {
        self.count(&record.layers);
        self.records.insert(id, record)
    }

    /// Returns the layers that lost their last user.
    fn release(&mut self, layers: &[LayerSpec]) -> Vec<Uuid> {
        let mut unused = Vec::new();
        for layer in layers {
            match self.users.get_mut(&layer.id) {
                Some(users) if *users > 1 => *users -= 1,
                _ => unused.extend(self.users.remove(&layer.id).map(|_| layer.id)),
            }
        }
        unused
    }
}

/// Keeps layers from being removed or merged into, and the store locked. Dropping it removes those that nothing else
/// uses, which also clears up after a change that failed.
pub(super) struct Pin {
    catalog: Arc<Catalog>,
    layers: Vec<LayerSpec>,
}

impl Drop for Pin {
    fn drop(&mut self) {
        // The next opening tries again.
        _ = self.catalog.release(&self.layers);
    }
}

impl Catalog {
    pub(super) fn load(directory: Directory) -> Result<Self, Error> {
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
                directory.remove_layer(id)?;
            }
        }
        Ok(Self { directory, index: Mutex::new(index) })
    }

    pub(super) fn index(&self) -> MutexGuard<'_, Index> {
        self.index.lock().unpoison()
    }

    pub(super) fn get(&self, id: Uuid) -> Option<Record> {
        self.index().records.get(&id).cloned()
    }

    pub(super) fn pin(self: &Arc<Self>, layers: &[LayerSpec]) -> Pin {
        self.index().count(layers);
        Pin { catalog: self.clone(), layers: layers.to_vec() }
    }

    /// Nothing if one of the layers has gone.
    pub(super) fn pin_listed(self: &Arc<Self>, layers: &[LayerSpec]) -> Option<Pin> {
        let mut index = self.index();
        layers.iter().all(|layer| index.users.contains_key(&layer.id)).then(|| {
            index.count(layers);
            Pin { catalog: self.clone(), layers: layers.to_vec() }
        })
    }

    /// A disk's record, whose frozen layers stay as they are even if it is deleted or merged now.
    pub(super) fn pin_disk(self: &Arc<Self>, id: Uuid) -> Option<(Record, Pin)> {
        let mut index = self.index();
        let record = index.records.get(&id).cloned()?;
        index.count(&record.layers);
        let pin = Pin { catalog: self.clone(), layers: record.layers.clone() };
        Some((record, pin))
    }

    pub(super) fn pin_image(self: &Arc<Self>, id: Uuid) -> Result<(Record, Pin), Error> {
        self.pin_disk(id).filter(|(record, _)| record.kind == DiskKind::Image).ok_or(Error::NoSuchImage(id))
    }

    /// Adds or replaces a record, durably.
    pub(super) fn put(&self, id: Uuid, record: Record) -> Result<DiskInfo, Error> {
        let info = record.info(id);
        self.directory.upgrade()?;
        self.directory.stage_json(&record)?.place(&self.directory.path(Shelf::Disks, id))?;
        // The index follows what can be seen, even if the sync then fails.
        let replaced = self.index().insert(id, record);
        self.sync_and_release(replaced)?;
        Ok(info)
    }

    /// Needs no free space.
    pub(super) fn remove(&self, id: Uuid) -> Result<(), Error> {
        changes::remove(&self.directory.path(Shelf::Disks, id))?;
        let removed = self.index().records.remove(&id);
        self.sync_and_release(removed)
    }

    fn sync_and_release(&self, old: Option<Record>) -> Result<(), Error> {
        self.directory.sync(Shelf::Disks)?;
        old.map_or(Ok(()), |record| self.release(&record.layers))
    }

    fn release(&self, layers: &[LayerSpec]) -> Result<(), Error> {
        let unused = self.index().release(layers);
        Ok(unused.into_iter().try_for_each(|layer| self.directory.remove_layer(layer))?)
    }
}
