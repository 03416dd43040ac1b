//! Which differences between two lists of files matter, and their words.

use super::change;
use crate::formats::accounts::{GROUP, PASSWD, SHADOW};
use crate::paths::{self, is_within};
use crate::rootkits::is_kernel_module;
use crate::{Entry, Kind, Origin, Rules};
use rackshare_findings::{Finding, Severity};
use std::collections::{BTreeMap, BTreeSet};

/// More than this in one directory are summed up.
const MANY: usize = 10;

const SYSTEM_PLACES: &[&str] = &["/usr", "/etc", "/boot", "/opt", "/bin", "/sbin", "/lib", "/lib32", "/lib64"];

/// Written by a first boot, by every boot, or by package managers as they work. These are the paths' beginnings.
const NOISE: &[&str] = &[
    "/boot/grub/grubenv",
    "/boot/grub2/grubenv",
    "/etc/.pwd.lock",
    "/etc/.updated",
    "/etc/NetworkManager/system-connections/cloud-init-",
    "/etc/adjtime",
    "/etc/apk/world",
    "/etc/blkid.tab",
    "/etc/group-",
    "/etc/gshadow-",
    "/etc/hostname",
    "/etc/iscsi/initiatorname.iscsi",
    "/etc/ld.so.cache",
    "/etc/lvm/archive/",
    "/etc/lvm/backup/",
    "/etc/lvm/devices/",
    "/etc/machine-id",
    "/etc/mtab",
    "/etc/netplan/50-cloud-init.yaml",
    "/etc/network/interfaces.d/50-cloud-init",
    "/etc/passwd-",
    "/etc/resolv.conf",
    "/etc/shadow-",
    "/etc/ssh/ssh_host_",
    "/etc/subgid",
    "/etc/subuid",
    "/etc/udev/hwdb.bin",
    "/etc/udev/rules.d/70-persistent-net.rules",
    "/lib/apk/db/",
    "/usr/lib/apk/db/",
    "/usr/lib/sysimage/",
    "/usr/share/info/dir",
];

/// An entry that differs, or is on one side only.
#[derive(Clone, Copy, Debug)]
pub struct FileChange<'a> {
    pub before: Option<Entry<'a>>,
    pub after: Option<Entry<'a>>,
}

/// Whether a change of this file's content is reported, so that it needs a digest.
pub fn is_watched(path: &str) -> bool {
    is_within(path, SYSTEM_PLACES)
}

/// A program is never noise, whatever it is called.
fn is_noise(entry: &Entry) -> bool {
    let cached = entry.path.ends_with(".pyc") && entry.path.contains("/__pycache__/");
    !entry.is_executable() && (cached || NOISE.iter().any(|start| entry.path.starts_with(start)))
}

/// `known` are the changes that already have better words.
pub(super) fn told(changes: &[FileChange], known: &[Finding], rules: &Rules) -> Vec<Finding> {
    let mut explained: BTreeSet<&str> = known.iter().filter_map(|finding| finding.path.as_deref()).collect();
    let account_files = [PASSWD, SHADOW, GROUP, "/etc/gshadow"];
    if account_files.iter().any(|path| explained.contains(path)) {
        explained.extend(account_files);
    }
    let (mut findings, mut packaged) = (Vec::new(), Vec::new());
    let mut by_directory = BTreeMap::<&str, Vec<Finding>>::new();
    for FileChange { before, after } in changes {
        let Some(entry) = after.or(*before) else { continue };
        let path = entry.path;
        let both = before.zip(*after);
        let same_access = both.is_some_and(|(old, new)| access(&old) == access(&new));
        // A directory that came or went is told by its files.
        let is_dull = || match both {
            None => is_noise(&entry) || entry.kind == Kind::Directory || explained.contains(path),
            Some(_) => same_access && (is_noise(&entry) || account_files.contains(&path) && explained.contains(path)),
        };
        if let Some(finding) = after.and_then(|after| privileged(*before, after)) {
            findings.push(finding);
        } else if !is_watched(path) || is_dull() {
            continue;
        } else if after.is_some() && entry.origin == Origin::Package && is_upgrade(both, same_access) {
            packaged.push(path);
        } else if let Some(finding) = ordinary(*before, *after) {
            if rules.may_allow(&finding) {
                findings.push(finding);
            } else if let Some(severity) = rules.level_of(&finding) {
                by_directory.entry(group_of(path)).or_default().push(Finding { severity, ..finding });
            }
        }
    }
    for (directory, group) in by_directory {
        if group.len() > MANY { findings.push(summed(directory, group)) } else { findings.extend(group) }
    }
    if !packaged.is_empty() {
        let message = format!("Packages added or replaced {}.", sample(packaged));
        findings.push(change("package-files-changed", Severity::Low, "packages", None, &message));
    }
    findings
}

