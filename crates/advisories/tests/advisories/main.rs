mod feeds;
mod files;
mod matching;
mod public;
mod releases;
mod versions;

use jiff::Timestamp;
use rackshare_advisories::{Feed, release_of, report};
use rackshare_findings::{Check, Distribution, Inventory, Manager, Observed, Package, Report};
use serde_json::{Value, json};
use std::io::Write;
use std::path::{Path, PathBuf};

/// Past the harness, which hides what a passing test prints.
fn skip(missing: &str) {
    assert!(std::env::var_os("CI").is_none(), "{missing} is missing");
    std::io::stderr().write_all(format!("skipped: {missing} is missing\n").as_bytes()).unwrap();
}

/// Public data, which is kept outside the repository.
fn public_data() -> Option<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data/advisories");
    if !folder.is_dir() {
        skip(&folder.display().to_string());
        return None;
    }
    Some(folder)
}

fn affected(ecosystem: &str, name: &str, events: Value) -> Value {
    json!({"package": {"ecosystem": ecosystem, "name": name}, "ranges": [{"type": "ECOSYSTEM", "events": events}]})
}

fn fixed_in(ecosystem: &str, name: &str, version: &str) -> Value {
    affected(ecosystem, name, json!([{"introduced": "0"}, {"fixed": version}]))
}

fn record(id: &str, affected: &[Value]) -> Value {
    json!({"id": id, "modified": "2026-05-01T10:00:00Z", "affected": affected})
}

fn with(mut value: Value, field: &str, content: Value) -> Value {
    value[field] = content;
    value
}

fn package(manager: Manager, name: &str, version: &str, source: &str, source_version: &str) -> Package {
    Package {
        name: name.into(),
        version: version.into(),
        architecture: "x86_64".into(),
        manager,
        source: source.into(),
        source_version: source_version.into(),
        module: None,
    }
}

fn deb(name: &str, version: &str) -> Package {
    package(Manager::Dpkg, name, version, name, version)
}

/// `system` is as `debian 12`.
fn distribution(system: &str) -> Distribution {
    let (id, version) = system.split_once(' ').unwrap_or((system, ""));
    Distribution { id: id.into(), version: version.into(), name: system.into() }
}

fn judge(system: &str, packages: &[Package], feed: Option<&Feed>) -> Report {
    let inventory = Inventory { distribution: Some(distribution(system)), packages: packages.into() };
    let observed = Observed { checks: [Check::Packages].into(), inventory, ..Observed::default() };
    report("disk".into(), Timestamp::UNIX_EPOCH, observed, feed)
}

fn feed(system: &str, records: &[Value]) -> Feed {
    Feed::from_json(&release_of(&distribution(system)).unwrap(), &serde_json::to_vec(records).unwrap()).unwrap()
}

/// Each vulnerability as `id package installed fixed`.
fn lines(report: &Report) -> Vec<String> {
    assert_eq!(report.observed.not_scanned, []);
    let all = report.vulnerabilities.iter();
    all.map(|it| format!("{} {} {} {}", it.id, it.package, it.installed, it.fixed.as_deref().unwrap_or("-"))).collect()
}

fn found(system: &str, packages: &[Package], records: &[Value]) -> Vec<String> {
    lines(&judge(system, packages, Some(&feed(system, records))))
}
