//! What is kept of a system's state, to compare a later one with.

use crate::formats::accounts::{Accounts, GROUP};
use crate::formats::keys::{self, Key};
use crate::formats::sshd::Sshd;
use crate::formats::sudoers::Sudoers;
use crate::formats::{cron, first_word};
use crate::inquiry::{Inquiry, plain};
use crate::{Entry, Kind, Origin, System, paths};
use rackshare_findings::{Check, Gap, Severity};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use std::collections::BTreeMap;

pub(super) const LOCKED: &str = "!";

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

/// Holds no password hash, private key or command's arguments. Whoever stores it gives it a format version.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    pub(super) accounts: BTreeMap<String, Account>,
    /// Sorted by identity.
    pub(super) facts: Vec<Fact>,
    pub(super) partial: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Account {
    pub(super) uid: u32,
    pub(super) gid: u32,
    pub(super) home: String,
    pub(super) shell: String,
    /// Empty, [`LOCKED`], or a digest of the salted hash.
    pub(super) password: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Topic {
    Group,
    Member,
    Key,
    Sudo,
    Service,
    Enabled,
    Cron,
    Module,
}

/// Something that a system either has or has not.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Fact {
    pub(super) topic: Topic,
    pub(super) subject: String,
    pub(super) path: String,
    pub(super) words: String,
    /// Of its appearing.
    pub(super) severity: Severity,
}

impl Fact {
    pub(super) fn identity(&self) -> (Topic, &str) {
        (self.topic, &self.subject)
    }
}

impl Summary {
    pub fn of(system: &dyn System) -> (Self, Vec<Gap>) {
        let mut survey = Survey { inquiry: Inquiry::new(system, Check::Changes), facts: Vec::new() };
        let users = Accounts::read(&mut survey.inquiry);
        survey.groups(&users);
        survey.keys(&users);
        survey.sudo();
        survey.services(&users);
        survey.cron();
        survey.modules();
        let Survey { inquiry, mut facts } = survey;
        facts.sort_by(|a, b| (a.identity(), b.severity, &a.path).cmp(&(b.identity(), a.severity, &b.path)));
        facts.dedup_by(|a, b| a.identity() == b.identity());
        // Of two with one name, the first counts.
        let accounts = users.users.into_iter().rev().map(|user| {
            let password = match user.hash() {
                _ if user.password.is_empty() => String::new(),
                Some(hash) if hash == user.password => hex::encode(Sha256::digest(hash)),
                _ => LOCKED.to_owned(),
            };
            (user.name, Account { uid: user.uid, gid: user.gid, home: user.home, shell: user.shell, password })
        });
        let gaps = inquiry.finish().gaps;
        (Self { accounts: accounts.collect(), facts, partial: !gaps.is_empty() }, gaps)
    }
}

/// Tells apart texts that are not to be shown.
fn tag(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..8])
}

fn unless_packaged(entry: Option<Entry>) -> Severity {
    if entry.is_some_and(|entry| entry.origin == Origin::Package) { Severity::Low } else { Severity::Medium }
}

struct Survey<'a> {
    inquiry: Inquiry<'a>,
    facts: Vec<Fact>,
}

impl Survey<'_> {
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
        let sshd = Sshd::read(&mut self.inquiry);
        for (user, file) in keys::files(&mut self.inquiry, accounts, &sshd) {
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
        let sudoers = Sudoers::read(&mut self.inquiry);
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
