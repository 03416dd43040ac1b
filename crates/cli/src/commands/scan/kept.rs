//! What a site keeps of a project's scans: the queue, each disk's last result, and the schedules.

use super::{PlanArgs, site, word};
use crate::output::{Fields, Output, View, counted, note};
use crate::values::{one_of, parse_seconds};
use crate::views::{duration, listed, time};
use anyhow::Result;
use rackshare_api::request::NewScanSchedule;
use rackshare_api::view::{Scan, ScanResult, ScanSchedule, ScanState, ScannedDisk};
use rackshare_api::{Client, Since};
use std::path::PathBuf;

#[derive(clap::Subcommand, Debug)]
pub(super) enum Command {
    /// List each disk's last result
    List {
        /// Only the disks that have this advisory, like CVE-2024-3094
        #[arg(long, value_name = "ID")]
        advisory: Option<String>,
    },
    /// List the scans that wait, run or have failed
    Queue,
    /// Cancel the scans that wait or run
    Cancel,
    /// Have disks scanned again and again
    #[command(subcommand)]
    Schedule(Schedule),
}

#[derive(clap::Subcommand, Debug)]
#[command(after_help = "\
Examples:
  rackshare scan schedule create nightly --all --every 1d
  rackshare scan schedule create watch web-1 --every 1h --only changes --since last-scan")]
pub(super) enum Schedule {
    /// Make a schedule, whose first scan is within an hour
    #[command(group = clap::ArgGroup::new("disks").required(true))]
    Create {
        /// A name for the schedule
        name: String,
        /// A volume, an image, or a node for the volume that it runs from now
        #[arg(group = "disks")]
        target: Option<String>,
        /// Whichever volumes the project has at the time
        #[arg(long, group = "disks")]
        all: bool,
        /// How often, like 6h or 1d
        #[arg(long, value_name = "DURATION", value_parser = parse_seconds)]
        every: u32,
        /// What a volume's changes are told from
        #[arg(long, default_value = "image", value_parser = one_of::<Since>(Since::WORDS))]
        since: Since,
        /// Its exact bytes are the passphrase of an encrypted disk
        #[arg(long, value_name = "FILE")]
        key_file: Option<PathBuf>,
        #[command(flatten)]
        plan: PlanArgs,
    },
    /// List schedules
    List,
    /// Delete a schedule
    Delete {
        /// Its name or id
        name: String,
    },
}

impl Command {
    pub(super) async fn run(self, client: &Client, out: Output) -> Result<()> {
        match self {
            Self::List { advisory } => list(client, out, advisory.as_deref()).await,
            Self::Queue => out.list(&client.scans().await?, "No scan waits, runs or has failed."),
            Self::Cancel => {
                let answer = client.cancel_scans().await?;
                out.say(&answer, format_args!("Cancelled {}.", counted(answer.cancelled, "scan")))
            }
            Self::Schedule(Schedule::Create { name, target, every, since, key_file, plan, .. }) => {
                let options = site::options(&plan, since, key_file.as_deref())?;
                out.show(
                    &client.create_scan_schedule(&NewScanSchedule { name, target, every_s: every, options }).await?,
                )
            }
            Self::Schedule(Schedule::List) => out
                .list(&client.scan_schedules().await?, "No schedules. Make one with `rackshare scan schedule create`."),
            Self::Schedule(Schedule::Delete { name }) => {
                client.delete_scan_schedule(&name).await?;
                out.deleted("scan schedule", &name)
            }
        }
    }
}

async fn list(client: &Client, out: Output, advisory: Option<&str>) -> Result<()> {
    let (mut results, scans) = tokio::try_join!(client.scan_results(advisory), client.scans())?;
    results.sort_by(|a, b| a.disk.name.cmp(&b.disk.name));
    let if_none = advisory.map_or("No disk has been scanned. Run `rackshare scan --all`.".into(), |id| {
        format!("No disk that has been scanned has {id}.")
    });
    out.list(&results, &if_none)?;
    if advisory.is_some() && results.iter().any(|it| it.tally.vulnerabilities.is_none() || it.tally.gaps > 0) {
        note("A disk whose packages were not all read and matched is listed because it may have it.");
    }
    let failed = scans.iter().filter(|scan| scan.state == ScanState::Failed).count();
    if failed > 0 {
        note(format_args!("The latest scan of {} has failed; see `rackshare scan queue`.", counted(failed, "disk")));
    }
    Ok(())
}

fn target(disk: &ScannedDisk) -> String {
    format!("{}:{}", disk.kind, disk.name)
}

impl View for Scan {
    const COLUMNS: &[&str] = &["disk", "state", "id", "problem"];

    fn fields(&self) -> Fields {
        vec![
            ("disk", target(&self.disk)),
            ("state", word(self.state)),
            ("id", self.id.to_string()),
            ("problem", listed(&self.problem)),
        ]
    }
}

impl View for ScanResult {
    const COLUMNS: &[&str] =
        &["disk", "scanned", "system", "vulnerabilities", "findings", "worst", "checks", "warning"];

    fn fields(&self) -> Fields {
        let tally = &self.tally;
        let gaps = (tally.gaps > 0).then(|| format!("{} not scanned", counted(tally.gaps, "part")));
        vec![
            ("disk", target(&self.disk)),
            ("scanned", time(tally.scanned_at)),
            ("system", listed(&tally.system)),
            ("vulnerabilities", tally.vulnerabilities.map_or("not known".into(), |count| count.to_string())),
            ("findings", tally.findings.to_string()),
            ("worst", listed(tally.worst.map(word))),
            ("checks", listed(tally.checks.iter().map(word))),
            ("warning", listed(gaps)),
        ]
    }
}

impl View for ScanSchedule {
    const COLUMNS: &[&str] = &["name", "disks", "every", "next", "checks", "since"];

    fn fields(&self) -> Fields {
        vec![
            ("name", self.name.clone()),
            ("id", self.id.to_string()),
            ("project", self.project.clone()),
            ("disks", self.disk.as_ref().map_or("all volumes".into(), target)),
            ("every", duration(self.every_s.into())),
            ("next", time(self.next)),
            ("checks", listed(self.checks.iter().map(word))),
            ("since", self.since.to_string()),
        ]
    }
}
