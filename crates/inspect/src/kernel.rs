//! A kernel's file, in the form that both kexec and UEFI take.

use crate::pe::{HEAD_BYTES, Program, number};
use crate::shelf::Spot;
use crate::text::after_each;
use crate::unpack::{is_packed, unpack};
use rackshare_facts::Architecture;
use rackshare_filesystems::confined::Outbox;
use rackshare_filesystems::{Fault, File};

const MAX_BYTES: u64 = 256 << 20;

pub(crate) struct KernelFile<'a> {
    pub(crate) architecture: Architecture,
    pub(crate) version: String,
    pub(crate) signed: bool,
    body: Body<'a>,
}

enum Body<'a> {
    OnDisk(File<'a>),
    InMemory(Vec<u8>),
}

impl<'a> KernelFile<'a> {
    pub(crate) fn open(spot: &'a Spot) -> Result<Self, Fault> {
        let mut file = spot.open(MAX_BYTES)?;
        let head = file.part(0, HEAD_BYTES)?;
        let unknown = || Fault::unsupported(&spot.path, "it is not a Linux kernel for x86-64 or aarch64");
        let signed = |head: &[u8], size| Program::parse(head, size).is_some_and(|program| program.signatures.is_some());
        if has(&head, 0x202, b"HdrS") {
            let is_64_bit = number::<2>(&head, 0x236).is_some_and(|load_flags| load_flags & 1 == 1);
            let version = number::<2>(&head, 0x20e).and_then(|at| first_word(head.get(0x200 + at..)?));
            let version = version.filter(|_| is_64_bit).ok_or_else(unknown)?;
            let signed = signed(&head, file.size);
            return Ok(Self { architecture: Architecture::X86_64, version, signed, body: Body::OnDisk(file) });
        }
        let stored = match (has(&head, 4, b"zimg"), number::<4>(&head, 8), number::<4>(&head, 12)) {
            // A UEFI program that unpacks the kernel, and that kexec does not take.
            (true, Some(start), Some(length)) => file.part(start, length)?,
            _ if is_packed(&head) || has(&head, 0x38, b"ARMd") => file.into_bytes()?,
            _ => return Err(unknown()),
        };
        let image = unpack(&spot.path, stored, MAX_BYTES)?;
        let version = after_each(&image, b"Linux version ").find_map(first_word);
        let version = version.filter(|_| has(&image, 0x38, b"ARMd")).ok_or_else(unknown)?;
        let signed = signed(&image, image.len());
        Ok(Self { architecture: Architecture::Aarch64, version, signed, body: Body::InMemory(image) })
    }

    pub(crate) fn send(self, outbox: &mut Outbox) -> Result<(), Fault> {
        match self.body {
            Body::OnDisk(mut file) => {
                outbox.begin(file.size);
                outbox.copy(&mut file)?;
            }
            Body::InMemory(image) => outbox.send(&image),
        }
        Ok(())
    }
}

fn has(bytes: &[u8], at: usize, magic: &[u8]) -> bool {
    bytes.get(at..).is_some_and(|bytes| bytes.starts_with(magic))
}

/// If it could be a version, which has at most 64 bytes.
fn first_word(bytes: &[u8]) -> Option<String> {
    let word: String = bytes.iter().take(64).take_while(|c| c.is_ascii_graphic()).map(|&c| char::from(c)).collect();
    word.starts_with(|c: char| c.is_ascii_digit()).then_some(word)
}
