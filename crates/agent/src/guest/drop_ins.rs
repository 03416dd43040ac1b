//! Files under `/run` that keep the image's own services away from the NIC and the session, and give it its DNS server.

use super::{encrypted, local_disks, secrets, wireguard};
use anyhow::{Context, Result};
use rackshare_stage::{Login, guest};
use rustix::mount::{MountFlags, mount};
use std::fs;
use std::path::Path;

/// What initramfs-tools runs first, and before udev.
const FIRST_SCRIPTS: &str = "/scripts/init-top/ORDER";

/// Debian's names and RHEL's. Each would take over the session, or end it at shutdown.
const ISCSI_UNITS: [&str; 5] =
    ["iscsid.service", "iscsid.socket", "open-iscsi.service", "iscsi.service", "iscsi-shutdown.service"];

/// systemd and dracut keep a `/run` that they find. initramfs-tools mounts another, so it is made to call us back.
pub(super) fn arrange(login: &Login, nic: &str) -> Result<()> {
    if let Ok(scripts) = fs::read_to_string(FIRST_SCRIPTS) {
        return fs::write(FIRST_SCRIPTS, format!("{} {nic}\n{scripts}", guest::AGENT)).context(FIRST_SCRIPTS);
    }
    fs::create_dir_all("/run")?;
    mount("tmpfs", "/run", "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, c"mode=755,size=20%")?;
    write(login, nic)
}

pub(super) fn write(login: &Login, nic: &str) -> Result<()> {
    for (name, text) in [files(login, nic), guard_files(), local_disks::drop_ins()].concat() {
        let path = Path::new("/run").join(&name);
        path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(&path, text)).context(name)?;
    }
    secrets::place_payload()
}

/// For the devices that the resident has made of a guard.
fn guard_files() -> Vec<(String, String)> {
    let (mesh, disk) = (wireguard::INTERFACE, encrypted::LOOP);
    let mut files = Vec::new();
    if Path::new("/sys/class/net").join(mesh).exists() {
        files.extend([
            (
                "systemd/network/00-rackshare-mesh.network".into(),
                format!("[Match]\nName={mesh}\n[Link]\nUnmanaged=yes\n"),
            ),
            (
                "NetworkManager/conf.d/00-rackshare-mesh.conf".into(),
                format!("[device-rackshare-mesh]\nmatch-device=interface-name:{mesh}\nmanaged=0\n"),
            ),
        ]);
    }
    // LVM's rules pass over a loop device unless they have seen it being attached.
    if Path::new("/sys/block").join(disk).join("loop").exists() {
        let rule = format!("KERNEL==\"{disk}|{disk}p*\", ENV{{LVM_LOOP_PV_ACTIVATED}}=\"1\"\n");
        files.push(("udev/rules.d/00-rackshare.rules".into(), rule));
    }
    files
}

fn files(login: &Login, nic: &str) -> Vec<(String, String)> {
    let Login { mac, address, prefix_len, .. } = login;
    let gateway = login.router.map(|router| format!("Gateway={router}\n")).unwrap_or_default();
    let resolver = login.dns.map(|dns| format!("nameserver {dns}\n")).unwrap_or_default();
    let mut files = vec![
        ("rackshare/resolv.conf".into(), resolver.clone()),
        // Its VLAN interfaces have the same MAC address, so the name is matched too.
        (
            "systemd/network/00-rackshare.link".into(),
            format!("[Match]\nMACAddress={mac}\nOriginalName={nic}\n[Link]\nName={nic}\n"),
        ),
        // Were the NIC unmanaged, networkd would never count the system as online.
        (
            "systemd/network/00-rackshare.network".into(),
            format!(
                "[Match]\nMACAddress={mac}\nName={nic}\n[Network]\nAddress={address}/{prefix_len}\n{gateway}\
                 KeepConfiguration=yes\nConfigureWithoutCarrier=yes\nLinkLocalAddressing=no\nIPv6AcceptRA=no\n"
            ),
        ),
        (
            "NetworkManager/conf.d/00-rackshare.conf".into(),
            format!("[device-rackshare]\nmatch-device=interface-name:{nic}\nmanaged=0\n"),
        ),
        // With the usual 90 s, a pause of the target during the boot would end in emergency mode.
        ("systemd/system.conf.d/rackshare.conf".into(), "[Manager]\nDefaultDeviceTimeoutSec=15min\n".into()),
        unit("networking.service", "[Service]\nExecStop="),
        unit(&format!("ifup@{nic}.service"), "[Service]\nExecStop="),
    ];
    files.extend(ISCSI_UNITS.map(|name| unit(name, "[Unit]\nConditionPathExists=!/run/rackshare")));
    if let Some(dns) = login.dns {
        files.extend([
            ("systemd/resolved.conf.d/rackshare.conf".into(), format!("[Resolve]\nDNS={dns}\n")),
            (
                "NetworkManager/conf.d/00-rackshare-dns.conf".into(),
                format!("[global-dns]\n[global-dns-domain-*]\nservers={dns}\n"),
            ),
            (format!("resolvconf/interface/{nic}.rackshare"), resolver),
        ]);
    }
    files
}

fn unit(name: &str, text: &str) -> (String, String) {
    (format!("systemd/system/{name}.d/rackshare.conf"), format!("{text}\n"))
}
