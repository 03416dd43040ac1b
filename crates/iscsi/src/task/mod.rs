//! One SCSI command on its way through a session.

mod data_in;
mod data_out;

use std::time::Duration;
use std::{io, mem};

use tokio::time::Instant;

use self::data_out::Burst;
use crate::login::Parameters;
use crate::pdu::{FINAL, Header, Pdu, field, narrow, opcode, violation};
use crate::scsi::{Action, Failure, Flow, Sense, Setback, Work};
use crate::wire::Output;

const READS: u8 = 0x40;
const WRITES: u8 = 0x20;
const ATTRIBUTE: u8 = 0x07;
const ORDERED: u8 = 2;

const OVERFLOW: u8 = 0x04;
const UNDERFLOW: u8 = 0x02;

/// How long one command waits for space before the initiator is told to send it again. Linux times out at 30 s.
const MAX_HOLD: Duration = Duration::from_secs(15);

/// What a task is waiting for.
pub(crate) enum Need {
    /// Write data that the initiator owes.
    Data,
    /// To ask for write data.
    Solicitation,
    /// A pause, before it looks for space again.
    Rest,
    Read,
    /// Any other work on the device.
    Disk,
    /// Only to be reported.
    Answer,
}

pub(crate) struct Task {
    pub(crate) command: Header,
    pub(crate) arrival: u64,
    /// The disk work that is left.
    work: Option<Work>,
    flow: Flow,
    failure: Option<Failure>,
    /// How many bytes the SCSI command asks to move.
    wanted: u64,
    /// How many the initiator expects to move.
    expected: usize,
    /// How many will move: the lesser of the two.
    total: usize,
    sent: usize,
    received: usize,
    /// Data that is yet to be sent, or to be given to the device.
    buffer: Vec<u8>,
    burst: Option<Burst>,
    /// How much of the data in hand, or on its way, we asked for.
    solicited: usize,
    /// Numbers Data-In or R2T packets.
    sequence: u32,
    /// When it first found no space.
    held_since: Option<Instant>,
    pub(crate) is_resting: bool,
}

