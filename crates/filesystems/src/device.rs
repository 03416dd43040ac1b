//! A run of bytes, in the shape that each format's library asks for.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::rc::Rc;

type ReadAt = dyn Fn(&mut [u8], u64) -> io::Result<()>;

/// A disk, or a part of one.
#[derive(Clone)]
pub struct Device {
    read: Rc<ReadAt>,
    size: u64,
}

impl Device {
    pub fn new(size: u64, read: impl Fn(&mut [u8], u64) -> io::Result<()> + 'static) -> Self {
        Self { read: Rc::new(read), size }
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        if offset.checked_add(buffer.len() as u64).is_none_or(|end| end > self.size) {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it reaches past the end of its disk"));
        }
        (self.read)(buffer, offset)
    }

    /// None past the end.
    pub fn bytes<const N: usize>(&self, offset: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.read_at(&mut bytes, offset).ok().map(|()| bytes)
    }

    /// As much of that range as there is.
    pub(crate) fn part(&self, start: u64, size: u64) -> Self {
        let whole = self.clone();
        Self::new(size.min(self.size.saturating_sub(start)), move |buffer, at| whole.read_at(buffer, start + at))
    }

    pub(crate) fn cursor(&self) -> Cursor {
        Cursor { device: self.clone(), position: 0 }
    }
}

impl ext4_view::Ext4Read for Device {
    fn read(&mut self, offset: u64, buffer: &mut [u8]) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        Ok(Device::read_at(self, buffer, offset)?)
    }
}

impl lamxfs::BlockRead for Device {
    type Error = io::Error;

    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        Device::read_at(self, buffer, offset)
    }
}

impl lambutter::BlockRead for Device {
    type Error = io::Error;

    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        Device::read_at(self, buffer, offset)
    }
}

pub(crate) struct Cursor {
    device: Device,
    position: u64,
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.device.read_at(buffer, self.position)?;
        self.position += buffer.len() as u64;
        Ok(buffer.len())
    }
}

impl Seek for Cursor {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(by) => self.device.size.checked_add_signed(by),
            SeekFrom::Current(by) => self.position.checked_add_signed(by),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

/// `fatfs` asks for this even to read.
impl Write for Cursor {
    fn write(&mut self, _: &[u8]) -> io::Result<usize> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl embedded_io::ErrorType for Cursor {
    type Error = io::Error;
}

impl embedded_io::Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        Read::read(self, buffer)
    }
}

impl embedded_io::Seek for Cursor {
    fn seek(&mut self, to: embedded_io::SeekFrom) -> io::Result<u64> {
        Seek::seek(self, to.into())
    }
}
