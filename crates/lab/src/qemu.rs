//! The machine itself: QEMU's command line, its choice of accelerator and its power button.

use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::error::{During, LabError};
use crate::process::{Daemon, PATIENCE};
use crate::{Firmware, Machine};

const OVMF_CODE: &str = "if=pflash,format=raw,readonly=on,file=/usr/share/OVMF/OVMF_CODE_4M.fd";
const OVMF_VARS: &str = "/usr/share/OVMF/OVMF_VARS_4M.fd";
const MONITOR: &str = "qmp.sock";
const KVM_PROBE_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Accelerator {
    Kvm,
    Emulation,
}

impl Accelerator {
    /// In some virtual machines `/dev/kvm` opens but cannot run firmware, so KVM counts as working only if OVMF
    /// gets as far as choosing a boot device.
    pub(crate) fn probe(run: &Path, log: &Path) -> Result<Self, LabError> {
        let mut command = Self::Kvm.board(run);
        add_uefi(&mut command, run)?;
        let verdict = Daemon::start(command.args(["-m", "256", "-serial", "stdio"]), log)?
            .wait_for(KVM_PROBE_PATIENCE, || Self::judge(&String::from_utf8_lossy(&fs::read(log).ok()?)));
        Ok(verdict.unwrap_or(Self::Emulation))
    }

    fn judge(output: &str) -> Option<Self> {
        if output.contains("BdsDxe") {
            Some(Self::Kvm)
        } else {
            output.contains("KVM internal error").then_some(Self::Emulation)
        }
    }

    /// Files are named relative to `run`, so that no path needs QEMU's quoting.
    fn board(self, run: &Path) -> Command {
        let mut command = Command::new("qemu-system-x86_64");
        command.current_dir(run).args(["-M", "q35", "-nodefaults", "-display", "none"]).args(match self {
            Self::Kvm => ["-accel", "kvm", "-cpu", "host"],
            Self::Emulation => ["-accel", "tcg", "-cpu", "qemu64"],
        });
        command
    }
}

/// The variables are fresh every time, so that nothing passes from one tenant to the next.
fn add_uefi(command: &mut Command, run: &Path) -> Result<(), LabError> {
    fs::copy(OVMF_VARS, run.join("vars.fd")).on_path("copy", Path::new(OVMF_VARS))?;
    command.args(["-drive", OVMF_CODE, "-drive", "if=pflash,format=raw,file=vars.fd"]);
    Ok(())
}

pub(crate) struct Qemu {
    pub(crate) machine: Machine,
    pub(crate) accelerator: Accelerator,
    pub(crate) disk: Option<PathBuf>,
    pub(crate) run: PathBuf,
}

impl Qemu {
    /// The serial port is on standard input and output.
    pub(crate) fn command(&self, netboot: bool) -> Result<Command, LabError> {
        let Machine { mac, switch_port, firmware, cpus, memory_mb, .. } = &self.machine;
        let mut command = self.accelerator.board(&self.run);
        command.args(["-smp", &cpus.to_string(), "-m", &memory_mb.to_string(), "-device", "virtio-rng-pci"]);
        command.args(["-chardev", "stdio,id=com1,signal=off", "-serial", "chardev:com1"]);
        command.args(["-qmp", &format!("unix:{MONITOR},server=on,wait=off")]);
        if let Some(disk) = &self.disk {
            let file = disk.to_string_lossy().replace(',', ",,");
            command.args(["-drive", &format!("file={file},format=raw,if=virtio,discard=unmap")]);
        }

        let mut nic = format!("virtio-net-pci,netdev=net,mac={mac},bootindex=0");
        match firmware {
            // SeaBIOS writes to the serial port, and the card's PXE ROM is itself an iPXE.
            Firmware::Bios => _ = command.args(["-M", "graphics=off"]),
            // With no ROM, OVMF's own PXE client fetches iPXE, as a real server's would.
            Firmware::Uefi => {
                add_uefi(&mut command, &self.run)?;
                nic.push_str(",romfile=");
            }
        }
        // OVMF tries any card that it finds. A diskless machine that may not netboot has no other use for one.
        if netboot {
            let tap = format!("tap,id=net,ifname={switch_port},script=no,downscript=no,vnet_hdr=off");
            command.args(["-netdev", &tap, "-device", &nic]);
        }
        Ok(command)
    }

    /// Fails if QEMU is not listening: it has only just started, or is exiting.
    pub(crate) fn press_power_button(&self) -> io::Result<()> {
        let mut monitor = UnixStream::connect(self.run.join(MONITOR))?;
        monitor.set_read_timeout(Some(PATIENCE))?;
        monitor.write_all(br#"{"execute": "qmp_capabilities"} {"execute": "system_powerdown"}"#)?;
        // Hanging up before the event could discard the request.
        for line in BufReader::new(monitor).lines() {
            if line?.contains("POWERDOWN") {
                return Ok(());
            }
        }
        Err(io::ErrorKind::UnexpectedEof.into())
    }
}
