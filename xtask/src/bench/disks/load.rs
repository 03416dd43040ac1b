//! The load generator, xtask/peers/iscsi-load.c.

use super::DISK_BYTES;
use crate::bench::Setup;
use crate::bench::rig::output_of;
use anyhow::Context;
use serde_json::Value;
use std::path::{Path, PathBuf};
use std::process::Command;

pub(in crate::bench) struct Server {
    pub pid: u32,
    /// One for each session.
    pub urls: Vec<String>,
}

impl Server {
    /// Runs a command of `qemu-io` on the first disk, and flushes.
    pub(in crate::bench) fn qemu_io(&self, line: &str) -> anyhow::Result<()> {
        output_of(Command::new("qemu-io").args(["-f", "raw", "-c", line, &self.urls[0]])).map(drop)
    }

    /// Brings the first disk into the page cache.
    pub(in crate::bench) fn warm(&self) -> anyhow::Result<()> {
        self.qemu_io(&format!("read 0 {DISK_BYTES}"))
    }
}

pub(in crate::bench) struct Load {
    pub name: &'static str,
    pub flags: &'static str,
    pub sessions: usize,
}

pub(in crate::bench) struct Outcome {
    /// Operations a second.
    pub rate: f64,
    /// Microseconds an operation.
    pub server_cpu: f64,
    pub client_cpu: f64,
    /// Before the sessions log out.
    pub server_megabytes: f64,
}

pub(in crate::bench) struct Generator(PathBuf);

impl Generator {
    pub(in crate::bench) fn build(setup: &Setup, folder: &Path) -> anyhow::Result<Self> {
        let (source, program) = (setup.repository.join("xtask/peers/iscsi-load.c"), folder.join("iscsi-load"));
        output_of(Command::new("cc").args(["-O2", "-o"]).args([&program, &source]).arg("-liscsi"))
            .context("cannot build the load generator; install gcc and libiscsi-dev")?;
        Ok(Self(program))
    }

    pub(in crate::bench) fn run(&self, server: &Server, load: &Load) -> anyhow::Result<Outcome> {
        let mut command = Command::new(&self.0);
        command.args(["--seconds", "1", "--pid", &server.pid.to_string()]).args(load.flags.split(' '));
        let answer: Value = serde_json::from_slice(&output_of(command.args(&server.urls[..load.sessions]))?)?;
        let figure = |name: &str| answer[name].as_f64().with_context(|| format!("the load generator gave no {name}"));
        Ok(Outcome {
            rate: figure("iops")?,
            server_cpu: figure("server_cpu_us_per_op")?,
            client_cpu: figure("client_cpu_us_per_op")?,
            server_megabytes: figure("server_rss_mib")? * 1.048_576,
        })
    }
}
