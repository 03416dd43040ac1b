//! Provisioners in processes of their own, a Ceph cluster for them, and an initiator.

use super::{Site, eventually};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

/// It is killed when dropped.
pub(crate) struct Provisioner(Child);

fn connected(site: &Site) -> usize {
    let all = site.json("storage list");
    all.as_array().unwrap().iter().filter(|provisioner| provisioner["connected"] == true).count()
}

impl Provisioner {
    /// `config` is the content of its configuration file.
    pub(crate) fn spawn(site: &Site, folder: &str, config: &str) -> Self {
        let log = File::options().create(true).append(true).open(site.home.join(format!("{folder}.log"))).unwrap();
        site.write(&format!("{folder}.toml"), config);
        let line = format!("provisioner --data {folder} --config {folder}.toml");
        Self(site.issue("--provisioner").command(&line).stderr(log).spawn().unwrap())
    }

    pub(crate) fn connect(site: &Site, folder: &str, config: &str) -> Self {
        let (before, provisioner) = (connected(site), Self::spawn(site, folder, config));
        eventually("the provisioner connects", 120, || (connected(site) > before).then_some(()));
        provisioner
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    pub(crate) fn end(mut self, site: &Site, signal: Signal) {
        let before = connected(site);
        self.signal(signal);
        self.0.wait().unwrap();
        eventually("the site notices", 60, || (connected(site) < before).then_some(()));
    }

    pub(crate) fn kill(self, site: &Site) {
        self.end(site, Signal::KILL);
    }
}

impl Drop for Provisioner {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

/// It is taken down when dropped.
pub(crate) struct Ceph(PathBuf);

impl Ceph {
    fn run(&self, verb: &str) -> bool {
        let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../scripts/ceph-cluster");
        Command::new(script).arg(verb).arg(&self.0).status().unwrap().success()
    }

    pub(crate) fn start(site: &Site) -> Self {
        let cluster = Self(site.home.join("ceph"));
        assert!(cluster.run("up"));
        cluster
    }

    /// The table of a provisioner's configuration.
    pub(crate) fn table(&self) -> String {
        format!("[provisioner.ceph]\n{}", std::fs::read_to_string(self.0.join("store.toml")).unwrap())
    }
}

impl Drop for Ceph {
    fn drop(&mut self) {
        self.run("down");
    }
}

/// Whether QEMU's own initiator logs in and carries out the command.
pub(crate) fn qemu_io(url: &str, command: &str) -> bool {
    qemu_io_within(60, url, command).expect("qemu-io hangs")
}

pub(crate) fn qemu_io_within(seconds: u32, url: &str, command: &str) -> Option<bool> {
    let arguments = [&seconds.to_string(), "qemu-io", "-f", "raw", "-c", command, url];
    let status = Command::new("timeout").args(arguments).output().unwrap().status;
    (status.code() != Some(124)).then(|| status.success())
}

/// Exports a volume, and returns its URL.
pub(crate) fn export(user: &super::User, volume: &str) -> String {
    match user.json(&format!("volume export {volume}"))["url"].take() {
        Value::String(url) => url,
        other => panic!("{other} is no URL"),
    }
}
