//! What every store offers.

use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DiskKind {
    Image,
    Volume,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DiskInfo {
    pub id: Uuid,
    pub kind: DiskKind,
    /// In bytes, as a guest sees it.
    pub size: u64,
}

/// A store's capacity, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Space {
    pub total: u64,
    pub free: u64,
}

/// Images, which never change, and volumes. Sizes are rounded up to a sector.
///
/// Every change is durable when it returns, and repeating it with the same arguments changes nothing.
pub trait Store: Send + Sync {
    /// Chosen when the store was created, and the same for every provisioner that shares it.
    fn id(&self) -> Uuid;

    /// Whether several provisioners can use it at once.
    fn is_shared(&self) -> bool;

    fn info(&self, id: Uuid) -> Result<Option<DiskInfo>, Error>;

    /// In no particular order.
    fn list(&self) -> Result<Vec<DiskInfo>, Error>;

    /// Makes an image of a sparse raw file, which is synced and lies on the provisioner's data file system. The file
    /// is consumed.
    fn add_image(&self, id: Uuid, raw: &Path) -> Result<DiskInfo, Error>;

    /// Makes a volume of zeros.
    fn blank_volume(&self, id: Uuid, size: u64) -> Result<DiskInfo, Error>;

    /// Makes a volume from an image, copying no data. `size` may exceed the image's; the rest reads as zeros.
    fn clone_volume(&self, id: Uuid, image: Uuid, size: Option<u64>) -> Result<DiskInfo, Error>;

    /// Makes an image from a volume, copying no data. If the volume is open, the image holds what a power cut during
    /// this call could have left: at least every write that was flushed before it.
    fn snapshot_volume(&self, id: Uuid, volume: Uuid) -> Result<DiskInfo, Error>;

    /// Grows a volume; a smaller size is [`Error::TooSmall`]. If it is open here, [`Disk::size`] changes.
    fn resize_volume(&self, id: Uuid, size: u64) -> Result<DiskInfo, Error>;

    /// Makes a closed volume's content that of any image, at the larger of the two sizes. A volume's orders rise,
    /// compared as `u128`: one that is not above the last that was carried out changes nothing.
    fn roll_back(&self, id: Uuid, image: Uuid, order: Uuid) -> Result<DiskInfo, Error>;

    /// Deletes an image or a volume, if there is one; a volume that is open here is closed first. Clones and
    /// snapshots of it keep working.
    fn delete(&self, id: Uuid) -> Result<(), Error>;

    /// Opens an image, or a volume that nobody writes meanwhile. There can be any number of readers.
    fn open_reader(&self, id: Uuid) -> Result<Arc<dyn Disk>, Error>;

    /// Opens a volume's one writer; [`Error::InUse`] until the last one in this process is closed or dropped.
    ///
    /// On a shared store it fences a writer elsewhere whose `epoch` is not higher, and fails with [`Error::Fenced`] if
    /// a higher epoch has ever opened the volume.
    ///
    /// A guest outlives its writer, and carries on through the next one with the same `epoch`. If writes that returned
    /// may be gone, because the host went down or a sync failed, that fails with [`Error::WritesLost`] until a higher
    /// epoch has opened the volume.
    fn open_writer(&self, id: Uuid, epoch: u64) -> Result<Arc<dyn Disk>, Error>;

    /// Where an image and another disk may differ, in order, found without reading their data. It may tell of bytes
    /// that are alike, but leaves out none that differ, or that only one has. Of a volume, it covers every write that
    /// returned before this call.
    fn differences(&self, image: Uuid, disk: Uuid) -> Result<Vec<Range<u64>>, Error>;

    fn space(&self) -> Result<Space, Error>;

    /// Does one bounded step of background work, and says whether there is more.
    fn tidy(&self) -> Result<bool, Error>;
}

/// An open image or volume, for any number of threads. No offset or length need be aligned.
///
/// Dropping a writer without [`close`](Self::close) is like cutting the power: unflushed writes may be lost.
pub trait Disk: Send + Sync {
    /// In bytes. Never blocks.
    fn size(&self) -> u64;

    fn is_read_only(&self) -> bool;

    /// Fills the whole buffer.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<(), Error>;

    /// Writes all the data. It is durable after the next [`flush`](Self::flush).
    fn write_at(&self, data: &[u8], offset: u64) -> Result<(), Error>;

    /// Like writing zeros, but whole blocks in the range then take no space.
    fn zero(&self, offset: u64, length: u64) -> Result<(), Error>;

    /// Whether the byte at `offset` may hold data (if not, it is surely zero), and how many bytes from there, at least
    /// one, are alike in that.
    fn extent(&self, offset: u64) -> Result<(bool, u64), Error>;

    /// Makes durable every write that returned before this call.
    fn flush(&self) -> Result<(), Error>;

    /// Waits for I/O in flight, and flushes. No write lands afterwards, even if the flush fails. Closing twice is fine.
    fn close(&self) -> Result<(), Error>;

    /// Whether another provisioner has taken the volume; all I/O then fails with [`Error::Fenced`]. Never blocks.
    fn is_fenced(&self) -> bool {
        false
    }

    /// For an event loop: never waits for a device, a sync or a pause. `None` means "use [`read_at`](Self::read_at)".
    fn try_read_at(&self, _buffer: &mut [u8], _offset: u64) -> Option<Result<(), Error>> {
        None
    }

    /// Likewise for [`write_at`](Self::write_at). After `None`, part of the data may have been written.
    fn try_write_at(&self, _data: &[u8], _offset: u64) -> Option<Result<(), Error>> {
        None
    }

    /// The file and offset that hold this whole range as it is, if one does: for `sendfile` or `splice`.
    fn backing(&self, _offset: u64, _length: usize) -> Option<(Arc<File>, u64)> {
        None
    }
}
