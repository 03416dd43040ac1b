//! `rackshare elastic`.

use rackshare_cli::Global;
use rackshare_elastic::{Config, Controller};
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(after_help = "\
It runs until it is stopped, and logs each decision with its reason.

Example:
  rackshare elastic clusters.toml --dry-run")]
pub(crate) struct Flags {
    /// A TOML file with a [[cluster]] table for each cluster
    config: PathBuf,
    /// Log what it would do, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub(crate) fn run(global: &Global, flags: &Flags) -> anyhow::Result<()> {
    let connect = |token: Option<_>| token.map_or_else(|| global.client(), |token| global.client_with(token));
    let controller = Controller::new(Config::read(&flags.config)?, flags.dry_run, connect)?;
    crate::daemon::run(async |stop| {
        stop.run_until_cancelled(controller.run()).await;
        Ok(())
    })
}
