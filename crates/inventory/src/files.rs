//! Folders, archives and compressed files, and which reader a file goes to. Nothing is unpacked to disk.

use crate::findings::Findings;
use crate::table::{self, Dialect};
use crate::{ReadError, document};
use std::io::Read;
use std::path::Path;

const FILE_BYTES: u64 = 64 << 20;
/// For everything that one import unpacks.
const UNPACKED_BYTES: u64 = 256 << 20;
const MOST_FILES: usize = 200_000;
/// A workbook in a `.tar.gz` is three deep.
const DEEPEST: usize = 4;
const ENDINGS: [&str; 11] = ["csv", "tsv", "txt", "xlsx", "xlsm", "json", "yaml", "yml", "gz", "tgz", "tar"];

/// How much more may be unpacked.
pub(crate) struct Allowance(u64);

impl Allowance {
    pub(crate) fn spend(&mut self, file: &str, bytes: usize) -> Result<(), ReadError> {
        let too_big = || too_big(file, format!("{} MiB unpacked", UNPACKED_BYTES >> 20));
        self.0 = self.0.checked_sub(bytes as u64).ok_or_else(too_big)?;
        Ok(())
    }

    /// Counts what comes out, for the size that an archive declares may be a lie.
    pub(crate) fn unpack(&mut self, file: &str, packed: impl Read) -> Result<Vec<u8>, ReadError> {
        let mut bytes = Vec::new();
        packed.take(self.0 + 1).read_to_end(&mut bytes).map_err(unreadable(file))?;
        self.spend(file, bytes.len())?;
        Ok(bytes)
    }
}

fn unreadable(file: &str) -> impl Fn(std::io::Error) -> ReadError {
    move |cause| ReadError::Unreadable { file: file.into(), cause }
}

fn too_big(file: &str, limit: String) -> ReadError {
    ReadError::TooBig { file: file.into(), limit }
}

fn check_size(file: &str, bytes: &[u8]) -> Result<(), ReadError> {
    match bytes.len() as u64 > FILE_BYTES {
        true => Err(too_big(file, format!("{} MiB a file", FILE_BYTES >> 20))),
        false => Ok(()),
    }
}

/// In lower case, and before a last ending that says nothing of the format.
fn ending(file: &str, passing_over: &[&str]) -> String {
    let name = file.rsplit('/').next().unwrap_or(file).to_lowercase();
    let telling = |ending: &&str| !["example", "sample"].contains(ending) && !passing_over.contains(ending);
    name.rsplit('.').find(telling).unwrap_or_default().into()
}

/// Excel keeps a lock file beside an open workbook.
fn is_hidden(name: &str) -> bool {
    (name.starts_with('.') && name != "." && name != "..") || name.starts_with("~$")
}

struct Walk {
    dialect: Dialect,
    findings: Findings,
    allowance: Allowance,
    files: usize,
}

pub(crate) fn read(path: &Path, dialect: Dialect) -> Result<Findings, ReadError> {
    let mut walk = Walk { dialect, findings: Findings::default(), allowance: Allowance(UNPACKED_BYTES), files: 0 };
    if path.is_dir() { walk.folder(path) } else { walk.file(path) }?;
    Ok(walk.findings)
}

impl Walk {
    /// In order of name, and not through links to folders.
    fn folder(&mut self, folder: &Path) -> Result<(), ReadError> {
        let entries: std::io::Result<Vec<_>> = folder.read_dir().and_then(Iterator::collect);
        let mut entries = entries.map_err(unreadable(&folder.to_string_lossy()))?;
        entries.retain(|entry| !is_hidden(&entry.file_name().to_string_lossy()));
        entries.sort_by_key(std::fs::DirEntry::file_name);
        for entry in entries {
            let path = entry.path();
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                self.folder(&path)?;
            } else if path.is_file() && self.is_wanted(&path.to_string_lossy())? {
                self.file(&path)?;
            }
        }
        Ok(())
    }

    /// For a file that the user did not name: a README may well hold a table with a `name` column.
    fn is_wanted(&mut self, file: &str) -> Result<bool, ReadError> {
        self.files += 1;
        if self.files > MOST_FILES {
            return Err(too_big(file, format!("{MOST_FILES} files an import")));
        }
        let wanted = ENDINGS.contains(&ending(file, &[]).as_str());
        if !wanted {
            self.findings.skip(file, format!("its name ends in none of .{}", ENDINGS.join(", .")));
        }
        Ok(wanted)
    }

    fn file(&mut self, path: &Path) -> Result<(), ReadError> {
        let (file, mut bytes) = (path.to_string_lossy(), Vec::new());
        let read = std::fs::File::open(path).and_then(|open| open.take(FILE_BYTES + 1).read_to_end(&mut bytes));
        read.map_err(unreadable(&file))?;
        check_size(&file, &bytes)?;
        self.content(&file, &bytes, 0)
    }

    fn content(&mut self, file: &str, bytes: &[u8], depth: usize) -> Result<(), ReadError> {
        if depth > DEEPEST {
            return Err(too_big(file, format!("{DEEPEST} layers of archives")));
        }
        if bytes.starts_with(b"\x1f\x8b") {
            let unpacked = self.allowance.unpack(file, flate2::read::MultiGzDecoder::new(bytes))?;
            return self.content(file, &unpacked, depth + 1);
        }
        if bytes.get(257..262) == Some(b"ustar") && bytes[..257].contains(&0) {
            return self.archive(file, bytes, depth);
        }
        check_size(file, bytes)?;
        if bytes.starts_with(b"PK\x03\x04") {
            return table::xlsx::read(file, bytes, &mut self.allowance, &mut self.findings);
        }
        if bytes.starts_with(b"\xd0\xcf\x11\xe0") {
            self.findings.problem(file, "it is an .xls workbook, or has a password; save it as a plain .xlsx");
        } else {
            self.text(file, &self.dialect.decode(bytes));
        }
        Ok(())
    }

    fn archive(&mut self, file: &str, bytes: &[u8], depth: usize) -> Result<(), ReadError> {
        for entry in tar::Archive::new(bytes).entries().map_err(unreadable(file))? {
            let entry = entry.map_err(unreadable(file))?;
            let inner = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            let name = format!("{file}/{}", inner.trim_start_matches("./"));
            if entry.header().entry_type().is_file() && !inner.split('/').any(is_hidden) && self.is_wanted(&name)? {
                let start = usize::try_from(entry.raw_file_position()).unwrap_or(usize::MAX);
                let size = usize::try_from(entry.size()).unwrap_or(usize::MAX);
                let content = bytes.get(start..start.saturating_add(size));
                let content = content.ok_or_else(|| unreadable(file)(std::io::ErrorKind::UnexpectedEof.into()))?;
                self.content(&name, content, depth + 1)?;
            }
        }
        Ok(())
    }

    fn text(&mut self, file: &str, text: &str) {
        let ending = ending(file, &["gz"]);
        let is_table = ["csv", "tsv"].contains(&ending.as_str());
        let is_yaml = ["yaml", "yml"].contains(&ending.as_str());
        if is_yaml {
            document::read_yaml(file, text, &mut self.findings);
        } else if document::starts_as_json(text) || ending == "json" {
            document::read_json(file, text, &mut self.findings);
        } else if let Err(why) = table::csv::read(file, text, self.dialect, &mut self.findings) {
            match !is_table && document::is_yaml(text) {
                true => document::read_yaml(file, text, &mut self.findings),
                false => self.findings.skip(file, why.to_string()),
            }
        }
    }
}
