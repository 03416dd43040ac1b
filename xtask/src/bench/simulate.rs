//! The time that `rackshare simulate` takes for 28 days of 4 clusters, 5,000 nodes and a million jobs.

use super::Setup;
use super::report::{Goal, Row, Unit};
use anyhow::ensure;
use serde_json::Value;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

const SCENARIO: &str = r#"
days = 28
cluster = [
    { name = "hpc", kind = "batch", nodes = 1500, cores_per_node = 32, synthetic = { busy = 90, jobs_per_day = 14300 } },
    { name = "htc", kind = "batch", nodes = 1000, cores_per_node = 16, synthetic = { busy = 85, jobs_per_day = 21500 }, scheduler = "fcfs" },
    { name = "cloud", kind = "on-demand", nodes = 1500, synthetic = { busy = 55 } },
    { name = "analytics", kind = "on-demand", nodes = 1000, synthetic = { busy = 50 } },
]
"#;

/// The results, by policy.
pub(super) fn simulate(rackshare: &Path, scenario: &str) -> anyhow::Result<Value> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, scenario)?;
    let output =
        Command::new(rackshare).args(["simulate", "--json"]).arg(file.path()).stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "the simulation failed");
    Ok(serde_json::from_slice::<Value>(&output.stdout)?["policies"].take())
}

pub(super) fn measure(setup: &Setup) -> anyhow::Result<Vec<Row>> {
    let row = |(policy, goal): (&str, Goal)| {
        let (scenario, mut result, mut samples) =
            (format!("policies = [{policy:?}]{SCENARIO}"), Value::Null, Vec::new());
        for _ in 0..setup.rounds {
            let start = Instant::now();
            result = simulate(&setup.rackshare, &scenario)?[policy].take();
            samples.push(start.elapsed().as_secs_f64());
        }
        let what = format!("`{policy}`: {} jobs done, {} moves", result["jobs_completed"], result["moves"]);
        Ok(Row::new(what, Unit::Seconds, samples, goal))
    };
    [("static", Goal::None), ("watermark", Goal::Under(10.0)), ("market", Goal::Under(60.0))]
        .into_iter()
        .map(row)
        .collect()
}
