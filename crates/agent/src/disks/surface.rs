//! A disk's bytes: zeroing them, and the markers and samples by which an erasure is checked.

use rustix::fs::{Advice, FallocateFlags, fadvise, fallocate};
use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

/// A multiple of every logical block size.
const BLOCK: u64 = 4096;
/// Partition tables, file systems and RAID keep their marks this near to the ends.
pub(super) const END_BYTES: u64 = 1 << 20;
const SAMPLES: u64 = 64;
const MARKER: &[u8; 32] = b"rackshare is erasing this disk.\n";

pub(crate) struct Surface {
    pub(super) file: File,
    pub(super) bytes: u64,
}

impl Surface {
    pub(super) fn read_only(path: &Path) -> io::Result<Self> {
        Self::new(File::open(path)?)
    }

    pub(super) fn writable(path: &Path) -> io::Result<Self> {
        Self::new(File::options().read(true).write(true).open(path)?)
    }

    fn new(mut file: File) -> io::Result<Self> {
        fadvise(&file, 0, None, Advice::Random)?;
        Ok(Self { bytes: file.seek(SeekFrom::End(0))?, file })
    }

    /// The kernel has the drive do it if it can, and writes zeros if not.
    pub(super) fn zero(&self, range: Range<u64>) -> io::Result<()> {
        let start = range.start.next_multiple_of(BLOCK).min(range.end);
        let end = (range.end / BLOCK * BLOCK).max(start);
        if start < end {
            fallocate(&self.file, FallocateFlags::ZERO_RANGE | FallocateFlags::KEEP_SIZE, start, end - start)?;
        }
        [range.start..start, end..range.end]
            .iter()
            .try_for_each(|edge| self.file.write_all_at(&zeros(edge), edge.start))
    }

    pub(super) fn plant_markers(&self) -> io::Result<()> {
        for sample in self.samples() {
            self.file.write_all_at(&MARKER.repeat(zeros(&sample).len() / MARKER.len()), sample.start)?;
        }
        self.file.sync_all()
    }

    pub(super) fn has_markers(&self) -> io::Result<bool> {
        self.any(self.samples(), |bytes| bytes.chunks(MARKER.len()).any(|piece| piece == MARKER))
    }

    pub(super) fn is_blank(&self) -> io::Result<bool> {
        let nothing = zeros(&(0..END_BYTES));
        Ok(!self.any(self.telling_places(), |bytes| *bytes != nothing[..bytes.len()])?)
    }

    /// After a drive has thrown its key away, it may read as noise.
    pub(super) fn make_blank(&self) -> io::Result<()> {
        self.telling_places().try_for_each(|place| self.zero(place))
    }

    fn telling_places(&self) -> impl Iterator<Item = Range<u64>> {
        [0..END_BYTES.min(self.bytes), self.bytes.saturating_sub(END_BYTES)..self.bytes]
            .into_iter()
            .chain(self.samples())
    }

    /// The first block, the last, and others evenly between.
    fn samples(&self) -> impl Iterator<Item = Range<u64>> {
        let last = self.bytes.saturating_sub(BLOCK);
        let starts = (0..SAMPLES).map(move |index| last / BLOCK * index / SAMPLES * BLOCK).chain([last]);
        starts.map(|start| start..self.bytes.min(start + BLOCK))
    }

    /// Reads the disk itself, not the kernel's cache of it.
    fn any(&self, places: impl Iterator<Item = Range<u64>>, test: impl Fn(&[u8]) -> bool) -> io::Result<bool> {
        fadvise(&self.file, 0, None, Advice::DontNeed)?;
        for place in places {
            let mut bytes = zeros(&place);
            self.file.read_exact_at(&mut bytes, place.start)?;
            if test(&bytes) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn zeros(range: &Range<u64>) -> Vec<u8> {
    vec![0; usize::try_from(range.end - range.start).expect("only 64-bit machines run this")]
}

/// A file of ones, beside the test program since a tmpfs cannot zero ranges.
#[cfg(test)]
pub(super) fn used_disk(bytes: usize) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new_in(std::env::current_exe().unwrap().parent().unwrap()).unwrap();
    std::fs::write(&file, vec![1; bytes]).unwrap();
    file
}
