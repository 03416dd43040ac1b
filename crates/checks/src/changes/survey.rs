//! Gathers a system's groups, keys, sudo rules, services, jobs and modules.

use super::summary::{Fact, Topic};
use crate::formats::accounts::{Accounts, GROUP};
use crate::formats::keys::{self, Key};
use crate::formats::sshd::Sshd;
use crate::formats::sudoers::Sudoers;
use crate::formats::{cron, first_word};
use crate::inquiry::{Inquiry, plain};
use crate::{Entry, Kind, Origin, paths};
use rackshare_findings::Severity;
use sha2::{Digest, Sha256};
use std::collections::BTreeMap;

/// Their members can become root, or read its secrets.
const POWERFUL_GROUPS: &[&str] =
    &["admin", "disk", "docker", "incus-admin", "libvirt", "lxd", "root", "shadow", "sudo", "wheel"];

const UNIT_DIRECTORIES: &[&str] = &[
    "/etc/systemd/system",
    "/etc/systemd/user",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/usr/lib/systemd/user",
    "/lib/systemd/system",
    "~/.config/systemd/user",
];

pub(super) fn facts(inquiry: &mut Inquiry, accounts: &Accounts) -> Vec<Fact> {
    let mut survey = Survey { inquiry, facts: Vec::new() };
    survey.groups(accounts);
    survey.keys(accounts);
    survey.sudo();
    survey.services(accounts);
    survey.cron();
    survey.modules();
    survey.facts
}

/// Tells apart texts that are not to be shown.
fn tag(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..8])
}

fn unless_packaged(entry: Option<Entry>) -> Severity {
    if entry.is_some_and(|entry| entry.origin == Origin::Package) { Severity::Low } else { Severity::Medium }
}

struct Survey<'i, 'a> {
    inquiry: &'i mut Inquiry<'a>,
    facts: Vec<Fact>,
}

impl Survey<'_, '_> {
    fn note(&mut self, topic: Topic, severity: Severity, subject: String, path: &str, words: &str) {
        const LIMIT: usize = 200_000;
        if self.facts.len() < LIMIT {
            self.facts.push(Fact {
                topic,
                subject: plain(&subject),
                path: path.to_owned(),
                words: plain(words),
                severity,
            });
        } else {
            self.inquiry.gap(format!("only the first {LIMIT} keys, rules, services and jobs were compared"));
        }
    }

    fn groups(&mut self, accounts: &Accounts) {
        let mut by_gid = BTreeMap::<u32, Vec<&String>>::new();
        accounts.users.iter().for_each(|user| by_gid.entry(user.gid).or_default().push(&user.name));
        for group in &accounts.groups {
            let name = &group.name;
            self.note(Topic::Group, Severity::Low, name.clone(), GROUP, name);
            let powerful = group.gid == 0 || POWERFUL_GROUPS.contains(&name.as_str());
            let severity = if powerful { Severity::High } else { Severity::Low };
            let primary = by_gid.remove(&group.gid).filter(|_| powerful).unwrap_or_default();
            for user in group.members.iter().chain(primary) {
                self.note(Topic::Member, severity, format!("{name}:{user}"), GROUP, &format!("{user} in {name}"));
            }
        }
    }

    fn keys(&mut self, accounts: &Accounts) {
        let sshd = Sshd::read(self.inquiry);
        for (user, file) in keys::files(self.inquiry, accounts, &sshd) {
            let Some(text) = self.inquiry.read(file) else { continue };
            for (place, line) in text.lines() {
                let Some(Key { algorithm, fingerprint, options, comment }) = Key::parse(line) else {
                    self.inquiry.gap(format!("{place} was not understood as an SSH key"));
                    continue;
                };
                let (name, mut subject) = (&user.name, format!("{} {fingerprint}", user.name));
                let mut words = format!("{algorithm} {fingerprint}, for {name}");
                // Lifting a key's restrictions is as good as adding it.
                if !options.is_empty() {
                    subject += &format!(" {}", tag(options));
                    words += ", with options";
                }
                if !comment.is_empty() {
                    words += &format!(", labelled {comment}");
                }
                self.note(Topic::Key, Severity::High, subject, file.path, &words);
            }
        }
    }

