//! The parent's side. It parses nothing of the disk.

use super::folder::Host;
use super::{Frame, Job, Limits};
use crate::Source;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::net::SendFlags;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::borrow::Cow;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

const MAX_REASON_CHARS: usize = 500;

/// The texts are for the disk's owner. After `Start`, `Source` and `Slow`, another try may succeed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot start the disk's reader: {0}")]
    Start(io::Error),
    #[error("cannot read the disk from its store: {0}")]
    Source(io::Error),
    #[error("reading the disk took more than {} s: its store is slow, or it is damaged", .0.as_secs())]
    Slow(Duration),
    /// What is wrong with the disk's contents.
    #[error("{0}")]
    Contents(String),
    #[error("the disk is damaged, or beyond what can be read: its reader {0}")]
    Stopped(String),
}

pub struct Reply<A> {
    pub answer: A,
    /// What the child put in its [`super::Outbox`].
    pub files: Vec<Vec<u8>>,
}

#[derive(Clone, Copy)]
pub enum Subject<'a> {
    Disk(&'a dyn Source),
    /// The child gets an empty device, and [`super::Outbox::folder`].
    Folder(&'a Path),
}

enum Opened<'a> {
    Disk(&'a dyn Source),
    Folder(Host),
}

/// Runs `program`, which must call [`super::serve_if_child`] with the same `role`. It blocks, and leaves no process.
pub fn ask<A: DeserializeOwned>(
    program: &Path,
    role: &str,
    limits: Limits,
    source: &dyn Source,
    question: impl Serialize,
) -> Result<Reply<A>, Error> {
    ask_with(program, role, limits, Subject::Disk(source), question, &mut |_| Cow::default())
}

/// `on_call` answers each [`super::Outbox::call`], and must not trust the message.
pub fn ask_with<'r, A: DeserializeOwned>(
    program: &Path,
    role: &str,
    limits: Limits,
    subject: Subject,
    question: impl Serialize,
    on_call: &mut dyn FnMut(&[u8]) -> Cow<'r, [u8]>,
) -> Result<Reply<A>, Error> {
    let (disk_bytes, subject) = match subject {
        Subject::Disk(source) => (source.size(), Opened::Disk(source)),
        Subject::Folder(root) => (0, Opened::Folder(Host::open(root).map_err(Error::Source)?)),
    };
    let (ours, theirs) = UnixStream::pair().map_err(Error::Start)?;
    let mut child = Command::new(program)
        .arg0(role)
        .env_clear()
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .map_err(Error::Start)?;
    let mut socket = Timed { socket: ours, deadline: Instant::now() + limits.wall_time };
    let outcome = converse(&mut socket, Job { limits, disk_bytes, question }, subject, on_call);
    // One that has ended already keeps its status.
    let status = child.kill().and_then(|()| child.wait()).map_err(Error::Start)?;
    outcome.map_err(|stop| match stop {
        Stop::Error(error) => error,
        Stop::Socket(ErrorKind::WouldBlock | ErrorKind::TimedOut) => Error::Slow(limits.wall_time),
        Stop::Socket(ErrorKind::InvalidData) => Error::Stopped("gave an answer that makes no sense".into()),
        Stop::Socket(_) if status.signal() == Some(libc::SIGXCPU) => {
            Error::Stopped(format!("used more than {} s of processor time", limits.cpu_seconds))
        }
        Stop::Socket(_) => {
            Error::Stopped(format!("crashed, or needed more than {} MiB of memory", limits.memory_bytes >> 20))
        }
    })
}

enum Stop {
    Socket(ErrorKind),
    Error(Error),
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        Self::Socket(error.kind())
    }
}

const NONSENSE: Stop = Stop::Socket(ErrorKind::InvalidData);

