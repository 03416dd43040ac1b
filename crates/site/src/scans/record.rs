//! A project's latest result for a disk. Its JSON is what the database holds: a new field needs a default.

use super::known::{Known, is_whole};
use super::news::{self, News};
use crate::engine::to_json;
use jiff::Timestamp;
use rackshare_advisories::{Feed, release_of, report};
use rackshare_api::view::ScanTally;
use rackshare_core::model::{FiledResult, Instructions};
use rackshare_core::{DiskId, FeedId, ProjectId, ScanId};
use rackshare_findings::{Check, Observed, Report};
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Record {
    scanned_at: Timestamp,
    observed: Observed,
    /// An earlier scan's packages if this one read none, so that new advisories still find them.
    earlier: Option<Observed>,
    known: Known,
}

fn has_read_packages(observed: &Observed) -> bool {
    !observed.inventory.packages.is_empty() || is_whole(observed, Check::Packages)
}

/// Without what other checks found.
fn packages_of(observed: &Observed) -> Observed {
    let gaps = observed.not_scanned.iter().filter(|gap| gap.check.is_none_or(|check| check == Check::Packages));
    Observed {
        checks: observed.checks.iter().copied().filter(|check| *check == Check::Packages).collect(),
        inventory: observed.inventory.clone(),
        not_scanned: gaps.cloned().collect(),
        ..Observed::default()
    }
}

impl Record {
    pub(super) fn new(scanned_at: Timestamp, observed: Observed, before: Option<Self>) -> Self {
        let reads = |observed: &Observed| observed.checks.contains(&Check::Packages) && has_read_packages(observed);
        let earlier = before.as_ref().map(Self::with_packages).filter(|earlier| reads(earlier) && !reads(&observed));
        let earlier = earlier.map(packages_of);
        Self { scanned_at, observed, earlier, known: before.map(|before| before.known).unwrap_or_default() }
    }

    fn with_packages(&self) -> &Observed {
        self.earlier.as_ref().unwrap_or(&self.observed)
    }

    pub(super) fn release(&self) -> Option<String> {
        release_of(self.with_packages().inventory.distribution.as_ref()?)
    }

    /// Of the latest scan alone.
    pub(super) fn into_report(self, target: String, feed: Option<&Feed>) -> Report {
        report(target, self.scanned_at, self.observed, feed.filter(|_| self.earlier.is_none()))
    }

    /// Of the packages alone, whichever scan read them.
    pub(super) fn matched(&self, feed: Option<&Feed>) -> Report {
        report(String::new(), self.scanned_at, packages_of(self.with_packages()), feed)
    }

    /// The scan's own, and those that matching added.
    fn gaps(&self, matched: &Report) -> Vec<rackshare_findings::Gap> {
        let own = &self.with_packages().not_scanned;
        let added = matched.observed.not_scanned.iter().filter(|gap| self.earlier.is_none() && !own.contains(gap));
        self.observed.not_scanned.iter().chain(added).cloned().collect()
    }

    pub(super) fn learn(&mut self, matched: &Report, asked: &Instructions) -> News {
        let gaps = self.gaps(matched);
        let findings = news::findings(&self.known.findings(&self.observed, asked));
        let gaps = news::gaps(&self.known.gaps(&gaps, &self.observed.checks));
        [findings, self.learn_vulnerabilities(matched), gaps].concat()
    }

    pub(super) fn learn_vulnerabilities(&mut self, matched: &Report) -> News {
        let is_all = is_whole(&matched.observed, Check::Packages);
        news::vulnerabilities(&self.known.vulnerabilities(&matched.vulnerabilities, is_all))
    }

    pub(super) fn tally(&self, matched: &Report) -> ScanTally {
        let (findings, inventory) = (&self.observed.findings, &matched.observed.inventory);
        let severities =
            findings.iter().map(|it| it.severity).chain(matched.vulnerabilities.iter().map(|it| it.severity));
        let is_matched = matched.feed.is_some() && has_read_packages(&matched.observed);
        ScanTally {
            scanned_at: self.scanned_at,
            checks: self.observed.checks.clone(),
            system: inventory.distribution.as_ref().map(|it| it.name.clone()),
            packages: inventory.packages.len(),
            vulnerabilities: is_matched.then_some(matched.vulnerabilities.len()),
            findings: findings.len(),
            worst: severities.max(),
            gaps: self.gaps(matched).len(),
        }
    }

    pub(super) fn filed(
        &self,
        keys: (ProjectId, DiskId, ScanId),
        feed: Option<FeedId>,
        matched: &Report,
    ) -> FiledResult {
        let ((project, disk, scan), tally) = (keys, self.tally(matched));
        let ids = matched.vulnerabilities.iter().flat_map(|it| it.aliases.iter().chain([&it.id]));
        // What was not read may have any advisory.
        let is_all = tally.vulnerabilities.is_some() && is_whole(&matched.observed, Check::Packages);
        FiledResult {
            project,
            disk,
            scan,
            release: self.release(),
            feed,
            advisories: is_all.then(|| ids.map(|id| id.to_uppercase()).collect()),
            summary: to_json(&tally),
            record: to_json(self),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rackshare_core::model::Since;

    /// With its summary, and its release's feed.
    fn of_format_5() -> (Record, &'static str, Feed) {
        let fixture = include_str!("../../../store/tests/store/format-5.sql");
        let row = fixture.lines().find(|line| line.starts_with("INSERT INTO scan_results")).unwrap();
        let [summary, record] = [11, 15].map(|place| row.split('\'').nth(place).unwrap());
        let record: Record = serde_json::from_str(record).unwrap();
        let advisory = r#"{"id": "CVE-2020-1", "modified": "2020-01-01T00:00:00Z", "affected": [{
            "package": {"ecosystem": "Debian:12", "name": "openssl"},
            "ranges": [{"type": "ECOSYSTEM", "events": [{"introduced": "0"}]}]}]}"#;
        let feed = Feed::from_json(&record.release().unwrap(), advisory.as_bytes()).unwrap();
        (record, summary, feed)
    }

    #[test]
    fn a_disk_that_was_read_in_part_may_have_any_advisory() {
        let (mut record, _, feed) = of_format_5();
        record.observed = record.earlier.take().unwrap();
        let keys = (ProjectId::SITE, DiskId(uuid::Uuid::nil()), ScanId(uuid::Uuid::nil()));
        let is_known = [Some(Check::Malware), Some(Check::Packages), None].map(|check| {
            record.observed.not_scanned = vec![rackshare_findings::Gap { check, reason: "damaged".into() }];
            record.filed(keys, None, &record.matched(Some(&feed))).advisories.is_some()
        });
        assert_eq!(is_known, [true, false, false]);
    }

    #[test]
    fn a_result_of_format_5_opens_and_nothing_in_it_is_new() {
        let (mut record, summary, feed) = of_format_5();
        let matched = record.matched(Some(&feed));
        assert_eq!(record.tally(&matched), serde_json::from_str(summary).unwrap());
        let asked = Instructions { plan: Default::default(), since: Since::Image, key: None };
        assert_eq!(record.learn(&matched, &asked), []);
    }
}
