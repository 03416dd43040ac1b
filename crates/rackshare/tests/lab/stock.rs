//! Images that know nothing of iSCSI, on every firmware.

use crate::common::{User, eventually};
use crate::rig::{Guest, Lab, PATIENCE_S};
use rackshare_lab::{Stock, stock_image};

const ROOT_TRANSPORT: &str = "lsblk -snro TRAN,SUBSYSTEMS \"$(findmnt -no SOURCE /)\" | tail -n 1";

/// A general-purpose initramfs and cloud-init are several times slower than the lab's own image.
fn patient_lab(flags: &str) -> Lab {
    Lab::configured(flags, &format!("boot_timeout = \"{}s\"", 3 * PATIENCE_S))
}

fn lease(lab: &Lab, stock: Stock, flags: &str) -> User {
    let physics = lab.project("physics");
    physics.ok(&format!("image import stock {} --user debian", stock_image(stock).unwrap().display()));
    physics.ok(&format!("lease create run --nodes 1 --for 2h --image stock --ssh-key key.pub --wait {flags}"));
    physics
}

/// cloud-init may still be at work when SSH first answers.
fn once_up(guest: Guest, script: &str) -> String {
    eventually("the key opens it", 2 * PATIENCE_S, || guest.attempt(script).ok())
}

/// A warm start, and then the guest's own reboot, which is a cold one.
fn boots_diskless(firmware: &str, stock: Stock) {
    let lab = patient_lab(&format!("--nodes 1 --firmware {firmware} --warm 1"));
    let physics = lease(&lab, stock, "");
    let guest = Guest { tenant: &physics, node: "node1" };
    let first = once_up(guest, "! command -v iscsiadm; cat /proc/sys/kernel/random/boot_id");
    assert!(guest.sh(ROOT_TRANSPORT).starts_with("iscsi"));
    assert_eq!(physics.json("node show node1")["status"]["boot"]["warm"], true);
    guest.sh("sudo systemd-run --on-active=1 --timer-property=AccuracySec=1 reboot");
    once_up(guest, &format!("test \"$(cat /proc/sys/kernel/random/boot_id)\" != {first}"));
    let lockdown = guest.sh("cat /sys/kernel/security/lockdown");
    assert_eq!(lockdown.contains("[none]"), firmware != "secure-boot", "{lockdown}");
    lab.assert_untroubled();
}

fn installs_locally(firmware: &str, bus: &str) {
    let lab = patient_lab(&format!("--nodes 1 --firmware {firmware} --local-disk 4 --disk-bus {bus}"));
    let physics = lease(&lab, Stock::Cloud, "--install local");
    let guest = Guest { tenant: &physics, node: "node1" };
    assert!(once_up(guest, ROOT_TRANSPORT).contains(bus));
    assert_eq!(guest.sh("hostname"), "node1");
    lab.assert_untroubled();
}

macro_rules! slow {
    ($($name:ident: $body:expr;)*) => {$(
        #[test]
        #[ignore = "a stock image takes minutes under emulation"]
        fn $name() {
            $body
        }
    )*};
}

slow! {
    diskless_on_bios: boots_diskless("bios", Stock::Cloud);
    diskless_on_uefi: boots_diskless("uefi", Stock::Cloud);
    diskless_with_secure_boot: boots_diskless("secure-boot", Stock::Cloud);
    diskless_from_lvm_and_xfs: boots_diskless("bios", Stock::LvmXfs);
    installed_on_bios: installs_locally("bios", "virtio");
    installed_with_secure_boot: installs_locally("secure-boot", "nvme");
}
