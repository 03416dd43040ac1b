//! The files whose commands and libraries are started with nobody asking. Those that are as their package made them are
//! not read.

use super::commands::{Sign, is_odd_place, signs};
use super::report;
use crate::formats::accounts::Accounts;
use crate::formats::{cron, first_word};
use crate::inquiry::{Inquiry, Text};
use crate::{Entry, Origin};
use rackshare_findings::Severity;
use std::collections::BTreeSet;

#[derive(Clone, Copy)]
enum Format {
    Shell,
    Cron,
    Unit,
    /// udev's and apt's, with commands in double quotes.
    Quoted,
    Modprobe,
    Pam,
    Inittab,
}

const SHELL: &[&str] = &[
    "/etc/environment",
    "/etc/environment.d/*",
    "/etc/security/pam_env.conf",
    "/etc/profile",
    "/etc/profile.d/*",
    "/etc/bash.bashrc",
    "/etc/bashrc",
    "/etc/zsh/z*",
    "/etc/rc.local",
    "/etc/rc.d/rc.local",
    "/etc/init.d/*",
    "/etc/local.d/*",
    "/etc/conf.d/*",
    "/etc/default/*",
    "/etc/sysconfig/*",
    "/etc/update-motd.d/*",
    "/etc/network/if-*.d/*",
    "/etc/NetworkManager/dispatcher.d/*",
    "/etc/ssh/sshrc",
    "/etc/systemd/*-generators/*",
    "/var/spool/cron/atjobs/*",
    "~/.profile",
    "~/.bash_profile",
    "~/.bash_login",
    "~/.bash_logout",
    "~/.bashrc",
    "~/.zshrc",
    "~/.ssh/rc",
    "~/.ssh/environment",
];

const UNITS: &[&str] = &[
    "/etc/systemd/*.conf",
    "/etc/systemd/*/*",
    "/etc/systemd/*/*/*",
    "/usr/local/lib/systemd/system/*",
    "/usr/lib/systemd/system/*",
    "/usr/lib/systemd/system/*.d/*",
    "/usr/lib/systemd/user/*",
    "/lib/systemd/system/*",
    "/lib/systemd/system/*.d/*",
    "~/.config/systemd/user/*",
    "~/.config/systemd/user/*/*",
];

const PLACES: &[(Format, &[&str])] = &[
    (Format::Cron, cron::TABLES),
    (Format::Shell, cron::SCRIPTS),
    (Format::Shell, SHELL),
    (Format::Unit, UNITS),
    (Format::Quoted, &["/etc/udev/rules.d/*", "/usr/lib/udev/rules.d/*", "/lib/udev/rules.d/*"]),
    (Format::Quoted, &["/etc/apt/apt.conf", "/etc/apt/apt.conf.d/*"]),
    (Format::Modprobe, &["/etc/modprobe.d/*"]),
    (Format::Pam, &["/etc/pam.d/*"]),
    (Format::Inittab, &["/etc/inittab"]),
];

pub(super) fn examine(inquiry: &mut Inquiry) {
    if let Some(text) = inquiry.text("/etc/ld.so.preload") {
        for (_, line) in text.lines() {
            preloaded(inquiry, text.path, line.split('#').next().unwrap_or(line), Severity::Critical);
        }
    }
    let (accounts, mut seen) = (Accounts::read(inquiry), BTreeSet::new());
    for (format, patterns) in PLACES {
        for pattern in patterns.iter().flat_map(|pattern| accounts.in_homes(pattern)) {
            for file in inquiry.matching(&pattern) {
                if file.origin != Origin::Package
                    && seen.insert(file.path)
                    && let Some(text) = inquiry.read(file)
                    && !text.content.starts_with("\x7fELF")
                {
                    examine_file(inquiry, &text, *format);
                }
            }
        }
    }
}

fn examine_file(inquiry: &mut Inquiry, text: &Text, format: Format) {
    for (place, line) in text.joined_lines() {
        if line.starts_with(['#', ';']) || line.starts_with("//") && matches!(format, Format::Quoted) {
            continue;
        }
        for variable in ["LD_PRELOAD", "LD_AUDIT"] {
            if let Some(libraries) = assigned(&line, variable) {
                preloaded(inquiry, text.path, libraries, Severity::High);
            }
        }
        for sign in format.commands(text.path, &line).into_iter().flat_map(signs) {
            let (rule, severity, words) = match sign {
                Sign::RunsDownload => {
                    ("startup-download", Severity::High, "runs what it downloads or decodes".to_owned())
                }
                Sign::RemoteShell => {
                    ("startup-remote-shell", Severity::Critical, "gives a shell to the network".to_owned())
                }
                Sign::OddPlace(path) => {
                    ("startup-odd-place", Severity::High, format!("starts {path}, from a temporary or hidden place"))
                }
            };
            report(inquiry, rule, severity, text.path, &format!("{words}, on line {}", place.line));
        }
    }
}

/// The value that the line gives the variable, in the way of a shell, systemd or pam_env.
fn assigned<'l>(line: &'l str, variable: &str) -> Option<&'l str> {
    line.match_indices(variable).find_map(|(at, _)| {
        let rest = line[at + variable.len()..].trim_start();
        let value = ["=", "DEFAULT=", "OVERRIDE="].iter().find_map(|lead| rest.strip_prefix(lead))?;
        match value.strip_prefix(['"', '\'']) {
            Some(quoted) => quoted.split(['"', '\'']).next(),
            None => value.split([' ', '\t', ';', '"', '\'']).next(),
        }
    })
}

fn preloaded(inquiry: &mut Inquiry, file: &str, libraries: &str, severity: Severity) {
    let is_packaged = |entry: Entry| entry.origin == Origin::Package;
    for library in libraries.split([' ', '\t', ':']).filter(|it| !it.is_empty() && !it.starts_with("$LD_")) {
        match inquiry.system.find(library).is_some_and(is_packaged) {
            true => {
                report(inquiry, "preload", Severity::Low, file, &format!("loads a package's {library} into programs"))
            }
            false => report(inquiry, "preload", severity, file, &format!("loads {library} into programs")),
        }
    }
}

impl Format {
    fn commands<'l>(self, path: &'l str, line: &'l str) -> Vec<&'l str> {
        let command = match self {
            Self::Shell => Some(line),
            Self::Cron => cron::Job::parse(path, line).map(|job| job.command),
            Self::Unit => line
                .split_once('=')
                .filter(|(key, _)| key.starts_with("Exec"))
                .map(|(_, command)| command.trim_start_matches([' ', '-', '@', '+', '!', ':'])),
            Self::Quoted => {
                let pieces: Vec<&str> = line.split('"').collect();
                let leads = |before: &str| {
                    ["RUN", "PROGRAM", "{program}", "Invoke", "Pkgs"].iter().any(|it| before.contains(it))
                };
                let start = pieces.iter().step_by(2).position(|before| leads(before) || before.trim().is_empty());
                return pieces.into_iter().skip(1).step_by(2).skip(start.unwrap_or(usize::MAX)).collect();
            }
            Self::Modprobe => line.strip_prefix("install").map(|rest| first_word(rest.trim_start()).1),
            Self::Pam => line.split_whitespace().find(|word| is_odd_place(word)),
            Self::Inittab => line.splitn(4, ':').nth(3),
        };
        Vec::from_iter(command)
    }
}
