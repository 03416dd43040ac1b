//! A cluster that serves a request at once or never. Its work migrates freely, so only the total of cores counts.

use super::{Load, Service, Workload};
use crate::count;
use crate::trace::Job;
use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::sync::Arc;

#[derive(Default)]
pub struct OnDemand {
    requests: Arc<[Job]>,
    period: i64,
    cores_per_node: u64,
    now: i64,
    /// Its own, and borrowed ones.
    staying: [BTreeSet<u32>; 2],
    leaving: BTreeSet<u32>,
    used: u64,
    /// The end and the cores of each that runs.
    running: BinaryHeap<Reverse<(i64, u32)>>,
    service: Service,
}

impl OnDemand {
    /// The requests are in order, all end within `period`, and repeat after it.
    pub fn new(requests: Arc<[Job]>, period: i64, cores_per_node: u32) -> Self {
        Self { requests, period, cores_per_node: cores_per_node.into(), ..Self::default() }
    }

    fn next_request(&self) -> Option<Job> {
        let (round, index) = (
            self.service.submitted.checked_div(self.requests.len() as u64)?,
            self.service.submitted % self.requests.len() as u64,
        );
        let request = self.requests[count(index) as usize];
        Some(Job { submit: request.submit + round.cast_signed() * self.period, ..request })
    }

    fn staying(&self) -> u32 {
        count(self.staying[0].len() + self.staying[1].len())
    }

    fn filled(&self) -> u32 {
        count(self.used.div_ceil(self.cores_per_node))
    }

    fn present(&self) -> u32 {
        self.staying() + count(self.leaving.len())
    }

    fn pass_to(&mut self, now: i64) {
        self.service.node_seconds += self.used as f64 * (now - self.now) as f64 / self.cores_per_node as f64;
        self.now = now;
    }

    fn finish_until(&mut self, now: i64) {
        while let Some(&Reverse((end, cores))) = self.running.peek().filter(|next| next.0.0 <= now) {
            self.pass_to(end);
            self.running.pop();
            self.used -= u64::from(cores);
            self.service.completed += 1;
        }
        self.pass_to(now);
    }
}

impl Workload for OnDemand {
    fn advance(&mut self, now: i64) {
        while let Some(request) = self.next_request().filter(|request| request.submit <= now) {
            self.finish_until(request.submit);
            self.service.submitted += 1;
            if self.used + u64::from(request.cores) <= u64::from(self.staying()) * self.cores_per_node {
                self.used += u64::from(request.cores);
                self.running.push(Reverse((request.submit + i64::from(request.run), request.cores)));
            } else {
                self.service.refused += 1;
            }
        }
        self.finish_until(now);
    }

    fn join(&mut self, node: u32, borrowed: bool) {
        self.staying[usize::from(borrowed)].insert(node);
    }

    fn drain(&mut self, node: u32) {
        if self.staying.iter_mut().any(|nodes| nodes.remove(&node)) {
            self.leaving.insert(node);
        }
    }

    fn remove(&mut self, node: u32) {
        self.drain(node);
        self.leaving.remove(&node);
        while self.filled() > self.present()
            && let Some(Reverse((_, cores))) = self.running.pop()
        {
            self.used -= u64::from(cores);
            self.service.refused += 1;
            self.service.preempted += 1;
        }
    }

    fn is_idle(&self, node: u32) -> bool {
        let is_here = self.staying.iter().chain([&self.leaving]).any(|nodes| nodes.contains(&node));
        !is_here || self.filled() <= self.staying() - u32::from(!self.leaving.contains(&node))
    }

    fn least_busy(&self, borrowed: bool, count: u32) -> Vec<u32> {
        self.staying[usize::from(borrowed)].iter().rev().take(count as usize).copied().collect()
    }

    fn load(&self) -> Load {
        let busy = self.filled().min(self.staying());
        let idle = self.staying() - busy;
        Load { busy, idle, borrowed_idle: idle.min(count(self.staying[1].len())), waiting: self.filled() - busy }
    }

    fn finished_at(&self) -> Option<i64> {
        None
    }

    fn service(&self) -> Service {
        self.service.clone()
    }
}
