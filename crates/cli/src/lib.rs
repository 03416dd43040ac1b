//! The client's side of the `rackshare` command line: flags, the saved profile, tables, and waiting for hardware.
//!
//! It reaches a site only through the API and decides nothing itself: what is allowed, and what fits, is the site's to
//! say. It knows nothing of running a site, a provisioner or the lab.

mod commands;
mod ext4;
mod global;
mod local_disk;
mod output;
mod profile;
mod seed;
mod terminal;
mod timeline;
mod upload;
mod values;
mod views;
mod wait;

pub use commands::Command;
pub use commands::scan::{FeedArgs, OutputArgs, PlanArgs};
pub use commands::ssh::{SshFlags, SshRoute, splice};
pub use global::Global;
pub use output::{Fields, Output, View, note, table};
pub use seed::public_keys;
pub use values::{BadValue, parse_duration};

use rackshare_api::ClientError;
use std::process::ExitCode;

/// Runs one command to its end. The caller prints an error, which is safe for a terminal, and exits with 1.
pub fn run(global: &Global, command: Command) -> anyhow::Result<ExitCode> {
    run_to_end(command.run(global))
}

/// The same for a command that is not one of these.
pub fn run_to_end(command: impl Future<Output = anyhow::Result<ExitCode>>) -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(command);
    // A read of standard input cannot be cancelled, and must not hold up the exit.
    runtime.shutdown_background();
    outcome.map_err(|error| anyhow::anyhow!(output::harmless_lines(&format!("{error:#}{}", cure(&error)))))
}

/// The site's refusals name their own cure. A failure to reach it does not.
fn cure(error: &anyhow::Error) -> &'static str {
    match error.downcast_ref() {
        Some(ClientError::Unreachable { cause, .. }) if cause.contains("pinned") => "",
        Some(ClientError::Unreachable { cause, .. }) if cause.contains("certificate") => {
            "; to trust the site's own certificate, run `rackshare login URL` or set RACKSHARE_FINGERPRINT"
        }
        Some(ClientError::Unreachable { .. }) => "; check the address, and that the site is running",
        _ => "",
    }
}
