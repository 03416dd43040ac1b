//! `rackshare enclave`: a tenant's own provisioner and verifier. Only `run` speaks to the site.

use anyhow::{Context, Result};
use rackshare_api::provisioning::Since;
use rackshare_cli::{FeedArgs, OutputArgs, PlanArgs};
use rackshare_cli::{Fields, Global, Output, SshFlags, SshRoute, View, note, public_keys, run_to_end, splice, table};
use rackshare_enclave::{Config, NodeStatus, Remote};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Serve a lease in the foreground, until it ends
    #[command(after_help = "\
It finds its site as every command does, and needs root for its legs.

Example:
  rackshare lease create own --nodes 2 --for 7d --no-boot-service --network secret
  rackshare enclave run enclave.toml")]
    Run(File),
    /// Show each node's step, verdict and standing
    Status(File),
    /// Log in to a node, through the enclave
    #[command(after_help = "Example:\n  rackshare enclave ssh enclave.toml n1 -- uname -a")]
    Ssh {
        #[command(flatten)]
        file: File,
        #[command(flatten)]
        flags: SshFlags,
    },
    /// Start a node anew, which raises no alarm and ends a failure
    Restart {
        #[command(flatten)]
        file: File,
        /// The node's name
        node: String,
    },
    /// Scan a node's volume or the image, with the enclave's own key
    #[command(after_help = "Example:\n  rackshare enclave scan enclave.toml n1 --since last-scan --fail-on high")]
    Scan(Scan),
}

#[derive(clap::Args)]
pub(crate) struct Scan {
    #[command(flatten)]
    file: File,
    /// The node's name
    #[arg(required_unless_present = "image")]
    node: Option<String>,
    /// Scan the image that new volumes are cloned from
    #[arg(long, conflicts_with_all = ["node", "since"])]
    image: bool,
    /// What changes are told from: image or last-scan
    #[arg(long, value_name = "WHAT", default_value_t)]
    since: Since,
    #[command(flatten)]
    plan: PlanArgs,
    #[command(flatten)]
    feeds: FeedArgs,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(clap::Args)]
pub(crate) struct File {
    /// The enclave's TOML file
    config: PathBuf,
}

#[derive(serde::Serialize)]
struct Row<'a>(&'a NodeStatus);

impl View for Row<'_> {
    const COLUMNS: &'static [&'static str] = &["name", "step", "verdict", "reason", "standing", "address", "problem"];

    fn fields(&self) -> Fields {
        let (node, text) = (self.0, |value: &Option<String>| value.clone().unwrap_or_default());
        vec![
            ("name", node.name.clone()),
            ("step", node.step.clone()),
            ("verdict", text(&node.verdict)),
            ("reason", text(&node.reason)),
            ("standing", text(&node.standing)),
            ("address", node.address.map(|address| address.to_string()).unwrap_or_default()),
            ("problem", text(&node.problem)),
        ]
    }
}

fn serve(global: &Global, file: &Path) -> Result<ExitCode> {
    let (config, client) = (Config::read(file)?, global.client()?);
    let ssh_keys = config.ssh_keys.iter().map(|file| public_keys(file)).collect::<Result<Vec<_>>>()?.concat();
    crate::daemon::run(async |stop| rackshare_enclave::run(config, ssh_keys, client, stop).await)?;
    Ok(ExitCode::SUCCESS)
}

async fn status(file: &Path, out: Output) -> Result<ExitCode> {
    let status = Remote::of(&Config::read(file)?)?.status().await?;
    if !status.running {
        note("The enclave is not running, so this is stale.");
    } else if status.nodes.is_empty() {
        note("The enclave has no nodes yet; its log says what it waits for.");
    }
    out.either(&status, || table(&status.nodes.iter().map(Row).collect::<Vec<_>>()))?;
    Ok(ExitCode::SUCCESS)
}

async fn restart(file: &Path, node: &str, out: Output) -> Result<ExitCode> {
    Remote::of(&Config::read(file)?)?.restart(node).await?;
    let restarting = std::collections::BTreeMap::from([("restarting", node)]);
    out.say(&restarting, format_args!("{node} is starting anew; `rackshare enclave status` follows it."))?;
    Ok(ExitCode::SUCCESS)
}

async fn scan(global: &Global, Scan { file, node, since, plan, feeds, output, .. }: Scan) -> Result<ExitCode> {
    output.check(global)?;
    feeds.check()?;
    let (remote, scanned_at) = (Remote::of(&Config::read(&file.config)?)?, jiff::Timestamp::now());
    let observed = remote.scan(node.as_deref(), plan.plan()?, since).await?;
    output.present(global, feeds.report(node.unwrap_or_else(|| "image".into()), scanned_at, observed)?)?;
    Ok(ExitCode::SUCCESS)
}

async fn ssh(file: &Path, flags: &SshFlags) -> Result<ExitCode> {
    let (config, node) = (Config::read(file)?, flags.node());
    let remote = Remote::of(&config)?;
    if flags.stdio {
        return splice(remote.tunnel(node).await?).await.map(|()| ExitCode::SUCCESS);
    }
    let (login, file) = (remote.login(node).await?, std::path::absolute(file)?);
    let file = file.to_str().context("ssh cannot be given the configuration's path, which is not UTF-8")?;
    let route =
        SshRoute { arguments: &["enclave", "ssh", "--stdio", file], boot: login.instance, folder: &config.data };
    flags.run(flags.command(&login.user, route.options(node)?), "rackshare enclave status").await
}

pub(crate) fn run(global: &Global, command: Command) -> Result<ExitCode> {
    match command {
        Command::Run(file) => serve(global, &file.config),
        Command::Status(file) => run_to_end(status(&file.config, global.output())),
        Command::Restart { file, node } => run_to_end(restart(&file.config, &node, global.output())),
        Command::Scan(flags) => run_to_end(scan(global, flags)),
        Command::Ssh { file, flags } => run_to_end(ssh(&file.config, &flags)),
    }
}
