//! Disks that are wrong, and what their owners are told.

use crate::making::{Shop, noise};
use crate::{inspector, kernel};
use rackshare_inspect::{Error, Source};
use std::{fs, io};

#[test]
fn a_bad_menu_is_explained() {
    let shop = Shop::linux(&["6.1"]);
    let linux = |arguments: &str| format!("linux /boot/vmlinuz-6.1 {arguments}");
    for (config, expected) in [
        ("linux /boot/gone".into(), "names /boot/gone, which is not on the disk"),
        ("menuentry A {".into(), "/boot/grub/grub.cfg is damaged (`}` is missing)"),
        ("while true; do true; done".into(), "it runs without end"),
        ("configfile /boot/grub/grub.cfg".into(), "it runs without end"),
        ("function f { f; f; }; f".into(), "it runs without end"),
        ("a=a; while true; do a=$a$a; done".into(), "a word in grub.cfg is larger than 64 KiB"),
        ("if true; then ".repeat(1000), "nests more than 32 deep"),
        ("menuentry Windows { chainloader +1; }".into(), "the command chainloader"),
        (linux("'quiet\nshell'"), "lacks a kernel command line without control characters"),
        (linux("'\"'"), "whose quotes are closed"),
        (linux(&"long ".repeat(400)), "of at most 1800 bytes"),
    ] {
        let refusal = shop.write("tree/boot/grub/grub.cfg", config).bare().refusal();
        assert!(refusal.contains(expected), "{refusal}");
    }
}

#[test]
fn huge_files_and_loops_are_refused() {
    for (script, expected) in [
        ("truncate -s 1G tree/boot/initrd.img-6.1", "/boot/initrd.img-6.1 is larger than 786432 KiB"),
        ("truncate -s 20M tree/lib/modules/6.1/modules.dep", "modules.dep is larger than 16384 KiB"),
        ("head -c 257M /dev/zero | zstd -1 > tree/boot/vmlinuz-6.1", "unpacked, is larger than 262144 KiB"),
        ("ln -sf vmlinuz-6.1 tree/boot/vmlinuz-7; ln -sf vmlinuz-7 tree/boot/vmlinuz-6.1", "a loop of symbolic links"),
        ("echo text > tree/boot/vmlinuz-6.1", "it is not a Linux kernel for x86-64 or aarch64"),
    ] {
        let shop = Shop::linux(&["6.1"]);
        shop.run(script);
        let refusal = shop.bare().refusal();
        assert!(refusal.contains(expected), "{refusal}");
    }
}

#[test]
fn damage_is_an_error_and_an_unknown_feature_is_not() {
    let shop = Shop::linux(&["6.1"]);
    shop.bare().run("debugfs -w -R 'zap_block -f /boot -o 30 -l 9 -p 1 0' disk");
    assert!(shop.system().unwrap_err().starts_with("the ext file system on the disk is damaged"));
    shop.bare().run("truncate -s 64K disk");
    assert!(shop.system().unwrap_err().contains("past the end of its disk"));
    shop.run("rm disk; mkfs ext4 disk tree -O inline_data");
    assert_eq!(shop.system().unwrap().kernel, None);
    assert!(shop.refusal().contains("uses something that cannot be read here"));
}

#[test]
fn a_name_is_kept_short_and_printable() {
    let shop = Shop::linux(&["6.1"]);
    shop.write("tree/usr/lib/os-release", format!("PRETTY_NAME={}", "\x1b[31m".repeat(1000)));
    let name = shop.bare().system().unwrap().name;
    assert!(name.chars().count() == 200 && !name.contains(char::is_control));
}

/// Reads past its bytes fail.
struct Memory(Vec<u8>, u64);

impl Source for Memory {
    fn size(&self) -> u64 {
        self.1
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        io::Read::read_exact(&mut self.0.get(usize::try_from(offset).unwrap()..).unwrap_or_default(), buffer)
    }
}

#[test]
fn a_failing_store_is_not_blamed_on_the_image() {
    assert!(matches!(inspector().system(&Memory(Vec::new(), 1 << 20)), Err(Error::Source(_))));
}

#[test]
fn scattered_damage_gives_an_error_or_the_right_kernel() {
    let shop = Shop::linux(&["6.1"]);
    shop.bare();
    let mut disk = Memory(fs::read(shop.path("disk")).unwrap(), 24 << 20);
    let blocks = shop.run("for path in / /boot /etc /usr/lib; do debugfs -R \"blocks $path\" disk; done");
    let inodes = shop.run(r"debugfs -R 'imap /boot' disk | grep -oP 'at block \K\d+'");
    let blocks = ["1", "2", &inodes].into_iter().chain(blocks.split_whitespace());
    let mut refused = 0;
    for block in blocks.map(|number| number.parse::<usize>().unwrap()) {
        for offset in noise(8, block as u64) {
            let at = block * 1024 + usize::from(offset) * 4;
            disk.0[at] ^= 0x55;
            match inspector().boot_files(&disk, &Default::default()) {
                Ok(files) => assert!(files.kernel == kernel("6.1")),
                Err(Error::Contents(_)) => refused += 1,
                Err(error) => panic!("at byte {at}: {error}"),
            }
            disk.0[at] ^= 0x55;
        }
    }
    assert!(refused > 20, "{refused}");
}
