//! The child's work, from a disk to what was observed.

use crate::baseline::{Baseline, Head, record};
use crate::calls::{Offer, Parent};
use crate::claims::Claims;
use crate::contents::{Examiner, TOO_LARGE};
use crate::listing::Listing;
use crate::packages::{self, Databases, Depth};
use crate::walk::{Earlier, Walker};
use crate::{changes, claims, integrity, tame};
use rackshare_checks::{Origin, Outcome, Rules, Summary, System, Yara};
use rackshare_filesystems::confined::Outbox;
use rackshare_filesystems::{Device, Disk, Survey, Tree};
use rackshare_findings::{Check, Finding, Gap, Observed, Plan};
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

/// Of a file that an allow-list names by its digest, and that has none in its record.
const MAX_ALLOWED_BYTES: u64 = 256 << 20;

#[derive(Serialize, Deserialize)]
pub(crate) struct Question {
    /// With only the checks that apply.
    pub(crate) plan: Plan,
    pub(crate) walks: bool,
    pub(crate) is_folder: bool,
    pub(crate) passphrase: Option<String>,
    pub(crate) offer: Offer,
}

struct Scan<'a> {
    question: &'a Question,
    parent: Parent,
    observed: Observed,
}

/// Sends the JSON of what it observed, and then the baseline if there is one.
pub(crate) fn answer(question: Question, device: Device, outbox: &mut Outbox) -> Result<(), String> {
    let survey = if question.is_folder {
        Survey { systems: vec![outbox.folder()], others: Vec::new(), unread: Vec::new() }
    } else {
        Disk::unlock(device, question.passphrase.as_deref()).map_err(|fault| fault.to_string())?.survey()
    };
    let mut scan = Scan { question: &question, parent: Parent(*outbox), observed: Observed::default() };
    let databases = scan.inventory(&survey);
    let has_trees = !survey.systems.is_empty() || !survey.others.is_empty();
    let baseline = (question.walks && has_trees).then(|| scan.trees(&survey, &databases)).transpose()?;
    for fault in survey.systems.iter().chain(&survey.others).flat_map(Tree::caveats) {
        scan.gap(None, fault);
    }

    let (mut observed, asked) = (scan.observed, &question.plan.checks);
    observed.not_scanned.retain(|gap| gap.check.is_none_or(|check| asked.contains(&check)));
    if !asked.contains(&Check::Packages) {
        observed.inventory.packages.clear();
    }
    outbox.send(&serde_json::to_vec(&tame::tamed(observed)).map_err(|error| error.to_string())?);
    if let Some(baseline) = baseline {
        outbox.send(&baseline.encode());
    }
    Ok(())
}

