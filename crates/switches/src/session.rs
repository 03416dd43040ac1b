//! Sending many commands in one round trip, and telling their replies apart.

use crate::login::{LOGIN_TIMEOUT, Login, Pin};
use crate::{Error, Result};
use russh::client::{Handle, Msg};
use russh::{ChannelMsg, ChannelReadHalf, ChannelWriteHalf};
use std::hash::BuildHasher;
use std::time::Duration;
use tokio::time::timeout;

/// A commit on a busy switch can say nothing for long.
const SILENCE: Duration = Duration::from_secs(90);
const MOST_BYTES: usize = 32 << 20;
const WIDTH: u32 = 511;
/// A command is known by this much of its echo, since a terminal may wrap or scroll the rest.
const ECHO: usize = 12;
const PAGERS: [&str; 2] = ["--More--", "---(more"];

#[derive(Clone, Copy)]
pub(crate) enum Terminal {
    /// A switch's own command line, which prompts and echoes.
    Prompted {
        /// Run once. The first turns paging off.
        setup: &'static [&'static str],
        comment: char,
    },
    /// A POSIX shell without a terminal, which tells each command's exit status.
    Shell,
}

#[derive(Debug, Default)]
pub(crate) struct Reply {
    pub text: String,
    /// None where the switch does not say.
    pub failed: Option<bool>,
}

impl Reply {
    fn lines(&self) -> impl Iterator<Item = &str> {
        self.text.lines().map(str::trim).filter(|line| !line.is_empty() && *line != "^")
    }

    /// Its first lines, as one.
    pub(crate) fn summary(&self, lines: usize) -> String {
        self.lines().take(lines).collect::<Vec<_>>().join(" ").chars().take(300).collect()
    }

    /// What the switch objected, in one line. A configuration can hold any text, so only its start is searched.
    pub(crate) fn complaint(&self, is_reading: bool) -> Option<String> {
        let lines = if is_reading { 2 } else { 20 };
        let objects = |line: &str| {
            let line = line.to_lowercase();
            let starts =
                ["% ", "%error", "%%error", "error", "syntax error", "unknown command", "invalid", "missing arg"];
            starts.iter().any(|start| line.starts_with(start)) && !line.starts_with("% warning")
        };
        self.failed.unwrap_or_else(|| self.lines().take(lines).any(objects)).then(|| self.summary(lines))
    }
}

pub(crate) struct Session {
    _ssh: Handle<Pin>,
    from: ChannelReadHalf,
    to: ChannelWriteHalf<Msg>,
    terminal: Terminal,
    is_set_up: bool,
}

/// Without carriage returns, escape sequences and other control characters.
fn plain(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes);
    let mut pieces = text.split('\x1b');
    let first = pieces.next().unwrap_or_default();
    let rest = pieces.map(|piece| piece.split_once(|c: char| c.is_ascii_alphabetic()).map_or("", |(_, rest)| rest));
    let mut text: String = std::iter::once(first).chain(rest).collect();
    text.retain(|c| !c.is_control() || c == '\n' || c == '\t');
    text
}

/// Anywhere in the line, since a terminal also echoes what is typed ahead, which can land before a prompt.
fn echoes(line: &str, command: &str) -> bool {
    line.match_indices(['#', '>']).any(|(at, _)| at > 0 && line[at + 1..].trim_start().starts_with(command))
}

fn ends_at_prompt(text: &str) -> bool {
    let name = text.rsplit('\n').next().and_then(|line| line.trim_end().strip_suffix(['#', '>']));
    name.is_some_and(|name| name.starts_with(char::is_alphanumeric) && !name.contains(' '))
}

fn split_at_echoes(text: &str, commands: &[&str]) -> Vec<Reply> {
    let mut replies: Vec<Reply> = Vec::new();
    for line in text.lines() {
        let next = commands.get(replies.len()).map(|command| command[..command.len().min(ECHO)].trim_end());
        if next.is_some_and(|next| echoes(line, next)) {
            replies.push(Reply::default());
        } else if let Some(reply) = replies.last_mut() {
            reply.text.extend([line, "\n"]);
        }
    }
    replies
}

fn split_at_statuses(mut text: &str, mark: &str) -> Vec<Reply> {
    let mut replies = Vec::new();
    while let Some((output, rest)) = text.split_once(mark) {
        let (status, rest) = rest.split_once('\n').unwrap_or((rest, ""));
        replies.push(Reply { text: output.into(), failed: Some(status.trim() != "0") });
        text = rest;
    }
    replies
}

