//! Real guests whose volumes move, that keep writing while what serves them is killed, or that their tenant boots.
//!
//! `rackshare lab up` would take its machines with it. So each test runs in a copy of this program that has the lab's
//! namespaces and hardware itself, and starts the site and the provisioners inside.

#[path = "../common/mod.rs"]
mod common;
mod enclave;
mod ironic;
#[path = "../lab/rig.rs"]
#[allow(dead_code)]
mod rig;

use common::disks::{Ceph, Provisioner, export};
use common::{RACKSHARE, Site, User, eventually};
use libtest_mimic::{Arguments, Trial};
use rackshare_lab::{Firmware, Lab, LabSpec};
use rig::{Guest, PATIENCE_S};
use rustix::process::Signal;
use secrecy::ExposeSecret;
use std::process::Command;

const TESTS: [(&str, fn()); 5] = [
    (enclave::NAME, enclave::run),
    (ironic::NAME, ironic::run),
    ("a_volume_boots_in_a_vm_and_on_metal_again", a_volume_boots_in_a_vm_and_on_metal_again),
    ("a_writing_guest_rides_through_restarts", a_writing_guest_rides_through_restarts),
    ("a_writing_guest_fails_over_between_provisioners", a_writing_guest_fails_over_between_provisioners),
];

fn main() {
    if let Ok(name) = std::env::var("RACKSHARE_GUEST_TEST") {
        rackshare_lab::check_requirements().unwrap();
        rackshare_lab::debian_image().unwrap();
        // No package can be fetched from inside.
        if name == ironic::NAME {
            common::tools::find("ironic");
        } else if name == enclave::NAME {
            enclave::stage();
        }
        rackshare_lab::isolate().unwrap();
        return TESTS.iter().find(|test| test.0 == name).unwrap().1();
    }
    let trial = |(name, _): (&'static str, _)| {
        let run = move || Command::new(std::env::current_exe()?).env("RACKSHARE_GUEST_TEST", name).status();
        Trial::test(name, move || if run()?.success() { Ok(()) } else { Err("see above".into()) })
            .with_ignored_flag(true)
    };
    libtest_mimic::run(&Arguments { test_threads: Some(1), ..Arguments::from_args() }, TESTS.map(trial).into()).exit();
}

struct Rack {
    site: Site,
    lab: Lab,
    /// A provisioner's configuration.
    leg: String,
}

impl Rack {
    fn start() -> Self {
        Self::of(LabSpec { firmware: vec![Firmware::Bios], ..LabSpec::default() }, "without_stage = true")
    }

    /// `stage` is part of the provisioner's configuration.
    fn of(hardware: LabSpec, stage: &str) -> Self {
        let config = format!("external_provisioner = true\nfailover_after = '10s'\nboot_timeout = '{PATIENCE_S}s'");
        let site = Site::launch(&[RACKSHARE, "serve", "--listen", "127.0.0.1:8440"], &config);
        let lab = Lab::start(&LabSpec { dir: site.home.join("lab"), ..hardware }).unwrap();
        let (bridge, socket) = (&lab.switch().bridge, lab.switch().socket.display());
        let leg =
            format!("[provisioner]\nleg = {{ kind = 'ovs', bridge = '{bridge}', socket = '{socket}' }}\n{stage}\n");
        site.ok(&format!("switch add lab ovs://{bridge}?socket={socket} --vlans 100-199"));
        Self { site, lab, leg }
    }

    fn enrol(&self) {
        let (site, machine) = (&self.site, &self.lab.machines()[0]);
        let (bmc, user, password) = (machine.bmc, &machine.bmc_user, machine.bmc_password.expose_secret());
        let mode = if machine.firmware == Firmware::Bios { "bios" } else { "uefi" };
        let row = format!("node1,ipmi://{bmc},{user},{password},{mode},{},lab,{}", machine.mac, machine.switch_port);
        site.write("nodes.csv", format!("name,bmc,bmc_user,bmc_password,boot_mode,mac,switch,port\n{row}\n"));
        site.ok("node import nodes.csv");
        site.ok("node enable node1");
        self.await_free();
    }

    fn await_free(&self) {
        eventually("node1 is free", PATIENCE_S, || {
            std::thread::sleep(std::time::Duration::from_millis(200));
            (self.site.json("node show node1")["state"] == "free").then_some(())
        });
    }

    /// A tenant whose node1 runs, with the volume `data` mounted at /mnt.
    fn boot(&self) -> User {
        let site = &self.site;
        self.enrol();
        site.ok(&format!("image import debian {} --public", rackshare_lab::debian_image().unwrap().display()));
        rig::make_key(site);
        let tenant = site.project("a");
        tenant.ok("volume create data --size 256M");
        tenant.ok("volume create shared --size 8M");
        tenant.ok("lease create run --nodes 1 --for 1h --image debian --data shared --ssh-key key.pub --wait");
        tenant.ok("volume attach data node1");
        Guest { tenant: &tenant, node: "node1" }.sh(&format!(
            "test $(blockdev --getro {LUN}2) = 1
            iscsiadm -m session --rescan; until test -e {LUN}3; do sleep 1; done
            mkfs.ext4 -q {LUN}3; mount {LUN}3 /mnt"
        ));
        tenant
    }
}

const LUN: &str = "/dev/disk/by-path/*-lun-";

/// Writes new blocks past the guest's cache and flushes none, so that each is known only by its acknowledgement.
const WRITE: &str = "head -c 65536 /dev/urandom > /run/block
    setsid sh -ec 'n=0; until test -e /run/stop; do
        for place in /root /mnt; do dd if=/run/block of=$place/log bs=64k seek=$n conv=notrunc oflag=direct; done
        n=$((n + 1)); echo $n > /run/next; mv /run/next /run/written; sleep 0.1
    done; touch /run/stopped' < /dev/null > /run/writer.log 2>&1 &";

