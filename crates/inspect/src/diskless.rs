//! Turns an image's boot files into ones that log in to the volume first.

use crate::{BootFiles, command_line};
use rackshare_facts::Architecture;
use rackshare_stage::cpio::Archive;
use rackshare_stage::guard::Guard;
use rackshare_stage::{Login, guest};

/// What every command line gets, beside `rdinit=`. Each replaces the image's own argument of that name.
const ADDED_ARGUMENTS: &[&str] = &[
    // cloud-init would take down the NIC that carries the root.
    "network-config=disabled",
];
/// For a watched system, whatever its kernel was built with: allow-lists are of SHA-256.
const IMA_ARGUMENTS: &[&str] = &["ima_hash=sha256", "ima_template=ima-ng"];
/// These would have the image's initramfs set up the network and log in a second time.
const DROPPED_ARGUMENTS: &[&str] = &["ip", "BOOTIF", "netroot", "rd.neednet", "rd.iscsi.*", "iscsi_*"];
/// Not below `/lib`, which in most initramfs is a link that a directory of that name would replace.
const FIRMWARE: &str = "/rackshare/firmware";

pub struct Diskless {
    pub kernel: Vec<u8>,
    /// It holds the login's secret, and the guard's.
    pub initrd: Vec<u8>,
    pub command_line: String,
}

impl BootFiles {
    /// `guest_kit` is a cpio archive with the agent in it.
    pub fn into_diskless(mut self, guest_kit: &[u8], login: &Login, guard: Option<&Guard>) -> Diskless {
        let mut initrd = std::mem::take(&mut self.initrd);
        initrd.extend_from_slice(gap_after(initrd.len()));
        initrd.extend_from_slice(guest_kit);
        initrd.extend_from_slice(gap_after(initrd.len()));
        initrd.extend(self.archive(login, guard));

        let (rdinit, firmware) = (format!("rdinit={}", guest::AGENT), format!("firmware_class.path={FIRMWARE}"));
        let mut added = [missing_consoles(&self.command_line, self.architecture), ADDED_ARGUMENTS].concat();
        added.extend((!self.firmware.is_empty()).then_some(firmware.as_str()));
        // systemd takes root's SSH keys, among others, from SMBIOS strings that nobody has compared.
        added.extend(guard.map(|_| "systemd.import_credentials=no"));
        if guard.and_then(|guard| guard.mesh.as_ref()).is_some_and(|mesh| mesh.watched) {
            added.extend(IMA_ARGUMENTS);
        }
        added.push(&rdinit);
        let command_line = command_line::edited(&self.command_line, DROPPED_ARGUMENTS, &added);
        Diskless { kernel: self.kernel, initrd, command_line }
    }

    fn archive(&self, login: &Login, guard: Option<&Guard>) -> Vec<u8> {
        let mut archive = Archive::default();
        archive.directory(guest::MODULES);
        for (order, (name, bytes)) in self.modules.iter().enumerate() {
            archive.file(&format!("{}/{order:04}-{name}.ko", guest::MODULES), 0o644, bytes);
        }
        for (path, bytes) in &self.firmware {
            archive.file(&format!("{FIRMWARE}/{path}"), 0o644, bytes);
        }
        archive.file(guest::LOGIN, 0o600, &serde_json::to_vec(login).expect("a login is plain data"));
        if let Some(guard) = guard {
            archive.file(guest::GUARD, 0o600, &serde_json::to_vec(guard).expect("a guard is plain data"));
        }
        archive.finish()
    }
}

/// What goes between two archives. The kernel looks for the next at a multiple of four bytes, and sees the end of an
/// LZ4 one only by four zeros.
pub(crate) fn gap_after(bytes: usize) -> &'static [u8] {
    &[0; 7][..4 + bytes.next_multiple_of(4) - bytes]
}

/// A tenant has no screen. The last console is the one that init writes to.
fn missing_consoles(line: &str, architecture: Architecture) -> &'static [&'static str] {
    let serial = ["console=ttyS", "console=ttyAMA", "console=uart"];
    if command_line::words(line).any(|word| serial.iter().any(|serial| word.starts_with(serial))) {
        return &[];
    }
    match architecture {
        Architecture::X86_64 => &["console=tty0", "console=ttyS0,115200"],
        Architecture::Aarch64 => &["console=tty0", "console=ttyAMA0,115200"],
    }
}
