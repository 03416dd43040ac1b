//! Remembering that a writer's acknowledged writes may be gone, so that its guest cannot carry on without them.
//!
//! A writer has a mark, `disks/VOLUME.EPOCH.BOOT`, from before its first write until it has closed cleanly. Writes may
//! be gone if the mark is from another boot, or is not empty: a failed sync makes it a hole of one byte. So a mark
//! never takes a block. That byte need not be durable, since the boot id changes whenever the page cache is lost.

use std::collections::HashMap;
use std::fs;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use uuid::Uuid;

use super::catalog::Catalog;
use super::changes;
use super::directory::Shelf;
use super::locks::Unpoison;
use crate::Error;

struct Mark {
    path: PathBuf,
    epoch: u64,
    has_lost_writes: bool,
}

/// One volume's marks. There are several only if opening a writer was cut short.
pub(super) struct Marks {
    catalog: Arc<Catalog>,
    volume: Uuid,
    list: Mutex<Vec<Mark>>,
}

impl Marks {
    pub(super) fn new(catalog: &Arc<Catalog>, volume: Uuid) -> Arc<Self> {
        Arc::new(Self { catalog: catalog.clone(), volume, list: Mutex::default() })
    }

    /// Finds the marks of all volumes, and removes those of deleted ones.
    pub(super) fn load(catalog: &Arc<Catalog>) -> io::Result<HashMap<Uuid, Arc<Self>>> {
        let mut all = HashMap::new();
        for entry in fs::read_dir(catalog.directory.shelf(Shelf::Disks))? {
            let entry = entry?;
            let Some((volume, epoch)) = entry.file_name().to_str().and_then(parse) else { continue };
            let path = entry.path();
            if catalog.get(volume).is_none() {
                changes::remove(&path)?;
                continue;
            }
            let has_lost_writes = path != catalog.directory.mark_path(volume, epoch) || entry.metadata()?.len() > 0;
            let marks = all.entry(volume).or_insert_with(|| Self::new(catalog, volume));
            marks.list.lock().unpoison().push(Mark { path, epoch, has_lost_writes });
        }
        Ok(all)
    }

    /// Marks a new writer, durably, unless it must be refused.
    pub(super) fn admit(&self, epoch: u64) -> Result<(), Error> {
        let mut list = self.list.lock().unpoison();
        // A lower epoch is refused too, or it would take the mark away.
        if list.iter().any(|mark| mark.has_lost_writes && epoch <= mark.epoch) {
            return Err(Error::WritesLost);
        }
        let path = self.catalog.directory.mark_path(self.volume, epoch);
        let file = self.catalog.directory.reserve.create(&path)?;
        list.retain(|mark| mark.path != path);
        list.push(Mark { path, epoch, has_lost_writes: false });
        changes::sync(&file)?;
        self.catalog.directory.sync(Shelf::Disks)?;
        Ok(remove(&mut list, |mark| mark.epoch != epoch)?)
    }

    /// A sync of one of the volume's layers has failed.
    pub(super) fn note_loss(&self) {
        for mark in self.list.lock().unpoison().iter_mut() {
            mark.has_lost_writes = true;
            // The caller is reporting a failure already.
            _ = changes::create(&mark.path).and_then(|file| changes::set_length(&file, 1));
        }
    }

    /// The writer has closed, and saved everything.
    pub(super) fn release(&self) -> io::Result<()> {
        remove(&mut self.list.lock().unpoison(), |mark| !mark.has_lost_writes)?;
        self.catalog.directory.sync(Shelf::Disks)
    }

    /// The volume has been deleted.
    pub(super) fn discard(&self) -> io::Result<()> {
        remove(&mut self.list.lock().unpoison(), |_| true)
    }
}

fn remove(list: &mut Vec<Mark>, is_over: impl Fn(&Mark) -> bool) -> io::Result<()> {
    while let Some(index) = list.iter().position(&is_over) {
        changes::remove(&list[index].path)?;
        list.remove(index);
    }
    Ok(())
}

fn parse(name: &str) -> Option<(Uuid, u64)> {
    let (volume, rest) = name.split_once('.')?;
    let (epoch, boot) = rest.split_once('.')?;
    Uuid::try_parse(boot).ok()?;
    Some((Uuid::try_parse(volume).ok()?, epoch.parse().ok()?))
}