/// Until the writer has got on a little.
fn await_writes(guest: Guest) {
    let more = "from=$(cat /run/written || echo 0); until test $(cat /run/written || echo 0) -gt $((from + 5)); do sleep 1; done";
    eventually("the guest writes again", PATIENCE_S, || guest.attempt(more).ok());
}

fn assert_nothing_lost(site: &Site, guest: Guest) {
    guest.sh("touch /run/stop; until test -e /run/stopped; do sleep 1; done; sync; echo 3 > /proc/sys/vm/drop_caches
        for n in $(seq $(cat /run/written)); do cat /run/block; done > /run/all
        cmp /run/all /root/log; cmp /run/all /mnt/log; umount /mnt
        if dmesg | grep -E 'I/O error|EXT4-fs error'; then exit 1; fi");
    guest.sh(&format!("e2fsck -fn {LUN}3"));
    assert!(!site.ok("audit").contains("volume.interrupted"));
    site.assert_sound();
}

fn a_writing_guest_rides_through_restarts() {
    let mut rack = Rack::start();
    let mut provisioner = Provisioner::connect(&rack.site, "store", &rack.leg);
    let tenant = rack.boot();
    let guest = Guest { tenant: &tenant, node: "node1" };
    guest.sh(WRITE);
    for signal in [Signal::KILL, Signal::TERM, Signal::KILL] {
        await_writes(guest);
        provisioner.end(&rack.site, signal);
        provisioner = Provisioner::connect(&rack.site, "store", &rack.leg);
    }
    await_writes(guest);
    rack.site.end(Signal::KILL);
    rack.site.start_again();
    await_writes(guest);

    tenant.ok("volume snapshot data midway");
    tenant.ok("volume update data --size 512M");
    guest.sh(&format!("iscsiadm -m session --rescan; test $(blockdev --getsize64 {LUN}3) = {}", 512 << 20));
    await_writes(guest);
    assert_nothing_lost(&rack.site, guest);

    // The snapshot is what a power cut would have left: its journal replays, and it is then clean.
    tenant.ok("image export midway midway.img");
    let check = |flags| Command::new("e2fsck").args([flags, "midway.img"]).current_dir(&tenant.home).status().unwrap();
    assert!(matches!(check("-p").code(), Some(0 | 1)) && check("-fn").success());
}

fn a_writing_guest_fails_over_between_provisioners() {
    let rack = Rack::start();
    let ceph = Ceph::start(&rack.site);
    let config = format!("{}{}", rack.leg, ceph.table());
    let first = Provisioner::connect(&rack.site, "first", &config);
    let tenant = rack.boot();
    let second = Provisioner::connect(&rack.site, "second", &config);
    let guest = Guest { tenant: &tenant, node: "node1" };
    let await_event = |action: &str, count: usize| {
        eventually(action, PATIENCE_S, || (rack.site.ok("audit").matches(action).count() == count).then_some(()));
    };
    guest.sh(WRITE);
    await_writes(guest);

    first.signal(Signal::STOP);
    await_event("provisioner.lost", 1);
    await_writes(guest);
    first.signal(Signal::CONT);
    await_event("provisioner.back", 1);
    await_writes(guest);

    second.kill(&rack.site);
    await_event("provisioner.lost", 2);
    await_writes(guest);
    assert_nothing_lost(&rack.site, guest);
}

fn a_volume_boots_in_a_vm_and_on_metal_again() {
    let rack = Rack::start();
    let _provisioner = Provisioner::connect(&rack.site, "store", &rack.leg);
    let tenant = rack.boot();
    let guest = Guest { tenant: &tenant, node: "node1" };
    guest.sh("cd /etc/systemd/system
        printf '%s\\n' '[Unit]' 'ConditionPathExists=/dev/vda' 'SuccessAction=poweroff-force' '[Service]' \\
            'Type=oneshot' 'ExecStart=cp /sys/block/vda/serial /root/visited' > visit.service
        mkdir -p multi-user.target.wants; ln -s ../visit.service multi-user.target.wants/; sync");
    tenant.ok("volume release run-node1");

    let drive = format!("file={},format=raw,if=none,id=root", export(&tenant, "run-node1"));
    let mut vm = Command::new("timeout");
    vm.args([&PATIENCE_S.to_string(), "qemu-system-x86_64", "-m", "1G", "-nic", "none", "-display", "none"]);
    vm.args(["-serial", "file:vm.log", "-drive", &drive, "-device", "virtio-blk-pci,drive=root,serial=in-a-vm"]);
    assert!(vm.current_dir(&tenant.home).status().unwrap().success());
    tenant.ok("volume release run-node1");

    tenant.ok("node boot node1 --volume run-node1 --wait");
    assert_eq!(guest.sh("cat /root/visited"), "in-a-vm");
    // What the guest discards takes no space.
    let used = || Command::new("du").args(["-sm", "store"]).current_dir(&tenant.home).output().unwrap().stdout;
    let used = || String::from_utf8(used()).unwrap().split('\t').next().unwrap().parse::<u32>().unwrap();
    guest.sh(&format!("dd if=/dev/urandom of=$(ls {LUN}3) bs=1M count=64 oflag=direct"));
    let before = used();
    guest.sh(&format!("blkdiscard {LUN}3; sync"));
    eventually("the space is free", 60, || (used() + 48 < before).then_some(()));
    rack.site.assert_sound();
}
