//! One SCSI command on its way through a session.
//!
//! Long transfers go a piece at a time, so a command of any length holds little memory. Firmware does not ask for our
//! limits, and reads a whole kernel in one command.

use std::{io, mem};

use bytes::Bytes;

use crate::login::Parameters;
use crate::pdu::{FINAL, Header, NO_TAG, Pdu, field, narrow, opcode, violation};
use crate::scsi::{self, Action, Direction, Sense, Transfer};
use crate::unit::Units;
use crate::wire::Wire;

const READ_PIECE: usize = 1 << 20;

const READS: u8 = 0x40;
const WRITES: u8 = 0x20;
const ATTRIBUTE: u8 = 0x07;
const ORDERED: u8 = 2;

const OVERFLOW: u8 = 0x04;
const UNDERFLOW: u8 = 0x02;
const CARRIES_STATUS: u8 = 0x01;
const CHECK_CONDITION: u8 = 0x02;

/// What a task is waiting for.
pub(crate) enum Need {
    /// Write data that the initiator owes.
    Data,
    /// To ask for write data.
    Solicitation,
    Disk {
        bytes: usize,
        allocates: bool,
    },
    /// Only to be reported.
    Answer,
}

/// A run of Data-Out packets that we expect.
struct Burst {
    transfer_tag: u32,
    next_data_sn: u32,
    end: usize,
}

pub(crate) struct Task {
    pub(crate) command: Header,
    pub(crate) arrival: u64,
    /// The disk work that is left.
    transfer: Option<Transfer>,
    failure: Option<Sense>,
    /// How many bytes the SCSI command asks to move.
    wanted: u64,
    /// How many the initiator expects to move.
    expected: usize,
    /// How many will move: the lesser of the two.
    total: usize,
    /// How many were written to the disk, or sent to the initiator.
    done: usize,
    /// The piece in hand, which starts at `done`.
    buffer: Vec<u8>,
    received: usize,
    burst: Option<Burst>,
    /// How much of the piece in hand we asked for.
    solicited: usize,
    /// Numbers Data-In or R2T packets.
    sequence: u32,
}

impl Task {
    pub(crate) fn new(pdu: &Pdu, arrival: u64, luns: &Units, parameters: &Parameters) -> io::Result<Self> {
        let command = pdu.header;
        let expected = command.word(field::EXPECTED_LENGTH) as usize;
        let unsolicited = if command.flags() & WRITES == 0 { 0 } else { expected.min(parameters.first_burst) };
        if pdu.data.len() > if parameters.immediate_data { unsolicited } else { 0 } {
            return Err(violation("a command carries more data than agreed"));
        }
        let more_follows = !command.is_final() && !parameters.initial_r2t && pdu.data.len() < unsolicited;
        let mut task = Self {
            command,
            arrival,
            transfer: None,
            failure: None,
            wanted: 0,
            expected,
            total: 0,
            done: 0,
            buffer: Vec::new(),
            received: 0,
            burst: more_follows.then_some(Burst { transfer_tag: NO_TAG, next_data_sn: 0, end: unsolicited }),
            solicited: 0,
            sequence: 0,
        };
        let planned = scsi::interpret(luns, command.lun(), &command.bytes(field::CDB));
        task.failure = planned.and_then(|action| task.plan(action)).err();
        task.keep(&pdu.data);
        Ok(task)
    }

    fn plan(&mut self, action: Action) -> Result<(), Sense> {
        let (wanted, flag) = match &action {
            Action::Reply(data) => (data.len() as u64, READS),
            Action::Transfer(transfer) => {
                (transfer.length, if transfer.direction == Direction::Read { READS } else { WRITES })
            }
        };
        if wanted > 0 && self.command.flags() & flag == 0 {
            // The packet's direction contradicts the command's. A read then overflows whole; a write must not look done.
            if flag == WRITES && self.expected > 0 {
                return Err(Sense::INVALID_INFORMATION_UNIT);
            }
            self.expected = 0;
        }
        self.wanted = wanted;
        self.total = usize::try_from(wanted).map_or(self.expected, |wanted| wanted.min(self.expected));
        match action {
            Action::Reply(data) => self.buffer = data[..self.total].to_vec(),
            Action::Transfer(transfer) => self.transfer = Some(transfer),
        }
        Ok(())
    }

