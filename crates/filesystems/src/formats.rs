//! The formats that a volume can have, and the reader of each.

mod btrfs;
mod ext;
mod fat;
mod fields;
mod interface;
mod mapped;
mod probe;
mod xfs;

pub(crate) use fields::{index, narrow};
pub(crate) use interface::{Contents, Entry, FileSystem, Listing, MAX_ENTRIES, Trouble};
pub(crate) use probe::probe;

use crate::{Fault, Kind, Metadata, Volume};
use interface::damaged;
use std::fmt;
use std::rc::Rc;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Ext,
    Xfs,
    Btrfs,
    Fat,
    Ntfs,
    Lvm,
    Luks,
    Swap,
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ext => "ext file system",
            Self::Xfs => "XFS file system",
            Self::Btrfs => "Btrfs file system",
            Self::Fat => "FAT file system",
            Self::Ntfs => "NTFS file system",
            Self::Lvm => "LVM physical volume",
            Self::Luks => "encrypted volume",
            Self::Swap => "swap space",
        })
    }
}

/// Which part of a Btrfs. The other file systems have only one.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subvolume {
    #[default]
    Default,
    Id(u64),
    /// From the top level.
    Path(String),
}

impl Subvolume {
    /// From mount options, which commas part.
    pub fn in_options(options: &str) -> Self {
        let named = options.rsplit(',').find_map(|option| match option.split_once('=')? {
            ("subvol", path) => Some(Self::Path(format!("/{}", path.trim_matches('/')))),
            ("subvolid", id) => id.parse().ok().map(Self::Id),
            _ => None,
        });
        named.unwrap_or_default()
    }
}

pub(crate) fn open(volume: &Volume) -> Result<Rc<dyn FileSystem>, Fault> {
    let device = volume.device.clone();
    let opened = match volume.format {
        Some(Format::Ext) => ext::open(device),
        Some(Format::Xfs) => xfs::open(device),
        Some(Format::Btrfs) => btrfs::open(device),
        Some(Format::Fat) => fat::open(device),
        _ => Err(Trouble::Unsupported("only ext2, ext3, ext4, XFS, Btrfs and FAT are read".into())),
    };
    opened.map_err(|trouble| trouble.at(volume, ""))
}
