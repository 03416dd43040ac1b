//! These tests need the packages qemu-utils, xz-utils, zstd and bzip2.

mod formats;
mod refusals;
mod resuming;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::sync::Mutex;

use rackshare_image::{Step, Watcher, to_raw};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

const ROOMY: u64 = 1 << 40;

#[derive(Default)]
struct Steps(Mutex<Vec<(Step, u8)>>);

impl Watcher for Steps {
    fn progress(&self, step: Step, percent: u8) {
        self.0.lock().unwrap().push((step, percent));
    }

    fn is_cancelled(&self) -> bool {
        false
    }
}

fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    StdRng::seed_from_u64(length as u64).fill_bytes(&mut bytes);
    bytes
}

/// Mostly zeros.
fn disk() -> Vec<u8> {
    let mut disk = [noise(5000), vec![0; 2 << 20], noise(200_000)].concat();
    disk.resize(4 << 20, 0);
    disk
}

/// The file `out` that a shell script makes of the file `raw`.
fn made_by(script: &str) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("raw"), disk()).unwrap();
    let output = Command::new("sh").args(["-ec", script]).current_dir(&folder).output().unwrap();
    assert!(output.status.success(), "{script}: {output:?}");
    fs::read(folder.path().join("out")).unwrap()
}

fn converted(options: &str) -> Vec<u8> {
    made_by(&format!("qemu-img convert -f raw -O {options} raw out"))
}

/// The raw disk, which must be sparse, or the refusal.
fn import(upload: &[u8], max_size: u64, steps: &Steps) -> Result<Vec<u8>, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("upload");
    fs::write(&path, upload).unwrap();
    let raw = to_raw(&path, max_size, steps).map_err(|error| error.to_string());
    let raw = raw.inspect_err(|message| assert!(!message.contains(folder.path().to_str().unwrap()), "{message}"))?;
    assert!(raw == path || raw.metadata().unwrap().blocks() * 512 < 1 << 20);
    Ok(fs::read(raw).unwrap())
}
