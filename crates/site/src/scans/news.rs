//! What is new in a result, in words.

use super::vetting::{SENTENCE, plain};
use rackshare_api::view::ScanTally;
use rackshare_core::model::LeaseEvent;
use rackshare_findings::{Finding, Gap, Severity, Vulnerability};
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// Of one kind, for one disk at one time. The rest are summed up in one more.
const MOST_TOLD: usize = 10;

pub(super) type News = Vec<(LeaseEvent, String)>;

fn word(severity: Severity) -> String {
    format!("{severity:?}").to_lowercase()
}

/// The worst first.
fn told(event: LeaseEvent, mut things: Vec<(Option<Severity>, String)>) -> News {
    things.sort_by_key(|(severity, _)| Reverse(*severity));
    if things.len() > MOST_TOLD + 1 {
        let rest = things.split_off(MOST_TOLD);
        let worst = rest[0].0.map_or(String::new(), |worst| format!(", the worst {}", word(worst)));
        things.push((None, format!("{} more are new{worst}; `rackshare scan --last` shows all", rest.len())));
    }
    let line = |(severity, text): (Option<Severity>, String)| {
        let mut line = severity.map_or(String::new(), |severity| word(severity) + ": ") + &text;
        plain(&mut line, SENTENCE);
        (event, line)
    };
    things.into_iter().map(line).collect()
}

pub(super) fn findings(new: &[&Finding]) -> News {
    told(
        LeaseEvent::Finding,
        new.iter().map(|it| (Some(it.severity), format!("{} ({})", it.message, it.rule))).collect(),
    )
}

/// One for each advisory, however many packages it names.
pub(super) fn vulnerabilities(new: &[&Vulnerability]) -> News {
    let mut by_id = BTreeMap::<_, Vec<&Vulnerability>>::new();
    new.iter().for_each(|it| by_id.entry(&it.id).or_default().push(it));
    let package = |it: &&Vulnerability| match &it.fixed {
        Some(fixed) => format!("{} {}, fixed in {fixed}", it.package, it.installed),
        None => format!("{} {}, with no fix yet", it.package, it.installed),
    };
    let advisory = |(id, all): (&String, Vec<&Vulnerability>)| {
        let packages: Vec<_> = all.iter().map(package).collect();
        (all.iter().map(|it| it.severity).max(), format!("{id} in {}", packages.join("; ")))
    };
    told(LeaseEvent::Vulnerability, by_id.into_iter().map(advisory).collect())
}

pub(super) fn gaps(new: &[&Gap]) -> News {
    told(LeaseEvent::NotScanned, new.iter().map(|gap| (None, gap.reason.clone())).collect())
}

pub(super) fn first_scan(tally: &ScanTally) -> (LeaseEvent, String) {
    let ScanTally { findings, gaps, .. } = tally;
    let vulnerabilities = tally.vulnerabilities.map_or("not known".into(), |count| count.to_string());
    let worst = tally.worst.map_or(String::new(), |worst| format!(", worst: {}", word(worst)));
    let sum = format!("vulnerabilities: {vulnerabilities}, findings: {findings}, not scanned: {gaps}{worst}");
    (LeaseEvent::FirstScan, sum)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_summed_up_after_its_worst() {
        let thing = |n| (Some(if n == 29 { Severity::Critical } else { Severity::Low }), format!("thing {n}"));
        let news = told(LeaseEvent::Finding, (0..30).map(thing).collect());
        assert_eq!((news.len(), news[0].1.as_str()), (11, "critical: thing 29"));
        assert!(news[10].1.starts_with("20 more are new, the worst low;"), "{}", news[10].1);
    }
}
