//! Compares files with what their packages say, today and at the earlier scan.

use crate::baseline::{Baseline, Promise, Record, record};
use crate::checksum::Checksum;
use crate::claims::{Claim, Claimed, Claims, is_code, position};
use crate::packages::{Databases, Installed};
use rackshare_checks::Origin;
use rackshare_filesystems::Kind;
use rackshare_findings::{Check, Finding, Manager, Package, Severity};
use std::collections::{BTreeMap, BTreeSet};

pub(crate) const CHECKSUMS_MISSING: &str = "checksums-missing";
/// What small images leave out, below `/usr/share`.
const DOCUMENTS: [&str; 10] =
    ["doc/", "doc-base/", "groff/", "gtk-doc/", "help/", "info/", "linda/", "lintian/", "locale/", "man/"];
/// They leave these tables out too.
const HARDWARE_TABLES: [&str; 2] = ["/lib/udev/hwdb.d/", "/usr/lib/udev/hwdb.d/"];
/// What a running system fills or empties.
const VOLATILE: [&str; 8] = ["/dev/", "/proc/", "/run/", "/sys/", "/tmp/", "/var/cache/", "/var/log/", "/var/tmp/"];
/// More findings of one kind are given as one.
const MAX_LISTED: usize = 10;

struct Judge<'a> {
    packages: &'a [Package],
    earlier_packages: &'a [Package],
    findings: Vec<Finding>,
    unverifiable: BTreeSet<&'a str>,
}

/// Also gives each record its origin and its promise.
pub(crate) fn judge(
    now: &mut Baseline,
    since: Option<&Baseline>,
    databases: &Databases,
    claims: &Claims,
) -> Vec<Finding> {
    // The status file names a package's configuration even if its list of files is gone.
    let is_listless = |it: &&Installed| it.lacks_checksums && it.files.iter().all(|file| file.is_configuration);
    let without_files = databases.installed.iter().filter(is_listless);
    let mut judge = Judge {
        packages: &now.head.packages,
        earlier_packages: since.map_or(&[], |since| &since.head.packages),
        findings: Vec::new(),
        unverifiable: without_files.map(|installed| installed.package.name.as_str()).collect(),
    };
    let knows_all_owners = databases.gaps.is_empty() && !databases.installed.is_empty();
    let mut present = 0;
    for record in &mut now.records {
        record.origin = match claims.get(&record.path) {
            Some(claimed) => {
                present += 1;
                judge.file(record, claimed)
            }
            None if knows_all_owners => Origin::Unowned,
            None => Origin::Unknown,
        };
    }
    let Judge { mut findings, unverifiable, .. } = judge;
    findings.extend(without_checksums(&unverifiable));
    if present < claims.len() {
        findings.extend(missing(now, claims));
    }
    findings
}

impl<'a> Judge<'a> {
    fn file(&mut self, record: &mut Record, claimed: &Claimed<'a>) -> Origin {
        let fixed = || claimed.claims.iter().filter(|claim| !claim.is_configuration && claim.checksum.is_some());
        let path = record.path.clone();
        let is_broken = |record: &Record, checksum: Option<Checksum>| {
            checksum.is_some_and(|checksum| record.matches(checksum) == Some(false))
        };
        let todays = |claim: &Claim| {
            Some(Promise { package: position(self.packages, &claim.by.package)?, checksum: claim.checksum? })
        };
        let successor = claimed.promise.and_then(|promise| {
            let is_new = |claim: &&Claim| position(self.earlier_packages, &claim.by.package).is_none();
            fixed().find(is_new).filter(|_| fixed().all(|claim| claim.checksum != Some(promise.checksum)))
        });
        record.promise = claimed.promise.filter(|_| successor.is_none()).or_else(|| fixed().find_map(todays));

        if let Some(claim) = fixed().find(|claim| is_broken(record, claim.checksum)) {
            let message = format!("{path} differs from the file of the package {}.", named(&claim.by.package));
            self.tampering(record, "file-modified", message);
            return Origin::Modified;
        }
        if let Some(promise) = claimed.promise.filter(|promise| is_broken(record, Some(promise.checksum))) {
            let owner = named(&self.packages[promise.package]);
            let Some(successor) = successor else {
                let message = format!(
                    "{path} has changed while its package {owner} has not, and the package database no longer has its \
                     earlier checksum."
                );
                self.tampering(record, "checksum-rewritten", message);
                return Origin::Modified;
            };
            let message = format!("The package {} has replaced {path} of {owner}.", named(&successor.by.package));
            let severity = if record.is_program() { Severity::Medium } else { Severity::Low };
            self.findings.push(about_file(Check::Integrity, "file-taken-over", &path, severity, message));
        }
        if claimed.claims.iter().any(|claim| is_broken(record, claim.checksum)) {
            return Origin::Modified;
        }
        if record.kind != Kind::File || claimed.checksums().any(|checksum| record.matches(checksum) == Some(true)) {
            return Origin::Package;
        }
        // Only rpm has files that it rightly keeps no checksum of.
        let is_owed = |claim: &&Claim| {
            let is_dpkg_program = claim.by.package.manager == Manager::Dpkg && is_code(&path);
            claim.checksum.is_none() && !claim.is_configuration && (claim.by.lacks_checksums || is_dpkg_program)
        };
        self.unverifiable.extend(claimed.claims.iter().filter(is_owed).map(|claim| claim.by.package.name.as_str()));
        Origin::Unknown
    }

