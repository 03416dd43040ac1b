//! Namespaces that end with a test, and a private Open vSwitch in them.

use std::process::{Command, Stdio};

const INSIDE: &str = "RACKSHARE_TEST_INSIDE_NAMESPACES";
pub(crate) const SWITCH_URL: &str = "ovs://sw0?socket=/run/db.sock";

/// Runs the calling test again, in new user, PID, mount and network namespaces, and there runs `scenario`.
pub(crate) fn in_namespaces(scenario: impl FnOnce()) {
    if std::env::var_os(INSIDE).is_some() {
        run("mount -t tmpfs tmpfs /run");
        run("ip link set lo up");
        return scenario();
    }
    let output = Command::new("unshare")
        .args(["--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc"])
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap(), "--nocapture"])
        .env(INSIDE, "1")
        .env("PATH", format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap()))
        .envs(["OVS_RUNDIR", "OVS_LOGDIR", "OVS_DBDIR", "OVS_SYSCONFDIR"].map(|name| (name, "/run")))
        .output()
        .unwrap();
    let [printed, said] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(printed.contains(" 1 passed"), "{printed}{said}");
}

/// What a command that must succeed prints. `line` is split at spaces.
#[track_caller]
pub(crate) fn run(line: &str) -> String {
    let output = Command::new("timeout").arg("60").args(line.split(' ')).stdin(Stdio::null()).output().unwrap();
    assert!(output.status.success(), "`{line}` failed: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// The switch at [`SWITCH_URL`]. As on any new switch, each port is a trunk for every VLAN.
pub(crate) fn start_switch(ports: &[&str]) {
    run("ovsdb-tool create /run/conf.db /usr/share/openvswitch/vswitch.ovsschema");
    run("ovsdb-server /run/conf.db --remote=punix:/run/db.sock --detach");
    run("ovs-vsctl --no-wait init");
    run("ovs-vswitchd --disable-system --detach --pidfile");
    add_bridge("sw0", ports);
}

pub(crate) fn add_bridge(bridge: &str, ports: &[&str]) {
    run(&format!("ovs-vsctl add-br {bridge} -- set Bridge {bridge} datapath_type=netdev"));
    for port in ports {
        run(&format!("ovs-vsctl add-port {bridge} {port} -- set Interface {port} type=internal"));
    }
}

/// A port's mode, tag and trunks, in Open vSwitch's own words.
pub(crate) fn port_settings(port: &str) -> String {
    run(&format!("ovs-vsctl get Port {port} vlan_mode tag trunks")).trim().replace('\n', " ")
}
