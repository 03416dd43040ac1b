//! Boots that stall, boots that are repeated, and the other ways to start a machine.

use crate::common::{RACKSHARE, Site, User, eventually};
use crate::rig::{Guest, Lab, PATIENCE_S};
use rustix::process::Signal;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::time::{Duration, Instant};

/// For tests of a tenant's boot alone.
const NO_STAGE: &str = "provisioner.without_stage = true";
const BOOT_ID: &str = "cat /proc/sys/kernel/random/boot_id";

fn lease_and_boot<'a>(tenant: &'a User, node: &'a str, flags: &str) -> Guest<'a> {
    tenant.ok(&format!("lease create {node} --node {node} --for 2h --ssh-key key.pub --wait {flags}"));
    Guest { tenant, node }
}

#[test]
#[ignore = "waits out two stalls"]
fn a_stalled_boot_is_power_cycled_once_and_then_fails() {
    let lab = Lab::configured("--nodes 1", &format!("boot_timeout = \"12s\"\n{NO_STAGE}"));
    lab.add_image();
    let physics = lab.project("physics");
    let said =
        physics.refused("lease create run --node node1 --for 1h --image base --wait", "again after a power cycle");
    assert!(said.contains("the last step was \"disk\""), "{said}");
    assert_eq!(physics.json("lease show run")["state"], "degraded");

    physics.ok("node power node1 off");
    assert_eq!(lab.serial_output("node1").matches("SeaBIOS (version").count(), 2);
    assert_eq!((lab.count_events("node.boot-retry"), lab.count_events("node.boot-failed")), (1, 1));
    physics.ok("lease end run --wait");
    lab.assert_sound();
}

