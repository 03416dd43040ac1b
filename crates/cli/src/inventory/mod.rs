//! Reading node lists from files. A reader returns the good nodes together with every problem that it found.

mod column;
mod csv;
mod nics;
mod property;

pub(crate) use self::csv::Dialect;
pub(crate) use column::Column;
pub(crate) use nics::complete_nics;
pub(crate) use property::Numbers;

use anyhow::{Context, Result, ensure};
use rackshare_api::request::NodeSpec;
use std::io::Read;
use std::path::{Path, PathBuf};

const FILE_BYTES: u64 = 64 << 20;

/// A NIC's field is None where the file has no column for it, until [`complete_nics`].
#[derive(Debug, Default)]
pub(crate) struct Inventory {
    pub(crate) nodes: Vec<NodeSpec>,
    /// Each names its file and line, and quotes no password.
    pub(crate) problems: Vec<String>,
    /// What was skipped, or may not have been read as it was meant.
    pub(crate) remarks: Vec<String>,
}

/// Why a file is not a node list at all.
#[derive(Debug, thiserror::Error)]
enum NoNodes {
    #[error("it is a workbook or an archive; save it as CSV")]
    Workbook,
    #[error(
        "no line is a header with a `name` column (read as {encoding}, separated by {separator:?}; \
         --encoding and --separator change that)"
    )]
    NoHeader { encoding: &'static str, separator: char },
    #[error("it has a header and no rows")]
    NoRows,
    #[error("its name does not end in .csv, .tsv or .txt")]
    OtherEnding,
}

pub(crate) fn read(path: &Path, dialect: Dialect) -> Result<Inventory> {
    let mut inventory = if path.is_dir() {
        read_folder(path, dialect)?
    } else {
        csv::read(&path.to_string_lossy(), &bytes(path)?, dialect)
            .with_context(|| format!("{} describes no node", path.display()))?
    };
    inventory.remarks.extend(property::doubts(&inventory.nodes));
    Ok(inventory)
}

fn read_folder(folder: &Path, dialect: Dialect) -> Result<Inventory> {
    let mut all = Inventory::default();
    for file in files_under(folder)? {
        let ends_in = |ending: &str| file.extension().is_some_and(|found| found.eq_ignore_ascii_case(ending));
        let outcome = match ["csv", "tsv", "txt"].into_iter().any(ends_in) {
            true => csv::read(&file.to_string_lossy(), &bytes(&file)?, dialect),
            false => Err(NoNodes::OtherEnding),
        };
        match outcome {
            Ok(Inventory { nodes, problems, remarks }) => {
                all.nodes.extend(nodes);
                all.problems.extend(problems);
                all.remarks.extend(remarks);
            }
            Err(why) => all.remarks.push(format!("Skipped {}: {why}.", file.display())),
        }
    }
    ensure!(
        !all.nodes.is_empty() || !all.problems.is_empty(),
        "{} describes no node: it holds no CSV file with a `name` column and rows",
        folder.display()
    );
    Ok(all)
}

fn bytes(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(FILE_BYTES + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(bytes.len() as u64 <= FILE_BYTES, "{} is over {} MiB; split it", path.display(), FILE_BYTES >> 20);
    Ok(bytes)
}

/// In order of name, without what is hidden, and not through links to folders.
fn files_under(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in folder.read_dir().with_context(|| format!("cannot read {}", folder.display()))? {
        let entry = entry?;
        if entry.file_name().to_string_lossy().starts_with('.') {
            continue;
        }
        if entry.file_type()?.is_dir() {
            files.extend(files_under(&entry.path())?);
        } else if entry.path().is_file() {
            files.push(entry.path());
        }
    }
    files.sort();
    Ok(files)
}
