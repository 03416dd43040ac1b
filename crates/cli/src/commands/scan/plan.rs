//! The flags that say what a scan looks for.

use super::word_of;
use anyhow::{Context, Result, anyhow, ensure};
use rackshare_findings::{Check, Document, Plan};
use std::io::Read;
use std::path::{Path, PathBuf};

const MAX_FILE_BYTES: u64 = 16 << 20;

#[derive(clap::Args, Debug)]
#[command(about = None, long_about = None)]
pub struct PlanArgs {
    /// Run only these checks [default: all]
    #[arg(long, value_name = "CHECK,…", value_delimiter = ',', ignore_case = true, value_parser = word_of(&Check::ALL))]
    only: Vec<Check>,
    /// Configuration rules and allow-lists, beside the built-in ones; may be repeated
    #[arg(long, value_name = "FILE")]
    rules: Vec<PathBuf>,
    /// YARA rules, or a folder of .yar and .yara files; may be repeated
    #[arg(long, value_name = "FILE|DIR")]
    yara: Vec<PathBuf>,
}

impl PlanArgs {
    /// Reads the files, and checks that they compile.
    pub fn plan(&self) -> Result<Plan> {
        let mut plan = Plan::default();
        if !self.only.is_empty() {
            plan.checks = self.only.iter().copied().collect();
        }
        ensure!(self.yara.is_empty() || plan.checks.contains(&Check::Malware), "--yara needs `malware` in --only");
        plan.rules = self.rules.iter().map(|path| document(path)).collect::<Result<_>>()?;
        for path in &self.yara {
            let files = if path.is_dir() { yara_files(path) } else { Ok(vec![path.clone()]) };
            let files = files.with_context(|| format!("cannot read {}", path.display()))?;
            ensure!(!files.is_empty(), "{} has no .yar or .yara file", path.display());
            for file in files {
                plan.yara.push(document(&file)?);
            }
        }
        rackshare_scan::validate(&plan).map_err(|fault| anyhow!(fault))?;
        Ok(plan)
    }
}

/// Links to folders are not followed.
fn yara_files(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in folder.read_dir()? {
        let (entry, is_yara) =
            (entry?, |end: &std::ffi::OsStr| end.eq_ignore_ascii_case("yar") || end.eq_ignore_ascii_case("yara"));
        if entry.file_name().as_encoded_bytes().starts_with(b".") {
            continue;
        }
        if entry.file_type()?.is_dir() {
            files.extend(yara_files(&entry.path())?);
        } else if entry.path().extension().is_some_and(is_yara) {
            files.push(entry.path());
        }
    }
    files.sort();
    Ok(files)
}

fn document(path: &Path) -> Result<Document> {
    let (name, mut bytes) = (path.display().to_string(), Vec::new());
    let read = std::fs::File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    let length = read.with_context(|| format!("cannot read {name}"))?;
    ensure!(length as u64 <= MAX_FILE_BYTES, "{name} is over {} MiB", MAX_FILE_BYTES >> 20);
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed, "{name} is not text; save it as UTF-8");
    Ok(Document { text: text.into(), name })
}
