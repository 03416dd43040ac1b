//! The command line, as its users meet it, against a site with simulated hardware.

#[path = "../common/mod.rs"]
mod common;

mod advisories;
mod attest;
mod conventions;
mod disks;
mod export;
mod inventory;
mod leases;
mod login;
mod public_inventories;
mod scan_files;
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
