//! An image as its readers and clones see it: through the cache, with one RBD handle for them all.

use crate::cache::Cache;
use crate::changes::{Changes, Content};
use crate::cluster::Cluster;
use crate::ffi::{Client, Failure, Image};
use crate::index;
use crate::record::Place;
use parking_lot::Mutex;
use rackshare_disk::Error;
use rustix::io::{ReadWriteFlags, preadv2};
use std::collections::HashMap;
use std::fs::File;
use std::io::IoSliceMut;
use std::ops::Range;
use std::sync::{Arc, OnceLock, Weak};

pub(crate) struct Bases {
    pub(crate) cache: Arc<Cache>,
    open: Mutex<HashMap<Place, Weak<Base>>>,
}

impl Bases {
    pub(crate) fn new(cache: Cache) -> Self {
        Self { cache: Arc::new(cache), open: Mutex::default() }
    }

    pub(crate) fn get(&self, cluster: &Arc<Cluster>, client: &Arc<Client>, place: Place) -> Result<Arc<Base>, Failure> {
        let mut open = self.open.lock();
        if let Some(base) = open.get(&place).and_then(Weak::upgrade) {
            return Ok(base);
        }
        let image = peek(client, place)?;
        let (cluster, cache, size) = (cluster.clone(), self.cache.clone(), image.size()?);
        let base = Arc::new(Base { cluster, cache, place, size, image: Mutex::new(image), objects: OnceLock::new() });
        open.retain(|_, base| base.strong_count() > 0);
        open.insert(place, Arc::downgrade(&base));
        Ok(base)
    }
}

fn peek(client: &Arc<Client>, place: Place) -> Result<Arc<Image>, Failure> {
    Image::peek(client, &place.image_name(), place.snapshot_name().as_deref()).map(Arc::new)
}

/// Past its end it reads as zeros, as a clone that is larger does.
pub(crate) struct Base {
    cluster: Arc<Cluster>,
    cache: Arc<Cache>,
    place: Place,
    size: u64,
    image: Mutex<Arc<Image>>,
    objects: OnceLock<Changes>,
}

impl Base {
    fn with_image<T>(&self, mut work: impl FnMut(&Image) -> Result<T, Failure>) -> Result<T, Error> {
        self.cluster.run(|client| {
            let mut current = self.image.lock();
            if !Arc::ptr_eq(current.client(), client) {
                *current = peek(client, self.place)?;
            }
            let image = current.clone();
            drop(current);
            Ok(work(&image)?)
        })
    }

    /// Zeroes the part of the buffer that is past the end, and gives the rest.
    fn inside<'a>(&self, buffer: &'a mut [u8], offset: u64) -> &'a mut [u8] {
        let (inside, past) = buffer.split_at_mut(index(self.size.saturating_sub(offset).min(buffer.len() as u64)));
        past.fill(0);
        inside
    }

    pub(crate) fn read(&self, buffer: &mut [u8], offset: u64) -> Result<(), Error> {
        let fetch = |data: &mut [u8], at| self.with_image(|image| image.read(data, at));
        match self.inside(buffer, offset) {
            [] => Ok(()),
            inside => self.cache.read((self.place, self.size), inside, offset, fetch),
        }
    }

    /// Only from memory.
    pub(crate) fn try_read(&self, buffer: &mut [u8], offset: u64) -> Option<()> {
        let inside = self.inside(buffer, offset);
        let length = inside.len();
        if length == 0 {
            return Some(());
        }
        let (file, at) = self.backing(offset, length)?;
        (preadv2(&file, &mut [IoSliceMut::new(inside)], at, ReadWriteFlags::NOWAIT) == Ok(length)).then_some(())
    }

    pub(crate) fn backing(&self, offset: u64, length: usize) -> Option<(Arc<File>, u64)> {
        (offset + length as u64 <= self.size).then(|| self.cache.find(self.place, offset, length))?
    }

    /// As [`Changes::run`], for the objects that may hold data.
    pub(crate) fn run(&self, range: &Range<u64>) -> Result<(Content, u64), Error> {
        if let Some(objects) = self.objects.get() {
            return Ok(objects.run(range));
        }
        let objects = self.with_image(|image| Changes::of(image, true))?;
        Ok(self.objects.get_or_init(|| objects).run(range))
    }
}
