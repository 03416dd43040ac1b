//! `rackshare stage`: building what nodes run between tenants.

use anyhow::Context;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use rackshare_facts::Architecture;
use rackshare_stage_build::{Recipe, Versions};
use std::io::Write;
use std::path::PathBuf;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Build it into DIR/ARCHITECTURE, and print its hash
    #[command(after_help = "Example:\n  rackshare stage build /var/lib/rackshare/stage")]
    Build(Build),
}

#[derive(clap::Args)]
pub(crate) struct Build {
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    /// Of the nodes
    #[arg(long, default_value = std::env::consts::ARCH, value_parser = architecture())]
    architecture: Architecture,
    /// rackshare-agent, built for that architecture [default: the one built with this program]
    #[arg(long, value_name = "FILE")]
    agent: Option<PathBuf>,
    /// Use the versions in an earlier stage's file `packages`, not the newest
    #[arg(long, value_name = "FILE")]
    packages: Option<PathBuf>,
    /// Add the non-free firmware that some NICs need
    #[arg(long, conflicts_with = "packages")]
    nic_firmware: bool,
    /// Carry only these NIC drivers, such as `ice,mlx5_core`, which makes cold starts quicker [default: all]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    nic_drivers: Vec<String>,
}

fn architecture() -> impl TypedValueParser<Value = Architecture> {
    PossibleValuesParser::new(["x86_64", "aarch64"])
        .map(|name| if name == "x86_64" { Architecture::X86_64 } else { Architecture::Aarch64 })
}

pub(crate) fn run(Command::Build(flags): Command) -> anyhow::Result<()> {
    let Build { directory, architecture, agent, packages, nic_firmware, nic_drivers } = flags;
    let agent = agent.map_or_else(|| rackshare_stage_build::find_agent(architecture), Ok)?;
    let versions = match packages {
        Some(path) => {
            Versions::Pinned(std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?)
        }
        None => Versions::Newest { nic_firmware },
    };
    let hash = rackshare_stage_build::build(&directory, &Recipe { architecture, agent, versions, nic_drivers })?;
    Ok(writeln!(std::io::stdout(), "{hash}")?)
}
