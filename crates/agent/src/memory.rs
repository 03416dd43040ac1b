//! Leaving nothing in memory of what ran before the stage.

use crate::init::say;
use anyhow::{Context, Result, ensure};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::AsRawFd;

const SYSLOG_READ_ALL: i32 = 3;
/// On x86-64 the kernel leaves this much unused, since firmware has been known to write there.
const LOW_BYTES: usize = 1 << 20;

pub(crate) fn scrub() -> Result<()> {
    check_that_the_kernel_cleared()?;
    if cfg!(target_arch = "x86_64") { clear_low_memory().context("cannot clear the first MiB") } else { Ok(()) }
}

/// The ranges of `/proc/iomem`, and whether each is plain RAM.
pub(crate) fn regions(iomem: &str) -> impl Iterator<Item = (Range<u64>, bool)> {
    iomem.lines().filter_map(|line| {
        let (range, name) = line.trim_start().split_once(" : ")?;
        let (first, last) = range.split_once('-')?;
        let range = u64::from_str_radix(first, 16).ok()?..u64::from_str_radix(last, 16).ok()?.saturating_add(1);
        Some((range, name == "System RAM"))
    })
}

/// `memtest=1` zeroes what is free before the kernel's first allocations, and `init_on_free` each page that it gets later.
fn check_that_the_kernel_cleared() -> Result<()> {
    let mut log = vec![0_u8; 8 << 20];
    // SAFETY: the buffer is given with its size.
    let length = unsafe { libc::klogctl(SYSLOG_READ_ALL, log.as_mut_ptr().cast(), i32::try_from(log.len())?) };
    let log = String::from_utf8_lossy(&log[..usize::try_from(length).context("cannot read the kernel's log")?]);
    let is_cleared = log.lines().any(|line| line.contains("mem auto-init:") && line.contains("heap free:on"))
        && (log.contains("early_memtest: # of tests") || !cfg!(target_arch = "x86_64"));
    ensure!(is_cleared, "the kernel did not clear memory; start it with the stage's own command line");
    Ok(())
}

/// The kernel keeps only its real-mode code there, for starting processors and waking up, which the stage does no more.
fn clear_low_memory() -> io::Result<()> {
    let memory = match File::options().read(true).write(true).open("/dev/mem") {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            say("under Secure Boot only the power cycle clears the first MiB of memory");
            return Ok(());
        }
        memory => memory?,
    };
    let iomem = fs::read_to_string("/proc/iomem")?;
    for (range, _) in regions(&iomem).filter(|(range, is_ram)| *is_ram && range.start < LOW_BYTES as u64) {
        let low = |address| usize::try_from(address).map_or(LOW_BYTES, |address| address.min(LOW_BYTES));
        let (start, end) = (low(range.start), low(range.end));
        // SAFETY: the mapping is new, holds the range, and is used for nothing else. A `write` there would be dropped.
        unsafe {
            let map = libc::mmap(std::ptr::null_mut(), end, libc::PROT_WRITE, libc::MAP_SHARED, memory.as_raw_fd(), 0);
            if map == libc::MAP_FAILED {
                return Err(io::Error::last_os_error());
            }
            map.cast::<u8>().add(start).write_bytes(0, end - start);
            libc::munmap(map, end);
        }
    }
    Ok(())
}
