//! Sanitize and Format NVM, as in the NVM Express Base Specification.

use super::erase::Eraser;
use anyhow::{Context, Result, bail, ensure};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

const GET_LOG_PAGE: u8 = 0x02;
const IDENTIFY: u8 = 0x06;
const FORMAT: u8 = 0x80;
const SANITIZE: u8 = 0x84;

// What to identify.
const NAMESPACE: u32 = 0x00;
const CONTROLLER: u32 = 0x01;
const ATTACHED_NAMESPACES: u32 = 0x02;
const ALLOCATED_NAMESPACES: u32 = 0x10;

// Bytes of a controller's identity, and their bits.
const OACS: usize = 256;
const CAN_FORMAT: u8 = 1 << 1;
const MANAGES_NAMESPACES: u8 = 1 << 3;
const SANICAP: usize = 328;
const CAN_CRYPTO_ERASE: u8 = 1 << 0;
const CAN_BLOCK_ERASE: u8 = 1 << 1;
const FNA: usize = 524;
const FORMATS_ALL_TOGETHER: u8 = 0b11;
const REFUSES_ALL_NAMESPACES: u8 = 1 << 3;

// Sanitize's actions, and its states.
const EXIT_FAILURE: u32 = 1;
const BLOCK_ERASE: u32 = 2;
const CRYPTO_ERASE: u32 = 4;
const ALLOW_EXIT_FAILURE: u32 = 1 << 3;
const SANITIZE_LOG: u32 = 0x81;
const SUCCEEDED: [u8; 2] = [1, 4];
const IN_PROGRESS: u8 = 2;
const FAILED: u8 = 3;

const ERASE_USER_DATA: u32 = 1 << 9;
const ALL_NAMESPACES: u32 = u32::MAX;
const PATIENCE_MS: u32 = 12 * 3600 * 1000;

/// Linux's `nvme_passthru_cmd`.
#[repr(C)]
#[derive(Default)]
struct Passthrough {
    opcode: u8,
    flags: [u8; 3],
    namespace: u32,
    dwords_2_3: [u32; 2],
    metadata: u64,
    data: u64,
    metadata_bytes: u32,
    data_bytes: u32,
    dword_10: u32,
    dwords_11_15: [u32; 5],
    timeout_ms: u32,
    result: u32,
}

/// Sends an admin command: its opcode, namespace, dword 10 and room for its data.
struct Controller<F>(F);

pub(super) fn open(path: &Path) -> io::Result<impl Eraser + use<>> {
    let file = File::options().read(true).write(true).open(path)?;
    Ok(Controller(move |opcode, namespace, dword_10, data: &mut [u8]| {
        let mut command = Passthrough { opcode, namespace, dword_10, ..Passthrough::default() };
        if !data.is_empty() {
            (command.data, command.data_bytes) = (data.as_mut_ptr() as u64, u32::try_from(data.len())?);
        }
        command.timeout_ms = if opcode == FORMAT { PATIENCE_MS } else { 0 };
        // SAFETY: the request takes this structure, whose buffer is given with its size.
        match unsafe { libc::ioctl(file.as_raw_fd(), libc::_IOWR::<Passthrough>(b'N'.into(), 0x41), &raw mut command) }
        {
            0 => Ok(()),
            ..0 => Err(io::Error::last_os_error()).with_context(|| format!("NVMe command {opcode:#x} failed")),
            status => bail!("NVMe command {opcode:#x} ended with status {status:#x}"),
        }
    }))
}

impl<F: FnMut(u8, u32, u32, &mut [u8]) -> Result<()>> Controller<F> {
    fn identify(&mut self, what: u32, namespace: u32) -> Result<Vec<u8>> {
        let mut data = vec![0; 4096];
        self.0(IDENTIFY, namespace, what, &mut data)?;
        Ok(data)
    }

    fn namespaces(&mut self, which: u32) -> Result<Vec<u32>> {
        let list = self.identify(which, 0)?;
        Ok(list.as_chunks().0.iter().copied().map(u32::from_le_bytes).take_while(|&id| id != 0).collect())
    }

    /// Whether the last sanitize succeeded. One goes on even after a loss of power, and a failed one blocks writes.
    fn await_sanitize(&mut self) -> Result<bool> {
        let began = Instant::now();
        loop {
            let mut log = [0; 512];
            let last_dword = 127;
            self.0(GET_LOG_PAGE, ALL_NAMESPACES, last_dword << 16 | SANITIZE_LOG, &mut log)?;
            match log[2] & 7 {
                IN_PROGRESS => ensure!(began.elapsed().as_millis() < PATIENCE_MS.into(), "its sanitize does not end"),
                FAILED => return self.0(SANITIZE, 0, EXIT_FAILURE, &mut []).map(|()| false),
                state => return Ok(SUCCEEDED.contains(&state)),
            }
            thread::sleep(Duration::from_millis(100));
        }
    }

    fn sanitize(&mut self, action: u32) -> Result<bool> {
        Ok(self.0(SANITIZE, 0, action | ALLOW_EXIT_FAILURE, &mut []).is_ok() && self.await_sanitize()?)
    }

