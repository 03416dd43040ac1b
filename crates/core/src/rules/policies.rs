//! The limits that a site, or one project, books within.

use crate::calendar::{Part, Span, overfull};
use crate::model::{ADDRESS, Lease, LeasePhase, Limit, Policy, Pool};
use crate::refusal::{Result, refuse};
use crate::request::PolicyUpdate;
use crate::{Actor, PolicyId, ProjectId, State, Txn};
use jiff::SignedDuration;

const QUOTAS: [Limit; 3] = [Limit::MaxNodes, Limit::MaxVlans, Limit::MaxAddresses];

fn counts(quota: Limit, pool: &Pool) -> bool {
    match pool {
        Pool::Nodes => quota == Limit::MaxNodes,
        Pool::Vlans => quota == Limit::MaxVlans,
        Pool::Resources { kind } => quota == Limit::MaxAddresses && kind.as_str() == ADDRESS,
    }
}

fn held(lease: &Lease, quota: Limit) -> usize {
    let extras = lease.extras.iter().filter(|extra| counts(quota, &extra.pool)).map(|extra| extra.units.len());
    extras.sum::<usize>() + if quota == Limit::MaxNodes { lease.nodes().count() } else { 0 }
}

fn needed(parts: &[Part], quota: Limit) -> usize {
    parts.iter().filter(|part| counts(quota, &part.pool)).map(|part| part.fixed.len() + part.least).sum()
}

fn over_quota(lease: &Lease, quota: Limit, total: usize, most: u32) -> crate::Refusal {
    let message = format!("{} would have {total} at once, and its {quota} is {most}", lease.project_name);
    crate::Refusal::new(crate::Ground::Policy, message)
}

/// Lets parts wish for no more than `spare` beyond what they need.
fn trim_wishes(parts: &mut [Part], quota: Limit, mut spare: usize) {
    for part in parts.iter_mut().filter(|part| counts(quota, &part.pool)) {
        part.most = part.most.min(part.least + spare);
        spare -= part.most - part.least;
    }
}

impl State {
    pub fn limit(&self, project: ProjectId, limit: Limit) -> Option<u32> {
        let stated = |policy| self.policies.get(policy)?.limits.get(&limit).copied();
        stated(PolicyId(project.0)).or_else(|| stated(PolicyId::SITE)).flatten()
    }

    fn time_limit(&self, project: ProjectId, limit: Limit) -> Option<SignedDuration> {
        self.limit(project, limit).map(|seconds| SignedDuration::from_secs(seconds.into()))
    }
}

