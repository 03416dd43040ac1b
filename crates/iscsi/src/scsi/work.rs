//! What a command does to its device. It goes a step at a time, so a command of any length holds little memory and
//! can be stopped. Firmware does not ask for our limits, and reads a whole kernel in one command.

use std::sync::Arc;
use std::time::Duration;
use std::{io, mem};

use super::{Failure, Sense, provisioning};
use crate::pdu::narrow;
use crate::unit::Unit;
use crate::{BLOCK_SIZE, BlockDevice};

const STEP_BYTES: usize = 1 << 20;
const ZERO_STEP_BYTES: u64 = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operation {
    Read,
    Write,
    WriteAndVerify,
    Or,
    Compare,
    CompareAndWrite,
    WriteSame {
        has_block: bool,
    },
    Unmap {
        list_bytes: u64,
    },
    LbaStatus {
        allocation: u64,
    },
    /// Reads, and sends nothing.
    Scan,
    Flush,
}

impl Operation {
    pub(super) fn writes(self) -> bool {
        !matches!(self, Self::Read | Self::Compare | Self::LbaStatus { .. } | Self::Scan | Self::Flush)
    }
}

/// How a command's data moves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Flow {
    /// To the initiator, a piece each step.
    In,
    /// To the initiator in one step, and perhaps shorter than it allowed.
    Answer,
    /// From the initiator, a piece each step.
    Out,
    /// From the initiator, all before the first step.
    Parameters,
    None,
}

/// Why a step was not made.
pub(crate) enum Setback {
    Failed(Failure),
    /// The step may be tried again. Writes have found no space for this long.
    NoSpace(Duration),
    Fenced,
}

enum StepError {
    Device(io::Error),
    Command(Failure),
}

impl From<io::Error> for StepError {
    fn from(error: io::Error) -> Self {
        Self::Device(error)
    }
}

pub(crate) struct Work {
    unit: Arc<Unit>,
    /// How often the unit had been reset when the command came.
    resets: u64,
    operation: Operation,
    /// The bytes that are left.
    offset: u64,
    length: u64,
    /// How many bytes came before them.
    passed: usize,
    /// Before a read; after anything else.
    flush: bool,
}

impl Work {
    pub(super) fn new(unit: Arc<Unit>, operation: Operation, offset: u64, length: u64, flush: bool) -> Self {
        Self { resets: unit.resets(), unit, operation, offset, length, passed: 0, flush }
    }

    /// With the number of bytes that the command asks to move.
    pub(crate) fn flow(&self) -> (Flow, u64) {
        match self.operation {
            Operation::Read => (Flow::In, self.length),
            Operation::LbaStatus { allocation } => (Flow::Answer, allocation),
            Operation::Write | Operation::WriteAndVerify | Operation::Or | Operation::Compare => {
                (Flow::Out, self.length)
            }
            Operation::CompareAndWrite => (Flow::Parameters, 2 * self.length),
            Operation::WriteSame { has_block } => (Flow::Parameters, if has_block { BLOCK_SIZE } else { 0 }),
            Operation::Unmap { list_bytes } => (Flow::Parameters, list_bytes),
            Operation::Scan | Operation::Flush => (Flow::None, 0),
        }
    }

    /// For an initiator that moves less than its command asks.
    pub(crate) fn shorten(&mut self, length: usize) {
        self.length = length as u64;
    }

    pub(crate) fn is_done(&self) -> bool {
        self.length == 0 && !self.flush
    }

    /// Whether it is a read or write and no more, which is seldom slow.
    pub(crate) fn is_plain(&self) -> bool {
        matches!(self.operation, Operation::Read | Operation::Write) && !self.flush
    }

    pub(crate) fn step_bytes(&self) -> usize {
        usize::try_from(self.length).map_or(STEP_BYTES, |length| length.min(STEP_BYTES))
    }

    fn advance(&mut self, bytes: usize) {
        self.offset += bytes as u64;
        self.length -= bytes as u64;
        self.passed = self.passed.saturating_add(bytes);
    }

    /// Lends the device and the offset to a call that does not block, and moves on by `bytes` if that succeeds.
    fn attempt<T>(&mut self, bytes: usize, call: impl FnOnce(&dyn BlockDevice, u64) -> Option<T>) -> Option<T> {
        let gate = self.unit.gate.try_read().ok()?;
        self.unit.admits(self.resets).ok()?;
        let outcome = call(&*self.unit.device, self.offset)?;
        drop(gate);
        self.advance(bytes);
        Some(outcome)
    }

    pub(crate) fn try_read<T>(
        &mut self,
        bytes: usize,
        call: impl FnOnce(&dyn BlockDevice, u64) -> Option<T>,
    ) -> Option<T> {
        if self.operation == Operation::Read && !self.flush { self.attempt(bytes, call) } else { None }
    }

