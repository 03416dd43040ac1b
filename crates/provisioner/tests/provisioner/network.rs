//! A private Open vSwitch, and guests on it, inside namespaces that end with the test.

use crate::stage::write_stage;
use crate::{eventually, in_time};
use rackshare_api::provisioning::{BOOT_PREFIX_LEN, Host};
use rackshare_provisioner::{Config, LegConfig};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;
use tokio::net::TcpListener;
use tokio::process::Command;

const INSIDE: &str = "RACKSHARE_TEST_INSIDE_NAMESPACES";
pub(crate) const BRIDGE: &str = "sw0";
/// Stands in for iPXE's two programs.
pub(crate) const LOADER: &str = "a boot loader\n";

/// Runs the calling test again, in new user, PID, mount and network namespaces, and there runs `scenario`.
pub(crate) fn in_namespaces(scenario: impl Future<Output = ()>) {
    if std::env::var_os(INSIDE).is_some() {
        return tokio::runtime::Runtime::new().unwrap().block_on(scenario);
    }
    let output = std::process::Command::new("unshare")
        .args(["--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc"])
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap(), "--nocapture", "--include-ignored"])
        .env(INSIDE, "1")
        .env("PATH", format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap()))
        .envs(["OVS_RUNDIR", "OVS_LOGDIR", "OVS_DBDIR", "OVS_SYSCONFDIR"].map(|name| (name, "/run")))
        .output()
        .unwrap();
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(stdout.contains(" 1 passed"), "{stdout}{stderr}");
}

/// What the command printed, if it succeeded.
pub(crate) async fn attempt(command: &mut Command) -> Option<String> {
    let description = format!("{:?}", command.as_std());
    let output = in_time(&description, command.stdin(Stdio::null()).output()).await.expect(&description);
    eprint!("{}", String::from_utf8_lossy(&output.stderr));
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}

fn command(line: &str) -> Command {
    let mut words = line.split(' ');
    let mut command = Command::new(words.next().unwrap());
    command.args(words);
    command
}

pub(crate) async fn run(line: &str) -> String {
    attempt(&mut command(line)).await.unwrap_or_else(|| panic!("failed: {line}"))
}

pub(crate) async fn add_bridge() {
    run(&format!("ovs-vsctl -t 30 add-br {BRIDGE} -- set bridge {BRIDGE} datapath_type=netdev")).await;
}

/// Starts a switch with no bridge yet.
pub(crate) async fn start_switch() -> Config {
    run("mount -t tmpfs tmpfs /run").await;
    run("ip link set lo up").await;
    run("ovsdb-tool create /run/conf.db /usr/share/openvswitch/vswitch.ovsschema").await;
    let daemon = |line| command(line).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    daemon("ovsdb-server /run/conf.db --remote=punix:/run/db.sock");
    eventually("the switch's database", async || attempt(&mut command("ovs-vsctl --no-wait init")).await.is_some())
        .await;
    daemon("ovs-vswitchd --disable-system");

    for loader in ["/run/undionly.kpxe", "/run/snponly.efi"] {
        std::fs::write(loader, LOADER.repeat(1000)).unwrap();
    }
    std::fs::write("/run/print-lease", "#!/bin/sh\n[ \"$1\" != bound ] || echo \"$ip/$mask $hostname $boot_file${router:+ router $router}${dns:+ dns $dns}${ntpsrv:+ ntp $ntpsrv}\"\n")
        .unwrap();
    std::fs::set_permissions("/run/print-lease", PermissionsExt::from_mode(0o755)).unwrap();
    let leg = LegConfig::Ovs { bridge: BRIDGE.into(), socket: Some("/run/db.sock".into()) };
    write_stage("/run/stage".as_ref());
    Config { leg: Some(leg), stage: Some("/run/stage".into()), ipxe_dir: "/run".into(), ..Config::default() }
}

/// A namespace on an access port of the same name.
pub(crate) struct Guest(&'static str);

impl Guest {
    /// With an `eth0` whose other end is the host's interface `name`.
    pub(crate) async fn new(name: &'static str) -> Self {
        let guest = Self(name);
        run(&format!("ip netns add {name}")).await;
        run(&format!("ip link add name {name} up type veth peer name eth0 netns {name}")).await;
        guest.run("ethtool -K eth0 tx off").await;
        guest
    }

    /// Takes the host's MAC and IP address, whatever its VLAN.
    pub(crate) async fn plug(name: &'static str, vlan: u16, host: &Host) -> Self {
        let guest = Self::new(name).await;
        guest.join(vlan).await;
        guest.run(&format!("ip address add {}/{BOOT_PREFIX_LEN} dev eth0", host.address)).await;
        guest.run(&format!("ip link set eth0 address {} up", host.mac)).await;
        guest
    }

    pub(crate) async fn join(&self, vlan: u16) {
        run(&format!("ovs-vsctl -t 30 add-port {BRIDGE} {} tag={vlan}", self.0)).await;
    }

    pub(crate) async fn run(&self, line: &str) -> String {
        run(&format!("ip netns exec {} {line}", self.0)).await
    }

    pub(crate) fn command(&self, line: &str) -> Command {
        command(&format!("ip netns exec {} {line}", self.0))
    }

    pub(crate) async fn attempt(&self, line: &str) -> Option<String> {
        attempt(&mut self.command(line)).await
    }

    /// The address, host name and boot file that BIOS firmware would get.
    pub(crate) async fn lease(&self) -> Option<String> {
        let lease = self.attempt("busybox udhcpc -i eth0 -fnq -t 2 -T 1 -V PXEClient -s /run/print-lease").await?;
        lease.lines().find(|line| !line.starts_with("udhcpc")).map(|line| line.trim().to_owned())
    }

    pub(crate) async fn script(&self) -> Option<String> {
        self.attempt("busybox wget -Y off -qO- http://198.18.0.1/boot.ipxe").await
    }

    /// That of the kernel which its script would start.
    pub(crate) async fn command_line(&self) -> Option<String> {
        let script = self.script().await?;
        let octets = script.lines().find_map(|line| line.strip_prefix("set line:hex "))?;
        Some(String::from_utf8(hex::decode(octets.replace(':', "")).unwrap()).unwrap())
    }

    pub(crate) async fn fetch(&self, file: &str) -> Vec<u8> {
        self.run(&format!("busybox wget -Y off -qO /run/fetched http://198.18.0.1/{file}")).await;
        std::fs::read("/run/fetched").unwrap()
    }

    pub(crate) async fn loader(&self) -> Option<String> {
        self.attempt("busybox tftp -g -b 1400 -l - -r undionly.kpxe 198.18.0.1").await
    }

    /// The sockets that `job` makes are the guest's.
    pub(crate) fn enter<T: Send>(&self, job: impl FnOnce() -> T + Send) -> T {
        let namespace = std::fs::File::open(format!("/run/netns/{}", self.0)).unwrap();
        let runtime = tokio::runtime::Handle::current();
        let inside = || {
            let _runtime = runtime.enter();
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
            job()
        };
        std::thread::scope(|scope| scope.spawn(inside).join().unwrap())
    }

    pub(crate) fn listen(&self, port: u16) -> TcpListener {
        let listener = self.enter(|| std::net::TcpListener::bind(("0.0.0.0", port)).unwrap());
        listener.set_nonblocking(true).unwrap();
        TcpListener::from_std(listener).unwrap()
    }
}
