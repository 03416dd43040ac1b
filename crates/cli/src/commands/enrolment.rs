//! `node update`, `enable`, `adopt` and `disable`.

use crate::output::{Output, counted, table};
use crate::terminal::{confirm, is_interactive, read_secret};
use crate::values::{one_of, parse_setting};
use anyhow::{Result, bail, ensure};
use clap::ArgGroup;
use rackshare_api::request::{NodeImport, NodeSelection, NodeSpec};
use rackshare_api::view::AdoptionReport;
use rackshare_api::{BootMode, Client, ClientError};
use rackshare_inventory::{Column, Numbers, complete_nics};
use std::io::Write;

#[derive(clap::Args, Debug)]
#[command(group = ArgGroup::new("change").required(true).multiple(true))]
#[command(after_help = "\
Examples:
  rackshare node update n1 --owner physics --set gpu=A100 --set gpus=4 --unset note
  rackshare node update n1 --set mac2=52:54:00:00:01:01 --set switch2=sw1 --set port2=1/2/1
  rackshare node update n1 --bmc-password-stdin < password.txt")]
pub(crate) struct Update {
    /// Its name or id
    node: String,
    /// The project that owns it; '' puts it in the site's pool
    #[arg(long, group = "change", value_name = "PROJECT")]
    owner: Option<String>,
    /// Its BMC, like redfish://10.0.0.11 or ipmi://10.0.0.11
    #[arg(long, group = "change", value_name = "URL")]
    bmc: Option<String>,
    /// The BMC's user
    #[arg(long, group = "change", value_name = "USER")]
    bmc_user: Option<String>,
    /// Read the BMC's password from standard input
    #[arg(long, group = "change")]
    bmc_password_stdin: bool,
    /// Its firmware
    #[arg(long, group = "change", value_name = "MODE", value_parser = one_of::<BootMode>(BootMode::WORDS))]
    boot_mode: Option<BootMode>,
    /// Set a property, or a NIC's column of the inventory; may be repeated
    #[arg(long, group = "change", value_name = "KEY=VALUE", value_parser = parse_setting)]
    set: Vec<(String, String)>,
    /// Remove a property; may be repeated
    #[arg(long, group = "change", value_name = "KEY")]
    unset: Vec<String>,
}

impl Update {
    pub(super) async fn run(self, client: &Client, out: Output) -> Result<()> {
        // An import would add a node that is not there.
        let node = client.node(&self.node).await?;
        let Self { owner, bmc, bmc_user, boot_mode, .. } = self;
        let mut spec = NodeSpec { name: node.name.clone(), owner, bmc, bmc_user, boot_mode, ..NodeSpec::default() };
        let unset = self.unset.into_iter().map(|key| (key, String::new()));
        for (key, value) in self.set.into_iter().chain(unset) {
            match Column::named(&key) {
                // The API can store a key in a spelling that no heading has.
                _ if node.properties.contains_key(&key) => Column::Property(key),
                Column::Name => bail!("a node cannot be renamed; delete it, and import it under the new name"),
                Column::BmcPassword => bail!("other users can read arguments; use --bmc-password-stdin"),
                column => column,
            }
            .fill(&mut spec, value.trim(), Numbers::DecimalPoint)?;
        }
        complete_nics(&mut spec, &node.nics);
        if self.bmc_password_stdin {
            spec.bmc_password = Some(read_secret("BMC's password").await?);
        }
        match client.import_nodes(&NodeImport { nodes: vec![spec], dry_run: false }).await {
            Err(ClientError::Refused(refusal)) if !refusal.problems.is_empty() => bail!(refusal.problems.join("\n")),
            outcome => outcome?,
        };
        out.show(&client.node(&node.name).await?)
    }
}

#[derive(clap::Args, Debug)]
#[command(group = ArgGroup::new("which").required(true))]
pub(crate) struct Selection {
    /// The nodes' names or ids
    #[arg(group = "which", value_name = "NODE", value_delimiter = ',')]
    nodes: Vec<String>,
    /// The nodes that match, like 'rack = "r1"'
    #[arg(long, group = "which", value_name = "EXPR")]
    filter: Option<String>,
    /// Only show what would be done
    #[arg(long)]
    dry_run: bool,
}

impl Selection {
    pub(super) fn request(self, force: bool) -> NodeSelection {
        NodeSelection { nodes: self.nodes, filter: self.filter, dry_run: self.dry_run, force, erase_disks: false }
    }

    pub(super) async fn enable(self, client: &Client, out: Output, erase_disks: bool, yes: bool) -> Result<()> {
        let mut request = NodeSelection { erase_disks, ..self.request(false) };
        if !request.dry_run && !yes && is_interactive() {
            let preview = client.enable_nodes(&NodeSelection { dry_run: true, ..request.clone() }).await?;
            if preview.nodes.is_empty() {
                return report(out, &AdoptionReport { dry_run: false, ..preview }, "enabled");
            }
            writeln!(std::io::stderr(), "{}", table(&preview.nodes))?;
            let question = format!("Enable {}?", counted(preview.nodes.len(), "node"));
            ensure!(confirm(&question).await?, "nothing was enabled");
            // Just those that were shown, whatever the filter matches by now.
            let nodes = preview.nodes.into_iter().map(|node| node.name).collect();
            request = NodeSelection { nodes, erase_disks, ..NodeSelection::default() };
        }
        report(out, &client.enable_nodes(&request).await?, "enabled")
    }

    pub(super) async fn adopt(self, client: &Client, out: Output) -> Result<()> {
        report(out, &client.adopt_nodes(&self.request(false)).await?, "adopted")
    }

    pub(super) async fn accept_hardware(self, client: &Client, out: Output) -> Result<()> {
        report(out, &client.accept_hardware(&self.request(false)).await?, "accepted")
    }

    pub(super) async fn disable(self, client: &Client, out: Output, force: bool) -> Result<()> {
        report(out, &client.disable_nodes(&self.request(force)).await?, "disabled")
    }
}

fn report(out: Output, report: &AdoptionReport, done: &str) -> Result<()> {
    let count = counted(report.nodes.len(), "node");
    out.either(report, || match (report.nodes.is_empty(), report.dry_run) {
        (true, _) => format!("Nothing to do: the nodes are {done} already, or none matches.\n"),
        (false, true) => format!("{}\nDry run: {count} would be {done}.\n", table(&report.nodes)),
        (false, false) => format!("{}\n{count} {done}.\n", table(&report.nodes)),
    })
}
