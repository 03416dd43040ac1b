//! An upload that is arriving, kept in a folder of its own so that it can go on after any break.
//!
//! The file `upload` has the bytes. `note.json` says how many of them are on the device, and is replaced only after
//! they are. An upload whose note cannot be read starts again.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::format::{Format, HEAD_BYTES, read_up_to};
use crate::sparse::{Piece, Writer};
use crate::{Checksum, Error, RunningHash, Watcher};

const UPLOAD: &str = "upload";
const NOTE: &str = "note.json";

/// How much of a file has arrived for good.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Received {
    pub bytes: u64,
    /// Of those bytes, unless the sender wants none.
    pub hash: Option<RunningHash>,
    /// The sender's name for this version of this file.
    pub source: Option<String>,
    /// The checksum that the whole file was found to have.
    pub verified: Option<String>,
}

impl Received {
    /// `is_stored` says that the upload has become an image, which is why its bytes are gone.
    pub fn read(folder: &Path, is_stored: bool) -> Self {
        let note = fs::read(folder.join(NOTE)).ok().and_then(|note| serde_json::from_slice::<Self>(&note).ok());
        let is_there = |note: &Self| fs::metadata(folder.join(UPLOAD)).is_ok_and(|file| file.len() >= note.bytes);
        note.filter(|note| is_stored || is_there(note)).unwrap_or_default()
    }

    pub fn sha256(&self) -> Option<String> {
        self.hash.as_ref().map(RunningHash::hex)
    }

    /// Lets a sender go on at `offset`. It must show that these bytes are its file's: by their digest, or by the name
    /// under which they were sent.
    pub fn resumed(self, offset: u64, sha256: Option<&str>, source: Option<String>) -> Result<Self, Error> {
        let is_same_file = match sha256 {
            Some(sha256) => self.sha256().is_some_and(|own| own.eq_ignore_ascii_case(sha256)),
            None => source.is_some() && source == self.source,
        };
        if offset == self.bytes && is_same_file {
            Ok(Self { source, ..self })
        } else {
            Err(Error::Misplaced(self.bytes))
        }
    }
}

pub struct Spool {
    folder: PathBuf,
    writer: Writer,
    received: Received,
    saved_bytes: u64,
    /// Once enough has arrived to tell.
    format: Option<Format>,
    max_size: u64,
}

impl Spool {
    /// Goes on after `received`, and drops whatever the folder holds beyond that.
    pub fn open(folder: &Path, received: Received, max_size: u64) -> Result<Self, Error> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        // The note first, so that an old one never describes new bytes.
        write_note(folder, &received)?;
        if received.bytes == 0 {
            File::open(folder)?.sync_all()?;
        }
        let file = File::options().write(true).create(true).truncate(false).open(folder.join(UPLOAD))?;
        let (writer, saved_bytes) = (Writer::new(file, received.bytes)?, received.bytes);
        Ok(Self { folder: folder.into(), writer, received, saved_bytes, format: None, max_size })
    }

    pub fn length(&self) -> u64 {
        self.received.bytes
    }

    /// Refuses a file that is too long, or no disk image, as soon as that shows.
    pub fn append(&mut self, piece: Piece) -> Result<(), Error> {
        self.expect(piece.length())?;
        self.writer.append(piece)?;
        self.received.bytes = self.writer.length();
        self.received.verified = None;
        if let Some(hash) = &mut self.received.hash {
            hash.add(piece);
        }
        if self.format.is_none() && self.length() >= HEAD_BYTES as u64 {
            self.writer.flush()?;
            self.format = Some(Format::of_head(&read_up_to(&File::open(self.folder.join(UPLOAD))?, 0, HEAD_BYTES)?)?);
        }
        Ok(())
    }

    /// Refuses so many more bytes if no disk that fits could need them.
    pub fn expect(&self, more: u64) -> Result<(), Error> {
        let longest = self.format.map_or(Format::longest_of_any(self.max_size), |it| it.longest_file(self.max_size));
        if self.length().saturating_add(more) > longest { Err(Error::TooLarge(self.max_size)) } else { Ok(()) }
    }

    /// Makes what has arrived outlast a crash.
    pub fn save(&mut self) -> Result<(), Error> {
        if self.saved_bytes != self.length() {
            self.writer.sync()?;
            write_note(&self.folder, &self.received)?;
            self.saved_bytes = self.length();
        }
        Ok(())
    }

    /// Whether [`Self::finish`] will run a program.
    pub fn needs_converting(&self) -> Result<bool, Error> {
        self.writer.flush()?;
        Ok(Format::of_file(&File::open(self.folder.join(UPLOAD))?)? != Format::Raw)
    }

    /// With the whole file here: the raw disk, and the file's SHA-256. If cancelled, it can be opened and finished again.
    pub fn finish(
        mut self,
        checksum: Option<&Checksum>,
        watcher: &dyn Watcher,
    ) -> Result<(PathBuf, Option<String>), Error> {
        self.save()?;
        let upload = self.folder.join(UPLOAD);
        if let Some(checksum) = checksum {
            checksum.verify(&File::open(&upload)?, self.received.sha256(), watcher)?;
            self.received.verified = Some(checksum.to_string());
            write_note(&self.folder, &self.received)?;
        }
        Ok((crate::to_raw(&upload, self.max_size, watcher)?, self.received.sha256()))
    }

    /// Frees the space of an upload that has become an image. The note stays, for a sender that missed the answer.
    pub fn keep_only_note(folder: &Path) -> Result<(), Error> {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            if entry.file_name() != NOTE {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }
}

fn write_note(folder: &Path, received: &Received) -> Result<(), Error> {
    let new = folder.join("note.new");
    fs::write(&new, serde_json::to_vec(received).expect("a note is plain data"))?;
    Ok(fs::rename(new, folder.join(NOTE))?)
}
