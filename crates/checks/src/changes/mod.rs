//! What differs between two states of a system, in words.

mod files;
mod summary;
mod survey;

pub use files::{FileChange, is_watched};
pub use summary::Summary;

use crate::Rules;
use crate::formats::accounts::{PASSWD, SHADOW};
use rackshare_findings::{Check, Finding, Severity};
use summary::{Account, Fact, Topic};

pub(crate) const RULES: &[&str] = &[
    "user-added",
    "user-removed",
    "user-changed",
    "password-changed",
    "group-added",
    "group-removed",
    "group-member-added",
    "group-member-removed",
    "ssh-key-added",
    "ssh-key-removed",
    "sudo-rule-added",
    "sudo-rule-removed",
    "service-added",
    "service-removed",
    "service-enabled",
    "service-disabled",
    "cron-job-added",
    "cron-job-removed",
    "kernel-module-added",
    "kernel-module-removed",
    "setuid-added",
    "capabilities-added",
    "file-added",
    "file-changed",
    "file-removed",
    "directory-changed",
    "package-files-changed",
];

/// `files` are all the entries that differ. `rules` keep what an allow-list names from being summed up with the rest.
pub fn changes(before: &Summary, after: &Summary, files: &[FileChange], rules: &Rules) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (name, account) in &after.accounts {
        findings.extend(account_changes(name, before.accounts.get(name), account));
    }
    let same = |a: &Fact, b: &Fact| a.identity().cmp(&b.identity());
    let lacks = |summary: &Summary, fact: &Fact| summary.facts.binary_search_by(|it| same(it, fact)).is_err();
    findings.extend(after.facts.iter().filter(|fact| lacks(before, fact)).map(|fact| fact.told(true)));
    // What could not be read is not gone.
    if !after.partial {
        for name in before.accounts.keys().filter(|name| !after.accounts.contains_key(*name)) {
            findings.push(change(
                "user-removed",
                Severity::Low,
                name,
                Some(PASSWD),
                &format!("The user {name} was removed."),
            ));
        }
        findings.extend(before.facts.iter().filter(|fact| lacks(after, fact)).map(|fact| fact.told(false)));
    }
    findings.extend(files::told(files, &findings, rules));
    findings.sort_by(|a, b| (&a.rule, &a.subject, b.severity).cmp(&(&b.rule, &b.subject, a.severity)));
    findings.dedup_by(|a, b| (&a.rule, &a.subject) == (&b.rule, &b.subject));
    findings
}

fn change(rule: &str, severity: Severity, subject: &str, path: Option<&str>, message: &str) -> Finding {
    debug_assert!(RULES.contains(&rule));
    crate::inquiry::finding(Check::Changes, rule, severity, subject, path, message)
}

fn account_changes(name: &str, before: Option<&Account>, after: &Account) -> Vec<Finding> {
    let Account { uid, shell, .. } = after;
    let Some(before) = before else {
        let severity = match uid {
            0 => Severity::Critical,
            _ if shell.ends_with("/nologin") || shell.ends_with("/false") => Severity::Low,
            _ => Severity::Medium,
        };
        let message = format!("The user {name} was added, with uid {uid} and the shell {shell}.");
        return vec![change("user-added", severity, name, Some(PASSWD), &message)];
    };
    let fields = |it: &Account| [it.uid.to_string(), it.gid.to_string(), it.home.clone(), it.shell.clone()];
    let fields = ["uid", "gid", "home", "shell"].into_iter().zip(fields(before)).zip(fields(after));
    let differences: Vec<String> = fields
        .filter(|((_, old), new)| old != new)
        .map(|((field, old), new)| format!("{field} from {old} to {new}"))
        .collect();
    let mut findings = Vec::new();
    if !differences.is_empty() {
        let severity = if *uid == 0 && before.uid != 0 { Severity::Critical } else { Severity::Medium };
        let message = format!("The user {name} changed: {}.", differences.join(", "));
        findings.push(change("user-changed", severity, name, Some(PASSWD), &message));
    }
    if before.password != after.password {
        let (severity, verb) = match after.password.as_str() {
            summary::LOCKED => (Severity::Low, "locked"),
            "" => (Severity::High, "emptied"),
            _ if *uid == 0 => (Severity::High, "changed"),
            _ => (Severity::Medium, "changed"),
        };
        findings.push(change(
            "password-changed",
            severity,
            name,
            Some(SHADOW),
            &format!("The password of {name} was {verb}."),
        ));
    }
    findings
}

impl Fact {
    fn told(&self, added: bool) -> Finding {
        let (rules, headings) = match self.topic {
            Topic::Group => (["group-added", "group-removed"], ["A group was added", "A group was removed"]),
            Topic::Member => {
                (["group-member-added", "group-member-removed"], ["A user joined a group", "A user left a group"])
            }
            Topic::Key => (["ssh-key-added", "ssh-key-removed"], ["An SSH key was added", "An SSH key was removed"]),
            Topic::Sudo => {
                (["sudo-rule-added", "sudo-rule-removed"], ["A sudo rule was added", "A sudo rule was removed"])
            }
            Topic::Service => (["service-added", "service-removed"], ["A service was added", "A service was removed"]),
            Topic::Enabled => {
                (["service-enabled", "service-disabled"], ["A service was enabled", "A service was disabled"])
            }
            Topic::Cron => (["cron-job-added", "cron-job-removed"], ["A cron job was added", "A cron job was removed"]),
            Topic::Module => (
                ["kernel-module-added", "kernel-module-removed"],
                ["A kernel module is now loaded at boot", "A kernel module is no longer loaded at boot"],
            ),
        };
        let (index, severity) = if added { (0, self.severity) } else { (1, Severity::Low) };
        change(
            rules[index],
            severity,
            &self.subject,
            Some(&self.path),
            &format!("{}: {}.", headings[index], self.words),
        )
    }
}
