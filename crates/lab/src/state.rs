//! What a machine keeps through a power cut, in a directory of its own.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::symlink;
use std::path::Path;

use secrecy::SecretString;
use tempfile::NamedTempFile;

use crate::error::{During, LabError};
use crate::process::append_to;

/// A link to that directory, in the machine's runtime one. Through it no path needs another program's quoting.
pub(crate) const STATE: &str = "state";
pub(crate) const DISK: &str = "disk.img";
/// In hexadecimal, the 16 characters that every IPMI version accepts.
const PASSWORD_BYTES: usize = 8;

/// Makes `directory` if it is missing.
pub(crate) fn link(directory: &Path, name: &Path) -> Result<(), LabError> {
    fs::create_dir_all(directory).on_path("create", directory)?;
    directory.canonicalize().and_then(|target| symlink(target, name)).on_path("link to", directory)
}

/// A sparse file, which is never made smaller.
pub(crate) fn lasting_disk(dir: &Path, gb: u16) -> Result<(), LabError> {
    let path = dir.join(DISK);
    let file = append_to(&path)?;
    file.metadata().and_then(|known| file.set_len(known.len().max(u64::from(gb) << 30))).on_path("make", &path)
}

pub(crate) fn lasting_copy(original: &Path, path: &Path) -> Result<(), LabError> {
    let unfinished = path.with_extension("new");
    if !path.exists() {
        fs::copy(original, &unfinished).and_then(|_| fs::rename(unfinished, path)).on_path("copy", original)?;
    }
    Ok(())
}

pub(crate) fn lasting_password(dir: &Path) -> Result<SecretString, LabError> {
    let path = dir.join("bmc-password");
    if !path.exists() {
        write_new_password(dir, &path).on_path("write", &path)?;
    }
    let password = fs::read_to_string(&path).on_path("read", &path)?;
    // It goes into the BMC's configuration, which has no escapes.
    if hex::decode_to_slice(&password, &mut [0; PASSWORD_BYTES]).is_err() {
        return Err(LabError::DamagedPassword(path));
    }
    Ok(password.into())
}

fn write_new_password(dir: &Path, path: &Path) -> io::Result<()> {
    fs::create_dir_all(dir)?;
    let mut file = NamedTempFile::new_in(dir)?; // Readable by its owner alone.
    file.write_all(hex::encode(rand::random::<[u8; PASSWORD_BYTES]>()).as_bytes())?;
    file.persist(path)?.sync_all()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use secrecy::ExposeSecret;

    use super::*;

    #[test]
    fn a_password_is_private_lasts_and_is_checked() {
        let dir = tempfile::tempdir().unwrap();
        let first = lasting_password(dir.path()).unwrap();
        assert_eq!(first.expose_secret(), lasting_password(dir.path()).unwrap().expose_secret());

        let path = dir.path().join("bmc-password");
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
        fs::write(&path, "x\" admin\n").unwrap();
        assert!(matches!(lasting_password(dir.path()), Err(LabError::DamagedPassword(_))));
    }
}
