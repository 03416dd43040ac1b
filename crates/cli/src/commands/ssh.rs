//! `ssh`: OpenSSH's client, over a tunnel through the site or an enclave.

use crate::global::Site;
use crate::output::unless_closed;
use crate::profile::own_folder;
use crate::terminal::interruption;
use anyhow::{Context, Result, bail};
use rackshare_api::Client;
use rackshare_api::view::Boot;
use rustix::process::{Pid, Signal, kill_process};
use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::process::Command;
use uuid::Uuid;

/// OpenSSH's status for a failure of its own.
const SSH_FAILED: u8 = 255;

#[derive(clap::Args, Debug)]
#[command(after_help = "\
The exit status is the command's, or 1 if the site refuses or ssh fails.

Examples:
  rackshare ssh n1
  rackshare ssh root@n1 -i ~/.ssh/id_ed25519 -- uname -a
  rackshare ssh n1 -L 8888:localhost:8888

For scp, rsync and Ansible, see `rackshare lease export`, or put this in ~/.ssh/config:
  Host n1 n2
      User root
      ProxyCommand rackshare ssh --stdio %h")]
pub(crate) struct Ssh {
    #[command(flatten)]
    flags: SshFlags,
}

#[derive(clap::Args, Debug)]
pub struct SshFlags {
    /// The node; the user is the image's unless one is given
    #[arg(value_name = "[USER@]NODE")]
    destination: String,
    /// Log in with this private key
    #[arg(short = 'i', value_name = "KEY")]
    identity: Vec<PathBuf>,
    /// An option for ssh, like ConnectTimeout=5
    #[arg(short = 'o', value_name = "OPTION")]
    option: Vec<OsString>,
    /// Forward a local port, like 8888:localhost:8888
    #[arg(short = 'L', value_name = "FORWARD")]
    forward: Vec<OsString>,
    /// Give the command a terminal; twice, even if there is none here
    #[arg(short = 't', action = clap::ArgAction::Count)]
    terminal: u8,
    /// Only join standard input and output to the node's port 22, as a ProxyCommand
    #[arg(long, conflicts_with_all = ["identity", "option", "forward", "terminal", "command"])]
    pub stdio: bool,
    /// What to run, after `--` [default: a shell]
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// What leads ssh to a node.
pub struct SshRoute<'a> {
    /// With the node's name after them, they make this program carry the connection.
    pub arguments: &'a [&'a str],
    /// A node's host key changes with its volume, so it is remembered for each boot and not for the name.
    pub boot: Uuid,
    /// Holds `known_hosts`.
    pub folder: &'a Path,
}

impl Ssh {
    pub(super) async fn run(self, site: &Site) -> Result<ExitCode> {
        let (client, node) = (site.client()?, self.flags.node());
        if self.flags.stdio {
            return splice(client.tunnel(node).await?).await.map(|()| ExitCode::SUCCESS);
        }
        let boot = boot_of(&client, node).await?;
        let mut ssh = self.flags.command(&boot.user, route_options(node, &boot, &[])?);
        ssh.envs(site.environment());
        self.flags.run(ssh, &format!("rackshare node show {node}")).await
    }
}

impl SshFlags {
    pub fn node(&self) -> &str {
        self.destination.rsplit_once('@').map_or(&self.destination, |(_, node)| node)
    }

    /// `user` is the account unless the flags name one.
    pub fn command(&self, user: &str, route_options: Vec<String>) -> Command {
        let mut ssh = Command::new("ssh");
        for (flag, values) in [("-o", &self.option), ("-L", &self.forward)] {
            values.iter().for_each(|value| _ = ssh.arg(flag).arg(value));
        }
        for key in &self.identity {
            ssh.arg("-i").arg(key).args(["-o", "IdentitiesOnly=yes"]);
        }
        ssh.args(std::iter::repeat_n("-t", self.terminal.into()));
        // After the user's options, because ssh takes the first value that it is given.
        route_options.iter().for_each(|option| _ = ssh.arg("-o").arg(option));
        ssh.args(["-o", "LogLevel=ERROR"]);
        if !std::io::stdin().is_terminal() && !std::io::stderr().is_terminal() {
            ssh.args(["-o", "BatchMode=yes"]);
        }
        let user = self.destination.rsplit_once('@').map_or(user, |(user, _)| user);
        ssh.args(["-l", user, "--", self.node()]).args(&self.command);
        ssh
    }

