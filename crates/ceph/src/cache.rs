//! Local copies of the parts of images that have been read.
//!
//! An image is cut into segments, each a sparse file that is filled a chunk at a time. The files have no names, so
//! nothing outlives the process, and nothing can be wrong after a crash. A segment is evicted whole, by closing it, so
//! one that has been lent out stays right.

use crate::index;
use crate::record::Place;
use parking_lot::{Condvar, Mutex};
use rackshare_disk::Error;
use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// What one miss fetches.
const CHUNK: u64 = 256 << 10;
/// Each costs an open file.
const MOST_SEGMENTS: usize = 512;
/// A segment is at most this fraction of the cache.
const FEWEST_SEGMENTS: u64 = 32;

pub(crate) struct Cache {
    directory: PathBuf,
    /// In chunks, as is `segment_length`.
    capacity: u64,
    segment_length: u64,
    state: Mutex<State>,
    fetched: Condvar,
}

#[derive(Default)]
struct State {
    segments: HashMap<(Place, u64), Segment>,
    /// The chunks on their way, which other readers wait for.
    fetching: HashSet<(Place, u64)>,
    chunks: u64,
    clock: u64,
}

struct Segment {
    file: Arc<File>,
    filled: Vec<bool>,
    last_used: u64,
}

impl State {
    fn evict(&mut self, key: (Place, u64)) -> Option<Segment> {
        let segment = self.segments.remove(&key)?;
        self.chunks -= segment.filled.iter().filter(|&&filled| filled).count() as u64;
        Some(segment)
    }
}

impl Cache {
    pub(crate) fn new(directory: &Path, bytes: u64) -> io::Result<Self> {
        std::fs::create_dir_all(directory)?;
        tempfile::tempfile_in(directory)?;
        let capacity = bytes / CHUNK;
        let segment_length = (capacity / FEWEST_SEGMENTS).max(1);
        Ok(Self {
            directory: directory.into(),
            capacity,
            segment_length,
            state: Mutex::default(),
            fetched: Condvar::new(),
        })
    }

    /// The file that holds this whole range, if one does, and the offset in it.
    pub(crate) fn find(&self, image: Place, offset: u64, length: usize) -> Option<(Arc<File>, u64)> {
        self.find_in(&mut self.state.lock(), image, offset, length)
    }

    fn find_in(&self, state: &mut State, image: Place, offset: u64, length: usize) -> Option<(Arc<File>, u64)> {
        let span = self.segment_length * CHUNK;
        let (segment, within) = (state.segments.get_mut(&(image, offset / span))?, offset % span);
        let chunks = segment.filled.get(index(within / CHUNK)..index((within + length as u64).div_ceil(CHUNK)))?;
        state.clock += 1;
        segment.last_used = state.clock;
        chunks.iter().all(|&filled| filled).then(|| (segment.file.clone(), within))
    }

    /// Reads within an image of `size` bytes. What is lacking comes from `fetch`, once however many ask.
    pub(crate) fn read(
        &self,
        (image, size): (Place, u64),
        mut buffer: &mut [u8],
        mut offset: u64,
        fetch: impl Fn(&mut [u8], u64) -> Result<(), Error>,
    ) -> Result<(), Error> {
        if self.capacity == 0 {
            return fetch(buffer, offset);
        }
        while !buffer.is_empty() {
            let (chunk, within) = (offset / CHUNK, index(offset % CHUNK));
            let (part, rest) = buffer.split_at_mut(buffer.len().min(index(CHUNK) - within));
            if let Some((file, at)) = self.find_or_claim(image, offset, part.len()) {
                file.read_exact_at(part, at).or_else(|_| fetch(part, offset))?;
            } else {
                let mut data = vec![0; index(CHUNK.min(size - chunk * CHUNK))];
                let result = fetch(&mut data, chunk * CHUNK);
                if result.is_ok()
                    && let Err(error) = self.keep(image, chunk, &data)
                {
                    tracing::debug!("cannot cache part of an image: {error}");
                }
                self.state.lock().fetching.remove(&(image, chunk));
                self.fetched.notify_all();
                result?;
                part.copy_from_slice(&data[within..][..part.len()]);
            }
            (offset, buffer) = (offset + part.len() as u64, rest);
        }
        Ok(())
    }

    /// After None, the caller must fetch the chunk.
    fn find_or_claim(&self, image: Place, offset: u64, length: usize) -> Option<(Arc<File>, u64)> {
        let mut state = self.state.lock();
        loop {
            let found = self.find_in(&mut state, image, offset, length);
            if found.is_some() || state.fetching.insert((image, offset / CHUNK)) {
                return found;
            }
            self.fetched.wait(&mut state);
        }
    }

