//! The store's operations.

use crate::base::Bases;
use crate::cache::Cache;
use crate::catalog::{self, Change};
use crate::cluster::{self, Cluster};
use crate::create::{self, Draft};
use crate::disk::{self, OpenDisk};
use crate::fence::{self, Claim};
use crate::ffi::{Client, Image};
use crate::handles::Handles;
use crate::record::Record;
use crate::tidy::Tidier;
use crate::{CephConfig, Fault, OpenError};
use parking_lot::Mutex;
use rackshare_disk::{Disk, DiskInfo, DiskKind, Error, Shared, Space, Store, checked_size};
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Duration;
use uuid::Uuid;

const START_PATIENCE: Duration = Duration::from_secs(20);

/// A pool, or a namespace in one. It can be open in any number of processes.
pub struct CephStore {
    id: Uuid,
    cluster: Arc<Cluster>,
    bases: Bases,
    handles: Arc<Handles>,
    /// One for each volume that a thread is opening, resizing, rolling back or deleting.
    turns: Shared<Uuid, Mutex<()>>,
    tidier: Mutex<Tidier>,
}

impl CephStore {
    /// Opens the store in the pool, or starts one. It gives up on a silent cluster after 20 s; later calls wait for ever.
    pub fn open(config: &CephConfig, cache_dir: &Path) -> Result<Self, OpenError> {
        let cache = Cache::new(cache_dir, u64::from(config.cache_mib) << 20)
            .map_err(|cause| OpenError::Cache { directory: cache_dir.into(), cause })?;
        let ((sender, opened), config) = (mpsc::channel(), config.clone());
        std::thread::spawn(move || {
            sender.send(Cluster::connect(config.clone()).and_then(|cluster| {
                let id = catalog::open(&cluster.client()).map_err(|fault| cluster::explain(&config, fault))?;
                Ok((id, Arc::new(cluster)))
            }))
        });
        let (id, cluster) = opened.recv_timeout(START_PATIENCE).map_err(|_| OpenError::Unreachable)??;
        let (bases, handles) = (Bases::new(cache), Handles::watched(&cluster));
        Ok(Self { id, cluster, bases, handles, turns: Shared::default(), tidier: Mutex::default() })
    }

    fn in_turn<T>(&self, volume: Uuid, work: impl FnOnce() -> T) -> T {
        let turn = self.turns.of(volume);
        let _turn = turn.lock();
        work()
    }

    /// Whether a volume has no writer anywhere. If it had one, that is fenced, and the record must be read again.
    fn is_vacant(&self, client: &Client, id: Uuid, record: &Record) -> Result<bool, Fault> {
        if record.holder.is_none() && record.evicted.is_empty() {
            return Ok(true);
        }
        match fence::evict(&self.cluster, client, id) {
            Ok(()) | Err(Fault::Disk(Error::NoSuchVolume(_))) => Ok(false),
            Err(fault) => Err(fault),
        }
    }
}

impl Drop for CephStore {
    fn drop(&mut self) {
        self.handles.leave();
    }
}

impl Store for CephStore {
    fn id(&self) -> Uuid {
        self.id
    }

    fn is_shared(&self) -> bool {
        true
    }

    fn info(&self, id: Uuid) -> Result<Option<DiskInfo>, Error> {
        self.cluster.run(|client| Ok(catalog::get::<Record>(client, id)?.map(|seen| seen.value.info(id))))
    }

    fn list(&self) -> Result<Vec<DiskInfo>, Error> {
        self.cluster.run(|client| Ok(catalog::all::<Record>(client)?.iter().map(|it| it.value.info(it.id)).collect()))
    }

