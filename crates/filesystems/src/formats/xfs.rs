//! XFS. The library replays its log in memory.

use super::{Child, Contents, Entry, FileSystem, Trouble, text};
use crate::Device;
use lamxfs::{Error, Inode, Path, SuperblockReason as Reason, Xfs};
use std::cell::RefCell;
use std::rc::Rc;

pub(super) fn open(device: Device) -> Result<Rc<dyn FileSystem>, Trouble> {
    let size = device.size();
    Ok(Rc::new(RefCell::new(Xfs::open(device, size)?)))
}

impl From<Error> for Trouble {
    fn from(error: Error) -> Self {
        let detail = error.token().replace('_', " ");
        match error {
            Error::BadSuperblock(Reason::BadMagic | Reason::BadCrc | Reason::BadGeometry) => Self::Damaged(detail),
            Error::BadSuperblock(_) | Error::UnsupportedFeature(_) => Self::Unsupported(detail),
            _ => Self::Damaged(detail),
        }
    }
}

impl FileSystem for RefCell<Xfs<Device>> {
    fn entry(&self, path: &str) -> Result<Option<Entry>, Trouble> {
        let (mut xfs, path) = (self.borrow_mut(), Path::new(path.as_bytes()));
        let metadata = match xfs.resolve(path) {
            Err(Error::NotFound { .. }) => return Ok(None),
            inode => xfs.metadata(&inode?)?,
        };
        Ok(Some(if metadata.is_file() {
            Entry::File { size: metadata.size() }
        } else if metadata.is_dir() {
            Entry::Directory
        } else if metadata.is_symlink() {
            Entry::Link { target: text(&xfs.read_link(path)?) }
        } else {
            Entry::Special
        }))
    }

    fn list(&self, directory: &str) -> Result<Vec<String>, Trouble> {
        let entries = self.borrow_mut().read_dir(Path::new(directory.as_bytes()))?;
        Ok(entries.iter().map(|entry| text(&entry.name)).collect())
    }

    fn open(&self, file: &str) -> Result<Contents<'_>, Trouble> {
        let inode = self.borrow_mut().resolve(Path::new(file.as_bytes()))?;
        Ok(contents(self, inode))
    }

    fn children(&self, directory: &[u8], _: Option<u128>) -> Result<Vec<Child<'_>>, Trouble> {
        let entries = self.borrow_mut().read_dir(Path::new(directory))?;
        let children = entries.into_iter().map(|entry| {
            let inode = Inode { ino: entry.inode_number };
            let metadata = self.borrow_mut().metadata(&inode)?;
            let (mode, size, contents) = (metadata.mode(), metadata.size(), contents(self, inode));
            Ok(Child { name: entry.name, inode: Some(inode.ino.into()), mode, size, contents })
        });
        children.collect()
    }
}

fn contents(xfs: &RefCell<Xfs<Device>>, inode: Inode) -> Contents<'_> {
    Box::new(move |buffer, offset| Ok(xfs.borrow_mut().read_file_at(&inode, offset, buffer)?))
}