#[test]
fn bmc5_a_node_that_takes_the_override_and_boots_otherwise_is_never_ready() {
    const IPMITOOL: &str = r#"#!/bin/sh
for word; do shift; [ "$word" = pxe ] && word=disk; set -- "$@" "$word"; done
PATH=${PATH#*:} exec ipmitool "$@"
"#;
    let (_turn, folder) = (crate::rig::take_turn(), tempfile::tempdir().unwrap());
    std::fs::write(folder.path().join("ipmitool"), IPMITOOL).unwrap();
    std::fs::set_permissions(folder.path().join("ipmitool"), PermissionsExt::from_mode(0o755)).unwrap();
    let path = format!("PATH={}:{}", folder.path().display(), std::env::var("PATH").unwrap());
    let launch = ["env", &path, RACKSHARE, "lab", "up", "--nodes", "1", "--firmware", "bios"];
    let lab = Site::launch(&launch, &format!("boot_timeout = \"10s\"\n{NO_STAGE}"));
    lab.add_image();
    let physics = lab.project("physics");
    let said = physics.refused("lease create run --node node1 --for 1h --image base --wait", "after a power cycle");
    assert!(said.contains("no DHCP request yet"), "{said}");
    assert!(!lab.ok("audit").contains("node.ready"));
    let hardware = lab.json("node show node1")["hardware"].take();
    assert!(
        hardware["protocol"].to_string().contains("IPMI 2.0, cipher suite") && hardware["health"] == "ok",
        "{hardware}"
    );
}

#[test]
#[ignore = "takes ten minutes"]
fn twenty_boots_in_a_row() {
    let lab = Lab::start();
    let physics = lab.project("physics");
    physics.ok("volume create rover --image debian");
    let mut moves = 0;
    for round in 1..=20 {
        // Each firmware gets both kinds of disk, and the volume changes machines every time.
        let node = ["node2", "node1"][round % 2];
        let (disk, boots_of_disk) = if round % 4 < 2 {
            ("--image debian", 1)
        } else {
            moves += 1;
            ("--volume rover", moves)
        };
        let began = Instant::now();
        physics.ok(&format!("lease create run --node {node} --for 2h --wait"));
        physics.ok(&format!("node boot {node} {disk} --ssh-key key.pub --wait"));
        let guest = Guest { tenant: &physics, node };
        guest.await_login_prompts(1);
        println!("boot {round:2}: {node} {disk}: {:.1?}", began.elapsed());
        assert_eq!(guest.sh("echo >> boots; wc -l < boots"), boots_of_disk.to_string());
        physics.ok("lease end run --wait");
    }
    lab.assert_untroubled();
}

#[test]
#[ignore = "cloud-init is slow under emulation"]
fn user_data_runs_through_cloud_init() {
    let lab = Lab::start();
    let physics = lab.project("physics");
    physics.write("user-data", "#cloud-config\nruncmd:\n  - echo \"ran on $(hostname)\" > /root/greeting\n");
    let guest = lease_and_boot(&physics, "node1", "--image debian --user-data user-data");
    assert!(guest.sh("cloud-init status --wait --long").contains("DataSourceNoCloud"));
    assert_eq!(guest.sh("cat greeting"), "ran on node1");
    lab.assert_untroubled();
}

#[test]
#[ignore = "copies the image three times, and boots it"]
fn a_qcow2_image_boots() {
    let lab = Lab::start();
    let physics = lab.project("physics");
    physics.ok("image export debian debian.raw");
    let mut convert = Command::new("qemu-img");
    convert.args(["convert", "-O", "qcow2", "debian.raw", "debian.qcow2"]).current_dir(&physics.home);
    assert!(convert.status().unwrap().success());
    physics.ok("image import own debian.qcow2");
    assert_eq!(lease_and_boot(&physics, "node2", "--image own").sh("hostname"), "node2");
    lab.assert_untroubled();
}

#[test]
#[ignore = "boots six times"]
fn a_machine_comes_back_from_a_power_cycle_and_from_a_reboot() {
    let lab = Lab::start();
    let physics = lab.project("physics");
    for node in ["node1", "node2"] {
        let guest = lease_and_boot(&physics, node, "--image debian");
        guest.await_login_prompts(1);
        guest.sh(&format!("{BOOT_ID} > boots; sync"));

        physics.ok(&format!("node power {node} cycle"));
        physics.ok(&format!("lease wait {node}"));
        guest.await_login_prompts(2);
        guest.sh(&format!("{BOOT_ID} >> boots; systemd-run --on-active=1 --timer-property=AccuracySec=1 reboot"));

        guest.await_login_prompts(3);
        let count = format!("{BOOT_ID} | sort -u - boots | wc -l");
        assert_eq!(eventually("SSH answers", PATIENCE_S, || guest.attempt(&count).ok()), "3");
        physics.ok(&format!("lease end {node} --wait"));
    }
    lab.assert_untroubled();
}

/// For the machines, the end of the lab is a power cut.
#[test]
#[ignore = "boots twice"]
fn a_lease_and_its_volume_outlast_the_lab() {
    let mut lab = Lab::start();
    let mut physics = lab.project("physics");
    lease_and_boot(&physics, "node1", "--image debian").sh("echo 42 > result; sync");
    let port = lab.port("lab", "node1");
    lab.end(Signal::KILL);
    lab.start_again();
    lab.follow(&mut physics);

    eventually("the port is repaired", PATIENCE_S, || (lab.port("lab", "node1") == port).then_some(()));
    eventually("the power is read", PATIENCE_S, || {
        (physics.json("node show node1")["status"]["power"] == "off").then_some(())
    });
    physics.ok("node power node1 on");
    assert_eq!(physics.json("lease wait node1")["state"], "active");
    assert_eq!(Guest { tenant: &physics, node: "node1" }.sh("cat result"), "42");
    lab.assert_untroubled();
}

/// The self-test is longer than the boot timeout, which the lab must extend by it.
#[test]
#[ignore = "waits out a self-test"]
fn a_long_self_test_is_no_stall() {
    let lab = Lab::configured("--nodes 1 --self-test 80s", &format!("boot_timeout = \"70s\"\n{NO_STAGE}"));
    let physics = lab.project("physics");
    let began = Instant::now();
    physics.ok("lease create run --node node1 --for 2h --image debian --ssh-key key.pub");
    eventually("the firmware starts", PATIENCE_S, || (!lab.serial_output("node1").is_empty()).then_some(()));
    assert!(began.elapsed() >= Duration::from_secs(80));
    physics.ok("lease wait run");
    assert_eq!(Guest { tenant: &physics, node: "node1" }.sh("hostname"), "node1");
    assert_eq!(lab.count_events("node.boot-retry"), 0);
}
