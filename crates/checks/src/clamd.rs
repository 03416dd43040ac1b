//! A client of ClamAV's daemon. Content is streamed to it, so it needs no access to any file.

use crate::inquiry::{finding, plain};
use rackshare_findings::{Check, Finding, Severity};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub(crate) const PREFIX: &str = "clamav:";

const CHUNK: usize = 256 << 10;
const REPLY_LIMIT: u64 = 4096;

#[derive(Debug, thiserror::Error)]
pub enum ClamdError {
    #[error("cannot reach ClamAV's daemon at {}: {source}", socket.display())]
    Unreachable { socket: PathBuf, source: io::Error },
    #[error("ClamAV's daemon did not answer in time")]
    Timeout,
    #[error("the connection to ClamAV's daemon failed: {0}")]
    Broken(io::Error),
    /// Other files can still be scanned.
    #[error("the file is beyond the limits of ClamAV's daemon")]
    TooLarge,
    #[error("ClamAV's daemon answered: {0}")]
    Refused(String),
}

impl From<io::Error> for ClamdError {
    fn from(error: io::Error) -> Self {
        if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) {
            Self::Timeout
        } else {
            Self::Broken(error)
        }
    }
}

pub struct Clamd {
    socket: PathBuf,
    timeout: Duration,
    signatures: String,
    session: Option<Session>,
}

impl Clamd {
    /// Debian's `StreamMaxLength` and `MaxFileSize`.
    pub const FILE_LIMIT: u64 = 25 << 20;

    pub fn connect(socket: &Path) -> Result<Self, ClamdError> {
        // The daemon gives up on a file after two minutes.
        Self::with_timeout(socket, Duration::from_secs(150))
    }

    /// The timeout is for each read and write.
    pub fn with_timeout(socket: &Path, timeout: Duration) -> Result<Self, ClamdError> {
        let mut session = Session::open(socket, timeout)?;
        let signatures = session.ask(|stream| stream.write_all(b"zVERSION\0"))?;
        if !signatures.starts_with("ClamAV ") {
            return Err(ClamdError::Refused(signatures));
        }
        Ok(Self { socket: socket.to_owned(), timeout, signatures, session: Some(session) })
    }

    /// The versions of the daemon and of its official signatures, when it was connected to.
    pub fn signatures(&self) -> &str {
        &self.signatures
    }

    /// `path` only names the finding.
    pub fn scan(&mut self, path: &str, content: &[u8]) -> Result<Option<Finding>, ClamdError> {
        if content.len() as u64 > Self::FILE_LIMIT {
            return Err(ClamdError::TooLarge);
        }
        let reused = self.session.is_some();
        let reply = match self.submit(content) {
            // The daemon ends a session that has been idle.
            Err(ClamdError::Broken(_)) if reused => self.submit(content),
            reply => reply,
        }?;
        match reply.strip_prefix("stream: ").map(|verdict| (verdict, verdict.strip_suffix(" FOUND"))) {
            Some(("OK", _)) => Ok(None),
            Some((_, Some(name))) if name.starts_with("Heuristics.Limits.Exceeded") => Err(ClamdError::TooLarge),
            Some((_, Some(name))) => {
                // With ExtendedDetectionInfo, the file's digest and size follow.
                let name = name.split('(').next().unwrap_or(name);
                let guess = name.starts_with("PUA.") || name.starts_with("Heuristics.");
                let severity = if guess { Severity::Medium } else { Severity::High };
                let message = format!("ClamAV finds {name} in {path}.");
                Ok(Some(finding(Check::Malware, &format!("{PREFIX}{name}"), severity, path, Some(path), &message)))
            }
            _ => {
                self.session = None;
                Err(if reply.contains("size limit exceeded") {
                    ClamdError::TooLarge
                } else {
                    ClamdError::Refused(reply)
                })
            }
        }
    }

    fn submit(&mut self, content: &[u8]) -> Result<String, ClamdError> {
        let mut session = self.session.take().map_or_else(|| Session::open(&self.socket, self.timeout), Ok)?;
        let reply = session.ask(|stream| {
            stream.write_all(b"zINSTREAM\0")?;
            for chunk in content.chunks(CHUNK).chain([&[][..]]) {
                stream.write_all(&u32::try_from(chunk.len()).map_err(io::Error::other)?.to_be_bytes())?;
                stream.write_all(chunk)?;
            }
            Ok(())
        })?;
        self.session = Some(session);
        Ok(reply)
    }
}

struct Session {
    stream: BufReader<UnixStream>,
    requests: u64,
}

impl Session {
    fn open(socket: &Path, timeout: Duration) -> Result<Self, ClamdError> {
        let mut stream = UnixStream::connect(socket)
            .map_err(|source| ClamdError::Unreachable { socket: socket.to_owned(), source })?;
        stream.set_read_timeout(Some(timeout))?;
        stream.set_write_timeout(Some(timeout))?;
        stream.write_all(b"zIDSESSION\0")?;
        Ok(Self { stream: BufReader::new(stream), requests: 0 })
    }

    /// The reply, without the request's number.
    fn ask(&mut self, send: impl FnOnce(&mut UnixStream) -> io::Result<()>) -> Result<String, ClamdError> {
        self.requests += 1;
        match send(self.stream.get_mut()) {
            // A daemon that hangs up has often said why.
            Err(error) if !matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) => Err(error)?,
            _ => {}
        }
        let mut reply = Vec::new();
        self.stream.by_ref().take(REPLY_LIMIT).read_until(0, &mut reply)?;
        if reply.pop() != Some(0) {
            return Err(ClamdError::Broken(io::Error::new(ErrorKind::UnexpectedEof, "its reply has no end")));
        }
        let reply = plain(&String::from_utf8_lossy(&reply));
        match reply.strip_prefix(&format!("{}: ", self.requests)) {
            Some(answer) => Ok(answer.to_owned()),
            None if reply.ends_with("ERROR") => Ok(reply),
            None => Err(ClamdError::Refused(reply)),
        }
    }
}
