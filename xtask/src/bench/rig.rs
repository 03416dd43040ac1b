//! A site in a temporary directory, and commands on it.

use super::Setup;
use anyhow::{Context, bail, ensure};
use rustix::process::{Signal, set_parent_process_death_signal};
use serde_json::Value;
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use tempfile::TempDir;

/// Only ends a run that would hang.
pub(super) const PATIENCE: Duration = Duration::from_secs(300);
const CLIENT_ENV: &str = "data/client.env";

pub(super) fn eventually<T>(what: &str, check: impl FnMut() -> anyhow::Result<Option<T>>) -> anyhow::Result<T> {
    every(Duration::from_millis(50), what, check)
}

pub(super) fn every<T>(
    pause: Duration,
    what: &str,
    mut check: impl FnMut() -> anyhow::Result<Option<T>>,
) -> anyhow::Result<T> {
    let began = Instant::now();
    while began.elapsed() < PATIENCE {
        if let Some(answer) = check()? {
            return Ok(answer);
        }
        std::thread::sleep(pause);
    }
    bail!("gave up waiting until {what}")
}

/// What a command that must succeed prints.
pub(super) fn output_of(command: &mut Command) -> anyhow::Result<Vec<u8>> {
    let output = command.output().with_context(|| format!("cannot run {}", command.get_program().display()))?;
    let arguments: Vec<_> = command.get_args().collect();
    ensure!(output.status.success(), "{arguments:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(output.stdout)
}

/// A process that ends with this value, or with us.
pub(super) struct Running(pub Child);

impl Running {
    pub(super) fn start(command: &mut Command) -> anyhow::Result<Self> {
        // SAFETY: the hook makes one system call, and neither allocates nor locks.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
        Ok(Self(command.spawn()?))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Both fail only if it is gone already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Not in /tmp, which may be in memory and make every sync free.
pub(super) fn scratch(setup: &Setup) -> std::io::Result<TempDir> {
    tempfile::Builder::new().prefix("bench-").tempdir_in(setup.repository.join("target"))
}

/// Gives the text of its client.env too.
fn launch(rackshare: &Path, line: &str, folder: &Path) -> anyhow::Result<(Running, String)> {
    let log = folder.join("site.log");
    let mut command = Command::new(rackshare);
    command.args(line.split(' ')).args(["--data", "data", "--listen", "127.0.0.1:0"]).current_dir(folder);
    let mut process = Running::start(command.stderr(File::create(&log)?))?;
    let settings = every(Duration::from_millis(2), "the site is ready", || {
        ensure!(process.0.try_wait()?.is_none(), "the site did not start: {}", std::fs::read_to_string(&log)?);
        Ok(std::fs::read_to_string(folder.join(CLIENT_ENV)).ok())
    })?;
    Ok((process, settings))
}

/// Commands run as its operator.
pub(super) struct Site {
    process: Running,
    folder: TempDir,
    rackshare: PathBuf,
    settings: String,
}

impl Site {
    /// `line` is `serve` or `lab up`, with any flags.
    pub(super) fn start(setup: &Setup, line: &str) -> anyhow::Result<Self> {
        let folder = scratch(setup)?;
        let (process, settings) = launch(&setup.rackshare, line, folder.path())?;
        Ok(Self { process, folder, rackshare: setup.rackshare.clone(), settings })
    }

    /// Kills it, and gives the time that `serve` then takes to be ready.
    pub(super) fn restart(&mut self) -> anyhow::Result<Duration> {
        self.process.0.kill()?;
        self.process.0.wait()?;
        std::fs::remove_file(self.folder().join(CLIENT_ENV))?;
        let began = Instant::now();
        (self.process, self.settings) = launch(&self.rackshare, "serve", self.folder.path())?;
        Ok(began.elapsed())
    }

    /// The variables that point a client at it.
    pub(super) fn settings(&self) -> impl Iterator<Item = (&str, &str)> {
        self.settings.lines().filter_map(|line| line.split_once('='))
    }

    pub(super) fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub(super) fn pid(&self) -> u32 {
        self.process.0.id()
    }

    /// `line` is split at spaces.
    pub(super) fn command(&self, line: &str) -> Command {
        let mut command = Command::new(&self.rackshare);
        command.env_clear().envs(self.settings()).env("HOME", self.folder());
        command.args(line.split(' ')).current_dir(self.folder()).stdin(Stdio::null());
        command
    }

    /// As `key` and `key.pub` in its folder.
    pub(super) fn make_key(&self) -> anyhow::Result<()> {
        let mut keygen = Command::new("ssh-keygen");
        output_of(keygen.args(["-q", "-t", "ed25519", "-N", "", "-f", "key"]).current_dir(self.folder())).map(drop)
    }

    pub(super) fn run(&self, line: &str) -> anyhow::Result<Vec<u8>> {
        output_of(&mut self.command(line))
    }

    pub(super) fn json(&self, line: &str) -> anyhow::Result<Value> {
        Ok(serde_json::from_slice(&self.run(&format!("--json {line}"))?)?)
    }
}
