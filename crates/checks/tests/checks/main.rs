mod changes;
mod clamd;
mod configuration;
mod damage;
mod language;
mod memory;
mod rootkits;
mod sshd;
mod sudo;
mod yara;

use memory::Memory;
use rackshare_checks::{Outcome, Rules};
use rackshare_findings::{Document, Finding};

fn document(text: &str) -> [Document; 1] {
    [Document { name: "mine".to_owned(), text: text.to_owned() }]
}

fn rules(text: &str) -> Rules {
    Rules::compile(&document(text)).unwrap()
}

/// Each as its rule and subject.
fn named(findings: &[Finding]) -> Vec<String> {
    findings.iter().map(|finding| format!("{} {}", finding.rule, finding.subject)).collect()
}

#[track_caller]
fn whole(outcome: Outcome) -> Vec<Finding> {
    assert_eq!(outcome.gaps, []);
    outcome.findings
}

/// By the built-in rules.
#[track_caller]
fn judged(system: &Memory) -> Vec<String> {
    named(&whole(rules("").configuration(system)))
}

/// The findings of one rule, whose message is `M`.
#[track_caller]
fn when(condition: &str, system: &Memory) -> Vec<Finding> {
    let rules = rules(&format!("[[rule]]\nid = 'mine'\nseverity = 'low'\nmessage = 'M'\nwhen.{condition}"));
    whole(rules.configuration(system)).into_iter().filter(|finding| finding.rule == "mine").collect()
}

fn messages(findings: &[Finding]) -> Vec<&str> {
    findings.iter().map(|finding| finding.message.as_str()).collect()
}

fn gaps(outcome: &Outcome) -> Vec<&str> {
    outcome.gaps.iter().map(|gap| gap.reason.as_str()).collect()
}
