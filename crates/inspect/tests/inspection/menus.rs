//! Which kernel starts, and with what command line.

use crate::making::Shop;
use crate::{BOOT_UUID, ROOT_UUID};

/// The start of a script, in the forms that `grub-mkconfig` uses.
const HEADER: &str = r#"
if [ -s $prefix/grubenv ]; then
  load_env
fi
if [ "${next_entry}" ] ; then
   set default="${next_entry}"; set next_entry=; save_env next_entry
else
   set default="${saved_entry}"
fi
if [ x"${feature_menuentry_id}" = xy ]; then id_option="--id"; else id_option=""; fi
function choose_video {
  if [ "${1}" = "keep" ]; then set handoff=vt.handoff=7; else set handoff=; fi
}
# Don't mind a quote in a comment.
for terminal in console serial; do terminal_output --append $terminal; done
"#;

fn entry(title: &str, id: &str, version: &str, arguments: &str) -> String {
    format!(
        "menuentry '{title}' --class gnu-linux $id_option '{id}' {{
            choose_video keep
            set root='hd0,gpt1'
            search --no-floppy --fs-uuid --set=root --hint-bios=hd0,gpt1 {BOOT_UUID}
            linux\t/vmlinuz-{version} root=UUID={ROOT_UUID} {arguments} $unset
            initrd\t/initrd.img-{version}
        }}\n"
    )
}

#[test]
fn grub_follows_its_saved_entry_into_submenus() {
    let shop = Shop::linux(&["6.1.0-9", "6.1.0-10"]);
    let (new, old) = (entry("New", "new-id", "6.1.0-10", "single"), entry("Old (1)", "old-id", "6.1.0-9", "'a=b c'"));
    let first = entry("Example", "simple", "6.1.0-10", "ro $handoff");
    shop.write(
        "tree/boot/grub/grub.cfg",
        format!("{HEADER}{first}submenu 'More' $id_option 'more' {{\n{new}{old}}}\n"),
    );
    shop.write(
        "esp/EFI/example/grub.cfg",
        format!("search.fs_uuid {BOOT_UUID} root\nset prefix=($root)'/grub'\nconfigfile $prefix/grub.cfg"),
    );
    for (saved, version, arguments) in [
        ("", "6.1.0-10", "ro vt.handoff=7"),
        ("saved_entry=more>old-id", "6.1.0-9", "\"a=b c\""),
        ("saved_entry=More>Old (1)", "6.1.0-9", "\"a=b c\""),
        ("saved_entry=1>0", "6.1.0-10", "single"),
        ("saved_entry=removed", "6.1.0-10", "ro vt.handoff=7"),
        ("next_entry=1>1", "6.1.0-10", "ro vt.handoff=7"),
    ] {
        shop.write("tree/boot/grub/grubenv", format!("# GRUB Environment Block\n{saved}\n####"));
        assert_eq!(shop.partitioned("ext4").boots(version), format!("root=UUID={ROOT_UUID} {arguments}"), "{saved}");
    }
    let system = shop.system().unwrap();
    assert_eq!((system.name.as_str(), system.kernel.unwrap().version.as_str()), ("Example Linux 3", "6.1.0-10"));
}

#[test]
fn an_entry_that_would_try_without_an_initramfs_gets_one() {
    let shop = Shop::linux(&["6.8.0"]);
    let linux = "linux /boot/vmlinuz-6.8.0 root=PARTUUID=elsewhere";
    let two_tries = format!(
        "if [ \"${{initrdfail}}\" = 1 ]; then {linux}; initrd /boot/initrd.img-6.8.0; else {linux} panic=-1; fi"
    );
    for body in [&two_tries, linux] {
        shop.write("tree/boot/grub/grub.cfg", format!("menuentry Cloud {{\n{body}\n}}"));
        assert_eq!(shop.bare().boots("6.8.0"), "root=PARTUUID=elsewhere");
    }
}

