//! Replacing neighbouring layers with one, a bounded step at a time.
//!
//! First blocks are copied into the target, which changes what no chain shows (`tidy` chooses it so). Then each record
//! that lists the layers is rewritten to list the target instead. Old and new records read alike, so a crash anywhere
//! is harmless, and so is an open disk that still uses the old layers.

use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use uuid::Uuid;

use super::LocalStore;
use super::catalog::{Pin, Record};
use super::changes;
use super::layer::{Layer, LayerSpec, Role};
use super::map::{BLOCK, EMPTY, at_most, offset_of, take};
use crate::Error;

/// A step stops after the map page, of at most 128 MiB, in which it has handled this much.
const STEP_BYTES: u64 = 16 << 20;
const STEP_RECORDS: usize = 16;
const BUFFER_BYTES: usize = 1 << 20;

pub(super) struct Merge {
    /// Oldest first.
    layers: Vec<LayerSpec>,
    target: Layer,
    /// The layers other than the target, newest first.
    sources: Vec<Layer>,
    /// The next map page to copy, until all are done.
    page: Option<usize>,
    _pin: Pin,
}

impl Merge {
    /// `target` is the first or the last of `layers`, or else empty. It is as large as the last.
    pub(super) fn new(store: &LocalStore, layers: &[LayerSpec], target: LayerSpec, pin: Pin) -> Result<Self, Error> {
        let sources = layers.iter().rev().filter(|layer| **layer != target);
        Ok(Self {
            layers: layers.to_vec(),
            target: Layer::open(store.directory(), target, Role::Writable)?,
            sources: sources
                .map(|spec| Layer::open(store.directory(), *spec, Role::Frozen))
                .collect::<Result<_, _>>()?,
            page: Some(0),
            _pin: pin,
        })
    }

    /// Returns whether there is more to do.
    pub(super) fn step(&mut self, store: &LocalStore) -> Result<bool, Error> {
        // Looked up afresh each time, because clones and snapshots go on copying the old records.
        let disks: Vec<_> = {
            let index = store.catalog.index();
            let listing = index.records.iter().filter(|(_, record)| self.position(record).is_some());
            listing.map(|(id, _)| *id).take(STEP_RECORDS).collect()
        };
        if disks.is_empty() {
            return Ok(false);
        }
        if self.page.is_some() {
            self.copy_some()?;
            store.views.forget(self.target.spec);
        } else {
            disks.into_iter().try_for_each(|id| self.rewrite(store, id))?;
        }
        Ok(true)
    }

    fn copy_some(&mut self) -> io::Result<()> {
        let (mut maps, mut handled, mut buffer) = (Vec::new(), 0, vec![0; BUFFER_BYTES]);
        while let Some(from) = self.page.filter(|_| handled < STEP_BYTES) {
            let next = self.sources.iter().map(|source| source.next_map_page(from)).collect::<io::Result<Vec<_>>>()?;
            let page = next.into_iter().flatten().min();
            self.page = page.map(|page| page + 1);
            let Some(page) = page else { break };

            let own = self.target.read_map(page)?;
            let mut taken = if self.layers.last() == Some(&self.target.spec) { own } else { EMPTY };
            for source in &self.sources {
                handled += BLOCK;
                for places in take(&mut taken, source.read_map(page)?) {
                    let bytes = offset_of(page, places.start)..offset_of(page, places.end);
                    handled += self.copy(source, bytes, &mut buffer)?;
                }
            }
            take(&mut taken, own);
            maps.push((page, taken));
        }
        changes::sync_data(&self.target.file)?;
        maps.iter().try_for_each(|(page, words)| self.target.write_map(*page, words))?;
        changes::sync_data(&self.target.file)
    }

    /// Keeps holes as holes, and returns how much work it was, in bytes.
    fn copy(&self, source: &Layer, mut bytes: Range<u64>, buffer: &mut [u8]) -> io::Result<u64> {
        let mut handled = 0;
        while !bytes.is_empty() {
            let (has_data, end) = source.extent(bytes.start, bytes.end)?;
            if has_data {
                for offset in (bytes.start..end).step_by(BUFFER_BYTES) {
                    let piece = &mut buffer[..at_most(end - offset, BUFFER_BYTES)];
                    source.file.read_exact_at(piece, offset)?;
                    changes::write(&self.target.file, piece, offset)?;
                }
            } else {
                changes::punch(&self.target.file, bytes.start, end - bytes.start)?;
            }
            handled += if has_data { end - bytes.start } else { BLOCK };
            bytes.start = end;
        }
        Ok(handled)
    }

    fn position(&self, record: &Record) -> Option<usize> {
        record.frozen().windows(self.layers.len()).position(|window| window == self.layers)
    }

    fn rewrite(&self, store: &LocalStore, id: Uuid) -> Result<(), Error> {
        let _guard = store.locks.lock(&[id]);
        let Some(mut record) = store.catalog.get(id) else { return Ok(()) };
        let Some(start) = self.position(&record) else { return Ok(()) };
        record.layers.splice(start..start + self.layers.len(), [self.target.spec]);
        store.catalog.put(id, record.clone())?;
        // A deleted file keeps its space for as long as it is open.
        if let Some(writer) = store.writer(id).filter(|writer| writer.has_one_top()) {
            writer.rebase(store.views.open(store.directory(), record.frozen())?);
        }
        Ok(())
    }
}
