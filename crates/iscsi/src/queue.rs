//! A session's outstanding commands. Those that are ready together go to the blocking pool as one batch, so a deep
//! queue costs one thread wake-up and not one each.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use tokio::task::{JoinError, JoinSet};

use crate::export::Seat;
use crate::login::Parameters;
use crate::pdu::{Header, Pdu};
use crate::task::{Need, Task};
use crate::wire::{WINDOW, Wire};

/// How many threads one session may occupy.
const MAX_BATCHES: usize = 4;
const MAX_BATCH_BYTES: usize = 1 << 20;
/// No read starts, and no write data is asked for, while this much is held in buffers.
const MAX_HELD_BYTES: usize = 4 << 20;

#[derive(Default)]
pub(crate) struct Batch {
    tasks: Vec<Task>,
    bytes: usize,
}

pub(crate) struct Queue {
    seat: Arc<Seat>,
    parameters: Parameters,
    /// In order of arrival.
    waiting: VecDeque<Task>,
    running: JoinSet<Batch>,
    running_bytes: usize,
    /// Whether what is running is a task that nothing may overtake.
    running_ordered: bool,
    arrivals: u64,
}

impl Queue {
    pub(crate) fn new(seat: Arc<Seat>, parameters: Parameters) -> Self {
        let (waiting, running) = Default::default();
        Self { seat, parameters, waiting, running, running_bytes: 0, running_ordered: false, arrivals: 0 }
    }

    pub(crate) fn arrivals(&self) -> u64 {
        self.arrivals
    }

    /// Bounds immediate commands, which the command window does not count.
    pub(crate) fn is_full(&self) -> bool {
        self.waiting.len() > WINDOW as usize
    }

    pub(crate) fn is_quiet(&self) -> bool {
        self.running.is_empty()
    }

    pub(crate) fn accept_command(&mut self, command: &Pdu, wire: &mut Wire) -> io::Result<()> {
        let task = Task::new(command, self.arrivals, &self.seat.units(), &self.parameters)?;
        wire.free_slots -= task.slots();
        self.waiting.push_back(task);
        self.arrivals += 1;
        Ok(())
    }

    /// Data for no task is dropped: it was on its way when the task was aborted.
    pub(crate) fn accept_data(&mut self, data: &Pdu) -> io::Result<()> {
        let task = self.waiting.iter_mut().find(|task| task.command.task_tag() == data.header.task_tag());
        task.map_or(Ok(()), |task| task.accept_data(data))
    }

    /// Drops the matching tasks among the first `arrivals`, and returns whether there were any.
    pub(crate) fn abort(&mut self, arrivals: u64, matches: &dyn Fn(&Header) -> bool, wire: &mut Wire) -> bool {
        let before = self.waiting.len();
        self.waiting.retain(|task| {
            let aborted = task.arrival < arrivals && matches(&task.command);
            wire.free_slots += if aborted { task.slots() } else { 0 };
            !aborted
        });
        self.waiting.len() < before
    }

    /// Moves on every task that can move.
    pub(crate) fn dispatch(&mut self, wire: &mut Wire) {
        let solicited: usize = self.waiting.iter().map(Task::solicited).sum();
        let mut held = wire.unsent() + self.running_bytes + solicited;
        // Flushes are slow, so they do not share a batch with reads and plain writes.
        let (mut plain, mut flushing) = (Batch::default(), Batch::default());
        let mut index = 0;

        while !self.running_ordered
            && let Some(task) = self.waiting.get_mut(index)
        {
            let ordered = task.is_ordered();
            let batches =
                self.running.len() + usize::from(!plain.tasks.is_empty()) + usize::from(!flushing.tasks.is_empty());
            if ordered && (index > 0 || batches > 0) {
                break;
            }
            let batch = if task.flushes() { &mut flushing } else { &mut plain };
            let has_thread = batches < MAX_BATCHES || !batch.tasks.is_empty();
            match task.need() {
                Need::Solicitation if held < MAX_HELD_BYTES => held += task.solicit(wire, &self.parameters),
                Need::Answer => {
                    task.report(wire, &self.parameters);
                    self.waiting.remove(index);
                    continue;
                }
                Need::Disk { allocates, bytes } if has_thread && (!allocates || held < MAX_HELD_BYTES) => {
                    held += if allocates { bytes } else { 0 };
                    batch.bytes += bytes;
                    batch.tasks.extend(self.waiting.remove(index));
                    self.running_ordered = ordered;
                    if batch.bytes >= MAX_BATCH_BYTES {
                        self.start(std::mem::take(batch));
                    }
                    continue;
                }
                _ => {}
            }
            if ordered {
                break;
            }
            index += 1;
        }
        self.start(plain);
        self.start(flushing);
    }

    fn start(&mut self, mut batch: Batch) {
        if batch.tasks.is_empty() {
            return;
        }
        self.running_bytes += batch.bytes;
        let seat = self.seat.clone();
        self.running.spawn_blocking(move || {
            batch.tasks.iter_mut().take_while(|_| !seat.stop().is_cancelled()).for_each(Task::work);
            batch
        });
    }

    /// Returns nothing at once if no batch is running. Safe to cancel.
    pub(crate) async fn next_finished(&mut self) -> Option<Result<Batch, JoinError>> {
        self.running.join_next().await
    }

    pub(crate) fn complete(&mut self, batch: Batch, wire: &mut Wire) {
        self.running_bytes -= batch.bytes;
        self.running_ordered = false;
        for mut task in batch.tasks {
            if !task.report(wire, &self.parameters) {
                let place = self.waiting.partition_point(|other| other.arrival < task.arrival);
                self.waiting.insert(place, task);
            }
        }
    }

    pub(crate) async fn drain(&mut self) {
        self.running.shutdown().await;
    }
}
