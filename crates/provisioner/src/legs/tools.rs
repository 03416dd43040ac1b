//! The programs and kernel settings that wire a leg or the gateway.
//! Each call blocks, and acts on its thread's network namespace.

use super::LegError;
use rustix::fs::{MemfdFlags, memfd_create};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::process::{Command, Stdio};

#[derive(Clone, Copy)]
pub(crate) struct Tool {
    program: &'static str,
    package: &'static str,
}

pub(crate) const IP: Tool = Tool { program: "ip", package: "iproute2" };
pub(crate) const ETHTOOL: Tool = Tool { program: "ethtool", package: "ethtool" };
pub(crate) const NFT: Tool = Tool { program: "nft", package: "nftables" };
pub(crate) const OVS_VSCTL: Tool = Tool { program: "ovs-vsctl", package: "openvswitch-switch" };

const MAX_MESSAGE_CHARS: usize = 500;

impl Tool {
    /// Returns what the program printed.
    pub(crate) fn run(self, arguments: &[&str]) -> Result<String, LegError> {
        self.run_with_input(arguments, Stdio::null())
    }

    /// Gives the program `script` as its standard input.
    pub(crate) fn run_script(self, arguments: &[&str], script: &str) -> Result<(), LegError> {
        // A file is whole before the program starts. A pipe could end early, with half of a change in it.
        let write = || {
            let file = File::from(memfd_create("script", MemfdFlags::CLOEXEC)?);
            file.write_all_at(script.as_bytes(), 0).map(|()| file)
        };
        let file = write().map_err(|cause| LegError::Failed { program: self.program, message: cause.to_string() })?;
        self.run_with_input(arguments, file.into()).map(drop)
    }

    pub(crate) fn run_with_input(self, arguments: &[&str], input: Stdio) -> Result<String, LegError> {
        let Self { program, package } = self;
        // Root of a user namespace has an ordinary user's PATH.
        let mut path = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
        path.push(":/usr/sbin:/sbin");
        let output = Command::new(program).args(arguments).env("PATH", path).stdin(input).output();
        let output = output.map_err(|cause| LegError::Start { program, package, cause })?;
        if !output.status.success() {
            // The last line is the verdict. Earlier ones are a log, whose times would make every failure look new.
            let errors = String::from_utf8_lossy(&output.stderr);
            // A script's error is followed by the place where it arose.
            let of_script = errors.lines().find(|line| line.contains("Error: ") || line.starts_with("RTNETLINK"));
            let message =
                of_script.or(errors.lines().last()).unwrap_or_default().chars().take(MAX_MESSAGE_CHARS).collect();
            return Err(LegError::Failed { program, message });
        }
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

/// Sets `/proc/sys/net/NAME`. A kernel without IPv6 has no such settings, and needs none.
pub(crate) fn set_sysctl(name: &str, value: &str) -> Result<(), LegError> {
    match std::fs::write(format!("/proc/sys/net/{name}"), value) {
        Err(error) if error.kind() == io::ErrorKind::NotFound && name.starts_with("ipv6/") => Ok(()),
        result => result.map_err(|cause| LegError::Sysctl { name: name.to_owned(), cause }),
    }
}

pub(crate) fn links_of_type(kind: &str) -> Result<Vec<String>, LegError> {
    let listing = IP.run(&["-brief", "link", "show", "type", kind])?;
    Ok(listing.lines().filter_map(|line| line.split(['@', ' ']).next()).map(String::from).collect())
}
