//! Judges a disk's packages by its release's feed.

use crate::feed::Row;
use crate::ranges::End;
use crate::release::Names;
use crate::version::{compare, split_epoch};
use crate::{Feed, release_of};
use jiff::Timestamp;
use rackshare_findings::{Check, Gap, Manager, Observed, Package, Report, Vulnerability};
use std::collections::{BTreeMap, BTreeSet};

// A tenant writes the package list, and could name a thousand kernels. One old kernel has some 10,000 advisories.
const MAX_COMPARISONS: usize = 2_000_000;
const MAX_REPORT_BYTES: usize = 64 << 20;

/// Adds a gap for whatever could not be judged. A feed of another release is as good as none.
pub fn report(target: String, scanned_at: Timestamp, mut observed: Observed, feed: Option<&Feed>) -> Report {
    let (mut vulnerabilities, mut used) = (Vec::new(), None);
    if observed.checks.contains(&Check::Packages) {
        let reasons = match fitting(&observed, feed) {
            Ok(feed) => {
                used = Some(feed.summary());
                judge(&observed.inventory.packages, feed, &mut vulnerabilities)
            }
            Err(reason) => vec![reason],
        };
        // If nothing was read, the scanner has said why.
        let is_explained = observed.inventory.packages.is_empty()
            && observed.not_scanned.iter().any(|gap| gap.check.is_none_or(|check| check == Check::Packages));
        let gaps = reasons.into_iter().map(|reason| Gap { check: Some(Check::Packages), reason });
        observed.not_scanned.extend(gaps.filter(|_| !is_explained));
    }
    vulnerabilities.sort();
    Report { target, scanned_at, observed, vulnerabilities, feed: used }
}

fn fitting<'a>(observed: &Observed, feed: Option<&'a Feed>) -> Result<&'a Feed, String> {
    let distribution = observed.inventory.distribution.as_ref();
    let distribution = distribution.ok_or("the system is unknown: it has no os-release file")?;
    let release = release_of(distribution).ok_or_else(|| {
        let (id, version) = (&distribution.id, &distribution.version);
        format!("the system is unknown: no advisories are known for ID={id:?} with VERSION_ID={version:?}")
    })?;
    feed.filter(|feed| feed.release().to_string() == release)
        .ok_or_else(|| format!("there are no advisories for {release}; run `rackshare advisories update '{release}'`"))
}

/// A package as advisories name it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Subject<'a> {
    name: String,
    version: &'a str,
    has_epoch: bool,
    module: Option<&'a str>,
}

/// Returns the reasons for what was left out.
fn judge(packages: &[Package], feed: &Feed, found: &mut Vec<Vulnerability>) -> Vec<String> {
    let (release, family) = (feed.release(), feed.release().family);
    let (own, foreign): (Vec<_>, Vec<_>) = packages.iter().partition(|package| package.manager == family.manager());
    let mut reasons = Vec::new();
    if let Some(first) = foreign.first() {
        let (count, name) = (foreign.len(), &first.name);
        reasons
            .push(format!("{release} has no advisories for another manager's packages: {count} here, such as {name}"));
    } else if own.is_empty() {
        reasons.push("no installed package was found".into());
    }
    let (mut comparisons, mut bytes) = (0, 0);
    for (subject, binaries) in subjects(&own, family.names()) {
        let rows = feed.rows(&subject.name);
        comparisons += rows.len();
        let names: BTreeSet<&str> = binaries.iter().map(|package| package.name.as_str()).collect();
        for row in affecting(&subject, rows, feed) {
            let about = feed.about(row.advisory);
            // Each architecture counts, since a bill of materials lists each.
            let texts = about.aliases.split_whitespace().chain(binaries.iter().map(|package| package.name.as_str()));
            let texts = texts.chain([about.id, about.summary, &subject.name, subject.version]);
            bytes += texts.map(|text| text.len() + size_of::<String>()).sum::<usize>();
            if bytes > MAX_REPORT_BYTES {
                break;
            }
            found.push(Vulnerability {
                id: about.id.into(),
                package: subject.name.clone(),
                installed: subject.version.into(),
                binaries: names.iter().map(|name| (*name).into()).collect(),
                fixed: (row.span.end == End::Fixed).then(|| row.span.until.into()),
                severity: row.severity,
                aliases: about.aliases.split_whitespace().map(Into::into).collect(),
                summary: about.summary.into(),
            });
        }
        if comparisons > MAX_COMPARISONS || bytes > MAX_REPORT_BYTES {
            reasons.push(format!("too many advisories apply, so matching stopped at {}", subject.name));
            break;
        }
    }
    reasons
}

