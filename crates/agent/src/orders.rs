//! What each order does.

use crate::devices::Devices;
use crate::init::{EFI_VARIABLES, say};
use crate::network::lldp::Neighbours;
use crate::{boot_menu, discover, disks, kexec};
use anyhow::{Context, Result, ensure};
use rackshare_facts::Erasure;
use rackshare_stage::{Answer, Order};
use std::io::BufRead;
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

const SYSLOG_READ_ALL: i32 = 3;

pub(crate) struct Node {
    devices: &'static Devices,
    neighbours: Neighbours,
    /// What has been erased and not written since, which a provisioner that restarts asks for again.
    /// An order holds the lock while it runs.
    erased: Mutex<Vec<Erasure>>,
}

impl Node {
    pub(crate) fn new(devices: &'static Devices, neighbours: Neighbours) -> Self {
        Self { devices, neighbours, erased: Mutex::default() }
    }

    /// Reads all of the order's bytes from `payload`, even if it fails.
    pub(crate) fn carry_out(
        &self,
        order: Order,
        payload: &mut impl BufRead,
        nic: &str,
        is_awaited: impl Fn() -> bool,
    ) -> Result<Answer> {
        let mut erased = self.erased.lock().unwrap_or_else(PoisonError::into_inner);
        ensure!(is_awaited(), "the connection ended before the order began");
        match order {
            Order::Discover { lldp_wait_s } => {
                self.devices.settle()?;
                let wait = Duration::from_secs(lldp_wait_s.into());
                let nics = discover::nics(&self.devices.nics(), nic, &self.neighbours, wait);
                return Ok(Answer::Discovered(Box::new(discover::hardware(nics)?)));
            }
            Order::Scrub => check_memory_was_cleared()?,
            Order::Erase => {
                self.devices.settle()?;
                disks::erase_all(&mut erased)?;
                return Ok(Answer::Erased { disks: erased.clone() });
            }
            Order::RestoreBootMenu(menu) => boot_menu::restore(Path::new(EFI_VARIABLES), &menu)?,
            Order::Install { disk, bytes } => {
                say(format_args!("installing on {disk}"));
                erased.retain(|erasure| erasure.disk != disk);
                let target = self.devices.settle().and_then(|()| disks::open(&disk));
                disks::install(target, bytes, payload).with_context(|| format!("cannot install on {disk}"))?;
            }
            Order::Boot { kernel_bytes, initrd_bytes, command_line } => {
                kexec::load(payload, kernel_bytes, initrd_bytes, &command_line)?;
                say("starting the tenant's kernel");
            }
        }
        Ok(Answer::Done)
    }
}

/// With `init_on_free`, the kernel zeroes each page as it first takes it over, on all processors and before this runs.
fn check_memory_was_cleared() -> Result<()> {
    let mut log = vec![0_u8; 8 << 20];
    // SAFETY: the buffer is given with its size.
    let length = unsafe { libc::klogctl(SYSLOG_READ_ALL, log.as_mut_ptr().cast(), i32::try_from(log.len())?) };
    let log = String::from_utf8_lossy(&log[..usize::try_from(length).context("cannot read the kernel's log")?]);
    let is_cleared = log.lines().any(|line| line.contains("mem auto-init:") && line.contains("heap free:on"));
    ensure!(is_cleared, "the kernel did not clear memory; start it with the stage's own command line");
    Ok(())
}
