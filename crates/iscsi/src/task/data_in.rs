//! A task's data, on its way to the initiator.

use bytes::Bytes;

use super::Task;
use crate::login::Parameters;
use crate::pdu::{CARRIES_STATUS, FINAL, Header, NO_TAG, field, narrow, opcode};
use crate::wire::{Output, Resident};

const MAX_SEGMENT: usize = 256 << 10;
/// Below this, two copies cost less than the system calls that avoid them.
const MIN_LENT_BYTES: usize = 64 << 10;

impl Task {
    fn next_segment(&self, parameters: &Parameters) -> usize {
        let rest_of_burst = parameters.max_burst - self.sent % parameters.max_burst;
        (self.total - self.sent).min(rest_of_burst).min(parameters.peer_segment).min(MAX_SEGMENT)
    }

    /// The last one carries the status.
    fn data_header(&mut self, length: usize, output: &mut Output, parameters: &Parameters) -> Header {
        let end = self.sent + length;
        let (flags, residual) = if end == self.total {
            output.free_slots += self.slots();
            let (flag, residual) = self.residual();
            (FINAL | CARRIES_STATUS | flag, residual)
        } else {
            (if end.is_multiple_of(parameters.max_burst) { FINAL } else { 0 }, 0)
        };
        Header::new(opcode::DATA_IN, flags, self.command.task_tag())
            .with_word(field::TRANSFER_TAG, NO_TAG)
            .with_word(field::DATA_SN, self.next_sequence())
            .with_word(field::BUFFER_OFFSET, narrow(std::mem::replace(&mut self.sent, end)))
            .with_word(field::RESIDUAL, residual)
    }

    pub(super) fn send_data(&mut self, mut data: Bytes, output: &mut Output, parameters: &Parameters) {
        while !data.is_empty() {
            let segment = data.split_to(data.len().min(self.next_segment(parameters)));
            let header = self.data_header(segment.len(), output, parameters);
            output.send_shared(header, segment);
        }
    }

    /// Sends what the device has in memory, while the output has room. Returns whether the task is over.
    pub(crate) fn send_cached(&mut self, output: &mut Output, parameters: &Parameters) -> bool {
        // Pages in a socket cannot be called back, and would show what their file holds later. LUN 0 leaves only with
        // its target, which resets the socket.
        let may_lend = output.takes_files() && self.command.lun()[1] == 0;
        while !output.is_busy() && self.sent < self.total {
            let length = self.next_segment(parameters);
            let Some(work) = &mut self.work else { break };
            let found = work.try_read(length, |device, offset| {
                if length >= MIN_LENT_BYTES
                    && may_lend
                    && let Some((file, start)) = device.backing(offset, length)
                    && let Some(range) = Resident::new(file, start, length)
                {
                    return Some(Some(range));
                }
                device.try_read_at(output.space(length), offset).then_some(None)
            });
            let Some(range) = found else { break };
            let header = self.data_header(length, output, parameters);
            match range {
                Some(range) => output.send_file(header, range),
                None => output.send_space(header, length),
            }
        }
        self.total > 0 && self.sent == self.total
    }
}
