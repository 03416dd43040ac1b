//! ext2, ext3 and ext4.

mod inode;
mod journal;

use super::{Child, Contents, Entry, FileSystem, Trouble, text};
use crate::Device;
use ext4_view::{Ext4, Ext4Error, FileType};
use inode::{Inode, ROOT};
use std::rc::Rc;

struct Ext {
    names: Ext4,
    device: Device,
}

pub(super) fn open(device: Device) -> Result<Rc<dyn FileSystem>, Trouble> {
    let device = journal::replayed(device)?;
    Ok(Rc::new(Ext { names: Ext4::load(Box::new(device.clone()))?, device }))
}

impl From<Ext4Error> for Trouble {
    fn from(error: Ext4Error) -> Self {
        match error {
            Ext4Error::Incompatible(_) | Ext4Error::Encrypted => Self::Unsupported(error.to_string()),
            _ => Self::Damaged(error.to_string()),
        }
    }
}

impl FileSystem for Ext {
    fn entry(&self, path: &str) -> Result<Option<Entry>, Trouble> {
        let metadata = match self.names.symlink_metadata(path) {
            Err(Ext4Error::NotFound | Ext4Error::MalformedPath) => return Ok(None),
            metadata => metadata?,
        };
        Ok(Some(match metadata.file_type() {
            FileType::Regular => Entry::File { size: metadata.len() },
            FileType::Directory => Entry::Directory,
            FileType::Symlink => Entry::Link { target: text(self.names.read_link(path)?.as_ref()) },
            _ => Entry::Special,
        }))
    }

    fn list(&self, directory: &str) -> Result<Vec<String>, Trouble> {
        self.names.read_dir(directory)?.map(|entry| Ok(text(entry?.file_name().as_ref()))).collect()
    }

    fn open(&self, file: &str) -> Result<Contents<'_>, Trouble> {
        // It verifies the checksums of the inode and of the directories above it.
        self.names.open(file)?;
        let inode = Inode::at(&self.device, file)?;
        Ok(Box::new(move |buffer, offset| inode.read_at(buffer, offset)))
    }

    /// What fscrypt hides is left out.
    fn children(&self, _: &[u8], inode: Option<u128>) -> Result<Vec<Child<'_>>, Trouble> {
        let number = inode.and_then(|inode| inode.try_into().ok()).unwrap_or(ROOT);
        let mut children = Vec::new();
        for (name, number) in Inode::numbered(&self.device, number)?.entries()? {
            let inode = Inode::numbered(&self.device, number)?;
            if !inode.is_encrypted() {
                let (mode, size) = (inode.mode(), inode.size());
                let contents = Box::new(move |buffer: &mut [u8], offset| inode.read_at(buffer, offset));
                children.push(Child { name, inode: Some(number.into()), mode, size, contents });
            }
        }
        Ok(children)
    }
}