    /// How much of the command window this takes.
    pub(crate) fn slots(&self) -> u32 {
        (!self.command.is_immediate()).into()
    }

    pub(crate) fn is_ordered(&self) -> bool {
        self.command.flags() & ATTRIBUTE == ORDERED
    }

    pub(crate) fn flushes(&self) -> bool {
        self.transfer.as_ref().is_some_and(|transfer| transfer.flush)
    }

    pub(crate) fn solicited(&self) -> usize {
        self.solicited
    }

    fn direction(&self) -> Option<Direction> {
        self.transfer.as_ref().map(|transfer| transfer.direction)
    }

    pub(crate) fn need(&self) -> Need {
        match self.direction() {
            _ if self.burst.is_some() => Need::Data,
            None => Need::Answer,
            Some(Direction::Read) => Need::Disk { bytes: self.next_read_length(), allocates: true },
            Some(Direction::Write) if self.received < self.total && self.solicited == 0 => Need::Solicitation,
            Some(Direction::Write) => Need::Disk { bytes: self.buffer.len(), allocates: false },
        }
    }

    fn next_read_length(&self) -> usize {
        (self.total - self.done).min(READ_PIECE)
    }

    /// Asks for the next burst, and returns its length.
    pub(crate) fn solicit(&mut self, wire: &mut Wire, parameters: &Parameters) -> usize {
        self.solicited = (self.total - self.received).min(parameters.max_burst);
        self.buffer.reserve_exact(self.solicited);
        // Unique among a session's outstanding tasks, and never `NO_TAG`.
        let transfer_tag = (self.arrival & 0x7fff_ffff) as u32;
        self.burst = Some(Burst { transfer_tag, next_data_sn: 0, end: self.received + self.solicited });
        let header = Header::new(opcode::R2T, FINAL, self.command.task_tag())
            .with(field::LUN, self.command.lun())
            .with_word(field::TRANSFER_TAG, transfer_tag)
            .with_word(field::DATA_SN, self.next_sequence())
            .with_word(field::BUFFER_OFFSET, narrow(self.received))
            .with_word(field::DESIRED_LENGTH, narrow(self.solicited));
        wire.send(header, Bytes::new());
        self.solicited
    }

    pub(crate) fn accept_data(&mut self, pdu: &Pdu) -> io::Result<()> {
        let (header, end) = (&pdu.header, self.received + pdu.data.len());
        let burst = self.burst.as_mut().ok_or_else(|| violation("write data came unasked"))?;
        let in_order = header.word(field::TRANSFER_TAG) == burst.transfer_tag
            && header.word(field::BUFFER_OFFSET) as usize == self.received;
        let stops_short = header.is_final() && end < burst.end && burst.transfer_tag != NO_TAG;
        if !in_order || end > burst.end || stops_short {
            return Err(violation("write data is out of sequence"));
        }
        if header.word(field::DATA_SN) != burst.next_data_sn {
            // RFC 7143 counts this as lost data, which fails the command once its burst is over.
            (self.transfer, self.failure, self.buffer) = (None, Some(Sense::DATA_LOST), Vec::new());
        }
        burst.next_data_sn = burst.next_data_sn.wrapping_add(1);
        if header.is_final() {
            self.burst = None;
        }
        self.keep(&pdu.data);
        Ok(())
    }

    /// Drops whatever the command has no use for.
    fn keep(&mut self, data: &[u8]) {
        if self.direction() == Some(Direction::Write) {
            self.buffer.extend_from_slice(&data[..data.len().min(self.total.saturating_sub(self.received))]);
        }
        self.received += data.len();
    }

    /// Reads or writes the next piece. This alone blocks.
    pub(crate) fn work(&mut self) {
        let Some(transfer) = self.transfer.take() else { return };
        let offset = transfer.offset + self.done as u64;
        let unit = transfer.unit.clone();
        let _gate = unit.gate.blocking_read();
        let outcome = match transfer.direction {
            _ if unit.is_removed() => Err(io::ErrorKind::NotFound.into()),
            Direction::Read => self.read_piece(&transfer, offset),
            Direction::Write => self.write_piece(&transfer, offset),
        };
        match outcome {
            Ok(()) if self.done + self.buffer.len() < self.total => self.transfer = Some(transfer),
            Ok(()) => {}
            Err(error) => {
                tracing::warn!(%error, offset, direction = ?transfer.direction, "an iSCSI command failed on its disk");
                self.failure = Some(Sense::of_device_error(&error, transfer.direction));
                self.buffer = Vec::new();
            }
        }
    }

