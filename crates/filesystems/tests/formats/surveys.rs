//! Roots, and a reason for each volume that is not read.

use crate::making::{Shop, has_loop_devices, noise};
use crate::witness::walked;
use crate::{device, text};
use rackshare_filesystems::{Disk, Survey, Tree, luks};
use std::fs;

pub(crate) const KEY: &str = "a tenant's key";

/// Puts a file into a container of the same name, and says where in it.
pub(crate) fn encrypt(shop: &Shop, name: &str, key: &str) -> u64 {
    shop.write("key", key).run(
        "rm -f header; truncate -s 3M header; cryptsetup luksFormat -q --disable-locks --offset 4096 --key-file key \
            --pbkdf pbkdf2 --pbkdf-force-iterations 1000 header",
    );
    let (unlocked, mut data) =
        (luks::unlock(&device(shop, "header"), key).unwrap(), fs::read(shop.path(name)).unwrap());
    unlocked.cipher.encrypt(&mut data, 0);
    shop.write(name, [&fs::read(shop.path("header")).unwrap()[..2 << 20], &data].concat());
    unlocked.offset_bytes
}

fn survey(shop: &Shop, key: Option<&str>) -> (Survey, Vec<String>) {
    let survey = Disk::unlock(device(shop, "disk"), key).unwrap().survey();
    let unread = survey.unread.iter().map(ToString::to_string).collect();
    (survey, unread)
}

#[test]
fn each_volume_is_a_system_other_files_a_gap_or_nothing_to_read() {
    let shop = Shop::new();
    shop.write("tree/etc/fstab", "LABEL=root / ext4\n/dev/sdb1 /usr xfs\n/dev/sdb2 /data xfs")
        .write("spare/file", "spare");
    shop.write("tree/etc/crypttab", "swap /dev/vda9 /dev/urandom swap").write("unknown", noise(1 << 20, 1));
    shop.write("ntfs", b"\xeb\x52\x90NTFS    ").write("locked", [0; 4096]);
    encrypt(&shop, "locked", KEY);
    shop.run(
        r"truncate -s 120M disk; truncate -s 1M swap; mkswap -q swap; mkfs ext4 root tree -L root; mkfs ext4 other spare
        printf '%s\n' label:gpt 1M,1M,21686148-6449-6E6F-744E-656564454649 2M,24M 26M,24M 50M,1M 51M,1M 52M,1M 53M,1M \
            54M,3M 57M,1M 58M,24M | sfdisk -q disk
        put unknown 1; put other 2; put root 26; put swap 50; put unknown 52; put ntfs 53; put locked 54; put unknown 57
        printf x | dd of=other bs=1 seek=1100 conv=notrunc; put other 58",
    );
    let (survey, unread) = survey(&shop, None);
    let places = |trees: &[Tree]| trees.iter().map(|tree| tree.place()).collect::<Vec<_>>();
    assert_eq!(places(&survey.systems), ["the ext file system on partition 3"]);
    assert_eq!(places(&survey.others), ["the ext file system on partition 2"]);
    let expected = [
        "the ext file system on partition 10 is damaged",
        "/usr uses something that cannot be read here (/dev/sdb1, which is not on this disk)",
        "partition 6 uses something that cannot be read here",
        "the NTFS file system on partition 7 uses",
        "partition 8 is encrypted (no key was given for it)",
    ];
    assert!(unread.len() == 5 && unread.iter().zip(expected).all(|(gap, start)| gap.starts_with(start)), "{unread:#?}");
}

#[test]
fn a_btrfs_root_is_the_subvolume_that_its_fstab_names() {
    let shop = Shop::new();
    shop.run("mkfs btrfs disk tree -L pool; printf SWAPSPACE2 | dd of=disk bs=1 seek=4086 conv=notrunc");
    let script = r"cd mnt; for name in root home root/nested; do btrfs -q subvolume create $name; done; mkdir root/{etc,home}
        printf 'LABEL=pool / btrfs subvol=root\nLABEL=pool /home btrfs subvol=home' > root/etc/fstab
        printf mine > home/file; : > root/nested/file; btrfs -q subvolume snapshot root backup; printf now > root/when; cd ..";
    if shop.mounted("disk", "btrfs", script) {
        let (Survey { systems, others, .. }, unread) = survey(&shop, None);
        assert_eq!((systems.len(), others.len(), unread.len()), (1, 1, 0));
        assert_eq!(
            ["/when", "/home/file", "/nested/file"].map(|path| text(&systems[0], path).unwrap()),
            ["now", "mine", ""]
        );
        let rest = walked(&others[0]);
        let paths: Vec<_> = rest.iter().filter_map(|line| line.split(' ').next()).collect();
        assert_eq!(paths, ["/backup", "/backup/etc", "/backup/etc/fstab", "/backup/home", "/backup/nested"]);
    }
}

