//! Asking the user, and the terminal's modes.

use anyhow::{Context, Result, bail, ensure};
use rackshare_api::Secret;
use rustix::termios::{LocalModes, OptionalActions, Termios, tcgetattr, tcsetattr};
use std::io::{BufRead, IsTerminal, Read, Write, stderr, stdin};
use tokio::signal::unix::{SignalKind, signal};

const LINE_BYTES: u64 = 4096;

/// Whether somebody would see a question and could answer it.
pub(crate) fn is_interactive() -> bool {
    stdin().is_terminal() && stderr().is_terminal()
}

/// From this call on, a signal to stop completes the future and does not kill, so that destructors run.
pub(crate) fn interruption() -> Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    let mut quit = signal(SignalKind::quit())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
            _ = quit.recv() => {}
        }
    })
}

/// Ctrl-C drops the work, so that its destructors run.
pub(crate) async fn unless_interrupted<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::select! {
        outcome = work => outcome,
        () = interruption()? => bail!("interrupted"),
    }
}

/// Changed modes of the terminal on standard input, until this is dropped.
pub(crate) struct Modes(Termios);

impl Modes {
    /// None if there is no terminal.
    pub(crate) fn change(change: impl FnOnce(&mut Termios)) -> Result<Option<Self>> {
        let Ok(before) = tcgetattr(stdin()) else { return Ok(None) };
        let mut modes = before.clone();
        change(&mut modes);
        tcsetattr(stdin(), OptionalActions::Now, &modes).context("cannot set the terminal's modes")?;
        Ok(Some(Self(before)))
    }
}

impl Drop for Modes {
    fn drop(&mut self) {
        // It fails only if the terminal is gone.
        let _ = tcsetattr(stdin(), OptionalActions::Now, &self.0);
    }
}

async fn answer(prompt: &str) -> Result<String> {
    let interruption = interruption()?;
    if is_interactive() {
        write!(stderr(), "{prompt} ")?;
    }
    let line = tokio::task::spawn_blocking(|| {
        let mut line = String::new();
        stdin().lock().take(LINE_BYTES).read_line(&mut line).map(|_| line)
    });
    tokio::select! {
        line = line => Ok(line?.context("cannot read standard input")?.trim_end_matches(['\r', '\n']).into()),
        () = interruption => bail!("interrupted"),
    }
}

pub(crate) async fn confirm(question: &str) -> Result<bool> {
    Ok(matches!(answer(&format!("{question} [y/N]")).await?.trim().to_lowercase().as_str(), "y" | "yes"))
}

/// The first line of standard input. A terminal does not show it.
pub(crate) async fn read_secret(what: &str) -> Result<Secret> {
    let _hidden =
        Modes::change(|modes| modes.local_modes = (modes.local_modes - LocalModes::ECHO) | LocalModes::ECHONL)?;
    let secret = answer(&format!("Enter the {what}:")).await?;
    ensure!(!secret.is_empty(), "no {what} came on standard input");
    Ok(Secret(secret))
}
