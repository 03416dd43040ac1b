//! UEFI, Secure Boot, a TPM, and ARM.

use crate::machine::{self, Agent, Machine, isolated, wait_for};
use crate::{DISK_BYTES, assert_fails, boot_order, discover, erase, marked};
use rackshare_facts::{Architecture, Firmware};
use rackshare_stage::{Answer, Order, files};
use std::fs;
use std::path::Path;
use std::process::Stdio;

fn run(machine: &Machine, words: &str) {
    let output = machine.command(words).output().unwrap();
    assert!(output.status.success(), "{words}: {output:?}");
}

pub(crate) fn start_tpm(machine: &mut Machine, flags: &str) {
    let _ = fs::remove_file(machine.path("tpm.ctrl"));
    let mut swtpm =
        machine.command(&format!("swtpm socket --tpm2 --tpmstate dir=. --ctrl type=unixio,path=tpm.ctrl {flags}"));
    machine.spawn(swtpm.stderr(Stdio::null()));
    wait_for("TPM", || machine.path("tpm.ctrl").exists().then_some(()));
}

fn change_and_restore_boot_menu(agent: &mut Agent) {
    let baseline = discover(agent).boot_menu.unwrap();
    let mut changed = baseline.clone();
    let (_, entry) = changed.entries.pop_first().unwrap();
    changed.entries.insert("Boot00A0".into(), entry);
    changed.entries.insert("Key00A0".into(), "0000004000000000a0000b000000".into());
    changed.order = vec![0xa0];
    for menu in [changed, baseline] {
        assert_eq!(agent.ask(&Order::RestoreBootMenu(menu.clone()), &[]), Answer::Done);
        assert_eq!(discover(agent).boot_menu, Some(menu));
    }
}

fn start_again(machine: &mut Machine, mut agent: Agent, stage: &Path) -> Agent {
    let (order, payload) = boot_order(stage, machine::command_line(stage));
    assert_eq!(agent.ask(&order, &payload), Answer::Done);
    let next = machine.accept();
    assert_ne!(next.hello.boot_id, agent.hello.boot_id);
    next
}

#[test]
#[ignore = "emulates UEFI and two boots"]
fn under_secure_boot_only_a_signed_kernel_is_started() {
    let loaders = rackshare_lab::debian_loaders().unwrap();
    isolated(Architecture::X86_64, |stage| {
        let mut machine = Machine::new();
        start_tpm(&mut machine, "--server type=unixio,path=tpm --flags not-need-init,startup-clear");
        run(&machine, "tpm2_createek --tcti swtpm:path=tpm --key-algorithm rsa --ek-context ek --public ek.pub");
        run(&machine, "tpm2_shutdown --tcti swtpm:path=tpm --clear");
        machine.stop();
        start_tpm(&mut machine, "");

        // Through shim, from which the kernel learns Debian's key.
        fs::create_dir_all(machine.path("disk/efi/boot")).unwrap();
        fs::create_dir(machine.path("disk/grub")).unwrap();
        let script = format!("linux /vmlinuz {}\ninitrd /initrd\nboot\n", machine::command_line(stage));
        fs::write(machine.path("disk/grub/grub.cfg"), script).unwrap();
        for (file, place) in [
            (loaders.join("shimx64.efi"), "disk/efi/boot/bootx64.efi"),
            (loaders.join("grubx64.efi"), "disk/efi/boot/grubx64.efi"),
            (stage.join(files::KERNEL), "disk/vmlinuz"),
            (stage.join(files::INITRD), "disk/initrd"),
            ("/usr/share/OVMF/OVMF_VARS_4M.ms.fd".into(), "variables"),
        ] {
            fs::copy(file, machine.path(place)).unwrap();
        }
        let mut qemu = machine.qemu(
            "qemu-system-x86_64 -M q35,smm=on -m 512 -global driver=cfi.pflash01,property=secure,value=on
             -drive if=pflash,format=raw,readonly=on,file=/usr/share/OVMF/OVMF_CODE_4M.secboot.fd
             -drive if=pflash,format=raw,file=variables
             -drive if=none,id=disk,format=raw,readonly=on,file=fat:disk -device virtio-blk-pci,drive=disk,bootindex=0
             -chardev socket,id=tpm,path=tpm.ctrl -tpmdev emulator,id=tpm,chardev=tpm -device tpm-tis,tpmdev=tpm",
        );
        machine.spawn(&mut qemu);
        let mut agent = machine.accept();
        let hardware = discover(&mut agent);
        assert_eq!(hardware.firmware, Firmware::SecureBoot);
        assert_eq!(hardware.tpm_key, Some(hex::encode(fs::read(machine.path("ek.pub")).unwrap())));
        change_and_restore_boot_menu(&mut agent);
        assert_eq!(agent.ask(&Order::Scrub, &[]), Answer::Done);

        let (order, mut altered) = boot_order(stage, String::new());
        altered[1 << 20] ^= 1;
        assert_fails(&agent.ask(&order, &altered), "not signed");
        let mut agent = start_again(&mut machine, agent, stage);
        assert_eq!(discover(&mut agent).firmware, Firmware::SecureBoot);
    });
}

#[test]
#[ignore = "emulates ARM, and needs scripts/build-arm-agent to have run"]
fn an_arm_server_runs_the_stage() {
    isolated(Architecture::Aarch64, |stage| {
        let mut machine = Machine::new();
        fs::write(machine.path("nvme"), marked(DISK_BYTES)).unwrap();
        run(&machine, "cp /usr/share/AAVMF/AAVMF_VARS.fd variables");
        machine.power_on(
            stage,
            "qemu-system-aarch64 -M virt -cpu cortex-a57 -m 512
             -drive if=pflash,format=raw,readonly=on,file=/usr/share/AAVMF/AAVMF_CODE.fd
             -drive if=pflash,format=raw,file=variables
             -drive if=none,format=raw,id=nvme,file=nvme -device nvme,serial=N1,drive=nvme",
        );
        let mut agent = machine.accept();
        let hardware = discover(&mut agent);
        assert_eq!((agent.hello.architecture, hardware.architecture), (Architecture::Aarch64, Architecture::Aarch64));
        assert_eq!((hardware.firmware, hardware.memory_mb, hardware.cores), (Firmware::Uefi, 512, 1));
        assert_eq!(agent.ask(&Order::Scrub, &[]), Answer::Done);
        assert_eq!(erase(&mut agent), ["N1: NVMe format"]);
        assert!(fs::read(machine.path("nvme")).unwrap() == vec![0; DISK_BYTES]);
        change_and_restore_boot_menu(&mut agent);
        discover(&mut start_again(&mut machine, agent, stage));
        machine.press_power_button();
    });
}
