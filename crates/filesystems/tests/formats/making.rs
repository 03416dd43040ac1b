//! Small disks, made by the real tools.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

/// A directory in which scripts run. Its `tree/` is what the next file system will hold.
pub(crate) struct Shop(TempDir);

/// For scripts: `mkfs KIND FILE DIRECTORY [OPTION...]`, and `put FILE MIB`, which copies a file system into `disk`.
const FUNCTIONS: &str = r#"
prototype() {
    for path in "$1"/*; do
        if [ -L "$path" ]; then echo "${path##*/} l--777 0 0 $(readlink "$path")"
        elif [ -d "$path" ]; then echo "${path##*/} d--755 0 0"; prototype "$path"
        else echo "${path##*/} ---644 0 0 $path"; fi
    done
    echo '$'
}
mkfs() {
    case $1 in
    ext?) mke2fs -q -t "$1" -d "$3" "${@:4}" "$2" ${size:-24M} ;;
    xfs) { printf 'none\n0 0\nd--755 0 0\n'; prototype "$3"; } > prototype
        truncate -s 300M "$2"; mkfs.xfs -q -p prototype "${@:4}" "$2" ;;
    btrfs) truncate -s 120M "$2"; mkfs.btrfs -q --rootdir "$3" "${@:4}" "$2" ;;
    fat) mkfs.vfat -C "${@:4}" "$2" 34816; for path in "$3"/*; do mcopy -si "$2" "$path" ::; done ;;
    esac
}
put() { dd if="$1" of=disk bs=1M seek="$2" conv=notrunc,sparse status=none; }
"#;

impl Shop {
    pub(crate) fn new() -> Self {
        let shop = Self(TempDir::new().unwrap());
        fs::create_dir(shop.path("tree")).unwrap();
        shop
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
        self
    }

    pub(crate) fn run(&self, script: &str) -> String {
        self.run_with(Command::new("bash"), script)
    }

    /// Has this machine's kernel mount a file at `mnt/`, for one script. False if it cannot.
    pub(crate) fn mounted(&self, file: &str, kind: &str, script: &str) -> bool {
        let known = fs::read_to_string("/proc/filesystems").unwrap().split_whitespace().any(|known| known == kind);
        if !known {
            eprintln!("skipped: this kernel has no {kind}");
        }
        if !known || !has_loop_devices() {
            return false;
        }
        let mut private = Command::new("unshare");
        private.args(["--mount", "bash"]);
        self.run_with(private, &format!("mkdir -p mnt; mount -o loop {file} mnt\n{script}\numount mnt"));
        true
    }

    fn run_with(&self, mut bash: Command, script: &str) -> String {
        let script = format!("set -euo pipefail; shopt -s nullglob; PATH=$PATH:/usr/sbin\n{FUNCTIONS}{script}");
        let output = bash.args(["-c", &script]).current_dir(self.0.path()).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).trim().to_owned()
    }
}

pub(crate) fn has_loop_devices() -> bool {
    let usable = fs::File::options().write(true).open(Path::new("/dev/loop-control")).is_ok();
    if !usable {
        eprintln!("skipped: it needs root and loop devices");
    }
    usable
}

/// Bytes that differ from block to block.
pub(crate) fn noise(length: usize, seed: u64) -> Vec<u8> {
    let words = (0..length.div_ceil(8) as u64).map(|at| (at + seed).wrapping_mul(0x9e37_79b9_7f4a_7c15).to_le_bytes());
    words.collect::<Vec<_>>().as_flattened()[..length].to_vec()
}
