//! One file of a chain.
//!
//! ```text
//! | data: the disk's bytes at their own offsets, padded to 4 KiB | map: a bit for each 4 KiB block, padded to 4 KiB |
//! ```
//!
//! The file is sparse. Bit `n % 8` of the map's byte `n / 8` says that this layer holds block `n`; otherwise the
//! layer below does. The first layer of a chain has no map and holds all its blocks. A block that no layer holds is
//! zeros, and so is a hole in a held block: punching a hole and setting the bit frees space.
//!
//! A bit only ever goes from 0 to 1, and is written only after its block was synced. So any mix of old and new bits,
//! which is all that a torn map write can leave, is a valid map. There is no journal to replay.

use std::fs::File;
use std::io;
use std::sync::Arc;

use rustix::fs::{Mode, OFlags, SeekFrom, seek};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::changes;
use super::directory::{Directory, Shelf};
use super::map::{BLOCK, EMPTY, MapPage, PAGE_BYTES, locate, read_page};
use crate::Error;

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct LayerSpec {
    pub(super) id: Uuid,
    /// In bytes. Never less than the size of the layer below.
    pub(super) size: u64,
}

impl LayerSpec {
    /// Where the padded data ends.
    pub(super) fn end(self) -> u64 {
        self.size.next_multiple_of(BLOCK)
    }

    pub(super) fn pages(self) -> usize {
        locate(self.size - 1).0 + 1
    }

    fn page_offset(self, page: usize) -> u64 {
        self.end() + (page * PAGE_BYTES) as u64
    }

    fn file_length(self, role: Role) -> u64 {
        self.page_offset(if role == Role::Base { 0 } else { self.pages() })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// First in its chain, without a map.
    Base,
    Frozen,
    Writable,
}

pub(super) struct Layer {
    pub(super) spec: LayerSpec,
    pub(super) file: Arc<File>,
}

impl Layer {
    /// Makes a layer durable, with whatever data its file has already. It needs no staging, as nothing lists it yet.
    pub(super) fn create(directory: &Directory, spec: LayerSpec, role: Role) -> io::Result<()> {
        let file = changes::create(&directory.path(Shelf::Layers, spec.id))?;
        changes::set_length(&file, spec.file_length(role))?;
        changes::sync(&file)?;
        directory.sync(Shelf::Layers)
    }

    pub(super) fn open(directory: &Directory, spec: LayerSpec, role: Role) -> Result<Self, Error> {
        let damaged = || Error::Damaged(format!("layer {}", spec.id));
        // Updating the access time would make a cached read wait for the file system's journal.
        let flags =
            OFlags::CLOEXEC | OFlags::NOATIME | if role == Role::Writable { OFlags::RDWR } else { OFlags::RDONLY };
        let file = match rustix::fs::open(directory.path(Shelf::Layers, spec.id), flags, Mode::empty()) {
            Err(Errno::NOENT) => return Err(damaged()),
            opened => File::from(opened.map_err(io::Error::from)?),
        };
        if file.metadata()?.len() != spec.file_length(role) {
            return Err(damaged());
        }
        Ok(Self { spec, file: Arc::new(file) })
    }

    pub(super) fn read_map(&self, page: usize) -> io::Result<MapPage> {
        if page < self.spec.pages() { read_page(&self.file, self.spec.page_offset(page)) } else { Ok(EMPTY) }
    }

    pub(super) fn write_map(&self, page: usize, words: &MapPage) -> io::Result<()> {
        changes::write(&self.file, words.map(u64::to_le_bytes).as_flattened(), self.spec.page_offset(page))
    }

    /// The first page of the map, from `page` on, that may have a bit set.
    pub(super) fn next_map_page(&self, page: usize) -> io::Result<Option<usize>> {
        next_page(&self.file, self.spec.end(), page)
    }

    /// Whether the file has data at `offset`, and where that stops being so, but no later than `limit`.
    pub(super) fn extent(&self, offset: u64, limit: u64) -> io::Result<(bool, u64)> {
        match next_data(&self.file, offset)? {
            // A hole may be punched between the two calls.
            Some(data) if data == offset => {
                Ok((true, seek(&self.file, SeekFrom::Hole(offset))?.clamp(offset + 1, limit)))
            }
            data => Ok((false, data.map_or(limit, |data| data.min(limit)))),
        }
    }
}

/// Skips the holes in a map that starts at `start` and runs to the end of its file.
pub(super) fn next_page(file: &File, start: u64, page: usize) -> io::Result<Option<usize>> {
    let data = next_data(file, start + (page * PAGE_BYTES) as u64)?;
    Ok(data.and_then(|data| usize::try_from(data - start).ok()).map(|bytes| bytes / PAGE_BYTES))
}

fn next_data(file: &File, offset: u64) -> io::Result<Option<u64>> {
    match seek(file, SeekFrom::Data(offset)) {
        Err(Errno::NXIO) => Ok(None),
        found => Ok(Some(found?)),
    }
}
