//! apk's list of installed packages, in which each line has a letter for its key.

use super::{Databases, Depth, Installed, Shipped, State, paragraphs};
use crate::checksum::{Algorithm, Checksum};
use base64::prelude::{BASE64_STANDARD, Engine};
use rackshare_filesystems::{Fault, Tree};
use rackshare_findings::{Manager, Package};

const PLACES: [&str; 2] = ["/lib/apk/db/installed", "/usr/lib/apk/db/installed"];

pub(super) fn read(tree: &Tree, depth: Depth, databases: &mut Databases) -> Result<(), Fault> {
    let (mut outcome, mut last) = (Ok(()), None);
    for path in PLACES {
        // One place is often a link to the other.
        let Some(text) = super::text(tree, path)?.filter(|text| Some(text) != last.as_ref()) else { continue };
        for (index, lines) in paragraphs(&text).enumerate() {
            match installed(&lines, depth) {
                Some(installed) => databases.add(installed)?,
                None => {
                    let fault = Fault::damaged(path, format!("entry {} has no name or no version", index + 1));
                    outcome = outcome.and(Err(fault));
                }
            }
        }
        last = Some(text);
    }
    outcome
}

fn installed(lines: &[&str], depth: Depth) -> Option<Installed> {
    let field = |key| lines.iter().find_map(|line| line.strip_prefix(key)).filter(|value| !value.is_empty());
    let (name, version) = (field("P:")?, field("V:")?);
    let package = Package {
        name: name.to_owned(),
        version: version.to_owned(),
        architecture: field("A:").unwrap_or_default().to_owned(),
        manager: Manager::Apk,
        source: field("o:").unwrap_or(name).to_owned(),
        source_version: version.to_owned(),
        module: None,
    };
    // With this flag, what is written as a SHA-1 is the start of a SHA-256.
    let is_sha256 = field("f:").is_some_and(|flags| flags.contains('S'));
    let files = if depth == Depth::Files { shipped(lines, is_sha256) } else { Vec::new() };
    Some(Installed { package, state: State::Present, files, lacks_checksums: false })
}

fn shipped(lines: &[&str], is_sha256: bool) -> Vec<Shipped> {
    let (mut files, mut directory) = (Vec::<Shipped>::new(), String::new());
    for (key, value) in lines.iter().filter_map(|line| line.split_once(':')) {
        let path = match (key, files.last_mut()) {
            ("F", _) => {
                directory = if value.is_empty() { String::new() } else { format!("/{value}") };
                directory.clone()
            }
            ("R", _) => format!("{directory}/{value}"),
            ("Z", Some(file)) => {
                file.checksum = checksum(value, is_sha256);
                continue;
            }
            _ => continue,
        };
        // apk protects all of `/etc` from upgrades.
        files.push(Shipped { is_configuration: path.starts_with("/etc/"), path, checksum: None, may_be_absent: false });
    }
    files
}

/// An encoding's letter and an algorithm's digit come first.
fn checksum(text: &str, is_sha256: bool) -> Option<Checksum> {
    const SHA1_BYTES: usize = 20;
    let (digit, digest) = match text.as_bytes() {
        [b'Q', digit, base64 @ ..] => {
            // What follows the padding is the rest of a SHA-256.
            let first = base64.get(..28).filter(|first| first.ends_with(b"=")).unwrap_or(base64);
            (if first.len() < base64.len() { b'2' } else { *digit }, BASE64_STANDARD.decode(first).ok()?)
        }
        [b'X', digit, hex @ ..] => (*digit, hex::decode(hex).ok()?),
        md5 => return Checksum::from_hex(Algorithm::Md5, md5),
    };
    let is_sha1 = digit == b'1' && digest.len() == SHA1_BYTES && !is_sha256;
    Checksum::new(if is_sha1 { Algorithm::Sha1 } else { Algorithm::Sha256 }, &digest)
}
