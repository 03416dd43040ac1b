//! Lab machines that are not what they say, and the reason for which each is refused.

use crate::attestation::{assert_says, await_verdict};
use crate::rig::{Guest, Lab, slowly};
use rackshare_api::facts::Architecture;
use rackshare_stage::cpio::Archive;
use rackshare_stage::{VERSION, files};
use rustix::process::Signal;
use serde_json::{Value, json};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

fn real_stage() -> PathBuf {
    rackshare_stage_build::cached(Architecture::X86_64).unwrap().join("x86_64")
}

/// A copy of the stage, with more at the end of its initramfs and of its command line.
fn write_stage(directory: &Path, archive: &[u8], arguments: &str) {
    fs::create_dir_all(directory).unwrap();
    let names = [files::KERNEL, files::INITRD, files::COMMAND_LINE, files::GUEST_KIT];
    for (name, more) in names.into_iter().zip([b"", archive, arguments.as_bytes(), b""]) {
        let mut content = fs::read(real_stage().join(name)).unwrap();
        content.pop_if(|last| name == files::COMMAND_LINE && *last == b'\n');
        fs::write(directory.join(name), [&content, more].concat()).unwrap();
    }
    let sums = Command::new("sha256sum").args(names).current_dir(directory).output().unwrap();
    fs::write(directory.join(files::SUMS), sums.stdout).unwrap();
}

/// What makes a stage run a shell script in place of its agent, which is kept as `/agent`.
fn scripted(script: &str, file: &[u8]) -> Vec<u8> {
    let mut archive = Archive::default();
    let agent = Path::new(crate::common::RACKSHARE).with_file_name("rackshare-agent");
    archive.file("/agent", 0o755, &fs::read(agent).unwrap());
    archive.link("/modprobe", "/agent");
    archive.file("/busybox", 0o755, &fs::read("/bin/busybox").unwrap());
    archive.file("/init", 0o755, format!("#!/busybox sh\n/busybox --install -s /; PATH=/\n{script}\n").as_bytes());
    archive.file("/file", 0o644, file);
    archive.finish()
}

/// Sends node1 through the airlock, and gives its row of `attest status`.
fn refusal(lab: &Lab) -> Value {
    let before = lab.count_events("node.attest-refused");
    lab.ok("node clean node1");
    lab.await_events("node.attest-refused", before + 1);
    slowly("node1 is off", || (lab.json("node show node1")["status"]["power"] == "off").then_some(()));
    lab.await_state("node1", "quarantined");
    await_verdict(lab, "node1", "refused")
}

#[test]
#[ignore = "boots five times"]
fn another_stage_command_line_or_tpm_is_refused() {
    let mut lab = Lab::of("--tpm");
    let mut archive = Archive::default();
    archive.file("/backdoor", 0o755, b"");
    for (archive, arguments, reason, words) in [
        (&archive.finish()[..], "", "changed_stage", "initramfs: GRUB file \"/initrd\" has changed"),
        (&[], " nokaslr", "changed_command_line", "nokaslr"),
    ] {
        lab.end(Signal::TERM);
        write_stage(&lab.home.join("stage/x86_64"), archive, arguments);
        lab.write("site.toml", format!("[provisioner]\nstage = {:?}", lab.home.join("stage")));
        lab.start_again();
        assert_says(&refusal(&lab), reason, words);
    }

    let other = lab.json("attest status node2")[0]["tpm"].take();
    fs::remove_dir_all(lab.machine_file("node1", "tpm")).unwrap();
    fs::rename(lab.machine_file("node2", "tpm"), lab.machine_file("node1", "tpm")).unwrap();
    assert_says(&refusal(&lab), "other_tpm", other.as_str().unwrap());
    lab.assert_sound();
}

