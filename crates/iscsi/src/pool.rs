//! A session's work on the blocking pool.
//!
//! A slow device gets each task on a thread of its own, so that it sees the initiator's depth. A quick one gets those
//! that are ready together as one batch, since waking a thread would cost more than the work.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, mem};

use tokio::task::{JoinError, JoinSet, spawn_blocking};

use crate::export::Seat;
use crate::task::Task;
use crate::unit::Unit;

/// How many threads one session may occupy.
const MAX_BATCHES: usize = 32;
const MAX_BATCH_BYTES: usize = 1 << 20;
/// No read starts while this much is being read.
const MAX_READ_BYTES: usize = 4 << 20;
/// A device is quick if a task takes less.
const QUICK: Duration = Duration::from_micros(40);
/// The pause before writes look for space again.
const REST: Duration = Duration::from_millis(250);

pub(crate) enum Finished {
    Batch(Vec<Task>),
    Rest,
    Settling,
}

/// What some tasks hold.
#[derive(Clone, Copy, Default)]
struct Load {
    tasks: usize,
    ordered: usize,
    read: usize,
    solicited: usize,
}

impl Load {
    fn of(task: &Task) -> Self {
        Self { tasks: 1, ordered: task.is_ordered().into(), read: task.read_bytes(), solicited: task.solicited() }
    }

    fn combine(&mut self, other: Self, with: fn(usize, usize) -> usize) {
        (self.tasks, self.ordered) = (with(self.tasks, other.tasks), with(self.ordered, other.ordered));
        (self.read, self.solicited) = (with(self.read, other.read), with(self.solicited, other.solicited));
    }
}

#[derive(Default)]
struct Batch {
    tasks: Vec<Task>,
    load: Load,
    /// How long each task took, if they were plain.
    pace: Option<Duration>,
}

enum Job {
    Batch(Batch),
    Rest,
    Settling,
}

pub(crate) struct Pool {
    seat: Arc<Seat>,
    running: JoinSet<io::Result<Job>>,
    /// Plain tasks that will start together.
    gathered: Batch,
    /// Of both.
    load: Load,
    is_quick: bool,
    is_resting: bool,
}

impl Pool {
    pub(crate) fn new(seat: Arc<Seat>) -> Self {
        let (running, gathered, load) = Default::default();
        Self { seat, running, gathered, load, is_quick: false, is_resting: false }
    }

    pub(crate) fn is_quiet(&self) -> bool {
        self.running.is_empty()
    }

    pub(crate) fn tasks(&self) -> usize {
        self.load.tasks
    }

    pub(crate) fn solicited(&self) -> usize {
        self.load.solicited
    }

    pub(crate) fn runs_ordered(&self) -> bool {
        self.load.ordered > 0
    }

    pub(crate) fn has_room_for(&self, task: &Task) -> bool {
        let batches = self.running.len() + usize::from(!self.gathered.tasks.is_empty());
        batches < MAX_BATCHES && (task.read_bytes() == 0 || self.load.read < MAX_READ_BYTES)
    }

    /// Call `start` after the last.
    pub(crate) fn add(&mut self, task: Task) {
        let load = Load::of(&task);
        self.load.combine(load, usize::saturating_add);
        if !self.is_quick || !task.is_plain() {
            return self.spawn(Batch { tasks: vec![task], load, pace: None });
        }
        self.gathered.tasks.push(task);
        self.gathered.load.combine(load, usize::saturating_add);
        if self.gathered.load.read + self.gathered.load.solicited >= MAX_BATCH_BYTES {
            self.start();
        }
    }

    pub(crate) fn start(&mut self) {
        if !self.gathered.tasks.is_empty() {
            let batch = mem::take(&mut self.gathered);
            self.spawn(batch);
        }
    }

    fn spawn(&mut self, batch: Batch) {
        let seat = self.seat.clone();
        self.running.spawn(async move {
            let _thread = seat.stop().run_until_cancelled(seat.export().share.thread()).await.ok_or_else(stopped)?;
            let seat = seat.clone();
            spawn_blocking(move || run(batch, &seat)).await?.map(Job::Batch)
        });
    }

    /// Finishes after a pause.
    pub(crate) fn rest(&mut self) {
        if !mem::replace(&mut self.is_resting, true) {
            self.running.spawn(async {
                tokio::time::sleep(REST).await;
                Ok(Job::Rest)
            });
        }
    }

    /// Finishes when the calls that any session has begun on the unit have returned.
    pub(crate) fn settle(&mut self, unit: Arc<Unit>) {
        self.running.spawn(async move {
            unit.settle().await;
            Ok(Job::Settling)
        });
    }

    /// Returns nothing at once if nothing is running. Safe to cancel.
    pub(crate) async fn next(&mut self) -> Option<io::Result<Finished>> {
        let job = self.running.join_next().await?;
        Some(self.finish(job))
    }

    pub(crate) fn try_next(&mut self) -> Option<io::Result<Finished>> {
        let job = self.running.try_join_next()?;
        Some(self.finish(job))
    }

    fn finish(&mut self, job: Result<io::Result<Job>, JoinError>) -> io::Result<Finished> {
        Ok(match job?? {
            Job::Batch(batch) => {
                self.load.combine(batch.load, usize::saturating_sub);
                self.is_quick = batch.pace.map_or(self.is_quick, |pace| pace < QUICK);
                Finished::Batch(batch.tasks)
            }
            Job::Rest => {
                self.is_resting = false;
                Finished::Rest
            }
            Job::Settling => Finished::Settling,
        })
    }

    /// Call it once the seat is stopped.
    pub(crate) async fn drain(&mut self) {
        while self.running.join_next().await.is_some() {}
    }
}

fn stopped() -> io::Error {
    io::Error::new(io::ErrorKind::ConnectionAborted, "the session was stopped")
}

fn run(mut batch: Batch, seat: &Seat) -> io::Result<Batch> {
    let (began, is_plain) = (Instant::now(), batch.tasks.iter().all(Task::is_plain));
    for task in &mut batch.tasks {
        if seat.stop().is_cancelled() {
            return Err(stopped());
        }
        task.step(seat.export().target.space_wait)?;
    }
    batch.pace = is_plain.then(|| began.elapsed() / crate::pdu::narrow(batch.tasks.len()));
    Ok(batch)
}
