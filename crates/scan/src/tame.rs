//! Makes what a child observed fit for a terminal and a database. What is left out is counted.

use rackshare_filesystems::confined::printable;
use rackshare_findings::{Check, Finding, Gap, Observed, Package, Severity};
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

pub(crate) const MAX_JSON_BYTES: usize = 4 << 20;
const PACKAGES_BYTES: usize = 2_800_000;
const FINDINGS_BYTES: usize = 1_000_000;
const GAPS_BYTES: usize = 100_000;
const MAX_FINDINGS: usize = 2000;
const MAX_GAPS: usize = 100;
const MAX_NAME_CHARS: usize = 200;
const MAX_PATH_CHARS: usize = 1024;
const MAX_SENTENCE_CHARS: usize = 1500;

/// The rule of a finding that stands for those left out.
const MORE: &str = "more-findings";
/// Room for what the first pass, in the child, has added.
const SPARE: usize = 2 * Check::ALL.len();

/// The child calls this so that its answer is small, and the parent because it cannot rely on that.
pub(crate) fn tamed(mut observed: Observed) -> Observed {
    if let Some(distribution) = &mut observed.inventory.distribution {
        for text in [&mut distribution.id, &mut distribution.version, &mut distribution.name] {
            tame(text, MAX_NAME_CHARS);
        }
    }
    observed.not_scanned.extend(tame_packages(&mut observed.inventory.packages));
    tame_findings(&mut observed.findings);
    tame_gaps(&mut observed.not_scanned);
    observed
}

fn tame_packages(packages: &mut Vec<Package>) -> Option<Gap> {
    for Package { name, version, architecture, manager: _, source, source_version, module } in &mut *packages {
        for text in [name, version, architecture, source, source_version].into_iter().chain(module) {
            tame(text, MAX_NAME_CHARS);
        }
    }
    packages.sort();
    let left_out = beyond(packages, usize::MAX, PACKAGES_BYTES).len();
    let reason = format!("{left_out} packages are left out, since a report has no room for more");
    (left_out > 0).then_some(Gap { check: Some(Check::Packages), reason })
}

fn tame_findings(findings: &mut Vec<Finding>) {
    for finding in &mut *findings {
        tame(&mut finding.rule, MAX_NAME_CHARS);
        tame(&mut finding.message, MAX_SENTENCE_CHARS);
        finding.path.iter_mut().chain([&mut finding.subject]).for_each(|text| tame(text, MAX_PATH_CHARS));
    }
    let mut sums: Vec<_> = findings.extract_if(.., |finding| finding.rule == MORE).take(SPARE).collect();
    findings.sort_by(|a, b| (Reverse(a.severity), a).cmp(&(Reverse(b.severity), b)));
    let mut seen = HashSet::new();
    findings.retain(|finding| seen.insert((finding.check, finding.rule.clone(), finding.subject.clone())));

    let mut left_out = BTreeMap::<Check, (usize, Severity)>::new();
    for finding in beyond(findings, MAX_FINDINGS, FINDINGS_BYTES) {
        left_out.entry(finding.check).or_insert((0, finding.severity)).0 += 1;
    }
    sums.extend(left_out.into_iter().map(|(check, (count, severity))| Finding {
        check,
        rule: MORE.into(),
        subject: "/".into(),
        path: None,
        severity,
        message: format!("{count} more findings of this check, none of them graver than this, are not listed."),
    }));
    findings.append(&mut sums);
}

fn tame_gaps(gaps: &mut Vec<Gap>) {
    const MORE_GAPS: &str = "too many parts to list were not scanned";
    gaps.iter_mut().for_each(|gap| tame(&mut gap.reason, MAX_SENTENCE_CHARS));
    let mut sums: Vec<_> = gaps.extract_if(.., |gap| gap.reason.starts_with(MORE_GAPS)).take(SPARE).collect();
    gaps.sort();
    gaps.dedup();
    let left_out = beyond(gaps, MAX_GAPS, GAPS_BYTES).len();
    sums.extend((left_out > 0).then(|| Gap { check: None, reason: format!("{MORE_GAPS}: {left_out} more") }));
    gaps.append(&mut sums);
}

/// Takes off the items for which there is no room.
fn beyond<T: Serialize>(items: &mut Vec<T>, most: usize, json_bytes: usize) -> Vec<T> {
    let mut used = 0;
    let fitting = items.iter().take(most).take_while(|item| {
        used += serde_json::to_vec(item).map_or(json_bytes, |json| json.len()) + 1;
        used <= json_bytes
    });
    items.split_off(fitting.count())
}

fn tame(text: &mut String, most: usize) {
    if text.len() > most || text.contains(char::is_control) {
        *text = printable(text, most);
    }
}
