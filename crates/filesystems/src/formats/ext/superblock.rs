//! The layout of an ext file system: where each inode is.

use crate::Device;
use crate::formats::fields::{little, narrow};
use crate::formats::{Trouble, damaged};
use std::cell::Cell;

const HAS_TWO_BACKUPS: u64 = 0x200;

const NEEDS_RECOVERY: u64 = 0x4;
const HAS_META_GROUPS: u64 = 0x10;
const IS_64_BIT: u64 = 0x80;
const HAS_CHECKSUM_SEED: u64 = 0x2000;
/// With `filetype`, `extent`, `mmp`, `flex_bg`, `ea_inode`, `large_dir` and `encrypt`.
const UNDERSTOOD: u64 = NEEDS_RECOVERY | HAS_META_GROUPS | IS_64_BIT | HAS_CHECKSUM_SEED | 0x1_4742;
const NAMED: [(u64, &str); 3] = [(0x8, "journal_dev"), (0x8000, "inline_data"), (0x2_0000, "casefold")];

const HAS_SPARSE_BACKUPS: u64 = 0x1;
const HAS_CHECKSUMS: u64 = 0x400;

pub(super) struct Superblock {
    pub(super) device: Device,
    pub(super) block_bytes: u64,
    pub(super) inode_bytes: u64,
    /// What all checksums start from.
    pub(super) seed: Option<u32>,
    fields: Vec<u8>,
    group_bytes: u64,
    /// The last group that was asked for, and where its inodes are.
    last_table: Cell<Option<(u64, u64)>>,
}

impl Superblock {
    pub(super) fn read(device: Device) -> Result<Self, Trouble> {
        let fields = device.read(1024, 1024)?;
        let field = |at, width| little(&fields, at, width);
        let features = field(0x60, 4);
        let seed = (field(0x64, 4) & HAS_CHECKSUMS != 0).then(|| match features & HAS_CHECKSUM_SEED {
            0 => crc32c::crc32c(&fields[0x68..0x78]),
            _ => !narrow(field(0x270, 4)),
        });
        if seed.is_some() && !crc32c::crc32c(&fields[..0x3fc]) != narrow(field(0x3fc, 4)) {
            return Err(damaged("its superblock does not match its checksum"));
        } else if features & !UNDERSTOOD != 0 {
            let named = NAMED.iter().find(|(feature, _)| features & feature != 0).map(|(_, name)| name.to_string());
            let name = named.unwrap_or_else(|| format!("{:#x}", features & !UNDERSTOOD));
            return Err(Trouble::Unsupported(format!("the feature {name}")));
        }
        let block_bytes = 1024 << field(0x18, 4).min(7);
        let inode_bytes = if field(0x4c, 4) == 0 { 128 } else { field(0x58, 2) };
        let group_bytes = if features & IS_64_BIT == 0 { 32 } else { field(0xfe, 2) };
        let fits = |bytes, least| (least..=block_bytes).contains(&bytes);
        if block_bytes > 1 << 16 || !fits(inode_bytes, 128) || !fits(group_bytes, 32) || field(0x28, 4) == 0 {
            return Err(damaged("its superblock makes no sense"));
        }
        Ok(Self { device, block_bytes, inode_bytes, seed, fields, group_bytes, last_table: Cell::new(None) })
    }

    /// Its inode, which is 0 if it is on another device. None if it has nothing to replay.
    pub(super) fn dirty_journal(&self) -> Option<u64> {
        (self.field(0x60) & NEEDS_RECOVERY != 0).then(|| self.field(0xe0))
    }

    pub(super) fn offset_of(&self, block: u64) -> u64 {
        block.saturating_mul(self.block_bytes)
    }

    pub(super) fn block(&self, number: u64) -> Result<Vec<u8>, Trouble> {
        Ok(self.device.read(self.offset_of(number), self.block_bytes)?)
    }

    pub(super) fn inode(&self, number: u64) -> Result<Vec<u8>, Trouble> {
        if !(1..=self.field(0)).contains(&number) {
            return Err(damaged("a directory names an inode that does not exist"));
        }
        let (group, within) = ((number - 1) / self.field(0x28), (number - 1) % self.field(0x28));
        let table = match self.last_table.get() {
            Some((last, table)) if last == group => table,
            _ => {
                let descriptor = self.device.read(self.descriptor_at(group), self.group_bytes)?;
                self.offset_of(little(&descriptor, 0x28, 4) << 32 | little(&descriptor, 8, 4))
            }
        };
        self.last_table.set(Some((group, table)));
        Ok(self.device.read(table.saturating_add(within * self.inode_bytes), self.inode_bytes)?)
    }

    /// A file system that grew while it was mounted keeps its later descriptors among the groups that they describe.
    fn descriptor_at(&self, group: u64) -> u64 {
        let per_block = self.block_bytes / self.group_bytes;
        let (number, within) = (group / per_block, group % per_block);
        let block = if self.field(0x60) & HAS_META_GROUPS == 0 || number < self.field(0x104).max(1) {
            1024 / self.block_bytes + 1 + number
        } else {
            let first = group - within;
            self.field(0x14) + first * self.field(0x20) + u64::from(self.has_backup(first))
        };
        self.offset_of(block).saturating_add(within * self.group_bytes)
    }

    fn has_backup(&self, group: u64) -> bool {
        if self.field(0x5c) & HAS_TWO_BACKUPS != 0 {
            return [self.field(0x24c), self.field(0x250)].contains(&group);
        }
        self.field(0x64) & HAS_SPARSE_BACKUPS == 0
            || [3_u64, 5, 7].iter().any(|&base| base.pow(group.ilog(base)) == group)
    }

    fn field(&self, at: usize) -> u64 {
        little(&self.fields, at, 4)
    }
}
