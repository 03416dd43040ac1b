//! The volume as it will be once its log is replayed.
//!
//! `lamxfs` replays it in memory, but shows the result only as files, without their owners or their places. So it is
//! given one more inode, whose only extent starts at the block that is wanted, and that file is read.

use super::Layout;
use crate::Device;
use crate::formats::Trouble;
use lamxfs::{BlockRead, Error, Inode, SuperblockReason as Reason, Xfs};
use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;

const MAX_EXTENT_BLOCKS: u128 = (1 << 21) - 1;

struct Window {
    device: Device,
    /// While there is one, the next read is of the inode that leads to this block.
    wanted: Rc<Cell<Option<u64>>>,
}

impl BlockRead for Window {
    type Error = io::Error;

    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let Some(block) = self.wanted.take() else { return self.device.read_at(buffer, offset) };
        // A regular file of the greatest size, in the version that has no checksum, with one extent.
        buffer[..6].copy_from_slice(b"IN\x80\0\x02\x02");
        buffer[56..64].copy_from_slice(&i64::MAX.to_be_bytes());
        buffer[79] = 1;
        buffer[100..116].copy_from_slice(&(u128::from(block) << 21 | MAX_EXTENT_BLOCKS).to_be_bytes());
        Ok(())
    }
}

pub(super) fn replayed(device: Device, layout: Layout) -> Result<Device, Trouble> {
    let (size, wanted) = (device.size(), Rc::new(Cell::new(None)));
    let library = RefCell::new(Xfs::open(Window { device, wanted: wanted.clone() }, size)?);
    // It would lie in the log itself, which no replay changes.
    let window = Inode { ino: layout.log_start << layout.inode_bits };
    Ok(Device::new(size, move |buffer, offset| {
        let block = offset / layout.block_bytes;
        wanted.set(Some(((block / layout.group_blocks) << layout.group_bits) | (block % layout.group_blocks)));
        let read = library.borrow_mut().read_file_at(&window, offset % layout.block_bytes, buffer);
        read.map(drop).map_err(|_| io::Error::other("it points outside itself"))
    }))
}

impl From<Error> for Trouble {
    fn from(error: Error) -> Self {
        let detail = error.token().replace('_', " ");
        match error {
            Error::Io { .. } => Self::Damaged("it reaches past the end of its disk".into()),
            Error::BadSuperblock(Reason::BadMagic | Reason::BadCrc | Reason::BadGeometry) => Self::Damaged(detail),
            Error::BadSuperblock(_) | Error::UnsupportedFeature(_) => Self::Unsupported(detail),
            _ => Self::Damaged(detail),
        }
    }
}
