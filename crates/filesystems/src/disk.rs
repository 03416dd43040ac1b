//! A disk's volumes: its partitions, and the logical and encrypted volumes in them.

use crate::{Device, Fault, Format, Partition, Place, Volume, luks, lvm};
use std::rc::Rc;
use uuid::{Uuid, uuid};

const MAX_VOLUMES: usize = 256;
const SECTOR: u32 = 512;
const GPT_ESP: Uuid = uuid!("c12a7328-f81f-11d2-ba4b-00a0c93ec93b");
/// For GRUB on a BIOS, and on PowerPC.
const GPT_BOOT_CODE: [Uuid; 2] =
    [uuid!("21686148-6449-6e6f-744e-656564454649"), uuid!("9e1a2d38-c612-4316-aa26-8b49521e5a8b")];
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
    /// Partitions in order, each followed by the volumes in it. Without a table, the whole disk.
    pub volumes: Vec<Rc<Volume>>,
    /// Why some volumes are left out, or cut short.
    pub faults: Vec<Fault>,
}

impl Disk {
    pub fn open(device: Device) -> Result<Self, Fault> {
        Self::unlock(device, None)
    }

    /// Tries the passphrase on every LUKS2 container. One that stays locked is a gap in the [`Self::survey`].
    pub fn unlock(device: Device, passphrase: Option<&str>) -> Result<Self, Fault> {
        let mut disk =
            Self { table: table_of(&device), device: device.clone(), volumes: Vec::new(), faults: Vec::new() };
        disk.add_all(Place::Whole, device, passphrase)?;
        Ok(disk)
    }

    /// Its partitions, or else itself.
    fn add_all(&mut self, place: Place, device: Device, passphrase: Option<&str>) -> Result<(), Fault> {
        let parts = match table_of(&device) {
            Some(Table::Gpt) => gpt(&device).map_err(|error| Fault::damaged("the partition table", error))?,
            Some(Table::Mbr) => mbr(&device).map_err(|error| Fault::damaged("the partition table", error))?,
            None => return self.add(place, device, passphrase),
        };
        for (place, start, size) in parts {
            if start.saturating_add(size) > device.size() {
                self.faults.push(Fault::damaged(&place, "it reaches past the end of its disk"));
            }
            self.add(place, device.part(start, size), passphrase)?;
        }
        Ok(())
    }

    fn add(&mut self, place: Place, device: Device, passphrase: Option<&str>) -> Result<(), Fault> {
        if self.volumes.len() == MAX_VOLUMES {
            return Err(Fault::unsupported("the disk", format!("more than {MAX_VOLUMES} volumes")));
        }
        let mut volume = Volume::new(place, device);
        let unlocked = (volume.format == Some(Format::Luks)).then(|| luks::open(volume.device.clone(), passphrase));
        if let Some(Err(error)) = &unlocked {
            let detail = if passphrase.is_some() { error.to_string() } else { "no key was given for it".into() };
            volume.locked = Some(Fault::Encrypted { what: volume.place.to_string(), detail });
        }
        let volume = Rc::new(volume);
        self.volumes.push(volume.clone());
        if let Some(Ok((inside, _))) = unlocked {
            let place = Place::Unlocked { container: volume.place.clone().into(), uuid: volume.uuid.clone() };
            match volume.place {
                Place::Whole => self.add_all(place, inside, passphrase)?,
                _ => self.add(place, inside, passphrase)?,
            }
        } else if volume.format == Some(Format::Lvm) {
            for logical in lvm::volumes(&volume) {
                match logical {
                    Ok((place, device)) => self.add(place, device, passphrase)?,
                    Err(fault) => self.faults.push(fault),
                }
            }
        }
        Ok(())
    }

    /// Of a container that is open.
    pub(crate) fn inside(&self, outer: &Volume) -> Option<&Rc<Volume>> {
        self.volumes
            .iter()
            .find(|volume| matches!(&volume.place, Place::Unlocked { container, .. } if **container == outer.place))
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

/// With the start and size of each.
fn gpt(device: &Device) -> gptman::Result<Vec<(Place, u64, u64)>> {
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
            is_boot_code: GPT_BOOT_CODE.contains(&Uuid::from_bytes_le(entry.partition_type_guid)),
        };
        Ok((Place::Partition(partition), bytes(entry.starting_lba), bytes(entry.size()?)))
    })
    .collect()
}

fn mbr(device: &Device) -> mbrman::Result<Vec<(Place, u64, u64)>> {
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
            is_boot_code: false,
        };
        (Place::Partition(partition), bytes(entry.starting_lba), bytes(entry.sectors))
    });
    Ok(parts.collect())
}
