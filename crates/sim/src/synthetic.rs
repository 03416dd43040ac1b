//! Made-up loads, for trying the simulator without a log.

use crate::trace::{Content, Job, Tally, Trace, Unit};
use crate::{DAY, MOST_JOBS, count, rounded};
use anyhow::ensure;
use rand::{Rng, RngExt};
use serde::Deserialize;
use std::f64::consts::TAU;

const STEP: i64 = 300;

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Synthetic {
    /// The percentage of the cluster that is asked for, on average.
    busy: u32,
    jobs_per_day: u32,
}

impl Default for Synthetic {
    fn default() -> Self {
        Self { busy: 70, jobs_per_day: 500 }
    }
}

/// Near to a standard normal one.
fn bell(random: &mut impl Rng) -> f64 {
    (0..3).map(|_| random.random_range(-1.0..1.0)).sum()
}

/// For each step, around 1: high in the afternoon, low at the weekend, and wandering by `drift` over some hours.
fn rhythm(end: i64, drift: f64, random: &mut impl Rng) -> Vec<f64> {
    let mut wander = 0.0;
    let level = |step: i64| {
        let at = step * STEP;
        wander = 0.99 * wander + 0.14 * drift * bell(random);
        let daily = 1.0 - 0.3 * (TAU * ((at % DAY) as f64 / DAY as f64 - 0.1)).cos();
        // The weekend comes and goes gently, around Saturday's midnight.
        let weekly = 1.0 - 0.25 * (TAU * (at as f64 / DAY as f64 - 6.0) / 7.0).cos().max(0.0);
        daily * weekly * f64::exp(wander)
    };
    let levels: Vec<_> = (0..=(end - 1) / STEP).map(level).collect();
    let mean = levels.iter().sum::<f64>() / levels.len() as f64;
    levels.into_iter().map(|level| level / mean).collect()
}

fn trace(content: Content, records: usize) -> Trace {
    let tally = Tally { format: "synthetic".into(), records: records as u64, ..Tally::default() };
    Trace { content, machine: None, tally }
}

impl Synthetic {
    pub(crate) fn check(&self) -> anyhow::Result<()> {
        ensure!((1..=1000).contains(&self.busy), "busy is a percentage, from 1 to 1000");
        ensure!(self.jobs_per_day > 0, "jobs_per_day is at least 1");
        Ok(())
    }

    pub(crate) fn demand(self, end: i64, random: &mut impl Rng) -> Trace {
        let levels = rhythm(end, 0.05, random);
        let points = (0..).zip(&levels).map(|(step, level)| (step * STEP, level * f64::from(self.busy))).collect();
        trace(Content::Demand { points, unit: Unit::Percent }, levels.len())
    }

    /// Most jobs are small and short, a few take up to an eighth of the cluster, and users ask for too much time.
    pub(crate) fn jobs(self, end: i64, cores: u64, random: &mut impl Rng) -> anyhow::Result<Trace> {
        let per_step = f64::from(self.jobs_per_day) * STEP as f64 / DAY as f64;
        ensure!(per_step * (end / STEP) as f64 <= MOST_JOBS as f64, "that is over {MOST_JOBS} jobs; ask for fewer");
        let (mut drafts, mut due) = (Vec::new(), 0.0);
        for (step, level) in (0..).zip(rhythm(end, 0.35, random)) {
            due += level * per_step;
            while due >= 1.0 {
                let doublings = (0..(cores / 8).max(1).ilog2()).take_while(|_| random.random_bool(0.6)).count();
                drafts.push((step * STEP + random.random_range(0..STEP), 1_u32 << doublings, bell(random).exp()));
                due -= 1.0;
            }
        }
        let work: f64 = drafts.iter().map(|(_, cores, length)| f64::from(*cores) * length).sum();
        let scale = cores as f64 * end as f64 * f64::from(self.busy) / 100.0 / work;
        let job = |&(submit, cores, length): &(i64, u32, f64)| {
            let run = count(rounded(length * scale)).max(1);
            Job { submit, run, limit: run.saturating_mul(random.random_range(1..=4)), cores }
        };
        Ok(trace(Content::Jobs(drafts.iter().map(job).collect()), drafts.len()))
    }
}
