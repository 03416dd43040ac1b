//! The child's side.

use super::cache::Cache;
use super::folder::Folder;
use super::{Frame, Job, MAX_FRAME_BYTES, sandbox};
use crate::formats::index;
use crate::{Device, Fault, File, Tree};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::cell::RefCell;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::FromRawFd;
use std::os::unix::net::UnixStream;
use std::panic::{self, AssertUnwindSafe};
use std::process::exit;
use std::rc::Rc;

/// Small enough to stay in the processor's cache.
const PIECE_BYTES: usize = 256 << 10;

/// Where files go that the parent should have. They are sent as they are read, so the child never holds a large one.
#[derive(Clone, Copy)]
pub struct Outbox {
    socket: &'static UnixStream,
}

impl Outbox {
    /// The next file will have this many bytes.
    pub fn begin(&mut self, length: usize) {
        or_exit(Frame::File { length }.send(&mut self.socket));
    }

    pub fn write(&mut self, bytes: &[u8]) {
        for piece in bytes.chunks(MAX_FRAME_BYTES) {
            or_exit(Frame::Data { length: piece.len() }.send(&mut self.socket));
            or_exit(self.socket.write_all(piece));
        }
    }

    pub fn copy(&mut self, file: &mut File) -> Result<(), Fault> {
        let mut buffer = vec![0; PIECE_BYTES];
        for offset in (0..file.size).step_by(PIECE_BYTES) {
            let piece = &mut buffer[..PIECE_BYTES.min(file.size - offset)];
            file.read_at(piece, offset)?;
            self.write(piece);
        }
        Ok(())
    }

    pub fn send(&mut self, bytes: &[u8]) {
        self.begin(bytes.len());
        self.write(bytes);
    }

    /// Has the caller of [`super::ask_with`] answer a message of 1 to [`MAX_FRAME_BYTES`] bytes.
    pub fn call(&self, message: &[u8]) -> Vec<u8> {
        self.exchange(Frame::Call { length: message.len() }, message)
    }

    /// If that is what the parent gave to read.
    pub fn folder(&self) -> Tree {
        Tree::of_folder(Rc::new(Folder(*self)))
    }

    pub(super) fn exchange(mut self, frame: Frame, message: &[u8]) -> Vec<u8> {
        or_exit(frame.send(&mut self.socket));
        or_exit(self.socket.write_all(message));
        let mut length = [0; 8];
        or_exit(self.socket.read_exact(&mut length));
        let mut reply = vec![0; index(u64::from_le_bytes(length))];
        or_exit(self.socket.read_exact(&mut reply));
        reply
    }
}

/// If [`super::ask`] started this process with that `role`, confines it, answers, and exits. Call it before any thread
/// is started or file opened.
pub fn serve_if_child<Q: DeserializeOwned, A: Serialize>(
    role: &str,
    answer: impl FnOnce(Q, Device, &mut Outbox) -> Result<A, String>,
) {
    if std::env::args_os().next().is_none_or(|name| name != role) {
        return;
    }
    // SAFETY: standard input is open, nothing else in this process reads it, and the leak keeps it from being closed.
    let mut socket: &'static UnixStream = Box::leak(Box::new(unsafe { UnixStream::from_raw_fd(0) }));
    let mut line = String::new();
    or_exit(BufReader::new(socket).read_line(&mut line));
    let job: Job<Q> = or_exit(serde_json::from_str(&line).map_err(io::Error::from));

    let cache = RefCell::new(Cache::new(job.disk_bytes, move |buffer: &mut [u8], offset| {
        or_exit(Frame::Read { offset, length: buffer.len() }.send(&mut socket));
        or_exit(socket.read_exact(buffer));
        Ok(())
    }));
    let device = Device::new(job.disk_bytes, move |buffer, offset| cache.borrow_mut().read_at(buffer, offset));
    panic::set_hook(Box::new(|_| {}));
    let result = match sandbox::enter(&job.limits) {
        Ok(()) => panic::catch_unwind(AssertUnwindSafe(|| answer(job.question, device, &mut Outbox { socket })))
            .unwrap_or_else(|_| Err(Fault::damaged("the disk", "its structures contradict each other").to_string())),
        Err(error) => Err(format!("the disk was not read, since its reader could not be confined: {error}")),
    };
    let json = or_exit(serde_json::to_vec(&result).map_err(io::Error::from));
    or_exit(Frame::Done { length: json.len() }.send(&mut socket));
    or_exit(socket.write_all(&json));
    exit(0)
}

/// Without its parent, there is nobody to tell.
fn or_exit<T>(result: io::Result<T>) -> T {
    result.unwrap_or_else(|_| exit(1))
}
