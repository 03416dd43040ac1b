//! The command line, as its users meet it, against a site with simulated hardware.

#[path = "../common/mod.rs"]
mod common;

mod conventions;
mod disks;
mod export;
mod inventory;
mod leases;
mod login;
mod public_inventories;
mod streams;
mod terminal;

use serde_json::Value;
use std::io::Write;
use std::process::{Command, Output, Stdio};

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn names(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|item| item["name"].as_str().unwrap()).collect()
}

fn run_with_input(mut command: Command, input: &str) -> Output {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    child.wait_with_output().unwrap()
}

/// A site that keeps its address when it is started again.
fn site_on_a_fixed_port(config: &str) -> common::Site {
    let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    common::Site::launch(&[common::RACKSHARE, "serve", "--listen", &address], config)
}

/// A command that is left running, with all that it prints in a file.
struct Background {
    child: std::process::Child,
    transcript: tempfile::NamedTempFile,
}

impl Background {
    fn start(mut command: Command) -> Self {
        let transcript = tempfile::NamedTempFile::new().unwrap();
        let file = || transcript.as_file().try_clone().unwrap();
        Self { child: command.stdout(file()).stderr(file()).spawn().unwrap(), transcript }
    }

    #[track_caller]
    fn await_text(&self, expected: &str) {
        let printed = || text(&std::fs::read(self.transcript.path()).unwrap());
        common::eventually(&format!("it prints {expected:?}"), 60, || printed().contains(expected).then_some(()));
    }

    #[track_caller]
    fn await_exit(&mut self) -> Option<i32> {
        common::eventually("the command ends", 60, || self.child.try_wait().unwrap()).code()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}
