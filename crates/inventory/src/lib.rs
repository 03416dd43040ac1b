//! Inventories in files: reading what operators already have, and writing what a site has.
//!
//! A reader returns the good nodes together with every problem that it found. This crate contacts no site and no
//! device, and what a site accepts is the site's to say.

mod document;
mod export;
mod files;
mod findings;
mod nics;
mod table;
mod tidy;
mod tools;

pub use export::{to_csv, to_json};
pub use nics::complete_nics;
pub use table::{BadCell, Column, Dialect, Numbers};

use findings::Findings;
use rackshare_api::request::NodeSpec;
use rackshare_api::view::Node;
use std::path::Path;

/// What a site has already, which decides what a file leaves unsaid.
#[derive(Clone, Copy, Debug, Default)]
pub struct Known<'a> {
    pub nodes: &'a [Node],
    pub projects: &'a [String],
}

#[derive(Debug, Default)]
pub struct Inventory {
    pub nodes: Vec<NodeSpec>,
    /// Each names its file and row, and quotes no password. With any of these, nothing is to be imported.
    pub problems: Vec<String>,
    /// What was skipped or changed, or may not have been read as it was meant.
    pub remarks: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("cannot read {file}: {cause}")]
    Unreadable { file: String, cause: std::io::Error },
    #[error("{file} is over the limit of {limit}; import it in parts")]
    TooBig { file: String, limit: String },
    #[error("{file} describes no node: {why}")]
    NoNodes { file: String, why: String },
}

/// Reads a file, an archive or a folder tree as one inventory, finding each file's format from what is in it.
pub fn read(path: &Path, dialect: Dialect, known: Known) -> Result<Inventory, ReadError> {
    let mut findings = files::read(path, dialect)?;
    tools::link(&mut findings);
    if findings.drafts.is_empty() && findings.problems.is_empty() {
        return Err(ReadError::NoNodes { file: path.display().to_string(), why: findings.why_empty() });
    }
    let Findings { drafts, problems, mut remarks, .. } = findings;
    let nodes = tidy::tidy(drafts, known, &mut remarks);
    Ok(Inventory { nodes, problems, remarks: remarks.into_lines() })
}
