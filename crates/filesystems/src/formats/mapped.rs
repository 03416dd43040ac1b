//! A file as a list of extents, which is what ext, XFS and Btrfs all come down to.

use super::btrfs::Packing;
use super::{Contents, Trouble, damaged, index};
use crate::Device;
use crate::fingerprint::Trace;
use std::ops::Range;
use std::rc::Rc;

const MAX_EXTENTS: usize = 1 << 22;
/// Linux's own.
const MAX_TARGET_BYTES: u64 = 4096;

#[derive(Clone)]
pub(super) enum Store {
    Plain { offset: u64 },
    Inline(Rc<[u8]>),
    Packed { offset: u64, length: u64, packing: Packing },
}

#[derive(Clone)]
pub(super) struct Extent {
    /// In the file.
    pub(super) range: Range<u64>,
    pub(super) store: Store,
    /// How much of the store comes before the first byte.
    pub(super) skip: u64,
}

impl Extent {
    pub(super) fn plain(at: u64, length: u64, offset: u64) -> Self {
        Self { range: at..at.saturating_add(length), store: Store::Plain { offset }, skip: 0 }
    }
}

#[derive(Clone)]
pub(super) struct Mapped {
    device: Device,
    size: u64,
    /// In order. What lies between them reads as zeros.
    extents: Vec<Extent>,
    /// The last packed extent that was read, by its index.
    unpacked: Option<(usize, Vec<u8>)>,
}

pub(super) fn bad_map() -> Trouble {
    damaged("the map of a file's blocks makes no sense")
}

impl Mapped {
    pub(super) fn new(device: &Device, size: u64) -> Self {
        Self { device: device.clone(), size, extents: Vec::new(), unpacked: None }
    }

    /// The same places on another device.
    pub(super) fn on(self, device: &Device) -> Self {
        Self { device: device.clone(), ..self }
    }

    pub(super) fn push(&mut self, mut extent: Extent) -> Result<(), Trouble> {
        extent.range.end = extent.range.end.min(self.size);
        if extent.range.is_empty() {
            return Ok(());
        } else if self.extents.len() == MAX_EXTENTS {
            return Err(Trouble::Unsupported(format!("a file in more than {MAX_EXTENTS} pieces")));
        }
        if let Some(last) = self.extents.last_mut() {
            if last.range.end > extent.range.start {
                return Err(bad_map());
            }
            let goes_on = |offset: u64| offset.checked_add(last.range.end - last.range.start);
            if let (Store::Plain { offset }, Store::Plain { offset: next }) = (&last.store, &extent.store)
                && (last.range.end, last.skip, extent.skip, goes_on(*offset)) == (extent.range.start, 0, 0, Some(*next))
            {
                last.range.end = extent.range.end;
                return Ok(());
            }
        }
        self.extents.push(extent);
        Ok(())
    }

    /// For a file whose blocks cannot be shared, so that a small disk cannot pose as endless data.
    pub(super) fn unshared(self) -> Result<Self, Trouble> {
        let stored: u64 = self.extents.iter().map(|extent| extent.range.end - extent.range.start).sum();
        if stored > self.device.size() { Err(damaged("a file reaches past the end of its disk")) } else { Ok(self) }
    }

    /// Where a block of the file is on the device, if it is stored plainly.
    pub(super) fn place_of(&self, at: u64) -> Option<u64> {
        let extent = self.extents.get(self.first_after(at)).filter(|extent| extent.range.start <= at)?;
        let Store::Plain { offset } = extent.store else { return None };
        offset.checked_add(extent.skip)?.checked_add(at - extent.range.start)
    }

    /// Each block that is stored, with its offset in the file.
    pub(super) fn blocks(
        &self,
        block_bytes: u64,
        mut visit: impl FnMut(u64, &[u8]) -> Result<(), Trouble>,
    ) -> Result<(), Trouble> {
        let (mut block, mut reader) = (vec![0; index(block_bytes)], self.clone());
        for at in self.data().into_iter().flat_map(|range| range.step_by(index(block_bytes))) {
            reader.fill(&mut block, at)?;
            visit(at, &block)?;
        }
        Ok(())
    }

    pub(super) fn into_target(mut self) -> Result<Vec<u8>, Trouble> {
        if self.size > MAX_TARGET_BYTES {
            return Err(damaged("a symbolic link is too long"));
        }
        let mut target = vec![0; index(self.size)];
        self.fill(&mut target, 0).map(|()| target)
    }

    fn first_after(&self, at: u64) -> usize {
        self.extents.partition_point(|extent| extent.range.end <= at)
    }
}

impl Contents for Mapped {
    fn read(&mut self, buffer: &mut [u8], at: u64) -> Result<usize, Trouble> {
        let number = self.first_after(at);
        let next = self.extents.get(number);
        let Some(extent) = next.filter(|extent| extent.range.start <= at) else {
            let end = next.map_or(self.size, |extent| extent.range.start);
            let count = buffer.len().min(index(end.saturating_sub(at)));
            buffer[..count].fill(0);
            return Ok(count);
        };
        let (count, skip) =
            (buffer.len().min(index(extent.range.end - at)), extent.skip.saturating_add(at - extent.range.start));
        let buffer = &mut buffer[..count];
        let bytes: &[u8] = match &extent.store {
            Store::Plain { offset } => {
                return Ok(self.device.read_at(buffer, offset.saturating_add(skip)).map(|()| count)?);
            }
            Store::Inline(bytes) => bytes,
            Store::Packed { offset, length, packing } => match &mut self.unpacked {
                Some((last, bytes)) if *last == number => bytes,
                last => &last.insert((number, packing.unpack(&self.device.read(*offset, *length)?)?)).1,
            },
        };
        buffer.fill(0);
        std::io::Read::read(&mut bytes.get(index(skip)..).unwrap_or_default(), buffer)?;
        Ok(count)
    }

    fn data(&self) -> Vec<Range<u64>> {
        let touching = self.extents.chunk_by(|a, b| a.range.end == b.range.start);
        touching.map(|run| run[0].range.start..run[run.len() - 1].range.end).collect()
    }

    fn trace(&mut self, trace: &mut Trace) -> Result<bool, Trouble> {
        for Extent { range, store, skip } in &self.extents {
            trace.note(b'e', &[range.start, range.end, *skip]);
            match store {
                Store::Plain { offset } => {
                    self.device.trace(offset.saturating_add(*skip), range.end - range.start, trace)?;
                }
                Store::Inline(bytes) => trace.bytes(b'i', bytes),
                Store::Packed { offset, length, packing } => {
                    trace.note(b'p', &[packing.method, packing.sector_bytes]);
                    self.device.trace(*offset, *length, trace)?;
                }
            }
        }
        Ok(true)
    }
}
