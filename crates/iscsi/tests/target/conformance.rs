//! libiscsi's conformance suite, from the package libiscsi-bin.

use crate::clients::{run, url};
use crate::fixture::{Fixture, SECRET};

/// The suite calls a skipped test passed. Here one that skips even a part of itself does not count.
fn assert_conforms(family: &str, cached: bool, least_passes: usize) {
    let fixture = Fixture::new();
    fixture.disk.state().cached = cached;
    let arguments = ["--dataloss", "--verbose", "--test", family, &url(&fixture, 0)];
    let output = run(SECRET, "iscsi-test-cu", &arguments).unwrap_or_else(|output| output);
    let (mut passes, mut skips, mut failures) = (0, Vec::new(), Vec::new());
    for test in output.split("\n  Test: ").skip(1) {
        let (name, messages) = test.split_once(" ...").unwrap();
        // The verdict starts a line. What follows it belongs to the clean-up.
        let mut lines = messages.lines();
        let before = lines.clone().take_while(|line| !line.starts_with("passed") && !line.starts_with("FAILED"));
        match lines.nth(before.clone().count()) {
            Some(verdict) if !verdict.starts_with("passed") => failures.push(test),
            None => failures.push(test),
            Some(_) if before.clone().any(|line| line.contains("[SKIPPED]")) => skips.push(name),
            Some(_) => passes += 1,
        }
    }
    println!("{family}: {passes} passed, {} failed, and skipped {skips:?}", failures.len());
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert!(output.contains("Run Summary"), "the suite did not finish: {output}");
    assert!(passes >= least_passes, "only {passes} passed");
}

#[test]
#[ignore = "it sleeps for half a minute"]
fn scsi_from_memory() {
    assert_conforms("SCSI", true, 149);
}

#[test]
#[ignore = "it sleeps for half a minute"]
fn scsi_on_the_pool() {
    assert_conforms("SCSI", false, 149);
}

#[test]
fn iscsi() {
    assert_conforms("iSCSI", false, 15);
}
