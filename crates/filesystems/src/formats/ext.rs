//! ext2, ext3 and ext4.

mod journal;

use super::{Contents, Entry, FileSystem, Trouble, text};
use crate::Device;
use ext4_view::{Ext4, Ext4Error, FileType};
use std::rc::Rc;

pub(super) fn open(device: Device) -> Result<Rc<dyn FileSystem>, Trouble> {
    Ok(Rc::new(Ext4::load(Box::new(journal::replayed(device)?))?))
}

impl From<Ext4Error> for Trouble {
    fn from(error: Ext4Error) -> Self {
        match error {
            Ext4Error::Incompatible(_) | Ext4Error::Encrypted => Self::Unsupported(error.to_string()),
            _ => Self::Damaged(error.to_string()),
        }
    }
}

impl FileSystem for Ext4 {
    fn entry(&self, path: &str) -> Result<Option<Entry>, Trouble> {
        let metadata = match self.symlink_metadata(path) {
            Err(Ext4Error::NotFound | Ext4Error::MalformedPath) => return Ok(None),
            metadata => metadata?,
        };
        Ok(Some(match metadata.file_type() {
            FileType::Regular => Entry::File { size: metadata.len() },
            FileType::Directory => Entry::Directory,
            FileType::Symlink => Entry::Link { target: text(self.read_link(path)?.as_ref()) },
            _ => Entry::Special,
        }))
    }

    fn list(&self, directory: &str) -> Result<Vec<String>, Trouble> {
        self.read_dir(directory)?.map(|entry| Ok(text(entry?.file_name().as_ref()))).collect()
    }

    fn open(&self, file: &str) -> Result<Contents<'_>, Trouble> {
        let mut file = Ext4::open(self, file)?;
        Ok(Box::new(move |buffer, offset| {
            // A seek walks the file's blocks from the start.
            if file.position() != offset {
                file.seek_to(offset)?;
            }
            Ok(file.read_bytes(buffer)?)
        }))
    }
}