impl Txn<'_> {
    /// Leases that exist keep their terms.
    pub fn update_policy(
        &mut self,
        actor: &Actor,
        project: Option<&str>,
        update: &PolicyUpdate,
    ) -> Result<Option<ProjectId>> {
        actor.require_operator()?;
        let project = project.map(|project| self.projects.find(project)).transpose()?.map(|project| project.id);
        if project.is_some() && update.set.contains_key(&Limit::MaxStageVlans) {
            refuse!(Invalid, "max_stage_vlans is the whole site's; set it without a project");
        }
        let id = project.map_or(PolicyId::SITE, |project| PolicyId(project.0));
        let mut limits = self.policies.get(id).map(|policy| policy.limits.clone()).unwrap_or_default();
        limits.retain(|limit, _| !update.unset.contains(limit));
        limits.extend(&update.set);
        if [Limit::IdleWarning, Limit::IdleGrace].iter().any(|limit| limits.get(limit) == Some(&Some(0))) {
            refuse!(Invalid, "idle_warning and idle_grace are at least a second; unset them to reclaim nothing");
        }
        let subject = project.map_or("site", |project| self.project_name(project)).to_owned();
        self.log(project, "policy.update", subject, serde_json::to_string(&limits).unwrap_or_default());
        self.put(Policy { id, limits });
        let unwatched = |lease: &&std::sync::Arc<Lease>| {
            lease.phase == LeasePhase::Active
                && !lease.alarms.warned_idle
                && project.is_none_or(|project| project == lease.project)
        };
        if update.set.contains_key(&Limit::IdleWarning) || update.unset.contains(&Limit::IdleWarning) {
            let leases: Vec<_> = self.leases.iter().filter(unwatched).map(|lease| lease.id).collect();
            leases.into_iter().for_each(|lease| self.check_idle(lease));
        }
        Ok(project)
    }

    /// The limits on time and on the number of leases. Only what a change makes longer or later is judged.
    pub(super) fn check_terms(&self, lease: &Lease, before: Option<&Lease>) -> Result<()> {
        let (project, now) = (lease.project, self.this_second());
        let open = || self.open_leases(project).count() + self.open_bids_of(project).count();
        let full = |most: &u32| before.is_none() && open() >= *most as usize;
        if let Some(most) = self.limit(project, Limit::MaxLeases).filter(full) {
            refuse!(
                Policy,
                "{} may have {most} pending and active leases (max_leases), counting open bids; end one first",
                lease.project_name
            );
        }
        if before.is_none_or(|before| before.start < lease.start) {
            self.check_lead_time(lease)?;
        }
        let length = |lease: &Lease| lease.end.duration_since(lease.start);
        if before.is_some_and(|before| length(lease) <= length(before)) {
            return Ok(());
        }
        let mut counted_from = lease.start;
        if let Some((before, window)) = before
            .filter(|before| before.phase == LeasePhase::Active)
            .zip(self.time_limit(project, Limit::ExtensionWindow))
        {
            if now < before.end - window {
                refuse!(
                    Policy,
                    "a lease can be extended only in its last {window:#} (extension_window); try again from {}",
                    before.end - window
                );
            }
            counted_from = now;
        }
        self.check_duration(lease, counted_from)
    }

    pub(super) fn check_lead_time(&self, lease: &Lease) -> Result<()> {
        let now = self.this_second();
        if let Some(most) = self.time_limit(lease.project, Limit::MaxLeadTime).filter(|most| lease.start > now + *most)
        {
            refuse!(Policy, "a lease may start at most {most:#} ahead (max_lead_time), which is {}", now + most);
        }
        Ok(())
    }

    pub(super) fn check_duration(&self, lease: &Lease, counted_from: jiff::Timestamp) -> Result<()> {
        match self.time_limit(lease.project, Limit::MaxDuration) {
            Some(most) if lease.end > counted_from + most => {
                refuse!(
                    Policy,
                    "a lease lasts at most {most:#} (max_duration); the latest possible end is {}",
                    counted_from + most
                )
            }
            _ => Ok(()),
        }
    }

    /// With the project's open bids, each of which could win any part of its window.
    fn others(&self, lease: &Lease, quota: Limit) -> impl Iterator<Item = (Span, usize)> {
        let bids = self.open_bids_of(lease.project).filter(move |_| quota == Limit::MaxNodes);
        self.other_leases(lease, quota).chain(bids.map(|bid| (bid.window(), bid.count as usize)))
    }

    /// Refuses so many more nodes for a lease's time, whatever node-hours they come to.
    pub(super) fn require_node_quota(&self, lease: &Lease, count: usize) -> Result<()> {
        let Some(most) = self.limit(lease.project, Limit::MaxNodes) else { return Ok(()) };
        let total = crate::calendar::peak(self.others(lease, Limit::MaxNodes), self.billable(lease)) + count;
        if total > most as usize { Err(over_quota(lease, Limit::MaxNodes, total, most)) } else { Ok(()) }
    }

    fn other_leases(&self, lease: &Lease, quota: Limit) -> impl Iterator<Item = (Span, usize)> {
        let own = lease.id;
        self.open_leases(lease.project)
            .filter(move |other| other.id != own)
            .map(move |other| (other.own_time(), held(other, quota)))
    }

    /// The lease's own time from now on. A turnaround counts against no quota.
    fn billable(&self, lease: &Lease) -> Span {
        Span { end: lease.end.as_second(), ..self.remaining(lease) }
    }

    /// Refuses what the parts need if it is over a quota, and cuts what they only wish for to fit.
    pub(super) fn apply_quotas(&self, lease: &Lease, parts: &mut [Part]) -> Result<()> {
        let span = self.billable(lease);
        let mut verdict = Ok(());
        for quota in QUOTAS {
            let Some(most) = self.limit(lease.project, quota).filter(|_| needed(parts, quota) > 0) else { continue };
            let total = crate::calendar::peak(self.others(lease, quota), span) + needed(parts, quota);
            trim_wishes(parts, quota, (most as usize).saturating_sub(total));
            if total > most as usize {
                verdict = Err(over_quota(lease, quota, total, most));
            }
        }
        match self.spare_node_hours(lease, parts) {
            Ok(spare) => spare.into_iter().for_each(|spare| trim_wishes(parts, Limit::MaxNodes, spare)),
            Err(refusal) => return Err(refusal),
        }
        verdict
    }

    /// How many more nodes the lease could have, if there is a limit.
    fn spare_node_hours(&self, lease: &Lease, parts: &[Part]) -> Result<Option<usize>> {
        let Some(most) = self.limit(lease.project, Limit::MaxNodeHours) else { return Ok(None) };
        let (now, span) = (self.now.as_second(), self.billable(lease));
        let node_seconds = |(span, nodes): (Span, usize)| {
            u128::from((span.end - span.start.max(now)).max(0).unsigned_abs()) * nodes as u128
        };
        let bids = self.open_bids_of(lease.project).map(|bid| (bid.last_chance(), bid.count as usize));
        let total: u128 = self
            .other_leases(lease, Limit::MaxNodes)
            .chain(bids)
            .chain([(span, needed(parts, Limit::MaxNodes))])
            .map(node_seconds)
            .sum();
        match (u128::from(most) * 3600).checked_sub(total) {
            Some(left) => Ok(Some((left / node_seconds((span, 1)).max(1)).try_into().unwrap_or(usize::MAX / 2))),
            None => refuse!(
                Policy,
                "{} would have {} node-hours booked, and its max_node_hours is {most}",
                lease.project_name,
                total.div_ceil(3600)
            ),
        }
    }

    /// When the project's other leases leave no quota for this one. None if it is over a quota at any time.
    pub(super) fn times_over_quota(&self, lease: &Lease, parts: &[Part]) -> Option<Vec<Span>> {
        self.spare_node_hours(lease, parts).ok()?;
        let mut barred = Vec::new();
        for quota in QUOTAS {
            let wanted =
                parts.iter().filter(|part| counts(quota, &part.pool)).map(|part| part.fixed.len() + part.most).sum();
            if let Some(most) = self.limit(lease.project, quota).filter(|_| wanted > 0) {
                barred.extend(overfull(
                    self.others(lease, quota),
                    self.billable(lease).onward(),
                    (most as usize).checked_sub(wanted)?,
                ));
            }
        }
        Some(barred)
    }
}
