//! cloud-init's NoCloud seed: a FAT filesystem labelled `CIDATA`.

use crate::Mac;
use fatfs::{FileSystem, FormatVolumeOptions, FsOptions};
use std::io::{self, Cursor, Write};

/// Every seed has this size, so one can replace another under a running machine.
pub const SEED_BYTES: usize = 1 << 20;
/// Leaves room for the filesystem's own tables.
const MAX_CONTENT_BYTES: usize = 900 << 10;

/// The root disk is on the NIC, so cloud-init must leave it as the initramfs set it up.
const NETWORK_CONFIG: &str = "config: disabled\n";
/// Otherwise cloud-init gives root's keys a command that only says to log in as somebody else.
const ALLOW_ROOT: &str = "#cloud-config\ndisable_root: false\n";

pub struct Seed<'a> {
    /// cloud-init sets a machine up afresh whenever this changes.
    pub instance_id: &'a str,
    pub hostname: &'a str,
    pub ssh_keys: &'a [String],
    /// The account that the keys must open: root, or the image's default user.
    pub user: &'a str,
    pub user_data: Option<&'a str>,
    /// The NIC that cloud-init is to set up, for a machine whose root disk is local.
    pub dhcp_nic: Option<Mac>,
}

#[derive(Debug, thiserror::Error)]
pub enum SeedError {
    #[error("the {0} must be one line of printable text")]
    NotOneLine(&'static str),
    #[error("the user data and SSH keys take {0} bytes; shorten them to {MAX_CONTENT_BYTES}")]
    TooLarge(usize),
    #[error("cannot write the cloud-init seed: {0}")]
    Filesystem(#[from] io::Error),
}

impl Seed<'_> {
    /// The same seed always gives the same [`SEED_BYTES`] bytes.
    pub fn image(&self) -> Result<Vec<u8>, SeedError> {
        let hostname = one_line("host name", self.hostname)?;
        let keys = self.ssh_keys.iter().map(|key| one_line("SSH key", key)).collect::<Result<Vec<_>, _>>()?;
        // JSON is YAML, and quotes whatever a key's comment holds.
        let meta_data =
            serde_json::json!({ "instance-id": self.instance_id, "local-hostname": hostname, "public-keys": keys });
        // A name is set because not every renderer can match by MAC address.
        let network_config = self.dhcp_nic.map_or(NETWORK_CONFIG.into(), |mac| {
            let nic =
                serde_json::json!({ "match": { "macaddress": mac.to_string() }, "set-name": "boot0", "dhcp4": true });
            format!("{}\n", serde_json::json!({ "version": 2, "ethernets": { "boot0": nic } }))
        });
        let files = [
            ("meta-data", &*format!("{meta_data}\n")),
            ("user-data", self.user_data.unwrap_or_default()),
            ("vendor-data", if self.user == "root" { ALLOW_ROOT } else { "" }),
            ("network-config", &network_config),
            // For images that would rather not wait for cloud-init.
            ("authorized_keys", &keys.iter().flat_map(|key| [key, "\n"]).collect::<String>()),
            ("hostname", &format!("{hostname}\n")),
        ];
        let content_bytes = files.iter().map(|(_, content)| content.len()).sum();
        if content_bytes > MAX_CONTENT_BYTES {
            return Err(SeedError::TooLarge(content_bytes));
        }

        let mut image = vec![0; SEED_BYTES];
        fatfs::format_volume(Cursor::new(&mut image[..]), FormatVolumeOptions::new().volume_label(*b"CIDATA     "))?;
        let filesystem = FileSystem::new(Cursor::new(&mut image[..]), FsOptions::new())?;
        for (name, content) in files {
            filesystem.root_dir().create_file(name)?.write_all(content.as_bytes())?;
        }
        filesystem.unmount()?;
        Ok(image)
    }
}

fn one_line<'a>(what: &'static str, text: &'a str) -> Result<&'a str, SeedError> {
    let text = text.trim();
    let is_printable = text.chars().all(|letter| letter == '\t' || !letter.is_control());
    if is_printable { Ok(text) } else { Err(SeedError::NotOneLine(what)) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::process::Command;

    const SEED: Seed =
        Seed { instance_id: "i-1", hostname: "n1", ssh_keys: &[], user: "debian", user_data: None, dhcp_nic: None };

    /// Reads the image with mtools, which shares no code with what wrote it.
    fn mtools(seed: &Seed, program: &str, path: &str) -> String {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, seed.image().unwrap()).unwrap();
        let output = Command::new(program).arg("-i").arg(file.path()).arg(path).output().expect("install mtools");
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    #[test]
    fn another_fat_reader_finds_the_label_and_every_file() {
        let keys = ["ssh-ed25519 AAAA \"odd\": #comment\n".to_owned(), "ssh-rsa BBBB zoë".to_owned()];
        let user_data = format!("#!/bin/sh\n{}", "# filler\n".repeat(100_000));
        let seed = Seed { ssh_keys: &keys, user: "root", user_data: Some(&user_data), ..SEED };
        let read = |name| mtools(&seed, "mtype", &format!("::{name}"));
        assert!(mtools(&seed, "mdir", "::").contains("is CIDATA"));
        assert_eq!(
            serde_json::from_str::<serde_json::Value>(&read("meta-data")).unwrap(),
            serde_json::json!({"instance-id": "i-1", "local-hostname": "n1", "public-keys": [keys[0].trim(), keys[1]]})
        );
        assert_eq!(read("user-data"), user_data);
        assert_eq!(read("vendor-data"), "#cloud-config\ndisable_root: false\n");
        assert_eq!(read("network-config"), "config: disabled\n");
        assert_eq!(read("authorized_keys"), "ssh-ed25519 AAAA \"odd\": #comment\nssh-rsa BBBB zoë\n");
        assert_eq!(read("hostname"), "n1\n");
    }

    #[test]
    fn what_was_not_given_is_an_empty_file() {
        for name in ["::user-data", "::vendor-data", "::authorized_keys"] {
            assert_eq!(mtools(&SEED, "mtype", name), "");
        }
    }

    #[test]
    fn bad_input_is_refused() {
        let two_lines = ["ssh-rsa AAAA\nssh-rsa BBBB".to_owned()];
        assert!(matches!(Seed { ssh_keys: &two_lines, ..SEED }.image(), Err(SeedError::NotOneLine(_))));
        let huge = "x".repeat(SEED_BYTES);
        assert!(matches!(Seed { user_data: Some(&huge), ..SEED }.image(), Err(SeedError::TooLarge(_))));
    }
}
