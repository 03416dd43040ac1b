//! Reading what is to be uploaded: a file, a block device, or an address on the web.

use super::web::Download;
use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use indicatif::BinaryBytes;
use rackshare_image::RunningHash;
use rackshare_image::sparse::{Piece, at_most};
use reqwest::Url;
use rustix::fs::SeekFrom;
use rustix::io::Errno;
use std::ffi::OsString;
use std::fs::File;
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;
use uuid::Uuid;

const CHUNK_BYTES: usize = 512 << 10;

#[derive(Clone, Debug)]
pub(crate) struct Location {
    place: OsString,
    /// This run's own, so that no other run trusts a name that we gave to a local file.
    run: Uuid,
}

impl From<OsString> for Location {
    fn from(place: OsString) -> Self {
        Self { place, run: Uuid::new_v4() }
    }
}

pub(crate) struct Source {
    reader: Reader,
    offset: u64,
    pub(super) length: Option<u64>,
    /// Two sources with one version have the same bytes.
    pub(super) version: String,
}

enum Reader {
    Local(Arc<LocalFile>),
    Web(Box<Download>),
}

pub(super) enum Part {
    Zeros(u64),
    Data(Bytes),
}

impl Part {
    pub(super) fn piece(&self) -> Piece<'_> {
        match self {
            Self::Zeros(count) => Piece::Zeros(*count),
            Self::Data(data) => Piece::Data(data),
        }
    }
}

impl Location {
    pub(crate) async fn open(&self) -> Result<Source> {
        let (reader, length, identity) = match self.place.to_str().filter(|place| place.contains("://")) {
            Some(address) => {
                let url = Url::parse(address).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
                let download = Download::start(url.context("give a file, or an http:// or https:// address")?).await?;
                let (length, identity) = (download.length, download.identity());
                (Reader::Web(download.into()), length, identity)
            }
            None => {
                let path = PathBuf::from(&self.place);
                let file = LocalFile::open(path.clone()).with_context(|| format!("cannot read {}", path.display()))?;
                let (length, identity) = (file.length, file.stamp.map(|stamp| format!("{} {stamp:?}", self.run)));
                (Reader::Local(file.into()), Some(length), identity)
            }
        };
        // Hashed, since an address may hold a password.
        let mut version = RunningHash::default();
        version.add(Piece::Data(identity.unwrap_or_else(|| Uuid::new_v4().to_string()).as_bytes()));
        Ok(Source { reader, offset: 0, length, version: version.hex() })
    }

    /// Copies it to a new file, unless it has more than `most` bytes.
    pub(crate) async fn save(&self, path: &Path, most: u64) -> Result<()> {
        let mut source = self.open().await?;
        let cannot_write = || format!("cannot write {}", path.display());
        let (file, bar) = (File::create_new(path).with_context(cannot_write)?, super::bar_for(&source));
        while let Some(part) = source.next(u64::MAX).await? {
            ensure!(source.length.unwrap_or(source.offset) <= most, "the download is over {}", BinaryBytes(most));
            if let Part::Data(data) = part {
                file.write_all_at(&data, source.offset - data.len() as u64).with_context(cannot_write)?;
            }
            bar.set_position(source.offset);
        }
        file.set_len(source.offset).with_context(cannot_write)
    }
}

impl Source {
    pub(super) fn offset(&self) -> u64 {
        self.offset
    }

    /// False if it cannot, and is still at its start.
    pub(super) async fn seek(&mut self, offset: u64) -> Result<bool> {
        let moved = match &mut self.reader {
            Reader::Local(file) => offset <= file.length,
            Reader::Web(download) => download.seek(offset).await?,
        };
        if moved {
            self.offset = offset;
        }
        Ok(moved)
    }

    /// At most `most` bytes, or None at the end.
    pub(super) async fn next(&mut self, most: u64) -> Result<Option<Part>> {
        let part = match &mut self.reader {
            Reader::Local(file) => {
                let (file, offset) = (file.clone(), self.offset);
                let read =
                    move || file.read(offset, most).with_context(|| format!("cannot read {}", file.path.display()));
                tokio::task::spawn_blocking(read).await??
            }
            Reader::Web(download) => download.next(most).await?.map(Part::Data),
        };
        self.offset += part.as_ref().map_or(0, |part| part.piece().length());
        Ok(part)
    }
}

/// A file's inode, length and time of writing.
type Stamp = (u64, u64, SystemTime);

struct LocalFile {
    path: PathBuf,
    file: File,
    length: u64,
    /// None for a device, whose writes leave no trace.
    stamp: Option<Stamp>,
}

fn stamp(file: &File) -> Result<Option<Stamp>> {
    let metadata = file.metadata()?;
    Ok(metadata.is_file().then_some((metadata.ino(), metadata.len(), metadata.modified()?)))
}

impl LocalFile {
    fn open(path: PathBuf) -> Result<Self> {
        let kind = path.metadata()?.file_type();
        ensure!(!kind.is_dir(), "it is a folder; give a disk image, or use `rackshare volume create --files`");
        ensure!(kind.is_file() || kind.is_block_device(), "it is a stream; save it to a file first");
        let file = File::open(&path)?;
        // Seeking also measures a device.
        let (stamp, length) = (stamp(&file)?, rustix::fs::seek(&file, SeekFrom::End(0))?);
        ensure!(length > 0, "it is empty");
        Ok(Self { path, file, length, stamp })
    }

    fn read(&self, offset: u64, most: u64) -> Result<Option<Part>> {
        ensure!(stamp(&self.file)? == self.stamp, "it changed while it was read; stop what writes it, and try again");
        let most = most.min(self.length - offset);
        if most == 0 {
            return Ok(None);
        }
        let zeros = match rustix::fs::seek(&self.file, SeekFrom::Data(offset)) {
            Ok(data) => most.min(data - offset),
            Err(Errno::NXIO) => most,
            // A device has no holes.
            Err(Errno::INVAL) => 0,
            Err(error) => return Err(error.into()),
        };
        if zeros > 0 {
            return Ok(Some(Part::Zeros(zeros)));
        }
        let mut data = vec![0; at_most(most, CHUNK_BYTES)];
        self.file.read_exact_at(&mut data, offset)?;
        Ok(Some(Part::Data(data.into())))
    }
}
