//! Reading the kernel's small files, where one that is absent just means that there is nothing to tell.

use std::fs;
use std::path::{Path, PathBuf};
use std::str::FromStr;

pub(crate) fn text(path: impl AsRef<Path>) -> String {
    printable(&fs::read(path).unwrap_or_default())
}

pub(crate) fn number<T: FromStr>(path: impl AsRef<Path>) -> Option<T> {
    text(path).parse().ok()
}

/// In order of name.
pub(crate) fn children(directory: impl AsRef<Path>) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

pub(crate) fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// The name of what a link points to.
pub(crate) fn target(link: impl AsRef<Path>) -> String {
    name(&fs::read_link(link).unwrap_or_default())
}

/// A device's own words, without padding or control characters.
pub(crate) fn printable(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes);
    let words = text.split(|letter: char| letter.is_whitespace() || letter.is_control());
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}

/// Makes files, and with `-> TARGET` links, under a temporary root.
#[cfg(test)]
pub(crate) fn tree(files: &[(&str, &str)]) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    for (path, contents) in files {
        let path = root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        match contents.strip_prefix("-> ") {
            Some(target) => std::os::unix::fs::symlink(root.path().join(target), path).unwrap(),
            None => fs::write(path, contents).unwrap(),
        }
    }
    root
}
