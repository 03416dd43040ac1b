//! Which files count as unchanged, when only the raw disk's differences are known.

use crate::device;
use crate::making::{Shop, noise};
use crate::surveys::{KEY, encrypt};
use rackshare_filesystems::{Disk, Fingerprint};
use std::fs;
use std::ops::Range;
use std::os::unix::fs::FileExt;

fn fingerprints(shop: &Shop, changed: &[Range<u64>]) -> [Fingerprint; 3] {
    let survey = Disk::unlock(device(shop, "disk"), Some(KEY)).unwrap().survey();
    let file = |path| survey.others[0].open(path, u64::MAX).unwrap().unwrap();
    ["/kept", "/edited", "/small"].map(|path| file(path).fingerprint(changed).unwrap().unwrap())
}

/// Whether each file counts as unchanged.
fn after(shop: &Shop, change: impl FnOnce()) -> [bool; 3] {
    let before = fingerprints(shop, &[]);
    shop.run("cp disk before");
    change();
    let [old, new] = ["before", "disk"].map(|name| fs::File::open(shop.path(name)).unwrap());
    let (mut blocks, mut changed) = ([[0; 4096]; 2], Vec::new());
    for at in (0..old.metadata().unwrap().len()).step_by(4096) {
        old.read_exact_at(&mut blocks[0], at).and_then(|()| new.read_exact_at(&mut blocks[1], at)).unwrap();
        if blocks[0] != blocks[1] {
            changed.push(at..at + 4096);
        }
    }
    let now = fingerprints(shop, &changed);
    [0, 1, 2].map(|at| now[at].token == before[at].token && !now[at].is_touched)
}

fn shop() -> Shop {
    let shop = Shop::new();
    shop.write("tree/kept", noise(100_000, 1 << 20))
        .write("tree/edited", noise(100_000, 2 << 20))
        .write("tree/small", "old");
    shop
}

#[test]
fn an_edit_shows_though_size_and_times_are_put_back() {
    for (kind, options) in [("ext4", "-b 4096"), ("xfs", ""), ("btrfs", "")] {
        let shop = shop();
        shop.run(&format!("mkfs {kind} disk tree {options}"));
        let script = "touch -r mnt/edited times; seq 9999 > mnt/new; chmod 600 mnt/kept
            for name in edited small; do printf new | dd of=mnt/$name conv=notrunc; touch -r times mnt/$name; done";
        let mut is_mounted = false;
        let unchanged = after(&shop, || is_mounted = shop.mounted("disk", kind, script));
        assert_eq!(unchanged, [true, !is_mounted, !is_mounted], "{kind}");
    }
}

#[test]
fn a_write_behind_the_file_systems_back_shows_through_each_layer() {
    for (kind, is_encrypted) in [("ext4", false), ("xfs", false), ("btrfs", false), ("fat", false), ("ext4", true)] {
        let shop = shop();
        shop.run(&format!("mkfs {kind} fs tree"));
        let (file, mut block) = (fs::File::open(shop.path("fs")).unwrap(), [0; 64]);
        let middle = &noise(100_000, 2 << 20)[50 << 10..][..64];
        let mut places = (0..).step_by(512);
        let place = places.find(|&at| file.read_exact_at(&mut block, at).map(|()| block == middle).unwrap()).unwrap();
        let header = if is_encrypted { encrypt(&shop, "fs", KEY) } else { 0 };
        shop.run("truncate -s 302M disk; echo 1M | sfdisk -q disk; put fs 1");
        let disk = fs::File::options().write(true).open(shop.path("disk")).unwrap();
        let unchanged = after(&shop, || disk.write_all_at(b"rootkit", (1 << 20) + header + place).unwrap());
        assert_eq!(unchanged, [true, false, true], "{kind}");
    }
}

#[test]
fn a_new_map_or_a_block_in_the_journal_shows() {
    let shop = shop();
    shop.write("block", noise(4096, 9)).run("mkfs ext4 disk tree -b 4096");
    let moved = "debugfs -w -R \"sif small block[5] $(debugfs -R 'bmap kept 0' disk)\" disk";
    assert_eq!(after(&shop, || drop(shop.run(moved))), [true, true, false]);
    let logged = r#"printf '%s\n' jo "jw -b $(debugfs -R 'bmap edited 3' disk) block" jc | debugfs -w -f - disk"#;
    assert_eq!(after(&shop, || drop(shop.run(logged))), [true, false, true]);
}
