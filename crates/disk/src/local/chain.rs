//! Reading and writing through an open disk's layers.

use std::fs::File;
use std::io::{self, IoSliceMut};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use rustix::io::{ReadWriteFlags, preadv2};

use super::changes;
use super::layer::Layer;
use super::map::{BLOCK, BLOCK_BYTES, at_most};
use super::top::Top;
use super::view::{View, Wait};
use crate::Error;

/// Callers check ranges, and let only one thread write at once.
#[derive(Clone)]
pub(super) struct Chain {
    pub(super) view: Arc<View>,
    /// Above the view, oldest first. A reader has none. A writer writes the last, and has others while a snapshot is
    /// saving them.
    pub(super) tops: Vec<Arc<Top>>,
}

impl Chain {
    /// The layer that holds the byte at `offset`, and up to where, no later than `limit`, it goes on doing so.
    fn source(&self, offset: u64, mut limit: u64, wait: Wait) -> io::Result<(Option<&Layer>, u64)> {
        for top in self.tops.iter().rev() {
            match top.holds(offset, limit, wait)? {
                (true, end) => return Ok((Some(&top.layer), end)),
                (false, end) => limit = end,
            }
        }
        self.view.source(offset, wait).map(|(layer, end)| (layer, end.min(limit)))
    }

    pub(super) fn read(&self, mut buffer: &mut [u8], mut offset: u64, wait: Wait) -> io::Result<()> {
        while !buffer.is_empty() {
            let (layer, end) = self.source(offset, offset + buffer.len() as u64, wait)?;
            let (piece, rest) = buffer.split_at_mut(at_most(end - offset, buffer.len()));
            match (layer, wait) {
                (None, _) => piece.fill(0),
                (Some(layer), Wait::Allowed) => layer.file.read_exact_at(piece, offset)?,
                (Some(layer), Wait::Never) => {
                    if preadv2(&layer.file, &mut [IoSliceMut::new(piece)], offset, ReadWriteFlags::NOWAIT)?
                        < piece.len()
                    {
                        return Err(io::ErrorKind::WouldBlock.into());
                    }
                }
            }
            (buffer, offset) = (rest, end);
        }
        Ok(())
    }

    pub(super) fn backing(&self, bytes: Range<u64>) -> Option<Arc<File>> {
        self.check().ok()?;
        let (layer, end) = self.source(bytes.start, bytes.end, Wait::Never).ok()?;
        Some(layer.filter(|_| end == bytes.end)?.file.clone())
    }

    /// Whether there may be data at `offset`, and up to where, no later than `limit`, the answer is the same.
    pub(super) fn extent(&self, offset: u64, limit: u64) -> io::Result<(bool, u64)> {
        match self.source(offset, limit, Wait::Allowed)? {
            (Some(layer), end) => layer.extent(offset, end),
            (None, end) => Ok((false, end)),
        }
    }

    /// After a failed sync, a block that was written can read as a hole, or as it was before.
    pub(super) fn check(&self) -> Result<(), Error> {
        self.tops.iter().try_for_each(|top| top.check())
    }

    /// The layer to write.
    pub(super) fn top(&self) -> Result<&Top, Error> {
        self.check()?;
        self.tops.last().map(|top| &**top).ok_or(Error::ReadOnly)
    }

    pub(super) fn write(&self, data: &[u8], offset: u64) -> Result<(), Error> {
        let (top, end) = (self.top()?, offset + data.len() as u64);
        if data.is_empty() {
            return Ok(());
        }
        top.prepare(offset..end, Wait::Allowed)?;
        let mut ragged = [offset, end].map(|edge| (edge % BLOCK != 0).then_some(edge / BLOCK * BLOCK));
        if ragged[0] == ragged[1] {
            ragged[1] = None;
        }
        ragged.into_iter().flatten().try_for_each(|block| self.copy_up(top, block))?;
        changes::write(&top.layer.file, data, offset)?;
        Ok(top.hold(offset..end)?)
    }

    /// Fills a block from below before part of it is written.
    fn copy_up(&self, top: &Top, offset: u64) -> io::Result<()> {
        if top.holds(offset, offset + BLOCK, Wait::Allowed)?.0 {
            return Ok(());
        }
        let mut bytes = [0; BLOCK_BYTES];
        self.read(&mut bytes, offset, Wait::Allowed)?;
        changes::write(&top.layer.file, &bytes, offset)
    }

    pub(super) fn zero(&self, bytes: Range<u64>) -> Result<(), Error> {
        let start = bytes.start.next_multiple_of(BLOCK).min(bytes.end);
        let whole = start..(bytes.end / BLOCK * BLOCK).max(start);
        // First, because on a full disk it may free the space that the rest needs.
        self.zero_blocks(whole.clone())?;
        for edge in [bytes.start..whole.start, whole.end..bytes.end] {
            if !edge.is_empty() && self.extent(edge.start, edge.end)? != (false, edge.end) {
                self.write(&[0; BLOCK_BYTES][..at_most(edge.end - edge.start, BLOCK_BYTES)], edge.start)?;
            }
        }
        Ok(())
    }

    fn zero_blocks(&self, Range { mut start, end }: Range<u64>) -> Result<(), Error> {
        let top = self.top()?;
        if start < end {
            changes::punch(&top.layer.file, start, end - start)?;
        }
        // Only data needs hiding, so discarding a huge and empty disk does not fill its map.
        while start < end {
            let (has_data, next) = self.extent(start, end)?;
            if has_data {
                top.prepare(start..next, Wait::Allowed)?;
                top.hold(start..next)?;
            }
            start = next;
        }
        Ok(())
    }

    /// The last flush. Only if it saves everything does the writer's mark go.
    pub(super) fn close(&self) -> Result<(), Error> {
        self.tops.iter().try_for_each(|top| top.seal())?;
        Ok(self.tops.last().map_or(Ok(()), |top| top.marks.release())?)
    }

    /// Oldest first, so that a power cut cannot keep a later write and lose one that was flushed before it.
    pub(super) fn flush(&self) -> Result<(), Error> {
        self.tops.iter().try_for_each(|top| top.flush())
    }
}
