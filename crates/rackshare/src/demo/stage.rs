//! The demo's lab, and running commands on it as one project or another.

use anyhow::{Context, bail, ensure};
use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::{IsTerminal, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use tempfile::TempDir;

pub(super) fn say(line: &str) {
    let (bold, plain) = if std::io::stdout().is_terminal() { ("\x1b[1m", "\x1b[0m") } else { ("", "") };
    println!("\n{bold}{line}{plain}");
}

pub(super) struct Stage {
    lab: RefCell<Child>,
    folder: TempDir,
    operator: Vec<(String, String)>,
    tokens: RefCell<BTreeMap<&'static str, String>>,
}

/// This executable, out of reach of the user's own site, profile and known hosts.
fn rackshare(folder: &TempDir) -> anyhow::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command
        .current_dir(folder)
        .env("XDG_CONFIG_HOME", folder.path())
        .env("XDG_STATE_HOME", folder.path())
        .stdin(Stdio::null());
    command.env_remove("RACKSHARE_PROJECT").env_remove("RACKSHARE_FINGERPRINT");
    Ok(command)
}

impl Stage {
    pub(super) fn start() -> anyhow::Result<Self> {
        // Ctrl-C ends the commands that are running. This process stays, to remove the folder.
        let ignored = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        drop(ignored.block_on(async { tokio::signal::unix::signal(tokio::signal::unix::SignalKind::interrupt()) })?);

        let folder = tempfile::Builder::new().prefix("rackshare-demo-").tempdir()?;
        let mut lab = rackshare(&folder)?;
        lab.args(["lab", "up", "--data", "site", "--firmware", "bios,uefi"]).env("RACKSHARE_LOG", "error");
        // SAFETY: the hook makes one system call, and neither allocates nor locks.
        unsafe { lab.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::TERM))?)) };
        let mut stage = Self { lab: lab.spawn()?.into(), folder, operator: Vec::new(), tokens: RefCell::default() };
        let settings = loop {
            if let Ok(settings) = std::fs::read_to_string(stage.folder.path().join("site/client.env")) {
                break settings;
            }
            ensure!(stage.lab.get_mut().try_wait()?.is_none(), "the lab did not start");
            std::thread::sleep(Duration::from_millis(50));
        };
        stage.operator = settings
            .lines()
            .filter_map(|line| line.split_once('='))
            .map(|(key, value)| (key.into(), value.into()))
            .collect();
        let keygen = Command::new("ssh-keygen")
            .args(["-q", "-t", "ed25519", "-N", "", "-f", "key"])
            .current_dir(&stage.folder)
            .status();
        ensure!(keygen.context("cannot run ssh-keygen; install openssh-client")?.success(), "ssh-keygen failed");
        Ok(stage)
    }

    /// As a project, or with none as the operator.
    fn command(&self, project: Option<&str>, arguments: &[&str]) -> anyhow::Result<Command> {
        let mut command = rackshare(&self.folder)?;
        command.args(arguments).envs(self.operator.iter().cloned());
        command.envs(project.map(|project| ("RACKSHARE_TOKEN", self.tokens.borrow()[project].clone())));
        Ok(command)
    }

    /// Gets a project a token, which is not shown.
    pub(super) fn sign_in(&self, project: &'static str) -> anyhow::Result<()> {
        let output = self
            .command(None, &["token", "create", "--project", project, "--json"])?
            .stderr(Stdio::inherit())
            .output()?;
        let token: rackshare_api::view::Token = serde_json::from_slice(&output.stdout).context("no token was made")?;
        self.tokens.borrow_mut().insert(project, token.token.context("the token has no secret")?.0);
        Ok(())
    }

    fn narrate(&self, project: Option<&str>, arguments: &[&str]) -> anyhow::Result<Option<i32>> {
        let typed: Vec<_> = arguments
            .iter()
            .map(|word| if word.contains(' ') { format!("'{word}'") } else { word.to_string() })
            .collect();
        println!("\n{}$ rackshare {}", project.unwrap_or("operator"), typed.join(" "));
        Ok(self.command(project, arguments)?.status()?.code())
    }

    pub(super) fn show(&self, project: Option<&str>, arguments: &[&str]) -> anyhow::Result<()> {
        ensure!(self.narrate(project, arguments)? == Some(0), "that command should have worked");
        Ok(())
    }

    pub(super) fn show_refused(&self, project: Option<&str>, arguments: &[&str]) -> anyhow::Result<()> {
        ensure!(self.narrate(project, arguments)? == Some(1), "that command should have failed");
        Ok(())
    }

    /// Runs a shell script in a machine. What it printed is the result, or the error.
    pub(super) fn in_guest(&self, project: &str, node: &str, script: &str, words: &str) -> anyhow::Result<String> {
        let mut ssh = self.command(Some(project), &["ssh", node, "-i", "key", "--", "sh 2>&1"])?;
        let mut ssh = ssh.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        write!(ssh.stdin.take().context("it is piped")?, "set -- {words}\n{script}")?;
        let output = ssh.wait_with_output()?;
        let printed = String::from_utf8_lossy(&output.stdout).trim().to_owned();
        if output.status.success() { Ok(printed) } else { bail!(printed) }
    }

    pub(super) fn linger(&self) -> anyhow::Result<()> {
        let folder = self.folder.path().display();
        println!("\n  set -a; . {folder}/site/client.env; set +a\n  rackshare ssh node2 -i {folder}/key");
        self.lab.borrow_mut().wait()?;
        Ok(())
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        let lab = self.lab.get_mut();
        if matches!(lab.try_wait(), Ok(None)) {
            let _ = kill_process(Pid::from_child(lab), Signal::TERM);
            let _ = lab.wait();
        }
    }
}