fn with_snippets(versions: &[&str], options: &str) -> Shop {
    let shop = Shop::linux(versions);
    for version in versions {
        let files = format!("linux /vmlinuz-{version}\ninitrd /initrd.img-{version} $tuned_initrd");
        let snippet = format!("title Example ({version})\nversion {version}\n{files}\noptions {options}\n");
        shop.write(&format!("tree/boot/loader/entries/machine-{version}.conf"), snippet);
    }
    shop
}

#[test]
fn grub_fills_its_variables_into_bls_entries() {
    let shop = with_snippets(&["5.14.0-70.el9", "5.14.0-427.el9"], "$kernelopts $tuned_params");
    let tail = format!(
        "set tuned_params=\"skew_tick=1\"\nif [ -z \"${{kernelopts}}\" ]; then set kernelopts=\"root=UUID={ROOT_UUID} ro\"; fi\nblscfg"
    );
    shop.write("tree/boot/grub2/grub.cfg", format!("{HEADER}{tail}\nmenuentry 'Firmware' {{ fwsetup }}"));
    shop.write(
        "esp/EFI/example/grub.cfg",
        format!("search --no-floppy --fs-uuid --set=dev {BOOT_UUID}\nset prefix=($dev)/grub2\nexport $prefix\nconfigfile $prefix/grub.cfg"),
    );
    assert_eq!(shop.partitioned("xfs").boots("5.14.0-427.el9"), format!("root=UUID={ROOT_UUID} ro skew_tick=1"));
    shop.write("tree/boot/grub2/grubenv", "saved_entry=machine-5.14.0-70.el9\nkernelopts=root=/dev/vda3 quiet\n");
    assert_eq!(shop.partitioned("xfs").boots("5.14.0-70.el9"), format!("quiet skew_tick=1 root=UUID={ROOT_UUID}"));
}

#[test]
fn systemd_boot_takes_its_default_or_the_newest() {
    let shop = with_snippets(&["6.9", "6.10"], "quiet");
    assert_eq!(shop.partitioned("ext4").boots("6.10"), "quiet");
    shop.write("esp/loader/loader.conf", "timeout 3\ndefault *-6.9.conf\n").partitioned("ext4").boots("6.9");
}

#[test]
fn without_a_loader_the_newest_kernel_starts() {
    let shop = Shop::linux(&["0-rescue-99", "6.1.0-9", "6.1.0-10"]);
    assert_eq!(shop.bare().boots("6.1.0-10"), format!("root=UUID={ROOT_UUID} ro"));
    assert_eq!(shop.partitioned("ext4").boots("6.1.0-10"), format!("root=UUID={ROOT_UUID} ro"));
}

#[test]
fn several_initrds_are_joined_with_the_gaps_that_the_kernel_needs() {
    let shop = Shop::linux(&["6.1"]);
    shop.write("tree/boot/microcode", "early");
    shop.write("tree/boot/grub/grub.cfg", "linux /boot/vmlinuz-6.1\ninitrd /boot/microcode /boot/initrd.img-6.1\nboot");
    assert_eq!(shop.bare().boot_files(&[]).unwrap().initrd, [&b"early"[..], &[0; 7], b"6.1", &[0; 5]].concat());
}

#[test]
fn a_system_in_a_btrfs_subvolume_is_found() {
    let shop = Shop::linux(&["6.1"]);
    let arguments = format!("root=UUID={ROOT_UUID} ro rootflags=subvol=@");
    let config = format!("menuentry A {{\nlinux /@/boot/vmlinuz-6.1 {arguments}\ninitrd /@/boot/initrd.img-6.1\n}}");
    shop.write("tree/boot/grub/grub.cfg", config).run(&format!("mkdir none; mkfs btrfs disk none -U {ROOT_UUID}"));
    if shop.mounted("disk", "btrfs", "btrfs -q subvolume create mnt/@; cp -a tree/* mnt/@") {
        assert_eq!(shop.boots("6.1"), arguments);
        shop.mounted("disk", "btrfs", "rm -r mnt/@/boot/grub");
        assert_eq!(shop.boots("6.1"), format!("root=UUID={ROOT_UUID} ro rootflags=subvol=/@"));
    }
}
