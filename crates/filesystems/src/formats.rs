//! Tells formats apart, and gives the file systems one interface.

mod btrfs;
mod ext;
mod fat;
mod fields;
mod interface;
mod mapped;
mod xfs;

pub(crate) use fields::{index, narrow};
pub(crate) use interface::{Contents, Entry, FileSystem, Listing, MAX_ENTRIES, Trouble};

use crate::{Device, Fault, Kind, Metadata, Volume, luks};
use interface::damaged;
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
        Some((Format::Luks, label(&head[168..208]), label(&head[24..72])))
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
    } else if let Some(btrfs) = device.bytes::<1024>(0x10000).filter(|block| block[0x40..].starts_with(b"_BHRfS_M")) {
        named(Format::Btrfs, &btrfs[0x20..0x30], &btrfs[0x12b..0x22b])
    } else {
        // Last, since swap is not read, and its mark fits into room that a Btrfs does not use.
        [4096, 65_536].iter().find(|&page| device.bytes(page - 10).as_ref() == Some(b"SWAPSPACE2"))?;
        nameless(Format::Swap)
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
