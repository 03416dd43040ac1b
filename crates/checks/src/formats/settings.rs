//! Files of `key = value` or `key value`, in which the last line wins.

use crate::inquiry::{Inquiry, Place};
use crate::{Entry, paths};
use std::collections::BTreeMap;

pub(crate) struct Assignment<'a> {
    pub(crate) key: String,
    pub(crate) value: String,
    pub(crate) place: Place<'a>,
}

pub(crate) fn read<'a>(inquiry: &mut Inquiry<'a>, files: Vec<Entry<'a>>) -> Vec<Assignment<'a>> {
    let mut assignments = Vec::new();
    for text in files.into_iter().filter_map(|file| inquiry.read(file)) {
        for (place, line) in text.lines().filter(|(_, line)| !line.starts_with(';')) {
            let (key, rest) = line.split_at(line.find([' ', '\t', '=']).unwrap_or(line.len()));
            let rest = rest.trim_start();
            let rest = rest.strip_prefix('=').unwrap_or(rest);
            let value = super::words(rest).map_or_else(|| rest.trim().to_owned(), |words| words.join(" "));
            assignments.push(Assignment { key: key.to_owned(), value, place });
        }
    }
    assignments
}

/// In the order in which they are applied: by the file's name, of which the first directory's hides the others'.
pub(crate) fn sysctl<'a>(inquiry: &mut Inquiry<'a>) -> Vec<Assignment<'a>> {
    let mut by_name = BTreeMap::new();
    for directory in ["/etc", "/usr/local/lib", "/usr/lib", "/lib"] {
        for (path, file) in inquiry.expand(&format!("{directory}/sysctl.d/*.conf")) {
            by_name.entry(paths::name(&path).to_owned()).or_insert(file);
        }
    }
    let files = by_name.into_values().chain([inquiry.system.find("/etc/sysctl.conf")]).flatten().collect();
    let mut assignments = read(inquiry, files);
    assignments.retain(|assignment| !assignment.value.is_empty());
    for assignment in &mut assignments {
        assignment.key = assignment.key.trim_start_matches('-').replace('/', ".");
    }
    assignments
}