async fn receive(from: &mut ChannelReadHalf, is_whole: impl Fn(&str) -> Result<bool>) -> Result<String> {
    let mut bytes = Vec::new();
    loop {
        match timeout(SILENCE, from.wait()).await.map_err(|_| Error::Silent(SILENCE))? {
            Some(ChannelMsg::Data { data }) if bytes.len() < MOST_BYTES => {
                let recent = bytes.len().saturating_sub(1024);
                bytes.extend_from_slice(&data);
                if is_whole(&plain(&bytes[recent..]))? {
                    return Ok(plain(&bytes));
                }
            }
            Some(ChannelMsg::Data { .. }) => return Err(Error::Garbled("it does not end")),
            None | Some(ChannelMsg::Eof | ChannelMsg::Close | ChannelMsg::Failure) => return Err(Error::Dropped),
            Some(_) => {}
        }
    }
}

impl Session {
    pub(crate) async fn open(login: &Login, terminal: Terminal) -> Result<Self> {
        let opening = async {
            let ssh = login.open().await?;
            let (mut from, to) = ssh.channel_open_session().await?.split();
            if let Terminal::Shell = terminal {
                to.exec(true, "/bin/sh").await?;
            } else {
                to.request_pty(false, "vt100", WIDTH, 0, 0, 0, &[]).await?;
                to.request_shell(true).await?;
                receive(&mut from, |recent| Ok(ends_at_prompt(recent))).await?;
            }
            Ok(Self { _ssh: ssh, from, to, terminal, is_set_up: false })
        };
        timeout(LOGIN_TIMEOUT, opening).await.unwrap_or(Err(Error::Silent(LOGIN_TIMEOUT)))
    }

    /// Reads while it writes, or a long batch would fill both windows.
    async fn send(&mut self, script: String, is_whole: impl Fn(&str) -> Result<bool>) -> Result<String> {
        let sending = async { self.to.data_bytes(script).await.map_err(|_| Error::Dropped) };
        Ok(tokio::try_join!(sending, receive(&mut self.from, is_whole))?.1)
    }

    /// One reply for each command. After an error, or if the call is dropped, the session is of no more use.
    pub(crate) async fn exchange(&mut self, commands: &[&str]) -> Result<Vec<Reply>> {
        // Unguessable, since a tenant's server writes part of what a switch prints: its LLDP fields.
        let mark = format!("{:016x}", std::hash::RandomState::new().hash_one(0));
        let replies = match self.terminal {
            Terminal::Shell => {
                let line = |command: &&str| format!("{{ {command}; }} </dev/null 2>&1; echo {mark} $?\n");
                let end = format!("{}-end", &mark[1..]);
                let script = commands.iter().map(line).chain([format!("echo {end}\n")]).collect();
                split_at_statuses(&self.send(script, |recent| Ok(recent.ends_with(&format!("{end}\n")))).await?, &mark)
            }
            Terminal::Prompted { setup, comment } => {
                let setup = if self.is_set_up { &[] } else { setup };
                let end = format!("{comment} {mark}");
                let all = [setup, commands, &[&end]].concat();
                let is_whole = |recent: &str| {
                    let pages = |line: &str| PAGERS.iter().any(|pager| line.trim_start().starts_with(pager));
                    match setup.first() {
                        Some(command) if recent.lines().any(pages) => Err(Error::Pages(command)),
                        _ => Ok(ends_at_prompt(recent) && recent.lines().any(|line| echoes(line, &end))),
                    }
                };
                // The prompt before the first echo was read last time.
                let text = format!("switch#{}", self.send(all.join("\n") + "\n", is_whole).await?);
                let mut replies = split_at_echoes(&text, &all);
                replies.pop();
                replies.into_iter().skip(setup.len()).collect()
            }
        };
        self.is_set_up = true;
        if replies.len() == commands.len() { Ok(replies) } else { Err(Error::Garbled("commands went unanswered")) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replies_are_found_among_early_echoes_and_scrolled_lines() {
        let text = "tor#configure terminal\nshutdown\ninterface Ethtor(config)# interface Ethern$\n% Invalid\ntor(config)#end\n";
        let replies = split_at_echoes(text, &["configure terminal", "interface Ethernet1", "end"]);
        let complaints: Vec<_> = replies.iter().map(|reply| reply.complaint(false)).collect();
        assert_eq!(complaints, [None, Some("% Invalid".into()), None]);
    }
}
