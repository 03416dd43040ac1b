//! Unpacking a compressed upload into a sparse file.

use std::fs::File;
use std::io::{Read, Seek};
use std::path::Path;

use crate::format::{Compression, Format, HEAD_BYTES};
use crate::program::Program;
use crate::sparse::{Piece, Writer};
use crate::{Error, Step, Watcher, percent};

/// What a pipe holds, so that the program works on while we write.
const CHUNK_BYTES: usize = 64 << 10;

pub(crate) fn decompress(
    compression: Compression,
    from: &Path,
    to: &Path,
    max_size: u64,
    watcher: &dyn Watcher,
) -> Result<(), Error> {
    let (name, package, options): (_, _, &[&str]) = match compression {
        Compression::Gzip => ("gzip", "gzip", &[]),
        Compression::Xz => ("xz", "xz-utils", &["--threads=4"]),
        Compression::Zstd => ("zstd", "zstd", &["--long=30"]),
        Compression::Bzip2 => ("bzip2", "bzip2", &[]),
    };
    // The program shares this file's position, which tells how far it is.
    let mut input = File::open(from)?;
    let length = input.metadata()?.len();
    let mut program = Program::new(name, package, length);
    program.command.args(["--decompress", "--stdout"]).args(options).stdin(input.try_clone()?);
    let mut writer = Writer::new(File::create(to)?, 0)?;
    let (exit, ()) = program.run(watcher, |mut output| {
        let mut buffer = Vec::with_capacity(CHUNK_BYTES);
        output.by_ref().take(HEAD_BYTES as u64).read_to_end(&mut buffer)?;
        let format = Format::of_head(&buffer)?;
        if let Format::Compressed(_) = format {
            return Err(Error::Unsupported { what: "compressed twice", cure: "decompress it once, and import that" });
        }
        let mut filled = buffer.len();
        buffer.resize(CHUNK_BYTES, 0);
        while filled > 0 {
            if writer.length() + filled as u64 > format.longest_file(max_size) {
                return Err(Error::TooLarge(max_size));
            }
            writer.append(Piece::Data(&buffer[..filled]))?;
            watcher.progress(Step::Decompressing, percent(input.stream_position()?, length));
            filled = output.read(&mut buffer)?;
        }
        Ok(writer.flush()?)
    })?;
    exit.require_success(name)
}