    /// Keeps each namespace's block size, metadata and protection.
    fn format(&mut self, attributes: u8) -> Result<()> {
        let together = attributes & FORMATS_ALL_TOGETHER != 0 && attributes & REFUSES_ALL_NAMESPACES == 0;
        let mut formats = Vec::new();
        for namespace in self.namespaces(ATTACHED_NAMESPACES)? {
            let identity = self.identify(NAMESPACE, namespace)?;
            let (size, protection) = (u32::from(identity[26]), u32::from(identity[29]));
            formats.push((namespace, size & 0x1f | (protection & 0xf) << 5 | (size >> 5 & 3) << 12));
        }
        if together && formats.iter().all(|(_, format)| *format == formats[0].1) {
            formats = formats.first().map(|&(_, format)| (ALL_NAMESPACES, format)).into_iter().collect();
        }
        formats
            .into_iter()
            .try_for_each(|(namespace, format)| self.0(FORMAT, namespace, format | ERASE_USER_DATA, &mut []))
    }
}

impl<F: FnMut(u8, u32, u32, &mut [u8]) -> Result<()>> Eraser for Controller<F> {
    fn prepare(&mut self) -> Result<()> {
        if self.identify(CONTROLLER, 0)?[SANICAP] & 7 != 0 {
            self.await_sanitize()?;
        }
        Ok(())
    }

    fn erase(&mut self) -> Result<Option<&'static str>> {
        let identity = self.identify(CONTROLLER, 0)?;
        if identity[SANICAP] & CAN_BLOCK_ERASE != 0 && self.sanitize(BLOCK_ERASE)? {
            return Ok(Some("NVMe sanitize (block erase)"));
        }
        if identity[SANICAP] & CAN_CRYPTO_ERASE != 0 && self.sanitize(CRYPTO_ERASE)? {
            return Ok(Some("NVMe sanitize (crypto erase)"));
        }
        if identity[OACS] & CAN_FORMAT == 0 {
            return Ok(None);
        }
        // A format reaches no further than an overwrite.
        self.allow_overwrite()?;
        self.format(identity[FNA])?;
        Ok(Some("NVMe format"))
    }

    fn allow_overwrite(&mut self) -> Result<()> {
        if self.identify(CONTROLLER, 0)?[OACS] & MANAGES_NAMESPACES != 0 {
            let attached = self.namespaces(ATTACHED_NAMESPACES)?;
            if let Some(id) = self.namespaces(ALLOCATED_NAMESPACES)?.iter().find(|id| !attached.contains(id)) {
                bail!("its namespace {id} is detached, and it does not sanitize; attach or delete that namespace");
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A drive with namespaces 1 and 2 attached.
    #[derive(Default)]
    struct Drive {
        sanicap: u8,
        fna: u8,
        has_detached: bool,
        /// What the sanitize log says, each time that it is read.
        states: Vec<u8>,
    }

    type Command = (u8, u32, u32);

    /// The result, and every command that changes something.
    fn erase(mut drive: Drive) -> (Result<Option<&'static str>>, Vec<Command>) {
        let mut sent = Vec::new();
        let result = Controller(|opcode, namespace, dword_10, data: &mut [u8]| {
            match (opcode, dword_10) {
                (0x06, 0) => (data[26], data[29]) = (0b10_0001, 1),
                (0x06, 1) => (data[256], data[328], data[524]) = (0b1010, drive.sanicap, drive.fna),
                (0x06, list) => (data[0], data[4], data[8]) = (1, 2, 3 * u8::from(list == 0x10 && drive.has_detached)),
                (0x02, 0x007f_0081) => data[2] = drive.states.remove(0),
                _ => sent.push((opcode, namespace, dword_10)),
            }
            Ok(())
        })
        .erase();
        (result, sent)
    }

    #[test]
    fn sanitizes_and_waits() {
        let (method, sent) = erase(Drive { sanicap: 3, has_detached: true, states: vec![2, 1], ..Drive::default() });
        assert_eq!((method.unwrap(), sent), (Some("NVMe sanitize (block erase)"), vec![(0x84, 0, 0xa)]));
    }

    #[test]
    fn formats_each_namespace_as_it_was_after_a_failed_sanitize() {
        let (method, sent) = erase(Drive { sanicap: 1, states: vec![3], ..Drive::default() });
        assert_eq!(method.unwrap(), Some("NVMe format"));
        assert_eq!(sent, [(0x84, 0, 0xc), (0x84, 0, 1), (0x80, 1, 0x1221), (0x80, 2, 0x1221)]);
        assert_eq!(erase(Drive { fna: 1, ..Drive::default() }).1, [(0x80, u32::MAX, 0x1221)]);
    }

    #[test]
    fn a_namespace_out_of_reach_is_a_failure() {
        let (result, sent) = erase(Drive { has_detached: true, ..Drive::default() });
        assert!(result.unwrap_err().to_string().contains("namespace 3 is detached") && sent.is_empty());
    }
}
