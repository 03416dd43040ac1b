//! Disks that the real tools made, read in this process.

mod damage;
mod fingerprints;
mod journals;
mod layouts;
mod making;
mod surveys;
mod walks;
mod witness;

use making::{Shop, noise};
use rackshare_filesystems::{Device, Disk, Fault, Source, Subvolume, Tree};

fn device(shop: &Shop, name: &str) -> Device {
    let file = std::fs::File::open(shop.path(name)).unwrap();
    Device::new(file.size(), move |buffer, offset| file.read_at(buffer, offset))
}

fn disk(shop: &Shop, name: &str) -> Disk {
    Disk::open(device(shop, name)).unwrap()
}

fn tree(shop: &Shop, name: &str) -> Tree {
    Tree::new(&disk(shop, name).volumes[0], Subvolume::Default)
}

fn bytes(tree: &Tree, path: &str) -> Option<Vec<u8>> {
    tree.open(path, 1 << 30).unwrap().map(|file| file.into_bytes().unwrap())
}

fn text(tree: &Tree, path: &str) -> Option<String> {
    tree.text(path, 1 << 20).unwrap()
}

#[test]
fn each_file_system_gives_back_its_files_and_the_names_that_blkid_gives() {
    let (shop, large) = (Shop::new(), noise(3_000_001, 1));
    shop.write("tree/deep/er/large", &large).write("tree/empty", "").write("tree/small", "a line");
    for number in 0..300 {
        shop.write(&format!("tree/many/file-with-a-long-name-{number}"), number.to_string());
    }
    for (kind, options) in [
        ("ext2", "-L ROOT"),
        ("ext3", "-L ROOT"),
        ("ext4", "-L ROOT -b 4096 -O metadata_csum_seed,orphan_file"),
        ("xfs", "-L ROOT -m bigtime=1,inobtcount=1,reflink=1,rmapbt=1 -i nrext64=1"),
        ("xfs", "-L ROOT -m crc=0 -n ftype=0"),
        ("btrfs", "-L ROOT -d dup -m single"),
        ("fat", "-n ROOT -F 16"),
        ("fat", "-n ROOT -F 32"),
    ] {
        shop.run(&format!("rm -f fs; mkfs {kind} fs tree {options}"));
        let (disk, tree) = (disk(&shop, "fs"), tree(&shop, "fs"));
        assert_eq!(disk.volumes[0].uuid, shop.run("blkid -p -s UUID -o value fs"), "{kind}");
        assert!(disk.find("LABEL=ROOT").is_some(), "{kind}");
        assert!(bytes(&tree, "/deep/er/large").unwrap() == large, "{kind}");
        assert_eq!(text(&tree, "/empty").unwrap(), "");
        assert_eq!(text(&tree, "/deep/../small").unwrap(), "a line");
        assert_eq!(tree.list("/many").unwrap().len(), 300);
        assert_eq!(text(&tree, "/many/file-with-a-long-name-277").unwrap(), "277");
        assert_eq!([text(&tree, "/missing"), text(&tree, "/small/below"), text(&tree, "/deep")], [None, None, None]);
    }
}

#[test]
fn ext_holes_and_unwritten_extents_read_as_zeros() {
    let shop = Shop::new();
    // Enough pieces that their extents need a block of their own.
    let mut expected = noise(40 << 14, 2);
    expected.chunks_mut(1 << 14).step_by(2).for_each(|hole| hole.fill(0));
    shop.write("tree/stale", noise(8 << 20, 3)).write("tree/file", &expected).run("fallocate --dig-holes tree/file");
    for (kind, options) in [("ext2", ""), ("ext4", "-b 4096"), ("ext4", "-b 1024 -O metadata_csum_seed")] {
        shop.run(&format!("rm -f fs; mkfs {kind} fs tree {options}"));
        if kind == "ext4" {
            shop.run("printf 'rm stale\\nfallocate file 0 99\\n' | debugfs -w -f - fs");
            assert!(shop.run("debugfs -R 'extents file' fs").contains("Uninit"));
        }
        assert!(bytes(&tree(&shop, "fs"), "/file").unwrap() == expected, "{kind} {options}");
    }
}

#[test]
fn links_stay_inside_and_loops_end() {
    let shop = Shop::new();
    shop.write("tree/usr/lib/inside", "inside").write("outside", "outside").run(
        "ln -s usr/lib tree/lib; ln -s /lib/inside tree/usr/absolute; ln -s ../../../../lib/inside tree/usr/climbs
         ln -s $PWD/outside tree/escapes; ln -s b tree/a; ln -s /a tree/b",
    );
    for kind in ["ext4", "xfs", "btrfs"] {
        shop.run(&format!("mkfs {kind} {kind} tree"));
        let tree = tree(&shop, kind);
        assert_eq!(text(&tree, "/usr/absolute").unwrap(), "inside");
        assert_eq!(text(&tree, "/usr/climbs").unwrap(), "inside");
        assert_eq!(text(&tree, "/escapes"), None);
        assert!(matches!(tree.is_file("/a"), Err(Fault::LinkLoop { .. })));
    }
}

#[test]
fn btrfs_opens_at_its_default_subvolume_or_the_one_named() {
    let shop = Shop::new();
    shop.write("tree/which", "top").write("packed", "compressible ".repeat(50_000)).run("mkfs btrfs fs tree");
    let script = "for name in @ @old; do btrfs -q subvolume create mnt/$name; printf $name > mnt/$name/which; done
        btrfs subvolume set-default mnt/@old; mount -o remount,compress-force=zstd mnt; cp packed mnt/@";
    if shop.mounted("fs", "btrfs", script) {
        let open = |options| Tree::new(&disk(&shop, "fs").volumes[0], Subvolume::in_options(options));
        let which = ["defaults", "ro,subvol=@", "subvolid=5"].map(|options| text(&open(options), "/which").unwrap());
        assert_eq!(which, ["@old", "@", "top"]);
        assert!(text(&open("subvol=/@"), "/packed").unwrap() == "compressible ".repeat(50_000));
        assert!(open("subvol=gone").list("/").unwrap_err().to_string().contains("no such subvolume"));
    }
}
