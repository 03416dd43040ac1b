//! Tenants' own tools, which are fetched on first use and then kept.

use std::path::PathBuf;
use std::process::Command;

pub(crate) fn script() -> Command {
    let mut python = Command::new("python3");
    python.args(["-B", concat!(env!("CARGO_MANIFEST_DIR"), "/../../xtask/peers/tenant_tools.py")]);
    python
}

/// The folder of its programs or files.
pub(crate) fn find(tool: &str) -> PathBuf {
    printed(script().args(["--find", tool])).trim().into()
}

/// What a program that must succeed prints.
#[track_caller]
pub(crate) fn printed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [printed, said] = [output.stdout, output.stderr].map(|text| String::from_utf8_lossy(&text).into_owned());
    assert!(output.status.success(), "{} failed: {said}{printed}", command.get_program().display());
    printed
}
