//! All the runs that a scenario asks for, on every core.

use crate::results::{ClusterResult, Results};
use crate::run::{end_of, run};
use crate::scenario::Cluster;
use crate::work::Work;
use crate::{LONGEST, Policy, Scenario};
use indicatif::ProgressBar;
use rackshare_strategy::Kind;
use rayon::prelude::*;

/// No silo is tried that is more than this many times the cluster.
const LARGEST_SILO: u32 = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    Policies,
    /// And the servers for equal service, which takes about ten more runs of each cluster.
    Sizing,
}

/// About the fewest nodes with which a cluster, alone, serves as well as it did. None if no number does.
fn silo(cluster: &Cluster, work: &Work, end: i64, aim: &ClusterResult) -> Option<u32> {
    let is_enough = |nodes: u32| {
        let mut model = work.model(cluster, 0);
        (0..nodes).for_each(|node| model.join(node, false));
        model.advance(end);
        let service = model.service();
        service.mean_wait() <= aim.mean_wait_s && service.refused_share() <= aim.refused_share
    };
    let widest = work.jobs.iter().map(|job| job.cores).max().filter(|_| cluster.kind == Kind::Batch);
    let (mut short, mut enough) = (widest.unwrap_or(1).div_ceil(cluster.cores_per_node) - 1, cluster.nodes);
    while !is_enough(enough) {
        (short, enough) = (enough, Some(enough + enough.div_ceil(2)).filter(|it| *it <= cluster.nodes * LARGEST_SILO)?);
    }
    while enough - short > (enough / 100).max(1) {
        let middle = short.midpoint(enough);
        if is_enough(middle) { enough = middle } else { short = middle }
    }
    Some(enough)
}

/// The progress is counted in runs.
pub fn simulate(scenario: &Scenario, extent: Extent, progress: &ProgressBar) -> anyhow::Result<Results> {
    let works = Work::of_each(scenario)?;
    let silos = if extent == Extent::Sizing { works.len() } else { 0 };
    progress.inc_length((scenario.policies.len() * (1 + silos)) as u64);
    let under = |policy: &Policy| {
        let mut result = run(scenario, &works, *policy)?;
        progress.inc(1);
        let duration = result.duration_s;
        result.clusters.par_iter_mut().take(silos).zip(&scenario.clusters).zip(&works).try_for_each(
            |((aim, cluster), work)| {
                let end =
                    end_of(scenario, &works).unwrap_or(if cluster.kind == Kind::Batch { LONGEST } else { duration });
                aim.servers_for_equal_service = silo(cluster, &work.at_load(cluster, scenario.load)?, end, aim);
                progress.inc(1);
                anyhow::Ok(())
            },
        )?;
        result.servers_for_equal_service = result.clusters.iter().map(|it| it.servers_for_equal_service).sum();
        anyhow::Ok((*policy, result))
    };
    let sweep = || scenario.sweep.as_ref().map_or(Ok(Vec::new()), |sweep| sweep.run(scenario, &works, progress));
    // The slowest is begun first.
    let (policies, sweeps) = rayon::join(|| scenario.policies.par_iter().rev().map(under).collect(), sweep);
    let names = scenario.clusters.iter().map(|cluster| cluster.name.clone());
    let traces = names.zip(works.iter().map(|work| work.tally.clone())).collect();
    let policies: anyhow::Result<_> = policies;
    let mut results = Results { policies: policies?, traces, sweeps: sweeps? };
    if let Some(alone) = results.policies.get(&Policy::Static).cloned() {
        for result in results.policies.values_mut().skip(1) {
            let pairs = result.clusters.iter_mut().zip(&alone.clusters);
            pairs.for_each(|(cluster, alone)| cluster.worse_off = Some(cluster.is_worse_than(alone)));
        }
    }
    Ok(results)
}
