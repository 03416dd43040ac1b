//! A stand-in for a built stage, and what a provisioner makes of it at start.

use rackshare_provisioner::{Config, LegConfig, Provisioner};
use std::fs;
use std::path::Path;
use std::process::Command;

pub(crate) const STAGE_KERNEL: &str = "the stage's kernel";

/// A cpio archive of one file. It is all ASCII.
pub(crate) fn archive(name: &str) -> String {
    let mut archive = rackshare_stage::cpio::Archive::default();
    archive.file(name, 0o644, b"");
    String::from_utf8(archive.finish()).unwrap()
}

/// For x86-64 only.
pub(crate) fn write_stage(directory: &Path) {
    let directory = directory.join("x86_64");
    let kit = archive("/kit");
    let files =
        [("cmdline", "quiet\n"), ("guest.cpio", &kit), ("initrd", "the stage's initramfs"), ("vmlinuz", STAGE_KERNEL)];
    fs::create_dir_all(&directory).unwrap();
    files.iter().for_each(|(name, content)| fs::write(directory.join(name), content).unwrap());
    let sums = Command::new("sha256sum").args(files.map(|(name, _)| name)).current_dir(&directory).output().unwrap();
    fs::write(directory.join("SHA256SUMS"), sums.stdout).unwrap();
}

#[test]
fn a_leg_needs_a_sound_stage_unless_that_is_waived() {
    let data = tempfile::tempdir().unwrap();
    let (data, stage) = (data.path(), data.path().join("stage"));
    fs::write(data.join("undionly.kpxe"), "").unwrap();
    let leg = Some(LegConfig::Trunk { interface: "unused0".into() });
    let config = Config { leg, ipxe_dir: data.into(), ..Config::default() };
    let refusal = |config: &Config| {
        let portal = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        Provisioner::open(data, config.clone(), portal).err().map(|error| error.to_string())
    };
    assert!(refusal(&config).unwrap().contains("`rackshare stage build`"));
    let waived = Config { without_stage: true, ..config.clone() };
    assert_eq!(refusal(&waived), None);
    write_stage(&stage);
    assert_eq!(refusal(&config), None);
    assert!(refusal(&Config { stage: Some(stage.clone()), ..waived }).unwrap().contains("remove one"));

    fs::write(stage.join("x86_64/initrd"), "another").unwrap();
    assert!(refusal(&config).unwrap().contains("initrd is not what SHA256SUMS says"));
    fs::write(stage.join("x86_64/SHA256SUMS"), "").unwrap();
    assert!(refusal(&config).unwrap().contains("vmlinuz is not what SHA256SUMS says"));
}
