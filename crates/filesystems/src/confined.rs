//! A child process that reads a disk or a folder, and can do nothing else.
//!
//! Its standard input is a socket. The parent sends a [`Job`], and from then on only answers: the child sends
//! [`Frame`]s, which ask for blocks or a folder's entries, hand over files, and at last give the result. A disk may have taken the child
//! over, so the parent checks every frame, and its caller must check the result.

mod cache;
mod child;
mod folder;
mod parent;
mod sandbox;

pub use child::{Outbox, serve_if_child};
pub use parent::{Error, Reply, Subject, ask, ask_with, printable};

use serde::{Deserialize, Serialize};
use std::io::{self, Read, Write};
use std::time::Duration;

/// The most that one frame asks for or carries.
pub const MAX_FRAME_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Limits {
    /// The child's address space.
    pub memory_bytes: u64,
    pub cpu_seconds: u64,
    pub wall_time: Duration,
    pub read_bytes: u64,
    pub returned_bytes: usize,
    pub returned_files: usize,
}

impl Limits {
    pub fn with_room_to_unlock(self, passphrase: Option<&str>) -> Self {
        // cryptsetup aims at 2 s on four cores, of a machine that may be faster than this one.
        const KDF_SECONDS: u64 = 60;
        if passphrase.is_none() {
            return self;
        }
        Self {
            // The key is derived, and its memory freed, before any file is read.
            memory_bytes: self.memory_bytes.max(crate::luks::MAX_KDF_BYTES + (512 << 20)),
            cpu_seconds: self.cpu_seconds + KDF_SECONDS,
            wall_time: self.wall_time + Duration::from_secs(KDF_SECONDS),
            ..self
        }
    }
}

/// One line of JSON.
#[derive(Serialize, Deserialize)]
struct Job<Q> {
    limits: Limits,
    disk_bytes: u64,
    question: Q,
}

#[derive(Clone, Copy)]
enum Frame {
    /// The parent answers with these bytes of the disk.
    Read { offset: u64, length: usize },
    /// Starts the next file.
    File { length: usize },
    /// More of that file follows.
    Data { length: usize },
    /// The JSON of a `Result` follows, whose error is a text.
    Done { length: usize },
    /// A message for the parent's caller follows. The parent answers with a length and that many bytes.
    Call { length: usize },
    /// The same, for a request about the folder.
    Folder { length: usize },
}

impl Frame {
    fn send(self, socket: &mut impl Write) -> io::Result<()> {
        let words = match self {
            Self::Read { offset, length } => [1, length as u64, offset],
            Self::File { length } => [2, length as u64, 0],
            Self::Data { length } => [3, length as u64, 0],
            Self::Done { length } => [4, length as u64, 0],
            Self::Call { length } => [5, length as u64, 0],
            Self::Folder { length } => [6, length as u64, 0],
        };
        socket.write_all(words.map(u64::to_le_bytes).as_flattened())
    }

    fn receive(socket: &mut impl Read) -> io::Result<Self> {
        let mut words = [[0; 8]; 3];
        socket.read_exact(words.as_flattened_mut())?;
        let [kind, length, offset] = words.map(u64::from_le_bytes);
        match (kind, usize::try_from(length)) {
            (1, Ok(length @ 1..=MAX_FRAME_BYTES)) => Ok(Self::Read { offset, length }),
            (2, Ok(length)) => Ok(Self::File { length }),
            (3, Ok(length @ 1..=MAX_FRAME_BYTES)) => Ok(Self::Data { length }),
            (4, Ok(length @ 1..=MAX_FRAME_BYTES)) => Ok(Self::Done { length }),
            (5, Ok(length @ 1..=MAX_FRAME_BYTES)) => Ok(Self::Call { length }),
            (6, Ok(length @ 1..=MAX_FRAME_BYTES)) => Ok(Self::Folder { length }),
            _ => Err(io::ErrorKind::InvalidData.into()),
        }
    }
}
