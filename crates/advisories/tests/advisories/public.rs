//! Real advisories against real package lists.

use crate::{distribution, judge, lines, package, public_data};
use rackshare_advisories::{compile, release_of};
use rackshare_findings::{Manager, Package};
use serde_json::Value;
use std::fs::{self, File};
use std::path::Path;

fn assert_as_expected(folder: &Path, system: &str, packages: &[Package], archive: &str, expected: &str) {
    let release = release_of(&distribution(system)).unwrap();
    let feeds = compile(&[folder.join(archive)], &[release]).unwrap().feeds;
    let mut found = lines(&judge(system, packages, feeds.first()));
    let expected = fs::read_to_string(folder.join("expected").join(expected)).unwrap().replace('\t', " ");
    let mut expected: Vec<&str> = expected.lines().skip(1).collect();
    found.sort();
    expected.sort_unstable();
    let differences: Vec<_> = found.iter().zip(&expected).filter(|(a, b)| a != *b).take(5).collect();
    assert_eq!((differences, found.len()), (vec![], expected.len()));
}

fn field<'a>(paragraph: &'a str, name: &str) -> Option<&'a str> {
    paragraph.lines().find_map(|line| line.strip_prefix(name))
}

#[test]
fn debian_is_judged_by_its_source_packages() {
    let Some(folder) = public_data() else { return };
    let status = fs::read_to_string(folder.join("pkgdb/debian-12.9-dpkg-status")).unwrap();
    let packages = status.split("\n\n").filter_map(|paragraph| {
        let (name, version) = (field(paragraph, "Package: ")?, field(paragraph, "Version: ")?);
        let source = field(paragraph, "Source: ").unwrap_or(name);
        let (source, source_version) = source.trim_end_matches(')').split_once(" (").unwrap_or((source, version));
        Some(package(Manager::Dpkg, name, version, source, source_version))
    });
    let packages: Vec<_> = packages.collect();
    assert_as_expected(&folder, "debian 12", &packages, "osv-debian-12.tar.gz", "debian-12.9.tsv");
}

#[test]
fn alpine_is_judged_by_its_origins() {
    let Some(folder) = public_data() else { return };
    let installed = fs::read_to_string(folder.join("pkgdb/alpine-3.18-apk-installed")).unwrap();
    let packages = installed.split("\n\n").filter_map(|paragraph| {
        let version = field(paragraph, "V:")?;
        Some(package(Manager::Apk, field(paragraph, "P:")?, version, field(paragraph, "o:")?, version))
    });
    let packages: Vec<_> = packages.collect();
    assert_as_expected(&folder, "alpine 3.18.0", &packages, "osv-alpine-3.18.tar.gz", "alpine-3.18.tsv");
}

#[test]
fn almalinux_is_judged_by_its_binaries() {
    let Some(folder) = public_data() else { return };
    let file = File::open(folder.join("pkgdb/almalinux-9.0-packages.json.gz")).unwrap();
    let list: Value = serde_json::from_reader(std::io::BufReader::new(flate2::read::GzDecoder::new(file))).unwrap();
    let packages = list["packages"].as_object().unwrap().iter().map(|(name, fields)| {
        let version = format!("{}-{}", fields["version"].as_str().unwrap(), fields["release"].as_str().unwrap());
        package(Manager::Rpm, name, &version, "", "")
    });
    let packages: Vec<_> = packages.collect();
    assert_as_expected(&folder, "almalinux 9.0", &packages, "osv-almalinux-9.tar.gz", "almalinux-9.0.tsv");
}

#[test]
fn debians_archive_does_not_pass_for_alpines() {
    let Some(folder) = public_data() else { return };
    let compiled = compile(&[folder.join("osv-debian-12.tar.gz")], &[]).unwrap();
    assert_eq!(compiled.feeds.iter().map(|feed| feed.summary().release).collect::<Vec<_>>(), ["Debian:12"]);
    assert_eq!(compiled.strays["Alpine:v3.18"], "Debian:12");
}
