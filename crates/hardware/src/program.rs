//! Running the programs that drivers speak through.

use crate::{DeviceError, Result};
use rustix::process::{Signal, set_parent_process_death_signal};
use std::process::Stdio;
use tokio::process::Command;

#[derive(Clone, Copy)]
pub(crate) struct Program {
    pub name: &'static str,
    pub package: &'static str,
}

impl Program {
    /// It dies with its call, and with this process, so that nothing acts on hardware behind a later site's back.
    pub(crate) fn command(self) -> Command {
        let mut command = Command::new(self.name);
        command.kill_on_drop(true).stdin(Stdio::null());
        // SAFETY: the hook makes one system call, and neither allocates nor locks.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
        command
    }

    pub(crate) fn cannot_run(self, cause: std::io::Error) -> DeviceError {
        DeviceError::CannotRun { program: self.name, package: self.package, cause }
    }

    pub(crate) fn failed(self, message: &str) -> DeviceError {
        DeviceError::Failed { program: self.name, message: one_line(message) }
    }

    pub(crate) fn garbled(self, answer: &str) -> DeviceError {
        DeviceError::Garbled { program: self.name, answer: one_line(answer) }
    }

    /// What it printed, if it succeeded.
    pub(crate) async fn run(self, command: &mut Command) -> Result<String> {
        let output = command.output().await.map_err(|cause| self.cannot_run(cause))?;
        match output.status.success() {
            true => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
            false if output.stderr.is_empty() => Err(self.failed(&output.status.to_string())),
            false => Err(self.failed(&String::from_utf8_lossy(&output.stderr))),
        }
    }
}

fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(300).collect()
}
