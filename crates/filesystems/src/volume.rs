//! A place that can hold a file system, and the names that it goes by.

use crate::formats::{self, FileSystem};
use crate::{Device, Fault, Format};
use std::cell::OnceCell;
use std::fmt;
use std::rc::Rc;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partition {
    pub number: u32,
    pub uuid: String,
    pub label: String,
    pub is_esp: bool,
    /// Marked as the one that a BIOS's boot code should start.
    pub is_active: bool,
    /// Set aside for a boot loader's code, with no file system.
    pub is_boot_code: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    Whole,
    Partition(Partition),
    Logical {
        group: String,
        name: String,
    },
    /// What a LUKS2 container holds.
    Unlocked {
        container: Box<Place>,
        uuid: String,
    },
}

type Opened = Result<Rc<dyn FileSystem>, Fault>;

pub struct Volume {
    pub place: Place,
    pub format: Option<Format>,
    /// Its file system's, as `blkid` writes it.
    pub uuid: String,
    pub label: String,
    pub(crate) device: Device,
    /// Why it is a container that is not open.
    pub(crate) locked: Option<Fault>,
    opened: OnceCell<Opened>,
}

impl Volume {
    pub(crate) fn new(place: Place, device: Device) -> Self {
        let (format, uuid, label) = match formats::probe(&device) {
            Some((format, uuid, label)) => (Some(format), uuid, label),
            None => Default::default(),
        };
        Self { place, format, uuid, label, device, locked: None, opened: OnceCell::new() }
    }

    pub fn partition(&self) -> Option<&Partition> {
        match &self.place {
            Place::Partition(partition) => Some(partition),
            _ => None,
        }
    }

    pub fn has_files(&self) -> bool {
        matches!(self.format, Some(Format::Ext | Format::Xfs | Format::Btrfs | Format::Fat))
    }

    pub(crate) fn open(&self) -> Opened {
        self.opened.get_or_init(|| self.locked.clone().map_or_else(|| formats::open(self), Err)).clone()
    }

    pub fn answers_to(&self, name: &str) -> bool {
        let tagged = name.strip_prefix("/dev/disk/by-").and_then(|link| link.split_once('/'));
        if let Some((tag, value)) = tagged.or_else(|| name.split_once('=')) {
            let (value, partition) = (value.trim_matches('"'), self.partition());
            return !value.is_empty()
                && match tag.to_ascii_lowercase().as_str() {
                    "uuid" => self.uuid.eq_ignore_ascii_case(value),
                    "label" => self.label == value,
                    "partuuid" => partition.is_some_and(|partition| partition.uuid.eq_ignore_ascii_case(value)),
                    "partlabel" => partition.is_some_and(|partition| partition.label == value),
                    _ => false,
                };
        }
        match &self.place {
            Place::Whole => Place::number_in(name) == Some(0),
            Place::Partition(partition) => Place::number_in(name) == Some(partition.number),
            Place::Unlocked { uuid, .. } => name.strip_prefix("/dev/mapper/luks-") == Some(uuid),
            Place::Logical { group, name: own } => {
                name == format!("/dev/{group}/{own}")
                    || name == format!("/dev/mapper/{}-{}", group.replace('-', "--"), own.replace('-', "--"))
            }
        }
    }
}

impl Place {
    /// The partition in a name that the kernel gives to a first disk, like `/dev/vda2`. The whole disk is 0.
    pub fn number_in(name: &str) -> Option<u32> {
        let disks = ["/dev/sda", "/dev/vda", "/dev/xvda", "/dev/hda", "/dev/nvme0n1"];
        match disks.iter().find_map(|disk| name.strip_prefix(disk))? {
            "" => Some(0),
            number => number.trim_start_matches('p').parse().ok(),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Whole => f.write_str("the disk"),
            Self::Partition(partition) => write!(f, "partition {}", partition.number),
            Self::Logical { group, name } => write!(f, "the logical volume {group}/{name}"),
            Self::Unlocked { container, .. } => write!(f, "the encrypted volume on {container}"),
        }
    }
}

impl fmt::Display for Volume {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.format {
            Some(format) => write!(f, "the {format} on {}", self.place),
            None => self.place.fmt(f),
        }
    }
}
