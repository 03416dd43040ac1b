//! What a project has been told about a disk. A thing is forgotten only by a scan that would have seen it.

use rackshare_core::model::{Instructions, Since};
use rackshare_findings::{Check, Finding, Gap, Observed, Vulnerability};
use ring::digest;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// Of one kind. Past it only the latest scan's are kept.
const MOST_KEPT: usize = 100_000;

/// It is stored, so it must never change.
fn fingerprint(parts: &impl Serialize) -> u64 {
    let hash = digest::digest(&digest::SHA256, crate::engine::to_json(parts).as_bytes());
    u64::from_be_bytes(*hash.as_ref().first_chunk().expect("a hash has 32 bytes"))
}

pub(super) fn is_whole(observed: &Observed, check: Check) -> bool {
    observed.checks.contains(&check) && observed.not_scanned.iter().all(|gap| gap.check.is_some_and(|it| it != check))
}

/// Each thing by its fingerprint. The methods learn a scan's things, and return those that are new.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Known {
    /// With the fingerprint of the rules by which it was last seen.
    findings: BTreeMap<u64, (Check, u64)>,
    vulnerabilities: BTreeSet<u64>,
    gaps: BTreeMap<u64, Option<Check>>,
}

impl Known {
    pub(super) fn findings<'a>(&mut self, observed: &'a Observed, asked: &Instructions) -> Vec<&'a Finding> {
        let rules = fingerprint(&(&asked.plan.rules, &asked.plan.yara));
        // What has changed since the last scan is news each time, and says nothing of the changes before.
        let is_step = |check| check == Check::Changes && asked.since == Since::LastScan;
        let (mut seen, mut new) = (BTreeMap::new(), Vec::new());
        for finding in &observed.findings {
            let key = fingerprint(&(finding.check, &finding.rule, &finding.subject));
            let is_first = seen.insert(key, (finding.check, rules)).is_none();
            new.extend((is_first && (is_step(finding.check) || !self.findings.contains_key(&key))).then_some(finding));
        }
        let judged: Vec<_> = Check::ALL.into_iter().filter(|it| is_whole(observed, *it) && !is_step(*it)).collect();
        let has_room = self.findings.len() + seen.len() <= MOST_KEPT;
        self.findings.retain(|_, (check, seen_by)| has_room && (*seen_by != rules || !judged.contains(check)));
        self.findings.extend(seen);
        new
    }

    pub(super) fn vulnerabilities<'a>(&mut self, found: &'a [Vulnerability], is_all: bool) -> Vec<&'a Vulnerability> {
        let (mut seen, mut new) = (BTreeSet::new(), Vec::new());
        for vulnerability in found {
            let key = fingerprint(&(&vulnerability.id, &vulnerability.package));
            new.extend((seen.insert(key) && !self.vulnerabilities.contains(&key)).then_some(vulnerability));
        }
        if is_all || self.vulnerabilities.len() + seen.len() > MOST_KEPT {
            self.vulnerabilities.clear();
        }
        self.vulnerabilities.extend(seen);
        new
    }

    pub(super) fn gaps<'a>(&mut self, gaps: &'a [Gap], done: &BTreeSet<Check>) -> Vec<&'a Gap> {
        let (mut seen, mut new) = (BTreeMap::new(), Vec::new());
        for gap in gaps {
            let key = fingerprint(&(gap.check, &gap.reason));
            new.extend((seen.insert(key, gap.check).is_none() && !self.gaps.contains_key(&key)).then_some(gap));
        }
        let was_read = gaps.iter().all(|gap| gap.check.is_some());
        let has_room = self.gaps.len() + seen.len() <= MOST_KEPT;
        self.gaps.retain(|_, check| has_room && !(was_read && check.is_none_or(|check| done.contains(&check))));
        self.gaps.extend(seen);
        new
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rackshare_findings::{Document, Plan, Severity};

    /// Each step is a scan: its letters are findings, and its words say how it differs from a whole one.
    #[track_caller]
    fn check(check: Check, steps: &[(&str, &str, &str)]) {
        let mut known = Known::default();
        for (step, (how, found, expected)) in steps.iter().enumerate() {
            let finding = |subject: char| Finding {
                check,
                rule: "rule".into(),
                subject: subject.into(),
                path: None,
                severity: Severity::Low,
                message: format!("In step {step}."),
            };
            let gap = |check| vec![Gap { check, reason: "unreadable".into() }];
            let mut observed = Observed {
                checks: Check::ALL.into(),
                findings: found.chars().map(finding).collect(),
                ..Observed::default()
            };
            let mut asked = Instructions { plan: Plan::default(), since: Since::Image, key: None };
            match *how {
                "fewer" => observed.checks = [Check::Packages].into(),
                "gap" => observed.not_scanned = gap(Some(check)),
                "unread" => observed.not_scanned = gap(None),
                "other gap" => observed.not_scanned = gap(Some(Check::Packages)),
                "rules" => asked.plan.yara.push(Document { name: "own".into(), text: "rule".into() }),
                "since last" => asked.since = Since::LastScan,
                _ => {}
            }
            let new: String = known.findings(&observed, &asked).iter().map(|it| it.subject.as_str()).collect();
            assert_eq!(new, *expected, "step {step}");
            known = serde_json::from_str(&crate::engine::to_json(&known)).unwrap();
        }
    }

    #[test]
    fn a_finding_is_new_once_and_again_after_it_was_mended() {
        check(Check::Malware, &[("", "aab", "ab"), ("", "abc", "c"), ("other gap", "b", ""), ("", "ab", "a")]);
    }

    #[test]
    fn a_lesser_scan_forgets_nothing() {
        for lesser in ["fewer", "gap", "unread", "rules"] {
            check(Check::Malware, &[("", "ab", "ab"), (lesser, "", ""), ("", "abc", "c")]);
        }
        check(Check::Malware, &[("rules", "ab", "ab"), ("", "a", ""), ("rules", "ab", "")]);
    }

    #[test]
    fn each_change_since_the_last_scan_is_new() {
        let steps = [("", "ab", "ab"), ("since last", "ac", "ac"), ("since last", "c", "c"), ("", "abc", "")];
        check(Check::Changes, &steps);
    }

    #[test]
    fn a_gap_is_new_once_and_again_after_it_was_closed() {
        let (mut known, all) = (Known::default(), BTreeSet::from(Check::ALL));
        let [part, whole] = [Some(Check::Malware), None].map(|check| [Gap { check, reason: "unreadable".into() }]);
        let steps: [(&[Gap], _); 7] = [
            (&part, &all),
            (&[], &[Check::Packages].into()),
            (&whole, &all),
            (&whole, &all),
            (&part, &all),
            (&[], &all),
            (&part, &all),
        ];
        assert_eq!(steps.map(|(gaps, done)| known.gaps(gaps, done).len()), [1, 0, 1, 0, 0, 0, 1]);
    }
}
