//! An initramfs, as the kernel reads it: `newc` archives one after another, each compressed or not, with zeros between.

use crate::programs::Programs;
use crate::unpack::{decoder, is_packed};
use rackshare_filesystems::Fault;
use std::io::{self, BufRead, BufReader, Read};

const NEWC: &[u8] = b"07070";
const HEADER_BYTES: usize = 110;
const MAX_NAME_BYTES: usize = 4096;
const MAX_UNPACKED_BYTES: u64 = 8 << 30;
const LZ4: [u8; 4] = *b"\x02\x21\x4c\x18";
const LZ4_BLOCK_BYTES: usize = 8 << 20;

pub(crate) fn read(path: &str, mut bytes: &[u8], programs: &mut Programs) -> Result<(), Fault> {
    while skip_zeros(&mut bytes).map_err(|error| unreadable(path, error))? {
        if bytes.starts_with(NEWC) {
            entry(path, &mut bytes, programs)?;
        } else if bytes.starts_with(&LZ4) {
            let lz4 = Lz4 { packed: &mut bytes, block: vec![0; LZ4_BLOCK_BYTES], unread: 0..0 };
            archives(path, lz4, programs)?;
        } else if is_packed(bytes) {
            archives(path, BufReader::with_capacity(64 << 10, decoder(path, &mut bytes)?), programs)?;
        } else {
            return Err(Fault::unsupported(path, "it is no cpio archive that is plain or in gzip, LZ4, xz or zstd"));
        }
    }
    Ok(())
}

/// Uncompressed ones, up to the end of the stream.
fn archives(path: &str, stream: impl BufRead, programs: &mut Programs) -> Result<(), Fault> {
    let mut stream = stream.take(MAX_UNPACKED_BYTES);
    let mut all = || {
        while skip_zeros(&mut stream).map_err(|error| unreadable(path, error))? {
            entry(path, &mut stream, programs)?;
        }
        Ok(())
    };
    match (all(), stream.limit()) {
        (_, 0) => Err(Fault::TooLarge { what: format!("{path}, unpacked,"), limit: MAX_UNPACKED_BYTES }),
        (outcome, _) => outcome,
    }
}

fn unreadable(path: &str, error: io::Error) -> Fault {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => Fault::damaged(path, "an archive is cut short"),
        _ => Fault::damaged(path, error),
    }
}

/// Whether anything follows them.
fn skip_zeros(stream: &mut impl BufRead) -> io::Result<bool> {
    loop {
        let bytes = stream.fill_buf()?;
        match bytes.iter().take_while(|&&byte| byte == 0).count() {
            0 => return Ok(!bytes.is_empty()),
            zeros => stream.consume(zeros),
        }
    }
}

/// The padding after its contents is left unread.
fn entry(path: &str, stream: &mut dyn BufRead, programs: &mut Programs) -> Result<(), Fault> {
    let damaged = |error| unreadable(path, error);
    let mut header = [0; HEADER_BYTES];
    stream.read_exact(&mut header).map_err(damaged)?;
    let field = |index: usize| usize::from_str_radix(str::from_utf8(&header[6 + 8 * index..][..8]).ok()?, 16).ok();
    let (true, [Some(mode), Some(links), Some(size), Some(name_bytes @ 1..=MAX_NAME_BYTES)]) =
        (header.starts_with(NEWC), [1, 4, 6, 11].map(field))
    else {
        return Err(Fault::damaged(path, "an archive has a header that makes no sense"));
    };
    let mut name = vec![0; (HEADER_BYTES + name_bytes).next_multiple_of(4) - HEADER_BYTES];
    stream.read_exact(&mut name).map_err(damaged)?;
    let name = String::from_utf8_lossy(name.split(|&byte| byte == 0).next().unwrap_or_default());

    let mut contents = stream.take(size as u64);
    // Only one of a file's hard links carries its contents.
    if mode & 0o170_000 == 0o100_000 && (size > 0 || links < 2) {
        let name = format!("/{}", name.trim_start_matches("./").trim_start_matches('/'));
        programs.add(&name, mode & 0o111 != 0, size, &mut |buffer| contents.read_exact(buffer).map_err(damaged))?;
    }
    io::copy(&mut contents, &mut io::sink()).map_err(damaged)?;
    if contents.limit() > 0 { Err(damaged(io::ErrorKind::UnexpectedEof.into())) } else { Ok(()) }
}

/// LZ4's legacy frame: blocks, each after its length. It has no end, so the kernel stops at a length of zero.
struct Lz4<'r, 'b> {
    packed: &'r mut &'b [u8],
    block: Vec<u8>,
    unread: std::ops::Range<usize>,
}

impl BufRead for Lz4<'_, '_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.unread.is_empty()
            && let Some((&length, rest)) = self.packed.split_first_chunk().filter(|(length, _)| **length != [0; 4])
        {
            *self.packed = rest;
            if length != LZ4 {
                let block = self.packed.split_off(..u32::from_le_bytes(length) as usize);
                let block = block.ok_or(io::ErrorKind::UnexpectedEof)?;
                self.unread = 0..lz4_flex::block::decompress_into(block, &mut self.block).map_err(io::Error::other)?;
            }
        }
        Ok(&self.block[self.unread.clone()])
    }

    fn consume(&mut self, count: usize) {
        self.unread.start += count;
    }
}

impl Read for Lz4<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?.read(buffer).inspect(|&count| self.consume(count))
    }
}
