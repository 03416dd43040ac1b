//! `node pin`.

use super::enrolment::Selection;
use crate::output::{Fields, Output, View, counted, table};
use crate::terminal::{confirm, is_interactive};
use crate::views::listed;
use anyhow::{Result, ensure};
use rackshare_api::request::{NodeImport, NodeSpec};
use rackshare_api::view::BmcCertificate;
use rackshare_api::{Client, RedfishAddress};
use std::io::Write;

#[derive(clap::Args, Debug)]
#[command(after_help = "\
A BMC is sent no password until its certificate is pinned. Compare the fingerprints with those on the BMCs' own pages, \
or be sure that nobody else is on their network.

Examples:
  rackshare node pin --filter 'rack = \"r1\"'
  rackshare node pin n1 --replace")]
pub(crate) struct Pin {
    #[command(flatten)]
    selection: Selection,
    /// Also where another certificate is pinned
    #[arg(long)]
    replace: bool,
    /// Pin what the BMCs present without asking
    #[arg(long, short)]
    yes: bool,
}

impl View for BmcCertificate {
    const COLUMNS: &[&str] = &["node", "bmc", "certificate", "fingerprint", "problem"];

    fn fields(&self) -> Fields {
        let standing = match (&self.pinned, &self.presented) {
            (_, None) => "unknown",
            (None, _) => "new",
            (pinned, presented) if pinned == presented => "pinned",
            _ => "changed",
        };
        vec![
            ("node", self.node.clone()),
            ("bmc", self.bmc.clone()),
            ("certificate", standing.into()),
            ("fingerprint", listed(&self.presented)),
            ("problem", listed(&self.problem)),
        ]
    }
}

impl Pin {
    pub(super) async fn run(self, client: &Client, out: Output) -> Result<()> {
        let selection = self.selection.request(false);
        let mut found = client.bmc_certificates(&selection).await?;
        let is_due = |it: &BmcCertificate| {
            it.presented.is_some() && it.presented != it.pinned && (it.pinned.is_none() || self.replace)
        };
        let due = found.iter().filter(|it| is_due(it)).count();
        if due > 0 && !selection.dry_run {
            if !self.yes {
                writeln!(std::io::stderr(), "{}", table(&found))?;
                ensure!(is_interactive(), "nothing was pinned; confirm it on a terminal, or give --yes");
                ensure!(confirm(&format!("Pin {}?", counted(due, "certificate"))).await?, "nothing was pinned");
            }
            // Just those that were shown, whatever the BMCs present by now.
            let nodes = found.iter_mut().filter(|it| is_due(it)).map(|it| {
                it.pinned = it.presented.clone();
                let bmc = it.pinned.as_ref().map(|pin| RedfishAddress::pinned(&it.bmc, pin));
                NodeSpec { name: it.node.clone(), bmc, ..NodeSpec::default() }
            });
            client.import_nodes(&NodeImport { nodes: nodes.collect(), dry_run: false }).await?;
        }
        out.list(&found, "None of these nodes has a Redfish BMC with HTTPS.")?;
        let silent = found.iter().filter(|it| it.presented.is_none()).count();
        ensure!(silent == 0, "{} presented no certificate", counted(silent, "BMC"));
        let changed = found.iter().filter(|it| it.presented != it.pinned).count();
        ensure!(
            changed == 0 || selection.dry_run,
            "{} changed; if you renewed them, pin them with --replace",
            counted(changed, "certificate")
        );
        Ok(())
    }
}
