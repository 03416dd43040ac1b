//! The `newc` archives that Linux unpacks as an initramfs. Root owns everything and every time is zero, so the same
//! entries give the same bytes.

use std::collections::BTreeSet;

const DIRECTORY: u32 = 0o040_755;
const FILE: u32 = 0o100_000;
const LINK: u32 = 0o120_777;
const CHARACTER_DEVICE: u32 = 0o020_600;

/// An entry's parent directories are added before it.
#[derive(Default)]
pub struct Archive {
    bytes: Vec<u8>,
    directories: BTreeSet<String>,
}

impl Archive {
    pub fn directory(&mut self, path: &str) {
        if self.directories.insert(path.trim_start_matches('/').to_owned()) {
            self.entry(path, DIRECTORY, (0, 0), &[]);
        }
    }

    /// Panics at 4 GiB, which the format cannot hold.
    pub fn file(&mut self, path: &str, permissions: u32, contents: &[u8]) {
        self.entry(path, FILE | permissions, (0, 0), contents);
    }

    pub fn link(&mut self, path: &str, target: &str) {
        self.entry(path, LINK, (0, 0), target.as_bytes());
    }

    pub fn character_device(&mut self, path: &str, major: u32, minor: u32) {
        self.entry(path, CHARACTER_DEVICE, (major, minor), &[]);
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.entry("TRAILER!!!", 0, (0, 0), &[]);
        self.bytes
    }

    fn entry(&mut self, path: &str, mode: u32, (major, minor): (u32, u32), contents: &[u8]) {
        let path = path.trim_start_matches('/');
        if let Some((parent, _)) = path.rsplit_once('/') {
            self.directory(parent);
        }
        let length = |bytes: &[u8]| u32::try_from(bytes.len()).expect("a cpio entry is under 4 GiB");
        let (inode, links) = (0, 1);
        let header =
            [inode, mode, 0, 0, links, 0, length(contents), 0, 0, major, minor, length(path.as_bytes()) + 1, 0];
        let header: String = header.iter().map(|field| format!("{field:08X}")).collect();
        for part in [format!("070701{header}{path}\0").as_bytes(), contents] {
            self.bytes.extend_from_slice(part);
            self.bytes.resize(self.bytes.len().next_multiple_of(4), 0);
        }
    }
}
