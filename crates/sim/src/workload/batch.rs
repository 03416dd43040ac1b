//! A cluster with a queue. A job runs on any free cores, and one that is preempted starts again from its old place.

use super::cores::{Allocation, Cores};
use super::queue::{Least, Queue};
use super::{Load, Service, Workload};
use crate::count;
use crate::trace::Job;
use serde::Deserialize;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::sync::Arc;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scheduler {
    Fcfs,
    /// A later job may start if, by the jobs' limits, that does not delay the first in the queue.
    #[default]
    Easy,
}

/// When a job is expected to end, and which it is.
type Key = (i64, usize);

struct Running {
    start: i64,
    end: i64,
    allocation: Allocation,
}

pub struct Batch {
    jobs: Arc<[Job]>,
    scheduler: Scheduler,
    slowdown: u32,
    now: i64,
    cores: Cores,
    queue: Queue,
    running: BTreeMap<Key, Running>,
    /// A preempted job's stays until its time.
    ends: BinaryHeap<Reverse<(i64, Key)>>,
    /// Nodes that go at the next `advance`, so that one search finds the jobs of all.
    removed: BTreeSet<u32>,
    is_changed: bool,
    /// One for each job that has been submitted.
    waits: Vec<u32>,
    completed: usize,
    preempted: u64,
    core_seconds: f64,
    last_end: i64,
}

impl Batch {
    /// The jobs are in order of submission. One that touches a borrowed node takes `slowdown` percent longer.
    pub fn new(jobs: Arc<[Job]>, cores_per_node: u32, scheduler: Scheduler, slowdown: u32) -> Self {
        Self {
            scheduler,
            slowdown,
            now: 0,
            cores: Cores::new(cores_per_node),
            queue: Queue::for_jobs(jobs.len()),
            running: BTreeMap::new(),
            ends: BinaryHeap::new(),
            removed: BTreeSet::new(),
            is_changed: false,
            waits: Vec::with_capacity(jobs.len()),
            completed: 0,
            preempted: 0,
            core_seconds: 0.0,
            last_end: 0,
            jobs,
        }
    }

    fn fits(&self, cores: u32) -> bool {
        u64::from(cores) <= self.cores.free
    }

    fn enqueue(&mut self, index: usize) {
        let Job { cores, limit, .. } = self.jobs[index];
        self.queue.insert(index, Least { cores, limit });
    }

    fn start(&mut self, index: usize) {
        let job = self.jobs[index];
        let (allocation, is_borrowed) = self.cores.take(job.cores);
        let percent = i64::from(100 + if is_borrowed { self.slowdown } else { 0 });
        let [end, expected] = [job.run, job.limit].map(|time| self.now + i64::from(time) * percent / 100);
        self.waits[index] = count(self.now - job.submit);
        self.ends.push(Reverse((end, (expected, index))));
        self.running.insert((expected, index), Running { start: self.now, end, allocation });
    }

    /// How long until so many cores are expected to be free, and how many more will be then.
    fn reservation(&self, cores: u32) -> (i64, u64) {
        let (mut free, mut at) = (self.cores.free, i64::MAX);
        for &(expected, index) in self.running.keys() {
            if expected > at {
                break;
            }
            free += u64::from(self.jobs[index].cores);
            if free >= cores.into() {
                at = expected;
            }
        }
        (at - self.now, free.saturating_sub(cores.into()))
    }

    fn schedule(&mut self) {
        let head = loop {
            if self.queue.first(|least| self.fits(least.cores)).is_none() {
                return;
            }
            match self.queue.first(|_| true) {
                Some(head) if self.fits(self.jobs[head].cores) => {
                    self.queue.remove(head);
                    self.start(head);
                }
                Some(head) if self.scheduler == Scheduler::Easy => break head,
                _ => return,
            }
        };
        let (window, mut extra) = self.reservation(self.jobs[head].cores);
        let is_short = |limit: u32| i64::from(limit) <= window;
        while let Some(index) =
            self.queue.first(|it| self.fits(it.cores) && (is_short(it.limit) || u64::from(it.cores) <= extra))
        {
            if !is_short(self.jobs[index].limit) {
                extra -= u64::from(self.jobs[index].cores);
            }
            self.queue.remove(index);
            self.start(index);
        }
    }

