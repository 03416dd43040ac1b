//! `image encrypt`.

mod container;
mod key;

use crate::local_disk::{LocalDisk, interruptibly};
use crate::output::{Output, transfer_bar};
use anyhow::{Context, Result, ensure};
use indicatif::BinaryBytes;
use key::Key;
use rackshare_image::Watcher;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use tempfile::NamedTempFile;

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

impl Encrypt {
    pub(super) async fn run(self, out: Output) -> Result<()> {
        interruptibly(move |watcher| self.encrypt(watcher, out)).await
    }

    fn encrypt(&self, watcher: &dyn Watcher, out: Output) -> Result<()> {
        let Self { input, output, key_file } = self;
        let cannot_read = || format!("cannot read {}", input.display());
        ensure!(output.symlink_metadata().is_err(), "{} exists; give a new file's name", output.display());
        ensure!(output != key_file, "the container and the key file need different names");
        ensure!(fs::metadata(input).with_context(cannot_read)?.is_file(), "{} is not a plain file", input.display());
        let disk = LocalDisk::open(input).with_context(cannot_read)?;
        let key = Key::read_or_draw(key_file)?;

        let plain = disk.unpacked(folder_of(output), watcher)?.file;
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
