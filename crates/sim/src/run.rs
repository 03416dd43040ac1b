//! One run of a scenario under one policy.

use crate::results::{ClusterResult, PolicyResult};
use crate::site::{Books, Controller, Fleet, Site};
use crate::timeline::Timeline;
use crate::work::Work;
use crate::{DAY, LONGEST, Policy, Scenario};
use anyhow::ensure;
use rackshare_strategy::Kind;

const MOST_OBSERVATIONS: i64 = 50_000_000;

struct Clock<'a> {
    scenario: &'a Scenario,
    end: Option<i64>,
    timelines: Vec<Timeline>,
}

impl Clock<'_> {
    /// When the last job ended, if they all have and no other end is set.
    fn last_job(&self, fleet: &Fleet) -> Option<i64> {
        let models = self.scenario.clusters.iter().zip(&fleet.clusters);
        let mut batches = models.filter(|(cluster, _)| cluster.kind == Kind::Batch);
        batches.try_fold(0, |last, (_, model)| Some(model.finished_at()?.max(last))).filter(|_| self.end.is_none())
    }

    /// Takes a sample, and gives the time of the next observation. After the end there is none.
    fn observe(&mut self, now: i64, fleet: &Fleet) -> anyhow::Result<Option<i64>> {
        if self.end == Some(now) || self.last_job(fleet).is_some() {
            return Ok(None);
        }
        let interval = self.scenario.interval.get();
        ensure!(now < LONGEST, "jobs are still waiting after ten years; set days, or check nodes and cores_per_node");
        ensure!(
            now / interval < MOST_OBSERVATIONS,
            "it is not over after {} days; set days, or a longer interval",
            now / DAY
        );
        self.timelines.iter_mut().enumerate().for_each(|(index, timeline)| timeline.sample(now, fleet.nodes(index)));
        Ok(Some((now + interval).min(self.end.unwrap_or(i64::MAX))))
    }

    fn results(self, now: i64, fleet: &Fleet) -> (i64, Vec<ClusterResult>) {
        let duration = self.last_job(fleet).unwrap_or(now);
        let result = |(index, timeline): (usize, Timeline)| {
            let (cluster, service) = (&self.scenario.clusters[index], fleet.clusters[index].service());
            // A cloud has worked on until this observation.
            let worked = if cluster.kind == Kind::OnDemand { now } else { duration };
            ClusterResult::new(cluster, service, fleet.moves[index], worked, timeline)
        };
        (duration, self.timelines.into_iter().enumerate().map(result).collect())
    }
}

/// With no batch cluster to wait for, a run lasts as long as its longest trace.
pub(crate) fn end_of(scenario: &Scenario, works: &[Work]) -> Option<i64> {
    let has_jobs = scenario.clusters.iter().any(|cluster| cluster.kind == Kind::Batch);
    scenario.end().or(works.iter().map(|work| work.span.min(LONGEST)).max().filter(|_| !has_jobs))
}

pub(crate) fn run(scenario: &Scenario, works: &[Work], policy: Policy) -> anyhow::Result<PolicyResult> {
    let model =
        |(cluster, work): (_, &Work)| Ok(work.at_load(cluster, scenario.load)?.model(cluster, scenario.slowdown));
    let models = scenario.clusters.iter().zip(works).map(model).collect::<anyhow::Result<_>>()?;
    let owned: Vec<_> = scenario.clusters.iter().map(|cluster| cluster.nodes).collect();
    let timelines = vec![Timeline::every(scenario.interval.get()); owned.len()];
    let (mut fleet, mut now) = (Fleet::new(models, &owned), 0);
    let mut clock = Clock { scenario, end: end_of(scenario, works), timelines };
    fleet.advance(now);
    if policy == Policy::Static {
        while let Some(next) = clock.observe(now, &fleet)? {
            now = next;
            fleet.advance(now);
        }
        let (duration, clusters) = clock.results(now, &fleet);
        return Ok(PolicyResult::new(duration, clusters, &vec![Books::default(); owned.len()]));
    }
    let mut controller = Controller::new(scenario, policy, Site::open(scenario, fleet)?);
    while let Some(next) = clock.observe(now, &controller.site.fleet)? {
        controller.step()?;
        while now < next {
            now = controller.site.next_due().map_or(next, |due| due.min(next));
            controller.site.advance(now)?;
        }
    }
    let (duration, clusters) = clock.results(now, &controller.site.fleet);
    let findings = controller.site.close()?;
    ensure!(
        findings.is_empty(),
        "the simulated site is broken, which is a fault in rackshare: {}",
        findings.join("; ")
    );
    Ok(PolicyResult::new(duration, clusters, &controller.site.books))
}
