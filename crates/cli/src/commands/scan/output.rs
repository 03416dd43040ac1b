//! Printing reports, and the exit status that they earn.

use super::{cyclonedx, sarif, table, word, word_of};
use crate::Global;
use crate::commands::advisories::{age_in_days, is_old};
use crate::output::{Output, counted, note};
use anyhow::{Result, bail, ensure};
use rackshare_findings::{Gap, Report, Severity, Vulnerability};
use serde::Serialize;

const HEADING: &str = "Results";
const RATINGS: [Severity; 4] = [Severity::Low, Severity::Medium, Severity::High, Severity::Critical];

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum Format {
    Table,
    Json,
    Sarif,
    Cyclonedx,
}

#[derive(clap::Args, Debug)]
#[command(about = None, long_about = None)]
pub struct OutputArgs {
    /// How to print the report [default: table]
    #[arg(long, ignore_case = true, help_heading = HEADING)]
    format: Option<Format>,
    /// Do not shorten a long table
    #[arg(long, help_heading = HEADING)]
    full: bool,
    /// Leave out vulnerabilities that have no fix
    #[arg(long, help_heading = HEADING)]
    ignore_unfixed: bool,
    /// Exit with 1 if anything this severe, or worse, is found
    #[arg(long, value_name = "SEVERITY", ignore_case = true, value_parser = word_of(&RATINGS), help_heading = HEADING)]
    fail_on: Option<Severity>,
    /// What --fail-on takes an advisory without a rating to be
    #[arg(long, value_name = "SEVERITY", default_value = "high", requires = "fail_on", help_heading = HEADING)]
    #[arg(ignore_case = true, value_parser = word_of(&RATINGS))]
    unrated: Severity,
}

#[derive(Serialize)]
struct Json<'a> {
    /// Whether nothing is "not scanned".
    complete: bool,
    feed_age_days: Option<u64>,
    #[serde(flatten)]
    report: &'a Report,
}

impl<'a> Json<'a> {
    fn of(report: &'a Report) -> Self {
        Self {
            complete: report.observed.not_scanned.is_empty(),
            feed_age_days: report.feed.as_ref().map(age_in_days),
            report,
        }
    }
}

impl OutputArgs {
    /// Call it before the scan.
    pub fn check(&self, global: &Global) -> Result<()> {
        ensure!(!global.json || self.format != Some(Format::Table), "give --json or --format table, not both");
        Ok(())
    }

    /// Prints the report. Then it fails if a part was not scanned, or by `--fail-on`.
    pub fn present(&self, global: &Global, report: Report) -> Result<()> {
        self.print_and_judge(global, vec![report], false)
    }

    /// The same for any number, whose JSON is an array.
    pub fn present_all(&self, global: &Global, reports: Vec<Report>) -> Result<()> {
        self.print_and_judge(global, reports, true)
    }

    fn print_and_judge(&self, global: &Global, mut reports: Vec<Report>, is_list: bool) -> Result<()> {
        for report in reports.iter_mut().filter(|_| self.ignore_unfixed) {
            report.vulnerabilities.retain(|vulnerability| vulnerability.fixed.is_some());
        }
        let format = self.format.unwrap_or(if global.json { Format::Json } else { Format::Table });
        let out = Output { json: format != Format::Table };
        let tables = || reports.iter().map(|report| table::of(report, self.full)).collect::<Vec<_>>().join("\n");
        match format {
            Format::Sarif => out.either(&sarif::of(&reports), String::new)?,
            Format::Cyclonedx => out.either(&cyclonedx::of(&reports), String::new)?,
            _ if is_list => out.either(&reports.iter().map(Json::of).collect::<Vec<_>>(), tables)?,
            _ => out.either(&Json::of(&reports[0]), tables)?,
        }
        let mut old: Vec<_> =
            reports.iter().filter_map(|report| report.feed.as_ref()).filter(|it| is_old(it)).collect();
        old.sort_by_key(|feed| &feed.release);
        old.dedup();
        for feed in old {
            let (release, days) = (&feed.release, age_in_days(feed));
            note(format!(
                "warning: the advisories for {release} are {days} days old, so newer vulnerabilities are missed"
            ));
        }
        self.judge(&reports)
    }

    fn judge(&self, reports: &[Report]) -> Result<()> {
        let mut failures = Vec::new();
        for report in reports {
            let gaps = report.observed.not_scanned.iter();
            failures.extend(gaps.map(|gap| format!("{}: not scanned: {}", report.target, gap_in_words(gap))));
        }
        if let Some(threshold) = self.fail_on {
            let all: Vec<Severity> = reports.iter().flat_map(severities).collect();
            let unrated = all.iter().filter(|severity| **severity == Severity::Unknown).count();
            if unrated > 0 {
                let (count, rating) = (counted(unrated, "finding"), word(self.unrated));
                note(format!("{count} without a rating counted as {rating}; --unrated changes that"));
            }
            let severe =
                all.iter().filter(|it| **it >= threshold).count() + unrated * usize::from(self.unrated >= threshold);
            if severe > 0 {
                failures.push(format!("{} at or above --fail-on {}", counted(severe, "finding"), word(threshold)));
            }
        }
        if !failures.is_empty() {
            // Within an error a line break is kept, and a disk's text must not make one.
            bail!(failures.iter().map(|line| crate::output::harmless(line)).collect::<Vec<_>>().join("\n"));
        }
        Ok(())
    }
}

fn severities(report: &Report) -> impl Iterator<Item = Severity> {
    let findings = report.observed.findings.iter().map(|finding| finding.severity);
    report.vulnerabilities.iter().map(|vulnerability| vulnerability.severity).chain(findings)
}

pub(super) fn gap_in_words(gap: &Gap) -> String {
    gap.check.map_or(gap.reason.clone(), |check| format!("{}: {}", word(check), gap.reason))
}

/// Where OSV describes it.
pub(super) fn link(vulnerability: &Vulnerability) -> String {
    format!("https://osv.dev/vulnerability/{}", in_address(&vulnerability.id))
}

/// As one segment of a URL or a purl.
pub(super) fn in_address(text: &str) -> String {
    const ESCAPED: &percent_encoding::AsciiSet =
        &percent_encoding::NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_').remove(b'~').remove(b':');
    percent_encoding::utf8_percent_encode(text, ESCAPED).to_string()
}
