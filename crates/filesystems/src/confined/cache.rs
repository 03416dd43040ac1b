//! Turns a file system's many small reads into few large ones, since each may cost a trip to a Ceph cluster.

use super::MAX_FRAME_BYTES;
use std::collections::HashMap;
use std::io;

const CHUNK: usize = 64 << 10;
const MAX_CHUNKS: usize = 512;

/// Scattered reads are kept as chunks. A run of them is a file, which is read once: it passes through one buffer, in
/// strides that double.
pub(super) struct Cache<F> {
    fetch: F,
    disk_bytes: u64,
    chunks: HashMap<u64, Vec<u8>>,
    run: Vec<u8>,
    run_bytes: usize,
    run_start: u64,
    /// Where the last fetch ended, and how long it was.
    last: (u64, usize),
}

impl<F: FnMut(&mut [u8], u64) -> io::Result<()>> Cache<F> {
    pub(super) fn new(disk_bytes: u64, fetch: F) -> Self {
        let run = vec![0; MAX_FRAME_BYTES];
        Self { fetch, disk_bytes, chunks: HashMap::new(), run, run_bytes: 0, run_start: 0, last: (u64::MAX, 0) }
    }

    /// The range lies within the disk.
    pub(super) fn read_at(&mut self, mut buffer: &mut [u8], mut offset: u64) -> io::Result<()> {
        while !buffer.is_empty() {
            let count = if buffer.len() >= 2 * CHUNK {
                let count = buffer.len().min(MAX_FRAME_BYTES);
                (self.fetch)(&mut buffer[..count], offset)?;
                count
            } else {
                io::Read::read(&mut self.from(offset)?, buffer)?
            };
            buffer = &mut buffer[count..];
            offset += count as u64;
        }
        Ok(())
    }

    /// At least one byte.
    fn from(&mut self, offset: u64) -> io::Result<&[u8]> {
        let in_run = offset.checked_sub(self.run_start).and_then(|at| usize::try_from(at).ok());
        if let Some(at) = in_run.filter(|&at| at < self.run_bytes) {
            return Ok(&self.run[at..self.run_bytes]);
        }
        let at = usize::try_from(offset % CHUNK as u64).expect("less than a chunk");
        let start = offset - at as u64;
        if !self.chunks.contains_key(&start) {
            let left = usize::try_from(self.disk_bytes - start).unwrap_or(usize::MAX);
            let goes_on = self.last.0 == start;
            let length = left.min(if goes_on { MAX_FRAME_BYTES.min(2 * self.last.1) } else { CHUNK });
            self.last = (start + length as u64, length);
            if goes_on {
                (self.run_start, self.run_bytes) = (start, length);
                (self.fetch)(&mut self.run[..length], start)?;
                return Ok(&self.run[at..self.run_bytes]);
            }
            if self.chunks.len() == MAX_CHUNKS {
                self.chunks.clear();
            }
            let mut chunk = vec![0; length];
            (self.fetch)(&mut chunk, start)?;
            self.chunks.insert(start, chunk);
        }
        Ok(&self.chunks[&start][at..])
    }
}
