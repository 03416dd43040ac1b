//! Fits a volume's partition table to a local disk, with the seed as one more partition at its end, so that whichever
//! was last can still grow. The table is a tenant's: at most half a MiB of it is read, and no number in it is trusted.

use std::io;
use std::ops::Range;
use uuid::{Uuid, uuid};

const SECTOR: u64 = 512;
const SECTOR_BYTES: usize = 512;
/// In sectors.
const ALIGNMENT: u64 = 2048;
const MBR_ENTRIES: Range<usize> = 446..510;
const MBR_PROTECTIVE: u8 = 0xee;
const MBR_FAT12: u8 = 0x01;
const GPT_SIGNATURE: &[u8] = b"EFI PART";
const GPT_BASIC_DATA: Uuid = uuid!("ebd0a0a2-b9e5-4433-87c0-68b6b72699c7");
const MAX_GPT_ENTRIES: usize = 1024;

/// Where the fields of a GPT's header are.
mod header {
    pub(super) const SIZE: usize = 12;
    pub(super) const CRC: usize = 16;
    pub(super) const OWN_SECTOR: usize = 24;
    pub(super) const TWIN_SECTOR: usize = 32;
    pub(super) const FIRST_USABLE: usize = 40;
    pub(super) const LAST_USABLE: usize = 48;
    pub(super) const ENTRIES_SECTOR: usize = 72;
    pub(super) const ENTRY_COUNT: usize = 80;
    pub(super) const ENTRY_SIZE: usize = 84;
    pub(super) const ENTRIES_CRC: usize = 88;
}

#[derive(Debug, thiserror::Error)]
pub(super) enum LayoutError {
    #[error("the volume has no partition table; use an image of a whole disk")]
    NoTable,
    #[error("the volume's partition table is damaged; repair it, or use another image")]
    Damaged,
    #[error("the volume's partition table has no free entry for cloud-init's seed; delete a partition")]
    Full,
    #[error("the volume is partitioned for sectors of 4096 bytes; use an image for sectors of 512")]
    SectorSize,
    #[error("the volume's partitions and the seed take {needed_mib} MiB, but it has {has_mib}; use a smaller image")]
    TooSmall { needed_mib: u64, has_mib: u64 },
    #[error("cannot read the volume: {0}")]
    Read(#[from] io::Error),
}

pub(super) struct Layout {
    /// So much of the volume goes to the disk. Its partitions all lie within that.
    pub(super) copied_bytes: u64,
    /// In place of the volume's bytes, or beyond them. They rise, do not overlap, and end past `copied_bytes`.
    pub(super) patches: Vec<Patch>,
}

pub(super) struct Patch {
    pub(super) offset: u64,
    pub(super) bytes: Vec<u8>,
}

type Read<'a> = &'a dyn Fn(&mut [u8], u64) -> io::Result<()>;

struct Fitting<'a> {
    read: Read<'a>,
    volume_sectors: u64,
    disk_sectors: u64,
    seed_sectors: u64,
}

/// The sector at which the seed starts, and the others that change.
type Fitted = (u64, Vec<(u64, Vec<u8>)>);

pub(super) fn add_seed(read: Read, volume_bytes: u64, disk_bytes: u64, seed: Vec<u8>) -> Result<Layout, LayoutError> {
    let [volume_sectors, disk_sectors, seed_sectors] =
        [volume_bytes, disk_bytes, seed.len() as u64].map(|n| n / SECTOR);
    let fitting = Fitting { read, volume_sectors, disk_sectors, seed_sectors };
    let mbr = if volume_sectors < ALIGNMENT { Vec::new() } else { fitting.sectors(0, SECTOR_BYTES)? };
    if !mbr.ends_with(&[0x55, 0xaa]) {
        return Err(LayoutError::NoTable);
    }
    let is_gpt = mbr[MBR_ENTRIES].chunks(16).any(|entry| entry[4] == MBR_PROTECTIVE);
    let (seed_start, mut sectors) = if is_gpt { fitting.gpt(mbr)? } else { fitting.mbr(mbr)? };
    sectors.push((seed_start, seed));
    sectors.sort_by_key(|(sector, _)| *sector);
    let patches = sectors.into_iter().map(|(sector, bytes)| Patch { offset: sector * SECTOR, bytes }).collect();
    Ok(Layout { copied_bytes: volume_sectors.min(seed_start) * SECTOR, patches })
}

