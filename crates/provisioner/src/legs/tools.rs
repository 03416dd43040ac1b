//! The programs and kernel settings that wire a leg. Each call blocks, and acts on its thread's network namespace.

use super::LegError;
use std::io;
use std::process::{Command, Stdio};

#[derive(Clone, Copy)]
pub(super) struct Tool {
    program: &'static str,
    package: &'static str,
}

pub(super) const IP: Tool = Tool { program: "ip", package: "iproute2" };
pub(super) const ETHTOOL: Tool = Tool { program: "ethtool", package: "ethtool" };
pub(super) const OVS_VSCTL: Tool = Tool { program: "ovs-vsctl", package: "openvswitch-switch" };

const MAX_MESSAGE_CHARS: usize = 500;

impl Tool {
    /// Returns what the program printed.
    pub(super) fn run(self, arguments: &[&str]) -> Result<String, LegError> {
        self.run_with_input(arguments, Stdio::null())
    }

    pub(super) fn run_with_input(self, arguments: &[&str], input: Stdio) -> Result<String, LegError> {
        let Self { program, package } = self;
        // Root of a user namespace has an ordinary user's PATH.
        let mut path = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
        path.push(":/usr/sbin:/sbin");
        let output = Command::new(program).args(arguments).env("PATH", path).stdin(input).output();
        let output = output.map_err(|cause| LegError::Start { program, package, cause })?;
        if !output.status.success() {
            // The last line is the verdict. Earlier ones are a log, whose times would make every failure look new.
            let errors = String::from_utf8_lossy(&output.stderr);
            let message = errors.lines().last().unwrap_or_default().chars().take(MAX_MESSAGE_CHARS).collect();
            return Err(LegError::Failed { program, message });
        }
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

/// Sets `/proc/sys/net/NAME`. A kernel without IPv6 has no such settings, and needs none.
pub(super) fn set_sysctl(name: &str, value: &str) -> Result<(), LegError> {
    match std::fs::write(format!("/proc/sys/net/{name}"), value) {
        Err(error) if error.kind() == io::ErrorKind::NotFound && name.starts_with("ipv6/") => Ok(()),
        result => result.map_err(|cause| LegError::Sysctl { name: name.to_owned(), cause }),
    }
}

pub(super) fn links_of_type(kind: &str) -> Result<Vec<String>, LegError> {
    let listing = IP.run(&["-brief", "link", "show", "type", kind])?;
    Ok(listing.lines().filter_map(|line| line.split(['@', ' ']).next()).map(String::from).collect())
}
