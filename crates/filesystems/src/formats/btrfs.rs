//! Btrfs on one device, as of its last commit.

use super::{Child, Contents, Entry, FileSystem, Subvolume, Trouble, text};
use crate::Device;
use lambutter::{Btrfs, Error, Inode, Metadata, Path};
use std::cell::RefCell;
use std::rc::Rc;

pub(super) fn open(device: Device, subvolume: &Subvolume) -> Result<Rc<dyn FileSystem>, Trouble> {
    let size = device.size();
    let opened = match subvolume {
        Subvolume::Default => Btrfs::open(device, size),
        Subvolume::Id(id) => Btrfs::open_subvol_id(device, size, *id),
        Subvolume::Path(path) => Btrfs::open_subvol_path(device, size, absolute(path)?),
    };
    match opened {
        Err(Error::NotFound | Error::NotASubvolume) => Err(Trouble::Damaged("it has no such subvolume".into())),
        opened => Ok(Rc::new(RefCell::new(opened?))),
    }
}

fn absolute(path: &str) -> Result<Path<'_>, Error> {
    Path::new(path.as_bytes()).ok_or(Error::NotFound)
}

impl From<Error> for Trouble {
    fn from(error: Error) -> Self {
        match error {
            Error::UnsupportedFeature(_) | Error::UnsupportedProfile(_) | Error::UnsupportedChecksum(_) => {
                Self::Unsupported(error.to_string())
            }
            _ => Self::Damaged(error.to_string()),
        }
    }
}

impl FileSystem for RefCell<Btrfs<Device>> {
    fn entry(&self, path: &str) -> Result<Option<Entry>, Trouble> {
        let (mut btrfs, path) = (self.borrow_mut(), absolute(path)?);
        let metadata = match btrfs.resolve(path) {
            Err(Error::NotFound) => return Ok(None),
            inode => btrfs.metadata(&inode?)?,
        };
        Ok(Some(if metadata.is_file() {
            Entry::File { size: metadata.size }
        } else if metadata.is_dir() {
            Entry::Directory
        } else if metadata.is_symlink() {
            Entry::Link { target: text(&btrfs.read_link(path)?) }
        } else {
            Entry::Special
        }))
    }

    fn list(&self, directory: &str) -> Result<Vec<String>, Trouble> {
        Ok(self.borrow_mut().read_dir(absolute(directory)?)?.iter().map(|entry| text(&entry.name)).collect())
    }

    fn open(&self, file: &str) -> Result<Contents<'_>, Trouble> {
        let inode = self.borrow_mut().resolve(absolute(file)?)?;
        Ok(contents(self, inode))
    }

    fn children(&self, directory: &[u8], _: Option<u128>) -> Result<Vec<Child<'_>>, Trouble> {
        let entries = self.borrow_mut().read_dir(Path::new(directory).ok_or(Error::NotFound)?)?;
        let children = entries.into_iter().map(|entry| {
            let Metadata { mode, size, .. } = self.borrow_mut().metadata(&entry.inode)?;
            let inode = u128::from(entry.inode.subvolume()) << 64 | u128::from(entry.inode.objectid());
            Ok(Child { name: entry.name, inode: Some(inode), mode, size, contents: contents(self, entry.inode) })
        });
        children.collect()
    }
}

fn contents(btrfs: &RefCell<Btrfs<Device>>, inode: Inode) -> Contents<'_> {
    Box::new(move |buffer, offset| Ok(btrfs.borrow_mut().read_file_at(&inode, offset, buffer)?))
}
