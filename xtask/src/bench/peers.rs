//! The same work for Blazar, Ironic and Rackshare, from the scripts in xtask/peers.

use super::Setup;
use super::report::{Goal, Row, Unit};
use super::rig::{Site, output_of, scratch};
use anyhow::Context;
use std::collections::BTreeMap;
use std::process::Command;

/// The scripts' name for it, ours, its unit, and how many times better we mean to be.
type Measure = (&'static str, &'static str, Unit, f64);

const BLAZAR: &[Measure] = &[("create", "create a lease", Unit::Milliseconds, 1000.0)];
const IRONIC: &[Measure] = &[
    ("enrol", "enrol a node", Unit::Milliseconds, 10.0),
    ("list", "list 1,000 nodes", Unit::Milliseconds, 10.0),
    ("detail", "list them in detail", Unit::Milliseconds, 10.0),
    ("allocate", "allocate a node", Unit::Milliseconds, 10.0),
    ("memory", "memory", Unit::Megabytes, 4.0),
];

pub(super) fn script(setup: &Setup, name: &str) -> Command {
    let mut python = Command::new("python3");
    python.arg("-B").arg(setup.repository.join(format!("xtask/peers/{name}_bench.py")));
    python
}

pub(super) fn samples(script: &mut Command) -> anyhow::Result<BTreeMap<String, Vec<f64>>> {
    Ok(serde_json::from_slice(&output_of(script)?)?)
}

fn compare(setup: &Setup, peer: &str, measures: &[Measure]) -> anyhow::Result<Vec<Row>> {
    eprintln!("peers, {peer}");
    let (name, folder) = (peer.to_lowercase(), scratch(setup)?);
    let mut theirs = samples(script(setup, &name).arg(folder.path()))?;
    let site = Site::start(setup, "serve")?;
    let mut ours = samples(script(setup, "rackshare").arg(name).arg(site.pid().to_string()).envs(site.settings()))?;
    let mut rows = Vec::new();
    for &(key, what, unit, factor) in measures {
        let row = |who: &str, all: &mut BTreeMap<String, Vec<f64>>| {
            let samples = all.remove(key).with_context(|| format!("{who}'s script did not measure {key}"))?;
            anyhow::Ok(Row::new(format!("{who}: {what}"), unit, samples, Goal::None))
        };
        let (theirs, ours) = (row(peer, &mut theirs)?, row("Rackshare", &mut ours)?);
        let ratio = vec![theirs.median() / ours.median()];
        rows.extend([theirs, ours, Row::new(format!("{peer} ÷ Rackshare"), Unit::Times, ratio, Goal::AtLeast(factor))]);
    }
    Ok(rows)
}

pub(super) fn measure(setup: &Setup) -> anyhow::Result<Vec<Row>> {
    let mut rows = compare(setup, "Blazar", BLAZAR)?;
    rows.extend(compare(setup, "Ironic", IRONIC)?);
    Ok(rows)
}
