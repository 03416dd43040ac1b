//! The demo's lab, and running commands on it as one project or another.

use anyhow::{Context, bail, ensure};
use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};
use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{IsTerminal, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Output, Stdio};
use std::time::Duration;
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

const POLL: Duration = Duration::from_millis(50);

pub(super) fn say(line: impl Display) -> anyhow::Result<()> {
    Ok(writeln!(std::io::stdout(), "{line}")?)
}

pub(super) fn heading(line: &str) -> anyhow::Result<()> {
    let coloured = std::io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let (bold, plain) = if coloured { ("\x1b[1m", "\x1b[0m") } else { ("", "") };
    say(format_args!("\n{bold}{line}{plain}"))
}

fn quote(text: &str) -> anyhow::Result<()> {
    text.lines().filter(|line| !line.is_empty()).try_for_each(|line| say(format_args!("  {line}")))
}

fn all_of(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).trim().to_owned()
}

/// How much of a command's output the story needs.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shown {
    Nothing,
    /// Its steps, as they happen.
    Progress,
    /// The table under its fields.
    Table,
    All,
}

pub(super) struct Stage {
    lab: Child,
    folder: TempDir,
    operator: Vec<(String, String)>,
    tokens: BTreeMap<&'static str, String>,
}

/// This executable, out of reach of the user's own site, profile and known hosts.
fn rackshare(folder: &Path) -> anyhow::Result<std::process::Command> {
    let mut command = std::process::Command::new(std::env::current_exe()?);
    command.current_dir(folder).env("XDG_CONFIG_HOME", folder).stdin(Stdio::null());
    command.env_remove("RACKSHARE_PROJECT").env_remove("RACKSHARE_FINGERPRINT");
    // SAFETY: the hook makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::TERM))?)) };
    Ok(command)
}

impl Stage {
    pub(super) async fn start() -> anyhow::Result<Self> {
        let folder = tempfile::Builder::new().prefix("rackshare-demo-").tempdir()?;
        let mut lab = rackshare(folder.path())?;
        lab.args(["lab", "up", "--data", "site", "--firmware", "bios,uefi"]).env("RACKSHARE_LOG", "error");
        let mut stage = Self { lab: lab.spawn()?, folder, operator: Vec::new(), tokens: BTreeMap::new() };
        let settings = loop {
            if let Ok(settings) = std::fs::read_to_string(stage.folder.path().join("site/client.env")) {
                break settings;
            }
            ensure!(stage.lab.try_wait()?.is_none(), "the lab did not start");
            tokio::time::sleep(POLL).await;
        };
        let settings = settings.lines().filter_map(|line| line.split_once('='));
        stage.operator = settings.map(|(key, value)| (key.into(), value.into())).collect();
        let mut keygen = Command::new("ssh-keygen");
        keygen.args(["-q", "-t", "ed25519", "-N", "", "-f", "key"]).current_dir(&stage.folder);
        let status = keygen.status().await.context("cannot run ssh-keygen; install openssh-client")?;
        ensure!(status.success(), "ssh-keygen failed");
        Ok(stage)
    }

    /// `who` is a project or the operator. `line` is split as a shell would.
    fn command(&self, who: &str, line: &str) -> anyhow::Result<Command> {
        let mut command = Command::from(rackshare(self.folder.path())?);
        command.args(shlex::split(line).context("a quote is not closed")?).envs(self.operator.iter().cloned());
        command.envs(self.tokens.get(who).map(|token| ("RACKSHARE_TOKEN", token)));
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        Ok(command)
    }

    async fn type_in(&self, who: &str, line: &str, errors: Stdio) -> anyhow::Result<Output> {
        say(format_args!("{who}$ rackshare {line}"))?;
        Ok(self.command(who, line)?.stderr(errors).spawn()?.wait_with_output().await?)
    }

    /// Runs a command that must succeed, and returns its result.
    pub(super) async fn play(&self, who: &str, line: &str, shown: Shown) -> anyhow::Result<String> {
        let errors = if shown == Shown::Progress { Stdio::inherit() } else { Stdio::piped() };
        let output = self.type_in(who, line, errors).await?;
        ensure!(output.status.success(), "that command should have worked\n{}", all_of(&output));
        let result = String::from_utf8_lossy(&output.stdout).trim().to_owned();
        quote(match shown {
            Shown::Nothing | Shown::Progress => "",
            Shown::Table => result.rsplit("\n\n").next().unwrap_or_default(),
            Shown::All => &result,
        })?;
        Ok(result)
    }

    /// Runs a command that must fail, and shows the line that has `cause`.
    pub(super) async fn play_refused(&self, who: &str, line: &str, cause: &str) -> anyhow::Result<()> {
        let output = self.type_in(who, line, Stdio::piped()).await?;
        let said = all_of(&output);
        let reason = said.lines().find(|line| line.contains(cause) && !output.status.success());
        quote(reason.with_context(|| format!("that command should have failed with {cause:?}\n{said}"))?)
    }

    /// Runs a command that is no part of the story.
    pub(super) async fn ask(&self, who: &str, line: &str) -> anyhow::Result<String> {
        let output = self.command(who, line)?.output().await?;
        ensure!(output.status.success(), "`{line}` failed\n{}", all_of(&output));
        Ok(String::from_utf8(output.stdout)?.trim().into())
    }

    /// Also gets it a token, which is not shown.
    pub(super) async fn add_project(&mut self, project: &'static str) -> anyhow::Result<()> {
        self.play("operator", &format!("project create {project}"), Shown::Nothing).await?;
        self.tokens.insert(project, self.ask("operator", &format!("token create --project {project}")).await?);
        Ok(())
    }

    /// Runs a shell script in a machine. What it printed is the result, or the error.
    pub(super) async fn in_guest(&self, who: &str, node: &str, script: &str, words: &str) -> anyhow::Result<String> {
        let mut ssh = self.command(who, &format!("ssh {node} -i key -- sh"))?.stdin(Stdio::piped()).spawn()?;
        ssh.stdin.take().context("it is piped")?.write_all(format!("set -- {words}\n{script}").as_bytes()).await?;
        let output = ssh.wait_with_output().await?;
        if output.status.success() { Ok(all_of(&output)) } else { bail!(all_of(&output)) }
    }

    pub(super) async fn linger(&mut self) -> anyhow::Result<()> {
        let word = |path: &Path| anyhow::Ok(shlex::try_quote(&path.to_string_lossy())?.into_owned());
        let (folder, program) = (word(self.folder.path())?, word(&std::env::current_exe()?)?);
        quote(&format!("set -a; . {folder}/site/client.env; set +a\n{program} ssh node1 -i {folder}/key"))?;
        while self.lab.try_wait()?.is_none() {
            tokio::time::sleep(POLL).await;
        }
        bail!("the lab has stopped")
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        if matches!(self.lab.try_wait(), Ok(None)) {
            let _ = kill_process(Pid::from_child(&self.lab), Signal::TERM);
            let _ = self.lab.wait();
        }
    }
}
