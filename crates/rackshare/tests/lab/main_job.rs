//! Two projects lease, boot, stay apart and give back. It is one test, because each part needs the same slow boots.

use crate::common::session::Session;
use crate::common::{RACKSHARE, eventually};
use crate::processes::{assert_leaves_nothing, descendants};
use crate::rig::{Guest, Lab, PATIENCE_S};
use rustix::process::Signal;
use std::process::Command;
use std::time::Duration;

const DISK_LOGIN: &str = include_str!("../../src/demo/disk-login.sh");
const PRIVATE_OUTPUT: &str = "for-this-tenant-alone";

/// The MAC address, IP address, iSCSI names and CHAP secret that a machine's firmware was given.
struct Identity(String);

impl Identity {
    fn of(guest: Guest) -> Self {
        Self(guest.sh(DISK_LOGIN))
    }

    fn address(&self) -> &str {
        self.0.split(' ').nth(1).unwrap()
    }

    fn initiator(&self) -> &str {
        self.0.split(' ').find(|word| word.contains(":node.")).unwrap()
    }

    fn secret(&self) -> &str {
        self.0.split(' ').nth(6).unwrap()
    }

    fn log_in_from(&self, guest: Guest) -> Result<String, String> {
        guest.attempt(&format!("set -- {}\n{DISK_LOGIN}", self.0))
    }
}

#[track_caller]
fn assert_no_answer(from: Guest, address: &str) {
    let said = from.attempt(&format!("ping -c 2 -i 0.3 -W 2 {address}")).unwrap_err();
    assert!(said.contains("2 packets transmitted, 0 received"), "{said}");
}

/// The login prompt echoes what is typed. It is typed again, since a serial line that is down loses it.
fn type_until_echoed(console: &mut Session, word: &str) {
    eventually(&format!("{word:?} is echoed"), PATIENCE_S, || {
        console.press(&format!("\x15{word}")); // Ctrl-U clears the line.
        std::thread::sleep(Duration::from_millis(500));
        console.screen().contains(word).then_some(())
    });
}

fn open_console(guest: Guest) -> Session {
    guest.await_login_prompts(1);
    let mut console = Session::start(&mut guest.tenant.command(&format!("node console {}", guest.node)));
    type_until_echoed(&mut console, "knock");
    console
}

fn a_dropped_console_reconnects(lab: &Lab, guest: Guest, console: &mut Session) {
    let mut lines = descendants(lab.pid());
    lines.retain(|process| process.command.starts_with("ipmitool") && process.command.contains("sol activate"));
    assert_eq!(lines.len(), 2, "{lines:?}");
    lines.iter().for_each(|line| line.kill());
    eventually("the lines are down", 60, || (!lines.iter().any(|line| line.is_running())).then_some(()));
    type_until_echoed(console, "again");
    assert!(guest.console_log().contains("again"));
}

fn read_with_plain_ssh(guest: Guest, file: &str) -> String {
    let mut ssh = Command::new("ssh");
    ssh.current_dir(&guest.tenant.home).envs(&guest.tenant.settings).args(["-F", "none", "-i", "key", "-l", "root"]);
    ssh.args(["-o", &format!("ProxyCommand='{RACKSHARE}' ssh --stdio %h"), "-o", "BatchMode=yes"]);
    ssh.args(["-o", "UserKnownHostsFile=hosts", "-o", "StrictHostKeyChecking=accept-new", "-o", "LogLevel=ERROR"]);
    Session::start(ssh.args([guest.node, "cat", file])).outcome(PATIENCE_S).unwrap()
}

fn cannot_reach(outsider: Guest, owner: Guest, identity: &Identity) {
    for line in ["ssh NODE -i key -- true", "ssh --stdio NODE", "node console NODE --log"] {
        outsider.tenant.refused(&line.replace("NODE", owner.node), "not in one of your leases");
    }
    assert_no_answer(outsider, identity.address());
    assert!(identity.log_in_from(owner).unwrap().contains("DIRECT_ACCESS"));
    let refusal = identity.log_in_from(outsider).unwrap_err();
    assert!(refusal.contains("the provisioner answers") && refusal.contains("Login Failed"), "{refusal}");
}

