//! Damaged and hostile file systems. Each is reported, and what is whole is still read.

use crate::making::{Shop, noise};
use crate::witness::walked;
use crate::{disk, tree};
use rackshare_filesystems::{Device, Disk, Source};
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs;
use std::rc::Rc;

fn shop(kind: &str, options: &str) -> Shop {
    let shop = Shop::new();
    shop.write("tree/a/b/file", noise(30_000, 1)).write("tree/z/whole", "whole").run("ln -s a/b tree/link || :");
    (0..40).for_each(|number| _ = shop.write(&format!("tree/a/file-{number}"), "text"));
    shop.run(&format!("[ {kind} != fat ] || rm tree/link; mkfs {kind} fs tree {options}"));
    shop
}

#[track_caller]
fn assert_reported(shop: &Shop, expected: &str) {
    let lines = walked(&tree(shop, "fs"));
    let reported: Vec<_> = lines.iter().filter(|line| line.starts_with('!')).collect();
    assert!(reported.len() == 1 && reported[0].contains(expected), "{expected}: {reported:?}");
    assert!(lines.iter().any(|line| line.starts_with("/z/whole File")));
}

#[test]
fn a_walk_reports_a_bad_part_of_ext_and_goes_on() {
    for (command, expected) in [
        (
            "ln /a /a/b/loop",
            "/a/b/loop was not read: the ext file system on the disk is damaged (a directory is inside",
        ),
        ("zap_block -f /a/b -o 30 -l 9 -p 1 0", "/a/b was not read"),
        ("clri /a/b/file", "/a/b/file was not read"),
        ("sif /a/b/file block[5] 4000000000", "past the end of its disk"),
        ("sif /a/b/file block[1] 0x90004", "the map of a file's blocks makes no sense"),
        ("sif /a/b flags 0x80800", "/a/b is encrypted (fscrypt"),
        ("sif /link size 0x10000000000", "/link was not read"),
    ] {
        let shop = shop("ext4", "");
        shop.run(&format!("debugfs -w -R '{command}' fs"));
        assert_reported(&shop, expected);
    }
}

#[test]
fn pointers_to_themselves_end_at_once() {
    let shop = shop("ext2", "-b 4096");
    shop.write("block", 5000_u32.to_le_bytes().repeat(1024)).run(
        r"dd if=block of=fs bs=4096 seek=5000 conv=notrunc
        printf 'sif /a/b block[TIND] 5000\nsif /a/b size 0x10000000000' | debugfs -w -f - fs",
    );
    assert_reported(&shop, "the map of a file's blocks makes no sense");
}

#[test]
fn a_directory_loop_in_xfs_is_reported() {
    let shop = shop("xfs", "");
    shop.run(
        r"root=$(xfs_db -c sb -c 'p rootino' fs | cut -d' ' -f3)
        xfs_db -x -c 'path /a/b' -c 'write u3.sfdir3.list[0].inumber.i4 '$root fs",
    );
    assert_reported(&shop, "a directory is inside itself");
}

#[test]
fn a_directory_loop_in_btrfs_is_reported() {
    // Its checksums are of a kind that is not checked, so they need not be forged.
    let shop = shop("btrfs", "--csum xxhash --mixed");
    let mut bytes = fs::read(shop.path("fs")).unwrap();
    // A name's length, the kind of a directory and the name, which its inode's key comes 27 bytes before.
    for at in (0..16 << 20).filter(|&at| bytes[at..at + 4] == *b"\x01\0\x02b").collect::<Vec<_>>() {
        bytes[at - 27..][..8].copy_from_slice(&256_u64.to_le_bytes());
    }
    assert_reported(shop.write("fs", bytes), "a directory is inside itself");
}