impl Scan<'_> {
    fn inventory(&mut self, survey: &Survey) -> Databases {
        survey.unread.iter().for_each(|fault| self.gap(None, fault));
        let Some((system, further)) = survey.systems.split_first() else {
            self.gap(None, "no Linux system was found on the disk");
            return Databases::default();
        };
        if self.question.is_folder && !system.is_system().unwrap_or(true) {
            self.gap(None, "the folder is not a system's root: it has neither os-release nor /etc/fstab");
        }
        for tree in further {
            self.gap(None, format!("{} holds a second system, which is searched only for malware", tree.place()));
        }
        match packages::distribution(system) {
            Ok(distribution) => self.observed.inventory.distribution = distribution,
            Err(fault) => self.gap(Some(Check::Packages), fault),
        }
        let databases = Databases::read(system, if self.question.walks { Depth::Files } else { Depth::Names });
        if databases.installed.is_empty() && databases.gaps.is_empty() {
            self.gap(Some(Check::Integrity), "no package of dpkg, rpm or apk was found, so no file has a checksum");
        }
        if databases.gaps.iter().any(|gap| gap.check == Some(Check::Integrity)) {
            let reason = "some packages' files are unknown, so replaced and unowned programs may have been missed";
            self.gap(Some(Check::Malware), reason);
        }
        self.observed.not_scanned.extend(databases.gaps.iter().cloned());
        self.observed.inventory.packages = databases.packages();
        databases
    }

    fn trees(&mut self, survey: &Survey, databases: &Databases) -> Result<Baseline, String> {
        let Question { plan, offer, .. } = self.question;
        let rules = Rules::compile(&plan.rules)?;
        let since = offer.has_since.then(|| Baseline::decode(&self.parent.since())).and_then(|since| {
            since
                .inspect_err(|why| self.gap(Some(Check::Changes), format!("the earlier baseline is of no use: {why}")))
                .ok()
        });
        let apart = (offer.has_reuse && !offer.reuses_since).then(|| Baseline::decode(&self.parent.reused()).ok());
        let reused = if offer.reuses_since { since.as_ref() } else { apart.iter().flatten().next() };
        let mut walker = self.walker(reused, databases);

        let system = survey.systems.first();
        let claims = system.map(|tree| claims::claims(tree, databases, &walker.head.packages, since.as_ref()));
        if let Some(tree) = system {
            walker.walk(tree, claims.as_ref());
        }
        if self.asks(Check::Malware) {
            survey.systems.iter().skip(1).chain(&survey.others).for_each(|tree| walker.walk(tree, None));
        }
        self.observed.files = walker.records.len() as u64;
        self.observed.read_bytes = walker.examiner.read_bytes;
        self.add(walker.examiner.outcome);
        let mut now = Baseline::new(walker.head, walker.records);

        if let Some((tree, claims)) = system.zip(claims) {
            self.observed.findings.extend(integrity::judge(&mut now, since.as_ref(), databases, &claims));
            now.head.summary = Some(self.apply(&rules, &Listing { tree, records: &now.records }));
            if let Some(since) = since.filter(|_| self.asks(Check::Changes)) {
                self.compare(&rules, &since, &now, &claims);
            }
        }
        self.filter(&rules, system, &now);
        Ok(now)
    }

    fn walker<'w>(&self, reused: Option<&'w Baseline>, databases: &Databases) -> Walker<'w>
    where
        Self: 'w,
    {
        let Question { plan, offer, .. } = self.question;
        let yara_sources = self.asks(Check::Malware).then_some(&plan.yara[..]);
        Walker {
            examiner: Examiner::new(yara_sources, offer.signatures.is_some().then_some(self.parent)),
            earlier: reused.and_then(|baseline| Some(Earlier { baseline, changed: self.parent.changed()? })),
            head: Head {
                packages: self.observed.inventory.packages.clone(),
                lacks_packages: databases.gaps.iter().any(|gap| gap.check.is_none()),
                yara_digest: hex::encode(Yara::digest(&plan.yara)),
                signatures: offer.signatures.clone(),
                ..Head::default()
            },
            records: Vec::new(),
        }
    }

    /// The summary is made whatever the checks, since a later scan may ask for changes.
    fn apply(&mut self, rules: &Rules, system: &dyn System) -> Summary {
        if self.asks(Check::Malware) {
            self.add(rackshare_checks::rootkits(system));
        }
        if self.asks(Check::Configuration) {
            self.add(rules.configuration(system));
        }
        let (summary, gaps) = Summary::of(system);
        self.observed.not_scanned.extend(gaps);
        summary
    }

    fn compare(&mut self, rules: &Rules, then: &Baseline, now: &Baseline, claims: &Claims) {
        let Some((before, after)) = then.head.summary.as_ref().zip(now.head.summary.as_ref()) else {
            return self.gap(Some(Check::Changes), "the earlier scan found no system to compare this one with");
        };
        changes::blind_spots(then, now).for_each(|reason| self.gap(Some(Check::Changes), reason));
        self.observed.findings.extend(changes::of_packages(then, now));
        self.observed.findings.extend(rackshare_checks::changes(
            before,
            after,
            &changes::of_files(then, now, claims),
            rules,
        ));
    }

    fn filter(&mut self, rules: &Rules, system: Option<&Tree>, now: &Baseline) {
        let sha256 = |path: &str| {
            let read =
                || digest(&SHA256, &packages::bytes(system?, path, MAX_ALLOWED_BYTES).ok()??).as_ref().try_into().ok();
            record(&now.records, path)?.content.sha256.or_else(read)
        };
        if !self.asks(Check::Integrity) {
            // Without checksums no program is seen to be replaced.
            let unverified = self.observed.findings.iter_mut().filter(|it| it.rule == integrity::CHECKSUMS_MISSING);
            unverified.for_each(|finding| finding.check = Check::Malware);
        }
        let Observed { findings, allowed, not_scanned, .. } = &mut self.observed;
        findings.retain(|finding| self.question.plan.checks.contains(&finding.check));
        let is_intact = |path: &str| record(&now.records, path).is_some_and(|record| record.origin == Origin::Package);
        findings.retain(|finding| finding.rule != TOO_LARGE || !is_intact(&finding.subject));
        *allowed = rules.filter(findings, &sha256);
        let too_large = findings.extract_if(.., |finding| finding.rule == TOO_LARGE);
        not_scanned.extend(too_large.map(|Finding { check, message, .. }| Gap { check: Some(check), reason: message }));
    }

    fn asks(&self, check: Check) -> bool {
        self.question.plan.checks.contains(&check)
    }

    fn add(&mut self, outcome: Outcome) {
        self.observed.findings.extend(outcome.findings);
        self.observed.not_scanned.extend(outcome.gaps);
    }

    fn gap(&mut self, check: Option<Check>, reason: impl ToString) {
        self.observed.not_scanned.push(Gap { check, reason: reason.to_string() });
    }
}
