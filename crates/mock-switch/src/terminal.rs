//! One session's side of the conversation: prompts, echoes, the pager, and as much of a shell as the drivers use.

use crate::device::{Device, Kind, Outcome, Setup, Verdict};
use crate::stanzas::Place;
use crate::{junos, linux, stanzas};
use std::collections::VecDeque;

const PAGE: usize = 24;
const SAVE: &str = "copy running-config startup-config";

/// The line was dropped.
pub(crate) struct Dropped;

#[derive(Default)]
pub(crate) struct Terminal {
    pub output: String,
    line: String,
    place: Place,
    candidate: Option<Setup>,
    unpaged: bool,
    /// Lines behind the pager.
    held: VecDeque<String>,
    confirming: bool,
}

impl Terminal {
    pub(crate) fn prompt(&mut self, kind: Kind) {
        self.output += match (kind, &self.place) {
            (Kind::Junos, _) if self.candidate.is_some() => "\r\n{master:0}[edit]\r\nadmin@tor-1# ",
            (Kind::Junos, _) => "\r\n{master:0}\r\nadmin@tor-1> ",
            (Kind::Nxos, Place::Exec) => "\r\x1b[Ktor-1# ",
            (_, Place::Exec) => "tor-1#",
            (_, Place::Config) => "tor-1(config)#",
            _ => "tor-1(conf-if-te-1/1)# ",
        };
    }

    pub(crate) fn run(&mut self, device: &mut Device, command: &str) -> Outcome {
        let outcome = match (device.kind, command) {
            (Kind::Cumulus | Kind::Sonic, _) => linux::run(device, &mut self.candidate, command),
            (Kind::Junos, "set cli screen-length 0") | (_, "terminal length 0") => {
                self.unpaged = true;
                Ok(String::new())
            }
            (Kind::Nxos | Kind::Eos, "terminal width 511") | (Kind::Eos, "enable") => Ok(String::new()),
            _ if ["!", "#", "set cli "].iter().any(|start| command.starts_with(start)) => Ok(String::new()),
            (Kind::Junos, _) => junos::run(device, &mut self.candidate, command),
            _ => stanzas::run(device, &mut self.place, command),
        };
        device.observe();
        outcome
    }

    fn attempt(&mut self, device: &mut Device, command: &str) -> Result<Outcome, Dropped> {
        Ok(match device.judge(command) {
            Verdict::Run => self.run(device, command),
            Verdict::Ignore => Ok(String::new()),
            Verdict::Reject => Err("Permission denied".into()),
            Verdict::Drop => return Err(Dropped),
        })
    }

    /// `{ a; b && c; } </dev/null 2>&1; echo mark $?`, or an `echo` alone.
    fn shell(&mut self, device: &mut Device, line: &str) -> Result<(), Dropped> {
        let (group, echo) = line.rsplit_once("echo ").ok_or(Dropped)?;
        let group = group.trim_start_matches("{ ").trim_end_matches("; } </dev/null 2>&1; ");
        let mut failed = false;
        for chain in group.split("; ").filter(|chain| !chain.is_empty()) {
            for command in chain.split(" && ") {
                let loud = command.trim_end_matches(" >/dev/null 2>&1");
                let outcome = self.attempt(device, loud)?;
                failed = outcome.is_err();
                self.output
                    .extend((loud == command).then(|| outcome.unwrap_or_else(|error| format!("Error: {error}\n"))));
                if failed {
                    break;
                }
            }
        }
        self.output += &(echo.replace("$?", if failed { "1" } else { "0" }) + "\n");
        Ok(())
    }

    fn page(&mut self, kind: Kind) {
        let shown = if self.unpaged { self.held.len() } else { self.held.len().min(PAGE) };
        self.output.extend(self.held.drain(..shown).map(|line| line + "\r\n"));
        match kind {
            _ if self.held.is_empty() => self.prompt(kind),
            Kind::Junos => self.output += "---(more)---",
            _ => self.output += " --More-- ",
        }
    }

    fn enter(&mut self, device: &mut Device, line: &str) -> Result<(), Dropped> {
        self.output += &format!("{line}\r\n");
        let command = match (std::mem::take(&mut self.confirming), line) {
            (false, SAVE) if device.kind == Kind::Brocade => {
                self.output += "This operation will modify your startup configuration. Do you want to continue? [y/n]:";
                self.confirming = true;
                return Ok(());
            }
            (true, "y") => SAVE,
            (true, _) => "!",
            (false, line) => line,
        };
        let text = self.attempt(device, command)?.unwrap_or_else(|error| match device.kind {
            Kind::Nxos if command == SAVE => "Configuration update aborted: request was aborted".into(),
            Kind::Junos => format!("error: {error}"),
            Kind::Brocade => format!("syntax error: {error}"),
            Kind::DellOs9 | Kind::DellOs10 => format!("% Error: {error}."),
            _ => format!("          ^\n% {error}"),
        });
        self.held = text.lines().map(Into::into).collect();
        self.page(device.kind);
        Ok(())
    }

    pub(crate) fn type_in(&mut self, device: &mut Device, text: &str) -> Result<(), Dropped> {
        for key in text.chars() {
            match key {
                // The pager swallows what was typed ahead.
                _ if !self.held.is_empty() => self.page(device.kind),
                '\n' => {
                    let line = std::mem::take(&mut self.line);
                    if device.kind.is_linux() { self.shell(device, &line)? } else { self.enter(device, &line)? }
                }
                _ => self.line.push(key),
            }
        }
        Ok(())
    }
}
