//! Runs one hook, so that nothing that it starts outlives it, its time, or the site.

use jiff::SignedDuration;
use rustix::process::{Pid, Signal, kill_process_group};
use std::io;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;
use tokio::io::AsyncReadExt;
use tokio::process::{ChildStderr, Command};
use tokio::time::timeout;

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const KEPT_BYTES: usize = 500;
/// Leads the hook's process group, and kills it when its own input closes, as that does however the site dies. The
/// kernel's parent-death signal would reach the hook but not its children.
const KEEPER: &str = "trap '' HUP INT TERM; read -r _; kill -s KILL 0";

#[derive(Debug, thiserror::Error)]
pub(super) enum HookError {
    #[error("cannot be run: {0}")]
    Run(#[from] io::Error),
    #[error("was killed after {0:#}; mend it, or raise the kind's timeout")]
    Timeout(SignedDuration),
    #[error("failed with {status}{}{said}", if said.is_empty() { "" } else { ": " })]
    Failed { status: ExitStatus, said: String },
}

fn bare(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", PATH).current_dir("/").stdout(Stdio::null()).stderr(Stdio::null());
    command
}

async fn keep_tail(stream: &mut ChildStderr, tail: &mut Vec<u8>) {
    let mut chunk = vec![0; 8192];
    while let Ok(count @ 1..) = stream.read(&mut chunk).await {
        tail.extend_from_slice(&chunk[..count]);
        tail.drain(..tail.len().saturating_sub(KEPT_BYTES));
    }
}

pub(super) async fn run(
    command: &[String],
    environment: &[(&str, String)],
    limit: SignedDuration,
) -> Result<(), HookError> {
    let mut keeper = bare("/bin/sh").args(["-c", KEEPER]).stdin(Stdio::piped()).process_group(0).spawn()?;
    let group = keeper.id().and_then(|id| Pid::from_raw(id.cast_signed())).expect("it has not been waited for");
    let mut hook = bare(&command[0])
        .args(&command[1..])
        .envs(environment.iter().cloned())
        .stdin(Stdio::null())
        .stderr(Stdio::piped())
        .process_group(group.as_raw_pid())
        .spawn()?;
    let (mut stderr, mut said) = (hook.stderr.take().expect("it is piped"), Vec::new());
    let exit = async {
        tokio::select! {
            status = hook.wait() => status,
            () = keep_tail(&mut stderr, &mut said) => hook.wait().await,
        }
    };
    let ended = timeout(limit.unsigned_abs(), exit).await;
    // The keeper is not reaped yet, so the group's id cannot be another's.
    kill_process_group(group, Signal::KILL).map_err(io::Error::from)?;
    keeper.wait().await?;
    let Ok(status) = ended else {
        // It may have left the group. This also waits, so that the next hook does not overlap it.
        hook.kill().await?;
        return Err(HookError::Timeout(limit));
    };
    let status = status?;
    if status.success() {
        return Ok(());
    }
    // A daemon that it started may hold the pipe open.
    let _ = timeout(Duration::from_secs(1), keep_tail(&mut stderr, &mut said)).await;
    Err(HookError::Failed { status, said: String::from_utf8_lossy(&said).replace(char::is_control, " ").trim().into() })
}
