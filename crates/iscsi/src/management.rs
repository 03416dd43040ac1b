//! Task management and logout. Each is answered once no disk work that it concerns is running, so that an aborted write
//! cannot land after its abort was confirmed.

use std::io;

use crate::export::Seat;
use crate::pdu::{FINAL, Header, field, opcode, violation};
use crate::queue::Queue;
use crate::scsi;
use crate::wire::Output;

const MAX_PENDING: usize = 16;

const ABORT_TASK: u8 = 1;
const ABORT_TASK_SET: u8 = 2;
const CLEAR_TASK_SET: u8 = 4;
const LUN_RESET: u8 = 5;
const WARM_RESET: u8 = 6;
const COLD_RESET: u8 = 7;
const TASK_REASSIGN: u8 = 8;

const COMPLETE: u8 = 0;
const NO_SUCH_TASK: u8 = 1;
const NO_SUCH_LUN: u8 = 2;
const NO_REASSIGNMENT: u8 = 4;
const UNSUPPORTED: u8 = 5;

const REMOVE_FOR_RECOVERY: u8 = 2;
const NO_RECOVERY: u8 = 2;

/// Each request, with the number of commands that came before it.
#[derive(Default)]
pub(crate) struct Management(Vec<(Header, u64)>);

fn function(request: &Header) -> u8 {
    request.flags() & !FINAL
}

impl Management {
    /// A reset stops every session's commands at once. Other sessions see theirs fail with a unit attention.
    pub(crate) fn accept(&mut self, request: &Header, seat: &Seat, queue: &mut Queue) -> io::Result<()> {
        if self.0.len() == MAX_PENDING {
            return Err(violation("too many task management requests"));
        }
        self.0.push((*request, queue.arrivals()));
        queue.is_paused = true;
        let units = seat.export().units();
        let reset: Vec<_> = match (request.opcode(), function(request)) {
            (opcode::TASK_MANAGEMENT, LUN_RESET) => scsi::find_unit(&units, request.lun()).into_iter().collect(),
            (opcode::TASK_MANAGEMENT, WARM_RESET | COLD_RESET) => units.values().collect(),
            _ => Vec::new(),
        };
        for unit in reset {
            unit.reset();
            queue.pool.settle(unit.clone());
        }
        Ok(())
    }

    /// Answers what can be answered. Returns whether the session is over.
    pub(crate) fn answer(&mut self, seat: &Seat, queue: &mut Queue, output: &mut Output) -> bool {
        if self.0.is_empty() || !queue.pool.is_quiet() {
            return false;
        }
        queue.is_paused = false;
        for (request, arrivals) in self.0.drain(..) {
            let (opcode, response, is_over) = match (request.opcode(), function(&request)) {
                (opcode::LOGOUT, REMOVE_FOR_RECOVERY) => (opcode::LOGOUT_RESPONSE, NO_RECOVERY, false),
                (opcode::LOGOUT, _) => (opcode::LOGOUT_RESPONSE, COMPLETE, true),
                (_, COLD_RESET) => {
                    seat.stop_others();
                    (opcode::TASK_MANAGEMENT_RESPONSE, COMPLETE, true)
                }
                _ => (opcode::TASK_MANAGEMENT_RESPONSE, abort(&request, arrivals, seat, queue, output), false),
            };
            output.send(Header::new(opcode, FINAL, request.task_tag()).with(field::RESPONSE, [response]), &[]);
            if is_over {
                return true;
            }
        }
        false
    }
}

/// Each session has a task set of its own, so clearing one leaves the others alone.
fn abort(request: &Header, arrivals: u64, seat: &Seat, queue: &mut Queue, output: &mut Output) -> u8 {
    let has_lun = scsi::find_unit(&seat.export().units(), request.lun()).is_some();
    let mut abort = |matches: &dyn Fn(&Header) -> bool| queue.abort(arrivals, matches, output);
    match function(request) {
        ABORT_TASK if abort(&|command| command.task_tag() == request.word(field::REFERENCED_TAG)) => COMPLETE,
        ABORT_TASK => NO_SUCH_TASK,
        ABORT_TASK_SET | CLEAR_TASK_SET | LUN_RESET if !has_lun => NO_SUCH_LUN,
        function @ (ABORT_TASK_SET | CLEAR_TASK_SET | LUN_RESET | WARM_RESET) => {
            abort(&|command| function == WARM_RESET || command.lun() == request.lun());
            COMPLETE
        }
        TASK_REASSIGN => NO_REASSIGNMENT,
        _ => UNSUPPORTED,
    }
}
