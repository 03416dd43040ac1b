//! The machine itself: QEMU's command line and its choice of accelerator.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::error::LabError;
use crate::process::Daemon;
use crate::state::{DISK, STATE, lasting_copy};
use crate::{DiskBus, Firmware, LabSpec, Machine, tpm};

const KVM_PROBE_PATIENCE: Duration = Duration::from_secs(5);
/// A file that a user has put among a machine's own, in place of its UEFI.
const FLASHED: &str = "firmware.fd";
/// A built stage that a user has put there too, which the firmware starts as it would a LinuxBoot payload.
const PAYLOAD: &str = "payload";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Accelerator {
    Kvm,
    Emulation,
}

impl Accelerator {
    /// In some virtual machines `/dev/kvm` opens but cannot run firmware, so KVM counts as working only if OVMF
    /// gets as far as choosing a boot device.
    pub(crate) fn probe(run: &Path, log: &Path) -> Result<Self, LabError> {
        let mut command = Self::Kvm.board(Firmware::Uefi, run);
        add_firmware(&mut command, Firmware::Uefi, run, ".")?;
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
    fn board(self, firmware: Firmware, run: &Path) -> Command {
        let (program, board, accelerator, cpu) = match (firmware, self) {
            (Firmware::Aarch64, _) => ("qemu-system-aarch64", "virt", "tcg", "cortex-a57"),
            (_, Self::Kvm) => ("qemu-system-x86_64", "q35", "kvm", "host"),
            // RHEL 9 needs x86-64-v2.
            (_, Self::Emulation) => ("qemu-system-x86_64", "q35", "tcg", "Nehalem"),
        };
        let mut command = Command::new(program);
        command.current_dir(run).args(["-M", board, "-accel", accelerator, "-cpu", cpu]);
        command.args(["-nodefaults", "-display", "none"]);
        command
    }
}

/// The variables are kept in `directory`, which is relative to `run`.
fn add_firmware(command: &mut Command, firmware: Firmware, run: &Path, directory: &str) -> Result<(), LabError> {
    let (package, code, variables) = match firmware {
        Firmware::Bios => {
            command.args(["-M", "graphics=off"]); // SeaBIOS then writes to the serial port.
            return Ok(());
        }
        Firmware::Uefi => ("/usr/share/OVMF", "OVMF_CODE_4M.fd", "OVMF_VARS_4M.fd"),
        Firmware::SecureBoot => {
            // Only the firmware may write the keys.
            command.args(["-M", "smm=on", "-global", "driver=cfi.pflash01,property=secure,value=on"]);
            ("/usr/share/OVMF", "OVMF_CODE_4M.secboot.fd", "OVMF_VARS_4M.ms.fd")
        }
        Firmware::Aarch64 => ("/usr/share/AAVMF", "AAVMF_CODE.fd", "AAVMF_VARS.fd"),
    };
    lasting_copy(&Path::new(package).join(variables), &run.join(directory).join(variables))?;
    let flashed = format!("{directory}/{FLASHED}");
    let code = if run.join(&flashed).exists() { flashed } else { format!("{package}/{code}") };
    command.args(["-drive", &format!("if=pflash,format=raw,readonly=on,file={code}")]);
    command.args(["-drive", &format!("if=pflash,format=raw,file={directory}/{variables}")]);
    Ok(())
}

pub(crate) struct Qemu {
    pub(crate) machine: Machine,
    pub(crate) accelerator: Accelerator,
    pub(crate) spec: LabSpec,
    pub(crate) run: PathBuf,
}

impl Qemu {
    /// The serial port is on standard input and output. It exits when the guest resets.
    pub(crate) fn command(&self, netboot: bool) -> Result<Command, LabError> {
        let Machine { serial, firmware, cpus, memory_mb, .. } = &self.machine;
        let mut command = self.accelerator.board(*firmware, &self.run);
        add_firmware(&mut command, *firmware, &self.run, STATE)?;
        command.args(["-smp", &cpus.to_string(), "-m", &memory_mb.to_string(), "-device", "virtio-rng-pci"]);
        command.args(["-chardev", "stdio,id=com1,signal=off", "-serial", "chardev:com1", "-no-reboot"]);
        command.args(["-smbios", &format!("type=1,serial={serial}")]);
        let payload = Path::new(STATE).join(PAYLOAD);
        let line = fs::read_to_string(self.run.join(&payload).join("cmdline")).ok();
        self.add_nic(&mut command, netboot && line.is_none());
        if let Some(line) = line {
            command.arg("-kernel").arg(payload.join("vmlinuz")).arg("-initrd").arg(payload.join("initrd"));
            command.args(["-append", line.trim()]);
        }
        if self.spec.disk_gb > 0 {
            let device = match self.spec.disk_bus {
                DiskBus::Virtio => "virtio-blk-pci",
                DiskBus::Nvme => "nvme",
            };
            command.args(["-drive", &format!("id=disk,if=none,file={STATE}/{DISK},format=raw,discard=unmap")]);
            command.args(["-device", &format!("{device},drive=disk,serial={serial}-DISK1,bootindex=1")]);
        }
        if self.spec.lasting_memory {
            let memory = format!("memory-backend-file,id=ram,size={memory_mb}M,mem-path={STATE}/memory.img,share=on");
            command.args(["-object", &memory, "-M", "memory-backend=ram"]);
        }
        if self.spec.tpm {
            let device = if *firmware == Firmware::Aarch64 { "tpm-tis-device" } else { "tpm-tis" };
            command.args(["-chardev", &format!("socket,id=tpm,path={}", tpm::SOCKET)]);
            command.args(["-tpmdev", "emulator,id=tpm,chardev=tpm", "-device", &format!("{device},tpmdev=tpm")]);
        }
        Ok(command)
    }

    fn add_nic(&self, command: &mut Command, netboot: bool) {
        let Machine { mac, switch_port, firmware, .. } = &self.machine;
        let mut nic = format!("virtio-net-pci,netdev=net,mac={mac}");
        if netboot {
            nic.push_str(",bootindex=0");
        } else {
            // UEFI would try any card that it finds.
            command.args(["-fw_cfg", "opt/org.tianocore/IPv4PXESupport,string=n"]);
        }
        // The card's ROM is an iPXE. Without it, UEFI's own PXE client fetches a loader, as a real server's would.
        if !netboot || *firmware != Firmware::Bios {
            nic.push_str(",romfile=");
        }
        let tap = format!("tap,id=net,ifname={switch_port},script=no,downscript=no,vnet_hdr=off");
        command.args(["-netdev", &tap, "-device", &nic]);
    }
}
