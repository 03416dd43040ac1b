//! Putting the switch, the machines and their BMCs together.

use std::fs::{self, File, TryLockError};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use secrecy::SecretString;
use tempfile::TempDir;

use crate::chassis::{Chassis, RunningChassis};
use crate::error::{During, LabError};
use crate::isolate::{PRIVATE_TMPFS, is_isolated};
use crate::process::{Daemon, append_to};
use crate::qemu::{Accelerator, Qemu};
use crate::serial::SerialCable;
use crate::state::{STATE, lasting_disk, lasting_password, link};
use crate::switch::RunningSwitch;
use crate::{Switch, bmc, tpm};

pub const MAX_MACHINES: usize = 64;
const BMC_BASE_PORT: u16 = 6230;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Firmware {
    Bios,
    Uefi,
    /// UEFI with Secure Boot on, and Microsoft's keys enrolled.
    SecureBoot,
    /// UEFI on a 64-bit ARM machine. The others are x86_64.
    Aarch64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DiskBus {
    #[default]
    Virtio,
    Nvme,
}

#[derive(Clone, Debug, Default)]
pub struct LabSpec {
    /// Holds the BMCs' passwords, all that the machines keep, and all logs. Made if it is missing.
    pub dir: PathBuf,
    /// One for each machine.
    pub firmware: Vec<Firmware>,
    /// How long a machine is on before its firmware starts.
    pub self_test: Duration,
    /// The size of a local disk for each machine, or zero for none.
    pub disk_gb: u16,
    pub disk_bus: DiskBus,
    /// Each machine has a TPM 2.0.
    pub tpm: bool,
    /// Each machine's RAM is the file `memory.img` in its directory, which a power cut leaves as it is.
    pub lasting_memory: bool,
}

/// A server with one NIC. It is the same at every start in the same directory.
#[derive(Clone, Debug)]
pub struct Machine {
    pub name: String,
    /// On the loopback interface of the lab's network namespace.
    pub bmc: SocketAddr,
    pub bmc_user: String,
    pub bmc_password: SecretString,
    /// In SMBIOS.
    pub serial: String,
    pub mac: String,
    pub switch_port: String,
    pub firmware: Firmware,
    pub cpus: u32,
    pub memory_mb: u32,
}

/// Running hardware. Dropping it cuts the power to all of it.
pub struct Lab {
    machines: Vec<Machine>,
    accelerator: Accelerator,
    // Dropped in this order.
    _servers: Vec<(RunningChassis, Daemon)>,
    switch: RunningSwitch,
    _run: TempDir,
    _lock: File,
}

impl LabSpec {
    fn tpm_authority(&self) -> PathBuf {
        self.dir.join("tpm-ca")
    }

    /// The certificate, in PEM, of the authority that has signed the TPMs' own.
    pub fn tpm_maker(&self) -> PathBuf {
        self.tpm_authority().join("issuercert.pem")
    }
}

impl Lab {
    /// Returns when the switch and every BMC answer. Machines are off and their ports are shut.
    ///
    /// A process has one lab at a time, and only after [`crate::isolate`].
    pub fn start(spec: &LabSpec) -> Result<Self, LabError> {
        if !(1..=MAX_MACHINES).contains(&spec.firmware.len()) {
            return Err(LabError::MachineCount(spec.firmware.len()));
        }
        if !is_isolated() {
            return Err(LabError::NotIsolated);
        }
        let lock = lock_directory(&spec.dir)?;
        let run = tempfile::Builder::new().prefix("lab").rand_bytes(0).tempdir_in(PRIVATE_TMPFS);
        let run = run.during("make the lab's runtime directory")?;
        let accelerator = Accelerator::probe(run.path(), &spec.dir.join("kvm-probe.log"))?;
        let mut switch = RunningSwitch::start(run.path(), &spec.dir)?;

        let (mut machines, mut servers) = (Vec::new(), Vec::new());
        for (number, &firmware) in (1..).zip(&spec.firmware) {
            let machine = describe(&spec.dir, number, firmware)?;
            switch.add_port(&machine.switch_port)?;
            let (state, run) = (spec.dir.join(&machine.name), run.path().join(&machine.name));
            fs::create_dir(&run).on_path("create", &run)?;
            link(&state, &run.join(STATE))?;
            if spec.disk_gb > 0 {
                lasting_disk(&state, spec.disk_gb)?;
            }
            if spec.tpm {
                tpm::manufacture(&run, &spec.tpm_authority())?;
            }
            servers
                .push(start_server(Qemu { machine: machine.clone(), accelerator, spec: spec.clone(), run }, &state)?);
            machines.push(machine);
        }
        Ok(Self { machines, accelerator, _servers: servers, switch, _run: run, _lock: lock })
    }

    pub fn switch(&self) -> &Switch {
        &self.switch.address
    }

    pub fn machines(&self) -> &[Machine] {
        &self.machines
    }

    /// Otherwise the machines are emulated, and boot several times more slowly.
    pub fn uses_kvm(&self) -> bool {
        self.accelerator == Accelerator::Kvm
    }
}

fn lock_directory(dir: &Path) -> Result<File, LabError> {
    fs::create_dir_all(dir).on_path("create", dir)?;
    let path = dir.join("lab.lock");
    let lock = append_to(&path)?;
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(TryLockError::WouldBlock) => Err(LabError::InUse(dir.to_owned())),
        Err(TryLockError::Error(error)) => Err(error).on_path("lock", &path),
    }
}

fn describe(dir: &Path, number: u8, firmware: Firmware) -> Result<Machine, LabError> {
    let name = format!("node{number}");
    Ok(Machine {
        bmc: (Ipv4Addr::LOCALHOST, BMC_BASE_PORT + u16::from(number)).into(),
        bmc_user: "admin".to_owned(),
        bmc_password: lasting_password(&dir.join(&name))?,
        serial: format!("LAB{number:04}"),
        mac: format!("52:54:00:00:00:{number:02x}"),
        switch_port: format!("port{number}"),
        firmware,
        cpus: 1,
        memory_mb: 1024,
        name,
    })
}

fn start_server(qemu: Qemu, logs: &Path) -> Result<(RunningChassis, Daemon), LabError> {
    let bmc = bmc::start(&qemu.machine, &qemu.run, &logs.join("bmc.log"))?;
    let cable = SerialCable::new(bmc.serial, append_to(&logs.join("console.log"))?).during("wire the serial port")?;
    let chassis = Chassis::new(qemu, cable, logs.join("qemu.log"));
    Ok((chassis.start(bmc.chassis_requests).during("start the chassis")?, bmc.process))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refuses_before_touching_anything() {
        let parent = tempfile::tempdir().unwrap();
        let dir = parent.path().join("lab");
        let start = |count| {
            Lab::start(&LabSpec { dir: dir.clone(), firmware: vec![Firmware::Bios; count], ..LabSpec::default() })
        };
        assert!(matches!(start(0), Err(LabError::MachineCount(0))));
        assert!(matches!(start(MAX_MACHINES + 1), Err(LabError::MachineCount(_))));
        assert!(matches!(start(1), Err(LabError::NotIsolated)));
        assert!(!dir.exists());
    }
}
