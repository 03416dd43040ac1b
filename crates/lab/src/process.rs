//! Running the programs that the hardware is made of.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use crate::error::{During, LabError};

/// Generous, because emulated machines may be keeping every core busy.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

/// Runs a command to its end. Its arguments may appear in the error.
pub(crate) fn run(command: &mut Command) -> Result<(), LabError> {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    let line = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
    let output = command.output().during(&format!("run `{line}`"))?;
    if output.status.success() {
        return Ok(());
    }
    Err(LabError::Command { command: line, message: String::from_utf8_lossy(&output.stderr).trim().to_owned() })
}

/// A program that runs until this is dropped.
pub(crate) struct Daemon {
    child: Child,
    program: String,
    log: PathBuf,
}

impl Daemon {
    /// Starts it with no input, and all its output in a new `log`.
    pub(crate) fn start(command: &mut Command, log: &Path) -> Result<Self, LabError> {
        File::create(log).on_path("create", log)?;
        Self::start_wired(command, Stdio::null(), append_to(log)?.into(), log)
    }

    /// Starts it with the given input and output, and its errors at the end of `log`.
    pub(crate) fn start_wired(
        command: &mut Command,
        input: Stdio,
        output: Stdio,
        log: &Path,
    ) -> Result<Self, LabError> {
        let program = command.get_program().to_string_lossy().into_owned();
        // In its own process group, Ctrl-C does not pull the hardware from under an orderly shutdown.
        let child = command.stdin(input).stdout(output).stderr(append_to(log)?).process_group(0).spawn();
        Ok(Self { child: child.during(&format!("start {program}"))?, program, log: log.to_owned() })
    }

    fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    /// Polls `ready` until it gives a value, the program exits or `patience` runs out.
    pub(crate) fn wait_for<T>(
        &mut self,
        patience: Duration,
        mut ready: impl FnMut() -> Option<T>,
    ) -> Result<T, LabError> {
        let deadline = Instant::now() + patience;
        while self.is_running() && Instant::now() < deadline {
            if let Some(value) = ready() {
                return Ok(value);
            }
            thread::sleep(Duration::from_millis(10));
        }
        Err(LabError::DidNotStart { program: self.program.clone(), log: self.log.clone() })
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        // None of these programs has state worth saving. Both calls fail only if it is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub(crate) fn append_to(log: &Path) -> Result<File, LabError> {
    File::options().create(true).append(true).open(log).on_path("open", log)
}
