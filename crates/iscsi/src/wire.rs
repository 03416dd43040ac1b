//! A connection's socket, buffers and sequence numbers. One system call carries many packets each way.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::pdu::{HEADER_BYTES, Header, Pdu, field, narrow, opcode};

/// The longest data segment before another length is declared.
pub(crate) const DEFAULT_SEGMENT: usize = 8192;
/// How many commands an initiator may have outstanding.
pub(crate) const WINDOW: u32 = 64;

/// Past this much unsent output we stop reading. Disk work alone stays below it, so pings are still heard.
const MAX_UNSENT: usize = 8 << 20;
const MAX_SLICES: usize = 256;
const FAREWELL_TIME_LIMIT: Duration = Duration::from_secs(1);

pub(crate) struct Wire {
    stream: TcpStream,
    input: BytesMut,
    output: VecDeque<Bytes>,
    /// Headers and padding that follow everything in `output`, gathered so that they share a slice.
    tail: BytesMut,
    unsent: usize,
    stat_sn: u32,
    /// The longest data segment that we accept.
    pub(crate) max_segment: usize,
    pub(crate) exp_cmd_sn: u32,
    /// How many more numbered commands we would take.
    pub(crate) free_slots: u32,
}

impl Wire {
    pub(crate) fn new(stream: TcpStream) -> io::Result<Self> {
        // Closing resets, so that no socket lingers and keeps its network namespace alive.
        stream.set_zero_linger()?;
        stream.set_nodelay(true)?;
        Ok(Self {
            stream,
            input: BytesMut::new(),
            output: VecDeque::new(),
            tail: BytesMut::new(),
            unsent: 0,
            stat_sn: 0,
            max_segment: DEFAULT_SEGMENT,
            exp_cmd_sn: 0,
            free_slots: WINDOW,
        })
    }

    pub(crate) fn local_addr(&self) -> io::Result<SocketAddr> {
        self.stream.local_addr()
    }

    pub(crate) fn unsent(&self) -> usize {
        self.unsent
    }

    /// The next packet that has already been read.
    pub(crate) fn next(&mut self) -> io::Result<Option<Pdu>> {
        Pdu::parse(&mut self.input, self.max_segment)
    }

    pub(crate) async fn receive(&mut self) -> io::Result<Pdu> {
        loop {
            match self.next()? {
                Some(pdu) => return Ok(pdu),
                None => self.transfer().await?,
            }
        }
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

    /// Numbers a packet and queues it.
    pub(crate) fn send(&mut self, header: Header, data: Bytes) {
        const CARRIES_STATUS: u8 = 0x01;
        let header = header
            .with_word(field::LENGTHS, narrow(data.len()))
            .with_word(field::STAT_SN, self.stat_sn)
            .with_word(field::EXP_CMD_SN, self.exp_cmd_sn)
            .with_word(field::MAX_CMD_SN, self.exp_cmd_sn.wrapping_add(self.free_slots).wrapping_sub(1));
        let uses_number = match header.opcode() {
            opcode::R2T => false,
            opcode::DATA_IN => header.flags() & CARRIES_STATUS != 0,
            _ => true,
        };
        self.stat_sn = self.stat_sn.wrapping_add(uses_number.into());

        let padding = data.len().next_multiple_of(4) - data.len();
        self.unsent += HEADER_BYTES + data.len() + padding;
        self.tail.extend_from_slice(&header.0);
        if !data.is_empty() {
            self.output.extend([self.tail.split().freeze(), data]);
            self.tail.extend_from_slice(&[0; 3][..padding]);
        }
    }

    /// Waits until something was read or written. Safe to cancel.
    pub(crate) async fn transfer(&mut self) -> io::Result<()> {
        if !self.tail.is_empty() {
            self.output.push_back(self.tail.split().freeze());
        }
        if self.input.capacity() - self.input.len() < self.max_segment / 4 {
            self.input.reserve(self.max_segment / 2);
        }
        let slices: Vec<_> = self.output.iter().take(MAX_SLICES).map(|bytes| IoSlice::new(bytes)).collect();
        let (mut reader, mut writer) = self.stream.split();
        let mut written = tokio::select! {
            written = writer.write_vectored(&slices), if self.unsent > 0 => written?,
            read = reader.read_buf(&mut self.input), if self.unsent < MAX_UNSENT => {
                return if read? == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(()) };
            }
        };
        self.unsent -= written;
        while let Some(front) = self.output.front_mut() {
            if written < front.len() {
                front.advance(written);
                break;
            }
            written -= front.len();
            self.output.pop_front();
        }
        Ok(())
    }

    /// Gives the peer a moment to read our last words and hang up, since our reset could overtake them.
    pub(crate) async fn say_farewell(&mut self) {
        let until_hung_up = async {
            while self.transfer().await.is_ok() {
                self.input.clear();
            }
        };
        let _ = tokio::time::timeout(FAREWELL_TIME_LIMIT, until_hung_up).await;
    }
}
