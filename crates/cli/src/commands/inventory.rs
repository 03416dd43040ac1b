//! `node import` and `node export`.

use crate::output::{Output, counted, harmless, note, print, table};
use anyhow::{Context, Result, bail, ensure};
use encoding_rs::Encoding;
use rackshare_api::request::NodeImport;
use rackshare_api::view::{Difference, ImportReport};
use rackshare_api::{Client, ClientError, NodeState};
use rackshare_inventory::{Dialect, Inventory, Known};
use serde_json::{Value, json};
use std::io::Write;
use std::path::{Path, PathBuf};

#[derive(clap::Args, Debug)]
#[command(after_help = "\
It adds and updates by name, all or nothing. It never deletes, and contacts no device.

It reads CSV, xlsx, and the files of NetBox, Ironic, TripleO, Bifrost, Metal3, Tinkerbell, Chameleon and Grid'5000. In \
a table of your own, only the name column is required, and a column not shown here is a property:

  name,owner,bmc,bmc_user,bmc_password,boot_mode,mac,switch,port,mac2,switch2,port2

Examples:
  rackshare node import nodes.xlsx --dry-run
  rackshare node import netbox-dump.json.gz
  rackshare node import racks/")]
pub(crate) struct Import {
    /// A file, a folder tree, or a .tar.gz or .gz of them
    #[arg(value_name = "FILE|FOLDER")]
    path: PathBuf,
    /// Check everything and show what would change
    #[arg(long)]
    dry_run: bool,
    /// What stands between the cells of CSV, like ';' or tab [default: found from the file]
    #[arg(long, value_name = "CHAR", value_parser = parse_separator)]
    separator: Option<u8>,
    /// The text's encoding, like windows-1252 [default: found from the file]
    #[arg(long, value_name = "NAME", value_parser = parse_encoding)]
    encoding: Option<&'static Encoding>,
}

fn parse_separator(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | br"\t" => Ok(b'\t'),
        [separator] => Ok(*separator),
        _ => Err("give one ASCII character, or tab"),
    }
}

fn parse_encoding(label: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label(label.as_bytes()).ok_or("give a name like utf-8, utf-16le or windows-1252")
}

impl Import {
    pub(super) async fn run(self, client: &Client, out: Output) -> Result<()> {
        let (present, projects) = tokio::try_join!(client.nodes(None), client.projects())?;
        let projects: Vec<_> = projects.into_iter().map(|project| project.name).collect();
        let dialect = Dialect { separator: self.separator, encoding: self.encoding };
        let Inventory { nodes, mut problems, remarks } =
            rackshare_inventory::read(&self.path, dialect, Known { nodes: &present, projects: &projects })?;
        remarks.iter().for_each(note);
        // The site checks the readable rows even so, so that one run names every bad row.
        match client.import_nodes(&NodeImport { nodes, dry_run: self.dry_run || !problems.is_empty() }).await {
            Ok(report) if problems.is_empty() => return out.either(&report, || summary(&report)),
            Err(ClientError::Refused(refusal)) if !refusal.problems.is_empty() => problems.extend(refusal.problems),
            Err(error) if problems.is_empty() => return Err(error.into()),
            _ => {}
        }
        bail!("nothing was imported, because of {}:\n  {}", counted(problems.len(), "problem"), problems.join("\n  "))
    }
}

fn summary(report: &ImportReport) -> String {
    let added = report.nodes.iter().filter(|node| node.added).count();
    let changed = report.nodes.iter().filter(|node| !node.added && !node.changed.is_empty()).count();
    let unchanged = report.nodes.len() - added - changed;
    let counts = format!("{added} new, {changed} changed, {unchanged} unchanged");
    let mut text = table(&report.nodes) + "\n";
    if report.dry_run {
        for node in report.nodes.iter().filter(|node| !node.differences.is_empty()) {
            let lines: String =
                node.differences.iter().map(|change| format!("  {}\n", harmless(&line(change)))).collect();
            text += &format!("{}\n{lines}\n", node.name);
        }
        return text + &format!("Dry run: {counts}. Nothing was imported.\n");
    }
    text += &format!("Imported {}: {counts}.\n", counted(report.nodes.len(), "node"));
    if report.nodes.iter().any(|node| node.state == NodeState::Unmanaged) {
        text += "An unmanaged node is left alone, and cannot be leased, until `rackshare node enable`.\n";
    }
    text
}

fn line(Difference { field, old, new }: &Difference) -> String {
    let shown = |value: &Value| if value.is_null() { "(none)".into() } else { value.to_string() };
    match old == new {
        true => format!("{field}: changed, and not shown"),
        false => format!("{field}: {} -> {}", shown(old), shown(new)),
    }
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Format {
    Csv,
    Json,
}

#[derive(clap::Args, Debug)]
#[command(after_help = "\
`node import` reads the file back as the same nodes. It holds no BMC's user or password.

Examples:
  rackshare node export nodes.csv
  rackshare node export --format json --filter 'rack = \"r1\"'")]
pub(crate) struct Export {
    /// The file to write or replace [default: standard output]
    file: Option<PathBuf>,
    /// [default: json for a file that ends in .json, or with --json and no file; else csv]
    #[arg(long)]
    format: Option<Format>,
    /// Only the nodes that match
    #[arg(long, value_name = "EXPR")]
    filter: Option<String>,
}

impl Export {
    pub(super) async fn run(self, client: &Client, out: Output) -> Result<()> {
        let file = self.file.filter(|file| file != Path::new("-"));
        let ends_in =
            |ending| file.as_ref().and_then(|file| file.extension()).is_some_and(|e| e.eq_ignore_ascii_case(ending));
        ensure!(!ends_in("xlsx"), "an export is CSV or JSON; name the file .csv, which a spreadsheet opens");
        // Others see no BMCs or ports, so importing their file would remove those.
        ensure!(client.whoami().await?.operator, "only operators export the inventory; `node list --json` lists it");
        let nodes = client.nodes(self.filter.as_deref()).await?;
        let implied = if ends_in("json") || (out.json && file.is_none()) { Format::Json } else { Format::Csv };
        let text = match self.format.unwrap_or(implied) {
            Format::Csv => rackshare_inventory::to_csv(&nodes),
            Format::Json => rackshare_inventory::to_json(&nodes),
        };
        let Some(file) = file else { return print(text.as_bytes()) };
        replace(&file, &text).with_context(|| format!("cannot write {}", file.display()))?;
        let done = format!("Exported {} to {}.", counted(nodes.len(), "node"), file.display());
        out.say(&json!({"file": file.to_string_lossy(), "nodes": nodes.len()}), done)
    }
}

/// A failure leaves an earlier export whole. A device or a pipe is written to, not replaced.
fn replace(file: &Path, text: &str) -> std::io::Result<()> {
    if file.symlink_metadata().is_ok_and(|found| !found.is_file()) {
        return std::fs::write(file, text);
    }
    let mut draft = tempfile::NamedTempFile::new_in(std::path::absolute(file)?.parent().unwrap_or(Path::new("/")))?;
    draft.write_all(text.as_bytes())?;
    draft.persist(file)?;
    Ok(())
}
