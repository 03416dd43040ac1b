//! Refusing an image that needs another file. We read the headers ourselves, since even `qemu-img info` opens the files
//! that they name.

use std::fs::File;

use crate::format::{Container, VHD_COOKIE, last_sector, read_up_to};
use crate::{Error, SECTOR_BYTES};

const PARENT: &str = "holds only the changes to a parent disk";

pub(crate) fn vet(container: Container, file: &File) -> Result<(), Error> {
    let image = Image { container, file };
    match container {
        Container::Qcow2 => image.qcow2(),
        Container::Vmdk => image.vmdk(),
        Container::Vhdx => image.vhdx(),
        Container::Vhd => image.vhd(),
        Container::Vdi => image.vdi(),
    }
}

struct Image<'a> {
    container: Container,
    file: &'a File,
}

impl Image<'_> {
    fn bytes(&self, offset: u64, length: usize) -> Result<Vec<u8>, Error> {
        let bytes = read_up_to(self.file, offset, length)?;
        if bytes.len() == length { Ok(bytes) } else { Err(self.container.damaged("its header is incomplete")) }
    }

    fn big_endian(&self, offset: u64, length: usize) -> Result<u64, Error> {
        Ok(self.bytes(offset, length)?.iter().fold(0, |value, byte| value << 8 | u64::from(*byte)))
    }

    fn little_endian(&self, offset: u64, length: usize) -> Result<u64, Error> {
        Ok(self.bytes(offset, length)?.iter().rfold(0, |value, byte| value << 8 | u64::from(*byte)))
    }

    fn refuse_if(&self, condition: bool, need: &'static str) -> Result<(), Error> {
        if condition { Err(Error::NotWhole { format: self.container.name(), need }) } else { Ok(()) }
    }

    fn qcow2(&self) -> Result<(), Error> {
        const EXTERNAL_DATA_FILE: u64 = 1 << 2;
        let incompatible_features = match self.big_endian(4, 4)? {
            2 => 0,
            3 => self.big_endian(72, 8)?,
            _ => return Err(self.container.damaged("not version 2 or 3")),
        };
        self.refuse_if(self.big_endian(8, 8)? != 0, "names a backing file")?;
        self.refuse_if(incompatible_features & EXTERNAL_DATA_FILE != 0, "keeps its data in a data file")?;
        if self.big_endian(32, 4)? == 0 { Ok(()) } else { Err(Error::Encrypted) }
    }

    fn vmdk(&self) -> Result<(), Error> {
        const DESCRIPTOR_BYTES: usize = 20 * 512;
        // With no capacity of its own, the file is taken for a descriptor, and its extents are opened.
        self.refuse_if(self.little_endian(12, 8)? == 0, "names extent files")?;
        if self.little_endian(64, 8)?.saturating_mul(SECTOR_BYTES) > self.file.metadata()?.len() {
            return Err(self.container.damaged("it ends before its first block"));
        }
        // QEMU looks for a parent in the second sector, wherever the header puts the descriptor.
        let mut descriptor = String::new();
        for sector in [1, self.little_endian(28, 8)?] {
            let bytes = read_up_to(self.file, sector.saturating_mul(SECTOR_BYTES), DESCRIPTOR_BYTES)?;
            descriptor = String::from_utf8_lossy(&bytes).to_ascii_lowercase().replace([' ', '\t'], "");
            self.refuse_if(descriptor.contains("parentfilenamehint"), PARENT)?;
        }
        let has = |setting: &str| descriptor.contains(setting);
        let is_whole = has("createtype=\"monolithicsparse\"") || has("createtype=\"streamoptimized\"");
        self.refuse_if(!is_whole, "is one of a disk's extent files")?;
        self.refuse_if(has("parentcid=") && !has("parentcid=ffffffff"), PARENT)
    }

    fn vhdx(&self) -> Result<(), Error> {
        const REGION_TABLE: u64 = 192 << 10;
        const METADATA_REGION: &[u8] = b"\x06\xa2\x7c\x8b\x90\x47\x9a\x4b\xb8\xfe\x57\x5f\x05\x0f\x88\x6e";
        const FILE_PARAMETERS: &[u8] = b"\x37\x67\xa1\xca\x36\xfa\x43\x4d\xb3\xb6\x33\xf0\xaa\x44\xe7\x6b";
        const HAS_PARENT: u64 = 1 << 1;
        // Both tables have up to 2,047 entries of 32 bytes, each a GUID and then an offset.
        let find = |entries: u64, guid: &[u8], width: usize| {
            let index = self.bytes(entries, 2047 * 32)?.chunks(32).position(|entry| entry.starts_with(guid));
            let index = index.ok_or_else(|| self.container.damaged("its metadata is missing"))?;
            self.little_endian(entries + index as u64 * 32 + 16, width)
        };
        let metadata = find(REGION_TABLE + 16, METADATA_REGION, 8)?;
        let parameters = find(metadata.saturating_add(32), FILE_PARAMETERS, 4)?;
        self.refuse_if(self.little_endian(metadata + parameters + 4, 4)? & HAS_PARENT != 0, PARENT)
    }

    fn vhd(&self) -> Result<(), Error> {
        const DIFFERENCING: u64 = 4;
        if !last_sector(self.file)?.starts_with(VHD_COOKIE) {
            return Err(self.container.damaged("its footer is missing"));
        }
        // A disk that is not fixed begins with a copy of the footer, which is the one that QEMU reads.
        let is_fixed = self.bytes(0, VHD_COOKIE.len())? != VHD_COOKIE;
        let footer = if is_fixed { self.file.metadata()?.len().saturating_sub(SECTOR_BYTES) } else { 0 };
        self.refuse_if(self.big_endian(footer + 60, 4)? == DIFFERENCING, PARENT)?;
        if is_fixed && self.big_endian(footer + 48, 8)? > footer {
            return Err(self.container.damaged("it is shorter than its footer says"));
        }
        Ok(())
    }

    fn vdi(&self) -> Result<(), Error> {
        const DYNAMIC_OR_FIXED: [u64; 2] = [1, 2];
        self.refuse_if(!DYNAMIC_OR_FIXED.contains(&self.little_endian(76, 4)?), PARENT)
    }
}
