//! An inode: what it says of its file, and where that file's blocks are.

use super::superblock::Superblock;
use crate::formats::fields::{index, little, narrow, part};
use crate::formats::mapped::{Extent, Mapped, bad_map};
use crate::formats::{Kind, Metadata, Trouble, damaged};
use crate::name_of;
use crc32c::crc32c_append;
use std::collections::HashSet;

const IS_ENCRYPTED: u64 = 0x800;
const IS_HASHED: u64 = 0x1000;
const USES_EXTENTS: u64 = 0x8_0000;
const EXTENT_MAGIC: [u8; 2] = [0x0a, 0xf3];
const MAX_DEPTH: u64 = 5;
/// A greater length is that of an unwritten extent, which reads as zeros.
const MAX_WRITTEN_BLOCKS: u64 = 1 << 15;
const ATTRIBUTES_MAGIC: [u8; 4] = [0, 0, 2, 0xea];
const SECURITY: u64 = 6;

pub(super) struct Inode<'a> {
    superblock: &'a Superblock,
    fields: Vec<u8>,
    /// What the checksums of its blocks start from.
    seed: Option<u32>,
}

/// A map in the making, and the blocks that it was read from. None may come twice.
struct Mapping(Mapped, HashSet<u64>);

impl<'a> Inode<'a> {
    pub(super) fn numbered(superblock: &'a Superblock, number: u128) -> Result<Self, Trouble> {
        let mut fields = superblock.inode(number.try_into().unwrap_or(0))?;
        let own = |seed| crc32c_append(crc32c_append(seed, &number.to_le_bytes()[..4]), &fields[0x64..0x68]);
        let seed = superblock.seed.map(own);
        if let Some(seed) = seed {
            let halves =
                if fields.len() >= 0x84 && little(&fields, 0x80, 2) >= 4 { &[0x7c, 0x82][..] } else { &[0x7c] };
            let mut stored = [0; 4];
            halves
                .iter()
                .zip(stored.chunks_mut(2))
                .for_each(|(&at, half)| half.swap_with_slice(&mut fields[at..at + 2]));
            if !stored.starts_with(&(!crc32c_append(seed, &fields)).to_le_bytes()[..2 * halves.len()]) {
                return Err(damaged("an inode does not match its checksum"));
            }
        }
        if little(&fields, 0x1a, 2) == 0 {
            return Err(damaged("a directory names a deleted inode"));
        }
        Ok(Self { superblock, fields, seed })
    }

    pub(super) fn metadata(&self) -> Result<Metadata, Trouble> {
        let halves = |low, high| little(&self.fields, high, 2) << 16 | little(&self.fields, low, 2);
        let mut metadata = Metadata::new(little(&self.fields, 0, 2), halves(2, 0x78), halves(0x18, 0x7a), self.size());
        match metadata.kind {
            Kind::Link if self.size() < 60 && !self.has(USES_EXTENTS | IS_ENCRYPTED) => {
                metadata.target = Some(name_of(&self.pointers()[..index(self.size())]).into());
            }
            Kind::Link => metadata.target = Some(name_of(&self.map()?.into_target()?).into()),
            Kind::File => metadata.has_capabilities = self.has_capabilities()?,
            _ => {}
        }
        Ok(metadata)
    }

    pub(super) fn map(&self) -> Result<Mapped, Trouble> {
        if self.has(IS_ENCRYPTED) {
            return Err(Trouble::Encrypted);
        }
        let mut mapping = Mapping(Mapped::new(&self.superblock.device, self.size()), HashSet::new());
        if self.has(USES_EXTENTS) {
            self.by_extents(self.pointers(), little(self.pointers(), 6, 2).min(MAX_DEPTH), &mut mapping)?;
        } else {
            // Twelve pointers to blocks, then one each through one, two and three levels of pointers.
            let mut first = 0;
            for (pointer, levels) in self.pointers().chunks(4).zip([0; 12].into_iter().chain(1..)) {
                self.by_pointer(little(pointer, 0, 4), levels, first, &mut mapping)?;
                first += (self.superblock.block_bytes / 4).pow(levels);
            }
        }
        mapping.0.unshared()
    }

