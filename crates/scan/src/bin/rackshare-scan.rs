//! `rackshare-scan DISK|FOLDER [CHECK...]`: scans twice, the second time as if nothing had changed, and prints what the
//! first observed. It is also the reader of this crate's tests.

use rackshare_findings::Plan;
use rackshare_scan::{Job, Reuse, Scanner};
use std::error::Error;
use std::fs::File;
use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;

const USAGE: &str = "usage: rackshare-scan DISK|FOLDER [CHECK...]";

fn main() -> ExitCode {
    rackshare_scan::serve_if_child();
    show().inspect_err(|error| eprintln!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn show() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (path, checks) = arguments.split_first().ok_or(USAGE)?;
    let mut plan = Plan::default();
    if !checks.is_empty() {
        plan.checks = serde_json::from_value(checks.into())?;
    }
    let (path, scanner) = (Path::new(path), Scanner::new(std::env::current_exe()?, None));
    let scan = |since: Option<&[u8]>| -> Result<_, Box<dyn Error>> {
        let reuse = since.map(|baseline| Reuse { baseline, changed: &[] });
        let (job, start) = (Job { plan: &plan, passphrase: None, since, reuse }, Instant::now());
        let scanned =
            if path.is_dir() { scanner.folder(path, &job)? } else { scanner.disk(&File::open(path)?, &job)? };
        let (read, kept) = (scanned.observed.read_bytes >> 10, scanned.baseline.as_ref().map_or(0, Vec::len) >> 10);
        eprintln!("read {read} KiB in {:.0?}, for a baseline of {kept} KiB", start.elapsed());
        Ok(scanned)
    };
    let first = scan(None)?;
    println!("{}", serde_json::to_string_pretty(&first.observed)?);
    scan(first.baseline.as_deref()).map(drop)
}
