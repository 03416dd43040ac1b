//! The state as the tenant is shown it.

use super::seat::Phase;
use super::{Judgement, Node, State, Step};
use rackshare_api::provisioning::{Standing, mesh_address};
use serde::{Deserialize, Serialize};
use std::net::Ipv4Addr;
use uuid::Uuid;

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    /// If not, all the rest is as it was when the enclave stopped.
    pub running: bool,
    pub lease: Option<String>,
    pub nodes: Vec<NodeStatus>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct NodeStatus {
    pub name: String,
    pub step: String,
    /// `passed` or `refused`.
    pub verdict: Option<String>,
    /// The approved boot that it matched, or the word for why it was refused.
    pub reason: Option<String>,
    pub standing: Option<String>,
    pub problem: Option<String>,
    /// The fingerprint that it is held to.
    pub tpm: Option<String>,
    pub volume: Option<Uuid>,
    /// Inside WireGuard.
    pub address: Option<Ipv4Addr>,
}

impl Node {
    /// With what keeps it there for good.
    fn step_in_words(&self) -> (&'static str, Option<&String>) {
        match &self.step {
            Step::Waiting if self.is_leased => ("waiting", None),
            Step::Waiting | Step::Refused { is_turned_down: true } => ("turned-down", None),
            Step::Refused { .. } => ("refused", None),
            Step::Tried(trial) if trial.failure.is_some() => ("stuck", trial.failure.as_ref()),
            Step::Tried(_) => ("airlock", None),
            Step::Seated(seat) => match &seat.phase {
                Phase::Leaving => ("leaving", None),
                Phase::Stopping { .. } => ("stopping", None),
                _ if seat.is_cut_off => ("cut-off", None),
                Phase::Connecting | Phase::Booting => ("booting", None),
                Phase::Running => ("ready", None),
                Phase::Stuck(why) => ("stuck", Some(why)),
            },
        }
    }
}

impl State {
    pub(crate) fn status(&self, running: bool, is_watched: bool) -> Status {
        let standing = |standing: &Standing| match standing {
            Standing::Failed { .. } => "failed",
            _ if !running => "stale",
            _ if !is_watched => "unwatched",
            Standing::Unproven => "unproven",
            Standing::Passed => "passed",
            Standing::Silent => "silent",
        };
        let describe = |(name, node): (&rackshare_core::Name, &Node)| {
            let (verdict, reason, refusal) = match &node.judgement {
                Some(Judgement::Passed { variant }) => (Some("passed"), Some(variant), None),
                Some(Judgement::Refused { reason, message }) => (Some("refused"), Some(reason), Some(message)),
                None => (None, None, None),
            };
            let ((step, failure), seat) = (node.step_in_words(), node.seat());
            let troubles = [refusal, seat.and_then(|seat| seat.alarm.as_ref()), failure, node.problem.as_ref()];
            let troubles: Vec<_> = troubles.into_iter().flatten().map(String::as_str).collect();
            let tpm = match &node.step {
                Step::Tried(trial) => Some(&trial.expected),
                _ => seat.map(|seat| &seat.expected),
            };
            (node.is_leased || seat.is_some() || refusal.is_some()).then(|| NodeStatus {
                name: name.to_string(),
                step: step.into(),
                verdict: verdict.map(Into::into),
                reason: reason.cloned(),
                standing: seat.map(|seat| standing(&seat.standing).into()),
                problem: (!troubles.is_empty()).then(|| troubles.join("; ")),
                tpm: tpm.map(|expected| expected.tpm.clone()),
                volume: seat.map(|seat| self.volumes[seat.volume].id),
                address: seat.map(|seat| mesh_address(seat.address())),
            })
        };
        let lease = self.lease.as_ref().map(|lease| lease.name.clone());
        Status { running, lease, nodes: self.nodes.iter().filter_map(describe).collect() }
    }
}
