//! FAT, whose names match in either case.

use super::{Contents, Entry, FileSystem, Listing, Metadata, Subvolume, Trouble, damaged};
use crate::Device;
use crate::device::Cursor;
use crate::fingerprint::Trace;
use std::cell::RefCell;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::rc::Rc;

/// The format's own limit. A directory with more has a loop in its clusters.
const MAX_ENTRIES: usize = 65_536;
/// It has no modes, and Linux lets all its files be run.
const FILE_MODE: u64 = 0o100_755;
/// Of an entry in the table of clusters.
const MAX_LINK_BYTES: usize = 4;

/// Offsets and lengths.
type Reads = Vec<(u64, u64)>;

struct Fat {
    library: fatfs::FileSystem<Cursor>,
    device: Device,
    /// While there is a list, the library's reads are noted there, and only those of the table are carried out.
    rehearsal: Rc<RefCell<Option<Reads>>>,
}

struct File<'a> {
    fat: &'a Fat,
    file: fatfs::File<'a, Cursor>,
}

pub(super) fn open(device: Device) -> Result<Rc<dyn FileSystem>, Trouble> {
    let rehearsal = Rc::new(RefCell::new(None::<Vec<_>>));
    let (inner, noted) = (device.clone(), rehearsal.clone());
    let watched = Device::new(device.size(), move |buffer, offset| {
        if let Some(reads) = &mut *noted.borrow_mut() {
            reads.push((offset, buffer.len() as u64));
            if buffer.len() > MAX_LINK_BYTES {
                return Ok(());
            }
        }
        inner.read_at(buffer, offset)
    });
    Ok(Rc::new(Fat { library: fatfs::FileSystem::new(watched.cursor(), fatfs::FsOptions::new())?, device, rehearsal }))
}

impl FileSystem for Fat {
    fn root(&self, _: &Subvolume) -> Result<Entry, Trouble> {
        Ok(Entry::directory())
    }

    fn entries(&self, path: &str, _: u128) -> Result<Listing, Trouble> {
        let (root, mut entries) = (self.library.root_dir(), Listing::default());
        for (count, entry) in if path.is_empty() { root } else { root.open_dir(path)? }.iter().enumerate() {
            if count == MAX_ENTRIES {
                return Err(damaged("a directory has no end"));
            }
            let entry = entry?;
            let file = || Entry::Described(Box::new(Ok(Metadata::new(FILE_MODE, 0, 0, entry.len()))));
            entries.add(entry.file_name().as_bytes(), if entry.is_dir() { Entry::directory() } else { file() })?;
        }
        Ok(entries)
    }

    fn open(&self, path: &str, _: u128) -> Result<Box<dyn Contents + '_>, Trouble> {
        Ok(Box::new(File { fat: self, file: self.library.root_dir().open_file(path)? }))
    }

    fn folds_case(&self) -> bool {
        true
    }
}

impl Contents for File<'_> {
    fn read(&mut self, buffer: &mut [u8], offset: u64) -> Result<usize, Trouble> {
        self.file.seek(SeekFrom::Start(offset))?;
        Ok(self.file.read(buffer)?)
    }

    fn data(&self) -> Vec<Range<u64>> {
        std::iter::once(0..u64::MAX).collect()
    }

    fn trace(&mut self, trace: &mut Trace) -> Result<bool, Trouble> {
        self.file.rewind()?;
        self.fat.rehearsal.replace(Some(Vec::new()));
        let copied = std::io::copy(&mut self.file, &mut std::io::sink());
        let reads = self.fat.rehearsal.take().unwrap_or_default();
        copied?;
        // The table's entries are left out, since their neighbours change. The clusters that they lead to say it all.
        let last = reads.len().saturating_sub(1);
        for (_, (offset, length)) in
            reads.into_iter().enumerate().filter(|(at, read)| read.1 > MAX_LINK_BYTES as u64 || *at == last)
        {
            self.fat.device.trace(offset, length, trace)?;
        }
        Ok(true)
    }
}
