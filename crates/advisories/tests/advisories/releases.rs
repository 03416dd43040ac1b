use crate::{deb, distribution, feed, fixed_in, judge, package, record};
use rackshare_advisories::{Feed, Shelf, parse_release, release_of};
use rackshare_findings::{Manager, Report};

fn feed_naming(release: &str, ecosystem: &str) -> Option<Feed> {
    Feed::from_json(release, record("A-1", &[fixed_in(ecosystem, "zlib", "2")]).to_string().as_bytes()).ok()
}

#[test]
fn a_release_is_known_in_every_spelling() {
    let folder = tempfile::tempdir().unwrap();
    let shelf = Shelf::at(folder.path());
    for (system, release, ecosystems) in [
        ("debian 12", "Debian:12", &["Debian:12", "Debian"][..]),
        ("ubuntu 22.04", "Ubuntu:22.04", &["Ubuntu:22.04:LTS", "Ubuntu:Pro:22.04:LTS"]),
        ("ubuntu 25.10", "Ubuntu:25.10", &["Ubuntu:25.10"]),
        ("alpine 3.18.4", "Alpine:v3.18", &["Alpine:v3.18"]),
        ("almalinux 9.4", "AlmaLinux:9", &["AlmaLinux:9"]),
        ("rocky 8.10", "Rocky Linux:8", &["Rocky Linux:8"]),
        ("rhel 9.4", "Red Hat:9", &["Red Hat:enterprise_linux:9::baseos", "Red Hat:enterprise_linux:9::appstream"]),
        ("rhel 10.0", "Red Hat:10", &["Red Hat:enterprise_linux:10.1"]),
        ("sles 15", "SUSE:15.0", &["SUSE:Linux Enterprise Server 15-LTSS"]),
        ("sles 15.6", "SUSE:15.6", &["SUSE:Linux Enterprise Server 15 SP6-LTSS"]),
        ("sles 15.7", "SUSE:15.7", &["SUSE:Linux Enterprise Module for Python 3 15 SP7"]),
        ("opensuse-leap 15.6", "openSUSE:15.6", &["openSUSE:Leap 15.6"]),
        ("opensuse-tumbleweed 20260501", "openSUSE:Tumbleweed", &["openSUSE:Tumbleweed"]),
        ("mageia 9", "Mageia:9", &["Mageia:9"]),
        ("wolfi 20230201", "Wolfi", &["Wolfi"]),
    ] {
        assert_eq!(release_of(&distribution(system)).as_deref(), Some(release));
        assert_eq!(parse_release(release).unwrap(), release);
        for ecosystem in ecosystems {
            shelf.put(&feed_naming(release, ecosystem).expect(ecosystem)).unwrap();
        }
        assert!(shelf.list().unwrap().iter().any(|it| it.release == release && it.advisories == 1), "{release}");
    }
    for (typed, release) in [("debian:12.9", "Debian:12"), ("alpine:3.18", "Alpine:v3.18"), ("RHEL:9", "Red Hat:9")] {
        assert_eq!(parse_release(typed).unwrap(), release);
    }
    assert!(parse_release("Debian").is_err() && parse_release("Debian:../12").is_err());
}

#[test]
fn other_releases_and_products_do_not_count() {
    for (release, ecosystem) in [
        ("Debian:12", "Debian:11"),
        ("Debian:12", "Root:Debian:12"),
        ("Alpine:v3.2", "Alpine:v3.20"),
        ("Ubuntu:22.04", "Ubuntu:Pro:FIPS-updates:22.04:LTS"),
        ("Red Hat:9", "Red Hat:rhel_eus:9.4::baseos"),
        ("Red Hat:4", "Red Hat:openshift:4.14::el9"),
        ("SUSE:15.6", "SUSE:Linux Enterprise Server 15 SP5"),
        ("openSUSE:5.5", "openSUSE:Leap Micro 5.5"),
    ] {
        assert!(feed_naming(release, ecosystem).is_none(), "{ecosystem}");
    }
}

#[test]
fn what_cannot_be_judged_is_a_gap() {
    let assert_gap = |report: Report, words: &str| {
        assert!(matches!(&report.observed.not_scanned[..], [gap] if gap.reason.contains(words)), "{report:?}");
        assert_eq!(report.vulnerabilities, []);
    };
    let (feed, zlib) = (feed("debian 12", &[record("A-1", &[fixed_in("Debian:12", "zlib", "2")])]), [deb("zlib", "1")]);
    for system in ["fedora 41", "linuxmint 21", "debian", "alpine 3.22.0_alpha20250108"] {
        assert_gap(judge(system, &zlib, Some(&feed)), "the system is unknown");
    }
    assert_gap(judge("debian 12", &zlib, None), "no advisories for Debian:12");
    assert_gap(judge("debian 13", &zlib, Some(&feed)), "no advisories for Debian:13");
    assert_gap(judge("debian 12", &[], Some(&feed)), "no installed package");
    assert_gap(judge("debian 12", &[package(Manager::Rpm, "zlib", "1", "zlib", "1")], Some(&feed)), "another manager");
}
