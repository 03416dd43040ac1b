//! An Open vSwitch that forwards in userspace, so that the host's kernel needs no modules.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use crate::error::{During, LabError};
use crate::lldp::Announcer;
use crate::process::{self, Daemon, PATIENCE};

const BRIDGE: &str = "lab";

/// How to reach the lab's switch from inside its namespaces. The same at every start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Switch {
    /// OVSDB's Unix socket.
    pub socket: PathBuf,
    pub bridge: String,
}

pub(crate) struct RunningSwitch {
    pub(crate) address: Switch,
    taps: Vec<String>,
    announcers: Vec<Announcer>,
    _forwarder: Daemon,
    _database: Daemon,
}

impl RunningSwitch {
    pub(crate) fn start(run: &Path, logs: &Path) -> Result<Self, LabError> {
        // The switch has no address of its own: keep this namespace's kernel from answering on its ports.
        match fs::write("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1") {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {} // A kernel without IPv6.
            result => result.during("turn off IPv6 on the switch's ports")?,
        }
        let ovs = |program| {
            let mut command = Command::new(program);
            command.envs(["OVS_RUNDIR", "OVS_LOGDIR", "OVS_DBDIR", "OVS_SYSCONFDIR"].map(|name| (name, run)));
            command
        };
        let address = Switch { socket: run.join("db.sock"), bridge: BRIDGE.to_owned() };

        process::run(ovs("ovsdb-tool").arg("create"))?;
        let mut database = Daemon::start(ovs("ovsdb-server").arg("--remote=punix:db.sock"), &logs.join("ovsdb.log"))?;
        database.wait_for(PATIENCE, || process::run(vsctl(&address).args(["--no-wait", "init"])).ok())?;
        let forwarder = Daemon::start(ovs("ovs-vswitchd").arg("--disable-system"), &logs.join("vswitchd.log"))?;
        process::run(vsctl(&address).args(["add-br", BRIDGE, "--", "set", "bridge", BRIDGE, "datapath_type=netdev"]))?;
        Ok(Self { address, taps: Vec::new(), announcers: Vec::new(), _forwarder: forwarder, _database: database })
    }

    /// Makes a tap device and plugs it in, shut: a protected trunk of only the reserved VLAN.
    pub(crate) fn add_port(&mut self, name: &str) -> Result<(), LabError> {
        process::run(Command::new("ip").args(["tuntap", "add", name, "mode", "tap"]))?;
        self.taps.push(name.to_owned());
        process::run(Command::new("ip").args(["link", "set", name, "up"]))?;
        self.announcers.push(Announcer::start(BRIDGE, name).during("send LLDP")?);
        process::run(vsctl(&self.address).args([
            "add-port",
            BRIDGE,
            name,
            "vlan_mode=trunk",
            "trunks=4095",
            "protected=true",
        ]))
    }
}

impl Drop for RunningSwitch {
    fn drop(&mut self) {
        for tap in &self.taps {
            // One that stays goes with the namespace.
            let _ = process::run(Command::new("ip").args(["link", "delete", tap]));
        }
    }
}

fn vsctl(switch: &Switch) -> Command {
    let mut command = Command::new("ovs-vsctl");
    command.arg(format!("--db=unix:{}", switch.socket.display())).arg(format!("--timeout={}", PATIENCE.as_secs()));
    command
}