    /// Files are made, written and closed outside the lock, which an event loop takes too.
    fn keep(&self, image: Place, chunk: u64, data: &[u8]) -> io::Result<()> {
        let (key, within) = ((image, chunk / self.segment_length), chunk % self.segment_length);
        let known = self.state.lock().segments.get(&key).map(|segment| segment.file.clone());
        let file = if let Some(file) = known {
            file
        } else {
            let file = Arc::new(tempfile::tempfile_in(&self.directory)?);
            let new = Segment { file, filled: vec![false; index(self.segment_length)], last_used: 0 };
            self.state.lock().segments.entry(key).or_insert(new).file.clone()
        };
        let written = file.write_all_at(data, within * CHUNK);

        let mut evicted = Vec::new();
        let state = &mut *self.state.lock();
        let segment = state.segments.get_mut(&key).filter(|segment| Arc::ptr_eq(&segment.file, &file));
        if let (Some(segment), Ok(())) = (segment, &written) {
            (state.chunks, state.clock) = (state.chunks + 1, state.clock + 1);
            (segment.filled[index(within)], segment.last_used) = (true, state.clock);
        }
        while (state.chunks > self.capacity || state.segments.len() > MOST_SEGMENTS)
            && let Some((&oldest, _)) = state.segments.iter().min_by_key(|(_, segment)| segment.last_used)
        {
            evicted.push(state.evict(oldest));
        }
        written
    }

    pub(crate) fn retain(&self, is_wanted: impl Fn(Place) -> bool) {
        let mut state = self.state.lock();
        let keys: Vec<_> = state.segments.keys().filter(|(image, _)| !is_wanted(*image)).copied().collect();
        let _evicted: Vec<_> = keys.into_iter().map(|key| state.evict(key)).collect();
        drop(state);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

    struct Rig {
        cache: Cache,
        image: Place,
        fetches: AtomicU64,
        _directory: tempfile::TempDir,
    }

    fn byte_at(offset: u64) -> u8 {
        (offset % 251).to_le_bytes()[0]
    }

    impl Rig {
        fn new(chunks: u64) -> Self {
            let directory = tempfile::tempdir().unwrap();
            let cache = Cache::new(directory.path(), chunks * CHUNK).unwrap();
            Self { cache, image: Place::new_head(), fetches: AtomicU64::new(0), _directory: directory }
        }

        /// Gives the number of fetches so far.
        fn read(&self, offset: u64, length: usize) -> u64 {
            let mut buffer = vec![0; length];
            let fetch = |data: &mut [u8], at| {
                self.fetches.fetch_add(1, Relaxed);
                data.iter_mut().zip(at..).for_each(|(byte, at)| *byte = byte_at(at));
                Ok(())
            };
            self.cache.read((self.image, 9 * CHUNK + 512), &mut buffer, offset, fetch).unwrap();
            assert!(buffer.iter().zip(offset..).all(|(byte, at)| *byte == byte_at(at)));
            self.fetches.load(Relaxed)
        }
    }

    #[test]
    fn many_readers_cause_one_fetch_of_each_chunk() {
        let rig = Rig::new(100);
        std::thread::scope(|scope| {
            (0..8).for_each(|_| drop(scope.spawn(|| rig.read(7 * CHUNK - 3, index(2 * CHUNK) + 515))))
        });
        assert_eq!(rig.read(9 * CHUNK, 512), 4);
    }

    #[test]
    fn the_least_recently_used_goes_and_what_was_lent_stays_right() {
        let rig = Rig::new(2);
        rig.read(CHUNK, 1);
        let (lent, at) = rig.cache.find(rig.image, CHUNK + 5, 1).unwrap();
        assert_eq!([0, 2, 0, 3, 0, 1].map(|chunk| rig.read(chunk * CHUNK, 1)), [2, 3, 3, 4, 4, 5]);
        let mut byte = [0];
        lent.read_exact_at(&mut byte, at).unwrap();
        assert_eq!(byte, [byte_at(CHUNK + 5)]);
    }

    #[test]
    fn a_failed_fetch_is_not_kept_and_a_broken_cache_is_passed_by() {
        let rig = Rig::new(2);
        assert!(rig.cache.read((rig.image, CHUNK), &mut [0], 0, |_, _| Err(Error::Closed)).is_err());
        std::fs::remove_dir(&rig.cache.directory).unwrap();
        assert_eq!([rig.read(0, 9), rig.read(0, 9)], [1, 2]);
    }
}