    fn add_image(&self, id: Uuid, raw: &Path) -> Result<DiskInfo, Error> {
        let info = self.cluster.run(|client| {
            create::once(client, id, (DiskKind::Image, None), || {
                let file = File::open(raw).map_err(Error::from)?;
                Draft::import(client, &file, checked_size(file.metadata().map_err(Error::from)?.len())?)
            })
        })?;
        match fs::remove_file(raw) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
            _ => Ok(info),
        }
    }

    fn blank_volume(&self, id: Uuid, size: u64) -> Result<DiskInfo, Error> {
        let size = checked_size(size)?;
        let make = |client: &Arc<_>| create::once(client, id, (DiskKind::Volume, None), || Draft::blank(client, size));
        at_least(self.cluster.run(make)?, Some(size))
    }

    fn clone_volume(&self, id: Uuid, image: Uuid, size: Option<u64>) -> Result<DiskInfo, Error> {
        let size = size.map(checked_size).transpose()?;
        let info = self.cluster.run(|client| {
            create::once(client, id, (DiskKind::Volume, Some(image)), || {
                let image = catalog::disk(client, image, DiskKind::Image)?;
                let image_size = image.value.size;
                match size.unwrap_or(image_size) {
                    size if size < image_size => Err(Error::TooSmall { size, image_size }.into()),
                    size => Draft::clone(client, &image, size),
                }
            })
        })?;
        at_least(info, size)
    }

    fn snapshot_volume(&self, id: Uuid, volume: Uuid) -> Result<DiskInfo, Error> {
        self.cluster.run(|client| {
            create::once(client, id, (DiskKind::Image, Some(volume)), || {
                Draft::snapshot(&self.cluster, client, &catalog::disk(client, volume, DiskKind::Volume)?)
            })
        })
    }

    fn resize_volume(&self, id: Uuid, size: u64) -> Result<DiskInfo, Error> {
        let size = checked_size(size)?;
        self.in_turn(id, || {
            let record = self.cluster.run(|client| {
                loop {
                    let seen = catalog::disk(client, id, DiskKind::Volume)?;
                    if size < seen.value.size {
                        return Err(Error::TooSmall { size, image_size: seen.value.size }.into());
                    }
                    Image::open(client, &seen.value.place.image_name(), None)?.grow(size)?;
                    let record = Record { size, ..seen.value.clone() };
                    if Change::default().replace(&seen, &record).commit(client)? {
                        return Ok(record);
                    }
                }
            })?;
            for disk in self.handles.of(id).iter().filter(|disk| disk.place == record.place) {
                disk.grown(size).or_else(|error| if disk.check_open().is_ok() { Err(error) } else { Ok(()) })?;
            }
            Ok(record.info(id))
        })
    }

    fn roll_back(&self, id: Uuid, image: Uuid, order: Uuid) -> Result<DiskInfo, Error> {
        let roll_back = |client: &Arc<Client>| loop {
            let seen = catalog::disk(client, id, DiskKind::Volume)?;
            let old = &seen.value;
            if old.orders.last().is_some_and(|last| order.as_u128() <= last.as_u128()) {
                return Ok(old.info(id));
            }
            if self.handles.writer(id).is_some() {
                return Err(Error::InUse(id).into());
            }
            let image = catalog::disk(client, image, DiskKind::Image)?;
            if self.is_vacant(client, id, old)? {
                let draft = Draft::clone(client, &image, old.size.max(image.value.size))?;
                let new =
                    Record { source: old.source, epoch: old.epoch, orders: vec![order], ..draft.record().clone() };
                if draft.publish(Change::default().replace(&seen, &new).discard(old))? {
                    return Ok(new.info(id));
                }
            }
        };
        self.in_turn(id, || self.cluster.run(roll_back))
    }

    fn delete(&self, id: Uuid) -> Result<(), Error> {
        self.in_turn(id, || {
            self.handles.writer(id).map_or(Ok(()), |writer| writer.close())?;
            self.cluster.run(|client| {
                while let Some(seen) = catalog::get::<Record>(client, id)? {
                    if self.is_vacant(client, id, &seen.value)? {
                        Change::default().remove(&seen).discard(&seen.value).commit(client)?;
                    }
                }
                Ok(())
            })
        })
    }

    fn open_reader(&self, id: Uuid) -> Result<Arc<dyn Disk>, Error> {
        Ok(self.cluster.run(|client| {
            let record = catalog::get::<Record>(client, id)?.ok_or(Error::NoSuchImage(id))?.value;
            let image = disk::watch(client, id, record.place)?;
            Ok(self.handles.add(client, OpenDisk::new(&self.cluster, &self.bases, id, None, (record, image))?))
        })?)
    }

    fn open_writer(&self, id: Uuid, epoch: u64) -> Result<Arc<dyn Disk>, Error> {
        let claim = Claim { volume: id, token: Uuid::new_v4() };
        let open = |client: &Arc<Client>| {
            let taken = claim.take(&self.cluster, client, epoch)?;
            Ok(self.handles.add(client, OpenDisk::new(&self.cluster, &self.bases, id, Some(claim), taken)?))
        };
        Ok(self.in_turn(id, || {
            if self.handles.writer(id).is_some() {
                return Err(Error::InUse(id));
            }
            // If releasing fails too, the next writer fences this process, which is safe.
            self.cluster.run(open).inspect_err(|_| drop(self.cluster.run(|client| claim.release(client))))
        })?)
    }

    fn differences(&self, image: Uuid, disk: Uuid) -> Result<Vec<Range<u64>>, Error> {
        self.cluster.run(|client| {
            let image = catalog::disk(client, image, DiskKind::Image)?;
            let disk = catalog::get::<Record>(client, disk)?.ok_or(Error::NoSuchImage(disk))?;
            Ok(crate::compare::differences(client, &image.value, &disk.value)?)
        })
    }

    fn space(&self) -> Result<Space, Error> {
        self.cluster.run(|client| self.cluster.space(client))
    }

    fn tidy(&self) -> Result<bool, Error> {
        let mut tidier = self.tidier.lock();
        self.cluster.run(|client| tidier.step(client, &self.bases.cache))
    }
}

/// A repeated order may find its volume grown, but never smaller.
fn at_least(info: DiskInfo, size: Option<u64>) -> Result<DiskInfo, Error> {
    if size.is_none_or(|size| size <= info.size) { Ok(info) } else { Err(Error::Conflict(info.id)) }
}
