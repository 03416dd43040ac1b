//! Partition tables.

use crate::{Device, Fault, Format, Partition, Place, Volume, lvm};
use std::rc::Rc;
use uuid::{Uuid, uuid};

const MAX_VOLUMES: usize = 256;
const SECTOR: u32 = 512;
const GPT_ESP: Uuid = uuid!("c12a7328-f81f-11d2-ba4b-00a0c93ec93b");
const GPT_LEGACY_BOOTABLE: u64 = 1 << 2;
const MBR_ESP: u8 = 0xef;
const MBR_PROTECTS_GPT: u8 = 0xee;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Table {
    Gpt,
    Mbr,
}

pub struct Disk {
    pub device: Device,
    pub table: Option<Table>,
    /// Partitions in order, each followed by the logical volumes in it. Without a table, the whole disk.
    pub volumes: Vec<Rc<Volume>>,
    /// Why some logical volumes are left out.
    pub faults: Vec<Fault>,
}

impl Disk {
    pub fn open(device: Device) -> Result<Self, Fault> {
        let table = table_of(&device);
        let parts = match table {
            Some(Table::Gpt) => gpt(&device).map_err(|error| Fault::damaged("the partition table", error))?,
            Some(Table::Mbr) => mbr(&device).map_err(|error| Fault::damaged("the partition table", error))?,
            None => vec![(Place::Whole, device.clone())],
        };
        let mut disk = Self { device, table, volumes: Vec::new(), faults: Vec::new() };
        for (place, device) in parts {
            let volume = disk.add(place, device)?;
            if volume.format == Some(Format::Lvm) {
                for logical in lvm::volumes(&volume) {
                    match logical {
                        Ok((place, device)) => drop(disk.add(place, device)?),
                        Err(fault) => disk.faults.push(fault),
                    }
                }
            }
        }
        Ok(disk)
    }

    fn add(&mut self, place: Place, device: Device) -> Result<Rc<Volume>, Fault> {
        if self.volumes.len() == MAX_VOLUMES {
            return Err(Fault::unsupported("the disk", format!("more than {MAX_VOLUMES} volumes")));
        }
        let volume = Rc::new(Volume::new(place, device));
        self.volumes.push(volume.clone());
        Ok(volume)
    }

    /// By a name that `root=` or fstab would use.
    pub fn find(&self, name: &str) -> Option<&Rc<Volume>> {
        self.volumes.iter().find(|volume| volume.answers_to(name))
    }
}

/// As Linux decides it: a GPT counts only behind its protective MBR.
fn table_of(device: &Device) -> Option<Table> {
    let sector = device.bytes::<512>(0).filter(|sector| sector.ends_with(&[0x55, 0xaa]))?;
    let entries = || sector[446..510].chunks(16);
    if entries().any(|entry| entry[4] == MBR_PROTECTS_GPT) {
        return Some(Table::Gpt);
    }
    // A file system's boot sector has code here, or one entry that starts at the sector itself.
    let is_table = entries().all(|entry| matches!(entry[0], 0 | 0x80))
        && entries().any(|entry| entry[4] != 0 && entry[8..12] != [0; 4]);
    is_table.then_some(Table::Mbr)
}

fn gpt(device: &Device) -> gptman::Result<Vec<(Place, Device)>> {
    let table = gptman::GPT::find_from(&mut device.cursor())?;
    let bytes = |sectors: u64| sectors.saturating_mul(table.sector_size);
    let used = table.iter().filter(|(_, entry)| entry.is_used());
    used.map(|(number, entry)| {
        let partition = Partition {
            number,
            uuid: Uuid::from_bytes_le(entry.unique_partition_guid).to_string(),
            label: entry.partition_name.as_str().to_owned(),
            is_esp: Uuid::from_bytes_le(entry.partition_type_guid) == GPT_ESP,
            is_active: entry.attribute_bits & GPT_LEGACY_BOOTABLE != 0,
        };
        Ok((Place::Partition(partition), device.part(bytes(entry.starting_lba), bytes(entry.size()?))))
    })
    .collect()
}

fn mbr(device: &Device) -> mbrman::Result<Vec<(Place, Device)>> {
    let table = mbrman::MBR::read_from(&mut device.cursor(), SECTOR)?;
    let signature = u32::from_le_bytes(table.header.disk_signature);
    let bytes = |sectors: u32| u64::from(sectors) * u64::from(SECTOR);
    let used = (1..).zip(table.iter()).filter(|(_, (_, entry))| entry.is_used() && !entry.is_extended());
    let parts = used.map(|(number, (_, entry))| {
        let partition = Partition {
            number,
            uuid: format!("{signature:08x}-{number:02x}"),
            label: String::new(),
            is_esp: entry.sys == MBR_ESP,
            is_active: entry.is_active(),
        };
        (Place::Partition(partition), device.part(bytes(entry.starting_lba), bytes(entry.sectors)))
    });
    Ok(parts.collect())
}