/// Each with the installed packages that it stands for.
fn subjects<'a>(packages: &[&'a Package], names: Names) -> BTreeMap<Subject<'a>, BTreeSet<&'a Package>> {
    // A source rpm has the epoch of the binary that bears its name.
    let whole_versions: BTreeMap<_, _> =
        packages.iter().map(|it| ((it.name.as_str(), split_epoch(&it.version).1), it.version.as_str())).collect();
    let mut subjects = BTreeMap::<_, BTreeSet<_>>::new();
    for package in packages {
        let mut add = |name: String, version, has_epoch| {
            let subject = Subject { name, version, has_epoch, module: package.module.as_deref() };
            subjects.entry(subject).or_default().insert(*package);
        };
        if names != Names::Sources {
            add(package.name.clone(), package.version.as_str(), true);
        }
        if names == Names::Binaries {
            continue;
        }
        let (source, version) = (package.source.as_str(), package.source_version.as_str());
        match (package.manager, unsigned_kernel(source)) {
            (Manager::Dpkg, Some(kernel)) => add(kernel, &package.version, true),
            (Manager::Rpm, _) => {
                let whole = whole_versions.get(&(source, version)).copied();
                add(source.into(), whole.unwrap_or(version), whole.is_some());
            }
            _ => add(source.into(), version, true),
        }
    }
    subjects
}

/// A signed kernel is built from a source of its own, which advisories do not name.
fn unsigned_kernel(source: &str) -> Option<String> {
    let flavour = source.strip_prefix("linux-signed")?;
    // Debian has one for each architecture, as `linux-signed-6.1-amd64`.
    let of_debian = ["-amd64", "-arm64", "-i386"].iter().find_map(|architecture| flavour.strip_suffix(architecture));
    Some(format!("linux{}", of_debian.unwrap_or(flavour)))
}

/// A row for each advisory. Of several fixes it has the nearest.
fn affecting<'a>(subject: &Subject, rows: impl Iterator<Item = Row<'a>>, feed: &Feed) -> Vec<Row<'a>> {
    let manager = feed.release().family.manager();
    let against =
        |bound: &str| compare(manager, subject.version, if subject.has_epoch { bound } else { split_epoch(bound).1 });
    let is_for_it = |row: &Row| manager != Manager::Rpm || is_same_stream(subject, row, feed);
    let mut rows: Vec<Row> = rows.filter(|row| row.span.holds(against) && is_for_it(row)).collect();
    let key = |row: &Row| (row.advisory, row.span.end != End::Fixed);
    rows.sort_by(|a, b| key(a).cmp(&key(b)).then_with(|| compare(manager, a.span.until, b.span.until)));
    rows.dedup_by_key(|row| row.advisory);
    rows
}

/// A module's build says so in its release, and an erratum names its streams only in its summary. Where the streams
/// cannot be told, they count as the same.
fn is_same_stream(subject: &Subject, row: &Row, feed: &Feed) -> bool {
    let is_modular = |version: &str| version.contains(".module");
    if row.span.end == End::Open {
        return true;
    }
    if is_modular(row.span.until) != (subject.module.is_some() || is_modular(subject.version)) {
        return false;
    }
    let Some((module, stream)) = subject.module.and_then(|module| module.split_once(':')) else { return true };
    let words = feed.about(row.advisory).summary.split([' ', ',']);
    let mut named = words.filter_map(|word| word.strip_prefix(module)?.strip_prefix(':')).peekable();
    named.peek().is_none() || named.any(|it| it == stream)
}