    pub(super) fn is_hashed(&self) -> bool {
        self.has(IS_HASHED)
    }

    pub(super) fn vouches_for(&self, bytes: &[u8], checksum: &[u8]) -> bool {
        self.seed
            .is_none_or(|seed| checksum.len() >= 4 && !crc32c_append(seed, bytes) == narrow(little(checksum, 0, 4)))
    }

    fn has(&self, flags: u64) -> bool {
        little(&self.fields, 0x20, 4) & flags != 0
    }

    fn size(&self) -> u64 {
        little(&self.fields, 0x6c, 4) << 32 | little(&self.fields, 4, 4)
    }

    fn pointers(&self) -> &[u8] {
        &self.fields[0x28..0x64]
    }

    /// Attributes follow the inode's fields, and go on in one block.
    fn has_capabilities(&self) -> Result<bool, Trouble> {
        let names_them = |mut entries: &[u8]| {
            while little(entries, 0, 4) != 0 {
                let length = usize::from(entries[0]);
                if little(entries, 1, 1) == SECURITY && part(entries, 16, length) == Some(b"capability") {
                    return true;
                }
                entries = entries.get(16 + length.next_multiple_of(4)..).unwrap_or_default();
            }
            false
        };
        let within = self.fields.get(128 + index(little(&self.fields, 0x80, 2))..).unwrap_or_default();
        Ok(within.strip_prefix(&ATTRIBUTES_MAGIC).is_some_and(names_them)
            || match little(&self.fields, 0x76, 2) << 32 | little(&self.fields, 0x68, 4) {
                0 => false,
                block => names_them(&self.superblock.block(block)?[32..]),
            })
    }

    fn by_extents(&self, node: &[u8], depth: u64, mapping: &mut Mapping) -> Result<(), Trouble> {
        let is_node = node.starts_with(&EXTENT_MAGIC) && little(node, 6, 2) == depth;
        let entries = part(node, 12, 12 * index(little(node, 2, 2))).filter(|_| is_node).ok_or_else(bad_map)?;
        for entry in entries.chunks(12) {
            if depth > 0 {
                // Its checksum follows the room for its entries.
                let block = self.block_of_map(little(entry, 4, 6), mapping)?;
                let halves = block.split_at_checked(12 + 12 * index(little(&block, 4, 2)));
                let (node, _) = halves.filter(|(node, tail)| self.vouches_for(node, tail)).ok_or_else(bad_map)?;
                self.by_extents(node, depth - 1, mapping)?;
            } else if let blocks @ ..=MAX_WRITTEN_BLOCKS = little(entry, 4, 2) {
                let start = little(entry, 6, 2) << 32 | little(entry, 8, 4);
                mapping.0.push(self.extent(little(entry, 0, 4), blocks, start))?;
            }
        }
        Ok(())
    }

    /// Zero is a hole.
    fn by_pointer(&self, pointer: u64, levels: u32, first: u64, mapping: &mut Mapping) -> Result<(), Trouble> {
        if pointer == 0 || self.superblock.offset_of(first) >= self.size() {
            return Ok(());
        } else if levels == 0 {
            return mapping.0.push(self.extent(first, 1, pointer));
        }
        let (block, span) = (self.block_of_map(pointer, mapping)?, (self.superblock.block_bytes / 4).pow(levels - 1));
        let mut pointers = (0..).zip(block.chunks(4));
        pointers.try_for_each(|(at, pointer)| {
            self.by_pointer(little(pointer, 0, 4), levels - 1, first + at * span, mapping)
        })
    }

    fn block_of_map(&self, number: u64, mapping: &mut Mapping) -> Result<Vec<u8>, Trouble> {
        if mapping.1.insert(number) { self.superblock.block(number) } else { Err(bad_map()) }
    }

    fn extent(&self, first: u64, blocks: u64, start: u64) -> Extent {
        let bytes = |blocks| self.superblock.offset_of(blocks);
        Extent::plain(bytes(first), bytes(blocks), bytes(start))
    }
}
