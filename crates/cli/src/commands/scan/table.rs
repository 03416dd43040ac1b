//! A report for people: the summary, the findings, and then each package's vulnerabilities, the worst first.

use super::output::gap_in_words;
use super::word;
use crate::commands::advisories::{age_in_words, is_old};
use crate::output::{counted, details, harmless};
use crate::views::{listed, time};
use console::{Style, Term, style, truncate_str};
use rackshare_advisories::version::compare;
use rackshare_findings::{Check, Finding, Report, Severity, Vulnerability};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

/// Past this many rows, each group shows only its worst few.
const LONG: usize = 200;
const FEW: usize = 3;
/// Of summaries, where there is no terminal to give an edge.
const WIDTH: usize = 160;

pub(super) fn of(report: &Report, is_full: bool) -> String {
    let mut text = summary(report);
    findings(&mut text, &report.observed.findings, is_full);
    vulnerabilities(&mut text, report, is_full);
    text
}

/// `12: 2 critical, 10 low`
fn tally(severities: impl Iterator<Item = Severity>) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    severities.for_each(|severity| *counts.entry(severity).or_default() += 1);
    let parts = counts.iter().rev().map(|(severity, count)| format!("{count} {}", word(severity)));
    match counts.len() {
        0 => "none".into(),
        1 => listed(parts),
        _ => format!("{} ({})", counts.values().sum::<usize>(), listed(parts)),
    }
}

fn summary(report: &Report) -> String {
    let Report { observed, vulnerabilities, feed, .. } = report;
    let if_any = |is_shown: bool, text: String| if is_shown { text } else { String::new() };
    let fixable = vulnerabilities.iter().filter(|it| it.fixed.is_some()).count();
    let is_partial = |check: Option<Check>| {
        let of_packages = |it: Check| it == Check::Packages;
        observed
            .not_scanned
            .iter()
            .any(|gap| gap.check.is_none_or(|it| of_packages(it) == check.is_some_and(of_packages)))
    };
    let found = |check, tally: String| if is_partial(check) { format!("{tally} in what was scanned") } else { tally };
    let vulnerable = match feed {
        Some(_) => found(Some(Check::Packages), tally(vulnerabilities.iter().map(|it| it.severity))),
        None => if_any(observed.checks.contains(&Check::Packages), "not scanned".into()),
    };
    let has_others = observed.checks.iter().any(|check| *check != Check::Packages);
    let mut fields = vec![
        ("target", report.target.clone()),
        ("system", listed(observed.inventory.distribution.as_ref().map(|it| &it.name))),
        ("scanned", time(report.scanned_at)),
        ("checks", listed(observed.checks.iter().map(word))),
        ("packages", if_any(!observed.inventory.packages.is_empty(), observed.inventory.packages.len().to_string())),
        ("files", if_any(observed.files > 0, observed.files.to_string())),
        (
            "advisories",
            listed(feed.as_ref().map(|it| format!("{} for {}, {} old", it.advisories, it.release, age_in_words(it)))),
        ),
        ("warning", if_any(feed.as_ref().is_some_and(is_old), "the advisories are old".into())),
        ("vulnerabilities", vulnerable + &if_any(!vulnerabilities.is_empty(), format!("; {fixable} with a fix"))),
        ("findings", if_any(has_others, found(None, tally(observed.findings.iter().map(|it| it.severity))))),
        ("allowed", if_any(observed.allowed > 0, observed.allowed.to_string())),
    ];
    fields.extend(observed.not_scanned.iter().map(|gap| ("not scanned", gap_in_words(gap))));
    details(fields)
}

fn rating(severity: Severity) -> String {
    let style = match severity {
        Severity::Critical => Style::new().red().bold(),
        Severity::High => Style::new().red(),
        Severity::Medium => Style::new().yellow(),
        Severity::Low | Severity::Unknown => Style::new(),
    };
    style.apply_to(format!("{:8}", word(severity))).to_string()
}