fn access(entry: &Entry) -> (Kind, u32, u32, u32, bool) {
    (entry.kind, entry.mode, entry.uid, entry.gid, entry.has_capabilities)
}

/// A package's checksums vouch for content, not for permissions or for where a link points.
fn is_upgrade(both: Option<(Entry, Entry)>, same_access: bool) -> bool {
    both.is_none_or(|(old, new)| same_access && old.link == new.link)
}

/// These matter wherever they are.
fn privileged(before: Option<Entry>, after: Entry) -> Option<Finding> {
    let (path, packaged) = (after.path, after.origin == Origin::Package);
    let gained = |old: Entry| old.privilege().is_none() || after.mode & !old.mode & 0o6000 != 0 || old.uid != after.uid;
    let severity = if packaged && before.is_none() { Severity::Medium } else { Severity::High };
    let (rule, severity, message) = match after.privilege() {
        Some(privilege) if before.is_none_or(gained) => {
            ("setuid-added", severity, format!("{path} is newly {privilege}, with owner {}:{}.", after.uid, after.gid))
        }
        _ if after.has_capabilities && before.is_none_or(|old| !old.has_capabilities) => {
            ("capabilities-added", severity, format!("{path} newly has file capabilities."))
        }
        _ if before.is_none() && !packaged && is_kernel_module(&after) => {
            ("kernel-module-added", Severity::High, format!("The kernel module {path} was added."))
        }
        _ => return None,
    };
    (!paths::is_in_container(path)).then(|| change(rule, severity, path, Some(path), &message))
}

fn ordinary(before: Option<Entry>, after: Option<Entry>) -> Option<Finding> {
    let entry = after.or(before)?;
    let path = entry.path;
    let (rule, words) = match (before, after) {
        (Some(old), Some(new)) => ("file-changed", format!("changed: {}", differences(&old, &new)?)),
        (None, _) => {
            ("file-added", entry.link.map_or("was added".to_owned(), |to| format!("was added, as a link to {to}")))
        }
        (_, None) => ("file-removed", "was removed".to_owned()),
    };
    let grave = after.is_some_and(|new| new.is_executable() || before.is_some() && new.origin != Origin::Unowned);
    let severity = if grave { Severity::Medium } else { Severity::Low };
    Some(change(rule, severity, path, Some(path), &format!("{path} {words}.")))
}

fn differences(old: &Entry, new: &Entry) -> Option<String> {
    if old.kind != new.kind {
        return Some("it is another kind of file".to_owned());
    }
    let owner = |entry: &Entry| format!("{}:{}", entry.uid, entry.gid);
    let differences = [
        (new.kind == Kind::File && (old.digest, old.size) != (new.digest, new.size)).then(|| "its content".to_owned()),
        new.link.filter(|_| old.link != new.link).map(|target| format!("it now points to {target}")),
        (old.mode != new.mode).then(|| format!("its mode from {:04o} to {:04o}", old.mode, new.mode)),
        (old.has_capabilities && !new.has_capabilities).then(|| "it lost its capabilities".to_owned()),
        (owner(old) != owner(new)).then(|| format!("its owner from {} to {}", owner(old), owner(new))),
    ];
    Some(differences.into_iter().flatten().collect::<Vec<_>>().join(", ")).filter(|words| !words.is_empty())
}

/// Its directory, but no deeper than `/usr/local/bin`.
fn group_of(path: &str) -> &str {
    path.match_indices('/').nth(3).map_or(paths::parent(path), |(at, _)| &path[..at])
}

fn summed(directory: &str, group: Vec<Finding>) -> Finding {
    let severity = group.iter().map(|finding| finding.severity).max().unwrap_or(Severity::Low);
    let counts = ["added", "changed", "removed"].into_iter().filter_map(|verb| {
        let count = group.iter().filter(|finding| finding.rule.ends_with(verb)).count();
        (count > 0).then(|| format!("{count} {verb}"))
    });
    let gravest = group.iter().filter(|it| it.severity == severity).map(|it| it.subject.as_str()).collect();
    let message = format!("Files in {directory}: {}, such as {}.", Vec::from_iter(counts).join(", "), sample(gravest));
    change("directory-changed", severity, &format!("{directory}/"), None, &message)
}

fn sample(mut paths: Vec<&str>) -> String {
    paths.sort_unstable();
    match paths.split_at_checked(3) {
        Some((first, rest)) if !rest.is_empty() => format!("{} and {} more", first.join(", "), rest.len()),
        _ => paths.join(", "),
    }
}
