//! One file of a chain, in format 1.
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

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::directory::{Directory, Shelf, Staged};
use crate::Error;

pub(crate) const BLOCK_BYTES: usize = 4096;
pub(crate) const BLOCK: u64 = BLOCK_BYTES as u64;

/// Maps are read and written in pages of 4 KiB, each of which covers 128 MiB.
const PAGE_BYTES: usize = 4096;
pub(crate) const PAGE_WORDS: usize = PAGE_BYTES / 8;
pub(crate) const PAGE_BLOCKS: usize = PAGE_BYTES * 8;

pub(crate) type MapPage = [u64; PAGE_WORDS];

/// The map page that covers a block, and the block's place in it.
#[expect(clippy::cast_possible_truncation, reason = "the largest disk has 2^31 blocks")]
pub(crate) fn locate(block: u64) -> (usize, usize) {
    (block as usize / PAGE_BLOCKS, block as usize % PAGE_BLOCKS)
}

/// How many of `wanted` bytes from `offset` lie before `end_block`.
pub(crate) fn bytes_before(end_block: u64, offset: u64, wanted: usize) -> usize {
    usize::try_from(end_block * BLOCK - offset).map_or(wanted, |available| available.min(wanted))
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct LayerSpec {
    pub(crate) id: Uuid,
    /// In bytes. Never less than the size of the layer below.
    pub(crate) size: u64,
}

impl LayerSpec {
    pub(crate) fn blocks(self) -> u64 {
        self.size.div_ceil(BLOCK)
    }

    pub(crate) fn pages(self) -> usize {
        locate(self.blocks().next_multiple_of(PAGE_BLOCKS as u64)).0
    }

    fn page_offset(self, page: usize) -> u64 {
        self.blocks() * BLOCK + (page * PAGE_BYTES) as u64
    }

    fn file_length(self, role: Role) -> u64 {
        self.page_offset(if role == Role::Base { 0 } else { self.pages() })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// First in its chain, without a map.
    Base,
    Frozen,
    Writable,
}

pub(crate) struct Layer {
    pub(crate) spec: LayerSpec,
    pub(crate) file: File,
}

impl Layer {
    /// Makes a staged file into a durable layer.
    pub(crate) fn create(directory: &Directory, staged: Staged, spec: LayerSpec, role: Role) -> io::Result<Self> {
        staged.file.set_len(spec.file_length(role))?;
        let file = staged.place(&directory.path(Shelf::Layers, spec.id))?;
        directory.sync(Shelf::Layers)?;
        Ok(Self { spec, file })
    }

    pub(crate) fn open(directory: &Directory, spec: LayerSpec, role: Role) -> Result<Self, Error> {
        let damaged = || Error::Damaged(format!("layer {}", spec.id));
        let path = directory.path(Shelf::Layers, spec.id);
        let file = match OpenOptions::new().read(true).write(role == Role::Writable).open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(damaged()),
            opened => opened?,
        };
        if file.metadata()?.len() != spec.file_length(role) {
            return Err(damaged());
        }
        if role == Role::Writable {
            // A killed writer may have left map bits that we can see, and so would never save again.
            file.sync_data()?;
        }
        Ok(Self { spec, file })
    }

    pub(crate) fn read_map(&self, page: usize) -> io::Result<MapPage> {
        let mut bytes = [[0; 8]; PAGE_WORDS];
        if page < self.spec.pages() {
            self.file.read_exact_at(bytes.as_flattened_mut(), self.spec.page_offset(page))?;
        }
        Ok(bytes.map(u64::from_le_bytes))
    }

    pub(crate) fn write_map(&self, page: usize, words: &MapPage) -> io::Result<()> {
        self.file.write_all_at(words.map(u64::to_le_bytes).as_flattened(), self.spec.page_offset(page))
    }
}
