use std::io;

/// Why an upload did not become an image. The text names no host path, so tenants may read it.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the image is empty; import a disk image")]
    Empty,
    #[error("the file is {what}; {cure}")]
    Unsupported { what: &'static str, cure: &'static str },
    #[error("the {format} image {need}; make one file of it with `qemu-img convert -O qcow2`, and import that")]
    NotWhole { format: &'static str, need: &'static str },
    #[error("the qcow2 image is encrypted; decrypt it with `qemu-img convert`")]
    Encrypted,
    #[error("the {format} file is damaged or cut short ({detail}); fetch or make it again")]
    Damaged { format: &'static str, detail: String },
    #[error(
        "the disk is larger than the {0} bytes that there is room for; \
         shrink it, delete images or volumes, or ask an operator for a larger quota (max_storage_gb)"
    )]
    TooLarge(u64),
    #[error(
        "the file's checksum is {actual}, not {expected}; fetch it again, or check that the checksum is this file's"
    )]
    WrongChecksum { expected: String, actual: String },
    #[error("the upload does not go on from the {0} bytes that have arrived; ask where it stands")]
    Misplaced(u64),
    #[error("{0} took too long over the file; convert it to raw and import that")]
    TimedOut(&'static str),
    #[error("the import was cancelled")]
    Cancelled,
    #[error("the provisioner lacks {program}; ask an operator to install {package}, or import a raw image")]
    NoProgram { program: &'static str, package: &'static str },
    #[error("the provisioner's disk is full; delete images or volumes, or ask an operator for more space")]
    Full,
    #[error("the provisioner's storage failed: {0}")]
    Io(io::Error),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::Full,
            _ => Self::Io(error),
        }
    }
}
