//! Finds out what a tenant's disk boots, and fetches its kernel, initramfs and drivers. It also lists its programs.
//!
//! This file and `diskless` run in the caller. All else runs in a confined child, whose answers are checked here. The
//! crate knows nothing of leases, or of where a disk is stored.

mod bls;
mod command_line;
mod diskless;
mod grub;
mod image;
mod initramfs;
mod kernel;
mod loaders;
mod modules;
mod pe;
mod programs;
mod reader;
mod shelf;
mod text;
mod unpack;

pub use diskless::Diskless;
pub use rackshare_filesystems::Source;
pub use rackshare_filesystems::confined::Error;

use rackshare_facts::{Architecture, Kernel, System};
use rackshare_filesystems::confined::{self, Limits, Reply, printable};
use rackshare_filesystems::luks;
use rackshare_stage::guard::DiskKey;
use reader::{Answer, Question};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use std::time::Duration;

/// The child's name, by which it knows itself.
const ROLE: &str = "rackshare-inspect-reader";
const LIMITS: Limits = Limits {
    memory_bytes: 1 << 30,
    cpu_seconds: 20,
    wall_time: Duration::from_secs(120),
    read_bytes: 4 << 30,
    returned_bytes: 1 << 30,
    returned_files: 1024,
};
const PROGRAMS_LIMITS: Limits = Limits {
    memory_bytes: 2 << 30,
    cpu_seconds: 600,
    wall_time: Duration::from_secs(1800),
    read_bytes: 256 << 30,
    returned_bytes: 256 << 20,
    returned_files: 1,
};
const MAX_TEXT_CHARS: usize = 200;
const MAX_NAME_BYTES: usize = 64;
const MAX_NIC_DRIVERS: usize = 1024;
const MAX_LACKS: usize = 8;

/// Call this first in `main`. In a process that an [`Inspector`] started, it does not return.
pub fn serve_if_child() {
    confined::serve_if_child(ROLE, reader::answer);
}

/// Its calls block. Each starts one child.
#[derive(Clone, Debug)]
pub struct Inspector {
    program: PathBuf,
}

/// What a node must be able to do before the image's own `/init` runs.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Needs {
    /// Of the NIC that will carry the disk, and of the bus devices above it.
    pub modaliases: Vec<String>,
    /// Of a disk that is a LUKS2 container.
    pub passphrase: Option<String>,
    pub wireguard: bool,
}

/// What the image's own loader would start, and what that kernel needs to reach a network disk.
#[derive(Clone, PartialEq, Eq)]
pub struct BootFiles {
    pub architecture: Architecture,
    pub kernel: Vec<u8>,
    pub initrd: Vec<u8>,
    /// Without control characters.
    pub command_line: String,
    /// By name, uncompressed, in load order.
    pub modules: Vec<(String, Vec<u8>)>,
    /// By path below `/lib/firmware`, uncompressed.
    pub firmware: Vec<(String, Vec<u8>)>,
    /// If there was a passphrase.
    pub disk_key: Option<DiskKey>,
}

impl Inspector {
    /// `program` calls [`serve_if_child`].
    pub fn new(program: PathBuf) -> Self {
        Self { program }
    }

    /// An unknown, encrypted or empty disk gives the default.
    pub fn system(&self, source: &dyn Source) -> Result<System, Error> {
        let limits = Limits { returned_files: 0, ..LIMITS };
        match confined::ask(&self.program, ROLE, limits, source, Question::System)?.answer {
            Answer::System(system) => Ok(tamed(system)),
            _ => Err(nonsense()),
        }
    }

    pub fn boot_files(&self, source: &dyn Source, needs: &Needs) -> Result<BootFiles, Error> {
        let limits = LIMITS.with_room_to_unlock(needs.passphrase.as_deref());
        let files = checked(confined::ask(&self.program, ROLE, limits, source, Question::BootFiles(needs.clone()))?)?;
        if files.disk_key.is_some() == needs.passphrase.is_some() { Ok(files) } else { Err(nonsense()) }
    }

    /// The path and SHA-256 of all that IMA could measure as code, in the initramfs and on the file systems of fstab.
    /// A compressed module or kernel comes twice: as it is stored, and unpacked. The paths may hold any characters.
    pub fn programs(&self, source: &dyn Source, passphrase: Option<&str>) -> Result<Vec<(String, [u8; 32])>, Error> {
        let question = Question::Programs { passphrase: passphrase.map(str::to_owned) };
        let limits = PROGRAMS_LIMITS.with_room_to_unlock(passphrase);
        let reply: Reply<Answer> = confined::ask(&self.program, ROLE, limits, source, question)?;
        reply.files.first().and_then(|list| programs::decode(list)).ok_or_else(nonsense)
    }
}

/// As [`Inspector::programs`], for an initramfs or a part of one. It is read in this process, so it must be trusted.
pub fn programs_in_archive(archive: &[u8]) -> Result<Vec<(String, [u8; 32])>, Error> {
    let mut programs = programs::Programs::new();
    initramfs::read("the archive", archive, &mut programs).map_err(|fault| Error::Contents(fault.to_string()))?;
    Ok(programs.list)
}

fn tamed(system: System) -> System {
    let short = |text: &String| printable(text, MAX_TEXT_CHARS);
    let kernel = system.kernel.map(|kernel| Kernel {
        version: short(&kernel.version),
        signed: kernel.signed,
        nic_drivers: kernel.nic_drivers.into_iter().filter(|name| is_name(name)).take(MAX_NIC_DRIVERS).collect(),
        lacks: kernel.lacks.iter().take(MAX_LACKS).map(short).collect(),
    });
    System { name: short(&system.name), kernel, ..system }
}

fn checked(reply: Reply<Answer>) -> Result<BootFiles, Error> {
    let Answer::BootFiles { architecture, command_line, modules, firmware, disk_key } = reply.answer else {
        return Err(nonsense());
    };
    if let Some(lack) = command_line::lack(&command_line) {
        return Err(Error::Contents(reader::lacking(&[lack])));
    }
    if reply.files.len() != 2 + modules.len() + firmware.len()
        || !modules.iter().all(|name| is_name(name))
        || !firmware.iter().all(|path| is_path_below(path))
        || !disk_key.as_ref().is_none_or(is_for_dm_crypt)
    {
        return Err(nonsense());
    }
    let mut files = reply.files.into_iter();
    Ok(BootFiles {
        architecture,
        command_line,
        kernel: files.next().unwrap_or_default(),
        initrd: files.next().unwrap_or_default(),
        modules: modules.into_iter().zip(&mut files).collect(),
        firmware: firmware.into_iter().zip(files).collect(),
        disk_key,
    })
}

fn is_for_dm_crypt(key: &DiskKey) -> bool {
    matches!(key.volume_key.len(), 32 | 64) && luks::is_layout(key.offset_bytes, key.sector_bytes)
}

fn is_name(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len()) && name.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_')
}

fn is_path_below(path: &str) -> bool {
    path.len() <= MAX_TEXT_CHARS
        && !path.contains(char::is_control)
        && path.split('/').all(|name| !matches!(name, "" | "." | ".."))
}

fn nonsense() -> Error {
    Error::Stopped("gave an answer that makes no sense".into())
}
