use crate::{affected, deb, feed, fixed_in, found, judge, package, record, with};
use rackshare_findings::{Manager, Package, Severity};
use serde_json::{Value, json};

const NONE: [&str; 0] = [];
const RPM_SYSTEMS: [(&str, &str); 3] =
    [("almalinux 8", "AlmaLinux:8"), ("rocky 8", "Rocky Linux:8"), ("rhel 8", "Red Hat:enterprise_linux:8::baseos")];

fn rpm(name: &str, version: &str, source: &str, source_version: &str) -> Package {
    package(Manager::Rpm, name, version, source, source_version)
}

#[test]
fn sc1_a_sub_package_is_not_compared_with_its_sources_fix() {
    for (system, ecosystem) in RPM_SYSTEMS {
        let records = [record("A-1", &[fixed_in(ecosystem, "perl", "4:5.16.3-299.el7_9")])];
        let escapes = rpm("perl-Pod-Escapes", "1:1.04-299.el7_9", "perl", "5.16.3-299.el7_9");
        let perl = rpm("perl", "4:5.16.3-299.el7_9", "perl", "5.16.3-299.el7_9");
        assert_eq!(found(system, std::slice::from_ref(&escapes), &records), NONE);
        assert_eq!(found(system, &[escapes, perl], &records), NONE);
    }
    let records = [record("A-1", &[fixed_in("Rocky Linux:8", "perl", "4:5.16.3-299.el7_9")])];
    let older = rpm("perl-Pod-Escapes", "9:1.04-298.el7", "perl", "5.16.3-298.el7");
    assert_eq!(found("rocky 8", &[older], &records), ["A-1 perl 5.16.3-298.el7 4:5.16.3-299.el7_9"]);

    let records = [record("A-1", &[fixed_in("Debian:12", "util-linux", "2.38.1-5")])];
    let bsdutils = package(Manager::Dpkg, "bsdutils", "1:2.38.1-4", "util-linux", "2.38.1-4");
    assert_eq!(found("debian 12", &[bsdutils], &records), ["A-1 util-linux 2.38.1-4 2.38.1-5"]);
}

#[test]
fn sc2_the_epoch_is_kept() {
    for (system, ecosystem) in RPM_SYSTEMS {
        let records = [record("A-1", &[fixed_in(ecosystem, "NetworkManager", "1:1.32.10-4.el8")])];
        let count = |epoch: &str, version: &str| {
            let installed = rpm("NetworkManager", &format!("{epoch}{version}"), "NetworkManager", version);
            found(system, &[installed], &records).len()
        };
        assert_eq!([count("1:", "1.40.16-15.el8_9"), count("2:", "1.0-1.el8")], [0, 0]);
        assert_eq!([count("1:", "1.30.0-7.el8"), count("", "1.40.16-15.el8_9")], [1, 1]);
    }
}

#[test]
fn sc3_the_distributions_advisory_decides() {
    let records = [
        record("GHSA-1", &[fixed_in("PyPI", "cryptography", "46.0.6")]),
        record("A-1", &[fixed_in("PyPI", "cryptography", "46.0.6"), fixed_in("Debian:12", "cryptography", "3.3.2-20")]),
    ];
    assert_eq!(found("debian 12", &[deb("cryptography", "3.3.2-26")], &records), NONE);
    assert_eq!(
        found("debian 12", &[deb("cryptography", "3.3.2-19")], &records),
        ["A-1 cryptography 3.3.2-19 3.3.2-20"]
    );
}

/// For versions 1 to 7: `.` if it is not affected, else its fix or `-`.
fn verdicts(entry: Value) -> String {
    let records = [record("A-1", &[entry])];
    let verdict = |version: u8| found("debian 12", &[deb("x", &version.to_string())], &records).pop();
    (1..=7).map(|version| verdict(version).map_or('.', |mut line| line.pop().unwrap())).collect()
}

#[test]
fn events_count_in_the_order_of_their_versions() {
    for (events, expected) in [
        (json!([{"introduced": "0"}]), "-------"),
        (json!([{"fixed": "6"}, {"introduced": "5"}, {"fixed": "3"}, {"introduced": "2"}]), ".3..6.."),
        (json!([{"introduced": "3"}, {"fixed": "3"}, {"introduced": "1"}, {"fixed": "5"}]), "3355..."),
        (json!([{"last_affected": "4"}, {"introduced": "2"}]), ".---..."),
        (json!([{"last_affected": "4"}, {"introduced": "4"}]), "...-..."),
        (json!([{"introduced": "0"}, {"fixed": "0"}]), "......."),
        (json!([{"introduced": "2"}, {"fixed": "3"}, {"introduced": "4"}, {"limit": "6"}]), ".3.--.."),
        (json!([{"introduced": "6"}, {"limit": "*"}]), ".....--"),
        (json!([{"fixed": "2"}]), "2......"),
    ] {
        assert_eq!(verdicts(affected("Debian:12", "x", events.clone())), expected, "{events}");
    }
}

