//! Space set aside so that volumes open on a full file system. Marks and drafts start empty, but their names can need
//! another block of their directory.

use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use rustix::fs::{FallocateFlags, fallocate};

use super::changes;
use super::locks::Unpoison;

const SIZE: u64 = 256 << 10;
/// Given up a little at a time, because guests that wait for space take what is left over.
const STEP: u64 = 16 << 10;

/// The file's content and length mean nothing, so no crash can harm it.
pub(super) struct Reserve(Mutex<PathBuf>);

impl Reserve {
    pub(super) fn new(path: PathBuf) -> Self {
        Self(Mutex::new(path))
    }

    /// Opens a file, making it if need be, at the reserve's cost if there is no other space.
    pub(super) fn create(&self, path: &Path) -> io::Result<File> {
        let reserve = self.0.lock().unpoison();
        let open = || File::options().write(true).create(true).truncate(false).mode(0o600).open(&*reserve);
        loop {
            match changes::create(path) {
                Ok(file) => {
                    // As far as there is room.
                    _ = open().map(|reserve| fallocate(reserve, FallocateFlags::empty(), 0, SIZE));
                    return Ok(file);
                }
                Err(error) if matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) => {
                    let reserve = open()?;
                    match reserve.metadata()?.len() {
                        0 => return Err(error),
                        length => reserve.set_len(length.saturating_sub(STEP))?,
                    }
                }
                Err(error) => return Err(error),
            }
        }
    }
}
