//! Checking and stripping the agent, which may be for another architecture than the host's tools know.

use anyhow::{Context, Result, ensure};
use rackshare_facts::Architecture;

const HEADER_BYTES: usize = 64;
const SEGMENT_HEADER_BYTES: usize = 56;
const INTERPRETER: usize = 3;

/// An ELF file up to the end of its last segment, with no mention of sections.
pub(crate) fn stripped(elf: &[u8], architecture: Architecture) -> Result<Vec<u8>> {
    ensure!(elf.len() >= HEADER_BYTES && elf.starts_with(b"\x7fELF\x02\x01"), "it is not a 64-bit Linux program");
    let number = |bytes: &[u8]| bytes.iter().rev().fold(0, |number, &byte| number << 8 | usize::from(byte));
    let machine = match architecture {
        Architecture::X86_64 => 62,
        Architecture::Aarch64 => 183,
    };
    ensure!(number(&elf[18..20]) == machine, "it was not built for {architecture}");

    let segments = elf.get(number(&elf[32..40])..).unwrap_or_default();
    let segments = segments.get(..number(&elf[56..58]) * SEGMENT_HEADER_BYTES).context("it is cut short")?;
    let mut end = HEADER_BYTES;
    for segment in segments.chunks(SEGMENT_HEADER_BYTES) {
        ensure!(number(&segment[..4]) != INTERPRETER, "it needs shared libraries, which rackshare-agent does not");
        end = end.max(number(&segment[8..16]).saturating_add(number(&segment[32..40])));
    }
    let mut stripped = elf.get(..end).context("it is cut short")?.to_vec();
    stripped[40..48].fill(0);
    stripped[58..64].fill(0);
    Ok(stripped)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For x86-64, with one segment of 200 bytes.
    fn program(segment_type: u8) -> Vec<u8> {
        let mut elf = vec![0; 300];
        elf[..6].copy_from_slice(b"\x7fELF\x02\x01");
        for (at, byte) in [(18, 62), (32, 64), (40, 200), (56, 1), (60, 1), (64, segment_type), (96, 200)] {
            elf[at] = byte;
        }
        elf
    }

    #[test]
    fn keeps_only_the_segments() {
        let stripped = stripped(&program(1), Architecture::X86_64).unwrap();
        assert_eq!((stripped.len(), stripped[40], stripped[60]), (200, 0, 0));
    }

    #[test]
    fn refuses_what_could_not_run() {
        for (elf, architecture, reason) in [
            (&program(1)[..], Architecture::Aarch64, "not built for aarch64"),
            (&program(3)[..], Architecture::X86_64, "shared libraries"),
            (&program(1)[..150], Architecture::X86_64, "cut short"),
            (b"#!/bin/sh\n", Architecture::X86_64, "not a 64-bit"),
        ] {
            assert!(stripped(elf, architecture).unwrap_err().to_string().contains(reason), "{reason}");
        }
    }
}
