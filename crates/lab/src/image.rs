//! Building the lab's disks once, and finding them in the cache afterwards.

use std::env;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::process::Command;

use ring::digest;

use crate::error::{During, LabError};
use crate::process;
use crate::requirements::search_path;

/// File names and contents. `build OUTPUT` is the entry point, and makes OUTPUT whole or not at all.
type Recipe<'a> = [(&'a str, &'a str)];

const COMMON: &Recipe = &[
    ("build", include_str!("../image/build")),
    ("common.sh", include_str!("../image/common.sh")),
    ("sources.list", include_str!("../image/sources.list")),
    ("debian-12-keys.asc", include_str!("../image/debian-12-keys.asc")),
];

const DEBIAN: &Recipe = &[
    ("packages", include_str!("../image/debian/packages")),
    ("fetch", include_str!("../image/debian/fetch")),
    ("assemble", include_str!("../image/debian/assemble")),
    ("init", include_str!("../image/debian/init")),
    ("apply-seed", include_str!("../image/debian/apply-seed")),
    ("apply-lease", include_str!("../image/debian/apply-lease")),
];

const CLOUD: &Recipe = &[
    ("packages", include_str!("../image/stock/cloud.packages")),
    ("series", "6.1"),
    ("fetch", include_str!("../image/stock/fetch")),
    ("assemble", include_str!("../image/stock/cloud")),
];

const LVM_XFS: &Recipe = &[
    ("packages", include_str!("../image/stock/lvm-xfs.packages")),
    ("series", "6.12"),
    ("fetch", include_str!("../image/stock/fetch")),
    ("assemble", include_str!("../image/stock/lvm-xfs")),
];

/// A disk that knows nothing of iSCSI. It has cloud-init, the user `debian`, and a newer kernel in `/opt/upgrade.deb`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stock {
    /// Like Debian's generic cloud image: initramfs-tools, shim and GRUB, ext4, netplan.
    Cloud,
    /// Like a RHEL-family image: dracut, BLS entries, XFS, LVM, NetworkManager. It has no boot loader.
    LvmXfs,
}

/// An exit status of `build`.
const NO_SUBORDINATE_IDS: i32 = 77;

/// The path of a raw, sparse Debian 12 disk, which callers must not change.
///
/// The first call downloads packages and reports progress on stderr, so it comes before [`crate::isolate`].
pub fn debian_image() -> Result<PathBuf, LabError> {
    cached(&cache_directory()?, &[COMMON, DEBIAN].concat())
}

/// As [`debian_image`].
pub fn stock_image(stock: Stock) -> Result<PathBuf, LabError> {
    let recipe = match stock {
        Stock::Cloud => CLOUD,
        Stock::LvmXfs => LVM_XFS,
    };
    cached(&cache_directory()?, &[COMMON, recipe].concat())
}

pub(crate) fn cache_directory() -> Result<PathBuf, LabError> {
    let absolute = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let cache = absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")));
    Ok(cache.ok_or(LabError::NoCacheDirectory)?.join("rackshare/lab"))
}

fn cached(cache: &Path, recipe: &Recipe) -> Result<PathBuf, LabError> {
    let image = cache.join(format!("debian-12-{}.img", fingerprint(recipe)));
    if image.exists() {
        return Ok(image);
    }
    fs::create_dir_all(cache).on_path("create", cache)?;
    let lock_path = cache.join("lock");
    let lock = process::append_to(&lock_path)?;
    if let Err(TryLockError::WouldBlock) = lock.try_lock() {
        eprintln!("Waiting for another build of the lab's image");
    }
    lock.lock().on_path("lock", &lock_path)?;
    if !image.exists() {
        build(cache, recipe, &image, lock)?;
    }
    Ok(image)
}

fn build(cache: &Path, recipe: &Recipe, image: &Path, lock: File) -> Result<(), LabError> {
    eprintln!("Building a Debian image for the lab, once; this takes a minute or two");
    let scripts = cache.join("recipe");
    fs::create_dir_all(&scripts).on_path("create", &scripts)?;
    for (name, text) in recipe {
        let path = scripts.join(name);
        fs::write(&path, text).on_path("write", &path)?;
    }
    // With the lock as its input, the script keeps other builds out even if this process is killed.
    let mut script = Command::new("bash");
    script.arg(scripts.join("build")).arg(image).env("PATH", search_path()).stdin(lock);
    let status = script.status().during("run bash")?;
    fs::remove_dir_all(&scripts).on_path("remove", &scripts)?;
    match status.code() {
        Some(0) => Ok(()),
        Some(NO_SUBORDINATE_IDS) => Err(LabError::NoSubordinateIds),
        _ => Err(LabError::ImageBuild { log: cache.join("build.log") }),
    }
}

fn fingerprint(recipe: &Recipe) -> String {
    let mut hash = digest::Context::new(&digest::SHA256);
    for (name, text) in recipe {
        hash.update(format!("{name}\0{text}\0").as_bytes());
    }
    hex::encode(&hash.finish().as_ref()[..8])
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn racing_callers_share_one_build() {
        let cache = tempfile::tempdir().unwrap();
        let recipe = [("build", r#"echo built >> "$1.runs"; sleep 0.1; echo disk > "$1""#)];
        let images = thread::scope(|scope| {
            [(); 4].map(|()| scope.spawn(|| cached(cache.path(), &recipe).unwrap())).map(|call| call.join().unwrap())
        });
        assert!(images.iter().all(|image| *image == images[0]));
        assert_eq!(fs::read_to_string(images[0].with_extension("img.runs")).unwrap(), "built\n");
    }

    #[test]
    fn a_changed_recipe_makes_another_image() {
        let cache = tempfile::tempdir().unwrap();
        for text in ["one", "two"] {
            let recipe = [("build", r#"cp "$(dirname "$0")/part" "$1""#), ("part", text)];
            assert_eq!(fs::read_to_string(cached(cache.path(), &recipe).unwrap()).unwrap(), text);
        }
    }

    #[test]
    fn a_failed_build_is_tried_again() {
        let cache = tempfile::tempdir().unwrap();
        let recipe = [("build", r#"if [ -e "$1.tried" ]; then : > "$1"; else : > "$1.tried"; exit 1; fi"#)];
        assert!(matches!(cached(cache.path(), &recipe), Err(LabError::ImageBuild { .. })));
        assert!(cached(cache.path(), &recipe).unwrap().exists());
    }
}
