//! The attestation commands, which need no site.

use crate::common::RACKSHARE;
use crate::text;
use serde_json::Value;
use std::process::{Command, Output};

fn attest(line: &str) -> Output {
    let recorded = concat!(env!("CARGO_MANIFEST_DIR"), "/../attest/tests/boots");
    Command::new(RACKSHARE).env_clear().current_dir(recorded).arg("attest").args(line.split(' ')).output().unwrap()
}

fn json(output: &Output) -> Value {
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn a_log_replays_to_what_its_tpm_held() {
    let evidence: Value = serde_json::from_str(include_str!("../../../attest/tests/boots/evidence.json")).unwrap();
    let held = evidence["pcrs"]["4"].as_str().unwrap();
    assert_eq!(json(&attest("replay efi-stub.log --json"))["pcrs"]["sha256"]["4"], held);
    let table = text(&attest("replay efi-stub.log").stdout);
    assert!(table.contains(held) && table.contains("measured  EFI variable \"SecureBoot\""), "{table}");
    let refused = attest("replay policy.json");
    assert_eq!(refused.status.code(), Some(1));
    assert!(text(&refused.stderr).contains("damaged in event 0"));
}

#[test]
fn evidence_is_checked_against_a_learned_policy() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let (policy, keep) = (file.path().display(), |output: Output| std::fs::write(&file, output.stdout).unwrap());
    let check = |more| attest(&format!("check evidence.json --policy {policy} --json{more}"));
    keep(attest("learn ipxe-unified.log --name unified --model lab"));
    let refused = check(String::new());
    assert_eq!((refused.status.code(), &json(&refused)["reason"]), (Some(1), &"changed_firmware".into()));

    let learned = attest(&format!("learn evidence.json --name stub --policy {policy}"));
    assert!(text(&learned.stderr).contains("firmware: EFI driver or option ROM is missing from PCR 2"));
    keep(learned);
    let passed = check(String::new());
    assert!(passed.status.success() && text(&passed.stderr).contains("without --tpm"));
    assert_eq!(json(&passed)["variant"], "stub");
    assert_eq!(json(&check(format!(" --tpm {}", "0".repeat(64))))["reason"], "other_tpm");
}
