//! What one scan leaves for the next. Only the confined child opens it.
//!
//! Format 1 is [`MAGIC`], a byte for the format, and then in postcard's encoding the [`Head`] as JSON, a count, and the
//! records by path. Each path is stored as the length that it shares with the one before, and the rest. postcard knows
//! fields and variants only by their order, so any change to a [`Record`] is a new format. A new field of the head
//! needs only a default.

use crate::checksum::Checksum;
use rackshare_checks::{Origin, Summary};
use rackshare_filesystems::Kind;
use rackshare_findings::Package;
use serde::{Deserialize, Serialize};

const MAGIC: &[u8] = b"rackshare baseline\n";
pub(crate) const FORMAT: u8 = 1;

pub(crate) struct Baseline {
    pub(crate) head: Head,
    /// Sorted by path.
    pub(crate) records: Vec<Record>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Head {
    /// None if the disk had no system that could be read.
    pub(crate) summary: Option<Summary>,
    /// Sorted.
    pub(crate) packages: Vec<Package>,
    /// A database was damaged.
    pub(crate) lacks_packages: bool,
    /// Sorted. Nothing is known of these paths, or of what lies below them.
    pub(crate) unread: Vec<String>,
    /// What `passed_yara` and `passed_clamav` refer to.
    pub(crate) yara_digest: String,
    pub(crate) signatures: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Record {
    /// That of a file outside the system's tree starts with its place, in brackets.
    #[serde(skip)]
    pub(crate) path: String,
    pub(crate) kind: Kind,
    pub(crate) mode: u32,
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    pub(crate) size: u64,
    pub(crate) link: Option<String>,
    pub(crate) has_capabilities: bool,
    #[serde(with = "StoredOrigin")]
    pub(crate) origin: Origin,
    pub(crate) promise: Option<Promise>,
    pub(crate) content: Content,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Origin")]
enum StoredOrigin {
    Package,
    Modified,
    Unowned,
    Unknown,
}

/// The checksum that a package gave the file when this version of it was first seen.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Promise {
    /// In the head's packages.
    pub(crate) package: usize,
    pub(crate) checksum: Checksum,
}

/// What is known of a file's bytes. It holds while the token is the same and none of the file's blocks has changed.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Content {
    pub(crate) token: Option<[u8; 16]>,
    pub(crate) sha256: Option<[u8; 32]>,
    pub(crate) checksums: Vec<Checksum>,
    /// A file in which something was found is read by every scan.
    pub(crate) passed_yara: bool,
    pub(crate) passed_clamav: bool,
}

impl Baseline {
    pub(crate) fn new(mut head: Head, mut records: Vec<Record>) -> Self {
        head.unread.sort();
        records.sort_by(|a, b| a.path.cmp(&b.path));
        Self { head, records }
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        fn put(bytes: Vec<u8>, value: impl Serialize) -> Vec<u8> {
            postcard::to_extend(&value, bytes).expect("every length is known")
        }
        let head = serde_json::to_string(&self.head).expect("its keys are texts");
        let (mut bytes, mut last) = (put([MAGIC, &[FORMAT]].concat(), (head, self.records.len())), "");
        for record in &self.records {
            let shared = last.bytes().zip(record.path.bytes()).take_while(|(a, b)| a == b).count();
            let shared = record.path.floor_char_boundary(shared);
            bytes = put(bytes, (shared, &record.path[shared..], record));
            last = &record.path;
        }
        bytes
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, String> {
        match bytes.strip_prefix(MAGIC) {
            Some([FORMAT, rest @ ..]) => Self::decode_body(rest).ok_or("it is damaged".into()),
            Some([format, ..]) => Err(format!("it has format {format}, which only a later release reads")),
            _ => Err("it is no baseline".into()),
        }
    }

    fn decode_body(bytes: &[u8]) -> Option<Self> {
        let ((head, count), mut bytes) = postcard::take_from_bytes::<(&str, usize)>(bytes).ok()?;
        let mut records = Vec::<Record>::with_capacity(count.min(bytes.len() / 16));
        for _ in 0..count {
            let ((shared, rest, record), more) = postcard::take_from_bytes::<(usize, &str, Record)>(bytes).ok()?;
            let last = records.last().map_or("", |record| &record.path);
            records.push(Record { path: [last.get(..shared)?, rest].concat(), ..record });
            bytes = more;
        }
        Some(Self { head: serde_json::from_str(head).ok()?, records })
    }
}

pub(crate) fn record<'r>(sorted: &'r [Record], path: &str) -> Option<&'r Record> {
    sorted.binary_search_by(|record| record.path.as_str().cmp(path)).ok().map(|at| &sorted[at])
}

impl Head {
    pub(crate) fn has_not_read(&self, path: &str) -> bool {
        let above = path.match_indices('/').map(|(at, _)| &path[..at.max(1)]);
        let is_unread = |path: &str| self.unread.binary_search_by(|unread| unread.as_str().cmp(path)).is_ok();
        !self.unread.is_empty() && above.chain([path]).any(is_unread)
    }
}
