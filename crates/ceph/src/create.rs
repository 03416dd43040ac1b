//! Making disks. Each is announced in the catalog, built under a new name, and only then given a record, so a crash
//! leaves nothing that `tidy` does not know of, and of two attempts at once only one counts.

use crate::catalog::{self, Change, Seen};
use crate::cluster::Cluster;
use crate::fence;
use crate::ffi::{Client, Image};
use crate::record::{Loose, Place, Record};
use crate::{Fault, OBJECT_SIZE, index};
use rackshare_disk::{DiskInfo, DiskKind, Error, MAX_LAYERS};
use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};
use uuid::Uuid;

/// A draft that is not renewed for this long is taken for a crash's. If that is wrong, its maker starts again.
const DRAFT_SECONDS: u64 = 3600;
const UPLOADERS: u64 = 8;
/// The draft is renewed after each batch.
const UPLOAD_BATCH: u64 = 1024 * OBJECT_SIZE;

pub(crate) fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs())
}

pub(crate) struct Draft<'a> {
    client: &'a Arc<Client>,
    id: Uuid,
    record: Record,
    is_published: bool,
}

impl<'a> Draft<'a> {
    fn announce(client: &'a Arc<Client>, record: Record) -> Result<Self, Fault> {
        let draft = Self { client, id: Uuid::new_v4(), record, is_published: false };
        Change::default().add(draft.id, &draft.entry(now() + DRAFT_SECONDS)).commit(client)?;
        Ok(draft)
    }

    fn entry(&self, until: u64) -> Loose {
        Loose { record: self.record.clone(), until, emptied: 0 }
    }

    /// None if `tidy` has given it up.
    fn current(&self) -> Result<Option<Seen<Loose>>, Fault> {
        Ok(catalog::get::<Loose>(self.client, self.id)?.filter(|seen| seen.value.until != 0))
    }

    pub(crate) fn record(&self) -> &Record {
        &self.record
    }

    pub(crate) fn blank(client: &'a Arc<Client>, size: u64) -> Result<Self, Fault> {
        let draft = Self::announce(client, Record::new(Place::new_head(), size, None, Vec::new()))?;
        draft.create()?;
        Ok(draft)
    }

    pub(crate) fn import(client: &'a Arc<Client>, raw: &File, size: u64) -> Result<Self, Fault> {
        let place = Place::new_head().new_snapshot();
        let draft = Self::announce(client, Record::new(place, size, None, Vec::new()))?;
        let image = draft.create()?;
        for start in (0..size).step_by(index(UPLOAD_BATCH)) {
            let (image, end) = (&image, size.min(start + UPLOAD_BATCH));
            std::thread::scope(|scope| {
                let lane = |lane| (start + lane * OBJECT_SIZE..end).step_by(index(UPLOADERS * OBJECT_SIZE));
                let lanes: Vec<_> = (0..UPLOADERS).map(lane).map(|at| scope.spawn(|| upload(raw, image, at))).collect();
                lanes.into_iter().try_for_each(|lane| lane.join().expect("uploading does not panic"))
            })?;
            if let Some(seen) = draft.current()?.filter(|seen| seen.value.until < now() + DRAFT_SECONDS / 2) {
                Change::default().replace(&seen, &draft.entry(now() + DRAFT_SECONDS)).commit(client)?;
            }
        }
        image.create_snapshot(&place.snapshot_name().unwrap_or_default())?;
        Ok(draft)
    }

    pub(crate) fn clone(client: &'a Arc<Client>, image: &Seen<Record>, size: u64) -> Result<Self, Fault> {
        let (parent, place) = (image.value.place, Place::new_head());
        let ancestors = [image.value.lineage(), vec![parent]].concat();
        if ancestors.len() >= MAX_LAYERS {
            return Err(Error::TooDeep.into());
        }
        let draft = Self::announce(client, Record::new(place, size, Some(image.id), ancestors))?;
        client.clone_image(&place.image_name(), &parent.image_name(), &parent.snapshot_name().unwrap_or_default())?;
        if size > image.value.size {
            Image::open(client, &place.image_name(), None)?.grow(size)?;
        }
        Ok(draft)
    }

