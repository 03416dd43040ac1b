//! An rpm header: two counts, an index of tags, and their data.

use super::big_endian;
use crate::checksum::{Algorithm, Checksum};
use crate::packages::Shipped;
use rackshare_filesystems::name_of;
use rackshare_findings::{Manager, Package};

const NAME: usize = 1000;
const VERSION: usize = 1001;
const RELEASE: usize = 1002;
const EPOCH: usize = 1003;
const ARCH: usize = 1022;
const FILE_STATES: usize = 1029;
const FILE_DIGESTS: usize = 1035;
const FILE_LINK_TARGETS: usize = 1036;
const FILE_FLAGS: usize = 1037;
const SOURCE_RPM: usize = 1044;
const FILE_VERIFY_FLAGS: usize = 1045;
const DIRECTORY_INDEXES: usize = 1116;
const BASE_NAMES: usize = 1117;
const DIRECTORY_NAMES: usize = 1118;
const FILE_DIGEST_ALGORITHM: usize = 5011;
const MODULARITY_LABEL: usize = 5096;

const FLAG_CONFIG: usize = 1;
const FLAG_DOC: usize = 1 << 1;
const FLAG_MISSING_OK: usize = 1 << 3;
const FLAG_GHOST: usize = 1 << 6;
const VERIFY_DIGEST: usize = 1;
const VERIFY_LINK: usize = 1 << 2;
/// A file in any other state was left out, or is another package's.
const STATE_NORMAL: u8 = 0;

pub(super) struct Header<'a> {
    /// Tag, type, offset and count.
    index: &'a [[u8; 16]],
    data: &'a [u8],
}

impl<'a> Header<'a> {
    pub(super) fn new(blob: &'a [u8]) -> Option<Self> {
        let (index, data) = blob.get(8..)?.split_at_checked(big_endian(blob, 0)?.checked_mul(16)?)?;
        Some(Self { index: index.as_chunks().0, data: data.get(..big_endian(blob, 4)?)? })
    }

    pub(super) fn package(&self) -> Option<Package> {
        let name = self.text(NAME)?;
        let without_epoch = format!("{}-{}", self.text(VERSION)?, self.text(RELEASE)?);
        let epoch = self.numbers(EPOCH).next().map(|epoch| format!("{epoch}:")).unwrap_or_default();
        let source_rpm = self.text(SOURCE_RPM).unwrap_or_default();
        let (source, source_version) = split_source(&source_rpm).unwrap_or((&name, &without_epoch));
        let label = self.text(MODULARITY_LABEL);
        Some(Package {
            version: epoch + &without_epoch,
            architecture: self.text(ARCH).unwrap_or_default(),
            manager: Manager::Rpm,
            source: source.to_owned(),
            source_version: source_version.to_owned(),
            module: label.map(|label| label.split(':').take(2).collect::<Vec<_>>().join(":")),
            name,
        })
    }

    pub(super) fn files(&self) -> Result<Vec<Shipped>, String> {
        // OpenPGP's numbers.
        let algorithm = match self.numbers(FILE_DIGEST_ALGORITHM).next() {
            None | Some(1) => Algorithm::Md5,
            Some(2) => Algorithm::Sha1,
            Some(8) => Algorithm::Sha256,
            Some(9) => Algorithm::Sha384,
            Some(10) => Algorithm::Sha512,
            Some(other) => return Err(format!("its digests are of the unknown algorithm {other}")),
        };
        let directories: Vec<_> = self.strings(DIRECTORY_NAMES).collect();
        let (mut indexes, mut flags) = (self.numbers(DIRECTORY_INDEXES), self.numbers(FILE_FLAGS));
        let (mut digests, mut targets) = (self.strings(FILE_DIGESTS), self.strings(FILE_LINK_TARGETS));
        let (mut verified, mut states) = (self.numbers(FILE_VERIFY_FLAGS), self.entry(FILE_STATES).0.iter());
        let mut files = Vec::new();
        for name in self.strings(BASE_NAMES) {
            let directory = indexes.next().and_then(|index| directories.get(index));
            let (Some(directory), Some(flags), Some(digest), Some(target)) =
                (directory, flags.next(), digests.next(), targets.next())
            else {
                return Err("its list of files is damaged".into());
            };
            let verified = verified.next().unwrap_or(usize::MAX);
            if states.next().is_some_and(|&state| state != STATE_NORMAL) {
                continue;
            }
            let checksum = if target.is_empty() {
                Checksum::from_hex(algorithm, digest).filter(|_| verified & VERIFY_DIGEST != 0)
            } else {
                (verified & VERIFY_LINK != 0).then(|| Checksum::of(algorithm, name_of(target).as_bytes()))
            };
            files.push(Shipped {
                path: name_of(&[directory, name].concat()).into_owned(),
                checksum: checksum.filter(|_| flags & FLAG_GHOST == 0),
                is_configuration: flags & FLAG_CONFIG != 0,
                may_be_absent: flags & (FLAG_DOC | FLAG_MISSING_OK) != 0,
            });
        }
        Ok(files)
    }

    /// The data from the tag's own on, and how many values it has. Installing appends tags, which override the package's.
    fn entry(&self, tag: usize) -> (&'a [u8], usize) {
        let entry = self.index.iter().rev().find(|entry| big_endian(*entry, 0) == Some(tag));
        entry
            .and_then(|entry| Some((self.data.get(big_endian(entry, 8)?..)?, big_endian(entry, 12)?)))
            .unwrap_or_default()
    }

    fn strings(&self, tag: usize) -> impl Iterator<Item = &'a [u8]> {
        let (data, count) = self.entry(tag);
        data.split(|&byte| byte == 0).take(count)
    }

    fn numbers(&self, tag: usize) -> impl Iterator<Item = usize> {
        let (data, count) = self.entry(tag);
        data.chunks(4).take(count).map_while(|bytes| big_endian(bytes, 0))
    }

    fn text(&self, tag: usize) -> Option<String> {
        let text = self.strings(tag).next().filter(|text| !text.is_empty())?;
        Some(String::from_utf8_lossy(text).into_owned())
    }
}

/// `perl-5.16.3-299.el7_9.src.rpm` gives `perl` and `5.16.3-299.el7_9`.
fn split_source(file: &str) -> Option<(&str, &str)> {
    let stem = file.strip_suffix(".src.rpm").or_else(|| file.strip_suffix(".nosrc.rpm"))?;
    let (dash, _) = stem.rmatch_indices('-').nth(1)?;
    Some((&stem[..dash], &stem[dash + 1..]))
}
