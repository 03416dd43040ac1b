//! Partitions, logical volumes and mount points.

use crate::making::{Shop, has_loop_devices, noise};
use crate::{bytes, disk, text};
use rackshare_filesystems::{Subvolume, Table, Tree};

#[test]
fn fstab_joins_partitions_by_each_kind_of_name() {
    for (table, layout, usr) in [
        (Table::Gpt, r"label: gpt\n1M,24M\n25M,24M\nstart=52M,size=24M,name=usr\n77M,24M", "PARTLABEL=usr"),
        (Table::Mbr, r"label: dos\n1M,24M\n25M,24M\n51M,60M,Ex\n52M,24M\n77M,24M", "/dev/vda5"),
    ] {
        let shop = Shop::new();
        shop.write("boot/name", "boot").write("usr/lib/name", "usr").write("var/name", "var");
        shop.run(&format!(
            r#"truncate -s 120M disk; printf '{layout}' | sfdisk -q disk
            [ {table:?} = Gpt ] && var=$(sfdisk --part-uuid disk 4) || var=$(blkid -p -s PTUUID -o value disk)-06
            for name in boot usr var; do mkfs ext4 $name.fs $name; mkdir tree/$name; done
            mkdir tree/etc; ln -s usr/lib tree/lib; echo hidden > tree/boot/hidden
            printf '%s\n' '# LABEL=x /boot ext4' "UUID=$(blkid -p -s UUID -o value boot.fs) /boot/ ext4 defaults" \
                '{usr} /usr ext4' "PARTUUID=$var /var ext4" '/dev/sdb1 /data xfs' 'proc /proc proc' > tree/etc/fstab
            mkfs ext4 root.fs tree -L root; put boot.fs 1; put root.fs 25; put usr.fs 52; put var.fs 77"#
        ));
        let disk = disk(&shop, "disk");
        assert_eq!(disk.table, Some(table));
        let tree =
            Tree::new(disk.find("/dev/disk/by-label/root").unwrap(), Subvolume::Default).with_fstab(&disk).unwrap();
        assert_eq!(
            ["/boot/name", "/lib/name", "/var/name"].map(|path| text(&tree, path).unwrap()),
            ["boot", "usr", "var"]
        );
        assert_eq!(text(&tree, "/boot/hidden"), None);
    }
}

#[test]
fn a_logical_volume_in_two_pieces_is_read() {
    if !has_loop_devices() {
        return;
    }
    let (shop, large) = (Shop::new(), noise(12 << 20, 2));
    // Extents are 4 MiB, and start at 1 MiB. The root has the first two, then the fourth to the seventh.
    shop.write("tree/large", &large).run(
        r#"mkfs ext4 fs tree; truncate -s 64M disk; device=$(losetup --find --show disk); trap 'losetup -d $device' EXIT
        export LVM_SYSTEM_DIR=$PWD/lvm
        lvm() { command lvm "$@" --devices $device --driverloaded n; }
        lvm vgcreate my-group $device; lvm lvcreate -an -Zn -l 2 -n root my-group
        lvm lvcreate -an -Zn -l 1 -n swap my-group; lvm lvextend -l 6 my-group/root
        head -c 8M fs > first; tail -c 16M fs > second; put first 1; put second 13"#,
    );
    let disk = disk(&shop, "disk");
    for name in ["/dev/my-group/root", "/dev/mapper/my--group-root"] {
        assert!(bytes(&Tree::new(disk.find(name).unwrap(), Subvolume::Default), "/large").unwrap() == large);
    }
    let tree = Tree::new(disk.find("/dev/my-group/root").unwrap(), Subvolume::Default);
    let mut file = tree.open("/large", u64::MAX).unwrap().unwrap();
    let is_touched =
        [8, 9, 12, 13].map(|at| file.fingerprint(&[0..1, at << 20..(at + 1) << 20]).unwrap().unwrap().is_touched);
    assert_eq!(is_touched, [true, false, false, true]);
}
