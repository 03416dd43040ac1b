//! An inode, and its two forks: the data and the attributes.

use super::Xfs;
use crate::formats::fields::{big, index, part};
use crate::formats::mapped::{Extent, Mapped, bad_map};
use crate::formats::{Kind, Metadata, Trouble, damaged};
use crate::{Device, name_of};
use std::collections::HashSet;

const WITHIN: u64 = 1;
const EXTENTS: u64 = 2;
const TREE: u64 = 3;
const MAX_DEPTH: u64 = 9;
const HAS_LARGE_COUNTS: u64 = 0x10;
const MAX_TARGET_BYTES: u64 = 1024;
const TARGET_HEADER_BYTES: usize = 56;
const IS_LOCAL: u64 = 0x1;
const IS_SECURITY: u64 = 0x4;

pub(super) struct Inode<'a> {
    xfs: &'a Xfs,
    fields: Vec<u8>,
}

struct Fork<'a> {
    format: u64,
    extents: u64,
    bytes: &'a [u8],
}

impl<'a> Inode<'a> {
    pub(super) fn numbered(xfs: &'a Xfs, number: u128) -> Result<Self, Trouble> {
        let (number, layout) = (u64::try_from(number).unwrap_or(u64::MAX), &xfs.layout);
        let within = number % (1 << layout.inode_bits) * layout.inode_bytes;
        let offset = layout.offset_of(number >> layout.inode_bits).saturating_add(within);
        let fields = xfs.replayed.read(offset, layout.inode_bytes)?;
        if !fields.starts_with(b"IN") || big(&fields, 2, 2) == 0 {
            return Err(damaged("a directory names an inode that does not exist"));
        }
        xfs.check(&fields, offset, 100).map(|()| Self { xfs, fields })
    }

    pub(super) fn metadata(&self) -> Result<Metadata, Trouble> {
        let field = |at, width| big(&self.fields, at, width);
        let mut metadata = Metadata::new(field(2, 2), field(8, 4), field(12, 4), self.size());
        match metadata.kind {
            Kind::Link => metadata.target = Some(name_of(&self.target()?).into()),
            Kind::File => metadata.has_capabilities = self.has_capabilities()?,
            _ => {}
        }
        Ok(metadata)
    }

    pub(super) fn size(&self) -> u64 {
        big(&self.fields, 56, 8)
    }

    /// The data, if the inode itself holds it.
    pub(super) fn within(&self) -> Option<&[u8]> {
        let [data, _] = self.forks();
        (data.format == WITHIN).then_some(data.bytes)
    }

    pub(super) fn map(&self, device: &Device, size: u64) -> Result<Mapped, Trouble> {
        self.forks()[0].map(self.xfs, Mapped::new(device, size))
    }

    fn forks(&self) -> [Fork<'_>; 2] {
        let field = |at, width| big(&self.fields, at, width);
        let is_new = field(4, 1) >= 3;
        let both = &self.fields[if is_new { 176 } else { 100 }..];
        let halves = both.split_at_checked(8 * index(field(82, 1))).filter(|(data, _)| !data.is_empty());
        let (data, attributes) = halves.unwrap_or((both, &[]));
        let counts = match is_new && field(120, 8) & HAS_LARGE_COUNTS != 0 {
            true => [field(24, 8), field(76, 4)],
            false => [field(76, 4), field(80, 2)],
        };
        [
            Fork { format: field(5, 1), extents: counts[0], bytes: data },
            Fork { format: field(83, 1), extents: counts[1], bytes: attributes },
        ]
    }

    /// Outside the inode, each extent of it starts with a header.
    fn target(&self) -> Result<Vec<u8>, Trouble> {
        let (mut target, layout) = (self.within().unwrap_or_default().to_vec(), &self.xfs.layout);
        if target.is_empty() {
            self.map(&self.xfs.replayed, (2 * MAX_TARGET_BYTES).max(layout.block_bytes))?.blocks(
                layout.block_bytes,
                |_, block| {
                    let has_header = layout.has_checksums && block.starts_with(b"XSLM");
                    target.extend(&block[if has_header { TARGET_HEADER_BYTES } else { 0 }..]);
                    Ok(())
                },
            )?;
        }
        target.get(..index(self.size())).map(<[u8]>::to_vec).ok_or_else(|| damaged("a symbolic link is too long"))
    }

