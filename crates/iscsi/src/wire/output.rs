//! Packets on their way to the socket, and the sequence numbers that they carry.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use rustix::net::{SendAncillaryBuffer, SendFlags, sendmsg};
use tokio::io::Interest;
use tokio::net::TcpStream;

use super::{Digests, Resident, WINDOW};
use crate::pdu::{CARRIES_STATUS, DIGEST_BYTES, HEADER_BYTES, Header, NO_TAG, digest, field, narrow, opcode};

/// Disk work waits while the buffer holds this much, so that it stays in the processor's cache.
const BUSY_BUFFER: usize = 192 << 10;
/// The same, counting the data that lies elsewhere.
const BUSY_UNSENT: usize = 1 << 20;
/// Past this we stop reading. Disk work alone stays below it, so pings are still heard.
const MAX_UNSENT: usize = 8 << 20;
/// A longer buffer is given back once it is sent.
const KEPT_BUFFER: usize = 512 << 10;
const MAX_SLICES: usize = 256;

/// Data that goes to the socket from where it lies.
enum Insert {
    Memory(Bytes),
    File(Resident),
}

pub(crate) struct Output {
    /// Zeroed only as it grows. What counts is `sent..filled`.
    buffer: Vec<u8>,
    sent: usize,
    filled: usize,
    /// Each with the place in `buffer` before which it goes.
    inserts: VecDeque<(usize, Insert)>,
    inserted: usize,
    pub(super) digests: Digests,
    stat_sn: u32,
    pub(crate) exp_cmd_sn: u32,
    /// How many more numbered commands we would take.
    pub(crate) free_slots: u32,
    /// Bytes queued since this was last reset.
    pub(crate) queued: usize,
    /// Whether the socket may still refer to a file's pages, so that a write could change what the peer reads.
    pub(crate) has_lent_pages: bool,
}

impl Output {
    pub(super) fn new() -> Self {
        Self {
            buffer: Vec::new(),
            sent: 0,
            filled: 0,
            inserts: VecDeque::new(),
            inserted: 0,
            digests: Digests::default(),
            stat_sn: 0,
            exp_cmd_sn: 0,
            free_slots: WINDOW,
            queued: 0,
            has_lent_pages: false,
        }
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.filled >= BUSY_BUFFER || self.filled + self.inserted >= BUSY_UNSENT
    }

    pub(super) fn is_overfull(&self) -> bool {
        self.filled + self.inserted >= MAX_UNSENT
    }

    /// A digest needs the bytes.
    pub(crate) fn takes_files(&self) -> bool {
        !self.digests.data
    }

    /// Whether a request is the next in order. RFC 7143 has us ignore the others without a word.
    pub(crate) fn admit(&mut self, request: &Header) -> bool {
        if request.is_immediate() {
            return true;
        }
        let is_next = self.free_slots > 0 && request.word(field::CMD_SN) == self.exp_cmd_sn;
        self.exp_cmd_sn = self.exp_cmd_sn.wrapping_add(is_next.into());
        is_next
    }

    pub(crate) fn send(&mut self, header: Header, data: &[u8]) {
        self.space(data.len()).copy_from_slice(data);
        self.send_space(header, data.len());
    }

    /// Where the next packet's data will lie. Fill all of it, then call `send_space`.
    pub(crate) fn space(&mut self, length: usize) -> &mut [u8] {
        let start = self.filled + HEADER_BYTES + if self.digests.header { DIGEST_BYTES } else { 0 };
        self.grow_to(start + length);
        &mut self.buffer[start..start + length]
    }

    pub(crate) fn send_space(&mut self, header: Header, length: usize) {
        self.push_header(header, length);
        let data = &self.buffer[self.filled..][..length];
        let digest = self.data_digest(data);
        self.filled += length;
        self.push_trailer(length, digest);
    }

    pub(crate) fn send_shared(&mut self, header: Header, data: Bytes) {
        let (length, digest) = (data.len(), self.data_digest(&data));
        self.push_insert(header, length, Insert::Memory(data));
        self.push_trailer(length, digest);
    }

    pub(crate) fn send_file(&mut self, header: Header, range: Resident) {
        let length = range.length();
        self.push_insert(header, length, Insert::File(range));
        self.push_trailer(length, None);
        self.has_lent_pages = true;
    }

