//! Taking the guard out of the initramfs, and the tenant's payload to its place.

use anyhow::{Context, Result, anyhow};
use rackshare_stage::guard::Guard;
use rackshare_stage::guest;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;

/// Where the payload waits for the system's `/run`.
const WAITING_PAYLOAD: &str = "/rackshare/payload";

/// The guard is empty for a system that was not attested.
pub(super) fn take_guard() -> Result<Guard> {
    let Some(json) = take(guest::GUARD).context(guest::GUARD)? else { return Ok(Guard::default()) };
    // The parser's own message could quote a key.
    let mut guard: Guard =
        serde_json::from_slice(&json).map_err(|_| anyhow!("the guard is not for this version of the agent"))?;
    if let Some(payload) = guard.payload.take() {
        write(WAITING_PAYLOAD, payload.as_bytes()).context(WAITING_PAYLOAD)?;
    }
    Ok(guard)
}

pub(super) fn place_payload() -> Result<()> {
    let payload = take(WAITING_PAYLOAD).context(WAITING_PAYLOAD)?;
    payload.map_or(Ok(()), |payload| write(guest::PAYLOAD, &payload)).context(guest::PAYLOAD)
}

fn take(path: &str) -> io::Result<Option<Vec<u8>>> {
    let contents = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        contents => contents?,
    };
    // The kernel does not clear the pages that it frees.
    File::options().write(true).open(path)?.write_all(&vec![0; contents.len()])?;
    fs::remove_file(path)?;
    Ok(Some(contents))
}

fn write(path: &str, contents: &[u8]) -> io::Result<()> {
    File::options().write(true).create_new(true).mode(0o600).open(path)?.write_all(contents)
}
