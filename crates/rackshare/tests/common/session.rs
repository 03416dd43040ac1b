//! A command that is left running.

use super::eventually;
use std::io::Write;
use std::process::{Child, Command, Stdio};
use tempfile::NamedTempFile;

/// A running command with a keyboard, whose output and errors share a screen.
pub(crate) struct Session {
    child: Child,
    screen: NamedTempFile,
}

impl Session {
    pub(crate) fn start(command: &mut Command) -> Self {
        let screen = NamedTempFile::new().unwrap();
        let file = || screen.as_file().try_clone().unwrap();
        Self { child: command.stdin(Stdio::piped()).stdout(file()).stderr(file()).spawn().unwrap(), screen }
    }

    pub(crate) fn pid(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn press(&mut self, keys: &str) {
        self.child.stdin.as_mut().unwrap().write_all(keys.as_bytes()).unwrap();
    }

    pub(crate) fn screen(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.screen.path()).unwrap()).trim().into()
    }

    /// It waits long enough for an emulated machine to boot.
    #[track_caller]
    pub(crate) fn await_text(&mut self, text: &str) {
        eventually(&format!("it prints {text:?}"), 300, || {
            let ended = self.child.try_wait().unwrap().is_some();
            let screen = self.screen();
            assert!(screen.contains(text) || !ended, "it ended without {text:?}: {screen}");
            screen.contains(text).then_some(())
        });
    }

    /// As at the end of a file.
    pub(crate) fn close_input(&mut self) {
        self.child.stdin = None;
    }

    #[track_caller]
    pub(crate) fn await_exit(&mut self, limit_s: u64) -> Option<i32> {
        eventually("the command ends", limit_s, || self.child.try_wait().unwrap()).code()
    }

    /// All that it printed, as an error unless it succeeded.
    #[track_caller]
    pub(crate) fn outcome(&mut self, limit_s: u64) -> Result<String, String> {
        if self.await_exit(limit_s) == Some(0) { Ok(self.screen()) } else { Err(self.screen()) }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}