    fn grow_to(&mut self, length: usize) {
        if length > self.buffer.len() {
            self.buffer.resize(length, 0);
        }
    }

    fn push(&mut self, bytes: &[u8]) {
        self.grow_to(self.filled + bytes.len());
        self.buffer[self.filled..][..bytes.len()].copy_from_slice(bytes);
        self.filled += bytes.len();
    }

    fn push_header(&mut self, header: Header, length: usize) {
        let header = header
            .with_word(field::LENGTHS, narrow(length))
            .with_word(field::STAT_SN, self.stat_sn)
            .with_word(field::EXP_CMD_SN, self.exp_cmd_sn)
            .with_word(field::MAX_CMD_SN, self.exp_cmd_sn.wrapping_add(self.free_slots).wrapping_sub(1));
        let uses_number = match header.opcode() {
            opcode::R2T => false,
            opcode::NOP_IN => header.task_tag() != NO_TAG,
            opcode::DATA_IN => header.flags() & CARRIES_STATUS != 0,
            _ => true,
        };
        self.stat_sn = self.stat_sn.wrapping_add(uses_number.into());
        self.queued += HEADER_BYTES + length;
        self.push(&header.0);
        if self.digests.header {
            self.push(&digest(&[&header.0]));
        }
    }

    fn push_insert(&mut self, header: Header, length: usize, insert: Insert) {
        self.push_header(header, length);
        self.inserts.push_back((self.filled, insert));
        self.inserted += length;
    }

    fn data_digest(&self, data: &[u8]) -> Option<[u8; DIGEST_BYTES]> {
        (self.digests.data && !data.is_empty()).then(|| digest(&[data, padding(data.len())]))
    }

    fn push_trailer(&mut self, length: usize, digest: Option<[u8; DIGEST_BYTES]>) {
        self.push(padding(length));
        if let Some(digest) = digest {
            self.push(&digest);
        }
    }

    /// Ready once everything is sent.
    pub(super) fn poll_send(&mut self, stream: &TcpStream, context: &mut Context) -> Poll<io::Result<()>> {
        while self.sent < self.filled || self.inserted > 0 {
            ready!(stream.poll_write_ready(context))?;
            match stream.try_io(Interest::WRITABLE, || self.send_some(stream)) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                sent => self.advance(sent?),
            }
        }
        (self.sent, self.filled) = (0, 0);
        if self.buffer.len() > KEPT_BUFFER {
            self.buffer = Vec::new();
        }
        Poll::Ready(Ok(()))
    }

    fn send_some(&self, stream: &TcpStream) -> io::Result<usize> {
        if self.inserts.is_empty() {
            return Ok(rustix::net::send(stream, &self.buffer[self.sent..self.filled], SendFlags::NOSIGNAL)?);
        }
        let (mut slices, mut start, mut flags) = (Vec::new(), self.sent, SendFlags::NOSIGNAL);
        let mut inserts = self.inserts.iter();
        while slices.len() < MAX_SLICES {
            let next = inserts.next();
            let end = next.map_or(self.filled, |(place, _)| *place);
            slices.push(IoSlice::new(&self.buffer[start..end]));
            match next {
                None => break,
                Some((_, Insert::Memory(data))) => slices.push(IoSlice::new(data)),
                Some((_, Insert::File(range))) if end == self.sent => return range.send(stream),
                Some((_, Insert::File(_))) => {
                    // The header then shares a segment with its data.
                    flags |= SendFlags::MORE;
                    break;
                }
            }
            start = end;
        }
        Ok(sendmsg(stream, &slices, &mut SendAncillaryBuffer::default(), flags)?)
    }

    fn advance(&mut self, mut count: usize) {
        while let Some((place, insert)) = self.inserts.front_mut() {
            let before = count.min(*place - self.sent);
            let length = match insert {
                Insert::Memory(data) => data.len(),
                Insert::File(range) => range.length(),
            };
            let within = (count - before).min(length);
            (self.sent, self.inserted, count) = (self.sent + before, self.inserted - within, count - before - within);
            if within < length {
                return match insert {
                    Insert::Memory(data) => data.advance(within),
                    Insert::File(range) => range.advance(within),
                };
            }
            self.inserts.pop_front();
        }
        self.sent += count;
    }
}

fn padding(length: usize) -> &'static [u8] {
    &[0; 3][..length.next_multiple_of(4) - length]
}
