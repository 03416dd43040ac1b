mod naive;
mod scheduling;
mod sharing;
mod traces;

use indicatif::ProgressBar;
use rackshare_sim::{Extent, Results, Scenario, simulate};
use std::io::Write;
use std::path::{Path, PathBuf};

fn run_in(folder: &Path, scenario: &str) -> anyhow::Result<Results> {
    simulate(&Scenario::parse(scenario, folder)?, Extent::Policies, &ProgressBar::hidden())
}

/// With these files beside it.
fn run(scenario: &str, files: &[(&str, &str)]) -> anyhow::Result<Results> {
    let folder = tempfile::tempdir()?;
    files.iter().try_for_each(|(name, text)| std::fs::write(folder.path().join(name), text))?;
    run_in(folder.path(), scenario)
}

fn public_traces() -> Option<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data/traces");
    if !folder.is_dir() {
        assert!(std::env::var_os("CI").is_none(), "{} is missing", folder.display());
        // Past the harness, which hides what a passing test prints.
        std::io::stderr().write_all(format!("skipped: {} is missing\n", folder.display()).as_bytes()).unwrap();
    }
    folder.is_dir().then_some(folder)
}
