//! Moving and writing a file without its zeros.
//!
//! A sparse stream is a row of frames. Each is a count of zeros and a count of data bytes, both 64 bits and big-endian,
//! and then those data bytes. A frame with two counts of 0 ends the stream.

use std::fs::File;
use std::io;
use std::num::NonZeroU64;
use std::os::unix::fs::FileExt;

use rustix::fs::{Advice, fadvise};

const BLOCK_BYTES: usize = 4096;
const WRITE_BEHIND_BYTES: u64 = 16 << 20;

pub const END: [u8; 16] = [0; 16];
pub static ZEROS: [u8; 64 << 10] = [0; 64 << 10];

/// The next part of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Piece<'a> {
    Zeros(u64),
    Data(&'a [u8]),
}

impl Piece<'_> {
    pub fn length(self) -> u64 {
        match self {
            Self::Zeros(count) => count,
            Self::Data(data) => data.len() as u64,
        }
    }

    /// As frames, without the blocks of zeros in its data.
    pub fn encode(self) -> Vec<u8> {
        let mut frames = Vec::new();
        let mut frame = |zeros: u64, data: &[u8]| {
            if zeros > 0 || !data.is_empty() {
                frames.extend_from_slice(&zeros.to_be_bytes());
                frames.extend_from_slice(&(data.len() as u64).to_be_bytes());
                frames.extend_from_slice(data);
            }
        };
        match self {
            Self::Zeros(count) => frame(count, &[]),
            Self::Data(data) => {
                let mut end = 0;
                for (start, run) in data_runs(data, 0) {
                    frame((start - end) as u64, run);
                    end = start + run.len();
                }
                frame((data.len() - end) as u64, &[]);
            }
        }
        frames
    }
}

pub fn at_most(count: u64, limit: usize) -> usize {
    usize::try_from(count).map_or(limit, |count| count.min(limit))
}

/// Each run of blocks that are not all zeros, and where in `data` it starts. `data` lies at `offset` in its file.
fn data_runs(data: &[u8], offset: u64) -> Vec<(usize, &[u8])> {
    let (head, rest) = data.split_at(at_most(offset.wrapping_neg() % BLOCK_BYTES as u64, data.len()));
    let (mut runs, mut end) = (Vec::<(usize, &[u8])>::new(), 0);
    for block in std::iter::once(head).chain(rest.chunks(BLOCK_BYTES)) {
        let start = end;
        end += block.len();
        match runs.last_mut() {
            _ if *block == ZEROS[..block.len()] => {}
            Some((first, run)) if *first + run.len() == start => *run = &data[*first..end],
            _ => runs.push((start, block)),
        }
    }
    runs
}

/// Takes a stream apart, however it was cut up on its way.
#[derive(Default)]
pub struct Decoder {
    header: Vec<u8>,
    data_left: u64,
    is_last_frame: bool,
}

impl Decoder {
    /// For so many plain bytes, with no frames.
    pub fn plain(length: u64) -> Self {
        Self { data_left: length, is_last_frame: true, ..Self::default() }
    }

    pub fn is_done(&self) -> bool {
        self.is_last_frame && self.data_left == 0
    }

    /// Takes a piece off the front of `input`. None if more input is needed, or the stream has ended.
    pub fn next<'a>(&mut self, input: &mut &'a [u8]) -> Option<Piece<'a>> {
        while !input.is_empty() && !self.is_done() {
            if self.data_left > 0 {
                let data = input.split_off(..at_most(self.data_left, input.len()))?;
                self.data_left -= data.len() as u64;
                return Some(Piece::Data(data));
            }
            self.header.extend_from_slice(input.split_off(..input.len().min(END.len() - self.header.len()))?);
            if let ([zeros, length], _) = self.header.as_chunks() {
                let zeros = u64::from_be_bytes(*zeros);
                (self.data_left, self.is_last_frame) = (u64::from_be_bytes(*length), self.header == END);
                self.header.clear();
                if zeros > 0 {
                    return Some(Piece::Zeros(zeros));
                }
            }
        }
        None
    }
}

/// Appends to a file, and leaves holes for blocks of zeros.
pub struct Writer {
    file: File,
    length: u64,
    written_back: u64,
}

impl Writer {
    /// Keeps the first `length` bytes of `file`.
    pub fn new(file: File, length: u64) -> io::Result<Self> {
        file.set_len(length)?;
        Ok(Self { file, length, written_back: length })
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    pub fn append(&mut self, piece: Piece) -> io::Result<()> {
        let end = self.length.checked_add(piece.length()).ok_or(io::ErrorKind::FileTooLarge)?;
        if let Piece::Data(data) = piece {
            for (start, run) in data_runs(data, self.length) {
                self.file.write_all_at(run, self.length + start as u64)?;
            }
        }
        self.length = end;
        if end - self.written_back >= WRITE_BEHIND_BYTES {
            // Of dirty pages, this only starts the writing, so that the device works meanwhile and a sync is short.
            fadvise(&self.file, self.written_back, NonZeroU64::new(end - self.written_back), Advice::DontNeed)?;
            self.written_back = end;
        }
        Ok(())
    }

    /// Gives the file its length, which zeros at its end have not.
    pub fn flush(&self) -> io::Result<()> {
        self.file.set_len(self.length)
    }

    pub fn sync(&self) -> io::Result<()> {
        self.flush()?;
        self.file.sync_data()
    }
}
