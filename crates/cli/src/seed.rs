//! The SSH keys and user data that a booting node gets.

use crate::output::note;
use anyhow::{Context, Result, ensure};
use rackshare_api::Secret;
use std::io::Read;
use std::path::{Path, PathBuf};

const FILE_BYTES: u64 = 1 << 20;

#[derive(clap::Args, Debug)]
pub(crate) struct SeedFiles {
    /// Public keys to let in; may be repeated [default with --image: ~/.ssh/id_*.pub]
    #[arg(long, value_name = "FILE")]
    ssh_key: Vec<PathBuf>,
    /// User data for cloud-init
    #[arg(long, value_name = "FILE")]
    user_data: Option<PathBuf>,
}

impl SeedFiles {
    /// A fresh clone of an image lets nobody in, so it gets the user's own keys unless others are named.
    pub(crate) fn ssh_keys(&self, fresh_clone: bool) -> Result<Vec<String>> {
        let files = if fresh_clone && self.ssh_key.is_empty() { own_key_files() } else { self.ssh_key.clone() };
        if fresh_clone && files.is_empty() {
            note("There is no ~/.ssh/id_*.pub, so no SSH key is installed. Give --ssh-key FILE, or run ssh-keygen.");
        }
        Ok(files.iter().map(|file| public_keys(file)).collect::<Result<Vec<_>>>()?.concat())
    }

    pub(crate) fn user_data(&self) -> Result<Option<Secret>> {
        self.user_data.as_deref().map(|file| read_text(file).map(Secret)).transpose()
    }
}

/// Byte for byte.
pub(crate) fn read_exactly(path: &Path) -> Result<String> {
    let mut text = String::new();
    let bytes = std::fs::File::open(path)
        .and_then(|file| file.take(FILE_BYTES + 1).read_to_string(&mut text))
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(bytes as u64 <= FILE_BYTES, "{} is over 1 MiB; is it the right file?", path.display());
    Ok(text)
}

fn read_text(path: &Path) -> Result<String> {
    Ok(read_exactly(path)?.trim_start_matches('\u{feff}').into())
}

fn own_key_files() -> Vec<PathBuf> {
    let entries = std::env::home_dir().and_then(|home| home.join(".ssh").read_dir().ok());
    let is_key = |name: &str| name.starts_with("id_") && name.ends_with(".pub") && !name.ends_with("-cert.pub");
    let keys = entries.into_iter().flatten().flatten().filter(|entry| is_key(&entry.file_name().to_string_lossy()));
    let mut files: Vec<_> = keys.map(|entry| entry.path()).collect();
    files.sort();
    files
}

fn is_private(text: &str) -> bool {
    text.contains("PRIVATE KEY") || text.starts_with("PuTTY-User-Key-File")
}

/// For a private key, those of the `.pub` file beside it.
pub fn public_keys(path: &Path) -> Result<Vec<String>> {
    let mut text = read_text(path)?;
    if is_private(&text) {
        let public = read_text(&path.with_added_extension("pub")).ok().filter(|text| !is_private(text));
        text = public.with_context(|| {
            let path = path.display();
            format!("{path} is a private key with no public one beside it; make that with `ssh-keygen -y -f {path} > {path}.pub`")
        })?;
    }
    let lines = text.lines().map(|line| line.trim().replace('\t', " "));
    let keys: Vec<_> = lines.filter(|line| !line.is_empty() && !line.starts_with('#')).collect();
    // Whatever else the file may be, it is not sent.
    ensure!(
        !keys.is_empty() && keys.iter().all(|key| key.contains(" AAAA")),
        "{} is not a list of public keys; each is one line like `ssh-ed25519 AAAA… comment`",
        path.display()
    );
    Ok(keys)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_public_keys_are_read() {
        let folder = tempfile::tempdir().unwrap();
        let file = |name: &str, text: &str| {
            std::fs::write(folder.path().join(name), text).unwrap();
            folder.path().join(name)
        };
        let several = file("team", "# the team\r\nssh-ed25519 AAAA1 a\r\n\r\n  ssh-rsa\tAAAA2\n");
        assert_eq!(public_keys(&several).unwrap(), ["ssh-ed25519 AAAA1 a", "ssh-rsa AAAA2"]);
        assert!(public_keys(&file("empty", "# nobody\n")).is_err());
        assert!(public_keys(&file("notes", "a password\n")).is_err());

        let private = file("id.work", "-----BEGIN OPENSSH PRIVATE KEY-----\n AAAA\n");
        assert!(public_keys(&private).unwrap_err().to_string().contains("ssh-keygen -y"));
        file("id.work.pub", "ssh-ed25519 AAAA3\n");
        assert_eq!(public_keys(&private).unwrap(), ["ssh-ed25519 AAAA3"]);
    }
}
