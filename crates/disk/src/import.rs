//! Turning an upload into a sparse raw file.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use uuid::Uuid;

use crate::local::directory::Staged;
use crate::{DiskInfo, Error, MAX_DISK_SIZE, Store, qcow2};

const BLOCK_BYTES: usize = 4096;
const CHUNK_BYTES: usize = 1 << 20;

const CONVERT: &str = "convert it with `qemu-img convert -O qcow2`";
const UNPACK: &str = "decompress it first";

/// Formats that would import as raw and then fail to boot: magic, name and cure.
const FOREIGN: &[(&[u8], &str, &str)] = &[
    (b"KDMV", "VMDK", CONVERT),
    (b"COWD", "VMDK", CONVERT),
    (b"# Disk DescriptorFile", "VMDK", CONVERT),
    (b"vhdxfile", "VHDX", CONVERT),
    (b"conectix", "VHD", CONVERT),
    (b"<<< ", "VDI", CONVERT),
    (b"QED\0", "QED", CONVERT),
    (b"\x1f\x8b\x08", "gzip", UNPACK),
    (b"\xfd7zXZ\0", "xz", UNPACK),
    (b"\x28\xb5\x2f\xfd", "zstd", UNPACK),
    (b"BZh", "bzip2", UNPACK),
    (b"PK\x03\x04", "zip", UNPACK),
];

/// Why an upload did not become an image.
#[derive(Debug, thiserror::Error)]
pub enum ImageError {
    #[error("the image is empty; import a raw or qcow2 disk image")]
    Empty,
    #[error("the file is in {format} format, not raw or qcow2; {cure}")]
    Unsupported { format: &'static str, cure: &'static str },
    #[error("the upload ended before its {0} bytes had arrived; try again")]
    Incomplete(u64),
    #[error("the upload failed: {0}; try again")]
    Upload(io::Error),
    #[error("the qcow2 image names a backing file; flatten it with `qemu-img convert -O qcow2`")]
    BackingFile,
    #[error("the qcow2 image keeps its data in another file; flatten it with `qemu-img convert -O qcow2`")]
    DataFile,
    #[error("the qcow2 image is encrypted; decrypt it with `qemu-img convert`")]
    Encrypted,
    #[error("the qcow2 image is damaged or cut short ({0}); examine it with `qemu-img check`")]
    Malformed(String),
    #[error("converting the qcow2 image took too long; convert it to raw and import that")]
    TimedOut,
    #[error("this host lacks qemu-img; ask the operator to install qemu-utils, or import a raw image")]
    NoConverter,
}

/// Imports `length` bytes, raw or qcow2, as the image `id`, with temporary files in `directory`. If that was done
/// before, `source` is not read.
pub fn import_image(
    store: &dyn Store,
    directory: &Path,
    id: Uuid,
    mut source: impl Read,
    length: u64,
) -> Result<DiskInfo, Error> {
    if store.info(id)?.is_some() {
        return store.add_image(id, &Staged::create(directory)?.path);
    }
    check_size(length)?;
    let upload = Staged::create(directory)?;
    let mut buffer = vec![0; CHUNK_BYTES];
    let mut qcow2_size = None;
    for offset in (0..length).step_by(CHUNK_BYTES) {
        let chunk = &mut buffer[..usize::try_from(length - offset).unwrap_or(CHUNK_BYTES).min(CHUNK_BYTES)];
        source.read_exact(chunk).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => ImageError::Incomplete(length),
            _ => ImageError::Upload(error),
        })?;
        if offset == 0 {
            qcow2_size = identify(chunk)?;
        }
        write_sparse(&upload.file, chunk, offset)?;
    }
    upload.file.set_len(length)?;

    let (raw, size) = match qcow2_size {
        Some(size) => (qcow2::convert(directory, &upload, size)?, size),
        None => (upload, length),
    };
    raw.file.set_len(size)?;
    raw.file.sync_all()?;
    store.add_image(id, &raw.path)
}

/// Returns the virtual size of a qcow2 image, and nothing for a raw one.
fn identify(start: &[u8]) -> Result<Option<u64>, Error> {
    if let Some(&(_, format, cure)) = FOREIGN.iter().find(|(magic, ..)| start.starts_with(magic)) {
        return Err(ImageError::Unsupported { format, cure }.into());
    }
    if !start.starts_with(qcow2::MAGIC) {
        return Ok(None);
    }
    let size = qcow2::vet_header(start)?;
    check_size(size)?;
    Ok(Some(size))
}

fn check_size(size: u64) -> Result<(), Error> {
    match size {
        0 => Err(ImageError::Empty.into()),
        1..=MAX_DISK_SIZE => Ok(()),
        _ => Err(Error::TooLarge(size)),
    }
}

/// Writes each run of blocks that are not all zeros.
fn write_sparse(file: &File, chunk: &[u8], offset: u64) -> io::Result<()> {
    let zeros = [0; BLOCK_BYTES];
    let blank: Vec<bool> = chunk.chunks(BLOCK_BYTES).map(|block| *block == zeros[..block.len()]).collect();
    let mut start = 0;
    for run in blank.chunk_by(|left, right| left == right) {
        let end = (start + run.len() * BLOCK_BYTES).min(chunk.len());
        if !run[0] {
            file.write_all_at(&chunk[start..end], offset + start as u64)?;
        }
        start = end;
    }
    Ok(())
}
