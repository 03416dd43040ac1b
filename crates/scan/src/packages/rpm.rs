//! rpm's database: one header for each package, in one of three containers.

mod berkeley;
mod header;
mod ndb;
mod sqlite;

use super::{Databases, Depth, Installed, MAX_DATABASE_BYTES, State, too_many};
use header::Header;
use rackshare_filesystems::{Fault, Tree};

/// Where a system has both, one is a link to the other or was left behind by the move.
const HOMES: [&str; 2] = ["/usr/lib/sysimage/rpm", "/var/lib/rpm"];
/// The newest format comes first, since a conversion may leave the old file.
const NAMES: [&str; 3] = ["rpmdb.sqlite", "Packages.db", "Packages"];

/// Takes a header, and says whether to go on.
type Visit<'a> = &'a mut dyn FnMut(&[u8]) -> Option<()>;

pub(super) fn read(tree: &Tree, depth: Depth, databases: &mut Databases) -> Result<(), Fault> {
    let before = databases.installed.len();
    for (home, name) in HOMES.into_iter().flat_map(|home| NAMES.map(|name| (home, name))) {
        let path = format!("{home}/{name}");
        let Some(bytes) = super::bytes(tree, &path, MAX_DATABASE_BYTES)? else { continue };
        let (mut unreadable, mut is_full) = (0, false);
        let mut visit = |blob: &[u8]| {
            match installed(blob, depth, databases) {
                Some(installed) if installed.package.name == "gpg-pubkey" => {}
                Some(installed) => is_full = databases.add(installed).is_err(),
                None => unreadable += 1,
            }
            (!is_full).then_some(())
        };
        let finished = match name {
            "rpmdb.sqlite" => {
                let log = super::bytes(tree, &format!("{path}-wal"), MAX_DATABASE_BYTES)?.unwrap_or_default();
                sqlite::headers(&bytes, &log, &mut visit)
            }
            "Packages.db" => ndb::headers(&bytes, &mut visit),
            _ => berkeley::headers(&bytes, &mut visit),
        };
        if is_full {
            return Err(too_many());
        } else if finished.is_none() {
            return Err(Fault::damaged(path, "its pages are not those of an rpm database"));
        } else if unreadable > 0 {
            return Err(Fault::damaged(path, format!("{unreadable} of its headers cannot be read")));
        } else if databases.installed.len() > before {
            break;
        }
    }
    Ok(())
}

fn installed(blob: &[u8], depth: Depth, databases: &mut Databases) -> Option<Installed> {
    let header = Header::new(blob)?;
    let package = header.package()?;
    let files = if depth == Depth::Files { header.files() } else { Ok(Vec::new()) };
    let files = files.inspect_err(|cause| databases.cannot_verify(&package.name, cause)).unwrap_or_default();
    Some(Installed { package, state: State::Present, files, lacks_checksums: false })
}

fn array<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

fn big_endian(bytes: &[u8], at: usize) -> Option<usize> {
    u32::from_be_bytes(array(bytes, at)?).try_into().ok()
}

fn little_endian(bytes: &[u8], at: usize) -> Option<usize> {
    u32::from_le_bytes(array(bytes, at)?).try_into().ok()
}
