//! Which distribution a system is.

use rackshare_filesystems::{Fault, OS_RELEASE, Tree};
use rackshare_findings::Distribution;

pub(crate) fn distribution(tree: &Tree) -> Result<Option<Distribution>, Fault> {
    let text = OS_RELEASE.iter().find_map(|path| super::text(tree, path).transpose());
    Ok(text.transpose()?.map(|text| {
        let value = |key: &str| {
            let mut lines = text.trim_start_matches('\u{feff}').lines().rev();
            let value = lines.find_map(|line| line.trim().strip_prefix(key)?.strip_prefix('='))?;
            Some(value.trim_matches(['"', '\'']).to_owned())
        };
        Distribution {
            id: value("ID").map_or("linux".into(), |id| id.to_lowercase()),
            version: value("VERSION_ID").unwrap_or_default(),
            name: value("PRETTY_NAME").or_else(|| value("NAME")).unwrap_or("Linux".into()),
        }
    }))
}
