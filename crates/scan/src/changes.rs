//! What differs between two baselines. `rackshare-checks` puts the files' part in words.

use crate::baseline::{Baseline, Record};
use crate::claims::Claims;
use crate::listing::of_system;
use rackshare_checks::{FileChange, Origin};
use rackshare_findings::{Check, Finding, Package, Severity};
use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

pub(crate) fn of_files<'a>(then: &'a Baseline, now: &'a Baseline, claims: &Claims) -> Vec<FileChange<'a>> {
    let packages_changed = then.head.packages != now.head.packages;
    let left_with_its_package =
        |gone: &Record| packages_changed && gone.origin == Origin::Package && !claims.contains_key(&gone.path);
    let (mut earlier, mut later) =
        (of_system(&then.records).iter().peekable(), of_system(&now.records).iter().peekable());
    let mut changes = Vec::new();
    loop {
        let order = match (earlier.peek(), later.peek()) {
            (Some(before), Some(after)) => before.path.cmp(&after.path),
            (Some(_), None) => Ordering::Less,
            (None, Some(_)) => Ordering::Greater,
            (None, None) => return changes,
        };
        let (before, after) = (earlier.next_if(|_| order.is_le()), later.next_if(|_| order.is_ge()));
        let differs = match (before, after) {
            (Some(before), Some(after)) => differ(before, after),
            (Some(before), None) => !now.head.has_not_read(&before.path) && !left_with_its_package(before),
            (None, after) => after.is_some_and(|after| !then.head.has_not_read(&after.path)),
        };
        if differs {
            changes.push(FileChange { before: before.map(Record::entry), after: after.map(Record::entry) });
        }
    }
}

/// What cannot be compared only because the earlier scan did not read it.
pub(crate) fn blind_spots<'a>(then: &'a Baseline, now: &'a Baseline) -> impl Iterator<Item = String> {
    let paths = then.head.unread.iter().filter(|path| path.starts_with('/') && !now.head.has_not_read(path));
    let packages = (then.head.lacks_packages && !now.head.lacks_packages).then_some("the list of packages");
    let parts = paths.map(String::as_str).chain(packages);
    parts.map(|part| format!("{part} was not compared: the earlier scan could not read all of it"))
}

fn differ(a: &Record, b: &Record) -> bool {
    (a.kind, a.mode, a.uid, a.gid, &a.link, a.has_capabilities)
        != (b.kind, b.mode, b.uid, b.gid, &b.link, b.has_capabilities)
        || a.content.sha256.zip(b.content.sha256).is_some_and(|(a, b)| a != b)
}

pub(crate) fn of_packages(then: &Baseline, now: &Baseline) -> Vec<Finding> {
    let mut versions = BTreeMap::<&str, [BTreeSet<&str>; 2]>::new();
    for (side, baseline) in [then, now].into_iter().enumerate() {
        for Package { name, version, .. } in &baseline.head.packages {
            versions.entry(name).or_default()[side].insert(version);
        }
    }
    let findings = versions.into_iter().filter_map(|(name, [before, after])| {
        let only = |these: &BTreeSet<&str>, those| these.difference(those).copied().collect::<Vec<_>>().join(" and ");
        let (rule, message) = match (only(&before, &after).as_str(), only(&after, &before).as_str()) {
            ("", "") => return None,
            ("", _) if then.head.lacks_packages => return None,
            (_, "") if now.head.lacks_packages => return None,
            ("", new) => ("package-installed", format!("The package {name} {new} was installed.")),
            (old, "") => ("package-removed", format!("The package {name} {old} was removed.")),
            (old, new) => ("package-version-changed", format!("The package {name} went from {old} to {new}.")),
        };
        let severity = Severity::Low;
        Some(Finding { check: Check::Changes, rule: rule.into(), subject: name.into(), path: None, severity, message })
    });
    findings.collect()
}
