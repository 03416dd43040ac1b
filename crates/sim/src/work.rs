//! From a cluster's trace to the jobs or requests that it is to run, counted from the second 0.

use crate::scenario::Cluster;
use crate::trace::{Content, Hints, Job, Tally, Trace, Unit};
use crate::workload::{Batch, OnDemand, Workload};
use crate::{LONGEST, MOST_JOBS, Scenario, count, ratio, rounded};
use anyhow::{Context, bail, ensure};
use rackshare_strategy::Kind;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;
use std::sync::Arc;

const USUAL_PEAK: u32 = 90;
/// The start of 1990. Earlier times are taken to count from a log's own beginning.
const DATED_FROM: i64 = 631_152_000;

/// A trace as jobs in order, at its own times.
struct Log {
    first: i64,
    /// A demand's last time.
    last_point: Option<i64>,
    jobs: Vec<Job>,
    tally: Tally,
    seed: u64,
}

#[derive(Clone)]
pub(crate) struct Work {
    /// In order of submission.
    pub jobs: Arc<[Job]>,
    /// Until the last of them would end, if none waited.
    pub span: i64,
    pub tally: Tally,
    seed: u64,
}

fn check_span(span: i64) -> anyhow::Result<()> {
    ensure!(span <= LONGEST, "it spans over ten years; look for a wrong time, or name the unit, as in submit_ms");
    Ok(())
}

/// Each node by which the demand rises is a request, and when it falls the latest end.
fn requests(mut points: Vec<(i64, f64)>, unit: Unit, cluster: &Cluster, tally: &mut Tally) -> anyhow::Result<Vec<Job>> {
    points.sort_by_key(|(at, _)| *at);
    let all = points.len();
    points.dedup_by_key(|(at, _)| *at);
    ensure!(
        2 * points.len() > all,
        "most of its rows repeat a time; it needs one demand for each, in seconds or dates"
    );
    tally.skip("a repeated time", all - points.len());
    let [.., (before, _), (last, _)] = points[..] else { bail!("a demand needs at least two times") };
    check_span(last - points[0].0)?;
    let (nodes, highest) = (f64::from(cluster.nodes), points.iter().map(|(_, value)| *value).fold(0.0, f64::max));
    let (per_value, read_as) = match (cluster.unit.unwrap_or(unit), cluster.peak) {
        (Unit::Nodes, None) => (1.0, "nodes".into()),
        (Unit::Cores, None) => (1.0 / f64::from(cluster.cores_per_node), "cores".into()),
        (Unit::Percent, None) => (nodes / 100.0, "a percentage of the cluster".into()),
        (_, peak) => {
            let peak = peak.unwrap_or(USUAL_PEAK);
            (ratio(nodes * f64::from(peak) / 100.0, highest), format!("a shape that peaks at {peak}% of the cluster"))
        }
    };
    tally.format += &format!(", as {read_as}");
    let (mut requests, mut open) = (Vec::<Job>::new(), Vec::new());
    for (at, value) in points.into_iter().chain([(2 * last - before, 0.0)]) {
        // A product that should be whole can come out a hair above.
        let level = count(rounded((value * per_value - 1e-9).ceil())) as usize;
        ensure!(
            requests.len() + level <= MOST_JOBS,
            "it comes to over {MOST_JOBS} requests; check its unit, or set peak"
        );
        for index in open.split_off(level.min(open.len())) {
            let request: &mut Job = &mut requests[index];
            request.run = count(at - request.submit);
        }
        while open.len() < level {
            open.push(requests.len());
            requests.push(Job { submit: at, run: 0, limit: 0, cores: cluster.cores_per_node });
        }
    }
    Ok(requests)
}

fn trace(scenario: &Scenario, cluster: &Cluster, seed: u64) -> anyhow::Result<Trace> {
    if let Some(path) = &cluster.trace {
        let (column, step) = (cluster.column.clone(), cluster.step.unwrap_or(Hints::default().step));
        return Trace::read(
            path,
            &Hints { cores_per_node: cluster.cores_per_node, column, step, decimal: cluster.decimal },
        );
    }
    let (synthetic, end) = (cluster.synthetic.unwrap_or_default(), scenario.end().unwrap_or(1) + cluster.skip.get());
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    match cluster.kind {
        Kind::Batch => synthetic.jobs(end, u64::from(cluster.nodes) * u64::from(cluster.cores_per_node), &mut random),
        Kind::OnDemand => Ok(synthetic.demand(end, &mut random)),
    }
}

/// When the trace begins, a demand's last time, and the jobs in order.
fn in_order(content: Content, cluster: &Cluster, tally: &mut Tally) -> anyhow::Result<(i64, Option<i64>, Vec<Job>)> {
    match content {
        Content::Demand { .. } if cluster.kind == Kind::Batch => {
            bail!("its trace is a demand over time, and a batch cluster needs jobs; set kind = \"on-demand\"")
        }
        Content::Demand { points, unit } => {
            let times = || points.iter().map(|(at, _)| *at);
            let (first, last) = (times().min().unwrap_or(0), times().max());
            Ok((first, last, requests(points, unit, cluster, tally)?))
        }
        Content::Jobs(mut jobs) => {
            ensure!(
                cluster.peak.is_none() && cluster.unit.is_none(),
                "peak and unit are for a demand, and these are jobs"
            );
            ensure!(jobs.len() <= MOST_JOBS, "it has over {MOST_JOBS} jobs; cut out the time to simulate");
            jobs.sort_by_key(|job| job.submit);
            Ok((jobs.first().map_or(0, |job| job.submit), None, jobs))
        }
    }
}