    /// librbd asks the volume's writer, wherever it is, to take the snapshot between two writes.
    pub(crate) fn snapshot(cluster: &Cluster, client: &'a Arc<Client>, volume: &Seen<Record>) -> Result<Self, Fault> {
        let place = volume.value.place.new_snapshot();
        let draft =
            Self::announce(client, Record::new(place, volume.value.size, Some(volume.id), volume.value.lineage()))?;
        let image = Image::open(client, &place.image_name(), None)?;
        image.create_snapshot(&place.snapshot_name().unwrap_or_default())?;
        fence::stop_silent_writers(cluster, &image, volume.id)?;
        Ok(draft)
    }

    fn create(&self) -> Result<Image, Fault> {
        let name = self.record.place.image_name();
        self.client.create_image(&name, self.record.size)?;
        let image = Image::open(self.client, &name, None)?;
        // The pool's settings override the client's, and the image's, which clones inherit, override both.
        image.set_metadata(c"conf_rbd_cache", c"false")?;
        image.set_metadata(c"conf_rbd_persistent_cache_mode", c"disabled")?;
        Ok(image)
    }

    /// Makes the change that lists the new places. False if anything that it rests on has changed.
    pub(crate) fn publish(mut self, change: Change) -> Result<bool, Fault> {
        let Some(entry) = self.current()? else { return Ok(false) };
        let mut change = change.remove(&entry);
        if let Some(source) = self.record.source {
            // The source's record is what has kept the ancestors until now.
            let origins = [Some(self.record.place.head()), self.record.ancestors.last().copied()];
            let is_same = |seen: &Seen<Record>| origins.contains(&Some(seen.value.place));
            let Some(source) = catalog::get(self.client, source)?.filter(is_same) else { return Ok(false) };
            change = change.expect(&source);
        }
        self.is_published = change.commit(self.client)?;
        Ok(self.is_published)
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        if !self.is_published {
            // If this fails, the draft expires.
            let _ = self.current().and_then(|entry| {
                let change = Change::default().discard(&self.record);
                entry.iter().fold(change, Change::remove).commit(self.client)
            });
        }
    }
}

/// Writes the objects that start at these offsets, but for those that are all zeros.
fn upload(raw: &File, image: &Image, offsets: impl Iterator<Item = u64>) -> Result<(), Fault> {
    let length = raw.metadata().map_err(Error::from)?.len();
    let (mut buffer, mut next_data) = (vec![0; index(OBJECT_SIZE)], 0);
    for offset in offsets {
        if next_data < offset {
            next_data = match seek(raw, SeekFrom::Data(offset)) {
                Err(Errno::NXIO) => break,
                found => found.map_err(|errno| Error::Io(errno.into()))?,
            };
        }
        if next_data < offset + OBJECT_SIZE {
            let data = &mut buffer[..index(OBJECT_SIZE.min(length.saturating_sub(offset)))];
            raw.read_exact_at(data, offset).map_err(Error::from)?;
            if data.iter().any(|&byte| byte != 0) {
                image.write(data, offset)?;
            }
        }
    }
    Ok(())
}

/// Gives the disk `id`, made by `build` unless it is there already.
pub(crate) fn once<'a>(
    client: &Client,
    id: Uuid,
    (kind, source): (DiskKind, Option<Uuid>),
    build: impl Fn() -> Result<Draft<'a>, Fault>,
) -> Result<DiskInfo, Fault> {
    loop {
        if let Some(Seen { value: record, .. }) = catalog::get::<Record>(client, id)? {
            let is_repeat = (record.kind(), record.source) == (kind, source);
            return if is_repeat { Ok(record.info(id)) } else { Err(Error::Conflict(id).into()) };
        }
        let draft = build()?;
        let (change, info) = (Change::default().add(id, draft.record()), draft.record().info(id));
        if draft.publish(change)? {
            return Ok(info);
        }
    }
}