    fn tampering(&mut self, record: &Record, rule: &str, message: String) {
        let path = &record.path;
        let severity = if record.is_program() {
            let message = format!("A system program was replaced: {message}");
            self.findings.push(about_file(Check::Malware, "program-replaced", path, Severity::High, message));
            Severity::High
        } else if is_expendable(path) {
            Severity::Low
        } else {
            Severity::Medium
        };
        self.findings.push(about_file(Check::Integrity, rule, path, severity, message));
    }
}

impl Record {
    /// None if it could not be read.
    fn matches(&self, checksum: Checksum) -> Option<bool> {
        let actual = match (self.kind, &self.link) {
            (Kind::File, _) => self.content.checksum(checksum.algorithm)?,
            (Kind::Link, Some(target)) => Checksum::of(checksum.algorithm, target.as_bytes()),
            _ => return Some(false),
        };
        Some(actual == checksum)
    }

    fn is_program(&self) -> bool {
        is_code(&self.path) || self.kind == Kind::File && self.mode & 0o111 != 0
    }
}

fn missing(now: &Baseline, claims: &Claims) -> Vec<Finding> {
    let mut by_package = BTreeMap::<&Package, BTreeSet<&str>>::new();
    for (path, claimed) in claims {
        let is_owed = |claim: &&Claim| claim.checksum.is_some() && !claim.is_configuration && !claim.may_be_absent;
        if let Some(claim) = claimed.claims.iter().find(is_owed)
            && record(&now.records, path).is_none()
            && !is_expendable(path)
            && !now.head.has_not_read(path)
        {
            by_package.entry(&claim.by.package).or_default().insert(path);
        }
    }
    let severity = |path: &&str| if is_code(path) { Severity::Medium } else { Severity::Low };
    let mut findings = Vec::new();
    for (package, paths) in by_package {
        let owner = named(package);
        if paths.len() > MAX_LISTED {
            let message = format!("{} files of the package {owner} are missing: {}.", paths.len(), examples(&paths));
            let gravest = paths.iter().map(severity).fold(Severity::Low, Severity::max);
            findings.push(about_package("files-missing", &package.name, gravest, message));
            continue;
        }
        findings.extend(paths.iter().map(|path| {
            let message = format!("{path} of the package {owner} is missing.");
            about_file(Check::Integrity, "file-missing", path, severity(path), message)
        }));
    }
    findings
}

fn without_checksums(names: &BTreeSet<&str>) -> Vec<Finding> {
    let finding = |subject: &str, of: String| {
        let message = format!("dpkg has no checksums for files of {of}, so they cannot be verified.");
        about_package(CHECKSUMS_MISSING, subject, Severity::Medium, message)
    };
    if names.len() > MAX_LISTED {
        return vec![finding("dpkg", format!("{} packages ({})", names.len(), examples(names)))];
    }
    names.iter().map(|name| finding(name, format!("the package {name}"))).collect()
}

fn is_expendable(path: &str) -> bool {
    let is_document = |below: &str| DOCUMENTS.iter().any(|directory| below.starts_with(directory));
    path.strip_prefix("/usr/share/").is_some_and(is_document)
        || VOLATILE.iter().chain(&HARDWARE_TABLES).any(|top| path.starts_with(top))
}

fn named(package: &Package) -> String {
    format!("{} {}", package.name, package.version)
}

fn examples(names: &BTreeSet<&str>) -> String {
    format!("{} and others", names.iter().take(3).copied().collect::<Vec<_>>().join(", "))
}

fn about_file(check: Check, rule: &str, path: &str, severity: Severity, message: String) -> Finding {
    Finding { check, rule: rule.into(), subject: path.into(), path: Some(path.into()), severity, message }
}

fn about_package(rule: &str, name: &str, severity: Severity, message: String) -> Finding {
    Finding { check: Check::Integrity, rule: rule.into(), subject: name.into(), path: None, severity, message }
}
