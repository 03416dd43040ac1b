//! Finds the JSON files in folders and archives. Nothing is unpacked to disk.

use crate::{Error, Feed};
use flate2::bufread::MultiGzDecoder;
use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{BufReader, Read, Seek};
use std::ops::ControlFlow;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const MAX_FILE_BYTES: u64 = 256 << 20;
const MAX_TOTAL_BYTES: u64 = 64 << 30;
const MAX_FILES: u64 = 5_000_000;
const BUFFER_BYTES: usize = 128 << 10;
const ARCHIVES: [&str; 5] = [".zip", ".tar", ".tar.gz", ".tgz", Feed::SUFFIX];

pub(crate) struct Document {
    /// Counts the archives, and the folders' loose files, that the documents came from.
    pub(crate) origin: usize,
    pub(crate) place: String,
    pub(crate) bytes: Vec<u8>,
}

pub(crate) struct Finder<'a> {
    deliver: &'a mut dyn FnMut(Document) -> ControlFlow<()>,
    is_stopped: bool,
    origin: usize,
    files: u64,
    bytes: u64,
    /// Those that were compiled already.
    pub(crate) feeds: Vec<Feed>,
}

fn has_suffix(name: &str, suffix: &str) -> bool {
    name.as_bytes().rchunks(suffix.len()).next().is_some_and(|end| end.eq_ignore_ascii_case(suffix.as_bytes()))
}

/// Such as `.git`, and the `._` files that macOS puts in archives.
fn is_hidden(name: &str) -> bool {
    name.split('/').any(|part| part.starts_with('.') && part != "." && part != "..")
}

fn is_record(name: &str) -> bool {
    has_suffix(name, ".json") && !is_hidden(name)
}

/// The first bytes, and a reader that still has them.
fn peek(mut reader: impl Read) -> std::io::Result<(Vec<u8>, impl Read)> {
    let mut head = Vec::new();
    reader.by_ref().take(512).read_to_end(&mut head)?;
    Ok((head.clone(), std::io::Cursor::new(head).chain(reader)))
}

impl<'a> Finder<'a> {
    pub(crate) fn new(deliver: &'a mut dyn FnMut(Document) -> ControlFlow<()>) -> Self {
        Self { deliver, is_stopped: false, origin: 0, files: 0, bytes: 0, feeds: Vec::new() }
    }

    pub(crate) fn path(&mut self, path: &Path) -> Result<(), Error> {
        let before = (self.files, self.feeds.len());
        let files = if path.is_dir() { self.folder(path)? } else { vec![path.into()] };
        files.iter().try_for_each(|file| self.file(file))?;
        if before == (self.files, self.feeds.len()) && !self.is_stopped {
            return Err(Error::Empty(path.display().to_string()));
        }
        Ok(())
    }

    /// Delivers the loose records, and returns the archives.
    fn folder(&mut self, root: &Path) -> Result<Vec<PathBuf>, Error> {
        self.origin += 1;
        let (mut waiting, mut seen, mut archives) = (vec![root.to_owned()], HashSet::new(), Vec::new());
        while let Some(folder) = waiting.pop().filter(|_| !self.is_stopped) {
            let unreadable = |cause| Error::unreadable(folder.display(), cause);
            let metadata = folder.metadata().map_err(unreadable)?;
            if !seen.insert((metadata.dev(), metadata.ino())) {
                continue;
            }
            for entry in fs::read_dir(&folder).map_err(unreadable)? {
                let entry = entry.map_err(unreadable)?;
                let (path, name) = (entry.path(), entry.file_name().to_string_lossy().into_owned());
                if is_hidden(&name) || self.is_stopped {
                    continue;
                }
                if path.is_dir() {
                    waiting.push(path);
                } else if is_record(&name) {
                    let (file, size) = open(&path)?;
                    self.document(path.display().to_string(), file, size)?;
                } else if ARCHIVES.iter().any(|suffix| has_suffix(&name, suffix)) {
                    archives.push(path);
                }
            }
        }
        archives.sort();
        Ok(archives)
    }

