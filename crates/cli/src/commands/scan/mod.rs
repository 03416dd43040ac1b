//! `scan`.

mod cyclonedx;
mod kept;
mod local;
mod output;
mod plan;
mod sarif;
mod site;
mod table;

pub use local::FeedArgs;
pub use output::OutputArgs;
pub use plan::PlanArgs;

use crate::Global;
use crate::local_disk::read_passphrase;
use anyhow::{Context, Result};
use rackshare_api::Since;
use std::path::PathBuf;

const EXAMPLES: &str = "Examples:
  rackshare scan n1
  rackshare scan --all --only packages --fail-on high
  rackshare scan list --advisory CVE-2024-3094
  rackshare scan --disk server.qcow2 --advisories Debian-all.zip
  rackshare scan --root / --only packages --ignore-unfixed --fail-on high
  rackshare scan --disk today.img --since golden.img --format sarif";

#[derive(clap::Args, Debug)]
#[command(after_help = EXAMPLES, args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
#[command(group = clap::ArgGroup::new("subject").required(true).args(["targets", "all", "disk", "root"]))]
pub(crate) struct Scan {
    #[command(subcommand)]
    command: Option<kept::Command>,
    /// Tell what has changed since this earlier disk or folder; at a site, since `image` or `last-scan`
    #[arg(long, value_name = "FILE|DIR")]
    since: Option<PathBuf>,
    /// Its exact bytes are the passphrase of an encrypted disk
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
    #[command(flatten)]
    site: site::SiteArgs,
    #[command(flatten)]
    local: local::LocalArgs,
    #[command(flatten)]
    plan: PlanArgs,
    #[command(flatten)]
    output: OutputArgs,
}

impl Scan {
    pub(super) async fn run(self, global: &Global) -> Result<()> {
        if let Some(command) = self.command {
            return command.run(&global.client()?, global.output()).await;
        }
        self.output.check(global)?;
        if self.site.is_asked() {
            let since =
                self.since.map(|word| word.to_string_lossy().parse::<Since>()).transpose().context("--since")?;
            let options = site::options(&self.plan, since.unwrap_or_default(), self.key_file.as_deref())?;
            return self.site.run(global, options, &self.output).await;
        }
        let plan = self.plan.plan()?;
        let passphrase = self.key_file.as_deref().map(read_passphrase).transpose()?;
        let report = self.local.scan(plan, passphrase, self.since).await?;
        self.output.present(global, report)
    }
}

/// A check's or a severity's name in JSON.
fn word(value: impl serde::Serialize) -> String {
    serde_json::to_value(value).ok().and_then(|word| word.as_str().map(Into::into)).unwrap_or_default()
}

/// Parses a flag whose values are these, by their names in JSON.
fn word_of<T>(values: &'static [T]) -> impl clap::builder::TypedValueParser<Value = T>
where
    T: serde::Serialize + Copy + Send + Sync,
{
    use clap::builder::{PossibleValuesParser, TypedValueParser};
    // clap wants names that live as long as the program.
    let words = PossibleValuesParser::new(values.iter().map(|value| &*word(value).leak()));
    words.map(|text| *values.iter().find(|value| word(value).eq_ignore_ascii_case(&text)).expect("it is possible"))
}
