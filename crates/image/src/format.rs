//! Telling what a file is from its bytes. Its name is never asked.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use crate::Error;
use crate::sparse::at_most;

/// So much of a file's start tells its format.
pub(crate) const HEAD_BYTES: usize = 512;
pub(crate) const VHD_COOKIE: &[u8] = b"conectix";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Raw,
    Container(Container),
    Compressed(Compression),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Container {
    Qcow2,
    Vmdk,
    Vhdx,
    Vhd,
    Vdi,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Compression {
    Gzip,
    Xz,
    Zstd,
    Bzip2,
}

const KNOWN: &[(usize, &[u8], Format)] = &[
    (0, b"QFI\xfb", Format::Container(Container::Qcow2)),
    (0, b"KDMV", Format::Container(Container::Vmdk)),
    (0, b"vhdxfile", Format::Container(Container::Vhdx)),
    (0, VHD_COOKIE, Format::Container(Container::Vhd)),
    (64, b"\x7f\x10\xda\xbe", Format::Container(Container::Vdi)),
    (0, b"\x1f\x8b\x08", Format::Compressed(Compression::Gzip)),
    (0, b"\xfd7zXZ\0", Format::Compressed(Compression::Xz)),
    (0, b"\x28\xb5\x2f\xfd", Format::Compressed(Compression::Zstd)),
    // A skippable frame, which pzstd begins with.
    (0, b"\x50\x2a\x4d\x18", Format::Compressed(Compression::Zstd)),
    (0, b"BZh", Format::Compressed(Compression::Bzip2)),
];

const CONVERT: &str = "make one file of the disk with `qemu-img convert -O qcow2`, and import that";
const EXTRACT: &str = "extract the disk image from it, and import that";
const DECOMPRESS: &str = "decompress it first";
const FETCH: &str = "check the address that it came from, and whether that needs a login";

/// What would import as raw and never boot: where its magic is, the magic, what it is, and the cure.
const FOREIGN: &[(usize, &[u8], &str, &str)] = &[
    (
        257,
        b"ustar",
        "a tar archive or an OVA, not a disk image",
        "extract the disk image with `tar xf`, and import that",
    ),
    (0, b"PK\x03\x04", "a zip archive, not a disk image", EXTRACT),
    (0, b"7z\xbc\xaf\x27\x1c", "a 7z archive, not a disk image", EXTRACT),
    (0, b"Rar!\x1a\x07", "a RAR archive, not a disk image", EXTRACT),
    (0, b"\x04\x22\x4d\x18", "compressed with lz4", DECOMPRESS),
    (0, b"LZIP", "compressed with lzip", DECOMPRESS),
    (0, b"\x89LZO\0", "compressed with lzop", DECOMPRESS),
    (0, b"\x5d\0\0\x80\0", "compressed with lzma", DECOMPRESS),
    (0, b"# Disk DescriptorFile", "a VMDK descriptor, which names extent files", CONVERT),
    (0, b"COWD", "an ESX sparse extent", CONVERT),
    (0, b"\xbe\xba\xfe\xca\0\0\0\0", "an ESX sparse extent", CONVERT),
    (0, b"QED\0", "a QED image", CONVERT),
    (0, b"WithoutFreeSpace", "a Parallels image", CONVERT),
    (0, b"WithouFreSpacExt", "a Parallels image", CONVERT),
    (0, b"\x3a\xff\x26\xed", "an Android sparse image", "convert it with `simg2img`"),
    (0, b"MSWIM\0", "a WIM archive, not a disk image", "apply it to a disk image, and import that"),
    (0, b"version https://git-lfs", "a Git LFS pointer, not a disk image", "fetch the image with `git lfs pull`"),
];

impl Container {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Qcow2 => "qcow2",
            Self::Vmdk => "VMDK",
            Self::Vhdx => "VHDX",
            Self::Vhd => "VHD",
            Self::Vdi => "VDI",
        }
    }

    pub(crate) fn damaged(self, detail: impl Into<String>) -> Error {
        Error::Damaged { format: self.name(), detail: detail.into() }
    }
}

impl Format {
    pub(crate) fn of_head(head: &[u8]) -> Result<Self, Error> {
        let has = |offset: usize, magic: &[u8]| head.get(offset..).is_some_and(|rest| rest.starts_with(magic));
        if let Some(&(.., format)) = KNOWN.iter().find(|(offset, magic, _)| has(*offset, magic)) {
            return Ok(format);
        }
        if let Some(&(.., what, cure)) = FOREIGN.iter().find(|(offset, magic, ..)| has(*offset, magic)) {
            return Err(Error::Unsupported { what, cure });
        }
        // No boot sector or file system begins with text that has no control characters.
        let is_text = head.iter().all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace());
        match head.strip_prefix(b"\xef\xbb\xbf").unwrap_or(head).trim_ascii_start() {
            [b'<', ..] if is_text => {
                Err(Error::Unsupported { what: "a web page or XML, not a disk image", cure: FETCH })
            }
            [b'{', ..] if is_text => Err(Error::Unsupported { what: "JSON, not a disk image", cure: FETCH }),
            _ => Ok(Self::Raw),
        }
    }

    pub(crate) fn of_file(file: &File) -> Result<Self, Error> {
        match Self::of_head(&read_up_to(file, 0, HEAD_BYTES)?)? {
            // A fixed VHD is a raw disk with a footer.
            Self::Raw if last_sector(file)?.starts_with(VHD_COOKIE) => Ok(Self::Container(Container::Vhd)),
            format => Ok(format),
        }
    }

    /// The longest file that may hold a disk of `max_size` bytes. Tables and headers come on top of the disk.
    pub(crate) fn longest_file(self, max_size: u64) -> u64 {
        match self {
            Self::Raw => max_size.saturating_add(crate::SECTOR_BYTES),
            _ => Self::longest_of_any(max_size),
        }
    }

    pub(crate) fn longest_of_any(max_size: u64) -> u64 {
        max_size.saturating_add(max_size / 16 + (64 << 20))
    }
}

/// Fewer bytes if the file ends first.
pub(crate) fn read_up_to(file: &File, offset: u64, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; at_most(file.metadata()?.len().saturating_sub(offset), length)];
    file.read_exact_at(&mut bytes, offset)?;
    Ok(bytes)
}

pub(crate) fn last_sector(file: &File) -> io::Result<Vec<u8>> {
    read_up_to(file, file.metadata()?.len().saturating_sub(crate::SECTOR_BYTES), HEAD_BYTES)
}
