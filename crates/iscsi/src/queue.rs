//! A session's outstanding commands. What the device can do from memory is done at once, and the rest goes to the pool.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use crate::export::Seat;
use crate::login::Parameters;
use crate::pdu::{FINAL, Header, NO_TAG, Pdu, field, opcode};
use crate::pool::{Finished, Pool};
use crate::scsi::{self, Nexus};
use crate::task::{Need, Task};
use crate::wire::{Output, WINDOW};

/// No write data is asked for while this much is on its way or in hand.
const MAX_SOLICITED_BYTES: usize = 4 << 20;
/// The transfer tag of the only ping that we send.
const BARRIER_TAG: u32 = 1;

pub(crate) struct Queue {
    seat: Arc<Seat>,
    parameters: Parameters,
    nexus: Nexus,
    /// In order of arrival.
    waiting: VecDeque<Task>,
    pub(crate) pool: Pool,
    /// How many outstanding tasks there are that nothing may overtake.
    ordered: usize,
    /// Whether our ping is unanswered.
    awaits_barrier: bool,
    arrivals: u64,
    /// While set, nothing new reaches the device.
    pub(crate) is_paused: bool,
}

impl Queue {
    pub(crate) fn new(seat: Arc<Seat>, parameters: Parameters) -> Self {
        Self {
            nexus: Nexus::new(&seat.export().units()),
            pool: Pool::new(seat.clone()),
            seat,
            parameters,
            waiting: VecDeque::new(),
            ordered: 0,
            awaits_barrier: false,
            arrivals: 0,
            is_paused: false,
        }
    }

    pub(crate) fn arrivals(&self) -> u64 {
        self.arrivals
    }

    /// Bounds immediate commands, which the command window does not count.
    pub(crate) fn is_full(&self) -> bool {
        self.waiting.len() + self.pool.tasks() > WINDOW as usize
    }

    fn may_write_at_once(&self) -> bool {
        self.ordered == 0 && !self.is_paused
    }

    pub(crate) fn accept_command(&mut self, command: &Pdu, output: &mut Output) -> io::Result<()> {
        let (units, header) = (self.seat.export().units(), &command.header);
        if scsi::find_unit(&units, header.lun()).is_some_and(|unit| unit.device.is_fenced()) {
            return Err(crate::device::fenced());
        }
        let action = scsi::interpret(&mut self.nexus, &units, header.lun(), &header.bytes(field::CDB));
        let mut task = Task::new(command, self.arrivals, action, &self.parameters)?;
        output.free_slots -= task.slots();
        self.ordered += usize::from(task.is_ordered());
        task.keep(command.data, self.may_write_at_once());
        self.waiting.push_back(task);
        self.arrivals += 1;
        Ok(())
    }

    /// Data for no task is dropped: it was on its way when the task was aborted.
    pub(crate) fn accept_data(&mut self, data: &Pdu) -> io::Result<()> {
        let may_write = self.may_write_at_once();
        let task = self.waiting.iter_mut().find(|task| task.command.task_tag() == data.header.task_tag());
        task.map_or(Ok(()), |task| task.accept_data(data, may_write))
    }

    /// An answer to our ping proves that the initiator has read all that came before it.
    pub(crate) fn accept_pong(&mut self, pong: &Header, output: &mut Output) {
        if self.awaits_barrier && pong.word(field::TRANSFER_TAG) == BARRIER_TAG {
            (self.awaits_barrier, output.has_lent_pages) = (false, false);
        }
    }

    /// Drops the matching tasks among the first `arrivals`, and returns whether there were any.
    pub(crate) fn abort(&mut self, arrivals: u64, matches: &dyn Fn(&Header) -> bool, output: &mut Output) -> bool {
        let before = self.waiting.len();
        self.waiting.retain(|task| {
            let aborted = task.arrival < arrivals && matches(&task.command);
            output.free_slots += if aborted { task.slots() } else { 0 };
            self.ordered -= usize::from(aborted && task.is_ordered());
            !aborted
        });
        self.waiting.len() < before
    }

    /// Moves on every task that can move. Returns whether any waits for the output to be sent.
    pub(crate) fn dispatch(&mut self, output: &mut Output) -> bool {
        if self.is_paused || self.awaits_barrier || self.pool.runs_ordered() {
            return false;
        }
        let mut solicited = self.pool.solicited() + self.waiting.iter().map(Task::solicited).sum::<usize>();
        let (mut index, mut wants_room) = (0, false);
        while let Some(task) = self.waiting.get_mut(index) {
            let (is_ordered, need) = (task.is_ordered(), task.need());
            if is_ordered && (index > 0 || self.pool.tasks() > 0) {
                break;
            }
            if is_ordered && output.has_lent_pages && matches!(need, Need::Disk) {
                // Its write must not change an earlier read that is still in the socket.
                let ping = Header::new(opcode::NOP_IN, FINAL, NO_TAG).with(field::LUN, task.command.lun());
                output.send(ping.with_word(field::TRANSFER_TAG, BARRIER_TAG), &[]);
                self.awaits_barrier = true;
                break;
            }
            let is_over = match need {
                Need::Answer => task.report(output, &self.parameters),
                Need::Read => task.send_cached(output, &self.parameters),
                // One that holds some already goes on, or a queue of such would wait for each other.
                Need::Solicitation if solicited < MAX_SOLICITED_BYTES || task.solicited() > 0 => {
                    solicited += task.solicit(output, &self.parameters);
                    false
                }
                Need::Solicitation | Need::Data | Need::Rest | Need::Disk => false,
            };
            let lacks_room = matches!(need, Need::Read) && output.is_busy();
            if is_over {
                // What it had asked for may be what an earlier task was refused, so there is another round.
                wants_room |= task.solicited() > 0;
                self.ordered -= usize::from(is_ordered);
                self.waiting.remove(index);
                continue;
            }
            wants_room |= lacks_room;
            if matches!(need, Need::Read | Need::Disk) && !lacks_room && self.pool.has_room_for(task) {
                self.waiting.remove(index).into_iter().for_each(|task| self.pool.add(task));
            } else {
                index += 1;
            }
            if is_ordered {
                break;
            }
        }
        self.pool.start();
        wants_room
    }

    pub(crate) fn complete(&mut self, finished: Finished, output: &mut Output) {
        let tasks = match finished {
            Finished::Batch(tasks) => tasks,
            Finished::Rest => return self.waiting.iter_mut().for_each(|task| task.is_resting = false),
            Finished::Settling => return,
        };
        for mut task in tasks {
            if task.report(output, &self.parameters) {
                self.ordered -= usize::from(task.is_ordered());
                continue;
            }
            if task.is_resting {
                self.pool.rest();
            }
            let place = self.waiting.partition_point(|other| other.arrival < task.arrival);
            self.waiting.insert(place, task);
        }
    }

    /// Reservations end with their session.
    pub(crate) fn release_reservations(&self) {
        self.seat.export().units().values().for_each(|unit| unit.release(self.nexus.id));
    }
}
