//! The only program of the boot stage, and what logs a tenant's own initramfs in to its volume.

mod boot_menu;
mod devices;
mod discover;
mod disks;
mod guest;
mod init;
mod kexec;
mod memory;
mod modules;
mod network;
mod orders;
mod session;
mod sysfs;
mod witness;

use rackshare_stage::initrd;
use std::process::ExitCode;

fn main() -> ExitCode {
    match std::env::args_os().next().unwrap_or_default().to_str() {
        Some(rackshare_stage::guest::AGENT) => guest::run(),
        Some(initrd::AGENT) if std::process::id() == 1 => init::run(),
        Some(initrd::MODPROBE) => modules::modprobe(),
        _ => {
            eprintln!("rackshare-agent runs on nodes only. `rackshare stage build` puts it into a boot stage.");
            ExitCode::FAILURE
        }
    }
}