fn converse<'r, A: DeserializeOwned>(
    socket: &mut (impl Read + Write),
    job: Job<impl Serialize>,
    mut subject: Opened,
    on_call: &mut dyn FnMut(&[u8]) -> Cow<'r, [u8]>,
) -> Result<Reply<A>, Stop> {
    let mut line = serde_json::to_vec(&job).map_err(|error| Stop::Error(Error::Start(error.into())))?;
    line.push(b'\n');
    socket.write_all(&line)?;
    let limits = job.limits;
    let beyond = |what: String| Stop::Error(Error::Stopped(format!("would {what}")));
    let (mut files, mut blocks) = (Vec::<Vec<u8>>::new(), Vec::new());
    // `missing` is what the last file still lacks.
    let (mut read, mut returned, mut missing) = (0, 0_usize, 0);
    let mut count = |length: usize| {
        read += length as u64;
        if read > limits.read_bytes {
            Err(beyond(format!("read more than {} MiB", limits.read_bytes >> 20)))
        } else {
            Ok(())
        }
    };
    loop {
        match Frame::receive(socket)? {
            Frame::Read { offset, length } if offset.saturating_add(length as u64) <= job.disk_bytes => {
                let Opened::Disk(source) = subject else { return Err(NONSENSE) };
                count(length)?;
                if blocks.len() < length {
                    blocks = vec![0; length];
                }
                source.read_at(&mut blocks[..length], offset).map_err(|error| Stop::Error(Error::Source(error)))?;
                socket.write_all(&blocks[..length])?;
            }
            // A file is left unfinished only before an error.
            Frame::File { length } if missing == 0 => {
                returned = returned.saturating_add(length);
                if returned > limits.returned_bytes || files.len() == limits.returned_files {
                    let (megabytes, count) = (limits.returned_bytes >> 20, limits.returned_files);
                    return Err(beyond(format!("return more than {megabytes} MiB or {count} files")));
                }
                files.push(vec![0; length]);
                missing = length;
            }
            Frame::Data { length } if length <= missing => {
                let file = files.last_mut().ok_or(NONSENSE)?;
                let start = file.len() - missing;
                socket.read_exact(&mut file[start..][..length])?;
                missing -= length;
            }
            Frame::Call { length } => {
                let reply = on_call(&message(socket, length)?);
                send_reply(socket, &reply)?;
            }
            Frame::Folder { length } => {
                let Opened::Folder(host) = &mut subject else { return Err(NONSENSE) };
                let reply = host.answer(&message(socket, length)?).ok_or(NONSENSE)?;
                count(reply.len())?;
                send_reply(socket, &reply)?;
            }
            Frame::Done { length } => {
                return match serde_json::from_slice::<Result<A, String>>(&message(socket, length)?) {
                    Ok(Ok(answer)) if missing == 0 => Ok(Reply { answer, files }),
                    Ok(Err(reason)) => Err(Stop::Error(Error::Contents(printable(&reason, MAX_REASON_CHARS)))),
                    _ => Err(NONSENSE),
                };
            }
            _ => return Err(NONSENSE),
        }
    }
}

fn message(socket: &mut impl Read, length: usize) -> io::Result<Vec<u8>> {
    let mut message = vec![0; length];
    socket.read_exact(&mut message).map(|()| message)
}

fn send_reply(socket: &mut impl Write, reply: &[u8]) -> io::Result<()> {
    socket.write_all(&(reply.len() as u64).to_le_bytes())?;
    socket.write_all(reply)
}

/// A child's text, fit for a terminal, a log and a database.
pub fn printable(text: &str, most: usize) -> String {
    text.chars().take(most).map(|c| if c.is_control() { char::REPLACEMENT_CHARACTER } else { c }).collect()
}

/// A socket with one deadline for all that passes, however slowly the other end sends or takes it.
struct Timed {
    socket: UnixStream,
    deadline: Instant,
}

impl Timed {
    fn left(&self) -> io::Result<Option<Duration>> {
        let left = self.deadline.saturating_duration_since(Instant::now());
        if left.is_zero() { Err(ErrorKind::TimedOut.into()) } else { Ok(Some(left)) }
    }
}

impl Read for Timed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.socket.set_read_timeout(self.left()?)?;
        self.socket.read(buffer)
    }
}

impl Write for Timed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // A blocking send would start its timeout afresh with each piece that the child takes.
        loop {
            match rustix::net::send(&self.socket, bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL) {
                Err(rustix::io::Errno::AGAIN) => {
                    let left = self.left()?.and_then(|left| left.try_into().ok());
                    poll(&mut [PollFd::new(&self.socket, PollFlags::OUT)], left.as_ref())?;
                }
                sent => return Ok(sent?),
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
