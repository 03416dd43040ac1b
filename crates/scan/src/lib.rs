//! Scans a disk or a folder that nobody vouches for.

pub use rackshare_filesystems::Source;
pub use rackshare_filesystems::confined::Error;

use rackshare_findings::{Gap, Observed, Plan};
use std::ops::Range;
use std::path::{Path, PathBuf};

/// Call this first in `main`. In a process that a [`Scanner`] started, it does not return.
pub fn serve_if_child() {}

/// Whether the user's rules and YARA files compile.
pub fn validate(_plan: &Plan) -> Result<(), String> {
    Ok(())
}

/// Its calls block.
#[derive(Clone, Debug)]
pub struct Scanner {
    _program: PathBuf,
    _clamd: Option<PathBuf>,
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
    /// A scan of packages alone walks no tree, and has none.
    pub baseline: Option<Vec<u8>>,
}

impl Scanner {
    /// `program` calls [`serve_if_child`]. `clamd` is the socket of ClamAV's daemon.
    pub fn new(program: PathBuf, clamd: Option<PathBuf>) -> Self {
        Self { _program: program, _clamd: clamd }
    }

    /// Fails only where another try may succeed. What is wrong with the disk is a gap.
    pub fn disk(&self, _source: &dyn Source, _job: &Job) -> Result<Scanned, Error> {
        Ok(unread())
    }

    pub fn folder(&self, _root: &Path, _job: &Job) -> Result<Scanned, Error> {
        Ok(unread())
    }
}

fn unread() -> Scanned {
    let not_scanned = vec![Gap { check: None, reason: "nothing is read yet".into() }];
    Scanned { observed: Observed { not_scanned, ..Observed::default() }, baseline: None }
}
