//! Keeps an upload until it is whole, and turns it into a sparse raw file.
//!
//! An upload may hold anything. This crate reads only headers itself, and leaves the rest to programs that run under
//! limits. It knows nothing of stores, projects or the network. Every call blocks.

mod checksum;
mod convert;
mod decompress;
mod error;
mod format;
mod program;
pub mod sparse;
mod spool;
mod vet;

pub use checksum::{BadChecksum, Checksum, RunningHash};
pub use error::Error;
pub use spool::{Received, Spool};

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use format::Format;

const SECTOR_BYTES: u64 = 512;

/// What is being done to a whole upload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Verifying,
    Decompressing,
    Converting,
}

/// Follows an import, and can stop it.
pub trait Watcher: Sync {
    fn progress(&self, step: Step, percent: u8);
    fn is_cancelled(&self) -> bool;
}

/// Makes a synced raw file of at most `max_size` bytes, in whole sectors. That is `upload` itself if it is raw, and
/// otherwise a file beside it, so give each upload a folder of its own.
pub fn to_raw(upload: &Path, max_size: u64, watcher: &dyn Watcher) -> Result<PathBuf, Error> {
    let path = unpack(upload, max_size, watcher)?;
    let raw = File::options().write(true).open(&path)?;
    raw.set_len(checked_size(raw.metadata()?.len(), max_size)?)?;
    raw.sync_all()?;
    Ok(path)
}

/// Whether [`unpack`] would leave it as it is.
pub fn is_raw(file: &File) -> Result<bool, Error> {
    Ok(Format::of_file(file)? == Format::Raw)
}

/// As [`to_raw`], but `upload` is only read, so the result may end within a sector.
pub fn unpack(upload: &Path, max_size: u64, watcher: &dyn Watcher) -> Result<PathBuf, Error> {
    let (unpacked, converted) = (upload.with_file_name("unpacked"), upload.with_file_name("converted"));
    let mut path = upload;
    let mut format = Format::of_file(&File::open(path)?)?;
    if let Format::Compressed(compression) = format {
        decompress::decompress(compression, path, &unpacked, max_size, watcher)?;
        path = &unpacked;
        format = Format::of_file(&File::open(path)?)?;
    }
    if let Format::Container(container) = format {
        convert::convert(container, path, &converted, max_size, watcher)?;
        if path == unpacked {
            fs::remove_file(path)?;
        }
        path = &converted;
    }
    checked_size(fs::metadata(path)?.len(), max_size)?;
    Ok(path.into())
}

fn checked_size(size: u64, max_size: u64) -> Result<u64, Error> {
    match size.checked_next_multiple_of(SECTOR_BYTES) {
        Some(0) => Err(Error::Empty),
        Some(size) if size <= max_size => Ok(size),
        _ => Err(Error::TooLarge(max_size)),
    }
}

fn percent(done: u64, total: u64) -> u8 {
    u8::try_from(done.saturating_mul(100) / total.max(1)).map_or(100, |percent| percent.min(100))
}
