//! `rackshare simulate`.

use crate::sweep::Sweep;
use crate::{Extent, Scenario, report, simulate};
use anyhow::Context;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use std::io::Write;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  rackshare simulate --report example.html\n  rackshare simulate --example > mine.toml"
)]
pub struct Flags {
    /// A TOML file that names the clusters and their traces [default: a built-in example]
    scenario: Option<PathBuf>,
    /// Also write one self-contained page, with timelines and heat maps
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// Sweep move time, reserve, priority, slowdown and load, even if the scenario has no [sweep]
    #[arg(long)]
    sweep: bool,
    /// Find the servers that silos would need for equal service, as a report or a sweep does
    #[arg(long)]
    sizing: bool,
    /// Print the built-in example's scenario, and run nothing
    #[arg(long, conflicts_with_all = ["scenario", "report", "sweep", "sizing"])]
    example: bool,
}

/// Before the runs, which can take long. A file that is there stays as it is until they are done.
fn check_report(path: &Path, flags: &Flags, scenario: &Scenario) -> anyhow::Result<()> {
    if let Ok(real) = path.canonicalize() {
        let mut inputs = scenario.clusters.iter().flat_map(|cluster| &cluster.trace).chain(&flags.scenario);
        anyhow::ensure!(
            inputs.all(|input| input.canonicalize().ok().as_ref() != Some(&real)),
            "it is one of the inputs"
        );
    }
    let folder = std::path::absolute(path)?.parent().map(Path::to_owned).unwrap_or_default();
    anyhow::ensure!(folder.is_dir() && !path.is_dir(), "name a file in a folder that exists");
    Ok(())
}

pub fn run(flags: &Flags, json: bool) -> anyhow::Result<()> {
    let mut out = std::io::stdout();
    if flags.example {
        return Ok(out.write_all(Scenario::EXAMPLE.as_bytes())?);
    }
    let example = || Scenario::parse(Scenario::EXAMPLE, Path::new(""));
    let mut scenario = flags.scenario.as_deref().map_or_else(example, Scenario::read)?;
    if flags.sweep {
        scenario.sweep.get_or_insert_with(Sweep::default);
    }
    let cannot_write = |path: &Path| format!("cannot write the report {}", path.display());
    if let Some(path) = &flags.report {
        check_report(path, flags, &scenario).with_context(|| cannot_write(path))?;
    }
    let is_sized = flags.sizing || flags.report.is_some() || scenario.sweep.is_some();
    let style = ProgressStyle::with_template("simulating {wide_bar} {pos}/{len} runs, {eta} left")?;
    let progress = ProgressBar::new(0).with_style(style).with_finish(ProgressFinish::AndClear);
    let results = simulate(&scenario, if is_sized { Extent::Sizing } else { Extent::Policies }, &progress)?;
    drop(progress);
    if let Some(path) = &flags.report {
        std::fs::write(path, report::page(&scenario, &results)).with_context(|| cannot_write(path))?;
    }
    let text = if json { serde_json::to_string_pretty(&results)? } else { report::text(&scenario, &results) };
    Ok(writeln!(out, "{text}")?)
}
