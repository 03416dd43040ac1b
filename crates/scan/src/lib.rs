//! Scans a disk or a folder that nobody vouches for: its packages, their files' integrity, and the rules of
//! `rackshare-checks`.
//!
//! This file, `tame` and the parent's half of `calls` run in the caller. All else runs in a confined child. The crate
//! knows nothing of advisories, of leases, or of where disks and baselines are stored.

mod baseline;
mod calls;
mod changes;
mod checksum;
mod claims;
mod contents;
mod integrity;
mod listing;
mod packages;
mod reader;
mod tame;
mod walk;

pub use rackshare_filesystems::Source;
pub use rackshare_filesystems::confined::Error;

use calls::Desk;
use rackshare_checks::{Clamd, Rules, Yara};
use rackshare_filesystems::confined::{self, Limits, Reply, Subject};
use rackshare_findings::{Check, Gap, Observed, Plan};
use reader::Question;
use ring::digest::{SHA256, digest};
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

/// The child's name, by which it knows itself.
const ROLE: &str = "rackshare-scan-reader";
const PACKAGES_LIMITS: Limits = Limits {
    memory_bytes: 3 << 30,
    cpu_seconds: 60,
    wall_time: Duration::from_secs(600),
    read_bytes: 16 << 30,
    returned_bytes: tame::MAX_JSON_BYTES,
    returned_files: 1,
};
const TREE_LIMITS: Limits = Limits {
    memory_bytes: 6 << 30,
    cpu_seconds: 3600,
    wall_time: Duration::from_secs(6 * 3600),
    read_bytes: 2 << 40,
    returned_bytes: 1 << 30,
    returned_files: 2,
};
/// Those of this crate's own findings.
const RULES: [&str; 11] = [
    "checksum-rewritten",
    integrity::CHECKSUMS_MISSING,
    "file-missing",
    "file-modified",
    "file-taken-over",
    contents::TOO_LARGE,
    "files-missing",
    "package-installed",
    "package-removed",
    "package-version-changed",
    "program-replaced",
];

/// Call this first in `main`. In a process that a [`Scanner`] started, it does not return.
pub fn serve_if_child() {
    confined::serve_if_child(ROLE, reader::answer);
}

/// Whether the user's rules and YARA files compile.
pub fn validate(plan: &Plan) -> Result<(), String> {
    if plan.checks.is_empty() {
        return Err("a scan needs at least one check".into());
    }
    if !plan.rules.is_empty() {
        Rules::compile(&plan.rules)?.check_names(&RULES)?;
    }
    if !plan.yara.is_empty() {
        Yara::compile(&plan.yara)?;
    }
    Ok(())
}

/// Its calls block.
#[derive(Clone, Debug)]
pub struct Scanner {
    program: PathBuf,
    clamd: Option<PathBuf>,
}

#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub plan: &'a Plan,
    pub passphrase: Option<&'a str>,
    /// The baseline against which changes are judged. Without one, that check does not apply.
    pub since: Option<&'a [u8]>,
    pub reuse: Option<Reuse<'a>>,
}

/// Spares reading files again. A baseline of another format or plan is just not used.
#[derive(Clone, Copy)]
pub struct Reuse<'a> {
    pub baseline: &'a [u8],
    /// Sorted byte ranges of the raw disk that may differ from that baseline's disk.
    pub changed: &'a [Range<u64>],
}

pub struct Scanned {
    pub observed: Observed,
    /// None if no tree was walked: in a scan of packages alone, or of a disk that could not be read.
    pub baseline: Option<Vec<u8>>,
}

impl Scanner {
    /// `program` calls [`serve_if_child`]. `clamd` is the socket of ClamAV's daemon.
    pub fn new(program: PathBuf, clamd: Option<PathBuf>) -> Self {
        Self { program, clamd }
    }

    /// A baseline spares every reading that it can in another scan of the same edition.
    pub fn edition(&self, plan: &Plan) -> [u8; 32] {
        let malware = plan.checks.contains(&Check::Malware).then(|| {
            let clamd = self.clamd.as_deref().and_then(|socket| Clamd::connect(socket).ok());
            (Yara::digest(&plan.yara), clamd.map(|clamd| clamd.signatures().to_owned()))
        });
        let parts = serde_json::json!([baseline::FORMAT, walks(plan), malware]).to_string();
        digest(&SHA256, parts.as_bytes()).as_ref().try_into().expect("a SHA-256's length")
    }

