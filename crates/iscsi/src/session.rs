//! The full feature phase. Nothing here waits for a disk, so pings are answered however slow the disk is.

use std::io;
use std::sync::Arc;

use bytes::Bytes;

use crate::export::Seat;
use crate::login::Parameters;
use crate::pdu::{FINAL, Header, NO_TAG, Pdu, field, opcode, violation};
use crate::queue::Queue;
use crate::scsi;
use crate::text::{self, Answers};
use crate::wire::Wire;

const MAX_PENDING_MANAGEMENT: usize = 16;

/// Reasons for a Reject packet.
const NOT_SUPPORTED: u8 = 0x05;
const TOO_MANY_IMMEDIATE: u8 = 0x06;

struct Session {
    wire: Wire,
    queue: Queue,
    parameters: Parameters,
    /// Task management and logout requests, each with the number of commands that came before it. They are answered
    /// once no disk work is running, so that an aborted write cannot land after its abort was confirmed.
    pending: Vec<(Header, u64)>,
    seat: Arc<Seat>,
}

/// Returns once the socket is closed and all disk work has ended.
pub(crate) async fn run(wire: Wire, seat: Arc<Seat>, parameters: Parameters) -> io::Result<()> {
    let queue = Queue::new(seat.clone(), parameters);
    let mut session = Session { wire, queue, parameters, pending: Vec::new(), seat: seat.clone() };
    let outcome = seat.stop().run_until_cancelled(session.serve()).await;
    seat.stop().cancel();
    drop(session.wire);
    session.queue.drain().await;
    outcome.unwrap_or(Ok(()))
}

impl Session {
    async fn serve(&mut self) -> io::Result<()> {
        loop {
            while let Some(pdu) = self.wire.next()? {
                self.handle(&pdu)?;
            }
            if self.queue.is_quiet() && self.answer_pending() {
                self.wire.say_farewell().await;
                return Ok(());
            }
            if self.pending.is_empty() {
                self.queue.dispatch(&mut self.wire);
            }
            tokio::select! {
                transferred = self.wire.transfer() => transferred?,
                Some(batch) = self.queue.next_finished() => self.queue.complete(batch?, &mut self.wire),
            }
        }
    }

    fn handle(&mut self, pdu: &Pdu) -> io::Result<()> {
        let header = &pdu.header;
        match header.opcode() {
            opcode::DATA_OUT => self.queue.accept_data(pdu)?,
            opcode::SNACK => self.reject(header, NOT_SUPPORTED),
            opcode::LOGIN | 0x07.. => return Err(violation("the opcode is not valid in a session")),
            _ if !self.wire.admit(header) => {}
            opcode::NOP_OUT => self.answer_ping(pdu),
            opcode::TEXT => self.answer_text(pdu)?,
            opcode::SCSI_COMMAND | opcode::TASK_MANAGEMENT if self.seat.identity().discovery => {
                return Err(violation("a discovery session sent a command"));
            }
            opcode::SCSI_COMMAND if header.is_immediate() && self.queue.is_full() => {
                self.reject(header, TOO_MANY_IMMEDIATE)
            }
            opcode::SCSI_COMMAND => self.queue.accept_command(pdu, &mut self.wire)?,
            _ if self.pending.len() == MAX_PENDING_MANAGEMENT => {
                return Err(violation("too many task management requests"));
            }
            opcode::TASK_MANAGEMENT | opcode::LOGOUT => self.pending.push((*header, self.queue.arrivals())),
        }
        Ok(())
    }

    fn reject(&mut self, request: &Header, reason: u8) {
        let header = Header::new(opcode::REJECT, FINAL, NO_TAG).with(field::RESPONSE, [reason]);
        self.wire.send(header, Bytes::copy_from_slice(&request.0));
    }

