//! A lab machine behind the gateway. The outside is a stand-in within the lab's namespaces, which have no route out.

mod common;

use common::{RACKSHARE, Site, eventually};
use rackshare_api::request::{AddressMapping, NewLease, NewResources};
use serde_json::json;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

const PUBLIC: &str = "192.0.2.10";
const CONFIG: &str = r#"
boot_timeout = "300s"

[provisioner.gateway]
uplink = { vlan = 20 }
address = "192.0.2.2/24"
next_hop = "192.0.2.1"
dns = ["203.0.113.53"]
allow = ["203.0.113.0/24"]
"#;

/// A router on VLAN 20, with a name server, and a web server that tells callers their address.
const OUTSIDE: &str = r#"
ip link add name eth0 up type veth peer name outside netns 1
nsenter --target 1 --net ip link set outside up
ovs-vsctl --db=unix:/run/lock/lab/db.sock --timeout=60 add-port lab outside tag=20
ethtool --offload eth0 tx off
ip link set lo up
for address in 192.0.2.1/24 203.0.113.53 203.0.113.80 198.51.100.7; do ip address add $address dev eth0; done
mkdir cgi-bin
printf '#!/bin/sh\nprintf "Content-Type: text/plain\\r\\n\\r\\n$REMOTE_ADDR"\n' > cgi-bin/who
chmod +x cgi-bin/who
busybox httpd -p 0.0.0.0:80
dnsmasq --no-daemon --conf-file=/dev/null --no-resolv --no-hosts --host-record=www.outside.test,203.0.113.80 \
    --local=/test/ < /dev/null > dnsmasq.log 2>&1 &
until busybox nc 127.0.0.1 53 -e true; do kill -0 $!; sleep 0.1; done
"#;

/// A shell in a network namespace of its own. What it starts ends with the lab.
struct Outside {
    shell: Child,
    answers: BufReader<ChildStdout>,
}

impl Outside {
    fn start(lab: &Site) -> Self {
        let init = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", lab.pid())).unwrap();
        let mut shell = Command::new("nsenter");
        shell.args(["--target", init.trim(), "--net", "--mount", "--pid"]).arg(format!("--wd={}", lab.home.display()));
        if !rustix::process::geteuid().is_root() {
            shell.args(["--user", "--preserve-credentials"]);
        }
        shell.args(["unshare", "--net", "sh", "-e"]).env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
        let mut shell = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut outside = Self { answers: BufReader::new(shell.stdout.take().unwrap()), shell };
        writeln!(outside.shell.stdin.as_ref().unwrap(), "{{ {OUTSIDE} }} > /dev/null").unwrap();
        assert_eq!(outside.first_line("echo ready"), "ready");
        outside
    }

    fn first_line(&mut self, command: &str) -> String {
        writeln!(self.shell.stdin.as_ref().unwrap(), "echo \"$({{ {command}; }} < /dev/null | head -n 1)\"").unwrap();
        let mut line = String::new();
        assert_ne!(self.answers.read_line(&mut line).unwrap(), 0, "the outside's shell ended");
        line.trim().into()
    }

    fn reaches_ssh(&mut self) -> bool {
        self.first_line(&format!("sleep 2 | timeout 3 busybox nc {PUBLIC} 22")).starts_with("SSH-2.0-OpenSSH")
    }
}

impl Drop for Outside {
    fn drop(&mut self) {
        // Waiting closes its input first.
        self.shell.wait().unwrap();
    }
}

#[test]
#[ignore = "boots a lab machine"]
fn a_machine_goes_out_by_name_and_is_reached_through_its_leased_address() {
    let lab = Site::launch(&[RACKSHARE, "lab", "up", "--nodes", "1"], CONFIG);
    let mut outside = Outside::start(&lab);
    let mut keygen = Command::new("ssh-keygen");
    assert!(
        keygen.args(["-q", "-t", "ed25519", "-N", "", "-f", "key"]).current_dir(&lab.home).status().unwrap().success()
    );
    let (physics, runtime) = (lab.project("physics"), tokio::runtime::Runtime::new().unwrap());
    let addresses = NewResources { kind: "address".into(), names: vec![PUBLIC.into()] };
    runtime.block_on(lab.client().add_resources(&addresses)).unwrap();
    let lease: NewLease = serde_json::from_value(json!({
        "name": "run",
        "duration_s": 3600,
        "nodes": [{"count": 1}],
        "resources": [{"kind": "address", "count": 1}],
        "image": "debian",
        "ssh_keys": [std::fs::read_to_string(lab.home.join("key.pub")).unwrap().trim()],
    }))
    .unwrap();
    runtime.block_on(physics.client().create_lease(&lease)).unwrap();
    physics.ok("lease wait run");

    let fetch = |host: &str| format!("busybox wget -Y off -qO- http://{host}/cgi-bin/who");
    let in_guest = |command: String| format!("ssh node1 -i key -- timeout 60 {command}");
    let seen_as = || physics.ok(&in_guest(fetch("www.outside.test")));
    assert_eq!(seen_as(), "192.0.2.2");
    assert_eq!(outside.first_line(&fetch("198.51.100.7")), "198.51.100.7");
    physics.refused(&in_guest(fetch("198.51.100.7")), "Connection refused");

    let map = |ports: &[&str]| {
        let mapping = AddressMapping { node: "node1".into(), ports: ports.iter().map(ToString::to_string).collect() };
        runtime.block_on(physics.client().map_address(PUBLIC, &mapping)).unwrap();
    };
    map(&[]);
    eventually("it goes out from its public address", 120, || (seen_as() == PUBLIC).then_some(()));
    assert!(!outside.reaches_ssh());
    map(&["22"]);
    eventually("its port is open", 120, || outside.reaches_ssh().then_some(()));

    runtime.block_on(physics.client().unmap_address(PUBLIC)).unwrap();
    eventually("it goes out from the gateway's address", 120, || (seen_as() == "192.0.2.2").then_some(()));
    assert!(!outside.reaches_ssh());
    map(&["22"]);
    eventually("its port is open again", 120, || outside.reaches_ssh().then_some(()));
    physics.ok("lease end run --wait");
    assert!(!outside.reaches_ssh());
    lab.assert_sound();
}
