//! Filling a disk from a stream of extents.

use super::surface::{END_BYTES, Surface};
use anyhow::{Result, ensure};
use rackshare_stage::{Extent, line};
use std::io::{self, BufRead, Read};
use std::os::unix::fs::FileExt;

/// Reads to the last extent whatever fails, so that the next order can be read.
pub(crate) fn install(disk: Result<Surface>, bytes: u64, stream: &mut impl BufRead) -> Result<()> {
    let mut target = disk.and_then(|disk| {
        ensure!(bytes <= disk.bytes, "the image has {bytes} bytes and the disk only {}", disk.bytes);
        // Firmware may prefer an earlier system's backup partition table, at the disk's end, to the image's own.
        disk.zero(disk.bytes.saturating_sub(END_BYTES).max(bytes)..disk.bytes)?;
        Ok(Target { disk, bytes, filled: 0 })
    });
    loop {
        let extent: Extent = line::read(stream)?;
        if extent.bytes == 0 {
            return target?.finish();
        }
        let mut data = stream.take(extent.bytes);
        target = target.and_then(|mut target| target.write(extent, &mut data).map(|()| target));
        io::copy(&mut data, &mut io::sink())?;
    }
}

struct Target {
    disk: Surface,
    /// Of the image. Extents may lie beyond it, but gaps there are left as they are.
    bytes: u64,
    /// All before this has been written or zeroed.
    filled: u64,
}

impl Target {
    fn write(&mut self, Extent { mut offset, bytes }: Extent, data: &mut impl BufRead) -> Result<()> {
        let end = offset.saturating_add(bytes);
        ensure!(end <= self.disk.bytes, "an extent ends at {end}, past the disk's {} bytes", self.disk.bytes);
        self.disk.zero(self.filled..offset.clamp(self.filled, self.bytes))?;
        self.filled = end.clamp(self.filled, self.bytes);
        // Whole pieces, since the kernel reads a page from the disk before it takes a part of one.
        let mut piece = Vec::with_capacity(1 << 20);
        while offset < end {
            piece.clear();
            ensure!(data.take(1 << 20).read_to_end(&mut piece)? > 0, "the connection ended");
            self.disk.file.write_all_at(&piece, offset)?;
            offset += piece.len() as u64;
        }
        Ok(())
    }

    fn finish(self) -> Result<()> {
        self.disk.zero(self.filled..self.bytes)?;
        Ok(self.disk.file.sync_all()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::disks::surface::used_disk;

    fn stream(extents: &[(usize, usize)]) -> Vec<u8> {
        let mut stream = Vec::new();
        for &(offset, bytes) in extents.iter().chain(&[(0, 0)]) {
            line::write(&mut stream, &Extent { offset: offset as u64, bytes: bytes as u64 }).unwrap();
            stream.extend(vec![7; bytes]);
        }
        stream
    }

    #[test]
    fn writes_extents_in_any_order_and_zeroes_the_rest() {
        let disk = used_disk(4 << 20);
        let extents =
            [(100, 50), (500_000, 1_200_000), (20_000, 4096), (1_700_010, 1), (2_500_000, 9), (4_000_000, 512)];
        install(Ok(Surface::writable(disk.path()).unwrap()), 2 << 20, &mut &stream(&extents)[..]).unwrap();
        let mut expected = vec![0; 4 << 20];
        expected[2 << 20..3 << 20].fill(1);
        extents.iter().for_each(|&(offset, bytes)| expected[offset..][..bytes].fill(7));
        assert!(std::fs::read(&disk).unwrap() == expected);
    }

    #[test]
    fn what_does_not_fit_is_read_and_not_written() {
        let disk = used_disk(8192);
        for (bytes, reason) in [(9000, "the disk only 8192"), (8192, "past the disk")] {
            let stream = stream(&[(8000, 200), (0, 10)]);
            let mut rest = &stream[..];
            let error = install(Ok(Surface::writable(disk.path()).unwrap()), bytes, &mut rest).unwrap_err();
            assert!(error.to_string().contains(reason) && rest.is_empty(), "{error}");
        }
        assert_eq!(std::fs::read(&disk).unwrap(), [1; 8192]);
    }
}
