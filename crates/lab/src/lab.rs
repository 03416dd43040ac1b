//! Putting the switch, the machines and their BMCs together.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use secrecy::SecretString;
use tempfile::{NamedTempFile, TempDir};

use crate::chassis::{Chassis, RunningChassis};
use crate::error::{During, LabError};
use crate::isolate::{PRIVATE_TMPFS, is_isolated};
use crate::process::{Daemon, append_to};
use crate::qemu::{Accelerator, Qemu};
use crate::serial::SerialCable;
use crate::switch::RunningSwitch;
use crate::{Switch, bmc};

pub const MAX_MACHINES: usize = 64;
const BMC_BASE_PORT: u16 = 6230;
/// In hexadecimal, the 16 characters that every IPMI version accepts.
const PASSWORD_BYTES: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Firmware {
    Bios,
    Uefi,
}

#[derive(Clone, Debug)]
pub struct LabSpec {
    /// Holds the BMCs' passwords and all logs. Made if it is missing.
    pub dir: PathBuf,
    /// One for each machine.
    pub firmware: Vec<Firmware>,
    /// How long a machine is on before its firmware starts.
    pub self_test: Duration,
    /// The size of a local disk for each machine, or zero for none.
    pub disk_gb: u16,
}

/// A server with one NIC. It is the same at every start in the same directory.
#[derive(Clone, Debug)]
pub struct Machine {
    pub name: String,
    /// On the loopback interface of the lab's network namespace.
    pub bmc: SocketAddr,
    pub bmc_user: String,
    pub bmc_password: SecretString,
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
            let disk =
                (spec.disk_gb > 0).then(|| lasting_disk(&spec.dir.join(&machine.name), spec.disk_gb)).transpose()?;
            let qemu = Qemu { machine: machine.clone(), accelerator, disk, run: run.path().join(&machine.name) };
            servers.push(start_server(qemu, &spec.dir.join(&machine.name), spec.self_test)?);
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
        mac: format!("52:54:00:00:00:{number:02x}"),
        switch_port: format!("port{number}"),
        firmware,
        cpus: 1,
        memory_mb: 1024,
        name,
    })
}

/// A sparse file, which is never made smaller.
fn lasting_disk(dir: &Path, gb: u16) -> Result<PathBuf, LabError> {
    let path = dir.join("disk.img");
    let file = append_to(&path)?;
    let grown = file.metadata().and_then(|known| file.set_len(known.len().max(u64::from(gb) << 30)));
    grown.and_then(|()| std::path::absolute(&path)).on_path("make", &path)
}

fn lasting_password(dir: &Path) -> Result<SecretString, LabError> {
    let path = dir.join("bmc-password");
    if !path.exists() {
        write_new_password(dir, &path).on_path("write", &path)?;
    }
    let password = fs::read_to_string(&path).on_path("read", &path)?;
    // It goes into the BMC's configuration, which has no escapes.
    if hex::decode_to_slice(&password, &mut [0; PASSWORD_BYTES]).is_err() {
        return Err(LabError::DamagedPassword(path));
    }
    Ok(password.into())
}

fn write_new_password(dir: &Path, path: &Path) -> io::Result<()> {
    fs::create_dir_all(dir)?;
    let mut file = NamedTempFile::new_in(dir)?; // Readable by its owner alone.
    file.write_all(hex::encode(rand::random::<[u8; PASSWORD_BYTES]>()).as_bytes())?;
    file.persist(path)?.sync_all()
}

fn start_server(qemu: Qemu, logs: &Path, self_test: Duration) -> Result<(RunningChassis, Daemon), LabError> {
    fs::create_dir(&qemu.run).on_path("create", &qemu.run)?;
    let bmc = bmc::start(&qemu.machine, &qemu.run, &logs.join("bmc.log"))?;
    let cable = SerialCable::new(bmc.serial, append_to(&logs.join("console.log"))?).during("wire the serial port")?;
    let chassis = Chassis::new(qemu, cable, logs.join("qemu.log"), self_test);
    Ok((chassis.start(bmc.chassis_requests).during("start the chassis")?, bmc.process))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use secrecy::ExposeSecret;

    use super::*;

    #[test]
    fn refuses_before_touching_anything() {
        let parent = tempfile::tempdir().unwrap();
        let dir = parent.path().join("lab");
        let start = |count| {
            Lab::start(&LabSpec {
                dir: dir.clone(),
                firmware: vec![Firmware::Bios; count],
                self_test: Duration::ZERO,
                disk_gb: 0,
            })
        };
        assert!(matches!(start(0), Err(LabError::MachineCount(0))));
        assert!(matches!(start(MAX_MACHINES + 1), Err(LabError::MachineCount(_))));
        assert!(matches!(start(1), Err(LabError::NotIsolated)));
        assert!(!dir.exists());
    }

    #[test]
    fn a_password_is_private_lasts_and_is_checked() {
        let dir = tempfile::tempdir().unwrap();
        let first = lasting_password(dir.path()).unwrap();
        assert_eq!(first.expose_secret(), lasting_password(dir.path()).unwrap().expose_secret());

        let path = dir.path().join("bmc-password");
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
        fs::write(&path, "x\" admin\n").unwrap();
        assert!(matches!(lasting_password(dir.path()), Err(LabError::DamagedPassword(_))));
    }
}