    /// Returns whether the data is written.
    pub(crate) fn try_write(&mut self, data: &[u8]) -> bool {
        self.operation == Operation::Write
            && self.attempt(data.len(), |device, offset| device.try_write_at(data, offset).then_some(())).is_some()
    }

    /// Takes its data from `buffer`, or leaves it there. This alone blocks.
    pub(crate) fn step(&mut self, buffer: &mut Vec<u8>) -> Result<(), Setback> {
        let unit = self.unit.clone();
        let is_atomic = matches!(self.operation, Operation::CompareAndWrite | Operation::Or);
        let _gate = (is_atomic.then(|| unit.gate.blocking_write()), (!is_atomic).then(|| unit.gate.blocking_read()));
        unit.admits(self.resets).map_err(|sense| Setback::Failed(sense.into()))?;
        self.call(&unit, buffer).map_err(|error| match error {
            StepError::Command(failure) => Setback::Failed(failure),
            StepError::Device(_) if unit.device.is_fenced() => Setback::Fenced,
            StepError::Device(error) if error.kind() == io::ErrorKind::StorageFull => {
                let lasted = unit.note_shortage();
                // Half a write would fail its own comparison.
                let may_repeat = self.operation != Operation::CompareAndWrite;
                if may_repeat { Setback::NoSpace(lasted) } else { Setback::Failed(Sense::NO_SPACE.into()) }
            }
            StepError::Device(error) => {
                let (offset, operation) = (self.offset, self.operation);
                tracing::warn!(%error, disk = %unit.id, offset, ?operation, "an iSCSI command failed on its disk");
                let wrote = operation.writes() || self.flush;
                Setback::Failed(if wrote { Sense::WRITE_ERROR } else { Sense::READ_ERROR }.into())
            }
        })
    }

    fn call(&mut self, unit: &Unit, buffer: &mut Vec<u8>) -> Result<(), StepError> {
        let device = &*unit.device;
        match self.operation {
            Operation::Read => {
                self.flush_if_asked(device)?;
                *buffer = self.read(device, self.step_bytes())?;
                self.advance(buffer.len());
            }
            Operation::Scan => self.advance(self.read(device, self.step_bytes())?.len()),
            Operation::LbaStatus { allocation } => {
                (*buffer, self.length) = (provisioning::status(unit, self.offset / BLOCK_SIZE, allocation)?, 0);
            }
            Operation::Unmap { .. } => {
                let ranges = provisioning::unmap_ranges(unit, buffer).map_err(|sense| StepError::Command(sense.into()));
                for (offset, length) in ranges?.into_iter().filter(|(_, length)| *length > 0) {
                    device.zero(offset, length)?;
                }
            }
            // Zeros take no space, whether or not the initiator asked to unmap.
            Operation::WriteSame { .. } if buffer.iter().all(|byte| *byte == 0) => {
                let length = self.length.min(ZERO_STEP_BYTES);
                device.zero(self.offset, length)?;
                (self.offset, self.length) = (self.offset + length, self.length - length);
            }
            Operation::WriteSame { .. } => {
                let blocks = buffer.repeat(self.step_bytes() / buffer.len());
                device.write_at(&blocks, self.offset)?;
                self.advance(blocks.len());
            }
            _ if buffer.is_empty() => {}
            Operation::CompareAndWrite => {
                let (expected, new) = buffer.split_at(buffer.len() / 2);
                self.compare(device, expected)?;
                device.write_at(new, self.offset)?;
                self.length = 0;
            }
            _ => {
                self.use_piece(device, buffer)?;
                self.advance(mem::take(buffer).len());
            }
        }
        if self.length == 0 {
            self.flush_if_asked(device)?;
        }
        Ok(())
    }

    fn use_piece(&self, device: &dyn BlockDevice, piece: &mut [u8]) -> Result<(), StepError> {
        if self.operation == Operation::Or {
            let stored = self.read(device, piece.len())?;
            piece.iter_mut().zip(stored).for_each(|(byte, stored)| *byte |= stored);
        }
        if self.operation.writes() {
            device.write_at(piece, self.offset)?;
        }
        if matches!(self.operation, Operation::Compare | Operation::WriteAndVerify) {
            self.compare(device, piece)?;
        }
        Ok(())
    }

    fn flush_if_asked(&mut self, device: &dyn BlockDevice) -> io::Result<()> {
        if self.flush {
            device.flush()?;
            self.flush = false;
        }
        Ok(())
    }

    fn read(&self, device: &dyn BlockDevice, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        if length > 0 {
            device.read_at(&mut bytes, self.offset)?;
        }
        Ok(bytes)
    }

    fn compare(&self, device: &dyn BlockDevice, expected: &[u8]) -> Result<(), StepError> {
        let stored = self.read(device, expected.len())?;
        let difference = stored.iter().zip(expected).position(|(stored, expected)| stored != expected);
        difference.map_or(Ok(()), |index| Err(StepError::Command(Failure::Miscompare(narrow(self.passed + index)))))
    }
}
