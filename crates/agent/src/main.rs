//! The only program of the boot stage, and what logs a tenant's own initramfs in to its volume.

mod guest;

use std::process::ExitCode;

fn main() -> ExitCode {
    if std::env::args_os().next().is_some_and(|name| name == rackshare_stage::guest::AGENT) {
        guest::run();
    }
    eprintln!("rackshare-agent runs on nodes only. `rackshare stage build` puts it into a boot stage.");
    ExitCode::FAILURE
}