    /// Its first bytes say what it is, whatever its name.
    fn file(&mut self, path: &Path) -> Result<(), Error> {
        self.origin += 1;
        let place = path.display().to_string();
        let unreadable = |cause| Error::unreadable(&place, cause);
        let (file, size) = open(path)?;
        let head = peek(&file).map_err(unreadable)?.0;
        let mut file = BufReader::with_capacity(BUFFER_BYTES, file);
        file.rewind().map_err(unreadable)?;
        match head.as_slice() {
            [b'P', b'K', ..] => self.zip(&place, file.into_inner()),
            [0x1f, 0x8b, ..] => self.stream(&place, MultiGzDecoder::new(file), 0),
            [0xfd, b'7', b'z', ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] | [b'B', b'Z', b'h', ..] => {
                Err(Error::unreadable(&place, "it is compressed with xz, zstd or bzip2; decompress it first"))
            }
            _ if head.starts_with(Feed::MAGIC) => Feed::read(path).map(|feed| self.feeds.push(feed)),
            _ => self.stream(&place, file, size),
        }
    }

    fn stream(&mut self, place: &str, reader: impl Read, size: u64) -> Result<(), Error> {
        let unreadable = |cause| Error::unreadable(place, cause);
        let (head, reader) = peek(BufReader::with_capacity(BUFFER_BYTES, reader)).map_err(unreadable)?;
        if head.get(257..262) != Some(b"ustar") {
            return self.document(place.into(), reader, size);
        }
        // Entries that are passed over are inflated too.
        let mut archive = tar::Archive::new(reader.take(MAX_TOTAL_BYTES));
        for entry in archive.entries().map_err(unreadable)? {
            let entry = entry.map_err(unreadable)?;
            let (name, size) = (String::from_utf8_lossy(&entry.path_bytes()).into_owned(), entry.size());
            if entry.header().entry_type().is_file() && is_record(&name) {
                self.document(format!("{name} in {place}"), entry, size)?;
            }
            if self.is_stopped {
                return Ok(());
            }
        }
        // gzip's checksum is at the end, and a tar that was cut between two entries lacks its closing block.
        match std::io::copy(&mut archive.into_inner(), &mut std::io::sink()).map_err(unreadable)? {
            0 => Err(Error::unreadable(place, "it ends early; fetch it again")),
            _ => Ok(()),
        }
    }

    fn zip(&mut self, place: &str, file: File) -> Result<(), Error> {
        let unreadable = |cause| Error::unreadable(place, cause);
        let mut archive = zip::ZipArchive::new(BufReader::new(file)).map_err(unreadable)?;
        for index in 0..archive.len() {
            let entry = archive.by_index(index).map_err(unreadable)?;
            let (name, size) = (String::from_utf8_lossy(entry.name_raw()).into_owned(), entry.size());
            if entry.is_file() && is_record(&name) {
                self.document(format!("{name} in {place}"), entry, size)?;
            }
            if self.is_stopped {
                break;
            }
        }
        Ok(())
    }

    /// `size` is only what the archive claims.
    fn document(&mut self, place: String, reader: impl Read, size: u64) -> Result<(), Error> {
        let mut bytes = Vec::new();
        if size <= MAX_FILE_BYTES {
            bytes.reserve_exact(usize::try_from(size).unwrap_or_default());
            reader.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).map_err(|it| Error::unreadable(&place, it))?;
        }
        self.files += 1;
        self.bytes += bytes.len() as u64;
        if size.max(bytes.len() as u64) > MAX_FILE_BYTES {
            return Err(Error::TooLarge { place, what: "more than 256 MiB" });
        }
        if self.files > MAX_FILES || self.bytes > MAX_TOTAL_BYTES {
            return Err(Error::TooLarge { place, what: "more than 5,000,000 files or 64 GiB before it" });
        }
        self.is_stopped |= (self.deliver)(Document { origin: self.origin, place, bytes }).is_break();
        Ok(())
    }
}

/// With its size. A pipe would block.
fn open(path: &Path) -> Result<(File, u64), Error> {
    let unreadable = |cause| Error::unreadable(path.display(), cause);
    let metadata = path.metadata().map_err(unreadable)?;
    if !metadata.is_file() {
        return Err(Error::unreadable(path.display(), "it is not a plain file; save it to one first"));
    }
    Ok((File::open(path).map_err(unreadable)?, metadata.len()))
}
