//! The list of an image's programs, against `sha256sum`.

use crate::inspector;
use crate::making::{Shop, noise};
use rackshare_inspect::programs_in_archive;
use rackshare_stage::cpio::Archive;
use std::fs::File;

const INITRD: &str = "tree/boot/initrd.img-6.1";
const PACK: &str = "pack() { mkdir $1; echo \"#!$1\" > $1/$1; (cd $1; ls | cpio --quiet -o -H newc); }\n";

/// As `sha256sum` prints them.
fn lines(programs: Vec<(String, [u8; 32])>) -> Vec<String> {
    let hex = |digest: [u8; 32]| digest.map(|byte| format!("{byte:02x}")).concat();
    sorted(programs.into_iter().map(|(path, digest)| format!("{}  {path}", hex(digest))).collect())
}

fn sorted(mut lines: Vec<String>) -> Vec<String> {
    lines.sort();
    lines
}

impl Shop {
    fn programs(&self, passphrase: Option<&str>) -> Result<Vec<String>, String> {
        let disk = File::open(self.path("disk")).unwrap();
        inspector().programs(&disk, passphrase).map(lines).map_err(|error| error.to_string())
    }

    /// `sum DIRECTORY PATH...` prints the lines of those files.
    fn sums(&self, script: &str) -> Vec<String> {
        let sum = r#"sum() { (cd "$1"; sha256sum "${@:2}" | sed 's|  |  /|'); }"#;
        sorted(self.run(&format!("{sum}\n{script}")).lines().map(str::to_owned).collect())
    }
}

#[test]
fn all_that_can_run_is_listed_on_each_file_system_of_fstab() {
    let shop = Shop::linux(&["6.1"]);
    shop.write(INITRD, "")
        .write("tree/boot/deep/lib.so", [b"\x7fELF", &noise(700_001, 3)[..]].concat())
        .write("tree/boot/notes", "no program")
        .write("tree/bin/a script", "#!/bin/sh")
        .write("tree/bin/bare", "echo without a first line")
        .write("tree/bin/x.ko", "\x7fELF module")
        .run(
            "cd tree; chmod +x bin/bare; ln bin/bare bin/hard; ln -s bare bin/soft; ln -s .. bin/loop
            xz bin/x.ko; echo text | gzip > bin/manual.gz",
        );
    let expected = shop.sums(
        "sum tree boot/vmlinuz-6.1 boot/deep/lib.so 'bin/a script' bin/bare bin/hard bin/x.ko.xz
        xzcat tree/bin/x.ko.xz | sha256sum | sed 's|-|/bin/x.ko.xz|'",
    );
    shop.write("esp/empty", "");
    for kind in ["xfs", "btrfs"] {
        assert_eq!(shop.partitioned(kind).programs(None).unwrap(), expected, "{kind}");
    }
    let passphrase = shop.bare().encrypt("--pbkdf pbkdf2 --pbkdf-force-iterations 1000");
    assert_eq!(shop.programs(Some(passphrase)).unwrap(), expected);
    assert_eq!(shop.programs(None).unwrap_err(), "the disk is encrypted, and no key was given for it");

    shop.write("esp/EFI/tool.efi", "MZ").run("echo /dev/sda1 /efi vfat >> tree/etc/fstab");
    let on_fat = shop.sums("sum esp EFI/tool.efi | sed 's|  |  /efi|'");
    assert!(shop.partitioned("ext4").programs(None).unwrap().contains(&on_fat[0]));
}

#[test]
fn an_initramfs_is_read_through_all_its_archives() {
    let shop = Shop::linux(&["6.1"]);
    shop.write("large/large", [b"\x7fELF", &noise(1000, 1).repeat(9000)[..]].concat()).run(&format!(
        "{PACK}{{
            pack plain; pack gz | gzip; pack xz | xz --check=crc32; pack zst | zstd
            {{ pack lz; cd large; ls | cpio --quiet -o -H crc; }} | lz4 -l; head -c 7 /dev/zero; pack last | gzip
        }} > {INITRD}"
    ));
    let expected =
        shop.sums("sum tree boot/vmlinuz-6.1; for name in plain gz xz zst lz large last; do sum $name $name; done");
    assert_eq!(shop.bare().programs(None).unwrap(), expected);
}

#[test]
fn a_list_that_would_be_incomplete_is_an_error() {
    let shop = Shop::linux(&["6.1"]);
    for (script, words) in [
        ("pack a | bzip2", "/boot/initrd.img-6.1 uses something that cannot be read here"),
        ("pack b > whole; head -c 114 whole", "an archive is cut short"),
        ("pack c | lz4 -l > whole; head -c 30 whole", "an archive is cut short"),
        ("printf '%0200d' 1 | gzip", "a header that makes no sense"),
        ("mkdir -p tree/$(printf 'd/%.0s' {1..257})", "directories more than 256 deep"),
    ] {
        shop.run(&format!("{PACK}{{ {script}; }} > {INITRD}"));
        let refusal = shop.bare().programs(None).unwrap_err();
        assert!(refusal.contains(words), "{refusal}");
    }
}

#[test]
fn a_kits_programs_are_listed() {
    let (shop, mut kit) = (Shop::new(), Archive::default());
    kit.file("/rackshare/agent", 0o755, b"agent");
    kit.file("/rackshare/notes", 0o644, b"notes");
    kit.link("/init", "#!");
    let expected = shop.write("tree/rackshare/agent", "agent").sums("sum tree rackshare/agent");
    assert_eq!(lines(programs_in_archive(&kit.finish()).unwrap()), expected);
}
