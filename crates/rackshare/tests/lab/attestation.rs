//! The provider's verifier on the lab: real firmware, loaders and stage, and a software TPM.

use crate::common::User;
use crate::rig::{Guest, Lab, slowly};
use serde_json::Value;
use std::os::unix::fs::FileExt;

/// The node's row of `attest status`, once it has that verdict.
#[track_caller]
pub(crate) fn await_verdict(user: &User, node: &str, verdict: &str) -> Value {
    slowly(&format!("{node} is {verdict}"), || {
        Some(user.json(&format!("attest status {node}"))[0].take()).filter(|row| row["verdict"] == verdict)
    })
}

#[track_caller]
pub(crate) fn assert_says(row: &Value, reason: &str, words: &str) {
    assert!(row["reason"] == reason && row["message"].as_str().unwrap().contains(words), "{row}");
}

/// One that would rename the machine, on its local disk.
fn plant_seed(lab: &Lab) {
    let script = r#"echo impostor > hostname; mformat -i "$0" -C -T 2048 -v CIDATA ::; mcopy -i "$0" hostname ::"#;
    let mut plant = std::process::Command::new("sh");
    plant.args(["-ec", script, "seed.img"]).current_dir(&lab.home);
    assert!(plant.status().unwrap().success());
    let disk = std::fs::File::options().write(true).open(lab.machine_file("node1", "disk.img")).unwrap();
    disk.write_all_at(&std::fs::read(lab.home.join("seed.img")).unwrap(), 0).unwrap();
}

#[test]
fn a_clean_node_passes_gets_its_secret_and_is_watched() {
    let lab = Lab::of("--nodes 1 --tpm --warm 1 --local-disk 1");
    let physics = lab.project("physics");
    // So that its disk is not erased for the lease.
    lab.ok("node update node1 --owner physics");
    let published = await_verdict(&physics, "node1", "passed");
    physics.write("payload", "the password is swordfish");
    plant_seed(&lab);
    physics.ok("lease create run --nodes 1 --for 2h --image debian --ssh-key key.pub --watch --payload payload --wait");
    let guest = Guest { tenant: &physics, node: "node1" };
    assert_eq!(guest.sh("grep -h swordfish /proc/cmdline /run/rackshare/payload"), "the password is swordfish");
    assert_eq!(await_verdict(&physics, "node1", "passed")["watched"], true);
    assert_eq!(
        guest.sh("systemctl start rackshare-local-disks; blkid -p -o value -s LABEL /dev/vda; uname -n"),
        "CIDATA\nnode1"
    );

    let mut policy = physics.command("attest policy");
    physics.write("policy.json", policy.arg(published["model"].as_str().unwrap()).output().unwrap().stdout);
    physics.write("makers.pem", physics.ok("attest maker list --pem"));
    physics.ok("attest evidence node1 -o evidence.json");
    let tpm = published["tpm"].as_str().unwrap();
    physics.ok(&format!("attest check evidence.json --policy policy.json --makers makers.pem --tpm {tpm}"));

    guest.sh("cp /bin/true /tmp/intruder; echo >> /tmp/intruder; /tmp/intruder");
    assert_says(&await_verdict(&physics, "node1", "failed"), "not_allowed", "/tmp/intruder");
    assert_eq!(lab.count_events("lease.alarm"), 1);
    assert!(!lab.log().contains("swordfish") && !lab.serial_output("node1").contains("swordfish"));
    lab.assert_untroubled();
}

#[test]
#[ignore = "boots five times"]
fn changed_firmware_costs_the_lease_nothing_and_is_then_reviewed() {
    let lab = Lab::of("--tpm");
    std::fs::copy("/usr/share/OVMF/OVMF_CODE_4M.secboot.fd", lab.machine_file("node1", "firmware.fd")).unwrap();
    let physics = lab.project("physics");
    physics.ok("lease create run --nodes 1 --for 2h --image debian --ssh-key key.pub");
    assert_says(&await_verdict(&lab, "node1", "refused"), "changed_firmware", "in PCR 0");
    assert!(lab.await_state("node1", "quarantined")["quarantine"].as_str().unwrap().contains("firmware blob"));
    assert_eq!(physics.json("lease wait run")["nodes"], serde_json::json!(["node2"]));
    Guest { tenant: &physics, node: "node2" }.sh("true");
    assert_eq!(lab.count_events("node.handover"), 1);

    let review = lab.json("attest review node1");
    assert!(review["differences"][0].as_str().unwrap().starts_with("firmware: "), "{review}");
    lab.ok(&format!("attest approve node1 --name update --reviewed {}", review["digest"].as_str().unwrap()));
    assert_eq!(await_verdict(&lab, "node1", "passed")["variant"], "update");
    lab.await_state("node1", "free");
    lab.assert_untroubled();
}

#[test]
#[ignore = "boots three times"]
fn under_secure_boot_an_encrypted_volume_is_started_and_watched() {
    let lab = Lab::of("--nodes 1 --tpm --firmware secure-boot --warm 1");
    let physics = lab.project("physics");
    let image = rackshare_lab::debian_image().unwrap();
    physics.ok(&format!("image encrypt {} debian.luks --key-file disk.key", image.display()));
    physics.ok("image import sealed debian.luks");
    physics
        .ok("lease create run --nodes 1 --for 2h --image sealed --ssh-key key.pub --disk-key disk.key --watch --wait");
    let guest = Guest { tenant: &physics, node: "node1" };
    guest.sh("echo 42 > result; sync; findmnt -no SOURCE / | grep -q loop");
    await_verdict(&physics, "node1", "passed");

    physics.ok("node power node1 cycle");
    physics.ok("lease wait run");
    assert_eq!(guest.sh("cat result"), "42");
    await_verdict(&physics, "node1", "passed");
    assert_eq!((lab.count_events("node.admitted"), lab.count_events("lease.alarm")), (2, 0));
    lab.assert_untroubled();
}
