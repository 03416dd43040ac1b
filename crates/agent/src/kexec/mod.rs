//! Starting another kernel. `kexec_file_load` is the one way that Secure Boot allows.

mod arm;
mod device_tree;

use anyhow::{Context, Result, bail, ensure};
use rackshare_tpm::Digest;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::system::{RebootCommand, reboot};
use sha2::{Digest as _, Sha256};
use std::ffi::CString;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsRawFd;

/// Of either file. The kernel reads no more.
const MAX_BYTES: u64 = 2 << 30;
const KEXEC_FILE_NO_INITRAMFS: libc::c_ulong = 4;

pub(crate) struct Received {
    pub(crate) file: File,
    pub(crate) digest: Option<Digest>,
}

pub(crate) fn load(kernel: File, initrd: File, command_line: &str) -> Result<()> {
    let command_line = CString::new(command_line).context("the command line holds a zero byte")?;
    // Debian builds its kernel for ARM without `kexec_file_load`.
    if cfg!(target_arch = "aarch64") {
        return arm::load(kernel, initrd, &command_line);
    }
    let line = command_line.as_bytes_with_nul();
    let flags = if initrd.metadata()?.len() == 0 { KEXEC_FILE_NO_INITRAMFS } else { 0 };
    // SAFETY: the files are open, and the command line is given with its size.
    let status = unsafe {
        libc::syscall(
            libc::SYS_kexec_file_load,
            kernel.as_raw_fd(),
            initrd.as_raw_fd(),
            line.len(),
            line.as_ptr(),
            flags,
        )
    };
    if status == 0 {
        return Ok(());
    }
    let error = io::Error::last_os_error();
    match error.raw_os_error() {
        Some(libc::EPERM | libc::EKEYREJECTED | libc::ENOKEY | libc::ENODATA) => {
            bail!("Secure Boot is on, and the kernel is not signed by a key that the stage trusts: {error}")
        }
        Some(libc::ENOEXEC) => bail!("kexec cannot start a kernel of this format on x86_64"),
        _ => bail!("kexec refused the kernel: {error}"),
    }
}

/// Returns only if it fails.
pub(crate) fn start() -> io::Error {
    reboot(RebootCommand::Kexec).map_or_else(io::Error::from, |()| io::Error::other("kexec returned"))
}

/// Reads all of the bytes, even if it fails.
pub(crate) fn receive(payload: &mut impl Read, bytes: u64, is_measured: bool) -> Result<Received> {
    let mut part = payload.take(bytes);
    let mut keep = || {
        ensure!(bytes <= MAX_BYTES, "it is over {} GiB", MAX_BYTES >> 30);
        let mut file = File::from(memfd_create("kexec", MemfdFlags::CLOEXEC)?);
        let (mut buffer, mut hasher) = (vec![0; 256 << 10], is_measured.then(Sha256::new));
        while part.limit() > 0 {
            let length = part.read(&mut buffer)?;
            ensure!(length > 0, "the connection ended");
            io::Write::write_all(&mut file, &buffer[..length])?;
            hasher.iter_mut().for_each(|hasher| hasher.update(&buffer[..length]));
        }
        Ok(Received { file, digest: hasher.map(|hasher| Digest(hasher.finalize().into())) })
    };
    let file = keep();
    io::copy(&mut part, &mut io::sink())?;
    file
}
