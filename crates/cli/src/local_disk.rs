//! A disk on the user's own machine, and the file with its key.

use crate::terminal::interruption;
use anyhow::{Context, Result, anyhow, bail, ensure};
use indicatif::BinaryBytes;
use rackshare_filesystems::Source;
use rackshare_image::{Error, Step, Watcher};
use std::fs::{File, Permissions};
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, FileTypeExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

const MAX_DISK_BYTES: u64 = 1 << 46;
const MAX_KEY_BYTES: u64 = 64 << 10;

/// A file or a block device.
pub(crate) struct LocalDisk {
    path: PathBuf,
    pub(crate) file: File,
    size: u64,
}

impl LocalDisk {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let kind = path.metadata()?.file_type();
        ensure!(kind.is_file() || kind.is_block_device(), "it is neither a plain file nor a block device");
        let mut file = File::open(path)?;
        // Seeking also measures a device.
        let size = file.seek(SeekFrom::End(0))?;
        file.rewind()?;
        Ok(Self { path: path.into(), file, size })
    }

    /// As a raw disk. Any other format is unpacked within `folder`, to a file that has no name.
    pub(crate) fn unpacked(self, folder: &Path, watcher: &dyn Watcher) -> Result<Self> {
        let in_words = |error| in_local_words(error, folder);
        if !self.file.metadata()?.is_file() || rackshare_image::is_raw(&self.file).map_err(in_words)? {
            return if self.size == 0 { Err(in_words(Error::Empty)) } else { Ok(self) };
        }
        let cannot_write = || format!("cannot write in {}", folder.display());
        let private = Permissions::from_mode(0o700);
        let workshop = tempfile::Builder::new().prefix(".rackshare").permissions(private).tempdir_in(folder);
        let workshop = workshop.with_context(cannot_write)?;
        let link = workshop.path().join("input");
        symlink(std::path::absolute(&self.path)?, &link).with_context(cannot_write)?;
        let raw = Self::open(&rackshare_image::unpack(&link, MAX_DISK_BYTES, watcher).map_err(in_words)?)?;
        // So that not even a kill leaves an unpacked copy behind.
        workshop.close()?;
        Ok(raw)
    }
}

impl Source for LocalDisk {
    fn size(&self) -> u64 {
        self.size
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> std::io::Result<()> {
        self.file.read_exact_at(buffer, offset)
    }
}

/// These are otherwise worded for a provisioner's machine.
fn in_local_words(error: Error, folder: &Path) -> anyhow::Error {
    match error {
        Error::NoProgram { program, package } => anyhow!("this format needs {program}; install {package}"),
        Error::Full => anyhow!("there is no room to unpack the image in {}", folder.display()),
        Error::TooLarge(most) => anyhow!("the disk is larger than {}", BinaryBytes(most)),
        Error::Io(error) => anyhow!(error).context("cannot unpack the image"),
        error => error.into(),
    }
}

#[derive(Default)]
struct Interrupted(AtomicBool);

impl Watcher for Interrupted {
    fn progress(&self, _: Step, _: u8) {}

    fn is_cancelled(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// Runs blocking work, whose watcher tells it of Ctrl-C. It is awaited even then, since it must remove its files.
pub(crate) async fn interruptibly<T: Send + 'static>(
    work: impl FnOnce(&dyn Watcher) -> Result<T> + Send + 'static,
) -> Result<T> {
    let (interruption, interrupted) = (interruption()?, Arc::new(Interrupted::default()));
    let watcher = interrupted.clone();
    tokio::spawn(async move {
        interruption.await;
        interrupted.0.store(true, Ordering::Relaxed);
    });
    let work = move || match work(&*watcher) {
        Err(_) if watcher.is_cancelled() => bail!("interrupted; nothing was written"),
        outcome => outcome,
    };
    tokio::task::spawn_blocking(work).await?
}

/// A key file's exact bytes.
pub(crate) fn read_passphrase(path: &Path) -> Result<String> {
    let (name, mut bytes) = (path.display(), Vec::new());
    let read = File::open(path).and_then(|file| file.take(MAX_KEY_BYTES + 1).read_to_end(&mut bytes));
    read.with_context(|| format!("cannot read {name}"))?;
    let cure = "give a passphrase as text";
    ensure!(bytes.len() as u64 <= MAX_KEY_BYTES, "the key file {name} is over {} KiB; {cure}", MAX_KEY_BYTES >> 10);
    ensure!(!bytes.trim_ascii().is_empty(), "the key file {name} is empty; {cure}");
    String::from_utf8(bytes).ok().with_context(|| format!("{name} is not UTF-8; {cure}"))
}