    fn sudo(&mut self) {
        let sudoers = Sudoers::read(self.inquiry);
        for grant in sudoers.grants {
            let whole = format!("{} {} {}", grant.run_as, grant.no_password, grant.command);
            let subject = format!("{} {} {}", grant.who, grant.program(), tag(&whole));
            let severity = if grant.command == "ALL" { Severity::High } else { Severity::Medium };
            self.note(Topic::Sudo, severity, subject, grant.place.path, &grant.in_words());
        }
        for preset in sudoers.presets {
            let words = format!("{} {}", preset.scope, preset.option.split(['+', '=']).next().unwrap_or_default());
            self.note(
                Topic::Sudo,
                Severity::Medium,
                format!("{words} {}", tag(&preset.option)),
                preset.place.path,
                &words,
            );
        }
    }

    fn services(&mut self, accounts: &Accounts) {
        let system = self.inquiry.system;
        let is_unit = |name: &str| [".service", ".timer", ".socket", ".path"].iter().any(|end| name.ends_with(end));
        let patterns = UNIT_DIRECTORIES.iter().flat_map(|pattern| accounts.in_homes(pattern));
        let mut directories: Vec<&str> = patterns.flat_map(|it| self.inquiry.matching(&it)).map(|it| it.path).collect();
        directories.dedup();
        for directory in directories {
            // A user's unit is not the system's one of that name.
            let owner = if directory.ends_with("/system") { String::new() } else { format!(" in {directory}") };
            for entry in system.list(directory) {
                let name = entry.name();
                if is_unit(name) && entry.kind == Kind::File {
                    self.service(Topic::Service, format!("{name}{owner}"), entry, Some(entry));
                } else if [".wants", ".requires", ".upholds"].iter().any(|end| name.ends_with(end)) {
                    for link in system.list(entry.path).into_iter().filter(|link| is_unit(link.name())) {
                        self.service(Topic::Enabled, format!("{}{owner}", link.name()), link, system.find(link.path));
                    }
                }
            }
        }
        for script in system.list("/etc/init.d").into_iter().filter(Entry::is_executable) {
            self.service(Topic::Service, script.name().to_owned(), script, Some(script));
        }
        for level in ["/etc/rc[S1-5].d/S*", "/etc/runlevels/*/*"] {
            for (path, script) in self.inquiry.expand(level) {
                if let Some(script) = script {
                    self.service(
                        Topic::Enabled,
                        script.name().to_owned(),
                        Entry { path: &path, ..script },
                        Some(script),
                    );
                }
            }
        }
    }

    fn service(&mut self, topic: Topic, name: String, entry: Entry, definition: Option<Entry>) {
        let words = format!("{name}, by {}", entry.path);
        self.note(topic, unless_packaged(definition), name, entry.path, &words);
    }

    fn cron(&mut self) {
        for pattern in cron::TABLES {
            for table in self.inquiry.matching(pattern) {
                let Some(text) = self.inquiry.read(table) else { continue };
                for (_, line) in text.lines() {
                    let (subject, words) = match cron::Job::parse(table.path, line) {
                        Some(cron::Job { schedule, user, command }) => {
                            let program = first_word(command).0.split('=').next().unwrap_or_default();
                            (format!("{user} {program}"), format!("{user} runs {program} at {schedule}"))
                        }
                        None => {
                            let variable = line.split(['=', ' ', '\t']).next().unwrap_or_default();
                            (variable.to_owned(), format!("{} sets {variable}", table.path))
                        }
                    };
                    self.note(
                        Topic::Cron,
                        unless_packaged(Some(table)),
                        format!("{subject} {}", tag(line)),
                        table.path,
                        &words,
                    );
                }
            }
        }
        for pattern in cron::SCRIPTS {
            for script in self.inquiry.matching(pattern).into_iter().filter(Entry::is_executable) {
                self.note(Topic::Cron, unless_packaged(Some(script)), script.path.to_owned(), script.path, script.path);
            }
        }
    }

    fn modules(&mut self) {
        for pattern in ["/etc/modules", "/etc/modules-load.d/*.conf", "/usr/lib/modules-load.d/*.conf"] {
            for list in self.inquiry.matching(pattern) {
                let Some(text) = self.inquiry.read(list) else { continue };
                for (_, line) in text.lines().filter(|(_, line)| !line.starts_with(';')) {
                    let name = paths::name(first_word(line).0);
                    self.note(Topic::Module, unless_packaged(Some(list)), name.to_owned(), list.path, name);
                }
            }
        }
    }
}
