//! Every system call that changes a store's files, so that tests can watch each one and make it fail.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use rustix::fs::{FallocateFlags, fallocate};

#[cfg(test)]
use super::faults::announce;

#[cfg_attr(not(test), expect(dead_code, reason = "only tests look inside"))]
pub(super) enum Change<'a> {
    Create(&'a Path),
    Rename(&'a Path, &'a Path),
    Remove(&'a Path),
    Write(&'a File, &'a [u8], u64),
    Punch(&'a File, u64, u64),
    SetLength(&'a File, u64),
    Sync(&'a File),
}

#[cfg(not(test))]
fn announce(_: Change) -> io::Result<()> {
    Ok(())
}

/// Opens a file, making it if need be.
pub(super) fn create(path: &Path) -> io::Result<File> {
    announce(Change::Create(path))?;
    File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
}

pub(super) fn rename(from: &Path, to: &Path) -> io::Result<()> {
    announce(Change::Rename(from, to))?;
    fs::rename(from, to)
}

/// Removes a file, if there is one.
pub(super) fn remove(path: &Path) -> io::Result<()> {
    announce(Change::Remove(path))?;
    fs::remove_file(path).or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

pub(super) fn write(file: &File, data: &[u8], offset: u64) -> io::Result<()> {
    announce(Change::Write(file, data, offset))?;
    file.write_all_at(data, offset)
}

pub(super) fn punch(file: &File, offset: u64, length: u64) -> io::Result<()> {
    announce(Change::Punch(file, offset, length))?;
    Ok(fallocate(file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, offset, length)?)
}

pub(super) fn set_length(file: &File, length: u64) -> io::Result<()> {
    announce(Change::SetLength(file, length))?;
    file.set_len(length)
}

/// For files and directories.
pub(super) fn sync(file: &File) -> io::Result<()> {
    announce(Change::Sync(file))?;
    file.sync_all()
}

/// Leaves out time stamps, which saves a journal commit when a file was only overwritten.
pub(super) fn sync_data(file: &File) -> io::Result<()> {
    announce(Change::Sync(file))?;
    file.sync_data()
}
