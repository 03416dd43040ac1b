//! CycloneDX 1.6: the packages of each system, and their vulnerabilities.

use super::output::{gap_in_words, in_address, link};
use super::word;
use crate::views::time;
use rackshare_advisories::version::split_epoch;
use rackshare_findings::{Distribution, Manager, Package, Report, Vulnerability};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};

/// By a package's name, and its own or its source's version without the epoch.
type Refs<'a> = BTreeMap<(&'a str, &'a str), BTreeSet<String>>;

pub(super) fn of(reports: &[Report]) -> Value {
    let (mut systems, mut components, mut vulnerabilities) = (Vec::new(), Vec::new(), Vec::new());
    let (mut dependencies, mut compositions) = (Vec::new(), Vec::new());
    for (index, report) in reports.iter().enumerate() {
        let (system_ref, inventory) = (format!("system-{index}"), &report.observed.inventory);
        let mut named = Refs::new();
        let mut refs = Vec::new();
        for (number, package) in inventory.packages.iter().enumerate() {
            let own_ref = format!("package-{index}-{number}");
            components.push(json!({
                "type": "library",
                "bom-ref": own_ref,
                "name": package.name,
                "version": package.version,
                "purl": purl(package, inventory.distribution.as_ref()),
            }));
            for version in [&package.version, &package.source_version] {
                named.entry((&package.name, split_epoch(version).1)).or_default().insert(own_ref.clone());
            }
            refs.push(own_ref);
        }
        vulnerabilities.extend(report.vulnerabilities.iter().map(|found| vulnerability(found, &named)));
        let is_whole = report.observed.not_scanned.is_empty() && !refs.is_empty();
        // Even a whole list has only what the package manager installed.
        compositions
            .push(json!({"aggregate": if is_whole { "unknown" } else { "incomplete" }, "assemblies": [system_ref]}));
        dependencies.push(json!({"ref": system_ref, "dependsOn": refs}));
        systems.push(system(report, &system_ref));
    }
    let tool = json!({"type": "application", "name": "rackshare", "version": env!("CARGO_PKG_VERSION")});
    let mut metadata = json!({"timestamp": time(jiff::Timestamp::now()), "tools": {"components": [tool]}});
    match <[Value; 1]>::try_from(systems) {
        Ok([system]) => metadata["component"] = system,
        Err(systems) => components.extend(systems),
    }
    json!({
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "serialNumber": uuid::Uuid::new_v4().urn().to_string(),
        "version": 1,
        "metadata": metadata,
        "components": components,
        "dependencies": dependencies,
        "compositions": compositions,
        "vulnerabilities": vulnerabilities,
    })
}

/// The format has no place for gaps and other findings, so they are properties.
fn system(report: &Report, own_ref: &str) -> Value {
    let property = |name: &str, value: String| json!({"name": format!("rackshare:{name}"), "value": value});
    let mut properties =
        vec![property("target", report.target.clone()), property("scanned_at", time(report.scanned_at))];
    properties.extend(report.feed.iter().map(|feed| property("feed_newest", time(feed.newest))));
    properties.extend(report.observed.not_scanned.iter().map(|gap| property("not_scanned", gap_in_words(gap))));
    let findings = report.observed.findings.iter();
    properties.extend(findings.map(|it| property("finding", format!("{}: {}", word(it.severity), it.message))));
    let distribution = report.observed.inventory.distribution.as_ref();
    let (name, version) = distribution.map_or(("unknown", ""), |it| (&it.id, &it.version));
    json!({"type": "operating-system", "bom-ref": own_ref, "name": name, "version": version, "properties": properties})
}

fn vulnerability<'a>(found: &'a Vulnerability, named: &Refs<'a>) -> Value {
    let version = split_epoch(&found.installed).1;
    let refs = found.binaries.iter().filter_map(|name| named.get(&(name, version))).flatten();
    let affects = refs.map(|own_ref| json!({"ref": own_ref}));
    let mut vulnerability = json!({
        "id": found.id,
        "source": {"name": "OSV", "url": link(found)},
        "references": found.aliases.iter().map(|id| json!({"id": id, "source": {"name": "OSV"}})).collect::<Value>(),
        "ratings": [{"severity": found.severity}],
        "description": found.summary,
        "affects": affects.collect::<Value>(),
    });
    if let Some(fixed) = &found.fixed {
        vulnerability["recommendation"] = format!("Upgrade {} to {fixed}.", found.package).into();
    }
    vulnerability
}

fn purl(package: &Package, distribution: Option<&Distribution>) -> String {
    let (kind, (epoch, version)) = match package.manager {
        Manager::Dpkg => ("deb", ("", package.version.as_str())),
        Manager::Apk => ("apk", ("", package.version.as_str())),
        Manager::Rpm => ("rpm", split_epoch(&package.version)),
    };
    let vendor = match distribution.map_or("unknown", |it| &it.id) {
        "rhel" => "redhat",
        "sles" | "sles_sap" => "suse",
        "opensuse-leap" | "opensuse-tumbleweed" => "opensuse",
        id => id,
    };
    let distro = distribution.filter(|it| !it.version.is_empty()).map(|it| format!("{}-{}", it.id, it.version));
    let qualifiers =
        [("arch", package.architecture.as_str()), ("distro", distro.as_deref().unwrap_or("")), ("epoch", epoch)];
    let [vendor, name, version] = [vendor, &package.name, version].map(in_address);
    let mut purl = format!("pkg:{kind}/{vendor}/{name}@{version}");
    for (index, (key, value)) in qualifiers.iter().filter(|(_, value)| !value.is_empty()).enumerate() {
        purl += &format!("{}{key}={}", if index == 0 { '?' } else { '&' }, in_address(value));
    }
    purl
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_rpms_epoch_is_a_qualifier() {
        let of = |manager, id: &str| {
            let (name, version, architecture) = ("g++".into(), "4:12.2+b1-3".into(), "x86_64".into());
            let (source, source_version) = Default::default();
            let package = Package { name, version, architecture, manager, source, source_version, module: None };
            purl(&package, Some(&Distribution { id: id.into(), version: "9".into(), name: String::new() }))
        };
        assert_eq!(of(Manager::Dpkg, "debian"), "pkg:deb/debian/g%2B%2B@4:12.2%2Bb1-3?arch=x86_64&distro=debian-9");
        assert_eq!(of(Manager::Rpm, "rhel"), "pkg:rpm/redhat/g%2B%2B@12.2%2Bb1-3?arch=x86_64&distro=rhel-9&epoch=4");
    }
}
