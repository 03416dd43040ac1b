use std::io;

/// The size of a logical block, in bytes.
pub const BLOCK_SIZE: u64 = 512;

/// What a LUN stores its bytes on.
///
/// Reads, writes and flushes run on tokio's blocking pool, several at once, and never reach past `size`. An error of
/// kind [`io::ErrorKind::StorageFull`] tells the initiator that space ran out; any other is a medium error.
pub trait BlockDevice: Send + Sync + 'static {
    /// In bytes: a multiple of [`BLOCK_SIZE`], and not zero. Must not block.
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
}
