//! UEFI's boot variables, as files of efivarfs: four bytes of attributes, then the value.

use anyhow::{Context, Result, ensure};
use rackshare_facts::BootMenu;
use rustix::fs::{IFlags, ioctl_getflags, ioctl_setflags};
use std::collections::BTreeMap;
use std::fs::{self, File};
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

/// What firmware runs before any boot entry.
fn is_program(name: &str) -> bool {
    ["Driver", "SysPrep"]
        .iter()
        .any(|kind| name.strip_prefix(kind).is_some_and(|rest| rest == "Order" || is_number(rest)))
}

fn is_entry(name: &str) -> bool {
    is_program(name) || ["Boot", "Key"].iter().any(|kind| name.strip_prefix(kind).is_some_and(is_number))
}

fn is_number(text: &str) -> bool {
    text.len() == 4 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'A'..=b'F'))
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

pub(crate) fn has_strange_programs(variables: &Path, menu: &BootMenu) -> io::Result<bool> {
    let found = read(variables)?.unwrap_or_default().entries;
    Ok(found.iter().any(|(name, value)| is_program(name) && menu.entries.get(name) != Some(value)))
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
    if !found.is_empty() {
        make_mutable(&File::open(&path)?)?;
    }
    // Firmware refuses to change a variable's attributes.
    if !found.is_empty() && (wanted.is_empty() || !found.starts_with(&ATTRIBUTES)) {
        fs::remove_file(&path)?;
    }
    if wanted.is_empty() { Ok(()) } else { fs::write(path, wanted) }
}

/// efivarfs guards each variable that Linux does not know, such as `Key####` and `SysPrep####`.
fn make_mutable(file: &File) -> io::Result<()> {
    match ioctl_getflags(file) {
        Ok(flags) if flags.contains(IFlags::IMMUTABLE) => Ok(ioctl_setflags(file, flags - IFlags::IMMUTABLE)?),
        _ => Ok(()),
    }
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
    fn drivers_and_hot_keys_return_too() {
        let directory = tempfile::tempdir().unwrap();
        let variables = directory.path();
        let put = |names: &[&str], value: &[u8]| names.iter().for_each(|name| set(variables, name, value).unwrap());
        put(&["Driver0000", "DriverOrder", "Key0000"], b"ours");
        let baseline = read(variables).unwrap().unwrap();
        put(&["Key0000", "Key0001", "Boot0001"], b"theirs");
        assert!(!has_strange_programs(variables, &baseline).unwrap());
        for name in ["Driver0000", "Driver0001", "DriverOrder", "SysPrep0000", "SysPrepOrder"] {
            put(&[name], b"theirs");
            assert!(has_strange_programs(variables, &baseline).unwrap(), "{name}");
            restore(variables, &baseline).unwrap();
            let files = crate::sysfs::children(variables);
            assert!(files.len() == 3 && files.iter().all(|file| fs::read(file).unwrap().ends_with(b"ours")), "{name}");
        }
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
