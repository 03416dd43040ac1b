//! Finds out what a tenant's disk boots, and fetches its kernel, initramfs and drivers.
//!
//! This file and `diskless` run in the caller. All else runs in a confined child, whose answers are checked here. The
//! crate knows nothing of leases, or of where a disk is stored.

mod bls;
mod command_line;
mod diskless;
mod grub;
mod image;
mod kernel;
mod loaders;
mod modules;
mod pe;
mod reader;
mod shelf;
mod text;
mod unpack;

pub use diskless::Diskless;
pub use rackshare_filesystems::Source;
pub use rackshare_filesystems::confined::Error;

use rackshare_facts::{Architecture, Kernel, System};
use rackshare_filesystems::confined::{self, Limits, Reply, printable};
use reader::{Answer, Question};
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
}

impl Inspector {
    /// `program` calls [`serve_if_child`].
    pub fn new(program: PathBuf) -> Self {
        Self { program }
    }

    /// An unknown or empty disk gives the default.
    pub fn system(&self, source: &dyn Source) -> Result<System, Error> {
        let limits = Limits { returned_files: 0, ..LIMITS };
        match confined::ask(&self.program, ROLE, limits, source, Question::System)?.answer {
            Answer::System(system) => Ok(tamed(system)),
            Answer::BootFiles { .. } => Err(nonsense()),
        }
    }

    /// `modaliases` are those of the NIC that will carry the disk, and of the bus devices above it.
    pub fn boot_files(&self, source: &dyn Source, modaliases: &[String]) -> Result<BootFiles, Error> {
        let question = Question::BootFiles { modaliases: modaliases.to_vec() };
        checked(confined::ask(&self.program, ROLE, LIMITS, source, question)?)
    }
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
    let Answer::BootFiles { architecture, command_line, modules, firmware } = reply.answer else {
        return Err(nonsense());
    };
    if let Some(lack) = command_line::lack(&command_line) {
        return Err(Error::Contents(reader::lacking(&[lack])));
    }
    if reply.files.len() != 2 + modules.len() + firmware.len()
        || !modules.iter().all(|name| is_name(name))
        || !firmware.iter().all(|path| is_path_below(path))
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
    })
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