#[test]
fn ranges_and_listed_versions_add_up() {
    let ranges = json!([
        {"type": "GIT", "repo": "r", "events": [{"introduced": "0"}, {"fixed": "9abc"}]},
        {"type": "ECOSYSTEM", "events": [{"introduced": "0"}, {"fixed": "2"}]},
        {"type": "ECOSYSTEM", "events": [{"introduced": "3"}, {"fixed": "5"}]},
    ]);
    let entry = with(fixed_in("Debian:12", "x", "1"), "versions", json!(["3", "0:6"]));
    assert_eq!(verdicts(with(entry.clone(), "ranges", ranges)), "2.55.-.");
    assert_eq!(verdicts(with(entry, "ranges", Value::Null)), "..-..-.");
}

#[test]
fn the_newest_copy_of_a_record_wins() {
    let old = record("CVE-1", &[fixed_in("Debian:12", "x", "2")]);
    let later = |record| with(record, "modified", json!("2026-05-01T10:00:00.5Z"));
    for (new, expected) in [
        (record("CVE-1", &[fixed_in("Debian:12", "x", "3")]), &["CVE-1 x 1 3"][..]),
        (record("CVE-1", &[fixed_in("Debian:13", "x", "3")]), &[]),
        (record("CVE-1", &[fixed_in("Alpine:v3.18", "x", "3")]), &["CVE-1 x 1 2"]),
        (with(old.clone(), "withdrawn", json!("2026-05-01T10:00:00Z")), &[]),
        (with(record("CVE-1", &[]), "withdrawn", json!("2026-05-01T10:00:00Z")), &[]),
    ] {
        assert_eq!(found("debian 12", &[deb("x", "1")], &[old.clone(), later(new.clone())]), expected);
        assert_eq!(found("debian 12", &[deb("x", "1")], &[later(new), old.clone(), old.clone()]), expected);
    }
}

#[test]
fn ubuntu_pro_counts_where_the_open_archive_has_no_fix() {
    let pro = fixed_in("Ubuntu:Pro:22.04:LTS", "x", "2+esm1");
    let unfixed = [record("A-1", &[affected("Ubuntu:22.04:LTS", "x", json!([{"introduced": "0"}])), pro.clone()])];
    assert_eq!(found("ubuntu 22.04", &[deb("x", "2")], &unfixed), ["A-1 x 2 2+esm1"]);
    assert_eq!(found("ubuntu 22.04", &[deb("x", "2+esm1")], &unfixed), NONE);
    assert_eq!(
        found("ubuntu 22.04", &[deb("x", "2")], &[record("A-1", &[fixed_in("Ubuntu:22.04:LTS", "x", "2"), pro])]),
        NONE
    );
}

#[test]
fn a_signed_kernel_is_judged_as_the_kernel() {
    let image = package(Manager::Dpkg, "linux-image-6.1.0-9-amd64", "6.1.27-1", "linux-signed-amd64", "6.1.27+1");
    let headers = package(Manager::Dpkg, "linux-libc-dev", "6.1.27-1", "linux", "6.1.27-1");
    let feed = feed("debian 12", &[record("A-1", &[fixed_in("Debian:12", "linux", "6.1.27-2")])]);
    let found = judge("debian 12", &[image, headers], Some(&feed)).vulnerabilities;
    assert!(
        matches!(&found[..], [one] if one.binaries == ["linux-image-6.1.0-9-amd64", "linux-libc-dev"]),
        "{found:?}"
    );
}

#[test]
fn a_signed_kernel_of_another_series_is_judged_as_that_series() {
    for (system, ecosystem, signed, source) in [
        ("debian 11", "Debian:11", "linux-signed-6.1-amd64", "linux-6.1"),
        ("ubuntu 22.04", "Ubuntu:22.04:LTS", "linux-signed-hwe-6.8", "linux-hwe-6.8"),
    ] {
        let records = [record("A-1", &[fixed_in(ecosystem, source, "2")])];
        let image = package(Manager::Dpkg, "linux-image", "1", signed, "1+1");
        assert_eq!(found(system, &[image], &records), [format!("A-1 {source} 1 2")]);
    }
}