    /// `status_command` is what shows whether the node has booted.
    pub async fn run(&self, ssh: Command, status_command: &str) -> Result<ExitCode> {
        match exit_status(ssh).await? {
            Some(SSH_FAILED) | None => bail!(
                "ssh to {} failed; `{status_command}` says whether it has booted, and -i chooses the key",
                self.node()
            ),
            Some(status) => Ok(status.into()),
        }
    }
}

impl SshRoute<'_> {
    pub fn options(&self, node: &str) -> Result<Vec<String>> {
        let executable = std::env::current_exe().context("cannot find this program's own path")?;
        Ok(vec![
            proxy_option(&executable, self.arguments, node)?,
            format!("HostKeyAlias=rackshare-{}", self.boot),
            "StrictHostKeyChecking=accept-new".into(),
            known_hosts_option(&self.folder.join("known_hosts"))?,
            // A shared connection to this name might lead to an earlier boot, or to another host.
            "ControlPath=none".into(),
        ])
    }
}

async fn boot_of(client: &Client, node: &str) -> Result<Boot> {
    if let Some(boot) = client.node(node).await?.status.and_then(|status| status.boot) {
        return Ok(boot);
    }
    // The site's refusal says why better than we could.
    client.tunnel(node).await?;
    bail!("{node} has not been booted from a volume; run `rackshare node boot {node} --image IMAGE`")
}

/// What leads ssh to a node through the site. `flags` are for the `rackshare` that carries the connection.
pub(super) fn route_options(node: &str, boot: &Boot, flags: &[&str]) -> Result<Vec<String>> {
    let arguments = [flags, &["ssh", "--stdio"]].concat();
    SshRoute { arguments: &arguments, boot: boot.id, folder: &own_folder()? }.options(node)
}

fn text(path: &Path) -> Result<&str> {
    path.to_str().with_context(|| format!("ssh cannot be given {}, which is not UTF-8", path.display()))
}

/// ssh expands `%`, and then hands the line to a shell.
fn proxy_option(executable: &Path, arguments: &[&str], node: &str) -> Result<String> {
    let line = shlex::try_join([&[text(executable)?], arguments, &[node]].concat())?;
    Ok(format!("ProxyCommand={}", line.replace('%', "%%")))
}

/// ssh splits this one at spaces itself.
fn known_hosts_option(file: &Path) -> Result<String> {
    Ok(format!("UserKnownHostsFile=\"{}\"", text(file)?.replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%")))
}

/// None if a signal ended it.
async fn exit_status(mut ssh: Command) -> Result<Option<u8>> {
    let interruption = interruption()?;
    let mut child = ssh.spawn().context("cannot run ssh; install OpenSSH's client (the package openssh-client)")?;
    tokio::select! {
        status = child.wait() => Ok(status?.code().and_then(|code| code.try_into().ok())),
        () = interruption => {
            // Asked to stop, and not killed, it restores the terminal.
            if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
                kill_process(pid, Signal::TERM)?;
            }
            child.wait().await?;
            bail!("interrupted")
        }
    }
}

/// Joins standard input and output to a tunnel, and returns when the node's side closes.
pub async fn splice(tunnel: impl AsyncRead + AsyncWrite + Send + 'static) -> Result<()> {
    let (mut from_node, mut to_node) = tokio::io::split(tunnel);
    tokio::spawn(async move {
        tokio::io::copy(&mut tokio::io::stdin(), &mut to_node).await?;
        to_node.shutdown().await
    });
    unless_closed(tokio::io::copy(&mut from_node, &mut tokio::io::stdout()).await).context("the tunnel broke")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_quoted_for_ssh() {
        let path = Path::new("/opt/100% $x/rackshare");
        assert_eq!(
            proxy_option(path, &["ssh", "--stdio"], "n1").unwrap(),
            "ProxyCommand='/opt/100%% $x/rackshare' ssh --stdio n1"
        );
        assert_eq!(known_hosts_option(Path::new(r#"/a "b"/5%"#)).unwrap(), r#"UserKnownHostsFile="/a \"b\"/5%%""#);
    }
}
