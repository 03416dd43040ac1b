use std::sync::Arc;
use std::{fmt, io};

use crate::Error;
use crate::view::View;

/// An image's raw bytes, by offset or as a stream from the start. It stays readable if the image is deleted.
#[derive(Clone)]
pub struct Image {
    view: Arc<View>,
    size: u64,
    position: u64,
}

impl Image {
    pub(crate) fn new(view: Arc<View>, size: u64) -> Self {
        Self { view, size, position: 0 }
    }

    /// In bytes.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Fills the whole buffer.
    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<(), Error> {
        Error::check_range(offset, buffer.len(), self.size)?;
        Ok(self.view.read_at(buffer, offset)?)
    }
}

impl io::Read for Image {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = usize::try_from(self.size - self.position).map_or(buffer.len(), |left| left.min(buffer.len()));
        self.read_at(&mut buffer[..length], self.position)?;
        self.position += length as u64;
        Ok(length)
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Image({} bytes)", self.size)
    }
}
