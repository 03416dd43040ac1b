//! A task's data, on its way from the initiator.

use std::io;

use super::Task;
use crate::login::Parameters;
use crate::pdu::{FINAL, Header, NO_TAG, Pdu, field, narrow, opcode, violation};
use crate::scsi::{Flow, Sense};
use crate::wire::Output;

/// A packet that ends inside a page waits for the next, so that the device never has to read around it.
const PAGE_BYTES: usize = 4096;

/// A run of Data-Out packets that we expect.
pub(super) struct Burst {
    transfer_tag: u32,
    next_data_sn: u32,
    end: usize,
}

impl Burst {
    pub(super) fn unsolicited(end: usize) -> Self {
        Self { transfer_tag: NO_TAG, next_data_sn: 0, end }
    }
}

impl Task {
    /// Asks for the next burst, and returns its length.
    pub(crate) fn solicit(&mut self, output: &mut Output, parameters: &Parameters) -> usize {
        let length = (self.total - self.received).min(parameters.max_burst);
        self.solicited += length;
        // Unique among a session's outstanding tasks, and never `NO_TAG`.
        let transfer_tag = (self.arrival & 0x7fff_ffff) as u32;
        self.burst = Some(Burst { transfer_tag, next_data_sn: 0, end: self.received + length });
        let header = Header::new(opcode::R2T, FINAL, self.command.task_tag())
            .with(field::LUN, self.command.lun())
            .with_word(field::TRANSFER_TAG, transfer_tag)
            .with_word(field::DATA_SN, self.next_sequence())
            .with_word(field::BUFFER_OFFSET, narrow(self.received))
            .with_word(field::DESIRED_LENGTH, narrow(length));
        output.send(header, &[]);
        length
    }

    pub(crate) fn accept_data(&mut self, pdu: &Pdu, may_write: bool) -> io::Result<()> {
        let (header, end) = (&pdu.header, self.received + pdu.data.len());
        let burst = self.burst.as_mut().ok_or_else(|| violation("write data came unasked"))?;
        let in_order = header.word(field::TRANSFER_TAG) == burst.transfer_tag
            && header.word(field::BUFFER_OFFSET) as usize == self.received;
        let stops_short = header.is_final() && end < burst.end && burst.transfer_tag != NO_TAG;
        if !in_order || end > burst.end || stops_short {
            return Err(violation("write data is out of sequence"));
        }
        let is_numbered_right = header.word(field::DATA_SN) == burst.next_data_sn;
        burst.next_data_sn = burst.next_data_sn.wrapping_add(1);
        if !is_numbered_right {
            // RFC 7143 counts this as lost data, which fails the command once its burst is over.
            self.fail(Sense::DATA_LOST.into());
        }
        self.keep(pdu.data, may_write);
        if header.is_final() {
            self.burst = None;
            self.solicited = self.solicited.min(self.buffer.len());
        }
        Ok(())
    }

    /// Writes the data from where it lies, if that is allowed and the device can. Drops what the command has no use for.
    pub(crate) fn keep(&mut self, data: &[u8], may_write: bool) {
        let useful = &data[..data.len().min(self.total.saturating_sub(self.received))];
        let burst_rest = self.burst.as_ref().map_or(0, |burst| burst.end.min(self.total).saturating_sub(self.received));
        self.received += data.len();
        let Some(work) = &mut self.work else { return };
        if useful.is_empty() || !matches!(self.flow, Flow::Out | Flow::Parameters) {
            return;
        }
        let is_whole = self.received >= self.total || useful.len().is_multiple_of(PAGE_BYTES);
        if may_write && is_whole && self.buffer.is_empty() && work.try_write(useful) {
            self.work.take_if(|work| work.is_done());
        } else {
            self.buffer.reserve_exact(burst_rest);
            self.buffer.extend_from_slice(useful);
        }
    }
}
