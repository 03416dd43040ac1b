//! `node maintain` and `maintenance`.

use super::enrolment::Selection;
use crate::output::{Output, counted, table};
use crate::terminal::{confirm, is_interactive};
use crate::values::{When, parse_duration};
use crate::views::time;
use anyhow::{Result, ensure};
use jiff::Timestamp;
use rackshare_api::Client;
use rackshare_api::request::{NewMaintenance, NodeSelection};
use rackshare_api::view::MaintenanceReport;
use std::io::Write;
use std::time::Duration;

#[derive(clap::Args, Debug)]
#[command(after_help = r#"Examples:
  rackshare node maintain n1 --reason 'bad DIMM'
  rackshare node maintain --filter 'rack = "r1"' --reason 'new PDU' --start '2027-03-01 09:00' --for 4h --dry-run"#)]
pub(crate) struct Maintain {
    #[command(flatten)]
    selection: Selection,
    /// Why; every tenant can read it
    #[arg(long, value_name = "TEXT")]
    reason: String,
    /// When it starts
    #[arg(long, value_name = "TIME", default_value = "now")]
    start: When,
    /// When it ends [default: with `rackshare maintenance end`]
    #[arg(long, value_name = "TIME")]
    end: Option<When>,
    /// How long it lasts
    #[arg(long = "for", conflicts_with = "end", value_name = "DURATION", value_parser = parse_duration)]
    duration: Option<Duration>,
    /// Do not ask on a terminal
    #[arg(long, short)]
    yes: bool,
}

/// Whom it affects, and then what it is.
fn describe(report: &MaintenanceReport) -> String {
    let Some(window) = report.windows.first() else { return "Nothing to do: no node matches.\n".into() };
    let nodes =
        if let [only] = &report.windows[..] { only.node.clone() } else { counted(report.windows.len(), "node") };
    let until = window.end.map_or("until it is ended".into(), |end| format!("to {}", time(end)));
    let affected = if report.affected.is_empty() { "It affects no lease.\n".into() } else { table(&report.affected) };
    let verb = if report.dry_run { "would be" } else { "is" };
    format!("Maintenance of {nodes} {verb} from {} {until}.\n{affected}", time(window.start))
}

impl Maintain {
    pub(super) async fn run(self, client: &Client, out: Output) -> Result<()> {
        let now = Timestamp::now();
        let NodeSelection { nodes, filter, dry_run, .. } = self.selection.request(false);
        let start = self.start.unless_now(now)?;
        let after_duration = self.duration.map(|duration| When::After(duration).resolve(start.unwrap_or(now)));
        let end = self.end.map(|end| end.resolve(now)).or(after_duration).transpose()?;
        let mut request = NewMaintenance { nodes, filter, reason: self.reason, start, end, dry_run };
        if !dry_run && !self.yes && is_interactive() {
            let preview = client.plan_maintenance(&NewMaintenance { dry_run: true, ..request.clone() }).await?;
            if !preview.windows.is_empty() {
                writeln!(std::io::stderr(), "{}", describe(&preview))?;
                ensure!(confirm("Go ahead?").await?, "nothing was changed");
                // Just those that were shown, whatever the filter matches by now.
                (request.nodes, request.filter) = (preview.windows.into_iter().map(|it| it.node).collect(), None);
            }
        }
        let report = client.plan_maintenance(&request).await?;
        out.either(&report, || describe(&report))
    }
}

#[derive(clap::Subcommand, Debug)]
#[command(after_help = "`rackshare node maintain` plans it.")]
pub(crate) enum Command {
    /// List present and coming maintenance
    List,
    /// End or cancel maintenance; a node is cleaned before it is used again (operators)
    End {
        /// A window's id, or a node for the window that it is in or else its next
        #[arg(required = true, value_name = "ID|NODE", value_delimiter = ',')]
        windows: Vec<String>,
    },
}

impl Command {
    pub(super) async fn run(self, client: &Client, out: Output) -> Result<()> {
        match self {
            Self::List => {
                let mut windows = client.maintenance().await?;
                windows.sort_by_key(|window| (window.start, window.node.len(), window.node.clone()));
                out.list(&windows, "No maintenance is planned.")
            }
            Self::End { windows } => {
                for (ended, window) in windows.iter().enumerate() {
                    client.end_maintenance(window).await.map_err(|error| match ended {
                        0 => anyhow::Error::from(error),
                        _ => anyhow::Error::from(error).context(format!("only those before {window} were ended")),
                    })?;
                }
                let line = format!("Ended the maintenance of {}.", windows.join(", "));
                out.say(&serde_json::json!({"ended": windows}), line)
            }
        }
    }
}
