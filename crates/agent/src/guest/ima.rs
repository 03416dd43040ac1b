//! The kernel's measurements: the policy that asks for them, and their log.

use anyhow::{Context, Result};
use rustix::mount::{MountFlags, mount};
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

const SECURITY: &str = "/sys/kernel/security";

/// With no condition, they hold for every user and file system. The first rule that fits decides, so none that the
/// system adds later can exempt anything.
const POLICY: &str = "measure func=BPRM_CHECK\n\
                      measure func=MMAP_CHECK mask=MAY_EXEC\n\
                      measure func=MODULE_CHECK\n\
                      measure func=KEXEC_KERNEL_CHECK\n";

/// The kernel takes a rule with each write, and puts all or none in force when the file is closed.
pub(super) fn load_policy() -> Result<()> {
    mount("securityfs", SECURITY, "securityfs", MountFlags::NOSUID, None).context("the kernel has no securityfs")?;
    fs::write(format!("{SECURITY}/ima/policy"), POLICY).map_err(|error| {
        let reason = match error.kind() {
            io::ErrorKind::PermissionDenied => "the kernel has no IMA, or takes only a signed policy",
            _ => "the kernel needs IMA",
        };
        anyhow::Error::new(error).context(reason)
    })
}

/// The kernel walks its whole list to find an offset, so the file is only read onwards, and when the count has moved.
pub(super) struct Log {
    file: File,
    count_file: File,
    /// As text, when `file` was last read to its end.
    count: Option<[u8; 24]>,
    /// What the verifier may ask for again, and where that begins.
    tail: Vec<u8>,
    offset: u64,
}

impl Log {
    pub(super) fn open() -> Result<Self> {
        let open = |name: &str| File::open(format!("{SECURITY}/ima/{name}")).with_context(|| format!("IMA's {name}"));
        Ok(Self::new(open("binary_runtime_measurements")?, open("runtime_measurements_count")?))
    }

    fn new(file: File, count_file: File) -> Self {
        Self { file, count_file, count: None, tail: Vec::new(), offset: 0 }
    }

    /// Everything from `offset` on. The kernel lists and counts an entry before it extends the PCR.
    pub(super) fn since(&mut self, offset: u64) -> io::Result<&[u8]> {
        let verified = offset.checked_sub(self.offset).and_then(|bytes| usize::try_from(bytes).ok());
        match verified.filter(|bytes| *bytes <= self.tail.len()) {
            Some(0) => {}
            Some(bytes) => self.tail = self.tail.split_off(bytes),
            None => {
                self.file.seek(SeekFrom::Start(offset))?;
                (self.tail, self.count) = (Vec::new(), None);
            }
        }
        self.offset = offset;
        let mut count = [0; 24];
        self.count_file.read_at(&mut count, 0)?;
        if self.count != Some(count) {
            self.file.read_to_end(&mut self.tail)?;
            self.count = Some(count);
        }
        Ok(&self.tail)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn serves_any_offset_and_reads_on_when_the_count_moves() {
        let root = crate::sysfs::tree(&[("log", "abcd"), ("count", "1\n")]);
        let path = |name| root.path().join(name);
        let mut log = Log::new(File::open(path("log")).unwrap(), File::open(path("count")).unwrap());
        for (offset, rest) in [(2, "cd"), (0, "abcd"), (3, "d"), (9, ""), (4, "")] {
            assert_eq!(log.since(offset).unwrap(), rest.as_bytes());
        }
        fs::write(path("log"), "abcdef").unwrap();
        assert_eq!(log.since(4).unwrap(), b"");
        fs::write(path("count"), "2\n").unwrap();
        assert_eq!(log.since(4).unwrap(), b"ef");
    }
}
