//! What each order does.

use crate::devices::Devices;
use crate::init::{EFI_VARIABLES, say};
use crate::network::Controlled;
use crate::network::lldp::Neighbours;
use crate::witness::Witness;
use crate::{boot_menu, discover, disks, kexec, memory};
use anyhow::{Context, Result, bail, ensure};
use rackshare_facts::Erasure;
use rackshare_stage::{Answer, Order, line};
use rackshare_tpm::{Blob, Handover};
use std::io::BufRead;
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

pub(crate) struct Node {
    devices: &'static Devices,
    neighbours: Neighbours,
    controlled: Controlled,
    /// An order holds the lock while it runs.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// What has been erased and not written since, which a provisioner that restarts asks for again.
    erased: Vec<Erasure>,
    /// Whether the firmware may have run a stranger's program in this start. It can stay in memory until the next.
    is_tainted: bool,
    witness: Witness,
}

impl Node {
    pub(crate) fn new(devices: &'static Devices, neighbours: Neighbours, controlled: Controlled) -> Self {
        Self { devices, neighbours, controlled, state: Mutex::default() }
    }

    /// Reads all of the order's bytes from `payload`, even if it fails.
    pub(crate) fn carry_out(
        &self,
        order: Order,
        payload: &mut impl BufRead,
        nic: &str,
        is_awaited: impl Fn() -> bool,
    ) -> Result<Answer> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let State { erased, is_tainted, witness } = &mut *state;
        ensure!(is_awaited(), "the connection ended before the order began");
        match order {
            Order::Discover { lldp_wait_s, macs } => {
                self.controlled.add(macs);
                self.devices.settle()?;
                let wait = Duration::from_secs(lldp_wait_s.into());
                let nics = discover::nics(&self.devices.nics(), nic, &self.neighbours, wait);
                let tpm_key = witness.endorsement_key().unwrap_or_else(|error| {
                    say(format_args!("cannot read the TPM's key: {error:#}"));
                    None
                });
                return Ok(Answer::Discovered(Box::new(discover::hardware(nics, tpm_key)?)));
            }
            Order::Identify => return witness.identify(),
            Order::Prove { reply, challenge } => return witness.prove(&reply, &challenge),
            Order::Scrub => memory::scrub()?,
            Order::Erase => {
                self.devices.settle()?;
                disks::erase_all(erased)?;
                return Ok(Answer::Erased { disks: erased.clone() });
            }
            Order::RestoreBootMenu(menu) => {
                let variables = Path::new(EFI_VARIABLES);
                *is_tainted |= boot_menu::has_strange_programs(variables, &menu)?;
                boot_menu::restore(variables, &menu)?;
                ensure!(
                    !*is_tainted,
                    "the firmware was set to run a tenant's program before the stage; that is undone, so clean the node again"
                );
            }
            Order::Install { disk, bytes } => {
                say(format_args!("installing on {disk}"));
                erased.retain(|erasure| erasure.disk != disk);
                let target = self.devices.settle().and_then(|()| disks::open(&disk));
                disks::install(target, bytes, payload).with_context(|| format!("cannot install on {disk}"))?;
            }
            Order::Boot { .. } => load(order, payload, witness.allow_unsealed(), witness)?,
            Order::Sealed => {
                let mut seal = witness.take_seal()?;
                let mut opened = seal.open(payload);
                let order = line::read(&mut opened)?;
                load(order, &mut opened, Ok(()), witness)?;
                drop(opened);
                return Ok(Answer::Leaving { frame: Blob(seal.wrap(&witness.ima_pcr()?)) });
            }
        }
        Ok(Answer::Done)
    }
}

fn load(order: Order, payload: &mut impl BufRead, permission: Result<()>, witness: &mut Witness) -> Result<()> {
    let Order::Boot { kernel_bytes, initrd_bytes, command_line } = order else { bail!("only a boot can be sealed") };
    let measures = permission.and_then(|()| witness.measures());
    let [kernel, initrd] =
        [kernel_bytes, initrd_bytes].map(|bytes| kexec::receive(payload, bytes, matches!(measures, Ok(true))));
    let (kernel, initrd) =
        (kernel.context("cannot receive the kernel")?, initrd.context("cannot receive the initramfs")?);
    measures?;
    kexec::load(kernel.file, initrd.file, &command_line)?;
    if let Some((kernel, initrd)) = kernel.digest.zip(initrd.digest) {
        witness.leave(&Handover::of_digests(kernel, initrd, &command_line))?;
    }
    say("starting the tenant's kernel");
    Ok(())
}