    fn answer_ping(&mut self, ping: &Pdu) {
        if ping.header.task_tag() != NO_TAG {
            let header =
                Header::new(opcode::NOP_IN, FINAL, ping.header.task_tag()).with_word(field::TRANSFER_TAG, NO_TAG);
            // A copy, so that a short echo does not pin the whole input buffer.
            let echo = Bytes::copy_from_slice(&ping.data[..ping.data.len().min(self.parameters.peer_segment)]);
            self.wire.send(header.with(field::LUN, ping.header.lun()), echo);
        }
    }

    /// A session learns of no target but the one whose secret it proved.
    fn answer_text(&mut self, request: &Pdu) -> io::Result<()> {
        let name = &self.seat.target().name;
        let mut answers = Answers::default();
        for (key, value) in text::parse(&request.data).ok_or_else(|| violation("the text is not key=value pairs"))? {
            if key != "SendTargets" {
                answers.push(key, "NotUnderstood");
            } else if ["All", "", name].contains(&value) {
                answers.push("TargetName", name);
                answers.push("TargetAddress", format_args!("{},1", self.wire.local_addr()?));
            }
        }
        let answers = answers.into_bytes();
        if request.header.is_final() && answers.len() <= self.parameters.peer_segment {
            let header = Header::new(opcode::TEXT_RESPONSE, FINAL, request.header.task_tag());
            self.wire.send(header.with_word(field::TRANSFER_TAG, NO_TAG), answers);
        } else {
            self.reject(&request.header, NOT_SUPPORTED);
        }
        Ok(())
    }

    /// Returns whether the initiator logged out.
    fn answer_pending(&mut self) -> bool {
        const CLOSED: u8 = 0;
        const NO_RECOVERY: u8 = 2;
        const REMOVE_FOR_RECOVERY: u8 = 2;
        for (request, arrivals) in std::mem::take(&mut self.pending) {
            let function = request.flags() & !FINAL;
            let (opcode, response) = match request.opcode() {
                opcode::LOGOUT if function == REMOVE_FOR_RECOVERY => (opcode::LOGOUT_RESPONSE, NO_RECOVERY),
                opcode::LOGOUT => (opcode::LOGOUT_RESPONSE, CLOSED),
                _ => (opcode::TASK_MANAGEMENT_RESPONSE, self.manage_tasks(function, &request, arrivals)),
            };
            self.wire
                .send(Header::new(opcode, FINAL, request.task_tag()).with(field::RESPONSE, [response]), Bytes::new());
            if (opcode, response) == (opcode::LOGOUT_RESPONSE, CLOSED) {
                return true;
            }
        }
        false
    }

    /// Each session has a task set of its own, so a reset leaves the others alone.
    fn manage_tasks(&mut self, function: u8, request: &Header, arrivals: u64) -> u8 {
        const ABORT_TASK: u8 = 1;
        const ABORT_TASK_SET: u8 = 2;
        const CLEAR_TASK_SET: u8 = 4;
        const LUN_RESET: u8 = 5;
        const TARGET_WARM_RESET: u8 = 6;
        const TASK_REASSIGN: u8 = 8;

        const COMPLETE: u8 = 0;
        const NO_SUCH_TASK: u8 = 1;
        const NO_SUCH_LUN: u8 = 2;
        const NO_REASSIGNMENT: u8 = 4;
        const UNSUPPORTED: u8 = 5;

        let has_lun = scsi::find_lun(&self.seat.units(), request.lun()).is_some();
        let mut abort = |matches: &dyn Fn(&Header) -> bool| self.queue.abort(arrivals, matches, &mut self.wire);
        match function {
            ABORT_TASK if abort(&|command| command.task_tag() == request.word(field::REFERENCED_TAG)) => COMPLETE,
            ABORT_TASK => NO_SUCH_TASK,
            ABORT_TASK_SET | CLEAR_TASK_SET | LUN_RESET if !has_lun => NO_SUCH_LUN,
            ABORT_TASK_SET | CLEAR_TASK_SET | LUN_RESET | TARGET_WARM_RESET => {
                abort(&|command| function == TARGET_WARM_RESET || command.lun() == request.lun());
                COMPLETE
            }
            TASK_REASSIGN => NO_REASSIGNMENT,
            _ => UNSUPPORTED,
        }
    }
}