#[test]
fn a_key_opens_a_whole_disk_a_partition_a_physical_volume_and_a_logical_one() {
    if !has_loop_devices() {
        return;
    }
    let shop = Shop::new();
    shop.write("var/name", "var")
        .write("home/name", "home")
        .run("for name in var home; do mkfs ext4 $name.fs $name; done");
    ["var.fs", "home.fs"].iter().for_each(|name| _ = encrypt(&shop, name, KEY));
    shop.run(
        r#"mkdir tree/etc; echo "secret /dev/vg/var none luks" > tree/etc/crypttab
        printf '%s\n' '/dev/mapper/secret /var ext4' "/dev/mapper/luks-$(cryptsetup luksUUID home.fs) /home ext4" > tree/etc/fstab
        mkfs ext4 root.fs tree; truncate -s 56M disk; device=$(losetup --find --show disk); trap 'losetup -d $device' EXIT
        export LVM_SYSTEM_DIR=$PWD/lvm
        lvm() { command lvm "$@" --devices $device --driverloaded n; }
        lvm vgcreate vg $device; lvm lvcreate -an -Zn -l 6 -n root vg; lvm lvcreate -an -Zn -l 7 -n var vg
        put root.fs 1; put var.fs 25; mv disk physical"#,
    );
    encrypt(&shop, "physical", KEY);
    shop.run(r"truncate -s 86M disk; printf '1M,58M\n59M,26M' | sfdisk -q disk; put physical 1; put home.fs 59");
    let check = || {
        let (survey, unread) = survey(&shop, Some(KEY));
        assert_eq!((unread, survey.others.len()), (Vec::new(), 0));
        assert_eq!(["/var/name", "/home/name"].map(|path| text(&survey.systems[0], path).unwrap()), ["var", "home"]);
    };
    check();
    let (locked, unread) = survey(&shop, Some("another"));
    assert!(
        locked.systems.is_empty()
            && unread.len() == 2
            && unread[1].starts_with("partition 2 is encrypted (the key does not")
    );
    encrypt(&shop, "disk", KEY);
    check();
}

/// Of regular files.
fn paths(trees: &[Tree]) -> Vec<String> {
    let lines = trees.iter().flat_map(walked);
    lines.filter_map(|line| Some(line.split_once(" File ")?.0.to_owned())).collect()
}

#[test]
fn snappers_snapshots_and_a_mounted_top_level_do_not_repeat_the_system() {
    let open_suse = r"new @ @/.snapshots @/var; mkdir @/.snapshots/{1,2}; root=@/.snapshots/1/snapshot; new $root
        mkdir $root/{etc,.snapshots}; btrfs subvolume set-default $root; : > @/var/log
        printf 'LABEL=pool %s\n' '/ btrfs defaults' '/.snapshots btrfs subvol=/@/.snapshots' '/var btrfs subvol=/@/var' \
            > $root/etc/fstab; btrfs -q subvolume snapshot -r $root @/.snapshots/2/snapshot";
    let nested = r"new @ @/.snapshots; mkdir @/etc; : > top
        printf 'LABEL=pool %s\n' '/ btrfs subvol=@' '/pool btrfs subvolid=5' > @/etc/fstab
        btrfs -q subvolume snapshot -r @ @/.snapshots/old";
    for (layout, system, other) in [
        (open_suse, ["/etc/fstab", "/var/log"], "/@/.snapshots/2/snapshot/etc/fstab"),
        (nested, ["/etc/fstab", "/pool/top"], "/old/etc/fstab"),
    ] {
        let shop = Shop::new();
        shop.run("mkfs btrfs disk tree -L pool");
        let script =
            format!("new() {{ for name; do btrfs -q subvolume create $name; done; }}; cd mnt; {layout}; cd ..");
        if shop.mounted("disk", "btrfs", &script) {
            let (survey, unread) = survey(&shop, None);
            assert_eq!(paths(&survey.systems), system);
            assert_eq!((paths(&survey.others), unread), (vec![other.to_owned()], Vec::new()));
        }
    }
}

#[test]
fn each_subvolume_that_its_own_fstab_names_is_a_system() {
    let shop = Shop::new();
    shop.run("mkfs btrfs disk tree -L pool");
    let script = r#"for name in one two; do btrfs -q subvolume create mnt/$name; mkdir mnt/$name/etc
        echo "LABEL=pool / btrfs subvol=$name" > mnt/$name/etc/fstab; done; btrfs subvolume set-default mnt/two"#;
    if shop.mounted("disk", "btrfs", script) {
        let systems = survey(&shop, None).0.systems;
        let fstabs: Vec<_> = systems.iter().map(|tree| tree.fstab().unwrap().remove(0).options).collect();
        assert_eq!(fstabs, ["subvol=two", "subvol=one"]);
    }
}

#[test]
fn a_line_that_fstab_has_twice_covers_nothing() {
    let shop = Shop::new();
    shop.write("tree/etc/fstab", "/dev/vda2 /usr ext4\n".repeat(2)).write("usr/program", "").run(
        r"truncate -s 50M disk; printf '1M,24M\n25M,24M' | sfdisk -q disk
        mkfs ext4 root.fs tree; mkfs ext4 usr.fs usr; put root.fs 1; put usr.fs 25",
    );
    let mut seen = Vec::new();
    let walk = survey(&shop, None).0.systems[0]
        .walk(|found| found.map(|found| seen.extend((found.path == "/usr/program").then_some(found.is_covered))));
    walk.unwrap();
    assert_eq!(seen, [false]);
}
