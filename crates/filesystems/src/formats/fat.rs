//! FAT, whose names match in either case.

use super::{Contents, Entry, FileSystem, Trouble};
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
        let mut file = self.root_dir().open_file(file)?;
        Ok(Box::new(move |buffer, offset| {
            file.seek(SeekFrom::Start(offset))?;
            Ok(file.read(buffer)?)
        }))
    }
}
