//! File systems as a power cut leaves them.

use crate::making::{Shop, noise};
use crate::walks::assert_same;
use crate::{bytes, text, tree};
use std::fs;

const BLOCK: usize = 1024;

/// Logs four transactions for a file of four blocks, and returns what a replay makes of it.
fn log_changes(shop: &Shop, kind: &str, options: &str, journal_options: &str) -> Vec<u8> {
    let old = noise(4 * BLOCK, 3);
    // This block looks like one of the journal's own.
    let escaped = [&[0xc0, 0x3b, 0x39, 0x98], &noise(BLOCK - 4, 4)[..]].concat();
    shop.write("tree/file", &old).write("first", noise(3 * BLOCK, 5)).write("escaped", &escaped).run(&format!(
        r#"mkfs {kind} fs tree -b {BLOCK} {options}; read -r a b c d < <(debugfs -R 'blocks /file' fs)
        printf '%s\n' 'jo {journal_options}' "jw -b $a,$b,$c first" "jw -b $b escaped" "jw -r $c" "jw -b $d -c first" jc |
            debugfs -w -f - fs"#
    ));
    [&noise(BLOCK, 5), &escaped, &old[2 * BLOCK..]].concat()
}

fn check_against_e2fsck(shop: &Shop, expected: &[u8]) {
    assert!(bytes(&tree(shop, "fs"), "/file").unwrap() == expected);
    shop.run("e2fsck -y -E journal_only fs; debugfs -R 'dump /file replayed' fs");
    assert!(fs::read(shop.path("replayed")).unwrap() == expected);
}

#[test]
fn committed_blocks_count_unless_they_were_revoked() {
    for (kind, options, journal_options) in
        [("ext3", "", ""), ("ext4", "-O ^metadata_csum", ""), ("ext4", "", "-c -v 2"), ("ext4", "-O ^64bit", "-c -v 3")]
    {
        let shop = Shop::new();
        check_against_e2fsck(&shop, &log_changes(&shop, kind, options, journal_options));
    }
}

#[test]
fn a_log_goes_on_at_its_start() {
    let shop = Shop::new();
    let expected = log_changes(&shop, "ext3", "-J size=1", "");
    let places = shop.run("printf 'bmap <8> %s\n' {0..1023} | debugfs -f - fs | grep -v debugfs");
    let places: Vec<_> = places.lines().map(|number| number.parse::<usize>().unwrap() * BLOCK).collect();
    let before = fs::read(shop.path("fs")).unwrap();
    let mut turned = before.clone();
    for (from, to) in places[1..].iter().zip(places[1022..].iter().chain(&places[1..])) {
        turned[*to..][..BLOCK].copy_from_slice(&before[*from..][..BLOCK]);
    }
    turned[places[0] + 0x1c..][..4].copy_from_slice(&1022_u32.to_be_bytes());
    check_against_e2fsck(shop.write("fs", turned), &expected);
}

#[test]
fn what_the_kernel_had_only_logged_is_seen() {
    for (kind, is_dirty) in
        [("ext4", "dumpe2fs -h fs | grep needs_recovery"), ("xfs", "xfs_logprint -t fs | grep DIRTY")]
    {
        let (shop, kernel) = (Shop::new(), noise(500_000, 6));
        shop.write("tree/old", "old").write("kernel", &kernel).run(&format!("mkfs {kind} fs tree"));
        let upgrade =
            "mkdir mnt/boot; cp kernel mnt/boot; rm mnt/old; sync mnt/boot/kernel; xfs_io -xc 'shutdown -f' mnt";
        if shop.mounted("fs", kind, upgrade) {
            shop.run(is_dirty);
            let tree = tree(&shop, "fs");
            assert!(bytes(&tree, "/boot/kernel").unwrap() == kernel, "{kind}");
            assert_eq!(text(&tree, "/old"), None);
        }
    }
}

