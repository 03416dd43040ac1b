//! The package databases: what is installed, and which files it brought.

mod apk;
mod dpkg;
mod dpkg_files;
mod os_release;
mod rpm;

pub(crate) use os_release::distribution;

use crate::checksum::Checksum;
use rackshare_filesystems::{Fault, File, Tree, name_of};
use rackshare_findings::{Check, Gap, Package};
use std::string::FromUtf8Error;

pub(crate) const MAX_PACKAGES: usize = 20_000;
const MAX_DATABASE_BYTES: u64 = 1 << 30;
const MAX_TEXT_BYTES: u64 = 256 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Depth {
    Names,
    Files,
}

pub(crate) struct Installed {
    pub(crate) package: Package,
    pub(crate) state: State,
    /// Empty below [`Depth::Files`].
    pub(crate) files: Vec<Shipped>,
    /// The manager always writes them, so somebody has taken them away.
    pub(crate) lacks_checksums: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum State {
    Present,
    /// Its files may be of two versions.
    HalfInstalled,
    /// Only its configuration is left.
    Removed,
}

pub(crate) struct Shipped {
    /// Absolute. It may lead through links.
    pub(crate) path: String,
    /// Of a link, that of its target's name.
    pub(crate) checksum: Option<Checksum>,
    pub(crate) is_configuration: bool,
    pub(crate) may_be_absent: bool,
}

#[derive(Default)]
pub(crate) struct Databases {
    pub(crate) installed: Vec<Installed>,
    pub(crate) gaps: Vec<Gap>,
}

impl Databases {
    /// What was read before a fault is kept.
    pub(crate) fn read(tree: &Tree, depth: Depth) -> Self {
        let mut databases = Self::default();
        for read in [dpkg::read, rpm::read, apk::read] {
            if let Err(fault) = read(tree, depth, &mut databases) {
                databases.gaps.push(Gap { check: None, reason: format!("some packages are unknown: {fault}") });
            }
        }
        databases
    }

    /// Sorted.
    pub(crate) fn packages(&self) -> Vec<Package> {
        let present = self.installed.iter().filter(|installed| installed.state != State::Removed);
        let mut packages: Vec<_> = present.map(|installed| installed.package.clone()).collect();
        packages.sort();
        packages.dedup();
        packages
    }

    fn add(&mut self, installed: Installed) -> Result<(), Fault> {
        if self.installed.len() == MAX_PACKAGES {
            return Err(too_many());
        }
        self.installed.push(installed);
        Ok(())
    }

    fn cannot_verify(&mut self, package: &str, cause: impl std::fmt::Display) {
        let reason = format!("the files of the package {package} were not verified: {cause}");
        self.gaps.push(Gap { check: Some(Check::Integrity), reason });
    }
}

pub(crate) fn bytes(tree: &Tree, path: &str, limit: u64) -> Result<Option<Vec<u8>>, Fault> {
    tree.open(path, limit)?.map(File::into_bytes).transpose()
}

/// Bytes that are not UTF-8 are written as the tree writes them in names.
fn text(tree: &Tree, path: &str) -> Result<Option<String>, Fault> {
    let escaped = |error: FromUtf8Error| name_of(error.as_bytes()).into_owned();
    Ok(bytes(tree, path, MAX_TEXT_BYTES)?.map(|bytes| String::from_utf8(bytes).unwrap_or_else(escaped)))
}

fn too_many() -> Fault {
    Fault::unsupported("the system", format!("more than {MAX_PACKAGES} packages"))
}

/// Runs of lines that are not blank.
fn paragraphs(text: &str) -> impl Iterator<Item = Vec<&str>> {
    let mut lines = text.trim_start_matches('\u{feff}').lines();
    std::iter::from_fn(move || {
        let is_blank = |line: &&str| line.trim_ascii_end().is_empty();
        let paragraph: Vec<_> = lines.by_ref().skip_while(is_blank).take_while(|line| !is_blank(line)).collect();
        (!paragraph.is_empty()).then_some(paragraph)
    })
}
