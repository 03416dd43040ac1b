//! `image encrypt`.

mod container;
mod key;

use crate::output::{Output, transfer_bar};
use crate::terminal::interruption;
use anyhow::{Context, Result, anyhow, bail, ensure};
use indicatif::BinaryBytes;
use key::Key;
use rackshare_image::{Error, Step, Watcher};
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use tempfile::NamedTempFile;

const MAX_DISK_BYTES: u64 = 1 << 46;
const TEMPORARY: &str = ".rackshare-encrypt";

#[derive(clap::Args, Debug)]
pub(crate) struct Encrypt {
    /// A disk image, in any format that `image import` takes
    input: PathBuf,
    /// The container to write, which must not exist
    output: PathBuf,
    /// Its exact bytes are the passphrase; if it does not exist, it is made with a random one
    #[arg(long, value_name = "FILE")]
    key_file: PathBuf,
}

#[derive(Default)]
struct Interrupted(AtomicBool);

impl Watcher for Interrupted {
    fn progress(&self, _: Step, _: u8) {}

    fn is_cancelled(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

impl Encrypt {
    pub(super) async fn run(self, out: Output) -> Result<()> {
        let (interruption, interrupted) = (interruption()?, Arc::new(Interrupted::default()));
        let watcher = interrupted.clone();
        tokio::spawn(async move {
            interruption.await;
            interrupted.0.store(true, Ordering::Relaxed);
        });
        // It is awaited even after an interruption, since it must remove its plain text.
        tokio::task::spawn_blocking(move || match self.encrypt(&*watcher, out) {
            Err(_) if watcher.is_cancelled() => bail!("interrupted; nothing was written"),
            outcome => outcome,
        })
        .await?
    }

    fn encrypt(&self, watcher: &dyn Watcher, out: Output) -> Result<()> {
        let Self { input, output, key_file } = self;
        let cannot_read = || format!("cannot read {}", input.display());
        let cannot_write = || format!("cannot write {}", output.display());
        ensure!(output.symlink_metadata().is_err(), "{} exists; give a new file's name", output.display());
        ensure!(output != key_file, "the container and the key file need different names");
        ensure!(fs::metadata(input).with_context(cannot_read)?.is_file(), "{} is not a plain file", input.display());
        File::open(input).with_context(cannot_read)?;
        let key = Key::read_or_draw(key_file)?;

        let private = Permissions::from_mode(0o700);
        let workshop = tempfile::Builder::new().prefix(TEMPORARY).permissions(private).tempdir_in(folder_of(output));
        let workshop = workshop.with_context(cannot_write)?;
        let link = workshop.path().join("input");
        symlink(std::path::absolute(input)?, &link).with_context(cannot_write)?;
        let plain = File::open(rackshare_image::unpack(&link, MAX_DISK_BYTES, watcher).map_err(in_local_words)?)?;
        // So that not even a kill leaves an unpacked copy behind.
        workshop.close()?;

        let partial = beside(output)?;
        let bar = transfer_bar(plain.metadata()?.len());
        let size = container::write(&plain, &partial, &key, &|bytes| {
            bar.inc(bytes);
            !watcher.is_cancelled()
        })
        .with_context(|| format!("cannot encrypt {} to {}", input.display(), output.display()))?;
        drop(bar);
        // The key first, so that there is never a container without it.
        let is_new_key = key.keep(key_file)?;
        publish(partial, output)?;

        let (file, key_file) = (output.to_string_lossy(), key_file.to_string_lossy());
        let written = serde_json::json!({"file": file, "size": size, "key_file": key_file, "new_key": is_new_key});
        let advice = if is_new_key { format!(" Its new key is {key_file}: keep a copy.") } else { String::new() };
        out.say(&written, format_args!("Wrote {file} ({}).{advice}", BinaryBytes(size)))
    }
}

/// These are otherwise worded for a provisioner's machine.
fn in_local_words(error: Error) -> anyhow::Error {
    match error {
        Error::NoProgram { program, package } => anyhow!("this format needs {program}; install {package}"),
        Error::Full => anyhow!("there is no room to unpack the image beside the container"),
        Error::TooLarge(most) => anyhow!("the disk is larger than {}", BinaryBytes(most)),
        Error::Io(error) => anyhow!(error).context("cannot unpack the image"),
        error => error.into(),
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// An empty file that only its owner can read, for [`publish`].
fn beside(path: &Path) -> Result<NamedTempFile> {
    NamedTempFile::with_prefix_in(TEMPORARY, folder_of(path))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// The file appears whole, outlasts a crash, and replaces nothing.
fn publish(file: NamedTempFile, path: &Path) -> Result<()> {
    let steps = || {
        file.as_file().sync_all()?;
        file.persist_noclobber(path)?;
        File::open(folder_of(path))?.sync_all()
    };
    steps().with_context(|| format!("cannot write {}", path.display()))
}
