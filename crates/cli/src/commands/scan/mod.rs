//! `scan`.

mod cyclonedx;
mod local;
mod output;
mod plan;
mod sarif;
mod table;

pub use local::FeedArgs;
pub use output::OutputArgs;
pub use plan::PlanArgs;

use crate::Global;
use crate::local_disk::read_passphrase;
use anyhow::Result;
use std::path::PathBuf;

const EXAMPLES: &str = "Examples:
  rackshare scan --disk server.qcow2 --advisories Debian-all.zip
  rackshare scan --root / --only packages --ignore-unfixed --fail-on high
  rackshare scan --disk today.img --since golden.img --format sarif";

#[derive(clap::Args, Debug)]
#[command(after_help = EXAMPLES, group = clap::ArgGroup::new("subject").required(true).args(["disk", "root"]))]
pub(crate) struct Scan {
    /// Tell what has changed since this earlier disk or folder
    #[arg(long, value_name = "FILE|DIR")]
    since: Option<PathBuf>,
    /// Its exact bytes are the passphrase of an encrypted disk
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
    #[command(flatten)]
    local: local::LocalArgs,
    #[command(flatten)]
    plan: PlanArgs,
    #[command(flatten)]
    output: OutputArgs,
}

impl Scan {
    pub(super) async fn run(self, global: &Global) -> Result<()> {
        self.output.check(global)?;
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
