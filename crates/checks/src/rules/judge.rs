//! Applies configuration rules to a system.

use super::language::{Comparison, Condition, Rule, Sudo};
use crate::formats::accounts::Accounts;
use crate::formats::settings::{self, Assignment};
use crate::formats::sshd::Sshd;
use crate::formats::sudoers::Sudoers;
use crate::inquiry::{Inquiry, Place};
use crate::paths::Glob;
use crate::{Outcome, System};
use rackshare_findings::{Check, Severity};

/// One way in which a system meets a rule's condition.
pub(super) struct Breach<'a> {
    pub(super) subject: String,
    pub(super) path: Option<&'a str>,
    pub(super) detail: String,
}

impl<'a> Breach<'a> {
    pub(super) fn at(place: Place<'a>, subject: String, detail: &str) -> Self {
        Self { subject, path: Some(place.path), detail: format!("{detail} ({place})") }
    }
}

pub(super) struct Judge<'a> {
    pub(super) inquiry: Inquiry<'a>,
    pub(super) accounts: Accounts,
    pub(super) sshd: Sshd<'a>,
    sudoers: Sudoers<'a>,
    sysctl: Vec<Assignment<'a>>,
}

pub(super) fn apply<'r>(system: &dyn System, rules: impl Iterator<Item = (&'r Rule, Severity)>) -> Outcome {
    let mut inquiry = Inquiry::new(system, Check::Configuration);
    let mut judge = Judge {
        accounts: Accounts::read(&mut inquiry),
        sshd: Sshd::read(&mut inquiry),
        sudoers: Sudoers::read(&mut inquiry),
        sysctl: settings::sysctl(&mut inquiry),
        inquiry,
    };
    for (rule, severity) in rules {
        for breach in judge.breaches(&rule.when) {
            let message = format!("{}: {}.", rule.message.trim_end_matches('.'), breach.detail);
            judge.inquiry.found(&rule.id, severity, &breach.subject, breach.path, &message);
        }
    }
    judge.inquiry.finish()
}

impl<'a> Judge<'a> {
    fn breaches(&mut self, condition: &Condition) -> Vec<Breach<'a>> {
        match condition {
            Condition::Sshd(comparison) => self.sshd(comparison),
            Condition::Sysctl(comparison) => last_assignment(&self.sysctl, comparison, true),
            Condition::Setting(comparison) => {
                let files = self.locate(&comparison.paths, &|_| true);
                if files.is_empty() {
                    return Vec::new();
                }
                // Any file may be named here, so its value may be a secret.
                last_assignment(&settings::read(&mut self.inquiry, files), comparison, false)
            }
            Condition::Sudo(sudo) => self.sudo(sudo),
            Condition::SudoOption(options) => {
                let presets =
                    self.sudoers.presets.iter().filter(|it| options.iter().any(|glob| glob.matches(&it.option)));
                let breaches = presets.map(|it| {
                    let subject = format!("{} {}", it.scope, it.option.split(['+', '=']).next().unwrap_or_default());
                    Breach::at(it.place, subject.clone(), &subject)
                });
                breaches.collect()
            }
            Condition::Account(fault) => super::accounts::breaches(&self.accounts, *fault),
            Condition::File(file) => self.files(file),
            Condition::Missing(locations) => self.missing(locations),
            Condition::Line(line) => self.lines(line, true),
            Condition::NoLine(line) => self.lines(line, false),
        }
    }

    fn sshd(&self, comparison: &Comparison) -> Vec<Breach<'a>> {
        let Some(path) = self.sshd.path else { return Vec::new() };
        let (key, settings) = (&comparison.key, self.sshd.values(&comparison.key));
        let mut breaches = Vec::new();
        if settings.iter().all(|setting| setting.scope.is_some()) {
            breaches.extend(comparison.unset(Some(path)));
        }
        for setting in settings {
            let value = setting.arguments.join(" ");
            if comparison.holds(&value) {
                let subject = setting.scope.map_or_else(|| key.clone(), |scope| format!("{key} under Match {scope}"));
                let detail = format!("{subject} is {value}");
                breaches.push(match setting.place {
                    Some(place) => Breach::at(place, subject, &detail),
                    None => Breach { subject, path: Some(path), detail: detail + " by default" },
                });
            }
        }
        breaches
    }

    fn sudo(&self, sudo: &Sudo) -> Vec<Breach<'a>> {
        let admits =
            |globs: &Option<Vec<Glob>>, text| globs.as_ref().is_none_or(|it| it.iter().any(|it| it.matches(text)));
        let asks_targets = self.sudoers.asks_for_targets_password();
        let grants = self.sudoers.grants.iter().filter(|grant| {
            let in_file = |globs: &[Glob]| globs.iter().any(|glob| glob.matches_path(grant.place.path));
            grant.who != "root"
                && admits(&sudo.who, &grant.who)
                && admits(&sudo.command, &grant.command)
                && sudo.no_password.is_none_or(|wanted| wanted == grant.no_password)
                && sudo.target_password.is_none_or(|wanted| wanted == (asks_targets && !grant.no_password))
                && sudo.paths.as_deref().is_none_or(in_file)
                && !in_file(&sudo.except)
        });
        grants.map(|grant| Breach::at(grant.place, grant.who.clone(), &grant.in_words())).collect()
    }
}

fn last_assignment<'a>(assignments: &[Assignment<'a>], comparison: &Comparison, quote: bool) -> Vec<Breach<'a>> {
    let key = &comparison.key;
    let breach = match assignments.iter().rfind(|assignment| assignment.key.eq_ignore_ascii_case(key)) {
        Some(last) => comparison.holds(&last.value).then(|| {
            let value = if quote { &last.value } else { "set so" };
            Breach::at(last.place, key.clone(), &format!("{key} is {value}"))
        }),
        None => comparison.unset(None),
    };
    Vec::from_iter(breach)
}

impl Comparison {
    /// Whether any of its tests does. What is no number is within no bound.
    fn holds(&self, value: &str) -> bool {
        let among = |values: &Vec<super::language::Value>| values.iter().any(|it| it.0.eq_ignore_ascii_case(value));
        // sshd's lists of algorithms are added to its own by `+` or `^`, and taken from them by `-`.
        let items = || value.trim_start_matches(['+', '^']).split([',', ' ']).filter(|_| !value.starts_with('-'));
        let number = value.parse::<i64>().ok();
        self.is.as_ref().is_some_and(among)
            || self.is_not.as_ref().is_some_and(|values| !among(values))
            || self.has.iter().flatten().any(|glob| items().any(|item| glob.matches(item)))
            || self.above.is_some_and(|bound| number.is_none_or(|number| number > bound))
            || self.below.is_some_and(|bound| number.is_none_or(|number| number < bound))
    }

    fn unset<'a>(&self, path: Option<&'a str>) -> Option<Breach<'a>> {
        let holds = self.default.as_ref().map_or(self.is_not.is_some(), |default| self.holds(&default.0));
        holds.then(|| Breach { subject: self.key.clone(), path, detail: format!("{} is not set", self.key) })
    }
}