impl Log {
    fn read(scenario: &Scenario, index: usize) -> anyhow::Result<Self> {
        let (cluster, seed) = (&scenario.clusters[index], scenario.seed.wrapping_mul(1000).wrapping_add(index as u64));
        let Trace { content, mut tally, .. } = trace(scenario, cluster, seed)?;
        let (first, last_point, jobs) = in_order(content, cluster, &mut tally)?;
        Ok(Self { first, last_point, jobs, tally, seed })
    }

    fn last(&self) -> i64 {
        self.last_point.or(self.jobs.last().map(|job| job.submit)).unwrap_or(self.first)
    }
}

/// Dated logs of one period begin together, with the latest, since a cluster would seem idle before its log.
fn align(logs: &mut [Log]) {
    let mut dated: Vec<_> = logs.iter_mut().filter(|log| log.first >= DATED_FROM).collect();
    let latest = dated.iter().map(|log| log.first).max();
    if let Some(latest) = latest.filter(|latest| dated.iter().all(|log| *latest <= log.last())) {
        dated.iter_mut().for_each(|log| log.first = latest);
    }
}

/// The fault of the first cluster that has one, whichever was found first.
fn of_all<T>(scenario: &Scenario, each: Vec<anyhow::Result<T>>) -> anyhow::Result<Vec<T>> {
    let named = each.into_iter().zip(&scenario.clusters);
    named.map(|(it, cluster)| it.with_context(|| format!("in the cluster {:?}", cluster.name))).collect()
}

impl Work {
    pub(crate) fn of_each(scenario: &Scenario) -> anyhow::Result<Vec<Self>> {
        let logs = (0..scenario.clusters.len()).into_par_iter().map(|index| Log::read(scenario, index));
        let mut logs = of_all(scenario, logs.collect())?;
        align(&mut logs);
        let works = logs.into_par_iter().zip(&scenario.clusters).map(|(log, it)| Self::prepare(scenario, it, log));
        of_all(scenario, works.collect())
    }

    fn prepare(scenario: &Scenario, cluster: &Cluster, log: Log) -> anyhow::Result<Self> {
        let Log { first, last_point, mut jobs, mut tally, seed } = log;
        let (origin, per_node) = (first + cluster.skip.get(), cluster.cores_per_node);
        let mut leave_out = |reason, jobs: &mut Vec<Job>, is_out: &dyn Fn(&Job) -> bool| {
            let before = jobs.len();
            jobs.retain(|job| !is_out(job));
            // A demand's records are its rows, not the requests that were made of them.
            tally.skip(reason, if last_point.is_some() { 0 } else { before - jobs.len() });
        };
        if cluster.kind == Kind::Batch {
            let cores = u64::from(cluster.nodes) * u64::from(per_node);
            leave_out("wider than the cluster", &mut jobs, &|job| u64::from(job.cores) > cores);
            leave_out("outside the simulated time", &mut jobs, &|job| job.submit < origin);
        }
        let ends = jobs.iter().map(|job| job.submit + i64::from(job.run));
        let span = ends.chain(last_point).max().unwrap_or(origin) - origin;
        let end = scenario.end().map_or(i64::MAX, |end| origin + end);
        let is_outside = |job: &Job| job.submit + i64::from(job.run) <= origin || job.submit > end;
        leave_out("outside the simulated time", &mut jobs, &is_outside);
        for job in &mut jobs {
            job.run -= count(origin - job.submit);
            job.submit = (job.submit - origin).max(0);
            if cluster.exclusive {
                job.cores = job.cores.checked_next_multiple_of(per_node).unwrap_or(job.cores);
            }
        }
        let Some(last) = jobs.last() else {
            bail!("nothing of its trace is left to run ({}); check nodes, cores_per_node and skip", tally.reasons())
        };
        check_span(last.submit)?;
        Ok(Self { jobs: jobs.into(), span, tally, seed })
    }

    /// Each job is there as often as the factor says, by chance for its fraction.
    pub(crate) fn at_load(&self, cluster: &Cluster, load: f64) -> anyhow::Result<Self> {
        if cluster.kind == Kind::OnDemand || load == 1.0 {
            return Ok(self.clone());
        }
        ensure!(
            self.jobs.len() as f64 * load <= MOST_JOBS as f64,
            "a load of {load} is over {MOST_JOBS} jobs; lower it"
        );
        let mut random = Xoshiro256PlusPlus::seed_from_u64(!self.seed);
        let mut copies = || count(rounded(load.floor())) as usize + usize::from(random.random_bool(load.fract()));
        Ok(Self {
            jobs: self.jobs.iter().flat_map(|job| std::iter::repeat_n(*job, copies())).collect(),
            ..self.clone()
        })
    }

    pub(crate) fn model(&self, cluster: &Cluster, slowdown: u32) -> Box<dyn Workload> {
        match cluster.kind {
            Kind::Batch => Box::new(Batch::new(self.jobs.clone(), cluster.cores_per_node, cluster.scheduler, slowdown)),
            Kind::OnDemand => Box::new(OnDemand::new(self.jobs.clone(), self.span, cluster.cores_per_node)),
        }
    }
}
