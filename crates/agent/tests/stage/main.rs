//! The built stage on emulated servers, with the test as their provisioner.

mod claims;
mod firmware;
mod machine;

use machine::{Agent, MAC, Machine, isolated, wait_for};
use rackshare_facts::{Architecture, Firmware, Hardware};
use rackshare_stage::{Answer, Extent, Order, files, line};
use rackshare_stage_build::{Recipe, Versions};
use std::fs;
use std::net::UdpSocket;
use std::path::Path;

const MARKER: &[u8; 16] = b"the last tenant\n";
const DISK_BYTES: usize = 8 << 20;
const MEMORY_BYTES: usize = 384 << 20;

fn marked(bytes: usize) -> Vec<u8> {
    MARKER.repeat(bytes / MARKER.len())
}

fn discover(agent: &mut Agent) -> Hardware {
    match agent.ask(&Order::Discover { lldp_wait_s: 0, macs: Vec::new() }, &[]) {
        Answer::Discovered(hardware) => *hardware,
        other => panic!("{other:?}"),
    }
}

fn erase(agent: &mut Agent) -> Vec<String> {
    match agent.ask(&Order::Erase, &[]) {
        Answer::Erased { disks } => {
            disks.iter().map(|erasure| format!("{}: {}", erasure.disk, erasure.method)).collect()
        }
        other => panic!("{other:?}"),
    }
}

fn assert_fails(answer: &Answer, words: &str) {
    assert!(matches!(answer, Answer::Failed { reason } if reason.contains(words)), "{answer:?}");
}

/// The order to start the stage itself again.
fn boot_order(stage: &Path, command_line: String) -> (Order, Vec<u8>) {
    let [kernel, initrd] = [files::KERNEL, files::INITRD].map(|name| fs::read(stage.join(name)).unwrap());
    let order = Order::Boot { kernel_bytes: kernel.len() as u64, initrd_bytes: initrd.len() as u64, command_line };
    (order, [kernel, initrd].concat())
}

