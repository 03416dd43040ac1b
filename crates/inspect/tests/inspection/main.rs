//! Small systems on real file systems, read through the confined child. Their kernels are only headers.

mod damage;
mod diskless;
mod drivers;
mod encryption;
mod firmwares;
#[path = "../../../filesystems/tests/formats/making.rs"]
mod making;
mod menus;
mod programs;

use making::{Shop, noise};
use rackshare_facts::System;
use rackshare_inspect::{BootFiles, Inspector, Needs};
use std::fs::File;

const ROOT_UUID: &str = "0b5c1e2a-1111-4222-8333-444455556666";
const BOOT_UUID: &str = "7d0f3c9e-aaaa-4bbb-8ccc-ddddeeeeffff";
const X86_64: u16 = 0x8664;
const AARCH64: u16 = 0xaa64;

fn inspector() -> Inspector {
    Inspector::new(env!("CARGO_BIN_EXE_rackshare-inspect").into())
}

fn patch(bytes: &mut [u8], at: usize, with: &[u8]) {
    bytes[at..][..with.len()].copy_from_slice(with);
}

/// A UEFI program, whose signatures are just the signer's name.
fn program(machine: u16, signer: &str) -> Vec<u8> {
    let mut bytes = vec![0; 4096];
    patch(&mut bytes, 0, b"MZ");
    patch(&mut bytes, 0x3c, b"\x40\0\0\0PE\0\0");
    patch(&mut bytes, 0x44, &machine.to_le_bytes());
    patch(&mut bytes, 0x58 + 108, &[16]);
    patch(&mut bytes, 0x58 + 144, &[0, 16, 0, 0, signer.len().try_into().unwrap()]);
    [&bytes, signer.as_bytes()].concat()
}

fn kernel(version: &str) -> Vec<u8> {
    let mut bytes = program(X86_64, "");
    patch(&mut bytes, 0x202, b"HdrS");
    patch(&mut bytes, 0x20e, &[0, 1]);
    patch(&mut bytes, 0x236, &[1]);
    patch(&mut bytes, 0x300, format!("{version} (builder@example) #1").as_bytes());
    [bytes, noise(600_001, 7)].concat()
}

impl Shop {
    /// A system in `tree/`, whose kernels have all that is needed built in. Each initramfs holds its version.
    fn linux(versions: &[&str]) -> Self {
        let shop = Self::new();
        shop.write("tree/usr/lib/os-release", "NAME=Example\nPRETTY_NAME=\"Example Linux 3\"\n")
            .write("tree/etc/fstab", format!("UUID={ROOT_UUID} / ext4 defaults 0 1\nUUID={BOOT_UUID} /boot auto\n"))
            .run("ln -s usr/lib tree/lib; ln -s ../usr/lib/os-release tree/etc");
        for version in versions {
            let built_in =
                "kernel/drivers/scsi/iscsi_tcp.ko\nkernel/drivers/scsi/sd_mod.ko\nkernel/drivers/net/virtio_net.ko\n";
            shop.write(&format!("tree/boot/vmlinuz-{version}"), kernel(version))
                .write(&format!("tree/boot/initrd.img-{version}"), version)
                .write(&format!("tree/usr/lib/modules/{version}/modules.builtin"), built_in);
        }
        shop
    }

    /// Makes `tree/` the whole disk.
    fn bare(&self) -> &Self {
        self.run(&format!("rm -f disk; mkfs ext4 disk tree -U {ROOT_UUID}"));
        self
    }

    /// Makes a GPT disk of `esp/`, `tree/boot/` and the rest of `tree/`.
    fn partitioned(&self, boot_kind: &str) -> &Self {
        let uuid = if boot_kind == "xfs" { "-m uuid=" } else { "-U " };
        self.run(&format!(
            r"rm -f disk *.fs; truncate -s 400M disk; printf 'label: gpt\n1M,34M,uefi\n35M,300M\n335M,24M' | sfdisk -q disk
            mkfs fat esp.fs esp; mkfs {boot_kind} boot.fs tree/boot {uuid}{BOOT_UUID}
            cp -a tree root; rm -r root/boot/*; mkfs ext4 root.fs root -U {ROOT_UUID}; rm -r root
            put esp.fs 1; put boot.fs 35; put root.fs 335"
        ));
        self
    }

    fn system(&self) -> Result<System, String> {
        inspector().system(&File::open(self.path("disk")).unwrap()).map_err(|error| error.to_string())
    }

    fn boot_files(&self, modaliases: &[&str]) -> Result<BootFiles, String> {
        let modaliases = modaliases.iter().map(|&modalias| modalias.to_owned()).collect();
        self.boot_files_for(&Needs { modaliases, ..Needs::default() })
    }

    fn boot_files_for(&self, needs: &Needs) -> Result<BootFiles, String> {
        inspector().boot_files(&File::open(self.path("disk")).unwrap(), needs).map_err(|error| error.to_string())
    }

    fn refusal(&self) -> String {
        self.boot_files(&[]).err().expect("a refusal")
    }

    /// Checks the kernel and the initramfs, and returns the command line.
    #[track_caller]
    fn boots(&self, version: &str) -> String {
        let files = self.boot_files(&[]).unwrap();
        assert_eq!(String::from_utf8_lossy(&files.initrd).trim_end_matches('\0'), version);
        assert!(files.kernel == kernel(version));
        files.command_line
    }
}