fn group(text: &mut String, heading: &str, rows: impl ExactSizeIterator<Item = String>, is_short: bool) {
    let count = rows.len();
    let shown = if is_short && count > FEW + 1 { FEW } else { count };
    let _ = writeln!(text, "\n{}", style(harmless(heading)).bold());
    rows.take(shown).for_each(|row| _ = writeln!(text, "  {}", row.trim_end()));
    if shown < count {
        let _ = writeln!(text, "  and {} more, which --full lists", count - shown);
    }
}

fn findings(text: &mut String, all: &[Finding], is_full: bool) {
    let mut rules = BTreeMap::<_, Vec<&Finding>>::new();
    all.iter().for_each(|finding| rules.entry((finding.check, &finding.rule)).or_default().push(finding));
    let mut rules: Vec<_> = rules.into_iter().collect();
    rules.iter_mut().for_each(|(_, findings)| findings.sort_by_key(|finding| Reverse(finding.severity)));
    rules.sort_by_key(|(_, findings)| Reverse(findings[0].severity));
    for ((check, rule), findings) in rules {
        let rows =
            findings.iter().map(|finding| format!("{}  {}", rating(finding.severity), harmless(&finding.message)));
        group(text, &format!("{}: {rule}", word(check)), rows, !is_full && all.len() > LONG);
    }
}

/// Packages of one version with the same advisories, such as a kernel's parts, are told once.
fn packages(all: &[Vulnerability]) -> Vec<(BTreeSet<&str>, Vec<&Vulnerability>)> {
    let mut each = BTreeMap::<_, Vec<&Vulnerability>>::new();
    all.iter().for_each(|it| each.entry((&it.package, &it.installed)).or_default().push(it));
    let mut alike = BTreeMap::new();
    for ((package, installed), mut found) in each {
        found.sort_by_key(|it| Reverse((it.severity, it.fixed.is_some(), &it.id)));
        let key = (installed, found.iter().map(|it| (&it.id, &it.fixed, it.severity)).collect::<Vec<_>>());
        alike.entry(key).or_insert((BTreeSet::new(), found)).0.insert(package.as_str());
    }
    let mut groups: Vec<_> = alike.into_values().collect();
    groups.sort_by_key(|(names, found)| (Reverse((found[0].severity, found.len())), names.first().copied()));
    groups
}

fn vulnerabilities(text: &mut String, report: &Report, is_full: bool) {
    let Some(manager) = report.observed.inventory.packages.first().map(|package| package.manager) else { return };
    let edge = Term::stdout().size_checked().map_or(WIDTH, |(_, columns)| usize::from(columns)).saturating_sub(2);
    let groups = packages(&report.vulnerabilities);
    let is_short = !is_full && groups.iter().map(|(_, found)| found.len()).sum::<usize>() > LONG;
    for (names, found) in groups {
        let mut heading = format!("{} {}", listed(&names), found[0].installed);
        let binaries = &found[0].binaries;
        if names.len() == 1 && binaries.iter().any(|binary| *binary != found[0].package) {
            let more = binaries.len().saturating_sub(FEW);
            let others = (more > 0).then(|| counted(more, "other"));
            let _ = write!(heading, " ({})", listed(binaries.iter().take(FEW).chain(&others)));
        }
        let _ = write!(heading, ": {}", tally(found.iter().map(|it| it.severity)));
        if let Some(fix) = found.iter().filter_map(|it| it.fixed.as_deref()).max_by(|a, b| compare(manager, a, b)) {
            let _ = write!(heading, "; upgrade to {fix}");
        }
        let fix = |it: &Vulnerability| harmless(it.fixed.as_deref().unwrap_or("no fix"));
        let id_width = found.iter().map(|it| it.id.len()).max().unwrap_or_default();
        let fix_width = found.iter().map(|it| fix(it).len()).max().unwrap_or_default();
        let rows = found.iter().map(|it| {
            let start = format!("{}  {:id_width$}  {:fix_width$}  ", rating(it.severity), harmless(&it.id), fix(it));
            let room = edge.saturating_sub(console::measure_text_width(&start)).max(1);
            start + &truncate_str(&harmless(&it.summary), room, "…")
        });
        group(text, &heading, rows, is_short);
    }
}
