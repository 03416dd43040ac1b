//! SARIF 2.1.0, with a run for each report.

use super::output::{gap_in_words, in_address, link};
use super::word;
use crate::views::time;
use rackshare_findings::{Manager, Report, Severity};
use serde_json::{Value, json};
use std::collections::BTreeMap;

pub(super) fn of(reports: &[Report]) -> Value {
    json!({
        "$schema": "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json",
        "version": "2.1.0",
        "runs": reports.iter().map(run).collect::<Value>(),
    })
}

/// Brackets would make a link of a disk's text, and braces a placeholder.
fn message(text: &str) -> Value {
    let text = text.replace('\\', r"\\").replace('[', r"\[").replace(']', r"\]").replace('{', "{{").replace('}', "}}");
    json!({"text": text})
}

fn rule(id: &str, description: &str, severity: Severity, tag: String) -> Value {
    let mut rule =
        json!({"id": id, "shortDescription": message(description), "properties": {"tags": ["security", tag]}});
    // GitHub ranks by this number.
    rule["properties"]["security-severity"] = match severity {
        Severity::Unknown => return rule,
        Severity::Low => "2.0",
        Severity::Medium => "5.5",
        Severity::High => "8.0",
        Severity::Critical => "9.5",
    }
    .into();
    rule
}

fn result(rule: &str, severity: Severity, text: &str, path: &str, subject: &str) -> Value {
    let level = match severity {
        Severity::Critical | Severity::High => "error",
        Severity::Medium | Severity::Unknown => "warning",
        Severity::Low => "note",
    };
    // A package database may name any path, and none is to lead out of the root.
    let segments = path.split('/').filter(|it| !["", ".."].contains(it));
    // A colon in the first segment would begin a scheme.
    let segments: Vec<_> = segments.map(|it| in_address(it).replace(':', "%3A")).collect();
    json!({
        "ruleId": rule,
        "level": level,
        "message": message(text),
        "locations": [{
            "physicalLocation": {"artifactLocation": {"uri": segments.join("/"), "uriBaseId": "ROOT"}},
            "logicalLocations": [{"name": subject}],
        }],
        "partialFingerprints": {"subject/v1": format!("{rule} {subject}")},
        "properties": {"severity": severity},
    })
}

fn run(report: &Report) -> Value {
    let (mut rules, mut results) = (BTreeMap::new(), Vec::new());
    let database = match report.observed.inventory.packages.first().map(|package| package.manager) {
        Some(Manager::Dpkg) => "var/lib/dpkg/status",
        Some(Manager::Apk) => "lib/apk/db/installed",
        Some(Manager::Rpm) | None => "var/lib/rpm",
    };
    for found in &report.vulnerabilities {
        let description = if found.summary.is_empty() { &found.id } else { &found.summary };
        rules.entry(found.id.clone()).or_insert_with(|| {
            let mut rule = rule(&found.id, description, found.severity, "vulnerability".into());
            rule["helpUri"] = link(found).into();
            rule
        });
        let cure = found.fixed.as_ref().map_or("There is no fix.".into(), |fixed| format!("It is fixed in {fixed}."));
        let text = format!("{} {} has {}. {cure}", found.package, found.installed, found.id);
        results.push(result(&found.id, found.severity, &text, database, &found.package));
    }
    for finding in &report.observed.findings {
        let id = format!("{}/{}", word(finding.check), finding.rule);
        let path = finding.path.as_deref().unwrap_or(".");
        results.push(result(&id, finding.severity, &finding.message, path, &finding.subject));
        rules.entry(id.clone()).or_insert_with(|| rule(&id, &finding.rule, finding.severity, word(finding.check)));
    }
    let gaps = report.observed.not_scanned.iter();
    let gaps =
        gaps.map(|gap| json!({"level": "error", "message": message(&format!("not scanned: {}", gap_in_words(gap)))}));
    json!({
        "tool": {"driver": {"name": "rackshare", "version": env!("CARGO_PKG_VERSION"), "rules": rules.into_values().collect::<Value>()}},
        "invocations": [{
            "executionSuccessful": report.observed.not_scanned.is_empty(),
            "startTimeUtc": time(report.scanned_at),
            "toolExecutionNotifications": gaps.collect::<Value>(),
        }],
        "originalUriBaseIds": {"ROOT": {"description": {"text": "The root of the scanned system."}}},
        "results": results,
        "properties": {"target": report.target, "feed": report.feed},
    })
}