    fn has_capabilities(&self) -> Result<bool, Trouble> {
        let ([_, fork], mut found) = (self.forks(), false);
        let mut consider =
            |flags, name: Option<&[u8]>| found |= flags & IS_SECURITY != 0 && name == Some(b"capability");
        if fork.format == WITHIN {
            let mut at = 4;
            for _ in 0..big(fork.bytes, 2, 1) {
                let length = index(big(fork.bytes, at, 1));
                consider(big(fork.bytes, at + 2, 1), part(fork.bytes, at + 3, length));
                at += 3 + length + index(big(fork.bytes, at + 1, 1));
            }
        } else if !fork.bytes.is_empty() && fork.extents > 0 {
            let map = fork.map(self.xfs, Mapped::new(&self.xfs.replayed, u64::MAX))?.unshared()?;
            map.blocks(self.xfs.layout.block_bytes, |_, block| {
                let (count, start) = match big(block, 8, 2) {
                    0xfbee => (big(block, 12, 2), 32),
                    0x3bee => (big(block, 56, 2), 80),
                    _ => return Ok(()),
                };
                for entry in block[start..].chunks(8).take(index(count)) {
                    let flags = big(entry, 6, 1);
                    let at = index(big(entry, 4, 2)) + if flags & IS_LOCAL == 0 { 8 } else { 2 };
                    consider(flags, part(block, at + 1, index(big(block, at, 1))));
                }
                Ok(())
            })?;
        }
        Ok(found)
    }
}

impl Fork<'_> {
    fn map(&self, xfs: &Xfs, mut map: Mapped) -> Result<Mapped, Trouble> {
        let (level, count, entries) = match self.format {
            EXTENTS => (0, self.extents, self.bytes),
            TREE => {
                (big(self.bytes, 0, 2).min(MAX_DEPTH), big(self.bytes, 2, 2), self.bytes.get(4..).unwrap_or_default())
            }
            _ => return Err(bad_map()),
        };
        descend(xfs, level, count, entries, &mut map, &mut HashSet::new()).map(|()| map)
    }
}

/// Above the leaves, the first half of the room is for keys and the second for pointers.
fn descend(
    xfs: &Xfs,
    level: u64,
    count: u64,
    entries: &[u8],
    map: &mut Mapped,
    seen: &mut HashSet<u64>,
) -> Result<(), Trouble> {
    let (layout, room) = (&xfs.layout, entries.len() / 16);
    if index(count) > room {
        return Err(bad_map());
    }
    for at in 0..index(count) {
        if level > 0 {
            let offset = layout.offset_of(big(entries, 8 * (room + at), 8));
            let block = xfs.replayed.read(offset, layout.block_bytes)?;
            if !seen.insert(offset) || !block.starts_with(b"BMA") || big(&block, 4, 2) != level - 1 {
                return Err(bad_map());
            }
            xfs.check(&block, offset, 64)?;
            descend(
                xfs,
                level - 1,
                big(&block, 6, 2),
                &block[if layout.has_checksums { 72 } else { 24 }..],
                map,
                seen,
            )?;
            continue;
        }
        // One bit for an unwritten extent, 54 for its place in the file, 52 for that on the disk, and 21 for its length.
        let (high, low) = (big(entries, 16 * at, 8), big(entries, 16 * at + 8, 8));
        if high >> 63 == 0 {
            let bytes = |blocks: u64| blocks.saturating_mul(layout.block_bytes);
            let offset = layout.offset_of((high & 0x1ff) << 43 | low >> 21);
            map.push(Extent::plain(bytes(high >> 9), bytes(low & 0x1f_ffff), offset))?;
        }
    }
    Ok(())
}
