//! Public batch logs beside public cloud traces: what the market gains over static silos, with default strategies.

use super::report::verdict;
use super::simulate::simulate;
use anyhow::Context;
use std::path::{Path, PathBuf};

/// Each with nodes, and cores in one, that make up its machine. Large machines have fewer and larger nodes than they did,
/// to keep the runs short. The strategies were tuned on the first two.
const LOGS: [(&str, &str, u32, u32); 7] = [
    ("Gaia", "UniLu-Gaia-2014-2.swf.gz", 167, 12),
    ("RICC", "RICC-2010-2.swf.gz", 256, 32),
    ("Atlas", "LLNL-Atlas-2006-2.1-cln.swf.gz", 288, 32),
    ("Curie", "CEA-Curie-sample.swf.gz", 243, 384),
    ("HPC2N", "HPC2N-excerpt.swf.gz", 120, 2),
    ("iPSC", "NASA-iPSC-1993-3.1-cln.swf.gz", 128, 1),
    ("SURF", "surf-month-tasks.csv.gz", 277, 16),
];
/// They were tuned on the first.
const CLOUDS: [(&str, &str); 2] =
    [("Azure", "azure-2019-vm-demand-5min.csv"), ("Alibaba", "alibaba-2018-usage-5min.csv")];
/// The cloud's nodes for each of the batch cluster's.
const SIZES: [u32; 2] = [1, 4];

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// The folder that has the traces, under the names that docs/benchmarks.md gives
    folder: PathBuf,
    /// Measure this executable, and build none
    #[arg(long)]
    pub executable: Option<PathBuf>,
}

/// The static wait, and a cell for the market.
fn compare(rackshare: &Path, clusters: &str) -> anyhow::Result<(f64, String)> {
    let results = simulate(rackshare, &format!("policies = ['static', 'market']\ncluster = [{clusters}]"))?;
    let figure = |policy: &str, name: &str| results[policy][name].as_f64().context("a figure is missing");
    let (alone, shared) = (figure("static", "mean_wait_s")?, figure("market", "mean_wait_s")?);
    let refused = 100.0 * (figure("market", "refused_share")? - figure("static", "refused_share")?);
    let is_worse = ["batch", "cloud"].iter().any(|name| results["market"]["clusters"][name]["worse_off"] == true);
    let verdict = verdict(shared <= alone / 2.0 && alone > 0.0 && refused < 0.1 && !is_worse);
    Ok((alone, format!("{shared:.0} s, {refused:.3}%{}: {verdict}", if is_worse { ", worse off" } else { "" })))
}

pub(crate) fn run(flags: &Flags, rackshare: &Path) -> anyhow::Result<()> {
    let folder = std::path::absolute(&flags.folder)?;
    let clouds: Vec<_> = CLOUDS.iter().flat_map(|cloud| SIZES.map(|size| (cloud, size))).collect();
    let headings: Vec<_> = clouds.iter().map(|((name, _), size)| format!("{name} ×{size}")).collect();
    println!("| Log | Static | {} |\n| --- | ---: |{}", headings.join(" | "), " --- |".repeat(clouds.len()));
    for (name, log, nodes, cores) in LOGS {
        let (mut alone, mut cells) = (0.0, Vec::new());
        for ((_, demand), size) in &clouds {
            let (log, demand, cloud) = (folder.join(log), folder.join(demand), nodes * size);
            let clusters = format!(
                "{{ name = 'batch', kind = 'batch', trace = {log:?}, nodes = {nodes}, cores_per_node = {cores} }}, \
                 {{ name = 'cloud', kind = 'on-demand', trace = {demand:?}, nodes = {cloud} }}"
            );
            let (wait, cell) = compare(rackshare, &clusters)?;
            alone = wait;
            cells.push(cell);
        }
        println!("| {name} | {alone:.0} s | {} |", cells.join(" | "));
    }
    Ok(())
}
