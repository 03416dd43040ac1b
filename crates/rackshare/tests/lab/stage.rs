//! The boot stage on the lab: warm starts, cleaning, discovery.

use crate::common::eventually;
use crate::rig::{Guest, Lab, PATIENCE_S};
use serde_json::{Value, json};
use std::os::unix::fs::FileExt;
use std::process::Command;

const MARKER: &str = "left-behind-by-physics";

/// Whether a machine's disk or RAM has the text anywhere, seen from outside.
fn holds(lab: &Lab, node: &str, file: &str, text: &str) -> bool {
    let status = Command::new("grep").args(["-qaFz", text]).arg(lab.machine_file(node, file)).status().unwrap();
    assert!(matches!(status.code(), Some(0 | 1)));
    status.success()
}

fn await_warm(lab: &Lab, node: &str) -> Value {
    eventually(&format!("{node} is warm"), PATIENCE_S, || {
        Some(lab.json(&format!("node show {node}"))).filter(|node| node["warm"] == true)
    })
}

fn is_warm_start(guest: Guest) -> bool {
    guest.tenant.json(&format!("node show {}", guest.node))["status"]["boot"]["warm"] == true
}

/// It is one test, because each part needs the same slow boots.
#[test]
#[ignore = "discovers, cleans and boots a machine for two tenants"]
fn a_machine_known_by_its_bmc_starts_warm_and_keeps_nothing_of_a_tenant() {
    let lab = Lab::of("--nodes 1 --firmware bios --discover 1 --warm 1 --local-disk 1 --lasting-memory");
    let node = lab.json("node show node1");
    assert_eq!(node["nics"], json!([{"name": "nic1", "mac": "52:54:00:00:00:01", "switch": "lab", "port": "port1"}]));
    let found = ["memory_gb", "disks", "firmware"].map(|key| node["properties"][key].clone());
    assert_eq!((found, lab.count_events("node.erased")), ([json!(1), json!(1), json!("bios")], 0));

    let (physics, biology) = (lab.project("physics"), lab.project("biology"));
    physics.ok("lease create run --nodes 1 --for 2h --image debian --ssh-key key.pub --wait");
    Guest { tenant: &physics, node: "node1" }.sh(&format!(
        "for mib in 0 333 1023; do yes {MARKER} | dd of=/dev/vda bs=64K count=1 seek=$((mib * 16)) conv=fsync; done
         mkdir /mnt/ram; mount -t tmpfs -o size=600M ram /mnt/ram; yes {MARKER} | head -c 500M > /mnt/ram/marks"
    ));
    physics.ok("node power node1 off");
    assert!(holds(&lab, "node1", "disk.img", MARKER) && holds(&lab, "node1", "memory.img", MARKER));
    physics.ok("lease end run --wait");
    assert_eq!(await_warm(&lab, "node1")["stage"]["local_disks"], "erased");
    assert!(!holds(&lab, "node1", "disk.img", MARKER) && !holds(&lab, "node1", "memory.img", MARKER));

    let starts = lab.serial_output("node1").matches("SeaBIOS (version").count();
    biology.ok("lease create assay --nodes 1 --for 2h --image debian --ssh-key key.pub --wait");
    let next = Guest { tenant: &biology, node: "node1" };
    assert_eq!(
        next.sh("test -b /dev/vda; dd if=/dev/vda bs=64K count=1 skip=5328 status=none | tr -d '\\0' | wc -c"),
        "0"
    );
    assert!(is_warm_start(next) && lab.serial_output("node1").matches("SeaBIOS (version").count() == starts);
    lab.assert_untroubled();
}

#[test]
#[ignore = "boots five times"]
fn a_new_nodes_disk_and_an_owners_are_untouched() {
    let lab = Lab::of("--nodes 1 --firmware uefi --local-disk 1 --disk-bus nvme");
    let physics = lab.project("physics");
    lab.ok("node disable node1");
    let disk = std::fs::File::options().write(true).open(lab.machine_file("node1", "disk.img")).unwrap();
    disk.write_all_at(MARKER.as_bytes(), 1024).unwrap();
    lab.ok("node enable node1");
    let reason = eventually("it is set aside", PATIENCE_S, || {
        lab.json("node show node1")["quarantine"].as_str().map(String::from)
    });
    assert!(reason.contains("its local disks hold data"), "{reason}");

    lab.ok("node update node1 --owner physics");
    lab.ok("node clean node1");
    lab.await_state("node1", "free");
    physics.ok("lease create run --node node1 --for 2h --image debian --ssh-key key.pub --wait");
    physics.ok("lease end run --wait");
    assert!(holds(&lab, "node1", "disk.img", MARKER) && lab.count_events("node.erased") == 0);
    lab.assert_untroubled();
}

#[test]
#[ignore = "boots five times"]
fn a_volume_moves_to_a_warm_machine_with_other_firmware() {
    let lab = Lab::of("--firmware uefi,secure-boot --warm 2");
    assert_eq!(lab.json("node show node2")["properties"]["secure_boot"], true);
    let physics = lab.project("physics");
    let lease = physics.json("lease create run --nodes 1 --for 2h --image debian --ssh-key key.pub --wait");
    let first = Guest { tenant: &physics, node: lease["nodes"][0].as_str().unwrap() };
    first.sh("echo 42 > result; sync");
    assert!(is_warm_start(first));
    physics.ok(&format!("node power {} off", first.node));
    physics.ok(&format!("lease replace run {}", first.node));
    let lease = physics.json("lease wait run");
    let second = Guest { tenant: &physics, node: lease["nodes"][0].as_str().unwrap() };
    assert!(second.sh("cat result") == "42" && second.node != first.node && is_warm_start(second));
    await_warm(&lab, first.node);
    lab.assert_untroubled();
}

#[test]
#[ignore = "boots four times"]
fn an_image_that_is_not_read_boots_cold_through_the_ibft() {
    let lab = Lab::of("--firmware bios,uefi --warm 2");
    let physics = lab.project("physics");
    physics.ok(&format!("image import own {} --boot ibft", rackshare_lab::debian_image().unwrap().display()));
    assert_eq!(physics.json("image show own")["system"], Value::Null);
    let lease = physics.json("lease create run --nodes 2 --for 2h --image own --ssh-key key.pub --wait");
    assert!(lease["progress"][0]["step"].as_str().unwrap().contains("a cold boot"), "{lease}");
    for node in ["node1", "node2"] {
        Guest { tenant: &physics, node }.sh("test -e /sys/firmware/ibft/initiator");
    }
    lab.assert_untroubled();
}
