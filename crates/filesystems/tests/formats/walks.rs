//! Every entry and all its metadata, against what the kernel says.

use crate::making::Shop;
use crate::witness::{ODD_TREE, on_host, walked};
use crate::{text, tree};
use rackshare_filesystems::{Kind, Tree};

#[track_caller]
pub(crate) fn assert_same(tree: &Tree, folder: &std::path::Path, case: &str) {
    let (ours, theirs) = (walked(tree), on_host(folder));
    let only =
        |a: &[String], b: &[String]| a.iter().filter(|line| !b.contains(line)).take(9).cloned().collect::<Vec<_>>();
    assert!(ours == theirs, "{case}: read {:#?} for {:#?}", only(&ours, &theirs), only(&theirs, &ours));
}

#[test]
fn a_walk_finds_what_mkfs_was_given() {
    let shop = Shop::new();
    shop.run(ODD_TREE);
    for (kind, options) in [
        ("ext2", "-I 128"),
        ("ext4", ""),
        ("ext4", "-b 1024 -g 256 -N 768 -O meta_bg,^resize_inode,large_dir,^has_journal"),
        ("ext4", "-b 1024 -C 4096 -N 768 -O bigalloc,meta_bg,^resize_inode,ea_inode"),
        ("ext4", "-F -b 65536 -N 768 -O sparse_super2,^has_journal"),
        ("btrfs", ""),
    ] {
        shop.run(&format!("rm -f fs; size=96M mkfs {kind} fs tree {options}"));
        assert_same(&tree(&shop, "fs"), &shop.path("tree"), &format!("{kind} {options}"));
    }
    let tree = tree(&shop, "fs");
    assert_eq!(tree.list("/few").unwrap(), [r"\x5cxff", r"\xfe", r"\xff", r"a\x2db", "é"]);
    assert_eq!(text(&tree, r"/few/\x5cxff").unwrap(), r"\xff");
    assert_eq!(tree.metadata("/absolute").unwrap().unwrap().kind, Kind::Link);
    let (path, metadata) = tree.resolve("/deep/../absolute").unwrap().unwrap();
    assert_eq!((path.as_str(), metadata.mode), ("/bin/su", 0o4755));
}

#[test]
fn a_walk_finds_what_the_kernel_wrote() {
    let shop = Shop::new();
    shop.run(ODD_TREE);
    for (kind, options, mount) in [
        ("ext4", "-b 1024", "rw"),
        ("xfs", "", "rw"),
        ("xfs", "-b size=1024 -n size=8192 -i nrext64=1", "rw"),
        ("btrfs", "-n 4096 -O ^no-holes", "compress-force=lzo"),
        ("btrfs", "--csum xxhash", "compress-force=zlib"),
        ("btrfs", "", "compress-force=zstd"),
    ] {
        shop.run(&format!("rm -f fs; mkdir -p none; mkfs {kind} fs none {options}"));
        if shop.mounted("fs", kind, &format!("mount -o remount,{mount} mnt; cp -a tree/. mnt")) {
            assert_same(&tree(&shop, "fs"), &shop.path("tree"), &format!("{kind} {options}"));
        }
    }
}

#[test]
fn a_huge_sparse_file_shows_its_holes() {
    for kind in ["ext2", "ext4", "xfs", "btrfs"] {
        let shop = Shop::new();
        shop.run(&format!("mkfs {kind} fs tree {}", if kind.starts_with("ext") { "-b 4096" } else { "" }));
        let script = "xfs_io -fc 'pwrite -qS 7 0 8k' -c 'pwrite -qS 9 512g 4k' -c 'truncate 1t' mnt/huge";
        if shop.mounted("fs", kind, script) {
            let tree = tree(&shop, "fs");
            let mut file = tree.open("/huge", u64::MAX).unwrap().unwrap();
            assert_eq!((file.size, file.data()), (1 << 40, vec![0..8192, 512 << 30..(512 << 30) + 4096]), "{kind}");
            assert_eq!(file.part((512 << 30) - 1, 2).unwrap(), [0, 9]);
            assert!(file.fingerprint(&[]).unwrap().is_some());
        }
    }
}