impl Task {
    /// Its immediate data is for `keep`.
    pub(crate) fn new(
        pdu: &Pdu,
        arrival: u64,
        action: Result<Action, Failure>,
        parameters: &Parameters,
    ) -> io::Result<Self> {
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
            work: None,
            flow: Flow::None,
            failure: None,
            wanted: 0,
            expected,
            total: 0,
            sent: 0,
            received: 0,
            buffer: Vec::new(),
            burst: more_follows.then(|| Burst::unsolicited(unsolicited)),
            solicited: 0,
            sequence: 0,
            held_since: None,
            is_resting: false,
        };
        task.failure = action.and_then(|action| Ok(task.plan(action)?)).err();
        Ok(task)
    }

    fn plan(&mut self, action: Action) -> Result<(), Sense> {
        (self.flow, self.wanted) = match &action {
            Action::Reply(data) => (Flow::Answer, data.len() as u64),
            Action::Work(work) => work.flow(),
        };
        let flag = if self.is_inbound() { READS } else { WRITES };
        if self.wanted > 0 && self.command.flags() & flag == 0 {
            // The packet's direction contradicts the command's. A read then overflows whole; a write must not look done.
            if flag == WRITES && self.expected > 0 {
                return Err(Sense::INVALID_INFORMATION_UNIT);
            }
            self.expected = 0;
        }
        if self.flow == Flow::Parameters && self.wanted != self.expected as u64 {
            return Err(Sense::INVALID_FIELD);
        }
        self.total = usize::try_from(self.wanted).map_or(self.expected, |wanted| wanted.min(self.expected));
        match action {
            Action::Reply(data) => self.buffer = data,
            Action::Work(mut work) => {
                if matches!(self.flow, Flow::In | Flow::Out) {
                    work.shorten(self.total);
                }
                self.work = Some(work);
            }
        }
        Ok(())
    }

    fn is_inbound(&self) -> bool {
        matches!(self.flow, Flow::In | Flow::Answer)
    }

    /// How much of the command window this takes.
    pub(crate) fn slots(&self) -> u32 {
        (!self.command.is_immediate()).into()
    }

    pub(crate) fn is_ordered(&self) -> bool {
        self.command.flags() & ATTRIBUTE == ORDERED
    }

    pub(crate) fn is_plain(&self) -> bool {
        self.work.as_ref().is_some_and(Work::is_plain)
    }

    pub(crate) fn solicited(&self) -> usize {
        self.solicited
    }

    /// How much its next step reads into memory, to be sent.
    pub(crate) fn read_bytes(&self) -> usize {
        self.work.as_ref().filter(|_| self.flow == Flow::In).map_or(0, Work::step_bytes)
    }

    pub(crate) fn need(&self) -> Need {
        match self.flow {
            _ if self.burst.is_some() => Need::Data,
            _ if self.work.is_none() => Need::Answer,
            _ if self.is_resting => Need::Rest,
            Flow::In => Need::Read,
            Flow::Out if self.received < self.total && self.solicited == 0 => Need::Solicitation,
            Flow::Parameters if self.received < self.total => Need::Solicitation,
            _ => Need::Disk,
        }
    }

    fn fail(&mut self, failure: Failure) {
        (self.work, self.failure, self.buffer) = (None, Some(failure), Vec::new());
    }

    /// Makes the next step on the device, which blocks. Fails only if the session must end.
    pub(crate) fn step(&mut self, space_wait: Duration) -> io::Result<()> {
        let Some(work) = &mut self.work else { return Ok(()) };
        match work.step(&mut self.buffer) {
            Ok(()) => {
                self.solicited = 0;
                self.work.take_if(|work| work.is_done());
            }
            Err(Setback::Failed(failure)) => self.fail(failure),
            Err(Setback::Fenced) => return Err(crate::device::fenced()),
            Err(Setback::NoSpace(lasted)) if lasted >= space_wait => self.fail(Sense::NO_SPACE.into()),
            Err(Setback::NoSpace(_)) if self.held_since.get_or_insert_with(Instant::now).elapsed() >= MAX_HOLD => {
                self.fail(Sense::AWAITING_SPACE.into());
            }
            Err(Setback::NoSpace(_)) => self.is_resting = true,
        }
        Ok(())
    }

    /// Sends the data in hand, and the status if the task is over. Returns whether it is.
    pub(crate) fn report(&mut self, output: &mut Output, parameters: &Parameters) -> bool {
        let is_over = self.work.is_none();
        let mut data = if self.is_inbound() { mem::take(&mut self.buffer) } else { Vec::new() };
        if self.flow == Flow::Answer {
            (self.wanted, self.total) = (data.len() as u64, data.len().min(self.total));
            data.truncate(self.total);
        }
        if !data.is_empty() {
            self.send_data(data.into(), output, parameters);
        } else if is_over {
            self.send_status(output);
        }
        is_over
    }

    fn send_status(&self, output: &mut Output) {
        output.free_slots += self.slots();
        let (flag, residual) = self.residual();
        let (status, sense) = self.failure.map(Failure::status_and_sense).unwrap_or_default();
        let header = Header::new(opcode::SCSI_RESPONSE, FINAL | flag, self.command.task_tag())
            .with(field::SCSI_STATUS, [status])
            .with_word(field::DATA_SN, self.sequence)
            .with_word(field::RESIDUAL, residual);
        let data = sense.map(|sense| [&narrow(sense.len()).to_be_bytes()[2..], &sense].concat());
        output.send(header, &data.unwrap_or_default());
    }

    /// How the bytes moved differ from what the initiator expected. No part of a failed write counts as moved.
    fn residual(&self) -> (u8, u32) {
        let expected = self.expected as u64;
        let actual = if self.failure.is_some() { self.sent as u64 } else { self.wanted };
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
