//! Part of a file that goes from the page cache to a socket without a copy.

use std::fs::File;
use std::sync::Arc;
use std::{io, ptr};

use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use tokio::net::TcpStream;

/// Enough for any data segment that we send.
const MAX_PAGES: usize = 512;

pub(crate) struct Resident {
    file: Arc<File>,
    offset: u64,
    length: usize,
}

impl Resident {
    /// Returns nothing unless the whole range is in memory, since `sendfile` would wait for the disk.
    pub(crate) fn new(file: Arc<File>, offset: u64, length: usize) -> Option<Self> {
        let page = rustix::param::page_size();
        let lead = usize::try_from(offset % page as u64).ok()?;
        let mut states = [0_u8; MAX_PAGES];
        let states = states.get_mut(..(lead + length).div_ceil(page))?;
        // SAFETY: the mapping is new, nothing reads through it, and it is gone at the end of the block. `mincore`
        // writes one byte for each of its pages, and `states` has that many.
        let is_known = unsafe {
            let span = lead + length;
            let map =
                mmap(ptr::null_mut(), span, ProtFlags::READ, MapFlags::SHARED, &file, offset - lead as u64).ok()?;
            let is_known = libc::mincore(map, span, states.as_mut_ptr()) == 0;
            munmap(map, span).ok()?;
            is_known
        };
        (is_known && states.iter().all(|state| state & 1 != 0)).then_some(Self { file, offset, length })
    }

    pub(super) fn length(&self) -> usize {
        self.length
    }

    pub(super) fn send(&self, stream: &TcpStream) -> io::Result<usize> {
        match rustix::fs::sendfile(stream, &self.file, Some(&mut { self.offset }), self.length)? {
            0 => Err(io::Error::other("a disk's file is shorter than its data")),
            sent => Ok(sent),
        }
    }

    pub(super) fn advance(&mut self, count: usize) {
        self.offset += count as u64;
        self.length -= count;
    }
}