#[test]
fn a_logged_change_is_seen_in_any_piece_of_a_large_xfs_directory_block() {
    let shop = Shop::new();
    shop.write("tree/old", "old").write("tree/new", "new");
    shop.run("mkdir tree/many; mkfs xfs fs tree -n size=65536 -m reflink=0,finobt=0");
    // With nothing in reserve, all free space is in single blocks by the time that the directory needs sixteen.
    let script = r#"xfs_io -xc 'resblks 0' mnt; python3 -c 'if True:
        import os
        file, size, step = os.open("mnt/filler", os.O_CREAT | os.O_WRONLY), 0, 64 << 20
        while step >= 4096:
            try: os.posix_fallocate(file, size, step); size += step
            except OSError: step //= 2'
        for n in {0..1999}; do echo fpunch $((n * 8))k 4k; done | xfs_io mnt/filler
        for n in {0..9}; do fallocate -l 64k mnt/rest$n; done
        python3 -c 'import os; [os.link("mnt/old", f"mnt/many/{n:0200}") for n in range(270)]'
        [ $(xfs_io -rc bmap mnt/many | wc -l) -gt 9 ]; umount mnt; mount -o loop fs mnt
        mv mnt/new mnt/many/$(printf %0200d 260); xfs_io -xc 'shutdown -f' mnt"#;
    if shop.mounted("fs", "xfs", script) {
        assert_eq!(text(&tree(&shop, "fs"), &format!("/many/{:0200}", 260)).unwrap(), "new");
    }
}

/// Seeded changes of every kind. With an argument, some are synced one by one.
const CHURN: &str = r#"
import glob, os, random, shutil, sys
random.seed(sys.argv[1]); os.chdir("mnt"); directories = ["a", "b", "a/c"]
for directory in directories: os.makedirs(directory, exist_ok=True)
for step in range(150):
    fresh = lambda: f"{random.choice(directories)}/{random.randrange(12)}"
    path, other, deed = fresh(), fresh(), random.randrange(12)
    if deed < 4 or not os.path.exists(path):
        file = os.open(path, os.O_CREAT | os.O_WRONLY, 0o644)
        os.pwrite(file, random.randbytes(random.choice([9, 3000, 50000])), random.choice([0, 0, 5000, 70000])); os.close(file)
    elif deed == 4: os.rename(path, other); path = other
    elif deed == 5: os.unlink(path); path = os.path.dirname(path)
    elif deed == 6: os.truncate(path, random.randrange(30000))
    elif deed == 7: os.chown(path, step, step); os.chmod(path, 0o4755)
    elif deed == 8 and not os.path.exists(other): os.link(path, other)
    elif deed > 9 and (made := sorted(glob.glob(f"{os.path.dirname(path)}/*.*"))):
        if deed == 10: path = f"{other}.{sys.argv[1]}.{step}"; os.rename(random.choice(made), path)
        else: shutil.rmtree(random.choice(made))
    else: path = f"{path}.{sys.argv[1]}.{step}"; os.mkdir(path); os.symlink("..", f"{path}/link")
    if len(sys.argv) > 2 and random.randrange(3):
        file = os.open(path, os.O_RDONLY); os.fsync(file); os.close(file)
"#;

#[test]
fn a_snapshot_of_a_running_system_reads_as_the_kernel_recovers_it() {
    let seeds = std::env::var("RACKSHARE_SEEDS").map_or(2, |seeds| seeds.parse().unwrap());
    for (kind, stop, is_dirty) in [
        ("ext4", "xfs_io -xc shutdown mnt", "dumpe2fs -h snapshot | grep needs_recovery"),
        ("xfs", "xfs_io -xc shutdown mnt", "xfs_logprint -t snapshot | grep DIRTY"),
        ("btrfs", "", r"btrfs inspect-internal dump-super snapshot | grep -P '^log_root\s+[1-9]'"),
    ] {
        for seed in 0..seeds {
            let shop = Shop::new();
            shop.write("churn", CHURN).run(&format!("mkfs {kind} fs tree"));
            let live = format!(
                "python3 churn old{seed}; sync -f mnt; python3 churn new{seed} synced; echo > mnt/last; sync mnt/last
                {stop}\ncp fs snapshot; cp snapshot recovered"
            );
            if shop.mounted("fs", kind, &live) && shop.mounted("recovered", kind, "cp -a mnt expected") {
                shop.run(is_dirty);
                assert_same(&tree(&shop, "snapshot"), &shop.path("expected"), &format!("{kind} {seed}"));
            }
        }
    }
}

#[test]
fn fast_commits_are_a_caveat_while_there_are_any() {
    for (last, caveats) in [("echo new >> mnt/file; sync mnt/file", 1), ("", 0)] {
        let shop = Shop::new();
        shop.run("mkfs ext4 fs tree -b 4096 -O fast_commit");
        let script = format!(
            "mount -o remount,commit=300 mnt; echo old > mnt/file; sync -f mnt; {last}\nxfs_io -xc shutdown mnt"
        );
        if shop.mounted("fs", "ext4", &script) {
            let tree = tree(&shop, "fs");
            assert_eq!((text(&tree, "/file").unwrap().as_str(), tree.caveats().len()), ("old\n", caveats));
        }
    }
}