#[test]
fn a_module_is_judged_by_its_own_stream() {
    let erratum =
        |id, summary, fix| with(record(id, &[fixed_in("AlmaLinux:9", "nodejs", fix)]), "summary", json!(summary));
    let records = [
        erratum("plain", "Low: nodejs security update", "1:16.9-1.el9"),
        erratum("s18", "Low: nodejs:18 security update", "1:18.9-1.module_el9+1"),
        erratum("s20", "Low: nodejs:20 security update", "1:20.9-1.module_el9+1"),
    ];
    let ids = |version: &str, module: Option<&str>| {
        let installed = Package { module: module.map(Into::into), ..rpm("nodejs", version, "nodejs", "") };
        let report = judge("almalinux 9", &[installed], Some(&feed("almalinux 9", &records)));
        report.vulnerabilities.into_iter().map(|it| it.id).collect::<Vec<_>>()
    };
    assert_eq!(ids("1:16.1-1.el9", None), ["plain"]);
    assert_eq!(ids("1:18.1-1.module_el9+1", Some("nodejs:18")), ["s18"]);
    assert_eq!(ids("1:18.1-1.module_el9+1", None), ["s18", "s20"]);
}

#[test]
fn the_distributions_rating_comes_before_a_score() {
    let scores = |scores: &[&str]| scores.iter().map(|score| json!({"type": "", "score": score})).collect::<Value>();
    let critical_3 = "CVSS:3.1/AV:N/AC:L/PR:N/UI:N/S:U/C:H/I:H/A:H";
    let medium_4 = "CVSS:4.0/AV:N/AC:L/AT:N/PR:H/UI:N/VC:L/VI:L/VA:N/SC:N/SI:N/SA:N";
    let link = json!([{"url": "https://access.redhat.com/security/updates/classification/#moderate"}]);
    for (field, content, urgency, expected) in [
        ("severity", scores(&[medium_4, critical_3]), "not yet assigned", Severity::Critical),
        ("severity", scores(&[medium_4]), "", Severity::Medium),
        ("severity", scores(&["AV:N/AC:L/Au:N/C:P/I:P/A:P"]), "", Severity::High),
        ("severity", scores(&[critical_3]), "unimportant", Severity::Low),
        ("severity", scores(&[critical_3, "medium"]), "", Severity::Medium),
        ("severity", scores(&["CVSS:3.1/nonsense"]), "", Severity::Unknown),
        ("summary", json!("Important: x security update"), "", Severity::High),
        ("references", link, "", Severity::Medium),
        ("database_specific", json!({"severity": "CRITICAL"}), "", Severity::Critical),
    ] {
        let entry = with(fixed_in("Debian:12", "x", "2"), "ecosystem_specific", json!({"urgency": urgency}));
        let feed = feed("debian 12", &[with(record("A-1", &[entry]), field, content.clone())]);
        assert_eq!(
            judge("debian 12", &[deb("x", "1")], Some(&feed)).vulnerabilities[0].severity,
            expected,
            "{content}"
        );
    }
}

#[test]
fn an_erratum_has_its_cves_as_aliases_and_takes_their_rating() {
    let entry = [fixed_in("Debian:12", "x", "2")];
    let records = [
        with(record("DEBIAN-CVE-1", &entry), "database_specific", json!({"severity": "high"})),
        with(record("DSA-1", &entry), "related", json!(["CVE-1", "USN-1"])),
        with(record("DSA-2", &entry), "upstream", json!(["CVE-2", "CVE-1"])),
    ];
    let found = judge("debian 12", &[deb("x", "1")], Some(&feed("debian 12", &records))).vulnerabilities;
    let found: Vec<_> = found[1..].iter().map(|it| (it.aliases.join(" "), it.severity)).collect();
    assert_eq!(found, [("CVE-1".into(), Severity::High), ("CVE-1 CVE-2".into(), Severity::Unknown)]);
}

#[test]
fn a_package_list_cannot_make_a_report_without_end() {
    let described = |number| {
        with(record(&format!("A-{number}"), &[fixed_in("Debian:12", "x", "2")]), "aliases", json!(["a".repeat(99_000)]))
    };
    let feed = feed("debian 12", &(0..10).map(described).collect::<Vec<_>>());
    let packages: Vec<_> = (0..1000).map(|number| deb("x", &format!("1.{number}"))).collect();
    let report = judge("debian 12", &packages, Some(&feed));
    assert!(report.vulnerabilities.len() < 1000 && report.observed.not_scanned[0].reason.contains("matching stopped"));
}

#[test]
fn each_architecture_of_a_package_counts_toward_that_limit() {
    let records = (0..300).map(|number| record(&format!("A-{number}"), &[fixed_in("Debian:12", "x", "2")]));
    let packages: Vec<_> = (0..15_000).map(|it| Package { architecture: it.to_string(), ..deb("x", "1") }).collect();
    let report = judge("debian 12", &packages, Some(&feed("debian 12", &records.collect::<Vec<_>>())));
    assert!(report.observed.not_scanned[0].reason.contains("matching stopped"));
    assert_eq!(report.vulnerabilities[0].binaries, ["x"]);
}