/// The control for every ping that must fail: the same ping works while both projects agree to it.
fn meet_only_while_a_network_is_shared(owner: Guest, other: Guest) {
    let vlan = owner.tenant.json("network create data")["vlan"].take();
    for (guest, host) in [(owner, 1), (other, 2)] {
        let link = format!("ip link add data link eth0 type vlan id {vlan}");
        guest.sh(&format!("{link}; ip address add 192.0.2.{host}/24 dev data; ip link set data up"));
    }
    let attach = |guest: Guest| format!("network attach data {} --tagged --wait", guest.node);
    owner.tenant.ok(&attach(owner));
    other.tenant.refused(&attach(other), "no network");
    assert_no_answer(other, "192.0.2.1");

    owner.tenant.ok("network share data biology");
    other.tenant.ok(&attach(other));
    owner.sh("ping -c 1 -w 60 192.0.2.2");
    other.sh("ping -c 1 -w 60 192.0.2.1");

    owner.tenant.ok("network unshare data biology");
    eventually("the switch confirms it", PATIENCE_S, || {
        (other.tenant.json(&format!("node show {}", other.node))["status"]["networks_pending"] == false).then_some(())
    });
    assert_no_answer(owner, "192.0.2.2");
    assert_no_answer(other, "192.0.2.1");
}

/// A machine that ignores its power button would keep a tunnel that the site failed to close, for the whole grace.
fn access_ends_with_the_lease(guest: Guest, lease: &str, mut console: Session) {
    let mut tunnel = guest.start("systemctl stop acpid; echo open; sleep 3600");
    tunnel.await_text("open");
    guest.tenant.ok(&format!("lease end {lease}"));
    tunnel.outcome(PATIENCE_S).unwrap_err();
    assert!(console.outcome(PATIENCE_S).unwrap_err().contains("not in one of your leases"));
    assert_eq!(guest.tenant.json(&format!("node show {}", guest.node))["state"], "cleaning");
}

#[test]
fn two_projects_lease_boot_stay_apart_and_give_back() {
    let mut lab = Lab::start();
    let (physics, biology) = (lab.project("physics"), lab.project("biology"));
    let (first, second) = (Guest { tenant: &physics, node: "node1" }, Guest { tenant: &biology, node: "node2" });
    physics.ok("lease create run --node node1 --for 2h --image debian --ssh-key key.pub");
    biology.ok("lease create assay --node node2 --for 2h --image debian --ssh-key key.pub --wait");
    physics.ok("lease wait run");
    let kind = "test -d /sys/firmware/efi && echo uefi || echo bios; lsblk -ndo TRAN /dev/$(lsblk -no PKNAME $(findmnt -no SOURCE /))";
    assert_eq!([first.sh(kind), second.sh(kind)], ["bios\niscsi", "uefi\niscsi"]);

    let (mut first_console, second_console) = (open_console(first), open_console(second));
    a_dropped_console_reconnects(&lab, first, &mut first_console);
    first.sh("echo 42 > result; sync");
    assert_eq!(read_with_plain_ssh(first, "result"), "42");

    let identities = [first, second].map(Identity::of);
    // BD4: both are clones of one image, and stay logged in together.
    assert_ne!(identities[0].initiator(), identities[1].initiator());
    cannot_reach(second, first, &identities[0]);
    cannot_reach(first, second, &identities[1]);
    meet_only_while_a_network_is_shared(first, second);
    lab.assert_untroubled();

    // It goes on printing after its lease, until its power is cut.
    second.sh(&format!("systemd-run sh -c 'while sleep 0.5; do echo {PRIVATE_OUTPUT} > /dev/ttyS0; done'"));
    eventually("it is in the log", PATIENCE_S, || second.console_log().contains(PRIVATE_OUTPUT).then_some(()));
    access_ends_with_the_lease(second, "assay", second_console);
    physics.ok("volume snapshot run-node1 monday");
    // Not synced: the shutdown at the end of a lease must save it.
    first.sh("echo 43 >> result");
    physics.ok("lease end run --wait");
    for node in ["node1", "node2"] {
        assert_eq!(lab.await_state(node, "free")["status"]["power"], "off");
        assert_eq!(lab.port("lab", node)["enabled"], false);
    }

    let (moved, restored) = (Guest { tenant: &physics, node: "node2" }, first);
    physics.ok("lease create rerun --node node1 node2 --for 2h --wait");
    physics.ok("node boot node1 --image monday");
    physics.ok("node boot node2 --volume run-node1 --wait");
    physics.ok("lease wait rerun");
    assert_eq!([moved.sh("cat result"), restored.sh("cat result")], ["42\n43", "42"]);
    let secret = Identity::of(moved).secret().to_owned();
    assert!(identities.iter().all(|earlier| earlier.secret().len() == secret.len() && earlier.secret() != secret));
    moved.await_login_prompts(1);
    let log = moved.console_log();
    assert!(!log.contains("tenant-alone") && !log.contains("knock") && log.matches("login:").count() == 1, "{log}");

    lab.assert_untroubled();
    assert_leaves_nothing(lab.pid(), || _ = lab.end(Signal::KILL));
}
