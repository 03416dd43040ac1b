//! `audit` and `doctor`.

use crate::output::{Output, counted, harmless};
use anyhow::{Result, ensure};
use console::style;
use rackshare_api::Client;

#[derive(clap::Args, Debug)]
#[command(after_help = "Examples:\n  rackshare audit\n  rackshare audit --subject n1 --limit 200")]
pub(crate) struct Audit {
    #[command(subcommand)]
    verb: Option<Verb>,
    /// Only events about the node, lease or other thing of this name
    #[arg(long, global = true, value_name = "NAME")]
    subject: Option<String>,
    /// The most events to show
    #[arg(long, global = true, value_name = "N", default_value_t = 100)]
    limit: usize,
}

#[derive(clap::Subcommand, Debug)]
enum Verb {
    /// The same as `rackshare audit`
    List,
}

impl Audit {
    pub(super) async fn run(self, client: &Client, out: Output) -> Result<()> {
        out.list(&client.events(self.subject.as_deref(), self.limit).await?, "No events.")
    }
}

pub(super) async fn doctor(client: &Client, out: Output) -> Result<()> {
    let diagnosis = client.doctor().await?;
    out.either(&diagnosis, || {
        let findings = diagnosis.findings.iter().map(|text| (style("finding:").red(), text));
        let warnings = diagnosis.warnings.iter().map(|text| (style("warning:").yellow(), text));
        let lines = findings.chain(warnings).map(|(label, text)| format!("{label} {}\n", harmless(text)));
        lines.chain(diagnosis.findings.is_empty().then(|| "Every invariant holds.\n".into())).collect()
    })?;
    ensure!(diagnosis.findings.is_empty(), "the check ended with {}", counted(diagnosis.findings.len(), "finding"));
    Ok(())
}
