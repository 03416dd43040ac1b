//! A large site with a full calendar: how fast it answers, and what ten times its size costs.

pub(super) mod workload;
mod worst;

use super::Setup;
use super::http::Api;
use super::report::{Goal, Row, Unit, table};
use super::rig::Site;
use super::site::resident_megabytes;
use anyhow::Context;
use rand::RngExt;
use serde_json::{Value, json};
use workload::{NODES, Users};

const LEASES: usize = 10_000;
const TIMED_REQUESTS: usize = 2000;
const LOADERS: usize = 16;
const STARTS: usize = 3;

/// The leases as they were granted.
fn fill(api: &Api, users: &mut Users) -> anyhow::Result<Vec<Value>> {
    let mut leases = Vec::new();
    while leases.len() < LEASES {
        let answer = api.ask("POST leases", &users.request())?;
        leases.extend(answer.granted.then_some(answer.body));
    }
    Ok(leases)
}

fn percent(part: usize, whole: usize) -> Vec<f64> {
    vec![100.0 * part as f64 / whole as f64]
}

/// Each grant is followed by a cancellation, so that the number of leases stays.
fn admission(api: &Api, users: &mut Users, leases: &mut Vec<Value>) -> anyhow::Result<Vec<Row>> {
    let (mut grants, mut refusals) = (Vec::new(), Vec::new());
    for _ in 0..TIMED_REQUESTS {
        let answer = api.ask("POST leases", &users.request())?;
        if answer.granted {
            grants.push(answer.milliseconds);
            let cancelled = leases.remove(users.random.random_range(0..LEASES));
            api.call(
                &format!("DELETE leases/{}", cancelled["id"].as_str().context("a lease has an id")?),
                &Value::Null,
            )?;
            leases.push(answer.body);
        } else {
            refusals.push(answer.milliseconds);
        }
    }
    let as_granted = std::mem::replace(leases, api.list("leases")?);
    let moved = as_granted.iter().zip(leases).filter(|(then, now)| then["nodes"] != now["nodes"]).count();
    let mut rows = vec![
        Row::new("Requests refused", Unit::Percent, percent(refusals.len(), TIMED_REQUESTS), Goal::None),
        Row::new("Leases moved since their grant", Unit::Percent, percent(moved, LEASES), Goal::None),
    ];
    for (what, times, limit) in [("Grant", grants, 10.0), ("Refusal", refusals, 50.0)] {
        let all = Row::new(what, Unit::Milliseconds, times, Goal::None);
        let tail = Row::new(format!("{what}, p99"), Unit::Milliseconds, vec![all.p99()], Goal::Under(limit));
        rows.extend([all, tail]);
    }
    Ok(rows)
}

/// The same lease, by name, on another copy of the testbed.
fn copy_of(lease: &Value, copy: usize) -> Option<Value> {
    let rename = |node: &Value| Some(format!("n{}", node.as_str()?[1..].parse::<usize>().ok()? + copy * NODES));
    let names = lease["nodes"].as_array()?.iter().map(rename).collect::<Option<Vec<_>>>()?;
    let name = format!("{}-{copy}", lease["name"].as_str()?);
    Some(json!({"name": name, "start": lease["start"], "end": lease["end"], "nodes": [{"names": names}]}))
}

/// The start-up time and the memory of a site that has so many copies of the testbed and of its calendar.
fn footprint(setup: &Setup, leases: &[Value], copies: usize) -> anyhow::Result<[Row; 2]> {
    let label = format!("{} nodes, {} leases", copies * NODES, copies * LEASES);
    eprintln!("scale, {label}");
    let mut site = Site::start(setup, "serve")?;
    workload::build(&Api::of(&site)?, copies)?;
    let load = |share: &[Value]| {
        let api = Api::of(&site)?;
        let mut all = (0..copies).flat_map(|copy| share.iter().map(move |lease| copy_of(lease, copy)));
        all.try_for_each(|lease| api.call("POST leases", &lease.context("a lease has nodes")?).map(drop))
    };
    std::thread::scope(|scope| {
        let loaders: Vec<_> = leases.chunks(LEASES / LOADERS).map(|share| scope.spawn(|| load(share))).collect();
        loaders.into_iter().try_for_each(|loader| loader.join().expect("a loader panicked"))
    })?;
    let (mut times, mut sizes) = (Vec::new(), Vec::new());
    for _ in 0..STARTS {
        times.push(site.restart()?.as_secs_f64());
        sizes.push(resident_megabytes(&site)?);
    }
    Ok([
        Row::new(format!("{label}: start-up"), Unit::Seconds, times, Goal::None),
        Row::new(format!("{label}: memory"), Unit::Megabytes, sizes, Goal::None),
    ])
}

pub(super) fn measure(setup: &Setup) -> anyhow::Result<Vec<Row>> {
    eprintln!("scale, filling the calendar");
    let site = Site::start(setup, "serve")?;
    let (api, mut users) = (Api::of(&site)?, Users::new());
    workload::build(&api, 1)?;
    let mut leases = fill(&api, &mut users)?;
    let mut rows = admission(&api, &mut users, &mut leases)?;
    eprintln!("{}", table(&rows));
    rows.extend(worst::measure(&site, &users)?);
    drop(site);
    let (small, large) = (footprint(setup, &leases, 1)?, footprint(setup, &leases, 10)?);
    for ((small, large), what) in small.into_iter().zip(large).zip(["start-up", "memory"]) {
        let growth = vec![large.median() / small.median()];
        let growth = Row::new(format!("Ten times the size: {what}"), Unit::Times, growth, Goal::NoWorseThan(10.0));
        rows.extend([small, large, growth]);
    }
    Ok(rows)
}
