//! UEFI's boot variables, as files of efivarfs: four bytes of attributes, then the value.

use anyhow::{Context, Result, ensure};
use rackshare_facts::BootMenu;
use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

const GLOBAL: &str = "-8be4df61-93ca-11d2-aa0d-00e098032b8c";
/// Non-volatile, and seen both before and after boot.
const ATTRIBUTES: [u8; 4] = [7, 0, 0, 0];

fn path(variables: &Path, name: &str) -> PathBuf {
    variables.join(format!("{name}{GLOBAL}"))
}

pub(crate) fn value(variables: &Path, name: &str) -> io::Result<Option<Vec<u8>>> {
    match fs::read(path(variables, name)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        bytes => Ok(bytes?.get(ATTRIBUTES.len()..).map(<[u8]>::to_vec)),
    }
}

fn is_entry(name: &str) -> bool {
    let is_digit = |byte: u8| matches!(byte, b'0'..=b'9' | b'A'..=b'F');
    name.strip_prefix("Boot").is_some_and(|number| number.len() == 4 && number.bytes().all(is_digit))
}

/// None if there are no variables at all.
pub(crate) fn read(variables: &Path) -> io::Result<Option<BootMenu>> {
    let files = crate::sysfs::children(variables);
    let mut entries = BTreeMap::new();
    for file in files.iter().map(|file| crate::sysfs::name(file)) {
        if let Some(name) = file.strip_suffix(GLOBAL).filter(|name| is_entry(name)) {
            entries.extend(value(variables, name)?.map(|value| (name.to_owned(), hex::encode(value))));
        }
    }
    let order = value(variables, "BootOrder")?.unwrap_or_default();
    let order = order.as_chunks().0.iter().copied().map(u16::from_le_bytes).collect();
    Ok((!files.is_empty()).then_some(BootMenu { order, entries }))
}

pub(crate) fn restore(variables: &Path, menu: &BootMenu) -> Result<()> {
    let mut wanted = Vec::new();
    for (name, value) in &menu.entries {
        ensure!(is_entry(name), "{name:?} is not the name of a boot entry");
        wanted.push((name.as_str(), hex::decode(value).with_context(|| format!("{name} is not hexadecimal"))?));
    }
    let found = read(variables)?.context("this node has no UEFI variables")?;
    // Strangers go first, since they may have filled the store.
    let strangers = found.entries.keys().map(String::as_str).filter(|name| !menu.entries.contains_key(*name));
    let removals = strangers.chain(["BootNext"]).map(|name| (name, Vec::new()));
    let order = menu.order.iter().flat_map(|number| number.to_le_bytes()).collect();
    for (name, value) in removals.chain(wanted).chain([("BootOrder", order)]) {
        set(variables, name, &value).with_context(|| format!("cannot set the UEFI variable {name}"))?;
    }
    ensure!(read(variables)?.as_ref() == Some(menu), "the firmware did not keep the boot menu that it was given");
    Ok(())
}

/// An empty value removes the variable. One that is right already is left alone, to spare the flash.
fn set(variables: &Path, name: &str, wanted: &[u8]) -> io::Result<()> {
    let path = path(variables, name);
    let found = fs::read(&path).unwrap_or_default();
    let wanted = if wanted.is_empty() { Vec::new() } else { [&ATTRIBUTES, wanted].concat() };
    if found == wanted {
        return Ok(());
    }
    // Firmware refuses to change a variable's attributes.
    if !found.is_empty() && (wanted.is_empty() || !found.starts_with(&ATTRIBUTES)) {
        fs::remove_file(&path)?;
    }
    if wanted.is_empty() { Ok(()) } else { fs::write(path, wanted) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn undoes_what_a_tenant_did() {
        let directory = tempfile::tempdir().unwrap();
        let variables = directory.path();
        let put = |pairs: &[(&str, &[u8])]| pairs.iter().for_each(|(name, value)| set(variables, name, value).unwrap());
        assert_eq!(read(variables).unwrap(), None);
        put(&[("Boot0001", b"net"), ("Boot000A", b"disk"), ("BootOrder", &[1, 0, 10, 0]), ("BootCurrent", &[1, 0])]);
        let baseline = read(variables).unwrap().unwrap();
        assert_eq!((&baseline.order[..], &*baseline.entries["Boot0001"]), (&[1, 10][..], "6e6574"));

        put(&[
            ("Boot0001", b"other"),
            ("Boot000A", b""),
            ("Boot0002", b"own"),
            ("BootOrder", &[2, 0]),
            ("BootNext", &[2, 0]),
        ]);
        restore(variables, &baseline).unwrap();
        assert_eq!(read(variables).unwrap(), Some(baseline));
        assert_eq!(value(variables, "BootNext").unwrap(), None);
        assert!(value(variables, "BootCurrent").unwrap().is_some());
    }

    #[test]
    fn a_bad_menu_changes_nothing() {
        let directory = tempfile::tempdir().unwrap();
        set(directory.path(), "Boot0001", b"net").unwrap();
        for (name, value) in [("PK", "00"), ("Boot0002", "zz")] {
            let menu = BootMenu { order: vec![], entries: [(name.into(), value.into())].into() };
            assert!(restore(directory.path(), &menu).is_err());
        }
        assert!(value(directory.path(), "Boot0001").unwrap().is_some());
    }
}
