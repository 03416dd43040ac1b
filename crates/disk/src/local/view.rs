//! Reading a chain of layers that no longer change.
//!
//! The first read in each 128 MiB merges the layers' maps into one list of runs, so later reads cost the same however
//! long the chain is. All clones of an image share its view, its open files and their page cache.

use std::collections::HashMap;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use uuid::Uuid;

use super::directory::Directory;
use super::layer::{BLOCK, Layer, LayerSpec, PAGE_BLOCKS, PAGE_WORDS, Role, bytes_before, locate};
use super::locks::Unpoison;
use crate::Error;

/// Blocks of one page that come from one layer.
struct Run {
    /// One past the last block, counted from the start of the page.
    end: u16,
    layer: u16,
}

pub(crate) struct View {
    layers: Vec<Arc<Layer>>,
    pages: Vec<OnceLock<Box<[Run]>>>,
}

impl View {
    pub(crate) fn specs(&self) -> Vec<LayerSpec> {
        self.layers.iter().map(|layer| layer.spec).collect()
    }

    /// Past the end of the chain are zeros, which is what a larger clone shows there.
    pub(crate) fn read_at(&self, mut buffer: &mut [u8], mut offset: u64) -> io::Result<()> {
        while !buffer.is_empty() {
            let (layer, end_block) = self.source(offset / BLOCK)?;
            let length = end_block.map_or(buffer.len(), |end| bytes_before(end, offset, buffer.len()));
            let (piece, rest) = buffer.split_at_mut(length);
            match layer {
                Some(layer) => layer.file.read_exact_at(piece, offset)?,
                None => piece.fill(0),
            }
            (buffer, offset) = (rest, offset + length as u64);
        }
        Ok(())
    }

    /// The layer that holds a block, if any does, and the block at which that stops being so, if it ever does.
    fn source(&self, block: u64) -> io::Result<(Option<&Layer>, Option<u64>)> {
        let (page, place) = locate(block);
        let Some(cell) = self.pages.get(page) else { return Ok((None, None)) };
        let runs = match cell.get() {
            Some(runs) => runs,
            None => {
                let runs = self.merge_maps(page)?;
                cell.get_or_init(|| runs)
            }
        };
        let run = &runs[runs.partition_point(|run| usize::from(run.end) <= place)];
        let end = block - place as u64 + u64::from(run.end);
        let layer = &*self.layers[usize::from(run.layer)];
        let blocks = layer.spec.blocks();
        Ok(if block < blocks { (Some(layer), Some(end.min(blocks))) } else { (None, Some(end)) })
    }

    fn merge_maps(&self, page: usize) -> io::Result<Box<[Run]>> {
        let mut owners = vec![0_u16; PAGE_BLOCKS];
        let mut taken = [0_u64; PAGE_WORDS];
        let numbered = (0..u16::MAX).zip(&self.layers);
        for (number, layer) in numbered.skip(1).rev() {
            for (index, word) in layer.read_map(page)?.into_iter().enumerate() {
                let mut fresh = word & !taken[index];
                taken[index] |= word;
                while fresh != 0 {
                    owners[index * 64 + fresh.trailing_zeros() as usize] = number;
                    fresh &= fresh - 1;
                }
            }
        }
        let mut runs: Vec<Run> = Vec::new();
        for (end, layer) in (1..u16::MAX).zip(owners) {
            match runs.last_mut() {
                Some(run) if run.layer == layer => run.end = end,
                _ => runs.push(Run { end, layer }),
            }
        }
        Ok(runs.into())
    }
}

/// The views and layers in use, so that each is open once.
#[derive(Default)]
pub(crate) struct Views {
    /// By the chain's last layer, which determines the rest.
    views: Shared<View>,
    layers: Shared<Layer>,
}

impl Views {
    pub(crate) fn open(&self, directory: &Directory, chain: &[LayerSpec], is_frozen: bool) -> Result<Arc<View>, Error> {
        let last = chain.last().expect("a record lists at least one frozen layer");
        self.views.get_or_open(if is_frozen { last.id } else { Uuid::new_v4() }, || {
            let layers = chain.iter().enumerate().map(|(index, spec)| {
                let role = if index == 0 { Role::Base } else { Role::Frozen };
                self.layers.get_or_open(spec.id, || Layer::open(directory, *spec, role))
            });
            let pages = (0..last.pages()).map(|_| OnceLock::new()).collect();
            Ok(View { layers: layers.collect::<Result<_, _>>()?, pages })
        })
    }
}

struct Shared<T>(Mutex<HashMap<Uuid, Weak<T>>>);

impl<T> Default for Shared<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Shared<T> {
    fn get_or_open(&self, id: Uuid, open: impl FnOnce() -> Result<T, Error>) -> Result<Arc<T>, Error> {
        let mut entries = self.0.lock().unpoison();
        if let Some(value) = entries.get(&id).and_then(Weak::upgrade) {
            return Ok(value);
        }
        let value = Arc::new(open()?);
        entries.retain(|_, entry| entry.strong_count() > 0);
        entries.insert(id, Arc::downgrade(&value));
        Ok(value)
    }
}
