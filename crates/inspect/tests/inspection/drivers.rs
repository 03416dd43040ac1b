//! Modules and their firmware.

use crate::making::Shop;

const CARD: &str = "pci:v00008086d00001593sv00008086sd00000002bc02sc00i00";
const SIGNATURE: &str = "~Module signature appended~\n";

fn module(name: &str) -> String {
    format!("\x7fELF {name}\0firmware=maker/{name}.pkg\0firmware=../../etc/fstab\0{SIGNATURE}")
}

/// Its indexes are as `depmod` writes them.
fn modular() -> Shop {
    let (shop, top) = (Shop::linux(&["6.1"]), "tree/usr/lib/modules/6.1");
    let dependencies = "\
kernel/drivers/net/ethernet/fast-nic.ko.xz: kernel/lib/helper.ko.zst kernel/lib/base.ko.gz
kernel/drivers/net/ethernet/other.ko:
kernel/lib/helper.ko.zst: kernel/lib/base.ko.gz
kernel/lib/base.ko.gz:
kernel/crypto/crc32c-intel.ko:
kernel/lib/phy.ko:
kernel/lib/later.ko:
kernel/drivers/scsi/iscsi_tcp.ko: kernel/lib/base.ko.gz
";
    for (path, _) in dependencies.lines().filter_map(|line| line.split_once(':')) {
        let (name, suffix) = path.rsplit_once('/').unwrap().1.split_once(".ko").unwrap();
        let plain = format!("{top}/{}", path.strip_suffix(suffix).unwrap());
        let pack = [(".xz", "xz --check=crc32"), (".zst", "zstd -q --rm"), (".gz", "gzip"), ("", "true")];
        shop.write(&plain, module(name))
            .run(&format!("{} {plain}", pack.iter().find(|tool| tool.0 == suffix).unwrap().1));
    }
    let aliases = "alias pci:v00008086d0000159[1-3]sv*sd*bc*sc*i* fast_nic\nalias pci:v00008086d00001594sv* other\n";
    shop.write(&format!("{top}/modules.dep"), dependencies)
        .write(&format!("{top}/modules.alias"), format!("{aliases}alias crc32c crc32c_intel\n"))
        .write(&format!("{top}/modules.softdep"), "softdep fast-nic pre: phy absent post: later\n")
        .write(&format!("{top}/modules.builtin"), "kernel/drivers/scsi/sd_mod.ko\nkernel/drivers/net/virtio_net.ko\n");
    shop
}

#[test]
fn modules_come_unpacked_in_load_order_with_their_firmware() {
    let shop = modular();
    shop.write("tree/usr/lib/firmware/maker/1.3.pkg", "package")
        .run("cd tree/usr/lib/firmware/maker; zstd -q --rm 1.3.pkg; ln -s 1.3.pkg.zst fast-nic.pkg.zst");
    let files = shop.bare().boot_files(&[CARD, "acpi:PNP0A08:"]).unwrap();
    let expected = ["base", "helper", "phy", "fast-nic", "later", "crc32c-intel", "iscsi_tcp"];
    assert_eq!(files.modules, expected.map(|name| (name.replace('-', "_"), module(name).into_bytes())));
    assert_eq!(files.firmware, [("maker/fast-nic.pkg".to_owned(), b"package".to_vec())]);

    let kernel = shop.system().unwrap().kernel.unwrap();
    assert_eq!(Vec::from_iter(kernel.nic_drivers), ["fast_nic", "other", "virtio_net"]);
    assert!(kernel.lacks.is_empty() && !kernel.signed);
}

#[test]
fn a_card_needs_a_module_or_a_built_in_driver() {
    let shop = modular();
    assert_eq!(shop.bare().boot_files(&["virtio:d00000001v00001AF4"]).unwrap().modules.len(), 3);
    assert_eq!(
        shop.boot_files(&["pci:v000014E4d0000165F"]).err().unwrap(),
        "the image cannot run from a network disk, since it lacks a driver for the node's network card \
         (pci:v000014E4d0000165F) in its kernel 6.1"
    );
}

#[test]
fn what_is_missing_is_named() {
    let shop = modular();
    let lacks = || shop.bare().system().unwrap().kernel.unwrap().lacks;
    shop.run("rm tree/usr/lib/modules/6.1/kernel/drivers/scsi/iscsi_tcp.ko");
    assert!(shop.bare().refusal().ends_with("lacks the file /lib/modules/6.1/kernel/drivers/scsi/iscsi_tcp.ko"));
    shop.run("sed -i /iscsi_tcp/d tree/usr/lib/modules/6.1/modules.dep; rm tree/boot/initrd*");
    assert_eq!(lacks(), ["the module iscsi_tcp", "an initramfs"]);
    assert!(shop.refusal().ends_with("lacks the module iscsi_tcp, and an initramfs"));
    shop.run("rm -r tree/usr/lib/modules");
    assert_eq!(lacks()[0], "its kernel's modules (there is no /lib/modules/6.1/modules.dep)");
}
