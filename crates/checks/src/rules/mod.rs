//! Configuration rules, changes of severity, and allow-lists.

mod accounts;
mod files;
mod judge;
mod language;

use crate::inquiry::plain;
use crate::{Outcome, System};
use language::{Allowance, Level, Rule, RulesFile};
use rackshare_findings::{Document, Finding};
use std::collections::{BTreeMap, BTreeSet};

const SIZE_LIMIT: usize = 1 << 20;

#[derive(Default)]
pub struct Rules {
    rules: BTreeMap<String, Rule>,
    levels: BTreeMap<String, Level>,
    allowances: Vec<Allowance>,
    /// The rules that are spoken of, each with its file and line.
    mentions: Vec<(String, String)>,
}

impl Rules {
    /// The built-in rules and these. An error names the file, the line and the cause.
    pub fn compile(documents: &[Document]) -> Result<Self, String> {
        let mut rules = Self::default();
        rules.add("the built-in rules", include_str!("built_in.toml"))?;
        documents.iter().try_for_each(|document| rules.add(&document.name, &document.text))?;
        Ok(rules)
    }

    fn add(&mut self, name: &str, text: &str) -> Result<(), String> {
        if text.len() > SIZE_LIMIT {
            return Err(format!("{name}: a file of rules may have at most {} MiB", SIZE_LIMIT >> 20));
        }
        let breaks: Vec<usize> = text.match_indices('\n').map(|(at, _)| at).collect();
        let place = |offset| format!("{name}, line {}", breaks.partition_point(|at| *at < offset) + 1);
        let refusal = |offset, cause: &str| plain(&format!("{}: {cause}", place(offset)));
        let file: RulesFile = toml::from_str(text)
            .map_err(|error| refusal(error.span().map_or(0, |span| span.start), error.message()))?;
        for rule in file.rule {
            let (at, rule) = (rule.span().start, rule.into_inner());
            let taken = self.rules.contains_key(&rule.id) || fixed_names().any(|name| name == rule.id);
            if let Some(fault) = rule.fault().or(taken.then_some("another rule has this id")) {
                return Err(refusal(at, &format!("rule `{}`: {fault}", rule.id)));
            }
            self.rules.insert(rule.id.clone(), rule);
        }
        for (id, level) in file.severity {
            self.mentions.push((id.clone(), place(level.span().start)));
            self.levels.insert(id, level.into_inner());
        }
        for allowance in file.allow {
            let (at, allowance) = (allowance.span().start, allowance.into_inner());
            if allowance.reason.trim().is_empty() {
                return Err(refusal(at, "the reason is empty"));
            }
            if allowance.subject.is_none() && allowance.path.is_none() && allowance.sha256.is_none() {
                return Err(refusal(
                    at,
                    "give `subject`, `path` or `sha256`; to drop a whole rule, set it to \"off\" in [severity]",
                ));
            }
            if !allowance.rule.as_str().contains(['*', '?', '[']) {
                self.mentions.push((allowance.rule.as_str().to_owned(), place(at)));
            }
            self.allowances.push(allowance);
        }
        Ok(())
    }

    /// Refuses a severity or an allowance for a rule that does not exist. `others` are the caller's own rules.
    pub fn check_names(&self, others: &[&str]) -> Result<(), String> {
        let mut known: BTreeSet<&str> = self.rules.keys().map(String::as_str).chain(others.iter().copied()).collect();
        for name in fixed_names() {
            known.insert(name);
        }
        let is_signature = |id: &str| id.starts_with(crate::yara::PREFIX) || id.starts_with(crate::clamd::PREFIX);
        match self.mentions.iter().find(|(id, _)| !known.contains(id.as_str()) && !is_signature(id)) {
            Some((id, place)) => Err(plain(&format!("{place}: there is no rule `{id}`"))),
            None => Ok(()),
        }
    }

    pub fn configuration(&self, system: &dyn System) -> Outcome {
        let level = |rule: &Rule| self.levels.get(&rule.id).copied().unwrap_or(rule.severity);
        judge::apply(system, self.rules.values().filter_map(|rule| Some((rule, level(rule).severity()?))))
    }

    /// Sets the severities of any check's findings, and removes those that are off or allowed. Gives the number allowed.
    /// `sha256` is asked for a file's digest only when an allowance names one.
    pub fn filter(&self, findings: &mut Vec<Finding>, sha256: &dyn Fn(&str) -> Option<[u8; 32]>) -> u64 {
        let mut allowed = 0;
        findings.retain_mut(|finding| {
            match self.levels.get(&finding.rule).map(|level| level.severity()) {
                Some(None) => return false,
                Some(Some(severity)) => finding.severity = severity,
                None => {}
            }
            let digest = std::cell::LazyCell::new(|| sha256(finding.path.as_deref()?));
            let covered =
                self.allowances_for(finding).any(|it| it.sha256.as_ref().is_none_or(|it| *digest == Some(it.0)));
            allowed += u64::from(covered);
            !covered
        });
        allowed
    }

    /// Whether [`Self::filter`] may treat it apart from its neighbours.
    pub(crate) fn may_allow(&self, finding: &Finding) -> bool {
        self.allowances_for(finding).next().is_some()
    }

    pub(crate) fn level_of(&self, finding: &Finding) -> Option<rackshare_findings::Severity> {
        self.levels.get(&finding.rule).map_or(Some(finding.severity), |level| level.severity())
    }

    fn allowances_for(&self, finding: &Finding) -> impl Iterator<Item = &Allowance> {
        self.allowances.iter().filter(|it| {
            it.rule.matches(&finding.rule)
                && it.subject.as_ref().is_none_or(|subject| subject.matches(&finding.subject))
                && it.path.as_ref().is_none_or(|glob| finding.path.as_ref().is_some_and(|path| glob.matches_path(path)))
        })
    }
}

fn fixed_names() -> impl Iterator<Item = &'static str> {
    crate::changes::RULES.iter().chain(crate::rootkits::RULES).copied()
}
