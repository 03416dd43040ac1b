//! Finding what a lab started. Only descent counts, so that nothing else on the host is taken for it.

use crate::common::eventually;
use rustix::process::{Pid, Signal, kill_process};

#[derive(Clone, Debug)]
pub(crate) struct Process {
    id: u32,
    parent: u32,
    /// Tells it from a later process with the same id.
    started: u64,
    pub command: String,
}

impl Process {
    /// None once it has ended.
    fn read(id: u32) -> Option<Self> {
        let stat = std::fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
        // From the third field of proc_pid_stat(5) on; the second can hold spaces.
        let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
        let command = String::from_utf8_lossy(&std::fs::read(format!("/proc/{id}/cmdline")).ok()?).replace('\0', " ");
        let (parent, started) = (fields[1].parse().unwrap(), fields[19].parse().unwrap());
        (fields[0] != "Z").then_some(Self { id, parent, started, command })
    }

    pub(crate) fn is_running(&self) -> bool {
        Self::read(self.id).is_some_and(|now| now.started == self.started)
    }

    pub(crate) fn kill(&self) {
        kill_process(pid(self.id), Signal::KILL).unwrap();
    }
}

pub(crate) fn pid(id: u32) -> Pid {
    Pid::from_raw(id.try_into().unwrap()).unwrap()
}

pub(crate) fn descendants(of: u32) -> Vec<Process> {
    let ids = std::fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let all: Vec<_> = ids.filter_map(Process::read).collect();
    let (mut found, mut parents) = (Vec::new(), vec![of]);
    while let Some(parent) = parents.pop() {
        for child in all.iter().filter(|process| process.parent == parent) {
            parents.push(child.id);
            found.push(child.clone());
        }
    }
    found
}

/// Checks that `stop` ends all that `root` started, with a machine on, and that the host has none of its parts.
#[track_caller]
pub(crate) fn assert_leaves_nothing(root: u32, stop: impl FnOnce()) {
    let started = descendants(root);
    for program in ["qemu-system", "ipmi_sim", "ovs-vswitchd", "ovsdb-server"] {
        assert!(started.iter().any(|process| process.command.starts_with(program)), "no {program} in {started:?}");
    }
    stop();
    for process in started {
        eventually(&format!("{process:?} ends"), 60, || (!process.is_running()).then_some(()));
    }
    let interfaces = std::fs::read_to_string("/proc/self/net/dev").unwrap();
    assert!(!interfaces.contains(" port1:") && !interfaces.contains(" lab:"), "{interfaces}");
    assert!(!std::fs::read_to_string("/proc/self/mounts").unwrap().contains("lab /run/lock"));
    assert!(!std::fs::exists("/run/lock/lab").unwrap());
}