    fn read_piece(&mut self, transfer: &Transfer, offset: u64) -> io::Result<()> {
        if transfer.flush && self.done == 0 {
            transfer.unit.lun.device.flush()?;
        }
        self.buffer = vec![0; self.next_read_length()];
        transfer.unit.lun.device.read_at(&mut self.buffer, offset)
    }

    fn write_piece(&mut self, transfer: &Transfer, offset: u64) -> io::Result<()> {
        let piece = mem::take(&mut self.buffer);
        if !piece.is_empty() {
            transfer.unit.lun.device.write_at(&piece, offset)?;
        }
        self.done += piece.len();
        self.solicited = 0;
        if transfer.flush && self.done == self.total { transfer.unit.lun.device.flush() } else { Ok(()) }
    }

    /// Sends the data in hand, and the status if the task is over. Returns whether it is.
    pub(crate) fn report(&mut self, wire: &mut Wire, parameters: &Parameters) -> bool {
        let is_over = self.transfer.is_none();
        if is_over {
            wire.free_slots += self.slots();
        }
        // A write's buffer is empty by now, unless the session stopped before it ran.
        let data = if self.direction() == Some(Direction::Write) { Vec::new() } else { mem::take(&mut self.buffer) };
        if !data.is_empty() {
            self.send_data(data.into(), is_over, wire, parameters);
        } else if is_over {
            self.send_status(wire);
        }
        is_over
    }

    fn send_data(&mut self, mut data: Bytes, with_status: bool, wire: &mut Wire, parameters: &Parameters) {
        while !data.is_empty() {
            let mut burst = data.split_to(data.len().min(parameters.max_burst));
            while !burst.is_empty() {
                let segment = burst.split_to(burst.len().min(parameters.peer_segment));
                let (flags, residual) = match (burst.is_empty(), data.is_empty() && with_status) {
                    (false, _) => (0, 0),
                    (true, false) => (FINAL, 0),
                    (true, true) => {
                        let (flag, residual) = self.residual();
                        (FINAL | CARRIES_STATUS | flag, residual)
                    }
                };
                let header = Header::new(opcode::DATA_IN, flags, self.command.task_tag())
                    .with_word(field::TRANSFER_TAG, NO_TAG)
                    .with_word(field::DATA_SN, self.next_sequence())
                    .with_word(field::BUFFER_OFFSET, narrow(self.done))
                    .with_word(field::RESIDUAL, residual);
                self.done += segment.len();
                wire.send(header, segment);
            }
        }
    }

    fn send_status(&self, wire: &mut Wire) {
        let (flag, residual) = self.residual();
        let header = Header::new(opcode::SCSI_RESPONSE, FINAL | flag, self.command.task_tag())
            .with_word(field::DATA_SN, self.sequence)
            .with_word(field::RESIDUAL, residual);
        match self.failure.map(Sense::fixed_format) {
            None => wire.send(header, Bytes::new()),
            Some(sense) => {
                let length = &narrow(sense.len()).to_be_bytes()[2..];
                wire.send(header.with(field::SCSI_STATUS, [CHECK_CONDITION]), [length, &sense].concat().into());
            }
        }
    }

    /// How the bytes moved differ from what the initiator expected.
    fn residual(&self) -> (u8, u32) {
        let expected = self.expected as u64;
        let actual = if self.failure.is_some() { self.done as u64 } else { self.wanted };
        let flag = match actual.cmp(&expected) {
            std::cmp::Ordering::Less => UNDERFLOW,
            std::cmp::Ordering::Equal => 0,
            std::cmp::Ordering::Greater => OVERFLOW,
        };
        (flag, u32::try_from(actual.abs_diff(expected)).unwrap_or(u32::MAX))
    }

    fn next_sequence(&mut self) -> u32 {
        self.sequence += 1;
        self.sequence - 1
    }
}
