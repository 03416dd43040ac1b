//! Which packages lay claim to each path, and what they say should be there.

use crate::baseline::{Baseline, Promise};
use crate::checksum::Checksum;
use crate::packages::{Databases, Installed, State};
use rackshare_filesystems::Tree;
use rackshare_findings::Package;
use std::collections::HashMap;

const PROGRAM_DIRECTORIES: [&str; 4] = ["/bin/", "/sbin/", "/usr/bin/", "/usr/sbin/"];

pub(crate) struct Claim<'a> {
    pub(crate) by: &'a Installed,
    pub(crate) checksum: Option<Checksum>,
    pub(crate) is_configuration: bool,
    pub(crate) may_be_absent: bool,
}

#[derive(Default)]
pub(crate) struct Claimed<'a> {
    pub(crate) claims: Vec<Claim<'a>>,
    /// From the earlier baseline, if that version of the package is still installed. It counts in today's packages.
    pub(crate) promise: Option<Promise>,
}

impl Claimed<'_> {
    pub(crate) fn checksums(&self) -> impl Iterator<Item = Checksum> {
        self.claims.iter().filter_map(|claim| claim.checksum).chain(self.promise.map(|promise| promise.checksum))
    }
}

/// By the path that a walk gives, which has no link above its last name.
pub(crate) type Claims<'a> = HashMap<String, Claimed<'a>>;

pub(crate) fn claims<'a>(
    tree: &Tree,
    databases: &'a Databases,
    packages: &[Package],
    since: Option<&Baseline>,
) -> Claims<'a> {
    let mut directories = HashMap::<&str, String>::new();
    let mut real = |path| {
        let (directory, name) = str::rsplit_once(path, '/').unwrap_or(("", path));
        let real = directories.entry(directory).or_insert_with(|| match tree.resolve(directory) {
            Ok(Some((real, _))) => real.trim_end_matches('/').to_owned(),
            // The walk says why, if it is damaged.
            _ => directory.to_owned(),
        });
        [real, "/", name].concat()
    };
    let mut claims = Claims::with_capacity(databases.installed.iter().map(|installed| installed.files.len()).sum());
    for installed in &databases.installed {
        for file in &installed.files {
            let path = real(&file.path);
            let claim = Claim {
                by: installed,
                checksum: file.checksum,
                // Or a rootkit would only have to declare a program to be configuration.
                is_configuration: file.is_configuration && !is_code(&path),
                may_be_absent: file.may_be_absent || installed.state == State::Removed,
            };
            claims.entry(path).or_default().claims.push(claim);
        }
    }
    let Some(since) = since else { return claims };
    let today: Vec<_> = since.head.packages.iter().map(|then| position(packages, then)).collect();
    for record in &since.records {
        if let Some(promise) = record.promise
            && let Some(&Some(package)) = today.get(promise.package)
        {
            claims.entry(real(&record.path)).or_default().promise = Some(Promise { package, ..promise });
        }
    }
    claims
}

/// By name, version and architecture alone, so that no other field of the database makes a package seem new.
pub(crate) fn position(sorted: &[Package], sought: &Package) -> Option<usize> {
    fn key(package: &Package) -> (&str, &str, &str) {
        (&package.name, &package.version, &package.architecture)
    }
    sorted.binary_search_by_key(&key(sought), key).ok()
}

/// A program, a library, a kernel, a module or a loader, to judge by its path.
pub(crate) fn is_code(path: &str) -> bool {
    let unversioned = path.trim_end_matches(|c: char| c == '.' || c.is_ascii_digit());
    let is_linked = [".so", ".ko", ".ko.gz", ".ko.xz", ".ko.zst", ".efi"].iter().any(|end| unversioned.ends_with(end));
    is_linked || PROGRAM_DIRECTORIES.iter().any(|top| path.starts_with(top)) || path.starts_with("/boot/vmlinu")
}
