//! Real systems that start from our iSCSI target through the agent, and the lab image's other ways to boot. All are slow.
//!
//! Each test runs in a copy of this program, in namespaces with no route out. One that fails keeps its directory.

mod guarded;
mod rig;
mod verifier;

use libtest_mimic::{Arguments, Trial};
use rackshare_facts::Architecture;
use rackshare_lab::Stock;
use rackshare_stage::Login;
use rackshare_stage::files::GUEST_KIT;
use rig::{ADDRESS, DHCP_ADDRESS, Machine, Storage, sh};
use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

/// No stock image means the lab's own.
type Test = (&'static str, Option<Stock>, fn(&Path));

const TESTS: [Test; 7] = [
    ("the_labs_image_keeps_its_disks", None, keeps_its_disks),
    ("the_labs_image_boots_from_local_disks", None, boots_from_local_disks),
    ("the_labs_image_boots_through_the_ibft", None, boots_through_the_ibft),
    ("a_cloud_image_runs_diskless", Some(Stock::Cloud), runs_diskless),
    ("an_image_with_lvm_and_xfs_runs_diskless", Some(Stock::LvmXfs), runs_diskless),
    ("the_labs_image_runs_guarded", None, guarded::the_labs_image),
    ("a_cloud_image_runs_guarded", Some(Stock::Cloud), guarded::a_stock_image),
];

fn main() {
    rackshare_inspect::serve_if_child();
    if let Ok(name) = env::var("RACKSHARE_GUEST_TEST") {
        return run(TESTS.iter().find(|test| test.0 == name).unwrap());
    }
    let trial = |(name, ..): Test| {
        let run = move || Command::new(env::current_exe()?).env("RACKSHARE_GUEST_TEST", name).status();
        Trial::test(name, move || if run()?.success() { Ok(()) } else { Err("see above".into()) })
            .with_ignored_flag(true)
    };
    libtest_mimic::run(&Arguments { test_threads: Some(1), ..Arguments::from_args() }, TESTS.map(trial).into()).exit();
}

fn run(&(_, stock, test): &Test) {
    let image = stock.map_or_else(rackshare_lab::debian_image, rackshare_lab::stock_image).unwrap();
    let kit = rackshare_stage_build::cached(Architecture::X86_64).unwrap().join("x86_64").join(GUEST_KIT);
    rackshare_lab::isolate().unwrap();
    let directory = tempfile::Builder::new().prefix("rackshare-guest.").tempdir().unwrap().keep();
    eprintln!("in {}", directory.display());
    env::set_current_dir(&directory).unwrap();
    fs::copy(kit, "guest.cpio").unwrap();
    rig::serve_dns();
    test(&image);
    fs::remove_dir_all(directory).unwrap();
}

fn assert_network(machine: &Machine) {
    let seen = machine.sh("hostname; ip -4 -o address show scope global | awk '{ print $2, $4 }'
        ip route show default | cut -d ' ' -f 3 | uniq; getent hosts host.example | cut -d ' ' -f 1");
    assert_eq!(seen, format!("n1\neth0 {ADDRESS}/24\n10.0.2.2\n192.0.2.7"));
}

/// The guest writes past its cache, and has dropped all that it could read a program from, when the target goes.
fn restart_under_writes(machine: &Machine, storage: Storage, files: &[&str]) -> Storage {
    machine.sh("head -c 65536 /dev/urandom > /root/block; rm -f /root/log
        setsid sh -ec 'n=0; until test -e /run/stop; do
            dd if=/root/block of=/root/log bs=64k seek=$n conv=notrunc oflag=direct; n=$((n + 1))
        done; echo $n > /root/written' < /dev/null > /run/writer.log 2>&1 &
        until test -s /root/log; do sleep 0.1; done; echo 3 > /proc/sys/vm/drop_caches");
    drop(storage);
    machine.await_console("I/O waits");
    thread::sleep(Duration::from_secs(3));
    let storage = Storage::serve(files);
    machine.await_console("the disks are back");
    machine.sh("touch /run/stop; timeout 300 sh -c 'until test -s /root/written; do sleep 0.1; done'");
    storage
}

fn assert_nothing_lost(machine: &Machine) {
    machine.sh("yes /root/block | head -n $(cat /root/written) | xargs cat | cmp - /root/log
        if dmesg | grep -E 'I/O error|EXT4-fs error|recovery'; then exit 1; fi");
}

fn keeps_its_disks(image: &Path) {
    rig::prepare(image, "");
    let machine = Machine::diskless("root");
    machine.await_console("cannot log in to 10.0.2.2");
    let storage = Storage::serve(&["disk", "seed"]);
    machine.await_ssh();
    assert_network(&machine);
    assert_eq!(machine.sh("cat /proc/[0-9]*/comm | grep -x -e iscsid -e rackshare-agent"), "rackshare-agent");

    let files = ["disk", "seed", "data"];
    let await_size = |mib: u32| {
        machine.sh(&format!(
            "timeout 300 sh -c 'until test $(dd if=$(echo /dev/disk/by-path/*-lun-2) bs=1M iflag=direct | wc -c) = {}
                do sleep 1; done'; iscsiadm -m session --rescan",
            mib << 20
        ))
    };
    sh("truncate -s 8M data");
    storage.change(&files);
    await_size(8);
    sh("truncate -s 16M data");
    await_size(16);

    let _storage = restart_under_writes(&machine, storage, &files);
    machine.sh("setsid sh -c 'sleep 1; ip -batch /run/cut' < /dev/null > /dev/null 2>&1 &
        printf '%s\\n' 'address flush dev eth0' 'link set eth0 down' > /run/cut");
    machine.await_console("iSCSI error 1022");
    assert_network(&machine);
    machine.reboot();

    let machine = Machine::diskless("root");
    machine.await_ssh();
    assert_nothing_lost(&machine);
}

fn boots_from_local_disks(image: &Path) {
    rig::prepare(image, "");
    sh("truncate -s 3G disk; sfdisk -q --relocate gpt-bak-std disk; echo 4194304,2048 | sfdisk -q --append disk
        dd if=seed of=disk bs=1M seek=2048 conv=notrunc status=none");
    let uefi = "-bios /usr/share/ovmf/OVMF.fd";
    for devices in [
        "-device ide-hd,drive=disk",
        &format!("-device nvme,drive=disk,serial=1 {uefi}"),
        "-device virtio-blk,drive=disk",
    ] {
        let arguments = format!("-drive file=disk,format=raw,if=none,id=disk {devices}");
        let machine = Machine::start("root", DHCP_ADDRESS, &arguments.split(' ').collect::<Vec<_>>());
        machine.await_ssh();
        assert_eq!(machine.sh("hostname"), "n1");
        machine.reboot();
    }
}

fn boots_through_the_ibft(image: &Path) {
    rig::prepare(image, "");
    let _storage = Storage::serve(&["disk", "seed"]);
    let Login { portal, target_iqn, initiator_iqn, chap_user, chap_secret, .. } = rig::login();
    let script = format!(
        "#!ipxe\ndhcp\nset initiator-iqn {initiator_iqn}\nset username {chap_user}\nset password {chap_secret}\n\
         sanboot iscsi:{portal}::::{target_iqn}\n"
    );
    fs::write("boot.ipxe", script).unwrap();
    let machine = Machine::start("root", DHCP_ADDRESS, &["-kernel", "/usr/lib/ipxe/ipxe.lkrn", "-initrd", "boot.ipxe"]);
    machine.await_ssh();
    assert_eq!(machine.sh("hostname; cat /proc/[0-9]*/comm | grep -x iscsid"), "n1\niscsid");
    assert_eq!(machine.sh("cat /sys/class/iscsi_session/*/password"), chap_secret);
}

fn runs_diskless(image: &Path) {
    rig::prepare(
        image,
        "#cloud-config\nssh_genkeytypes: [ed25519]\nwrite_files: [{path: /root/hello, content: hello}]",
    );
    let files = ["disk", "seed"];
    let storage = Storage::serve(&files);
    let machine = Machine::diskless("debian");
    machine.await_ssh();
    assert_eq!(
        machine.sh("systemctl is-system-running --wait || systemctl --failed; cat /root/hello"),
        "running\nhello"
    );
    assert_eq!(machine.sh("command -v iscsid iscsiadm iscsistart || echo none"), "none");
    assert_network(&machine);
    let _storage = restart_under_writes(&machine, storage, &files);
    let upgrade = machine.sh("dpkg -i /opt/upgrade.deb >&2; dpkg-deb -f /opt/upgrade.deb Package");
    assert_ne!(machine.sh("echo linux-image-$(uname -r)"), upgrade);
    machine.reboot();

    let machine = Machine::diskless("debian");
    machine.await_ssh();
    assert_eq!(machine.sh("echo linux-image-$(uname -r)"), upgrade);
    assert_network(&machine);
    assert_nothing_lost(&machine);
}
