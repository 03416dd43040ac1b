//! What a file system says of an entry.

use crate::formats::narrow;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Kind {
    File,
    Directory,
    Link,
    /// A device, a FIFO or a socket.
    Special,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Metadata {
    pub kind: Kind,
    /// The permissions, with the setuid, setgid and sticky bits.
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub size: u64,
    /// Of a link.
    pub target: Option<String>,
    /// It is a regular file with the attribute `security.capability`.
    pub has_capabilities: bool,
}

impl Metadata {
    /// `mode` has the kind too.
    pub(crate) fn new(mode: u64, uid: u64, gid: u64, size: u64) -> Self {
        let kind = match mode & 0o170_000 {
            0o100_000 => Kind::File,
            0o040_000 => Kind::Directory,
            0o120_000 => Kind::Link,
            _ => Kind::Special,
        };
        Self {
            kind,
            mode: narrow(mode & 0o7777),
            uid: narrow(uid),
            gid: narrow(gid),
            size,
            target: None,
            has_capabilities: false,
        }
    }
}
