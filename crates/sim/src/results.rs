//! What a simulation found. Shares are fractions of 1.

use crate::scenario::Cluster;
use crate::site::Books;
use crate::sweep::Grid;
use crate::timeline::Timeline;
use crate::trace::Tally;
use crate::workload::Service;
use crate::{HOUR, Policy, ratio};
use rackshare_core::Credits;
use rackshare_strategy::Kind;
use serde::{Serialize, Serializer};
use std::collections::BTreeMap;

/// The further share of its requests that a cloud may lose, and be no worse off for what it earns.
pub(crate) const TOLERATED_REFUSALS: f64 = 0.001;

#[derive(Debug, Serialize)]
pub struct Results {
    pub policies: BTreeMap<Policy, PolicyResult>,
    /// By the cluster's name.
    pub traces: BTreeMap<String, Tally>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) sweeps: Vec<Grid>,
}

#[derive(Clone, Debug, Serialize)]
pub struct PolicyResult {
    pub duration_s: i64,
    pub utilisation: f64,
    pub mean_wait_s: f64,
    pub jobs_completed: u64,
    pub jobs_preempted: u64,
    pub requests_refused: u64,
    pub refused_share: f64,
    pub moves: u64,
    /// What silos would need, to serve as well.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub servers_for_equal_service: Option<u32>,
    #[serde(serialize_with = "by_name")]
    pub clusters: Vec<ClusterResult>,
}

#[derive(Clone, Debug, Serialize)]
pub struct ClusterResult {
    #[serde(skip)]
    pub name: String,
    pub kind: Kind,
    pub nodes: u32,
    pub node_hours: f64,
    /// Of what it owns, so one that borrows can pass 1.
    pub utilisation: f64,
    pub jobs_submitted: u64,
    pub jobs_completed: u64,
    pub jobs_preempted: u64,
    pub mean_wait_s: f64,
    pub p95_wait_s: u32,
    pub requests: u64,
    pub requests_refused: u64,
    pub refused_share: f64,
    pub moves: u64,
    pub credits_earned: Credits,
    pub credits_spent: Credits,
    /// Than under the static policy, if that was run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worse_off: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub servers_for_equal_service: Option<u32>,
    #[serde(skip)]
    pub(crate) timeline: Timeline,
}

fn by_name<S: Serializer>(clusters: &[ClusterResult], to: S) -> Result<S::Ok, S::Error> {
    to.collect_map(clusters.iter().map(|cluster| (&cluster.name, cluster)))
}

impl ClusterResult {
    pub(crate) fn new(cluster: &Cluster, mut service: Service, moves: u64, duration: i64, timeline: Timeline) -> Self {
        let only = |kind: Kind, count: u64| if cluster.kind == kind { count } else { 0 };
        let rank = (service.waits.len() * 95).div_ceil(100).checked_sub(1);
        Self {
            name: cluster.name.clone(),
            kind: cluster.kind,
            nodes: cluster.nodes,
            node_hours: service.node_seconds / HOUR as f64,
            utilisation: ratio(service.node_seconds, f64::from(cluster.nodes) * duration as f64),
            jobs_submitted: only(Kind::Batch, service.submitted),
            jobs_completed: only(Kind::Batch, service.completed),
            jobs_preempted: only(Kind::Batch, service.preempted),
            mean_wait_s: service.mean_wait(),
            p95_wait_s: rank.map_or(0, |rank| *service.waits.select_nth_unstable(rank).1),
            requests: only(Kind::OnDemand, service.submitted),
            requests_refused: service.refused,
            refused_share: service.refused_share(),
            moves,
            credits_earned: Credits::ZERO,
            credits_spent: Credits::ZERO,
            worse_off: None,
            servers_for_equal_service: None,
            timeline,
        }
    }

    /// What a batch cluster pays is within the limits that its owner set, so only its service counts.
    pub(crate) fn is_worse_than(&self, alone: &Self) -> bool {
        self.mean_wait_s > alone.mean_wait_s
            // Which jobs are still running when time is up is partly chance.
            || self.jobs_completed * 100 < alone.jobs_completed * 99
            || self.refused_share - alone.refused_share >= TOLERATED_REFUSALS
    }
}

impl PolicyResult {
    pub(crate) fn new(duration_s: i64, mut clusters: Vec<ClusterResult>, books: &[Books]) -> Self {
        for (cluster, books) in clusters.iter_mut().zip(books) {
            (cluster.credits_earned, cluster.credits_spent) = (books.earned, books.spent);
        }
        let total = |of: fn(&ClusterResult) -> u64| clusters.iter().map(of).sum::<u64>();
        let mean = |of: fn(&ClusterResult) -> f64, weight: fn(&ClusterResult) -> u64| {
            ratio(clusters.iter().map(|it| of(it) * weight(it) as f64).sum(), total(weight) as f64)
        };
        Self {
            duration_s,
            utilisation: mean(|it| it.utilisation, |it| it.nodes.into()),
            mean_wait_s: mean(|it| it.mean_wait_s, |it| it.jobs_submitted),
            jobs_completed: total(|it| it.jobs_completed),
            jobs_preempted: total(|it| it.jobs_preempted),
            requests_refused: total(|it| it.requests_refused),
            refused_share: mean(|it| it.refused_share, |it| it.requests),
            moves: total(|it| it.moves),
            servers_for_equal_service: None,
            clusters,
        }
    }
}