#[test]
#[ignore = "boots six times"]
fn a_stage_that_firmware_starts_can_be_approved_and_cannot_be_faked() {
    let lab = Lab::of("--nodes 1 --tpm");
    let payload = lab.machine_file("node1", "payload");
    write_stage(&payload, &[], "");
    refusal(&lab);
    lab.ok("attest approve node1 --name payload");
    lab.await_state("node1", "free");
    lab.ok("lease create run --nodes 1 --for 2h --image debian --ssh-key key.pub --attest --wait");
    Guest { tenant: &lab, node: "node1" }.sh("true");
    assert_eq!(await_verdict(&lab, "node1", "passed")["variant"], "payload");
    assert_eq!(lab.serial_output("node1").matches("Welcome to GRUB").count(), 1);
    let good = lab.json("attest evidence node1");
    lab.ok("lease end run --wait");

    // It shows the agent the log of the good boot.
    let log: rackshare_tpm::Blob = good["event_log"].as_str().unwrap().parse().unwrap();
    let script = "log=/sys/kernel/security/tpm0/binary_bios_measurements
                  (until mount -o bind /file $log; do sleep 0.01; done) &
                  exec -a /init /agent";
    write_stage(&payload, &scripted(script, &log), "");
    assert_says(&refusal(&lab), "edited_log", "and the TPM holds");

    // It answers as the good boot did.
    let pcrs = (0..16).map(|pcr| json!([pcr, good["pcrs"][pcr.to_string()]]));
    let lines = [
        json!({"version": VERSION, "boot_id": "replay", "architecture": "x86_64"}),
        json!({"is": "identity", "identity": good["identity"], "greeting": "09".repeat(32)}),
        json!({"is": "proof", "secret": "", "quote": good["quote"], "pcrs": Vec::from_iter(pcrs),
               "event_log": good["event_log"], "steps": good["steps"]}),
        json!({"is": "failed", "reason": "it only replays"}),
    ];
    let script = "for module in virtio_pci virtio_net; do /modprobe $module; done
                  ip address add 198.18.255.254/16 dev eth0; ip link set eth0 up
                  until nc 198.18.0.1 7441 -e sh -c 'for n in 1 2 3 4; do sed -n ${n}p /file; read -r _; done'; do sleep 1; done
                  sleep 600";
    write_stage(&payload, &scripted(script, lines.map(|line| format!("{line}\n")).concat().as_bytes()), "");
    assert_says(&refusal(&lab), "replayed_quote", "another");
    lab.assert_sound();
}

#[test]
#[ignore = "boots three times"]
fn a_tenants_kernel_that_starts_the_very_stage_gets_no_keys() {
    let lab = Lab::of("--nodes 1 --tpm --warm 1");
    let physics = lab.project("physics");
    physics.ok("lease create run --nodes 1 --for 2h --image debian --ssh-key key.pub --attest --wait");
    for name in [files::KERNEL, files::INITRD, files::COMMAND_LINE] {
        let mut copy = physics.command(&format!("ssh node1 -i key -- dd status=none of=/run/{name}"));
        assert!(copy.stdin(fs::File::open(real_stage().join(name)).unwrap()).status().unwrap().success());
    }
    // kexec_file_load, and reboot with LINUX_REBOOT_CMD_KEXEC.
    let _kexec = Guest { tenant: &physics, node: "node1" }.start(
        r#"cd /run; sync; python3 -c 'import ctypes, os
libc, line = ctypes.CDLL(None), open("cmdline", "rb").read().strip()
assert libc.syscall(320, os.open("vmlinuz", 0), os.open("initrd", 0), len(line) + 1, line, 0) == 0
libc.reboot(0x45584543)'"#,
    );
    let failure = slowly("the start is refused", || {
        let events = physics.json("audit");
        events.as_array().unwrap().iter().find(|event| event["action"] == "node.boot-failed").map(Value::to_string)
    });
    assert!(failure.contains("got no keys: this is not a waiting stage"), "{failure}");
    assert_eq!(lab.count_events("node.admitted"), 1);
    lab.assert_sound();
}
