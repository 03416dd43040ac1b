//! Tells formats apart, and gives the file systems one interface.

mod btrfs;
mod ext;
mod fat;
mod xfs;

use crate::{Device, Fault, Volume, luks};
use std::fmt;
use std::rc::Rc;
use uuid::Uuid;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Ext,
    Xfs,
    Btrfs,
    Fat,
    Ntfs,
    Lvm,
    Luks,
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

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Entry {
    File { size: u64 },
    Directory,
    Link { target: String },
    Special,
}

/// A library's complaint, which the caller gives a place.
pub(crate) enum Trouble {
    Damaged(String),
    Unsupported(String),
}

impl Trouble {
    pub(crate) fn of(self, what: impl ToString) -> Fault {
        match self {
            Self::Damaged(detail) => Fault::damaged(what, detail),
            Self::Unsupported(detail) => Fault::unsupported(what, detail),
        }
    }
}

impl From<std::io::Error> for Trouble {
    fn from(error: std::io::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

/// Reads some of a file from an offset, and says how much.
pub(crate) type Contents<'a> = Box<dyn FnMut(&mut [u8], u64) -> Result<usize, Trouble> + 'a>;

/// Parts of a mode.
pub(crate) const KIND: u32 = 0o170_000;
pub(crate) const REGULAR: u32 = 0o100_000;
pub(crate) const DIRECTORY: u32 = 0o040_000;

/// An entry of a directory, ready to be read if it is a regular file.
pub(crate) struct Child<'a> {
    pub(crate) name: Vec<u8>,
    /// In a Btrfs, the upper half is its subvolume. FAT has none.
    pub(crate) inode: Option<u128>,
    pub(crate) mode: u32,
    pub(crate) size: u64,
    pub(crate) contents: Contents<'a>,
}

/// Paths are absolute, and all but their last name are known to be directories.
pub(crate) trait FileSystem {
    fn entry(&self, path: &str) -> Result<Option<Entry>, Trouble>;
    fn list(&self, directory: &str) -> Result<Vec<String>, Trouble>;
    fn open(&self, file: &str) -> Result<Contents<'_>, Trouble>;
    /// `inode` is the one that the directory had as a child, and none for the root.
    fn children(&self, directory: &[u8], inode: Option<u128>) -> Result<Vec<Child<'_>>, Trouble>;
}

pub(crate) fn open(volume: &Volume, subvolume: &Subvolume) -> Result<Rc<dyn FileSystem>, Fault> {
    let device = volume.device.clone();
    let opened = match volume.format {
        Some(Format::Ext) => ext::open(device),
        Some(Format::Xfs) => xfs::open(device),
        Some(Format::Btrfs) => btrfs::open(device, subvolume),
        Some(Format::Fat) => fat::open(&device),
        _ => Err(Trouble::Unsupported("only ext2, ext3, ext4, XFS, Btrfs and FAT are read".into())),
    };
    opened.map_err(|trouble| trouble.of(volume))
}

/// The format, UUID and label.
pub(crate) fn probe(device: &Device) -> Option<(Format, String, String)> {
    let head = device.bytes::<2048>(0)?;
    let has = |at: usize, magic: &[u8]| head[at..].starts_with(magic);
    let label = |bytes: &[u8]| text(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).trim_end().to_owned();
    let named =
        |format, uuid: &[u8], name: &[u8]| Some((format, Uuid::from_slice(uuid).ok()?.to_string(), label(name)));
    let nameless = |format| Some((format, String::new(), String::new()));
    let fat = |at: usize| {
        let serial = format!("{:02X}{:02X}-{:02X}{:02X}", head[at + 3], head[at + 2], head[at + 1], head[at]);
        Some((Format::Fat, serial, label(&head[at + 4..][..11])))
    };
    if has(0, b"XFSB") {
        named(Format::Xfs, &head[32..48], &head[108..120])
    } else if has(0, luks::MAGIC) {
        nameless(Format::Luks)
    } else if (0..4).any(|sector| has(sector * 512, b"LABELONE")) {
        nameless(Format::Lvm)
    } else if has(3, b"NTFS    ") {
        nameless(Format::Ntfs)
    } else if has(82, b"FAT32") {
        fat(67)
    } else if has(54, b"FAT") {
        fat(39)
    } else if has(0x438, &[0x53, 0xef]) {
        named(Format::Ext, &head[0x468..0x478], &head[0x478..0x488])
    } else {
        let btrfs = device.bytes::<1024>(0x10000).filter(|block| block[0x40..].starts_with(b"_BHRfS_M"))?;
        named(Format::Btrfs, &btrfs[0x20..0x30], &btrfs[0x12b..0x22b])
    }
}

pub(crate) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