#[test]
fn a_btrfs_file_that_opens_by_name_is_found_though_the_index_lacks_it() {
    let shop = shop("btrfs", "--csum xxhash --mixed");
    // Each item that names it is printed with its place in its leaf, and the index comes last.
    let place = shop.run(
        r"btrfs inspect-internal dump-tree -t fs fs |
            awk '/^leaf .* items/ { leaf = $2 } /^\titem/ { kind = $5; at = $8 } /name: whole$/ && kind == ARGV[2] { print leaf + 101 + at }
                BEGIN { ARGC = 2 }' - DIR_INDEX",
    );
    let (place, mut bytes) = (place.parse::<usize>().unwrap(), fs::read(shop.path("fs")).unwrap());
    // A leaf's header has its address, which need not be its place on the disk.
    let address = ((place - place % 4096) as u64).to_le_bytes();
    for leaf in bytes.chunks_mut(4096).filter(|leaf| leaf[0x30..0x38] == address) {
        leaf[place % 4096 + 30..][..5].copy_from_slice(b"other");
    }
    assert_eq!(tree(shop.write("fs", bytes), "fs").list("/z").unwrap(), ["other", "whole"]);
}

#[test]
fn a_directory_loop_in_fat_is_reported() {
    let shop = shop("fat", "-F 16");
    let mut bytes = fs::read(shop.path("fs")).unwrap();
    let cluster_of = |name: &[u8]| 32 * bytes.chunks(32).position(|entry| entry.starts_with(name)).unwrap() + 26;
    let (outer, inner) = (cluster_of(b"A          \x10"), cluster_of(b"B          \x10"));
    bytes.copy_within(outer..outer + 2, inner);
    let mut faults = Vec::new();
    let Ok(()) = tree(shop.write("fs", bytes), "fs").walk(|found| {
        faults.extend(found.err().map(|unread| unread.to_string()));
        Ok::<_, std::convert::Infallible>(())
    });
    assert!(faults.len() == 2 && faults[1].ends_with("(its directories seem to form a loop)"), "{faults:?}");
}

#[test]
fn a_disk_that_is_cut_short_says_so() {
    for kind in ["ext4", "xfs", "btrfs"] {
        let shop = shop(kind, "");
        shop.run("truncate -s 302M disk; echo 1M | sfdisk -q disk; put fs 1; truncate -s 1100K disk");
        let unread = disk(&shop, "disk").survey().unread;
        assert!(
            unread.len() == 2 && unread.iter().all(|fault| fault.to_string().contains("past the end")),
            "{unread:?}"
        );
    }
}

/// Without checksums, the damage reaches the parsers.
#[test]
fn scattered_damage_never_panics_or_hangs() {
    let rounds = 400 * std::env::var("RACKSHARE_SEEDS").map_or(1, |seeds| seeds.parse().unwrap());
    for (kind, options) in [
        ("ext2", ""),
        ("ext4", "-O ^metadata_csum"),
        ("xfs", "-m crc=0"),
        ("xfs", ""),
        ("btrfs", "--csum xxhash -n 4096"),
        ("btrfs", "-n 4096"),
    ] {
        let file = Rc::new(fs::File::open(shop(kind, options).path("fs")).unwrap());
        let used = Rc::new(RefCell::new(BTreeSet::new()));
        let read_with = |flips: Vec<(u64, u8)>| {
            let (file, used) = (file.clone(), used.clone());
            let device = Device::new(file.size(), move |buffer, offset| {
                file.read_at(buffer, offset)?;
                if flips.is_empty() && buffer.len() <= 4096 {
                    used.borrow_mut()
                        .extend((offset..).zip(&*buffer).filter(|(_, byte)| **byte != 0).map(|(at, _)| at));
                }
                for (at, byte) in (offset..).zip(buffer) {
                    *byte ^= flips.iter().find(|flip| flip.0 == at).map_or(0, |flip| flip.1);
                }
                Ok(())
            });
            let survey = Disk::open(device).unwrap().survey();
            let lines = survey.others.iter().flat_map(walked);
            survey.unread.len() + lines.filter(|line| line.starts_with('!')).count()
        };
        assert_eq!(read_with(Vec::new()), 0);
        let places: Vec<u64> = used.borrow().iter().copied().collect();
        let random = noise(rounds * 32, 7);
        let reported = random.chunks(32).filter(|round| {
            let flips = round.chunks(8).map(|word| {
                let place = places[usize::from(u16::from_le_bytes([word[6], word[7]])) % places.len()];
                (place + u64::from(word[5] % 4), word[4])
            });
            read_with(flips.collect()) > 0
        });
        assert!(reported.count() > rounds / 20, "{kind} {options}");
    }
}
