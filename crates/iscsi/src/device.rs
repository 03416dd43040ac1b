use std::fs::File;
use std::io;
use std::sync::Arc;

/// The size of a logical block, in bytes.
pub const BLOCK_SIZE: u64 = 512;

/// What a LUN stores its bytes on.
///
/// Calls that may block run on a pool of threads, several at once. None reaches past `size`. A call that fails with
/// [`io::ErrorKind::StorageFull`] is repeated for a while; any other error is a medium error.
pub trait BlockDevice: Send + Sync + 'static {
    /// In bytes: a multiple of [`BLOCK_SIZE`], and not zero. It may grow. Must not block.
    fn size(&self) -> u64;

    /// Must not block.
    fn is_read_only(&self) -> bool {
        false
    }

    /// Fills the whole buffer.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;

    /// Writes all the data.
    fn write_at(&self, data: &[u8], offset: u64) -> io::Result<()>;

    /// Makes durable every write that has returned.
    fn flush(&self) -> io::Result<()>;

    /// Makes the range read as zeros, and frees its space.
    fn zero(&self, offset: u64, length: u64) -> io::Result<()>;

    /// Whether the byte at `offset` may hold data, and how many bytes from there, at least 1, are alike in that.
    fn extent(&self, offset: u64) -> io::Result<(bool, u64)> {
        Ok((true, self.size() - offset))
    }

    /// Whether another server has taken the disk. Sessions are then dropped and logins refused, and no command fails,
    /// so the initiator sends its commands again to whoever answers next. Must not block.
    fn is_fenced(&self) -> bool {
        false
    }

    /// Reads if that needs no waiting, and returns whether it did. After an error return false: `read_at` follows.
    fn try_read_at(&self, _buffer: &mut [u8], _offset: u64) -> bool {
        false
    }

    /// The same for `write_at`.
    fn try_write_at(&self, _data: &[u8], _offset: u64) -> bool {
        false
    }

    /// The file and offset that hold the whole range as it is, if one does. Must not block.
    fn backing(&self, _offset: u64, _length: usize) -> Option<(Arc<File>, u64)> {
        None
    }
}

pub(crate) fn fenced() -> io::Error {
    io::Error::new(io::ErrorKind::ConnectionAborted, "another server has taken the disk")
}

/// A read-only device in memory, for small things such as a cloud-init seed.
pub struct MemoryDevice(Box<[u8]>);

impl MemoryDevice {
    /// Pads the bytes with zeros to a whole number of blocks.
    pub fn new(mut bytes: Vec<u8>) -> Self {
        while !(bytes.len() as u64).is_multiple_of(BLOCK_SIZE) {
            bytes.push(0);
        }
        Self(bytes.into())
    }
}

impl BlockDevice for MemoryDevice {
    fn size(&self) -> u64 {
        self.0.len() as u64
    }

    fn is_read_only(&self) -> bool {
        true
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let bytes = usize::try_from(offset).ok().and_then(|start| self.0.get(start..)?.get(..buffer.len()));
        buffer.copy_from_slice(bytes.ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_at(&self, _: &[u8], _: u64) -> io::Result<()> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }

    fn flush(&self) -> io::Result<()> {
        Ok(())
    }

    fn zero(&self, _: u64, _: u64) -> io::Result<()> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }

    fn try_read_at(&self, buffer: &mut [u8], offset: u64) -> bool {
        self.read_at(buffer, offset).is_ok()
    }
}
