//! A log in the Standard Workload Format, turned into requests for leases.

use anyhow::{Context, ensure};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use std::io::{BufRead, BufReader};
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
        let file = std::fs::File::open(path)?;
        match path.extension().is_some_and(|extension| extension == "gz") {
            true => Self::parse(BufReader::new(flate2::read::GzDecoder::new(file))),
            false => Self::parse(BufReader::new(file)),
        }
    }

    fn parse(log: impl BufRead) -> anyhow::Result<Self> {
        let (mut nodes, mut processors, mut jobs) = (None::<u32>, None::<u32>, Vec::new());
        for (number, line) in (1..).zip(log.split(b'\n')) {
            let line = line?;
            match String::from_utf8_lossy(&line).split_whitespace().collect::<Vec<_>>()[..] {
                [";", "MaxNodes:", count, ..] => nodes = count.parse().ok(),
                [";", "MaxProcs:", count, ..] => processors = count.parse().ok(),
                [] => {}
                [first, ..] if first.starts_with(';') => {}
                ref fields => {
                    let field = |index: usize| {
                        let value = fields.get(index).and_then(|text| text.parse::<i32>().ok());
                        value.with_context(|| format!("line {number}: field {} is not a whole number", index + 1))
                    };
                    let (submitted, length, allocated) = (i64::from(field(1)?), i64::from(field(3)?), field(4)?);
                    let (nodes, processors) = (nodes.zip(processors).filter(|(nodes, all)| *nodes > 0 && *all > 0))
                        .context("its header needs the lines `; MaxNodes: N` and `; MaxProcs: N`")?;
                    if submitted >= 0 && length > 0 && allocated > 0 {
                        let share = (u64::try_from(allocated)? * u64::from(nodes)).div_ceil(processors.into());
                        let nodes = u32::try_from(share.min(nodes.into()))?;
                        jobs.push(Request { made: submitted, start: submitted, end: submitted + length, nodes });
                    }
                }
            }
            if jobs.len() == MOST_JOBS {
                break;
            }
        }
        jobs.sort_by_key(|job| job.start);
        let trace = Self { nodes: nodes.unwrap_or_default(), jobs };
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
        let trace = Trace::parse(log.as_bytes()).unwrap();
        assert_eq!(trace.load(), 0.5);
        let at = |start| Request { made: start, start, end: start + 3600, nodes: 2 };
        assert_eq!(trace.requests(1.0, [100, 0, 0, 0], 1), [at(LONGEST_LEAD), at(LONGEST_LEAD + 3600)]);
        assert!(Trace::parse("1 0 5 3600 9\n".as_bytes()).is_err_and(|error| error.to_string().contains("MaxNodes")));
    }
}
