use std::io;

use uuid::Uuid;

use crate::{MAX_DISK_SIZE, MAX_LAYERS};

/// Why a store refused or failed. The text names no host path, so tenants may read it.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the disk store is in use by another process; stop that one or choose another directory")]
    Locked,
    #[error("the disk store has format {0}, which this version cannot read; upgrade Rackshare")]
    UnknownFormat(u32),
    #[error("the disk store is damaged: {0} is missing or unreadable; restore it from a backup")]
    Damaged(String),
    #[error("there is no image {0} in this store")]
    NoSuchImage(Uuid),
    #[error("there is no volume {0} in this store")]
    NoSuchVolume(Uuid),
    #[error("the id {0} already names a different disk; choose a new id")]
    Conflict(Uuid),
    #[error("volume {0} already has a writer; close that one first")]
    InUse(Uuid),
    #[error("the volume was closed; open it again")]
    Closed,
    #[error("another provisioner has taken this volume over")]
    Fenced,
    #[error("the disk is read-only; write to a clone of it instead")]
    ReadOnly,
    #[error("a disk cannot be empty; give it at least one byte")]
    Empty,
    #[error("a volume of {size} bytes cannot hold its content; ask for at least {image_size} bytes")]
    TooSmall { size: u64, image_size: u64 },
    #[error("{0} bytes is more than the limit of {limit} TiB for a disk; use a smaller one", limit = MAX_DISK_SIZE >> 40)]
    TooLarge(u64),
    #[error("the disk has {MAX_LAYERS} snapshots that are not merged yet; try again later, or free space in the store")]
    TooDeep,
    #[error("{length} bytes at offset {offset} reach past the end of a disk of {size} bytes")]
    OutOfRange { offset: u64, length: u64, size: u64 },
    #[error("the disk store is full; delete images or volumes, or ask the operator for more space")]
    Full,
    #[error("earlier writes to this volume may be lost, as the host or its storage failed; restart what uses it")]
    WritesLost,
    #[error("the host's storage failed: {0}")]
    Io(io::Error),
    #[error("the storage cluster failed: {0}")]
    Backend(String),
}

impl Error {
    /// Refuses a range that does not lie within a disk of `size` bytes.
    pub fn check_range(offset: u64, length: u64, size: u64) -> Result<(), Self> {
        match offset.checked_add(length) {
            Some(end) if end <= size => Ok(()),
            _ => Err(Self::OutOfRange { offset, length, size }),
        }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::Full,
            _ => Self::Io(error),
        }
    }
}

/// Keeps a full store recognisable as [`io::ErrorKind::StorageFull`].
impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = if matches!(error, Error::Full) { io::ErrorKind::StorageFull } else { io::ErrorKind::Other };
        Self::new(kind, error)
    }
}
