//! The stage's first and only process.

use crate::devices::Devices;
use crate::network::{self, lldp::Neighbours};
use crate::orders::Node;
use crate::{modules, session};
use anyhow::{Context, Result};
use rustix::mount::{MountFlags, mount};
use std::fmt::Display;
use std::fs;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::thread;

pub(crate) const EFI_VARIABLES: &str = "/sys/firmware/efi/efivars";

/// Through the kernel's log, which reaches every console, and at a level that `quiet` lets pass.
pub(crate) fn say(line: impl Display) {
    let line: String = line.to_string().chars().take(200).collect();
    let _ = fs::write("/dev/kmsg", format!("<2>rackshare: {line}\n"));
}

/// The kernel panics if this process ends, and a restart would take the reason off the console.
pub(crate) fn run() -> ! {
    if let Ok(Err(error)) = panic::catch_unwind(serve) {
        say(format_args!("stopped: {error:#}"));
    }
    loop {
        thread::park();
    }
}

fn serve() -> Result<()> {
    for (kind, place) in [("devtmpfs", "/dev"), ("proc", "/proc"), ("sysfs", "/sys")] {
        mount_kernel(kind, place)?;
    }
    mount_kernel("securityfs", "/sys/kernel/security")?;
    say("the boot stage has started");
    // Not before, while the kernel may still lack the keys with which it checks modules.
    fs::write("/proc/sys/kernel/modprobe", rackshare_stage::initrd::MODPROBE)?;
    let modules = modules::Index::read()?;
    let neighbours = Neighbours::listen().context("cannot listen for LLDP")?;
    if Path::new(EFI_VARIABLES).exists() {
        modules.load("efivarfs");
        mount_kernel("efivarfs", EFI_VARIABLES).unwrap_or_else(|error| say(format_args!("{error:#}")));
    }
    let devices = Devices::watch(modules).context("cannot watch for devices")?;
    let mut search = network::Search::new(devices)?;
    let node: &Node = Box::leak(Box::new(Node::new(devices, neighbours, search.controlled())));
    loop {
        let _ = panic::catch_unwind(AssertUnwindSafe(|| {
            let link = search.connect();
            if let Err(error) = session::obey(node, &link) {
                search.note_end(&link, &error);
            }
        }));
    }
}

fn mount_kernel(kind: &str, place: &str) -> Result<()> {
    mount(kind, place, kind, MountFlags::NOSUID | MountFlags::NOEXEC, None)
        .with_context(|| format!("cannot mount {place}"))
}
