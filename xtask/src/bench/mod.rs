//! The benchmarks. Each is a module with one function that returns its rows.

mod attest;
mod auction;
mod boot;
mod ceph;
mod cold;
mod disks;
mod elastic;
mod guest;
mod http;
mod offers;
mod peers;
mod replay;
mod report;
mod rig;
mod scale;
mod scan;
mod sharing;
mod simulate;
mod site;
mod switches;
mod tgt;
mod trust;
mod warm;
mod watch;

use anyhow::{Context, ensure};
use clap::ValueEnum;
use std::path::{Path, PathBuf};
use std::process::Command;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(crate) struct Flags {
    #[command(subcommand)]
    with_input: Option<WithInput>,
    /// [default: all of them]
    benchmarks: Vec<Benchmark>,
    /// How often a measurement is repeated, where that is not fixed
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Measure this executable, such as an earlier release, and build none
    #[arg(long)]
    executable: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum WithInput {
    /// The node-hours admitted from real traces, beside Blazar's rule
    Replay(replay::Flags),
    /// What the market gains over static silos, on public batch and cloud traces
    Sharing(sharing::Flags),
    /// A part of `disks`
    #[command(hide = true)]
    Responder,
}

#[derive(Clone, Copy, ValueEnum)]
enum Benchmark {
    /// From a request to a login prompt on the lab, beside the reference stack. It needs root
    Boot,
    /// From a request to `ssh` on a warm machine, beside the same stack. It needs root
    Warm,
    /// From a decision to borrow to a Slurm job's end, on a warm machine. It needs root
    Elastic,
    /// The time of a command, and an idle site's memory
    Site,
    /// Leases beside Blazar, and inventory beside Ironic. It installs both from PyPI
    Peers,
    /// A full calendar of 5,000 nodes, its heaviest requests, and ten times its size
    Scale,
    /// The core's time for a booking among 5,000 nodes that are on offer
    Offers,
    /// Moving one rack and 25 racks of nodes, on slow stand-ins for switches
    Switches,
    /// A recorded boot, replayed by 24 clones on Ceph, beside tgt on RBD
    Ceph,
    /// A lab guest's compile and database runs on a volume, beside a local disk. It needs root
    Guest,
    /// The iSCSI target beside tgt, and the time of a clone and a snapshot
    Disks,
    /// Quotes and IMA entries verified on one core, beside Keylime. It installs that from PyPI, and needs swtpm
    Attest,
    /// What attestation, encryption and IMA add to a warm lab machine's start and work. It needs root
    Trust,
    /// What attestation adds to a cold start. It needs root
    Cold,
    /// From an unlisted program on a lab machine to its revocation. It needs root
    Watch,
    /// A package scan beside trivy, and a scan of 1,000 clones. It installs trivy from conda-forge
    Scan,
    /// Rounds of 1,000 and 10,000 bids, and their value beside a solver's bound. It installs SciPy from PyPI
    Auction,
    /// 28 days of 5,000 nodes and a million jobs, under each of the simulator's policies
    Simulate,
}

/// What every benchmark is given.
struct Setup {
    repository: &'static Path,
    rackshare: PathBuf,
    rounds: u32,
}

fn cargo(repository: &Path, subcommand: &str) -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args([subcommand, "--target-dir", "target"]).current_dir(repository);
    // Some build scripts watch these variables, which `cargo run` set for us, and would run again.
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(describes_this_package)) {
        cargo.env_remove(name);
    }
    cargo
}

fn executable(repository: &Path, given: Option<&Path>) -> anyhow::Result<PathBuf> {
    if let Some(path) = given {
        return Ok(std::path::absolute(path)?);
    }
    ensure!(cargo(repository, "build").arg("--release").status()?.success(), "the build failed");
    Ok(repository.join("target/release/rackshare"))
}

fn describes_this_package(variable: &str) -> bool {
    variable.starts_with("CARGO_PKG_") || variable.starts_with("CARGO_MANIFEST_")
}

pub(crate) fn run(flags: &Flags) -> anyhow::Result<()> {
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).parent().context("xtask is in the repository")?;
    match &flags.with_input {
        Some(WithInput::Replay(flags)) => return replay::run(flags),
        Some(WithInput::Sharing(flags)) => {
            return sharing::run(flags, &executable(repository, flags.executable.as_deref())?);
        }
        Some(WithInput::Responder) => return disks::responder::run(),
        None => {}
    }
    let rackshare = executable(repository, flags.executable.as_deref())?;
    let setup = Setup { repository, rackshare, rounds: flags.rounds };
    let chosen = if flags.benchmarks.is_empty() { Benchmark::value_variants() } else { &flags.benchmarks };
    let mut rows = Vec::new();
    for benchmark in chosen {
        rows.extend(match benchmark {
            Benchmark::Auction => auction::measure(&setup)?,
            Benchmark::Simulate => simulate::measure(&setup)?,
            Benchmark::Boot => boot::measure(&setup)?,
            Benchmark::Warm => warm::measure(&setup)?,
            Benchmark::Elastic => elastic::measure(&setup)?,
            Benchmark::Site => site::measure(&setup)?,
            Benchmark::Peers => peers::measure(&setup)?,
            Benchmark::Scale => scale::measure(&setup)?,
            Benchmark::Offers => offers::measure()?,
            Benchmark::Guest => guest::measure(&setup)?,
            Benchmark::Switches => switches::measure(&setup)?,
            Benchmark::Ceph => ceph::measure(&setup)?,
            Benchmark::Attest => attest::measure(&setup)?,
            Benchmark::Trust => trust::measure(&setup)?,
            Benchmark::Cold => cold::measure(&setup)?,
            Benchmark::Scan => scan::measure(&setup)?,
            Benchmark::Watch => watch::measure(&setup)?,
            Benchmark::Disks => disks::measure(&setup)?,
        });
    }
    println!("{}\n\n{}", report::machine()?, report::table(&rows));
    Ok(())
}
