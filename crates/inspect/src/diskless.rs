//! Turns an image's boot files into ones that log in to the volume first.

use crate::{BootFiles, command_line};
use cpio::NewcBuilder;
use rackshare_facts::Architecture;
use rackshare_stage::{Login, guest};
use std::collections::BTreeSet;
use std::io::{self, Write};

/// What every command line gets, beside `rdinit=`. Each replaces the image's own argument of that name.
const ADDED_ARGUMENTS: &[&str] = &[
    // cloud-init would take down the NIC that carries the root.
    "network-config=disabled",
];
/// These would have the image's initramfs set up the network and log in a second time.
const DROPPED_ARGUMENTS: &[&str] = &["ip", "BOOTIF", "netroot", "rd.neednet", "rd.iscsi.*", "iscsi_*"];
/// Not below `/lib`, which in most initramfs is a link that a directory of that name would replace.
const FIRMWARE: &str = "/rackshare/firmware";

const DIRECTORY: u32 = 0o040_755;
const FILE: u32 = 0o100_644;
const SECRET_FILE: u32 = 0o100_600;

pub struct Diskless {
    pub kernel: Vec<u8>,
    /// It holds the login's secret.
    pub initrd: Vec<u8>,
    pub command_line: String,
}

impl BootFiles {
    /// `guest_kit` is a cpio archive with the agent in it.
    pub fn into_diskless(mut self, guest_kit: &[u8], login: &Login) -> Diskless {
        let mut initrd = std::mem::take(&mut self.initrd);
        initrd.extend_from_slice(gap_after(initrd.len()));
        initrd.extend_from_slice(guest_kit);
        initrd.extend_from_slice(gap_after(initrd.len()));
        self.append_archive(&mut initrd, login).expect("memory takes any write, and the files are under 4 GiB");

        let (rdinit, firmware) = (format!("rdinit={}", guest::AGENT), format!("firmware_class.path={FIRMWARE}"));
        let mut added = [missing_consoles(&self.command_line, self.architecture), ADDED_ARGUMENTS].concat();
        added.extend((!self.firmware.is_empty()).then_some(firmware.as_str()));
        added.push(&rdinit);
        let command_line = command_line::edited(&self.command_line, DROPPED_ARGUMENTS, &added);
        Diskless { kernel: self.kernel, initrd, command_line }
    }

    fn append_archive(&self, initrd: &mut Vec<u8>, login: &Login) -> io::Result<()> {
        let login = serde_json::to_vec(login)?;
        let modules = self.modules.iter().enumerate();
        let files: Vec<_> = modules
            .map(|(order, (name, bytes))| (format!("{}/{order:04}-{name}.ko", guest::MODULES), FILE, bytes))
            .chain(self.firmware.iter().map(|(path, bytes)| (format!("{FIRMWARE}/{path}"), FILE, bytes)))
            .chain([(guest::LOGIN.to_owned(), SECRET_FILE, &login)])
            .collect();
        let parents = files.iter().flat_map(|(path, ..)| path.match_indices('/').map(|(end, _)| &path[..end]));
        let directories: BTreeSet<_> = parents.chain([guest::MODULES]).filter(|path| !path.is_empty()).collect();

        let directories = directories.into_iter().map(|path| (path, DIRECTORY, &[][..]));
        for (path, mode, bytes) in
            directories.chain(files.iter().map(|(path, mode, bytes)| (&path[..], *mode, &bytes[..])))
        {
            let size = u32::try_from(bytes.len()).map_err(io::Error::other)?;
            let mut member = NewcBuilder::new(&path[1..]).mode(mode).write(&mut *initrd, size);
            member.write_all(bytes)?;
            member.finish()?;
        }
        cpio::newc::trailer(initrd).map(drop)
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