#[test]
fn the_same_packages_and_agent_give_the_same_stage() {
    let architecture = if cfg!(target_arch = "x86_64") { Architecture::X86_64 } else { Architecture::Aarch64 };
    let first = rackshare_stage_build::cached(architecture).unwrap().join(architecture.to_string());
    let directory = tempfile::tempdir().unwrap();
    let versions = Versions::Pinned(fs::read_to_string(first.join(files::PACKAGES)).unwrap());
    let recipe =
        Recipe { architecture, agent: env!("CARGO_BIN_EXE_rackshare-agent").into(), versions, nic_drivers: Vec::new() };
    let hash = rackshare_stage_build::build(directory.path(), &recipe).unwrap();

    let mut check = std::process::Command::new("sh");
    check.args(["-c", r#"sha256sum --quiet --check "$0" && sha256sum "$0""#]).arg(first.join(files::SUMS));
    let output = check.current_dir(directory.path().join(architecture.to_string())).output().unwrap();
    assert!(output.stdout.starts_with(hash.as_bytes()), "{output:?}");
}

#[test]
fn orders_are_taken_only_on_the_nic_that_booted_and_those_that_its_provisioner_names() {
    isolated(Architecture::X86_64, |stage| {
        let qemu = "qemu-system-x86_64 -M q35 -m 256 -netdev user,id=site,ipv6=off,net=10.0.3.0/24
                    -device e1000,netdev=site,mac=52:54:00:00:00:0a,romfile=";
        let mut machine = Machine::new();
        machine.power_on_with(stage, qemu, "rackshare.nic=52:54:00:00:00:0a");
        (0..3).for_each(|_| drop(machine.accept()));
        let console = wait_for("word of the connection", || {
            Some(fs::read_to_string(machine.path("console")).ok()?).filter(|text| text.contains("has reached"))
        });
        assert!(console.contains("has reached 10.0.3.2") && !console.contains("10.0.2.2"), "{console}");

        let order = Order::Discover { lldp_wait_s: 0, macs: vec![MAC.into()] };
        assert!(matches!(machine.accept().ask(&order, &[]), Answer::Discovered(_)));
        machine.monitor("set_link site off");
        wait_for("the other NIC", || {
            let agent = machine.accept();
            let console = fs::read_to_string(machine.path("console")).unwrap();
            console.contains("has reached 10.0.2.2").then_some(agent)
        });
    });
}

#[test]
fn a_used_server_is_discovered_cleaned_and_installed() {
    isolated(Architecture::X86_64, |stage| {
        let mut machine = Machine::new();
        let disks = ["nvme1", "nvme2", "sata", "virtio"];
        for name in disks.iter().chain(&["read-only"]) {
            fs::write(machine.path(name), marked(DISK_BYTES)).unwrap();
        }
        fs::write(machine.path("memory"), b"in tenant memory".repeat(MEMORY_BYTES / 16)).unwrap();
        let drives = disks.map(|name| format!("-drive if=none,format=raw,id={name},file={name}")).join(" ");
        let switch = UdpSocket::bind("127.0.0.1:7001").unwrap();
        machine.power_on(stage, &format!(
            "qemu-system-x86_64 -M q35,memory-backend=ram -m {MEMORY_BYTES}B -smbios type=1,serial=SN7 {drives}
             -object memory-backend-file,id=ram,mem-path=memory,share=on,size={MEMORY_BYTES}
             -device nvme,serial=N1 -device nvme-ns,drive=nvme1 -device nvme-ns,drive=nvme2,logical_block_size=4096,physical_block_size=4096
             -device ide-hd,drive=sata,serial=S1 -device virtio-blk-pci,drive=virtio,serial=V1
             -drive if=virtio,format=raw,readonly=on,file=read-only -device e1000,netdev=other,mac=52:54:00:00:00:02,romfile=
             -netdev socket,id=other,udp=127.0.0.1:7001,localaddr=127.0.0.1:7002"
        ));
        let mut agent = machine.accept();

        let lldp = b"\x01\x80\xc2\0\0\x0e\x02\0\0\0\0\x09\x88\xcc\x04\x07\x05Eth1/7\x0a\x04tor1\0\0";
        let hardware = wait_for("neighbour", || {
            switch.send_to(lldp, "127.0.0.1:7002").unwrap();
            Some(discover(&mut agent)).filter(|hardware| hardware.nics[1].neighbour.is_some())
        });
        assert_eq!((hardware.firmware, &*hardware.serial, hardware.threads), (Firmware::Bios, "SN7", 1));
        assert_eq!((hardware.memory_mb, hardware.dimms.len()), (384, 1));
        let [boots, other] = &hardware.nics[..] else { panic!("{:?}", hardware.nics) };
        assert_eq!((&*boots.mac, &*boots.driver, boots.boots, boots.modaliases.len()), (MAC, "virtio_net", true, 2));
        assert_eq!(
            (&*other.driver, other.boots, &*other.neighbour.as_ref().unwrap().port_id),
            ("e1000", false, "Eth1/7")
        );
        assert_eq!(Vec::from_iter(hardware.disks.iter().map(|disk| &*disk.id)), ["N1", "N1-n2", "S1", "V1"]);
        assert!(hardware.disks.iter().all(|disk| !disk.blank && disk.bytes == DISK_BYTES as u64));
        assert!(disks.iter().all(|name| fs::read(machine.path(name)).unwrap() == marked(DISK_BYTES)));

        assert_eq!(agent.ask(&Order::Scrub, &[]), Answer::Done);
        let search = machine
            .command("grep --text --only-matching --byte-offset in.tenant.memory memory")
            .env("LC_ALL", "C")
            .output();
        let offsets = String::from_utf8(search.unwrap().stdout).unwrap();
        let offsets = offsets.lines().map(|line| line.split_once(':').unwrap().0.parse::<usize>().unwrap());
        let kept_by_firmware = [0..0x1000, 0x9_fc00..0x10_0000, MEMORY_BYTES - (256 << 10)..MEMORY_BYTES];
        let (kept, left): (Vec<_>, Vec<_>) =
            offsets.partition(|offset| kept_by_firmware.iter().any(|range| range.contains(offset)));
        assert!(!kept.is_empty() && left.is_empty(), "{} bytes are left, from {:x?}", left.len() * 16, left.first());

        // The provisioner restarts in the middle of an order.
        agent.send(&Order::Erase, &[]);
        let boot_id = agent.hello.boot_id.clone();
        drop(agent);
        let mut agent = machine.accept();
        assert_eq!(agent.hello.boot_id, boot_id);
        assert_eq!(erase(&mut agent), ["N1: NVMe format", "N1-n2: NVMe format", "S1: overwrite", "V1: overwrite"]);
        assert!(disks.iter().all(|name| fs::read(machine.path(name)).unwrap() == vec![0; DISK_BYTES]));
        assert!(discover(&mut agent).disks.iter().all(|disk| disk.blank));

        let mut extents = Vec::new();
        line::write(&mut extents, &Extent { offset: 1 << 20, bytes: 2 << 20 }).unwrap();
        extents.extend(marked(2 << 20));
        line::write(&mut extents, &Extent { offset: 0, bytes: 0 }).unwrap();
        let install = |disk: &str| Order::Install { disk: disk.into(), bytes: 4 << 20 };
        assert_fails(&agent.ask(&install("V2"), &extents), "no such disk");
        assert_fails(&agent.ask(&install("N1-n2"), &extents), "sectors have 4096 bytes");
        agent.send(&install("V1"), &extents[..100_000]);
        drop(agent);
        let mut agent = machine.accept();
        assert_eq!(agent.ask(&install("V1"), &extents), Answer::Done);
        assert!(
            fs::read(machine.path("virtio")).unwrap() == [vec![0; 1 << 20], marked(2 << 20), vec![0; 5 << 20]].concat()
        );
        assert_eq!(erase(&mut agent).len(), 4);
        assert!(fs::read(machine.path("virtio")).unwrap() == vec![0; DISK_BYTES]);

        // The port moves to another VLAN, so that the connection only falls silent.
        machine.monitor("set_link boot off");
        wait_for("end", || {
            fs::read_to_string(machine.path("console")).unwrap().contains("fallen silent").then_some(())
        });
        machine.monitor("set_link boot on");
        let mut agent = machine.accept();

        let junk = Order::Boot { kernel_bytes: 8192, initrd_bytes: 16, command_line: String::new() };
        assert_fails(&agent.ask(&junk, &marked(8208)), "kernel of this format");
        let (order, payload) = boot_order(stage, machine::command_line(stage).replace("init_on_free=1", ""));
        assert_eq!(agent.ask(&order, &payload), Answer::Done);
        drop(agent);
        let mut agent = machine.accept();
        assert_ne!(agent.hello.boot_id, boot_id);
        assert_fails(&agent.ask(&Order::Scrub, &[]), "did not clear memory");
        discover(&mut agent);
        machine.press_power_button();
    });
}
