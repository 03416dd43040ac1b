//! FAT, whose names match in either case.

use super::{Child, Contents, DIRECTORY, Entry, FileSystem, REGULAR, Trouble, text};
use crate::Device;
use crate::device::Cursor;
use std::io::{self, Read, Seek, SeekFrom};
use std::rc::Rc;

/// The format's own limit. A directory with more has a loop in its clusters.
const MAX_ENTRIES: usize = 65_536;

type Fat = fatfs::FileSystem<Cursor>;

pub(super) fn open(device: &Device) -> Result<Rc<dyn FileSystem>, Trouble> {
    Ok(Rc::new(Fat::new(device.cursor(), fatfs::FsOptions::new())?))
}

fn entries<'a>(fat: &'a Fat, directory: &str) -> Result<Vec<fatfs::DirEntry<'a, Cursor>>, Trouble> {
    let directory = match directory.trim_matches('/') {
        "" => fat.root_dir(),
        path => fat.root_dir().open_dir(path)?,
    };
    let entries = directory.iter().take(MAX_ENTRIES + 1).collect::<io::Result<Vec<_>>>()?;
    if entries.len() > MAX_ENTRIES {
        return Err(Trouble::Damaged("a directory has no end".into()));
    }
    Ok(entries)
}

impl FileSystem for Fat {
    fn entry(&self, path: &str) -> Result<Option<Entry>, Trouble> {
        let (directory, name) = path.rsplit_once('/').unwrap_or_default();
        let found = entries(self, directory)?.into_iter().find(|entry| entry.file_name().eq_ignore_ascii_case(name));
        Ok(found.map(|entry| if entry.is_dir() { Entry::Directory } else { Entry::File { size: entry.len() } }))
    }

    fn list(&self, directory: &str) -> Result<Vec<String>, Trouble> {
        Ok(entries(self, directory)?.iter().map(fatfs::DirEntry::file_name).collect())
    }

    fn open(&self, file: &str) -> Result<Contents<'_>, Trouble> {
        Ok(contents(self.root_dir().open_file(file)?))
    }

    /// It has no modes, and Linux lets all its files be run.
    fn children(&self, directory: &[u8], _: Option<u128>) -> Result<Vec<Child<'_>>, Trouble> {
        let children = entries(self, &text(directory))?.into_iter().map(|entry| {
            let (mode, contents): (_, Contents) = match entry.is_dir() {
                true => (DIRECTORY, Box::new(|_, _| Ok(0))),
                false => (REGULAR | 0o755, contents(entry.to_file())),
            };
            Child { name: entry.file_name().into(), inode: None, mode, size: entry.len(), contents }
        });
        Ok(children.collect())
    }
}

fn contents(mut file: fatfs::File<'_, Cursor>) -> Contents<'_> {
    Box::new(move |buffer, offset| {
        file.seek(SeekFrom::Start(offset))?;
        Ok(file.read(buffer)?)
    })
}
