//! A log in the Standard Workload Format, turned into requests for leases.

use anyhow::{bail, ensure};
use rackshare_sim::trace::{Content, Hints, Job, Trace as Log};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use std::path::Path;

const MOST_JOBS: usize = 5000;
const DAY: i64 = 86_400;
/// On demand, up to a day, up to a week, and longer, in seconds.
const LEADS: [(i64, i64); 4] = [(0, 0), (1, DAY), (DAY + 1, 7 * DAY), (7 * DAY + 1, LONGEST_LEAD)];
const LONGEST_LEAD: i64 = 28 * DAY;

/// Times are in seconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Request {
    pub made: i64,
    pub start: i64,
    pub end: i64,
    pub nodes: u32,
}

impl Request {
    pub(super) fn node_hours(&self) -> f64 {
        f64::from(self.nodes) * (self.end - self.start) as f64 / 3600.0
    }
}

pub(super) struct Trace {
    pub nodes: u32,
    /// Each as if it were asked for on demand, when it was submitted.
    jobs: Vec<Request>,
}

impl Trace {
    pub(super) fn read(path: &Path) -> anyhow::Result<Self> {
        Self::of(Log::read(path, &Hints::default())?)
    }

    fn of(log: Log) -> anyhow::Result<Self> {
        let (Content::Jobs(jobs), Some((nodes, processors))) = (log.content, log.machine) else {
            bail!("its header needs the lines `; MaxNodes: N` and `; MaxProcs: N`")
        };
        let request = |job: &Job| {
            let share = (u64::from(job.cores) * u64::from(nodes)).div_ceil(processors.into());
            let nodes = u32::try_from(share).unwrap_or(nodes).min(nodes);
            Request { made: job.submit, start: job.submit, end: job.submit + i64::from(job.run), nodes }
        };
        let mut jobs: Vec<_> = jobs.iter().take(MOST_JOBS).map(request).collect();
        jobs.sort_by_key(|job| job.start);
        let trace = Self { nodes, jobs };
        ensure!(trace.hours() > 0.0, "it needs jobs that ran, submitted at different times");
        Ok(trace)
    }

    fn hours(&self) -> f64 {
        self.jobs.first().zip(self.jobs.last()).map_or(0.0, |(first, last)| (last.start - first.start) as f64 / 3600.0)
    }

    pub(super) fn node_hours(&self) -> f64 {
        self.jobs.iter().map(Request::node_hours).sum()
    }

    /// What is asked for, as a share of what there is between the first submission and the last.
    pub(super) fn load(&self) -> f64 {
        self.node_hours() / (f64::from(self.nodes) * self.hours())
    }

    /// In the order that they are made. Starts are drawn together or apart to give `load`; `shares` are the
    /// percentages of the four kinds of lead time.
    pub(super) fn requests(&self, load: f64, shares: [u32; 4], seed: u64) -> Vec<Request> {
        let (mut random, stretch) = (Xoshiro256PlusPlus::seed_from_u64(seed), self.load() / load);
        let leads: Vec<_> = LEADS.iter().zip(shares).flat_map(|(lead, share)| (0..share).map(move |_| *lead)).collect();
        let request = |job: &Request| {
            #[expect(clippy::cast_possible_truncation, reason = "whole seconds are wanted")]
            let start = LONGEST_LEAD + ((job.start - self.jobs[0].start) as f64 * stretch) as i64;
            let (least, most) = leads[random.random_range(0..leads.len())];
            Request { made: start - random.random_range(least..=most), start, end: start + job.end - job.start, ..*job }
        };
        let mut requests: Vec<_> = self.jobs.iter().map(request).collect();
        requests.sort_by_key(|request| request.made);
        requests
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jobs_become_whole_nodes_at_the_wanted_load() {
        let log = "; MaxNodes: 4\n; MaxProcs: 32\n1 0 5 3600 9\n2 10 5 -1 8\n3 7200 5 3600 16\n";
        let parse = |log| Trace::of(Log::parse(log, &Hints::default()).unwrap());
        let trace = parse(log).unwrap();
        assert_eq!(trace.load(), 0.5);
        let at = |start| Request { made: start, start, end: start + 3600, nodes: 2 };
        assert_eq!(trace.requests(1.0, [100, 0, 0, 0], 1), [at(LONGEST_LEAD), at(LONGEST_LEAD + 3600)]);
        assert!(parse("1 0 5 3600 9\n").is_err_and(|error| error.to_string().contains("MaxNodes")));
    }
}
