//! A run of bytes, in the shape that each format's library asks for.

use crate::fingerprint::Trace;
use crate::formats::index;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::rc::Rc;

type ReadAt = dyn Fn(&mut [u8], u64) -> io::Result<()>;
/// Tells where a number of bytes from an offset come from.
type Tell = dyn Fn(u64, u64, &mut Trace) -> io::Result<()>;

/// A disk, or a part of one.
#[derive(Clone)]
pub struct Device {
    read: Rc<ReadAt>,
    tell: Rc<Tell>,
    size: u64,
}

impl Device {
    pub fn new(size: u64, read: impl Fn(&mut [u8], u64) -> io::Result<()> + 'static) -> Self {
        Self::layer(size, read, |offset, length, trace| {
            trace.raw(offset..offset + length);
            Ok(())
        })
    }

    /// One that is made of another. `tell` must trace all that `read` depends on.
    pub(crate) fn layer(
        size: u64,
        read: impl Fn(&mut [u8], u64) -> io::Result<()> + 'static,
        tell: impl Fn(u64, u64, &mut Trace) -> io::Result<()> + 'static,
    ) -> Self {
        Self { read: Rc::new(read), tell: Rc::new(tell), size }
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.check(offset, buffer.len() as u64)?;
        (self.read)(buffer, offset)
    }

    pub(crate) fn read(&self, offset: u64, length: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; index(length)];
        self.read_at(&mut bytes, offset).map(|()| bytes)
    }

    pub(crate) fn trace(&self, offset: u64, length: u64, trace: &mut Trace) -> io::Result<()> {
        self.check(offset, length)?;
        (self.tell)(offset, length, trace)
    }

    fn check(&self, offset: u64, length: u64) -> io::Result<()> {
        if offset.checked_add(length).is_none_or(|end| end > self.size) {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it reaches past the end of its disk"));
        }
        Ok(())
    }

    /// None past the end.
    pub fn bytes<const N: usize>(&self, offset: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.read_at(&mut bytes, offset).ok().map(|()| bytes)
    }

    /// As much of that range as there is.
    pub(crate) fn part(&self, start: u64, size: u64) -> Self {
        self.joined(&[(start, size.min(self.size.saturating_sub(start)))])
    }

    /// Parts of it in a row, each given by its start and length.
    pub(crate) fn joined(&self, parts: &[(u64, u64)]) -> Self {
        let (mut size, mut pieces) = (0, Vec::new());
        for &(start, length) in parts {
            pieces.push((size..size + length, start));
            size += length;
        }
        let read = Rc::new(Joined { whole: self.clone(), pieces });
        let tell = read.clone();
        Self::layer(
            size,
            move |buffer, offset| {
                let mut pieces = read.pieces(offset, buffer.len() as u64);
                pieces.try_for_each(|(done, at, length)| {
                    read.whole.read_at(&mut buffer[index(done)..][..index(length)], at)
                })
            },
            move |offset, length, trace| {
                tell.pieces(offset, length).try_for_each(|(_, at, length)| tell.whole.trace(at, length, trace))
            },
        )
    }

    pub(crate) fn cursor(&self) -> Cursor {
        Cursor { device: self.clone(), position: 0 }
    }
}

struct Joined {
    whole: Device,
    /// Each with its start in the whole.
    pieces: Vec<(Range<u64>, u64)>,
}

impl Joined {
    /// For each piece of a range: how much comes before it, where it is in the whole, and its length.
    fn pieces(&self, offset: u64, length: u64) -> impl Iterator<Item = (u64, u64, u64)> {
        let (first, end) = (self.pieces.partition_point(|(range, _)| range.end <= offset), offset + length);
        self.pieces[first..].iter().take_while(move |(range, _)| range.start < end).map(move |(range, start)| {
            let from = offset.max(range.start);
            (from - offset, start.saturating_add(from - range.start), end.min(range.end) - from)
        })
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
