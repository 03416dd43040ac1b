//! The data directory. Only its owner can enter it, which is also what guards the socket.

use crate::machine::{Evidence, FORMAT, State};
use crate::terms::require_private;
use anyhow::{Context, Result, ensure};
use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

const STATE: &str = "state.json";
const EVIDENCE: &str = "evidence";

pub(crate) struct Folder {
    path: PathBuf,
    handle: File,
}

#[derive(serde::Deserialize)]
struct Header {
    format: u32,
}

impl Folder {
    pub(crate) fn create(path: &Path) -> Result<Self> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(path.join(EVIDENCE));
        made.with_context(|| format!("cannot make {}", path.display()))?;
        require_private(path)?;
        Self::open(path)
    }

    pub(crate) fn open(path: &Path) -> Result<Self> {
        let handle = File::open(path)
            .with_context(|| format!("cannot open {}, which `rackshare enclave run` makes", path.display()))?;
        Ok(Self { path: path.into(), handle })
    }

    /// By the directory's descriptor, since a socket's path has at most 107 bytes.
    pub(crate) fn socket(&self) -> PathBuf {
        format!("/proc/self/fd/{}/socket", self.handle.as_raw_fd()).into()
    }

    pub(crate) fn load(&self) -> Result<Option<State>> {
        let file = self.path.join(STATE);
        let read = || {
            let json = match std::fs::read(&file) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
                json => json?,
            };
            let Header { format } = serde_json::from_slice(&json)?;
            ensure!(format == FORMAT, "its format {format} needs a later release");
            Ok(Some(serde_json::from_slice(&json)?))
        };
        read().with_context(|| format!("cannot read {}", file.display()))
    }

    pub(crate) fn save(&self, state: &[u8]) -> Result<()> {
        replace(&self.path, STATE, state)
    }

    pub(crate) fn keep(&self, Evidence { node, is_refused, json }: &Evidence) -> Result<()> {
        let name = format!("{node}.{}.json", if *is_refused { "refused" } else { "passed" });
        replace(&self.path.join(EVIDENCE), &name, &serde_json::to_vec(json)?)
    }
}

/// Whole, durably, and with mode 0600.
fn replace(folder: &Path, name: &str, content: &[u8]) -> Result<()> {
    let write = || {
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(content)?;
        draft.as_file().sync_all()?;
        draft.persist(folder.join(name))?;
        File::open(folder)?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", folder.join(name).display()))
}
