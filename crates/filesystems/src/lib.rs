//! Reads the files on a disk that nobody vouches for, in user space.
//!
//! [`confined`] runs a child process that can do nothing but ask for the disk's blocks. There, [`luks`] opens an
//! encrypted one, a [`Disk`] finds the volumes, and a [`Tree`] joins their file systems as the disk's own system would.
//! A folder of the host can be read as a [`Tree`] too. This crate knows nothing of what the files mean.

pub mod confined;
mod device;
mod disk;
mod fingerprint;
mod formats;
pub mod luks;
mod lvm;
mod metadata;
mod names;
mod survey;
mod tree;
mod volume;

pub use device::Device;
pub use disk::{Disk, Table};
pub use fingerprint::Fingerprint;
pub use formats::{Format, Subvolume};
pub use metadata::{Kind, Metadata};
pub use names::name_of;
pub use survey::{OS_RELEASE, Survey};
pub use tree::{File, Found, FstabLine, Handle, Tree, Unread};
pub use volume::{Partition, Place, Volume};

use std::io;
use std::os::unix::fs::FileExt;

/// The bytes of a disk.
pub trait Source: Sync {
    fn size(&self) -> u64;
    /// Fills the buffer, which lies within the disk.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
}

impl Source for std::fs::File {
    fn size(&self) -> u64 {
        self.metadata().map_or(0, |metadata| metadata.len())
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.read_exact_at(buffer, offset)
    }
}

/// What is wrong with a disk's contents, in words for its owner.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Fault {
    #[error("{what} is damaged ({detail})")]
    Damaged { what: String, detail: String },
    #[error("{what} uses something that cannot be read here ({detail})")]
    Unsupported { what: String, detail: String },
    #[error("{what} is larger than {} KiB, the most that is read of it", limit >> 10)]
    TooLarge { what: String, limit: u64 },
    #[error("{path} leads through a loop of symbolic links")]
    LinkLoop { path: String },
    #[error("{what} is encrypted ({detail})")]
    Encrypted { what: String, detail: String },
    /// By the host, in a folder.
    #[error("{path} cannot be read ({detail})")]
    Refused { path: String, detail: String },
}

impl Fault {
    pub fn damaged(what: impl ToString, detail: impl ToString) -> Self {
        Self::Damaged { what: what.to_string(), detail: detail.to_string() }
    }

    pub fn unsupported(what: impl ToString, detail: impl ToString) -> Self {
        Self::Unsupported { what: what.to_string(), detail: detail.to_string() }
    }
}
