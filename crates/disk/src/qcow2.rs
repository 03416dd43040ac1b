//! Converting a tenant's qcow2 file with `qemu-img`, which may be handed anything.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, Signal, set_parent_process_death_signal, setrlimit};

use crate::local::directory::Staged;
use crate::{Error, ImageError};

pub(crate) const MAGIC: &[u8] = b"QFI\xfb";

const MEMORY_LIMIT: u64 = 2 << 30;
/// A run may take this long, plus a second for each `SLOWEST_RATE` bytes uploaded.
const BASE_TIME_LIMIT: Duration = Duration::from_secs(300);
const SLOWEST_RATE: u64 = 2 << 20;
const MESSAGE_LIMIT: u64 = 4096;

/// Returns the virtual size. We read the header ourselves because even `qemu-img info` may open the files it names.
pub(crate) fn vet_header(header: &[u8]) -> Result<u64, ImageError> {
    const EXTERNAL_DATA_FILE: u64 = 1 << 2;
    let field = |offset: usize, length: usize| {
        let bytes = header.get(offset..offset + length).ok_or(ImageError::Malformed("incomplete header".into()))?;
        Ok::<_, ImageError>(bytes.iter().fold(0, |value, byte| value << 8 | u64::from(*byte)))
    };
    let incompatible_features = match field(4, 4)? {
        2 => 0,
        3 => field(72, 8)?,
        _ => return Err(ImageError::Malformed("not version 2 or 3".into())),
    };
    if field(8, 8)? != 0 {
        Err(ImageError::BackingFile)
    } else if incompatible_features & EXTERNAL_DATA_FILE != 0 {
        Err(ImageError::DataFile)
    } else if field(32, 4)? != 0 {
        Err(ImageError::Encrypted)
    } else {
        field(24, 8)
    }
}

pub(crate) fn convert(directory: &Path, upload: &Staged, size: u64) -> Result<Staged, Error> {
    const ONLY_LEAKS: i32 = 3;
    let time_limit = BASE_TIME_LIMIT + Duration::from_secs(upload.file.metadata()?.len() / SLOWEST_RATE);
    let raw = Staged::create(directory)?;
    raw.file.set_len(size)?;
    let (from, to) = (name(upload), name(&raw));
    // Bare names, so that qemu-img's messages cannot quote a host path.
    let qemu_img = || {
        let mut command = Command::new("qemu-img");
        command.current_dir(upload.path.parent().unwrap_or(Path::new("."))).env("LC_ALL", "C");
        command
    };
    let failure = |message: String| {
        if message.contains("No space left on device") || message.contains("Disk quota exceeded") {
            return Error::Full;
        }
        let line = message.lines().next().unwrap_or("qemu-img gave no reason").trim_start_matches("qemu-img: ");
        ImageError::Malformed(line.replace(&*from.to_string_lossy(), "the upload")).into()
    };

    // Converting alone would read the missing end of a truncated file as zeros.
    let (status, message) = run(qemu_img().args(["check", "-f", "qcow2"]).arg(from), time_limit)?;
    if !matches!(status.code(), Some(0 | ONLY_LEAKS)) {
        return Err(failure(message));
    }
    let arguments = ["convert", "-f", "qcow2", "-O", "raw", "-n", "--target-is-zero"];
    let (status, message) = run(qemu_img().args(arguments).args([from, to]), time_limit)?;
    if status.success() { Ok(raw) } else { Err(failure(message)) }
}

fn name(staged: &Staged) -> &OsStr {
    staged.path.file_name().unwrap_or_default()
}

/// Runs a program under our limits, and returns the start of what it wrote to standard error.
fn run(command: &mut Command, time_limit: Duration) -> Result<(ExitStatus, String), Error> {
    let confine = || {
        for (resource, limit) in [(Resource::Data, MEMORY_LIMIT), (Resource::Core, 0)] {
            setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) })?;
        }
        Ok(set_parent_process_death_signal(Some(Signal::KILL))?)
    };
    // SAFETY: the closure only makes system calls: it neither allocates nor locks between fork and exec.
    unsafe { command.pre_exec(confine) };
    let mut child = match command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(ImageError::NoConverter.into()),
        spawned => spawned?,
    };

    // The pipe closes when the program ends, which gives us something to wait on with a deadline.
    let mut stderr = child.stderr.take().expect("standard error is piped");
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let mut message = Vec::new();
        let read = stderr.by_ref().take(MESSAGE_LIMIT).read_to_end(&mut message);
        let _ = sender.send(read.and_then(|_| io::copy(&mut stderr, &mut io::sink())).map(|_| message));
    });
    let message = receiver.recv_timeout(time_limit);
    if message.is_err() {
        child.kill()?;
    }
    let status = child.wait()?;
    let message = message.map_err(|_| ImageError::TimedOut)??;
    Ok((status, String::from_utf8_lossy(&message).into_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_past_its_time_is_killed() {
        let result = run(Command::new("sleep").arg("1000"), Duration::from_millis(10));
        assert!(matches!(result, Err(Error::Image(ImageError::TimedOut))));
    }

    #[test]
    fn a_run_has_the_memory_limit() {
        let (_, message) = run(Command::new("sh").args(["-c", "ulimit -d >&2"]), BASE_TIME_LIMIT).unwrap();
        assert_eq!(message.trim(), (MEMORY_LIMIT / 1024).to_string());
    }
}
