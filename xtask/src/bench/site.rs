//! The time of a command and the memory of an idle site, when it is empty and when it is full.

use super::Setup;
use super::report::{Goal, Row, Unit, proc_field};
use super::rig::{Site, eventually};
use anyhow::Context;
use std::time::{Duration, Instant};

const NODES: usize = 1000;
const CALLS_A_ROUND: u32 = 20;
/// Longer than a thread that has run out of work is kept.
const REST: Duration = Duration::from_secs(12);

/// Each node is in a lease of its own.
fn fill(site: &Site) -> anyhow::Result<()> {
    let row = |n| format!("n{n},sim://,52:54:00:00:{:02x}:{:02x},sw1,p{n},r{},64,256\n", n >> 8, n & 0xff, n / 40);
    let rows: String = (1..=NODES).map(row).collect();
    std::fs::write(site.folder().join("nodes.csv"), format!("name,bmc,mac,switch,port,rack,cpus,memory_gb\n{rows}"))?;
    site.run("switch add sw1 sim://")?;
    site.run("node import nodes.csv")?;
    for n in 1..=NODES {
        site.run(&format!("lease create run{n} --node n{n} --for 1d"))?;
    }
    eventually("every node is handed over", || {
        let leases = site.json("lease list")?;
        let settled = leases.as_array().context("a list is an array")?.iter().filter(|lease| lease["settled"] == true);
        Ok((settled.count() == NODES).then_some(()))
    })
}

pub(super) fn resident_megabytes(site: &Site) -> anyhow::Result<f64> {
    let size = proc_field(&format!("/proc/{}/status", site.pid()), "VmRSS")?;
    Ok(size.trim_end_matches(" kB").parse::<f64>()? * 1024.0 / 1e6)
}

/// The memory is read last, so it includes whatever serving the calls left behind.
fn survey(setup: &Setup, site: &Site, label: &str, lines: &[&str]) -> anyhow::Result<Vec<Row>> {
    eprintln!("site, {label}");
    let mut times = vec![Vec::new(); lines.len()];
    for _ in 0..setup.rounds * CALLS_A_ROUND {
        for (line, times) in lines.iter().zip(&mut times) {
            let began = Instant::now();
            site.run(line)?;
            times.push(began.elapsed().as_secs_f64() * 1e3);
        }
    }
    std::thread::sleep(REST);
    let idle =
        Row::new(format!("{label}: idle memory"), Unit::Megabytes, vec![resident_megabytes(site)?], Goal::Under(40.0));
    let call = |(line, times)| Row::new(format!("{label}: `{line}`"), Unit::Milliseconds, times, Goal::Under(30.0));
    Ok(lines.iter().zip(times).map(call).chain([idle]).collect())
}

pub(super) fn measure(setup: &Setup) -> anyhow::Result<Vec<Row>> {
    let site = Site::start(setup, "serve")?;
    let mut rows = survey(setup, &site, "Empty site", &["project show site", "node list"])?;
    fill(&site)?;
    let lines = ["node show n500", "lease show run500", "node list", "lease list"];
    rows.extend(survey(setup, &site, &format!("{NODES} nodes and leases"), &lines)?);
    Ok(rows)
}
