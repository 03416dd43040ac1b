//! Finding and loading the stage's modules.

use crate::init::say;
use anyhow::{Context, Result};
use rackshare_stage::initrd;
use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::process::ExitCode;
use std::sync::OnceLock;

const MODULE_INIT_COMPRESSED_FILE: i32 = 4;

pub(crate) struct Index {
    modules: Vec<Module>,
    aliases: Vec<Alias>,
}

struct Module {
    name: &'static str,
    needs: &'static str,
    is_loaded: OnceLock<bool>,
}

struct Alias {
    /// What comes before the first wildcard, which rules most out quickly.
    start: &'static str,
    pattern: &'static str,
    module: &'static str,
}

impl Index {
    pub(crate) fn read() -> Result<Self> {
        Ok(Self::parse(fs::read_to_string(initrd::MODULE_INDEX).context("cannot read the index of modules")?.leak()))
    }

    fn parse(text: &'static str) -> Self {
        let (mut modules, mut aliases) = (Vec::new(), Vec::new());
        for line in text.lines() {
            let mut fields = line.split('\t');
            let (name, needs) = (fields.next().unwrap_or_default(), fields.next().unwrap_or_default());
            modules.push(Module { name, needs, is_loaded: OnceLock::new() });
            for pattern in fields.filter(|pattern| !pattern.is_empty()) {
                let wildcard = pattern.bytes().position(|byte| matches!(byte, b'*' | b'?' | b'['));
                aliases.push(Alias { start: &pattern[..wildcard.unwrap_or(pattern.len())], pattern, module: name });
            }
        }
        Self { modules, aliases }
    }

    pub(crate) fn drivers(&self, modalias: &str) -> Vec<&'static str> {
        let likely = self.aliases.iter().filter(|alias| modalias.starts_with(alias.start));
        let mut names: Vec<_> =
            likely.filter(|alias| fits(alias.pattern, modalias)).map(|alias| alias.module).collect();
        names.dedup();
        names
    }

    /// Returns once the module has probed its devices, whichever thread loads it.
    pub(crate) fn load(&self, name: &str) -> bool {
        let Some(module) = self.modules.iter().find(|module| module.name == name) else { return false };
        *module.is_loaded.get_or_init(|| {
            module.needs.split_terminator(',').all(|need| self.load(need))
                && match insert(name) {
                    Ok(()) => true,
                    Err(error) if error.kind() == ErrorKind::AlreadyExists => true,
                    Err(error) if error.raw_os_error() == Some(libc::ENODEV) => false,
                    Err(error) => {
                        say(format_args!("cannot load {name}: {error}"));
                        false
                    }
                }
        })
    }
}

fn fits(pattern: &str, text: &str) -> bool {
    let (Ok(pattern), Ok(text)) = (CString::new(pattern), CString::new(text)) else { return false };
    // SAFETY: both are C strings that outlive the call.
    unsafe { libc::fnmatch(pattern.as_ptr(), text.as_ptr(), 0) == 0 }
}

fn insert(name: &str) -> io::Result<()> {
    let parameters = match name {
        // So that a controller's disks are there when its module has loaded.
        "scsi_mod" => c"scan=sync",
        // So that each namespace is one block device, under its controller.
        "nvme_core" => c"multipath=0",
        _ => c"",
    };
    let file = File::open(format!("{}/{name}.ko.xz", initrd::MODULES))?;
    Ok(rustix::system::finit_module(file, parameters, MODULE_INIT_COMPRESSED_FILE)?)
}

/// The kernel runs `modprobe -q -- NAME`, where the name may be an alias.
pub(crate) fn modprobe() -> ExitCode {
    let (Some(wanted), Ok(index)) = (std::env::args().next_back(), Index::read()) else { return ExitCode::FAILURE };
    let loaded = index.drivers(&wanted).into_iter().filter(|name| index.load(name)).count();
    if loaded > 0 || index.load(&wanted.replace('-', "_")) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

#[cfg(test)]
mod tests {
    use super::Index;

    #[test]
    fn finds_every_driver_of_a_device_once() {
        let index =
            Index::parse("ahci\tlibata\tpci:v*bc01sc06*\tpci:v8086d29[0-2]?*\nlibata\t\t\npiix\t\tpci:v8086d2922*\n");
        assert_eq!(index.drivers("pci:v8086d2922bc01sc06"), ["ahci", "piix"]);
        assert_eq!(index.drivers("pci:v1B4Bd9230bc01sc06"), ["ahci"]);
        assert!(index.drivers("pci:v8086d2930bc0Csc05").is_empty());
    }
}