    /// Fails only where another try may succeed. What is wrong with the disk is a gap.
    pub fn disk(&self, source: &dyn Source, job: &Job) -> Result<Scanned, Error> {
        let counted = Counted { source, bytes: AtomicU64::new(0) };
        let mut scanned = self.scan(Subject::Disk(&counted), job)?;
        scanned.observed.read_bytes = counted.bytes.into_inner();
        Ok(scanned)
    }

    pub fn folder(&self, root: &Path, job: &Job) -> Result<Scanned, Error> {
        self.scan(Subject::Folder(root), job)
    }

    fn scan(&self, subject: Subject, job: &Job) -> Result<Scanned, Error> {
        let mut plan = job.plan.clone();
        plan.checks.retain(|&check| check != Check::Changes || job.since.is_some());
        let walks = walks(job.plan);
        let mut observed = match self.ask(subject, &plan, walks, job)? {
            Ok(scanned) => return Ok(scanned),
            Err(reason) if walks && plan.checks.contains(&Check::Packages) => {
                // What stopped the walk may well leave the package databases readable.
                let packages = Plan { checks: [Check::Packages].into(), ..Plan::default() };
                match self.ask(subject, &packages, false, job)? {
                    Ok(Scanned { mut observed, .. }) => {
                        let others = plan.checks.iter().filter(|&&check| check != Check::Packages);
                        let gaps = others.map(|&check| Gap { check: Some(check), reason: reason.clone() });
                        observed.not_scanned.extend(gaps);
                        observed
                    }
                    Err(_) => unread(reason),
                }
            }
            Err(reason) => unread(reason),
        };
        observed.checks = plan.checks;
        Ok(Scanned { observed, baseline: None })
    }

    /// Runs one child. The inner error says why it gave no result.
    fn ask(&self, subject: Subject, plan: &Plan, walks: bool, job: &Job) -> Result<Result<Scanned, String>, Error> {
        let mut desk = Desk::new(job, self.clamd.as_deref().filter(|_| plan.checks.contains(&Check::Malware)));
        let question = Question {
            plan: plan.clone(),
            walks,
            is_folder: matches!(subject, Subject::Folder(_)),
            passphrase: job.passphrase.map(str::to_owned),
            offer: desk.offer(),
        };
        let limits = if walks { TREE_LIMITS } else { PACKAGES_LIMITS };
        let limits = limits.with_room_to_unlock(job.passphrase);
        let reply = confined::ask_with(&self.program, ROLE, limits, subject, question, &mut |call| desk.answer(call));
        let mut files = match reply {
            Ok(Reply { answer: (), files }) => files.into_iter(),
            Err(error @ (Error::Start(_) | Error::Source(_))) => return Err(error),
            Err(error) => return Ok(Err(error.to_string())),
        };
        let json = files.next().filter(|json| json.len() <= tame::MAX_JSON_BYTES);
        let Some(mut observed) = json.and_then(|json| serde_json::from_slice::<Observed>(&json).ok()) else {
            return Ok(Err("the disk's reader gave an answer that makes no sense".into()));
        };
        observed.checks = plan.checks.clone();
        observed.not_scanned.extend(desk.gap());
        Ok(Ok(Scanned { observed: tame::tamed(observed), baseline: files.next() }))
    }
}

fn walks(plan: &Plan) -> bool {
    plan.checks.iter().any(|&check| check != Check::Packages)
}

fn unread(reason: String) -> Observed {
    Observed { not_scanned: vec![Gap { check: None, reason }], ..Observed::default() }
}

struct Counted<'a> {
    source: &'a dyn Source,
    bytes: AtomicU64,
}

impl Source for Counted<'_> {
    fn size(&self) -> u64 {
        self.source.size()
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.bytes.fetch_add(buffer.len() as u64, Ordering::Relaxed);
        self.source.read_at(buffer, offset)
    }
}