    fn preempt(&mut self) {
        let removed = std::mem::take(&mut self.removed);
        if removed.is_empty() {
            return;
        }
        let is_hit = |_: &Key, job: &mut Running| job.allocation.iter().any(|(node, _)| removed.contains(node));
        for ((_, index), job) in self.running.extract_if(.., is_hit).collect::<Vec<_>>() {
            self.cores.give_back(&job.allocation);
            self.enqueue(index);
            self.preempted += 1;
        }
        removed.into_iter().for_each(|node| self.cores.remove(node));
    }

    fn finish_due(&mut self) {
        while let Some(&Reverse((end, key))) = self.ends.peek().filter(|next| next.0.0 <= self.now) {
            self.ends.pop();
            if let std::collections::btree_map::Entry::Occupied(job) = self.running.entry(key)
                && job.get().end == end
            {
                self.cores.give_back(&job.remove().allocation);
                self.core_seconds += f64::from(self.jobs[key.1].cores) * f64::from(self.jobs[key.1].run);
                (self.completed, self.last_end) = (self.completed + 1, end);
            }
        }
    }

    fn next_submit(&self) -> Option<i64> {
        self.jobs.get(self.waits.len()).map(|job| job.submit)
    }

    fn submit_due(&mut self) {
        while self.next_submit().is_some_and(|at| at <= self.now) {
            let index = self.waits.len();
            self.waits.push(0);
            if self.queue.cores == 0 && self.fits(self.jobs[index].cores) {
                self.start(index);
            } else {
                self.enqueue(index);
            }
        }
    }
}

impl Workload for Batch {
    fn advance(&mut self, now: i64) {
        if std::mem::take(&mut self.is_changed) {
            self.preempt();
            self.schedule();
        }
        let next = |it: &Self| it.next_submit().into_iter().chain(it.ends.peek().map(|next| next.0.0)).min();
        while let Some(at) = next(self).filter(|at| *at <= now) {
            self.now = self.now.max(at);
            self.finish_due();
            self.submit_due();
            self.schedule();
        }
        self.now = self.now.max(now);
    }

    fn join(&mut self, node: u32, borrowed: bool) {
        self.preempt();
        self.cores.join(node, borrowed);
        self.is_changed = true;
    }

    fn drain(&mut self, node: u32) {
        self.cores.drain(node);
    }

    fn remove(&mut self, node: u32) {
        if self.cores.is_idle(node) {
            self.cores.remove(node);
        } else {
            self.cores.drain(node);
            self.removed.insert(node);
            self.is_changed = true;
        }
    }

    fn is_idle(&self, node: u32) -> bool {
        self.cores.is_idle(node)
    }

    fn least_busy(&self, borrowed: bool, count: u32) -> Vec<u32> {
        self.cores.least_busy(borrowed, count)
    }

    fn load(&self) -> Load {
        let ([own, borrowed], per_node) = (self.cores.idle, u64::from(self.cores.per_node));
        let in_gaps = self.cores.free - u64::from(own + borrowed) * per_node;
        let waiting = count(self.queue.cores.saturating_sub(in_gaps).div_ceil(per_node));
        Load { busy: self.cores.staying - own - borrowed, idle: own + borrowed, borrowed_idle: borrowed, waiting }
    }

    fn finished_at(&self) -> Option<i64> {
        (self.completed == self.jobs.len()).then_some(self.last_end)
    }

    fn service(&self) -> Service {
        let wait = |(index, wait): (usize, &u32)| {
            if self.queue.has(index) { count(self.now - self.jobs[index].submit) } else { *wait }
        };
        let under_way = self.running.iter().map(|((_, index), running)| {
            let done = (self.now - running.start) as f64 / (running.end - running.start) as f64;
            done * f64::from(self.jobs[*index].cores) * f64::from(self.jobs[*index].run)
        });
        Service {
            submitted: self.waits.len() as u64,
            completed: self.completed as u64,
            refused: 0,
            preempted: self.preempted,
            waits: self.waits.iter().enumerate().map(wait).collect(),
            node_seconds: (self.core_seconds + under_way.sum::<f64>()) / f64::from(self.cores.per_node),
        }
    }
}
