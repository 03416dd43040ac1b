//! A batch's jobs, and how far each has come from one round to the next.

use crate::Batch;
use crate::config::{Config, Step};
use crate::dialects::Commands;
use crate::plan::{Job, Member, Planner};
use rackshare_core::PortName;
use rackshare_core::model::{Dialect, Interface};
use std::collections::BTreeMap;

pub(crate) struct Progress {
    pub job: Job,
    pub last: Vec<Step>,
    pub complaint: Option<String>,
    pub failure: Option<String>,
}

/// What goes out in one round trip.
pub(crate) struct Round {
    pub commands: Commands,
    /// If all goes well, nothing is left to do after it.
    pub is_last: bool,
}

pub(crate) fn jobs(dialect: Dialect, batch: &Batch, failures: &mut BTreeMap<PortName, String>) -> Vec<Progress> {
    let mut jobs = Vec::new();
    let mut bonds: BTreeMap<u16, Vec<Member>> = BTreeMap::new();
    let mut taken = BTreeMap::new();
    let uplinks = batch.uplinks.iter().map(|name| (name, None));
    for (name, wanted) in uplinks.chain(batch.ports.iter().map(|(name, wanted)| (name, Some(wanted.clone())))) {
        let Some(port) = dialect.recognise(name.as_str()).filter(|port| wanted.is_none() || !port.is_bond()) else {
            failures.insert(name.clone(), "it is not the name of a physical port".into());
            continue;
        };
        if let Some(other) = taken.insert(port.clone(), name) {
            failures.insert(name.clone(), format!("it is also given as {other}"));
            continue;
        }
        match wanted.map(|wanted| Member { name: name.clone(), port: port.clone(), wanted }) {
            None => jobs.push(Job::Uplink(name.clone(), port)),
            Some(member) => match member.wanted.bond {
                Some(bond) => bonds.entry(bond.id).or_default().push(member),
                None => jobs.push(Job::Ports(vec![member])),
            },
        }
    }
    let jobs = jobs.into_iter().chain(bonds.into_values().map(Job::Ports));
    jobs.map(|job| Progress { job, last: Vec::new(), complaint: None, failure: None }).collect()
}

pub(crate) fn next_round(planner: &Planner, jobs: &mut [Progress], out_of_rounds: bool) -> Round {
    let mut after = planner.config.clone();
    let mut commands = Vec::new();
    let mut spell = |after: &mut Config, job: Option<usize>, steps: &[Step]| {
        for step in steps {
            let step = match step {
                // An earlier job may have made some.
                Step::Create(vlans) => &Step::Create(vlans - &after.vlans),
                other => other,
            };
            commands.extend(planner.speech.spell(step, after).into_iter().map(|command| (job, command)));
            after.expect(step);
        }
    };
    for (index, progress) in jobs.iter_mut().enumerate() {
        let steps = match progress.failure.take().map_or_else(|| planner.next(&progress.job), Err) {
            Ok(steps) if steps.is_empty() || (steps != progress.last && !out_of_rounds) => steps,
            stuck => {
                let ignored = || "the switch took the commands and did not carry them out".into();
                progress.failure = Some(stuck.err().or(progress.complaint.clone()).unwrap_or_else(ignored));
                planner.give_up(&progress.job)
            }
        };
        spell(&mut after, Some(index), &steps);
        progress.last = steps;
    }
    let retiring = planner.retire_bonds(&after);
    spell(&mut after, None, &retiring);
    let planner = Planner { config: &after, ..*planner };
    let is_done = |progress: &Progress| progress.failure.is_some() || planner.next(&progress.job) == Ok(Vec::new());
    Round { commands: planner.speech.wrap(commands), is_last: jobs.iter().all(is_done) }
}

/// A refused commit undoes every job. If the switch names the ports at fault, the others get another try.
pub(crate) fn blame(dialect: Dialect, jobs: &mut [Progress], complaint: &str) {
    let words = complaint.split(|c: char| !c.is_ascii_alphanumeric() && !"/:-".contains(c));
    let named: Vec<_> = words.filter_map(|word| dialect.recognise(word.trim_end_matches(':'))).collect();
    let is_named = |job: &Job| {
        let bond = if let Job::Ports(members) = job { members[0].wanted.bond.map(|bond| bond.id) } else { None };
        let is_ours = |other: &Interface| job.ports().iter().any(|(_, port)| *port == other);
        named.iter().any(|other| is_ours(other) || (bond.is_some() && other.bond_id() == bond))
    };
    let anyone = jobs.iter().any(|progress| is_named(&progress.job));
    for progress in jobs.iter_mut().filter(|progress| !progress.last.is_empty()) {
        if anyone && !is_named(&progress.job) {
            progress.last.clear();
        } else {
            progress.complaint.get_or_insert_with(|| format!("the switch refused the change: {complaint}"));
        }
    }
}
