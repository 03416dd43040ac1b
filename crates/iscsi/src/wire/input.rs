//! Bytes from the socket, cut into packets where they lie.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, ReadBuf};
use tokio::net::TcpStream;

use super::{DEFAULT_SEGMENT, Digests};
use crate::pdu::{DIGEST_BYTES, HEADER_BYTES, Header, Pdu, digest, field, violation};

/// The buffer doubles from the first to the second while reads fill it. Only a long packet takes it further.
const MIN_READ: usize = 8 << 10;
const MAX_READ: usize = 256 << 10;
/// A read stops after a packet this long and the next header, so that the next one's data need not be moved.
const LONG_PACKET: usize = 32 << 10;

pub(crate) struct Input {
    buffer: Vec<u8>,
    /// What has been read and not yet taken.
    start: usize,
    end: usize,
    /// The length of the packet at `start`, or 0 before its header is whole.
    awaited: usize,
    /// The longest data segment that we accept.
    pub(super) max_segment: usize,
    pub(super) digests: Digests,
}

impl Input {
    pub(super) fn new() -> Self {
        let (buffer, digests) = (vec![0; MIN_READ], Digests::default());
        Self { buffer, start: 0, end: 0, awaited: 0, max_segment: DEFAULT_SEGMENT, digests }
    }

    pub(super) fn discard(&mut self) {
        (self.start, self.awaited) = (self.end, 0);
    }

    /// The next packet that has been read whole. Additional headers are skipped: they belong to commands that we
    /// refuse anyway.
    pub(crate) fn next(&mut self) -> io::Result<Option<Pdu<'_>>> {
        let bytes = &self.buffer[self.start..self.end];
        let Some(header) = bytes.first_chunk().copied().map(Header) else { return Ok(None) };
        let header_end = HEADER_BYTES + 4 * usize::from(header.0[field::LENGTHS]);
        let data_start = header_end + if self.digests.header { DIGEST_BYTES } else { 0 };
        let Some(header_digest) = bytes.get(header_end..data_start) else { return Ok(None) };
        if self.digests.header && header_digest != digest(&[&bytes[..header_end]]) {
            return Err(violation("a header's digest is wrong"));
        }
        let length = (header.word(field::LENGTHS) & 0x00ff_ffff) as usize;
        if length > self.max_segment {
            return Err(violation("a data segment is longer than agreed"));
        }
        let data_end = data_start + length.next_multiple_of(4);
        let has_digest = self.digests.data && length > 0;
        self.awaited = data_end + if has_digest { DIGEST_BYTES } else { 0 };
        let Some(data_digest) = bytes.get(data_end..self.awaited) else { return Ok(None) };
        let is_damaged = has_digest && data_digest != digest(&[&bytes[data_start..data_end]]);
        self.start += std::mem::take(&mut self.awaited);
        Ok(Some(Pdu { header, data: &bytes[data_start..][..length], is_damaged }))
    }

    /// Call it only once `next` has nothing more.
    pub(super) fn poll_read(&mut self, stream: &mut TcpStream, context: &mut Context) -> Poll<io::Result<()>> {
        let was_filled = self.end == self.buffer.len();
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        let limit = match self.awaited {
            LONG_PACKET.. => self.awaited + HEADER_BYTES + DIGEST_BYTES,
            _ if was_filled && self.max_segment > DEFAULT_SEGMENT => (2 * self.buffer.len()).min(MAX_READ),
            _ => self.buffer.len().max(self.awaited),
        };
        if limit > self.buffer.len() {
            self.buffer.reserve_exact(limit - self.buffer.len());
            self.buffer.resize(limit, 0);
        }
        let mut space = ReadBuf::new(&mut self.buffer[self.end..limit]);
        ready!(Pin::new(stream).poll_read(context, &mut space))?;
        self.end += space.filled().len();
        Poll::Ready(if space.filled().is_empty() { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(()) })
    }
}