impl Fitting<'_> {
    fn sectors(&self, first: u64, bytes: usize) -> io::Result<Vec<u8>> {
        let mut buffer = vec![0; bytes.next_multiple_of(SECTOR_BYTES)];
        (self.read)(&mut buffer, first * SECTOR).map(|()| buffer)
    }

    /// As late as it fits between the sectors that are used and the `reserved` last ones of the first `reach`.
    fn place_seed(&self, used: u64, reserved: u64, reach: u64) -> Result<u64, LayoutError> {
        if used > self.volume_sectors {
            return Err(LayoutError::Damaged);
        }
        let start = reach.saturating_sub(reserved + self.seed_sectors) / ALIGNMENT * ALIGNMENT;
        let needed_mib = used.div_ceil(ALIGNMENT) + (self.seed_sectors + reserved).div_ceil(ALIGNMENT);
        if start >= used { Ok(start) } else { Err(LayoutError::TooSmall { needed_mib, has_mib: reach / ALIGNMENT }) }
    }

    fn mbr(&self, mut mbr: Vec<u8>) -> Result<Fitted, LayoutError> {
        let entries = || mbr[MBR_ENTRIES].chunks(16);
        let is_used = |entry: &&[u8]| number(entry, 12, 4) != 0;
        let end = entries().filter(is_used).map(|entry| number(entry, 8, 4) + number(entry, 12, 4)).max();
        // A file system's boot sector ends as an MBR does, but has code or nothing where the entries would be.
        let used = end.filter(|_| entries().all(|entry| entry[0] & 0x7f == 0)).ok_or(LayoutError::NoTable)?;
        let free = entries().position(|entry| !is_used(&entry)).ok_or(LayoutError::Full)?;
        let start = self.place_seed(used, 0, self.disk_sectors.min(u32::MAX.into()))?;
        let entry = &mut mbr[MBR_ENTRIES][free * 16..][..16];
        // Its ends are past what cylinders and heads can name.
        entry[..8].copy_from_slice(&[0, 0xfe, 0xff, 0xff, MBR_FAT12, 0xfe, 0xff, 0xff]);
        put(entry, 8, 4, start);
        put(entry, 12, 4, self.seed_sectors);
        Ok((start, vec![(0, mbr)]))
    }

    fn gpt(&self, mut mbr: Vec<u8>) -> Result<Fitted, LayoutError> {
        let Gpt { mut head, mut entries, entry_bytes, table_bytes } = self.read_gpt()?;
        let is_used = |entry: &[u8]| entry[..16] != [0; 16];
        let ends = entries[..table_bytes].chunks(entry_bytes).filter(|entry| is_used(entry));
        let used = ends.map(|entry| number(entry, 40, 8).saturating_add(1));
        let used = used.fold(number(&head, header::FIRST_USABLE, 8), u64::max);
        let table_sectors = entries.len() as u64 / SECTOR;
        let start = self.place_seed(used, table_sectors + 1, self.disk_sectors)?;

        let mut slots = entries[..table_bytes].chunks_mut(entry_bytes);
        let entry = slots.find(|entry| !is_used(entry)).ok_or(LayoutError::Full)?;
        entry.fill(0);
        entry[..16].copy_from_slice(&GPT_BASIC_DATA.to_bytes_le());
        entry[16..32].copy_from_slice(&Uuid::new_v4().to_bytes_le());
        put(entry, 32, 8, start);
        put(entry, 40, 8, start + self.seed_sectors - 1);
        entry[56..68].copy_from_slice(b"C\0I\0D\0A\0T\0A\0");

        let (last, old_backup) = (self.disk_sectors - 1, number(&head, header::TWIN_SECTOR, 8));
        let (table, backup_table) = (number(&head, header::ENTRIES_SECTOR, 8), last - table_sectors);
        put(&mut head, header::LAST_USABLE, 8, backup_table - 1);
        put(&mut head, header::ENTRIES_CRC, 4, crc32fast::hash(&entries[..table_bytes]).into());
        let copy = |own, twin, table| {
            let mut head = head.clone();
            put(&mut head, header::OWN_SECTOR, 8, own);
            put(&mut head, header::TWIN_SECTOR, 8, twin);
            put(&mut head, header::ENTRIES_SECTOR, 8, table);
            let crc = header_crc(&head);
            put(&mut head, header::CRC, 4, crc);
            (own, head)
        };
        // A hybrid MBR's protective entry covers only the table, and stays.
        if mbr[MBR_ENTRIES].chunks(16).all(|entry| matches!(entry[4], 0 | MBR_PROTECTIVE)) {
            let protective = mbr[MBR_ENTRIES].chunks_mut(16).filter(|entry| entry[4] == MBR_PROTECTIVE);
            protective.for_each(|entry| put(entry, 12, 4, last.min(u32::MAX.into())));
        }
        let mut sectors = vec![(0, mbr), copy(1, last, table), copy(last, 1, backup_table)];
        sectors.extend([(table, entries.clone()), (backup_table, entries)]);
        if (used..self.volume_sectors.min(start)).contains(&old_backup) {
            sectors.push((old_backup, vec![0; SECTOR_BYTES]));
        }
        Ok((start, sectors))
    }

    fn read_gpt(&self) -> Result<Gpt, LayoutError> {
        let head = self.sectors(1, SECTOR_BYTES)?;
        if !head.starts_with(GPT_SIGNATURE) {
            let is_4k = self.sectors(4096 / SECTOR, SECTOR_BYTES)?.starts_with(GPT_SIGNATURE);
            return Err(if is_4k { LayoutError::SectorSize } else { LayoutError::Damaged });
        }
        let size = |field| usize::try_from(number(&head, field, 4)).unwrap_or(usize::MAX);
        let (entry_bytes, count) = (size(header::ENTRY_SIZE), size(header::ENTRY_COUNT));
        let is_sound = (92..=SECTOR_BYTES).contains(&size(header::SIZE))
            && header_crc(&head) == number(&head, header::CRC, 4)
            && matches!(entry_bytes, 128 | 256 | 512)
            && (1..=MAX_GPT_ENTRIES).contains(&count);
        if !is_sound {
            return Err(LayoutError::Damaged);
        }
        let (table, table_bytes) = (number(&head, header::ENTRIES_SECTOR, 8), entry_bytes * count);
        let table_end = table.saturating_add((table_bytes as u64).div_ceil(SECTOR));
        if table < 2 || table_end > number(&head, header::FIRST_USABLE, 8).min(self.volume_sectors) {
            return Err(LayoutError::Damaged);
        }
        let entries = self.sectors(table, table_bytes)?;
        if u64::from(crc32fast::hash(&entries[..table_bytes])) != number(&head, header::ENTRIES_CRC, 4) {
            return Err(LayoutError::Damaged);
        }
        Ok(Gpt { head, entries, entry_bytes, table_bytes })
    }
}

struct Gpt {
    head: Vec<u8>,
    /// Whole sectors, of which `table_bytes` count.
    entries: Vec<u8>,
    entry_bytes: usize,
    table_bytes: usize,
}

/// The header's size must have been checked.
fn header_crc(head: &[u8]) -> u64 {
    let size = usize::from(u16::from_le_bytes([head[header::SIZE], head[header::SIZE + 1]]));
    crc32fast::hash(&[&head[..header::CRC], &[0; 4], &head[header::CRC + 4..size]].concat()).into()
}

fn number(bytes: &[u8], at: usize, width: usize) -> u64 {
    bytes[at..at + width].iter().rfold(0, |number, byte| number << 8 | u64::from(*byte))
}

fn put(bytes: &mut [u8], at: usize, width: usize, number: u64) {
    bytes[at..at + width].copy_from_slice(&number.to_le_bytes()[..width]);
}

#[cfg(test)]
mod tests;
