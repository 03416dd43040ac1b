//! The places where an intruder keeps a foothold.

mod commands;
mod startup;

use crate::inquiry::Inquiry;
use crate::paths::{self, is_within};
use crate::{Entry, Kind, Origin, Outcome, System};
use rackshare_findings::{Check, Severity};
use std::collections::{BTreeMap, BTreeSet};

pub(crate) const RULES: &[&str] = &[
    "preload",
    "startup-download",
    "startup-remote-shell",
    "startup-odd-place",
    "unowned-pam-module",
    "unowned-kernel-module",
    "unowned-generator",
    "unowned-setuid",
    "shadowed-program",
    "redirected-library",
    "hidden-executable",
    "file-in-dev",
    "known-rootkit",
];

const PROGRAM_DIRECTORIES: &[&str] = &["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];

/// They show what runs, or see passwords.
const TRUSTED_PROGRAMS: &[&str] = &[
    "bash",
    "cat",
    "crontab",
    "df",
    "du",
    "find",
    "grep",
    "id",
    "ifconfig",
    "ip",
    "kill",
    "last",
    "login",
    "ls",
    "lsmod",
    "lsof",
    "netstat",
    "passwd",
    "ps",
    "pstree",
    "scp",
    "sh",
    "ss",
    "ssh",
    "sshd",
    "su",
    "sudo",
    "systemctl",
    "top",
    "w",
    "who",
];

const KNOWN_PATHS: &[(&str, &str)] = &[
    ("/dev/.lib", "the Lion worm"),
    ("/etc/cron.hourly/gcc.sh", "XOR DDoS"),
    ("/etc/init.d/DbSecuritySpt", "BillGates"),
    ("/etc/ld.so.hash", "Flea or SHV"),
    ("/lib/libsh.so", "SHV5"),
    ("/lib/udev/reptile", "Reptile"),
    ("/reptile/reptile_shell", "Reptile"),
    ("/tmp/kdevtmpfsi", "Kinsing"),
    ("/usr/bin/bsd-port", "BillGates"),
    ("/usr/lib/libsh", "SHV"),
    ("/usr/local/lib/libprocesshider.so", "libprocesshider"),
    ("/usr/src/.puta", "T0rn"),
];

pub fn rootkits(system: &dyn System) -> Outcome {
    let mut inquiry = Inquiry::new(system, Check::Malware);
    let (mut owners_known, mut packaged_kernels, mut modules) = (false, BTreeSet::new(), BTreeMap::<_, Vec<_>>::new());
    system.each(&mut |entry| {
        if entry.kind == Kind::Link && entry.origin == Origin::Package {
            packaged_link(&mut inquiry, entry.path);
        }
        if entry.kind != Kind::File {
            return;
        }
        owners_known |= entry.origin != Origin::Unknown;
        match (is_kernel_module(&entry).then(|| kernel_of(entry.path)).flatten(), entry.origin) {
            (Some(kernel), Origin::Unowned) => modules.entry(kernel).or_default().push(entry.path),
            (Some(kernel), _) => drop(packaged_kernels.insert(kernel)),
            (None, Origin::Package | Origin::Modified) => {}
            (None, _) => stray(&mut inquiry, &entry),
        }
    });
    if !owners_known {
        inquiry.gap("files that no package owns were not looked for, since no package database was read".to_owned());
    }
    for (kernel, paths) in modules {
        unowned_modules(&mut inquiry, kernel, &paths, packaged_kernels.contains(kernel));
    }
    shadowed_programs(&mut inquiry);
    for (path, name) in KNOWN_PATHS {
        if let Some(entry) = system.find(path).filter(|entry| entry.origin != Origin::Package) {
            report(
                &mut inquiry,
                "known-rootkit",
                Severity::Critical,
                entry.path,
                &format!("is a path that {name} uses"),
            );
        }
    }
    startup::examine(&mut inquiry);
    inquiry.finish()
}

fn report(inquiry: &mut Inquiry, rule: &str, severity: Severity, path: &str, words: &str) {
    debug_assert!(RULES.contains(&rule));
    inquiry.found(rule, severity, path, Some(path), &format!("{path} {words}."));
}

pub(crate) fn is_kernel_module(entry: &Entry) -> bool {
    entry.kind == Kind::File
        && is_within(entry.path, &["/usr/lib/modules", "/lib/modules"])
        && [".ko", ".ko.xz", ".ko.zst", ".ko.gz"].iter().any(|end| entry.path.ends_with(end))
}

/// The directory of the module's kernel.
fn kernel_of(path: &str) -> Option<&str> {
    let start = path.find("/modules/")? + "/modules/".len();
    Some(&path[..start + path[start..].find('/').unwrap_or(0)])
}

fn unowned_modules(inquiry: &mut Inquiry, kernel: &str, modules: &[&str], kernel_is_packaged: bool) {
    const RULE: &str = "unowned-kernel-module";
    if !kernel_is_packaged && modules.len() > 20 {
        return report(inquiry, RULE, Severity::Medium, kernel, "holds the modules of a kernel that no package owns");
    }
    for path in modules {
        let name = paths::name(path).split('.').next().unwrap_or_default();
        let built = inquiry.matching(&format!("/var/lib/dkms/*/*/{}/*/module/{name}.ko*", paths::name(kernel)));
        match built.is_empty() {
            true => report(inquiry, RULE, Severity::High, path, "is a kernel module that no package owns"),
            false => {
                report(inquiry, RULE, Severity::Low, path, "is a kernel module that no package owns, built by DKMS")
            }
        }
    }
}

/// dpkg does not record where a link points, and programs load every library through one.
fn packaged_link(inquiry: &mut Inquiry, path: &str) {
    if paths::name(path).contains(".so.")
        && let Some(target) = inquiry.system.find(path)
        && (target.kind, target.origin) == (Kind::File, Origin::Unowned)
    {
        let words = format!("is a package's link, and leads to {}, which no package owns", target.path);
        report(inquiry, "redirected-library", Severity::High, path, &words);
    }
}

/// A regular file that no package is known to own.
fn stray(inquiry: &mut Inquiry, entry: &Entry) {
    let path = entry.path;
    if is_within(path, &["/dev"]) {
        // Building an image in a chroot without devices leaves these behind.
        let accident = is_within(path, &["/dev/null", "/dev/stdout", "/dev/stderr", "/dev/tty", "/dev/shm"]);
        if entry.size > 0 && (entry.is_executable() || !accident) {
            report(inquiry, "file-in-dev", Severity::High, path, "is a regular file among the devices");
        }
        return;
    }
    if entry.origin != Origin::Unowned {
        return;
    }
    if let Some(privilege) = entry.privilege().filter(|_| !paths::is_in_container(path)) {
        let severity = if privilege == "setuid" && entry.uid == 0 { Severity::High } else { Severity::Medium };
        report(inquiry, "unowned-setuid", severity, path, &format!("is {privilege}, and no package owns it"));
    }
    if entry.is_executable() && entry.size > 0 && is_hidden_in_system(path) {
        report(inquiry, "hidden-executable", Severity::Medium, path, "is a hidden program that no package owns");
    }
    if is_within(path, &["/usr/lib", "/usr/lib64", "/usr/local/lib", "/lib", "/lib64", "/etc/systemd"]) {
        let directory = paths::parent(path);
        if directory.ends_with("/security") && path.ends_with(".so") {
            report(inquiry, "unowned-pam-module", Severity::High, path, "is a PAM module that no package owns");
        } else if directory.ends_with("-generators")
            && paths::parent(directory).ends_with("/systemd")
            && entry.is_executable()
        {
            report(inquiry, "unowned-generator", Severity::High, path, "is a systemd generator that no package owns");
        }
    }
}

fn is_hidden_in_system(path: &str) -> bool {
    const PLACES: &[&str] = &["/usr", "/etc", "/bin", "/sbin", "/lib", "/lib64", "/boot", "/var/spool"];
    // Developers' tools keep programs in hidden directories, and on FAT every file is executable.
    const USUAL: &[&str] =
        &["/.git/", "/.venv/", "/node_modules/", "/site-packages/", "/dist-packages/", "/gems/", "/boot/efi/"];
    let Some(at) = path.find("/.") else { return false };
    let in_temporary = ["", "/tmp", "/var/tmp"].contains(&&path[..at]) && path[at + 1..].matches('/').count() <= 1;
    (in_temporary || is_within(path, PLACES)) && !USUAL.iter().any(|part| path.contains(part))
}

fn shadowed_programs(inquiry: &mut Inquiry) {
    for directory in PROGRAM_DIRECTORIES {
        let Some(directory) = inquiry.system.find(directory) else { continue };
        for name in TRUSTED_PROGRAMS {
            let path = paths::from(directory.path, name);
            if inquiry.system.find(&path).is_some_and(|it| it.origin == Origin::Unowned && it.is_executable()) {
                let words = format!("stands in for the system's {name}, and no package owns it");
                report(inquiry, "shadowed-program", Severity::High, &path, &words);
            }
        }
    }
}
