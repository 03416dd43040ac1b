//! Writing a LUKS2 container. cryptsetup makes the header, and the data is encrypted here, on all cores.

use super::key::Key;
use anyhow::{Context, Result, ensure};
use rackshare_filesystems::luks::{self, Unlocked};
use rackshare_filesystems::{Device, Source};
use rackshare_image::sparse::at_most;
use rustix::fs::{Advice, fadvise};
use std::fs::File;
use std::io::{self, Write};
use std::num::NonZeroU64;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use tempfile::NamedTempFile;

/// cryptsetup's own default, which leaves room for all keyslots.
const HEADER_BYTES: u64 = 16 << 20;
/// Those of the disk inside, so that its partition table reads the same through dm-crypt.
const SECTOR_BYTES: u64 = 512;
const PIECE_BYTES: usize = 1 << 20;

/// Is told how many more bytes are done, and says whether to go on.
type Progress<'a> = &'a (dyn Fn(u64) -> bool + Sync);

/// Returns the container's size.
pub(super) fn write(plain: &File, container: &NamedTempFile, key: &Key, progress: Progress) -> Result<u64> {
    ensure!(!luks::is_container(&device(plain)?), "it is a LUKS container already");
    let size = HEADER_BYTES + plain.size().next_multiple_of(SECTOR_BYTES);
    container.as_file().set_len(size)?;
    format(container.path(), key)?;
    // This also shows that a provisioner can open it.
    let unlocked = luks::unlock(&device(container.as_file())?, &key.passphrase)?;

    let next = AtomicU64::new(0);
    let work = || fill(plain, container.as_file(), &unlocked, &next, progress);
    thread::scope(|scope| {
        let workers: Vec<_> = (0..thread::available_parallelism()?.get()).map(|_| scope.spawn(work)).collect();
        workers.into_iter().try_for_each(|worker| worker.join().expect("it does not panic"))
    })?;
    Ok(size)
}

fn device(file: &File) -> io::Result<Device> {
    let file = file.try_clone()?;
    Ok(Device::new(file.size(), move |buffer, offset| file.read_exact_at(buffer, offset)))
}

fn format(path: &Path, key: &Key) -> Result<()> {
    // A slow derivation is paid at every boot, and adds nothing to a key that cannot be guessed.
    let kdf = match key.is_random() {
        true => "--pbkdf pbkdf2 --pbkdf-force-iterations 1000".into(),
        false => format!("--pbkdf argon2id --pbkdf-memory {}", luks::MAX_KDF_BYTES >> 10),
    };
    let arguments = format!(
        "luksFormat --batch-mode --type luks2 --cipher aes-xts-plain64 --key-size 512 --hash sha256 --key-file - \
         --sector-size {SECTOR_BYTES} --offset {} {kdf}",
        HEADER_BYTES / SECTOR_BYTES
    );
    let mut command = Command::new("cryptsetup");
    // Only root has these in its path.
    command.env("PATH", format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap_or_else(|_| "/usr/bin".into())));
    command.args(arguments.split(' ')).arg(std::path::absolute(path)?);
    let child = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn();
    let mut child = child.context("cannot run cryptsetup; install cryptsetup-bin")?;
    let sent = child.stdin.take().expect("it is piped").write_all(key.passphrase.as_bytes());
    let exit = child.wait_with_output()?;
    ensure!(exit.status.success(), "cryptsetup failed: {}", String::from_utf8_lossy(&exit.stderr).trim());
    Ok(sent?)
}

/// Takes pieces until none is left. Zeros are encrypted like all else, since a hole would decrypt to noise.
fn fill(plain: &File, container: &File, unlocked: &Unlocked, next: &AtomicU64, progress: Progress) -> Result<()> {
    let (size, mut piece) = (plain.metadata()?.len(), vec![0; PIECE_BYTES]);
    loop {
        let offset = next.fetch_add(PIECE_BYTES as u64, Ordering::Relaxed);
        let length = at_most(size.saturating_sub(offset), PIECE_BYTES);
        if length == 0 {
            return Ok(());
        }
        let sectors = &mut piece[..length.next_multiple_of(unlocked.sector_bytes as usize)];
        plain.read_exact_at(&mut sectors[..length], offset)?;
        sectors[length..].fill(0);
        unlocked.cipher.encrypt(sectors, offset);
        let place = unlocked.offset_bytes + offset;
        container.write_all_at(sectors, place)?;
        // Of dirty pages, this only starts the writing, so that the device works meanwhile.
        fadvise(container, place, NonZeroU64::new(sectors.len() as u64), Advice::DontNeed)?;
        ensure!(progress(length as u64), "interrupted");
    }
}
