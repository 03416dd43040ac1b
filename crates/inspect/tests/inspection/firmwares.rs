//! Architectures, signatures, and the firmwares that an image's own loaders start on.

use crate::making::Shop;
use crate::{AARCH64, X86_64, patch, program};
use rackshare_facts::Firmware::{Bios, SecureBoot, Uefi};
use rackshare_facts::{Architecture, Firmware, System};

fn loaders(shop: &Shop) -> Vec<Firmware> {
    Vec::from_iter(shop.system().unwrap().loaders)
}

#[test]
fn an_unknown_disk_is_no_error() {
    let shop = Shop::new();
    for script in ["truncate -s 0 disk", "truncate -s 1M disk", "seq 100000 > disk", "rm disk; mkfs fat disk tree"] {
        shop.run(script);
        assert_eq!(shop.system().unwrap(), System::default(), "{script}");
        assert!(shop.refusal().starts_with("no Linux kernel was found"));
    }
}

#[test]
fn secure_boot_takes_a_chain_that_servers_trust() {
    let shop = Shop::linux(&["6.1"]);
    for (first, second, expected) in [
        ("", "", &[Uefi][..]),
        ("Example CA", "Example CA", &[Uefi]),
        ("Microsoft Corporation UEFI CA 2011", "", &[Uefi]),
        ("Microsoft Corporation UEFI CA 2011", "Example CA", &[Uefi, SecureBoot]),
    ] {
        shop.write("esp/efi/boot/bootx64.efi", program(X86_64, first));
        shop.write("esp/efi/boot/grubx64.efi", program(X86_64, second));
        assert_eq!(loaders(shop.partitioned("ext4")), expected);
    }
}

#[test]
fn boot_code_counts_if_it_has_something_to_start() {
    let shop = Shop::new();
    let code = |code| format!("printf '{code}' | dd of=disk conv=notrunc");
    shop.run(&format!("truncate -s 4M disk; echo 1M,1M,7 | sfdisk -q disk; {}", code("generic code")));
    assert_eq!(loaders(&shop), []);
    shop.run(&code("GRUB"));
    assert_eq!(loaders(&shop), [Bios]);
    shop.run(&format!("{}; sfdisk -q --activate disk 1", code("generic code")));
    assert_eq!(loaders(&shop), [Bios]);
}

#[test]
fn windows_has_loaders_and_no_kernel() {
    let (shop, manager) = (Shop::new(), program(X86_64, "Microsoft Corporation"));
    shop.write("esp/EFI/Boot/bootx64.efi", &manager).write("esp/EFI/Microsoft/Boot/bootmgfw.efi", &manager).run(
        r"truncate -s 40M disk; printf 'label: gpt\n1M,34M,uefi\n35M,1M' | sfdisk -q disk; mkfs fat esp.fs esp
        printf '...NTFS    ' > ntfs; put esp.fs 1; put ntfs 35; printf code | dd of=disk conv=notrunc",
    );
    let (architecture, loaders) = (Some(Architecture::X86_64), [Uefi, SecureBoot].into());
    assert_eq!(shop.system().unwrap(), System { name: "Windows".into(), architecture, loaders, kernel: None });
}

#[test]
fn an_aarch64_kernel_comes_unpacked() {
    let (shop, mut image) = (Shop::linux(&["6.8.0-arm"]), program(AARCH64, "Example CA"));
    patch(&mut image, 0x38, b"ARMd");
    patch(&mut image, 0x400, b"Linux version %s\0Linux version 6.8.0-arm (builder@example)");
    shop.write("Image", &image)
        .write("esp/EFI/BOOT/BOOTAA64.EFI", program(AARCH64, ""))
        .run("gzip -k Image; zstd -q Image");
    let read = |name| std::fs::read(shop.path(name)).unwrap();
    let size = u32::try_from(read("Image.zst").len()).unwrap().to_le_bytes();
    let self_unpacking = [b"MZ\0\0zimg\x10\0\0\0", &size[..], &read("Image.zst"), b"trailer"].concat();
    for stored in [read("Image"), read("Image.gz"), self_unpacking] {
        let files = shop.write("tree/boot/vmlinuz-6.8.0-arm", stored).partitioned("ext4").boot_files(&[]).unwrap();
        assert!(files.kernel == image && files.architecture == Architecture::Aarch64);
        let system = shop.system().unwrap();
        assert_eq!((system.architecture, system.loaders), (Some(Architecture::Aarch64), [Uefi].into()));
        assert!(system.kernel.unwrap().signed);
    }
}
