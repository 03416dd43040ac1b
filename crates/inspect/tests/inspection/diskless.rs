//! What is added to an image's initramfs and command line.

use crate::making::Shop;
use rackshare_facts::Architecture;
use rackshare_inspect::{BootFiles, Diskless};
use rackshare_stage::Login;
use rackshare_stage::guard::Guard;
use rackshare_stage::guest::GUARD;

fn login() -> Login {
    Login {
        mac: "02:00:00:00:00:01".into(),
        address: [10, 0, 0, 2].into(),
        prefix_len: 24,
        router: None,
        dns: None,
        portal: [10, 0, 0, 1].into(),
        target_iqn: "iqn.2000-01.example:volume".into(),
        initiator_iqn: "iqn.2000-01.example:node".into(),
        chap_user: "node".into(),
        chap_secret: "secret".into(),
    }
}

fn guard() -> Guard {
    Guard { payload: Some("the tenant's".into()), ..Guard::default() }
}

fn diskless(architecture: Architecture, command_line: &str) -> Diskless {
    let files = BootFiles {
        architecture,
        kernel: b"kernel".to_vec(),
        initrd: b"image".to_vec(),
        command_line: command_line.into(),
        modules: vec![("virtio".into(), b"first".to_vec()), ("iscsi_tcp".into(), b"second".to_vec())],
        firmware: vec![("maker/card.bin".into(), b"blob".to_vec())],
        disk_key: None,
    };
    files.into_diskless(b"kit", &login(), Some(&guard()))
}

#[test]
fn the_archives_follow_the_initramfs_and_replace_nothing_of_it() {
    let (shop, initrd) = (Shop::new(), diskless(Architecture::X86_64, "").initrd);
    shop.write("archive", initrd.strip_prefix(b"image\0\0\0\0\0\0\0kit\0\0\0\0\0").unwrap());
    assert_eq!(shop.run("cd tree; cpio -i < ../archive; ls"), "rackshare");
    assert_eq!(shop.run("cd tree/rackshare; cat modules/* firmware/maker/card.bin"), "firstsecondblob");
    assert_eq!(shop.run("stat -c %a tree/rackshare/login.json"), "600");
    assert!(serde_json::from_str::<Login>(&shop.run("cat tree/rackshare/login.json")).unwrap() == login());
    assert_eq!(shop.run(&format!("stat -c %a tree{GUARD}")), "600");
    assert!(serde_json::from_str::<Guard>(&shop.run(&format!("cat tree{GUARD}"))).unwrap() == guard());
}

#[test]
fn the_kernel_gets_one_rdinit_a_serial_console_and_no_second_login() {
    let line =
        diskless(Architecture::X86_64, "rdinit=/own ip=dhcp iscsi_auto rd.iscsi.ibft=1 ro \"a=b  c\" -- rdinit=kept")
            .command_line;
    assert!(line.starts_with("ro \"a=b  c\" console=tty0 console=ttyS0,115200 "), "{line}");
    assert!(line.contains(" network-config=disabled firmware_class.path=/rackshare/firmware "), "{line}");
    assert!(line.ends_with(" rdinit=/rackshare/agent -- rdinit=kept"), "{line}");
    assert!(diskless(Architecture::Aarch64, "ro").command_line.contains(" console=ttyAMA0,115200 "));
    assert_eq!(diskless(Architecture::X86_64, "console=ttyS1,9600").command_line.matches("console=").count(), 1);
}
