//! The `rackshare` executable. It puts the other crates together, and holds no rule of its own.

mod config;
mod daemon;
mod demo;
mod elastic;
mod enclave;
mod lab;
mod provisioner;
mod serve;
mod stage;

use clap::{CommandFactory, Parser, Subcommand};
use rackshare_cli::Global;
use std::io::Write;
use std::process::ExitCode;

/// Lend and lease physical servers in a shared datacentre.
#[derive(Parser)]
#[command(name = "rackshare", version)]
struct Arguments {
    #[command(flatten)]
    global: Global,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Client(Box<rackshare_cli::Command>),
    /// Run a site, with its provisioner
    Serve(serve::Flags),
    /// Run a provisioner apart from its site
    Provisioner(provisioner::Flags),
    /// Grow and shrink clusters with their demand
    Elastic(elastic::Flags),
    /// Attest and boot a lease's nodes yourself, with keys that the site never sees
    #[command(subcommand)]
    Enclave(enclave::Command),
    /// Build the boot stage, which nodes run between tenants
    #[command(subcommand)]
    Stage(stage::Command),
    /// Run a site on virtual machines
    #[command(subcommand)]
    Lab(lab::Command),
    /// Start a lab, and narrate the main job on it
    Demo(demo::Flags),
    /// Replay clusters' logs, and show what sharing would gain
    Simulate(rackshare_sim::command::Flags),
    /// Print a shell's completions
    #[command(after_help = "Example:\n  source <(rackshare completions bash)")]
    Completions { shell: clap_complete::Shell },
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "rackshare", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}

fn run(Arguments { global, command }: Arguments) -> anyhow::Result<ExitCode> {
    match command {
        Command::Client(command) => return rackshare_cli::run(&global, *command),
        Command::Enclave(command) => return enclave::run(&global, command),
        Command::Serve(flags) => serve::run(&flags),
        Command::Provisioner(flags) => provisioner::run(&global, &flags),
        Command::Elastic(flags) => elastic::run(&global, &flags),
        Command::Stage(command) => stage::run(command),
        Command::Lab(command) => lab::run(&command),
        Command::Demo(flags) => demo::run(&flags),
        Command::Simulate(flags) => rackshare_sim::command::run(&flags, global.json),
        Command::Completions { shell } => completions(shell),
    }
    .map(|()| ExitCode::SUCCESS)
}

fn main() -> ExitCode {
    rackshare_provisioner::serve_if_child();
    run(Arguments::parse()).unwrap_or_else(|error| {
        // Standard error may be a closed pipe.
        let _ = writeln!(std::io::stderr(), "error: {error:#}");
        ExitCode::FAILURE
    })
}
