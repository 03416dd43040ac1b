//! Crashes and failures at every system call of a random workload.
//!
//! The store runs on real files, and announces each change. `device` replays any prefix of those into the files that
//! a crash could leave, and a second store is opened on them.

mod device;
mod incidents;
mod workload;

use std::cell::{Cell, RefCell};
use std::time::Duration;
use std::{io, thread};

use rand::SeedableRng;
use rand::rngs::StdRng;
use rustix::io::Errno;
use tempfile::TempDir;

use self::device::{Crash, Device, Event};
use self::workload::{MERGES, Step, Workload, check};
use super::changes::Change;

#[derive(Default)]
struct Recorder {
    events: Vec<Event>,
    /// The number of the call that fails.
    failure: Option<usize>,
}

thread_local! {
    static RECORDER: RefCell<Option<Recorder>> = const { RefCell::new(None) };
    /// How long the next call takes.
    static DELAY: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

pub(super) fn announce(change: Change) -> io::Result<()> {
    thread::sleep(DELAY.take());
    RECORDER.with_borrow_mut(|recorder| {
        let Some(recorder) = recorder else { return Ok(()) };
        let fails = recorder.failure == Some(recorder.events.len());
        recorder.events.push(Event::new(&change, fails));
        if fails { Err(Errno::IO.into()) } else { Ok(()) }
    })
}

fn calls_so_far() -> usize {
    RECORDER.with_borrow(|recorder| recorder.as_ref().map_or(0, |recorder| recorder.events.len()))
}

/// In memory, where real syncs cost nothing.
fn scratch() -> TempDir {
    TempDir::new_in("/dev/shm").unwrap()
}

/// Runs a workload until it ends, cannot go on, or is well past its failure.
fn record(seed: u64, length: usize, failure: Option<usize>) -> (TempDir, Vec<Event>, Vec<Step>) {
    let directory = scratch();
    RECORDER.set(Some(Recorder { events: Vec::new(), failure }));
    let mut steps = Vec::new();
    if let Some(mut workload) = Workload::new(directory.path(), seed) {
        while steps.len() < length && failure.is_none_or(|failure| calls_so_far() < failure + 60) {
            steps.push(workload.step(MERGES.get(steps.len()).copied()));
            if workload.is_stuck {
                break;
            }
        }
    }
    (directory, RECORDER.take().unwrap().events, steps)
}

#[test]
fn a_crash_at_any_call_loses_nothing_that_was_promised() {
    for seed in 0..3 {
        let (directory, events, steps) = record(seed, 50, None);
        let (mut device, mut random) = (Device::new(directory.path()), StdRng::seed_from_u64(seed));
        for (number, event) in events.iter().enumerate() {
            device.apply(event);
            let Some(step) = steps.iter().find(|step| number < step.end) else { break };
            // Once a step's last call is made, we hold it to its promise.
            let promise = if number + 1 == step.end { &step.after } else { &step.during };
            for crash in [Crash::Kill, Crash::LoseAll, Crash::LoseSome] {
                let context = format!("seed {seed}, {crash:?} after call {number}, in {}", step.name);
                check(device.crash(crash, &mut random).path(), promise, crash == Crash::Kill, &context);
            }
        }
    }
}

#[test]
fn a_failure_of_any_call_loses_nothing_that_was_promised() {
    const SEED: u64 = 3;
    let mut random = StdRng::seed_from_u64(SEED);
    for failure in 0..record(SEED, 40, None).1.len() {
        let (directory, events, steps) = record(SEED, 40, Some(failure));
        let mut device = Device::new(directory.path());
        events.iter().for_each(|event| device.apply(event));
        let promise = steps.last().map(|step| step.after.clone()).unwrap_or_default();
        let context =
            format!("call {failure} failed; {:?}", Vec::from_iter(steps.iter().map(|step| (step.name, step.end))));
        check(directory.path(), &promise, false, &context);
        let is_sync = matches!(events.get(failure), Some(Event::FailedSync(_)));
        for crash in [Crash::Kill, Crash::LoseAll, Crash::LoseSome] {
            let is_lossless = crash == Crash::Kill && !is_sync;
            check(device.crash(crash, &mut random).path(), &promise, is_lossless, &format!("{context}; {crash:?}"));
        }
    }
}
