//! Fetching Debian's boot loaders once, and finding them in the cache afterwards.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::error::{During, LabError};
use crate::image::cache_directory;
use crate::process;

const RECIPE: [(&str, &str); 3] = [
    ("fetch-loaders", include_str!("../fetch-loaders")),
    ("image/sources.list", include_str!("../image/sources.list")),
    ("image/debian-12-keys.asc", include_str!("../image/debian-12-keys.asc")),
];

/// A directory for a provisioner's `ipxe_dir`, with the signed shim and GRUB of both architectures. The host's own
/// would not do: it has one architecture's, and another distribution's shim does not trust Debian's kernels.
///
/// The first call downloads packages, so it comes before [`crate::isolate`].
pub fn debian_loaders() -> Result<PathBuf, LabError> {
    let cache = cache_directory()?;
    fs::create_dir_all(&cache).on_path("create", &cache)?;
    let (loaders, lock_path) = (cache.join("loaders"), cache.join("loaders.lock"));
    let lock = process::append_to(&lock_path)?;
    lock.lock().on_path("lock", &lock_path)?;
    if !loaders.exists() {
        eprintln!("Fetching Debian's signed boot loaders, once");
        let scripts = tempfile::tempdir().during("make a temporary directory")?;
        fs::create_dir(scripts.path().join("image")).on_path("write in", scripts.path())?;
        for (name, text) in RECIPE {
            fs::write(scripts.path().join(name), text).on_path("write in", scripts.path())?;
        }
        process::run(Command::new("bash").arg(scripts.path().join(RECIPE[0].0)).arg(&loaders))?;
    }
    Ok(loaders)
}
