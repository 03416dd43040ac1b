//! `ssh`: OpenSSH's client, over a tunnel through the site.

use crate::global::Site;
use crate::output::unless_closed;
use crate::profile::own_folder;
use crate::terminal::interruption;
use anyhow::{Context, Result, bail};
use rackshare_api::view::Boot;
use rackshare_api::{Client, Stream};
use rustix::process::{Pid, Signal, kill_process};
use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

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
    stdio: bool,
    /// What to run, after `--` [default: a shell]
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Ssh {
    pub(super) async fn run(self, site: &Site) -> Result<ExitCode> {
        let client = site.client()?;
        let (user, node) = self.destination.rsplit_once('@').map_or((None, &*self.destination), |(u, n)| (Some(u), n));
        if self.stdio {
            return splice(client.tunnel(node).await?).await.map(|()| ExitCode::SUCCESS);
        }
        let boot = boot_of(&client, node).await?;
        let mut ssh = Command::new("ssh");
        ssh.envs(site.environment());
        for (flag, values) in [("-o", &self.option), ("-L", &self.forward)] {
            values.iter().for_each(|value| _ = ssh.arg(flag).arg(value));
        }
        for key in &self.identity {
            ssh.arg("-i").arg(key).args(["-o", "IdentitiesOnly=yes"]);
        }
        ssh.args(std::iter::repeat_n("-t", self.terminal.into()));
        // After the user's options, because ssh takes the first value that it is given.
        for option in own_options(node, &boot)? {
            ssh.arg("-o").arg(option);
        }
        ssh.args(["-l", user.unwrap_or(&boot.user), "--", node]).args(&self.command);
        match exit_status(ssh).await? {
            Some(SSH_FAILED) | None => bail!(
                "ssh to {node} failed; `rackshare node show {node}` says whether it has booted, and -i chooses the key"
            ),
            Some(status) => Ok(status.into()),
        }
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
    let executable = std::env::current_exe().context("cannot find this program's own path")?;
    Ok(vec![
        proxy_option(&executable, node, flags)?,
        // A node's host key changes with its volume, so it is remembered for each boot and not for the name.
        format!("HostKeyAlias=rackshare-{}", boot.id),
        "StrictHostKeyChecking=accept-new".into(),
        known_hosts_option(&own_folder()?.join("known_hosts"))?,
        // A shared connection to this name might lead to an earlier boot, or to another host.
        "ControlPath=none".into(),
    ])
}

fn own_options(node: &str, boot: &Boot) -> Result<Vec<String>> {
    let mut options = route_options(node, boot, &[])?;
    options.push("LogLevel=ERROR".into());
    if !std::io::stdin().is_terminal() && !std::io::stderr().is_terminal() {
        options.push("BatchMode=yes".into());
    }
    Ok(options)
}

fn text(path: &Path) -> Result<&str> {
    path.to_str().with_context(|| format!("ssh cannot be given {}, which is not UTF-8", path.display()))
}

/// ssh expands `%`, and then hands the line to a shell.
fn proxy_option(executable: &Path, node: &str, flags: &[&str]) -> Result<String> {
    let line = shlex::try_join([&[text(executable)?], flags, &["ssh", "--stdio", node]].concat())?;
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

/// Returns when the node's side closes.
async fn splice(tunnel: Stream) -> Result<()> {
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
        assert_eq!(proxy_option(path, "n1", &[]).unwrap(), "ProxyCommand='/opt/100%% $x/rackshare' ssh --stdio n1");
        assert_eq!(known_hosts_option(Path::new(r#"/a "b"/5%"#)).unwrap(), r#"UserKnownHostsFile="/a \"b\"/5%%""#);
    }
}
