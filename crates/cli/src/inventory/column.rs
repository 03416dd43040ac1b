//! What a column of a node list means.

use super::nics::nic_name;
use super::property::{self, Numbers};
use rackshare_api::request::{NicSpec, NodeSpec};
use rackshare_api::{BootMode, Secret};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Column {
    Name,
    Owner,
    Bmc,
    BmcUser,
    BmcPassword,
    BootMode,
    /// NICs count from 1.
    Nic(u8, NicField),
    Property(String),
    Unnamed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NicField {
    Mac,
    Switch,
    Port,
}

/// A cell that is not a number is never quoted: in a shifted row it could be a password.
#[derive(Debug, thiserror::Error)]
pub(crate) enum BadCell {
    #[error("boot_mode must be one of {}", BootMode::WORDS.join(", "))]
    BootMode,
    #[error("{key} is {text}, whose separator could mark thousands or decimals; write {whole} or {decimal}")]
    Ambiguous { key: String, text: String, whole: String, decimal: String },
    #[error("a value is in a column that has no heading; name the column")]
    Unnamed,
}

impl Column {
    pub(crate) fn named(heading: &str) -> Self {
        let key = heading.split_whitespace().collect::<Vec<_>>().join("_").to_lowercase();
        let bare = key.replace(['_', '-'], "");
        let stem = bare.trim_end_matches(|c: char| c.is_ascii_digit());
        let number = if stem == bare { Some(1) } else { bare[stem.len()..].parse().ok().filter(|number| *number > 0) };
        match (bare.as_str(), stem, number) {
            ("", ..) => Self::Unnamed,
            ("name", ..) => Self::Name,
            ("owner", ..) => Self::Owner,
            ("bmc", ..) => Self::Bmc,
            ("bmcuser" | "bmcusername", ..) => Self::BmcUser,
            ("bmcpassword", ..) => Self::BmcPassword,
            ("bootmode", ..) => Self::BootMode,
            (_, "mac", Some(number)) => Self::Nic(number, NicField::Mac),
            (_, "switch", Some(number)) => Self::Nic(number, NicField::Switch),
            (_, "port", Some(number)) => Self::Nic(number, NicField::Port),
            _ => Self::Property(key),
        }
    }

    /// An empty cell clears its field, but leaves a password or a boot mode alone.
    pub(crate) fn fill(&self, node: &mut NodeSpec, cell: &str, numbers: Numbers) -> Result<(), BadCell> {
        match self {
            Self::BmcPassword | Self::BootMode | Self::Unnamed if cell.is_empty() => {}
            Self::Name => node.name = cell.into(),
            Self::Owner => node.owner = Some(cell.into()),
            Self::Bmc => node.bmc = Some(cell.into()),
            Self::BmcUser => node.bmc_user = Some(cell.into()),
            Self::BmcPassword => node.bmc_password = Some(Secret(cell.into())),
            Self::BootMode => node.boot_mode = Some(cell.parse().map_err(|_| BadCell::BootMode)?),
            Self::Nic(number, field) => {
                let nics = node.nics.get_or_insert_default();
                for missing in nics.len()..usize::from(*number) {
                    nics.push(NicSpec { name: Some(nic_name(missing)), ..NicSpec::default() });
                }
                let nic = &mut nics[usize::from(*number) - 1];
                *match field {
                    NicField::Mac => &mut nic.mac,
                    NicField::Switch => &mut nic.switch,
                    NicField::Port => &mut nic.port,
                } = Some(cell.into());
            }
            Self::Property(key) => {
                let value = property::value(cell, numbers).ok_or_else(|| BadCell::Ambiguous {
                    key: key.clone(),
                    text: cell.into(),
                    whole: cell.replace([',', '.'], ""),
                    decimal: cell.replace(',', ".") + "0",
                })?;
                node.properties.insert(key.clone(), value);
            }
            Self::Unnamed => return Err(BadCell::Unnamed),
        }
        Ok(())
    }
}
