//! The view of a system's files that the checks are given.

use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    File,
    Directory,
    Link,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// A package lists it, and it is intact or has no checksum.
    Package,
    /// A package lists it with other content.
    Modified,
    Unowned,
    /// No package database could be read, or the content was not compared.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    /// Absolute, with no link above it.
    pub path: &'a str,
    pub kind: Kind,
    /// The permissions, with the setuid, setgid and sticky bits.
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub size: u64,
    pub link: Option<&'a str>,
    pub has_capabilities: bool,
    /// Of a file's content, by any one algorithm.
    pub digest: Option<&'a [u8]>,
    pub origin: Origin,
}

impl<'a> Entry<'a> {
    pub(crate) fn name(&self) -> &'a str {
        crate::paths::name(self.path)
    }

    pub(crate) fn is_executable(&self) -> bool {
        self.kind == Kind::File && self.mode & 0o111 != 0
    }

    /// "setuid" or "setgid", if running it changes the caller's identity.
    pub(crate) fn privilege(&self) -> Option<&'static str> {
        match self.mode {
            _ if !self.is_executable() => None,
            mode if mode & 0o4000 != 0 => Some("setuid"),
            mode if mode & 0o2010 == 0o2010 => Some("setgid"),
            _ => None,
        }
    }
}

/// Whoever implements this reports the directories that it could not list.
pub trait System {
    /// Follows every link and `..`, inside the system.
    fn find(&self, path: &str) -> Option<Entry<'_>>;

    /// What is in the directory that `find` gives, in any order and with links not followed.
    fn list(&self, directory: &str) -> Vec<Entry<'_>>;

    /// Every entry, in any order and with links not followed.
    fn each<'a>(&'a self, visit: &mut dyn FnMut(Entry<'a>));

    /// The content of the regular file that has this [`Entry::path`], or why it cannot be had.
    fn read(&self, path: &str, limit: u64) -> Result<Vec<u8>, String>;
}
