//! What each order does.

use crate::devices::Devices;
use crate::init::{EFI_VARIABLES, say};
use crate::network::lldp::Neighbours;
use crate::{boot_menu, discover, disks, kexec, memory};
use anyhow::{Context, Result, ensure};
use rackshare_facts::Erasure;
use rackshare_stage::{Answer, Order};
use std::io::BufRead;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

pub(crate) struct Node {
    devices: &'static Devices,
    neighbours: Neighbours,
    /// What has been erased and not written since, which a provisioner that restarts asks for again.
    /// An order holds the lock while it runs.
    erased: Mutex<Vec<Erasure>>,
    /// Whether the firmware may have run a stranger's program in this start. It can stay in memory until the next.
    is_tainted: AtomicBool,
}

impl Node {
    pub(crate) fn new(devices: &'static Devices, neighbours: Neighbours) -> Self {
        Self { devices, neighbours, erased: Mutex::default(), is_tainted: AtomicBool::new(false) }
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
            Order::Scrub => memory::scrub()?,
            Order::Erase => {
                self.devices.settle()?;
                disks::erase_all(&mut erased)?;
                return Ok(Answer::Erased { disks: erased.clone() });
            }
            Order::RestoreBootMenu(menu) => {
                let variables = Path::new(EFI_VARIABLES);
                self.is_tainted.fetch_or(boot_menu::has_strange_programs(variables, &menu)?, Ordering::Relaxed);
                boot_menu::restore(variables, &menu)?;
                ensure!(
                    !self.is_tainted.load(Ordering::Relaxed),
                    "the firmware was set to run a tenant's program before the stage; that is undone, so clean the node again"
                );
            }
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
