//! The log as text. It holds all that the binary one does, so it is turned into that.

use crate::{Reason, Refusal};

fn push_sized(to: &mut Vec<u8>, parts: &[&[u8]]) -> Option<()> {
    to.extend(u32::try_from(parts.iter().map(|part| part.len()).sum::<usize>()).ok()?.to_le_bytes());
    parts.iter().for_each(|part| to.extend_from_slice(part));
    Some(())
}

fn split(bytes: &[u8], at: Option<usize>) -> Option<(&[u8], &[u8])> {
    at.map(|at| (&bytes[..at], &bytes[at + 1..]))
}

fn push_line(log: &mut Vec<u8>, line: &[u8]) -> Option<()> {
    let mut words = line.trim_ascii_start().splitn(5, |byte| *byte == b' ');
    let mut word = || words.next();
    let (pcr, sha1, template, digest, rest) = (word()?, word()?, word()?, word()?, word()?);
    log.extend(str::from_utf8(pcr).ok()?.parse::<u32>().ok()?.to_le_bytes());
    log.extend(<[u8; 20] as hex::FromHex>::from_hex(sha1).ok()?);
    push_sized(log, &[template])?;
    if template == b"ima" {
        log.extend(<[u8; 20] as hex::FromHex>::from_hex(digest).ok()?);
        return push_sized(log, &[rest]);
    }
    let (hash, digest) = split(digest, digest.iter().position(|byte| *byte == b':'))?;
    let mut data = Vec::new();
    push_sized(&mut data, &[hash, b":\0", &hex::decode(digest).ok()?])?;
    if template == b"ima-ng" {
        push_sized(&mut data, &[rest, b"\0"])?;
    } else {
        let (name, third) = split(rest, rest.iter().rposition(|byte| *byte == b' ')).unwrap_or((rest, &[]));
        push_sized(&mut data, &[name, b"\0"])?;
        push_sized(&mut data, &[&hex::decode(third).ok()?])?;
    }
    push_sized(log, &[&data])
}

/// The binary form of `ascii_runtime_measurements`.
pub fn from_ascii(text: &[u8]) -> Result<Vec<u8>, Refusal> {
    let mut log = Vec::with_capacity(text.len());
    for (number, line) in (1_usize..).zip(text.split(|byte| *byte == b'\n')).filter(|(_, line)| !line.is_empty()) {
        push_line(&mut log, line)
            .ok_or_else(|| Reason::Malformed.because(format!("line {number} of the IMA log is not an entry")))?;
    }
    Ok(log)
}
